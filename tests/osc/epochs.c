/* Synchronization: locks, atomicity, the number of messages, misuse, and the loss of a peer. */
#include "tests/osc/job.h"
#include "tests/support/clock.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

constexpr int FLAVOR_COUNT = PC_OSC_DYNAMIC + 1;
constexpr int64_t INCREMENT_COUNT = 200;

static enum pc_osc_flavor flavor;

static void expect_counter(const struct test_window *window, int64_t expected)
{
    synchronize_ranks(window->window);
    EXPECT(own_rank != 0 || *(int64_t *)window->memory == expected);
    synchronize_ranks(window->window);
}

/* The owner, a rank on its host and remote ranks all increment with a get and a put. */
static void increment_under_exclusive_lock(void)
{
    struct test_window window = create_test_window(flavor, 2 * sizeof(int64_t));

    for (int64_t i = 0, values[2]; i < INCREMENT_COUNT; i++) {
        EXPECT_SUCCESS(pc_osc_lock(window.window, 0, true, false));
        EXPECT_SUCCESS(get_bytes(&window, values, sizeof(*values), 0, 0));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 0));
        values[0]++;
        EXPECT_SUCCESS(put_bytes(&window, values, sizeof(*values), 0, 0));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 0));
        EXPECT_SUCCESS(put_bytes(&window, values, sizeof(*values), 0, sizeof(*values)));
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));

        EXPECT_SUCCESS(pc_osc_lock(window.window, i % 2 ? 0 : PC_OSC_ALL_RANKS, false, false));
        EXPECT_SUCCESS(get_bytes(&window, values, sizeof(values), 0, 0));
        EXPECT_SUCCESS(pc_osc_unlock(window.window, i % 2 ? 0 : PC_OSC_ALL_RANKS));
        EXPECT(values[0] == values[1]);
    }
    expect_counter(&window, INCREMENT_COUNT * rank_count);
    free_test_window(&window);
}

START_TEST(exclusive_lock_excludes_every_kind_of_origin)
{
    flavor = _i;
    run_job((struct job){"aabc", .run_rank = increment_under_exclusive_lock});
}
END_TEST

static void increment_by_compare_and_swap(const struct test_window *window)
{
    for (int64_t expected = 0, old;; expected = old) {
        EXPECT_SUCCESS(pc_osc_compare_and_swap(window->window, &(int64_t){expected + 1}, &expected,
                                               &old, sizeof(old), 0, window->displacements[0]));
        EXPECT_SUCCESS(pc_osc_flush(window->window, 0));
        if (old == expected)
            return;
    }
}

/* The ranks of host "a" add until the remote ones have finished, so that all of them overlap. */
static void increment_atomically(void)
{
    struct test_window window = create_test_window(flavor, 2 * sizeof(int64_t));
    int64_t count = 0, counts[MAX_RANKS], finished_count = 0, total = 0;

    EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
    for (; own_rank < 2 ? finished_count < rank_count - 2 : count < 10 * INCREMENT_COUNT; count++) {
        if (own_rank < 2 && count % 2)
            increment_by_compare_and_swap(&window);
        else
            EXPECT_SUCCESS(accumulate_int64(&window, 1, nullptr, PC_OSC_SUM, 0, 0));
        EXPECT_SUCCESS(accumulate_int64(&window, 0, &finished_count, PC_OSC_NO_OP, 0, 8));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 0));
    }
    if (own_rank >= 2)
        EXPECT_SUCCESS(accumulate_int64(&window, 1, nullptr, PC_OSC_SUM, 0, 8));
    EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));

    gather_from_all_ranks(&count, counts, sizeof(count));
    for (int rank = 0; rank < rank_count; rank++)
        total += counts[rank];
    expect_counter(&window, total);

    EXPECT_SUCCESS(pc_osc_lock(window.window, 0, false, false));
    for (int64_t i = 0; i < INCREMENT_COUNT; i++)
        increment_by_compare_and_swap(&window);
    EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    expect_counter(&window, total + INCREMENT_COUNT * rank_count);
    free_test_window(&window);
}

START_TEST(accumulates_are_atomic_across_operations_and_origins)
{
    flavor = _i;
    run_job((struct job){"aabc", .run_rank = increment_atomically});
}
END_TEST

static void expect_message_count(size_t expected)
{
    EXPECT(atomic_exchange(&sent_message_count, 0) == expected);
}

/* Rank 1 makes no call meanwhile. */
static void count_messages(void)
{
    constexpr size_t large_size = 1 << 20;
    struct test_window window = create_test_window(flavor, large_size);
    char *buffer = map_pages(large_size);
    int64_t old;

    if (own_rank == 0) {
        struct pc_osc_run column = {0, sizeof(double), 700, 1024};
        struct pc_osc_layout layout = {&column, 1, 700 * sizeof(double),
                                       .upper_bound = 699 * 1024 + 8};

        EXPECT_SUCCESS(pc_osc_lock(window.window, 1, true, false));
        EXPECT_SUCCESS(accumulate_int64(&window, 5, &old, PC_OSC_SUM, 1, 0));
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 1));
        expect_message_count(1);

        EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
        for (int64_t i = 0; i < 300; i++)
            EXPECT_SUCCESS(put_bytes(&window, &i, sizeof(i), 1, 16 * i));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 1));
        EXPECT_SUCCESS(pc_osc_flush(window.window, PC_OSC_ALL_RANKS));
        expect_message_count(1);

        EXPECT_SUCCESS(pc_osc_accumulate(
            window.window, &(struct pc_osc_buffer){buffer, layout.size, &BYTE_LAYOUT}, nullptr,
            &(struct pc_osc_target){1, window.displacements[1], 1, &layout}, PC_OSC_DOUBLE,
            PC_OSC_SUM, nullptr));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 1));
        expect_message_count(1);

        EXPECT_SUCCESS(get_bytes(&window, buffer, large_size, 1, 0));
        EXPECT_SUCCESS(pc_osc_flush(window.window, 1));
        expect_message_count(1);
        EXPECT(registration_count == 1 && ((int64_t *)buffer)[2 * 299] == 299);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
    }
    wait_for_all_ranks();
    free_test_window(&window);
}

START_TEST(operations_share_a_message_with_their_lock_and_flush)
{
    flavor = _i;
    run_job((struct job){"ab", .run_rank = count_messages});
}
END_TEST

/* A lock on a remote member is deferred until the flush. */
static void acquire_lock(const struct test_window *window, int rank, bool is_exclusive)
{
    EXPECT_SUCCESS(pc_osc_lock(window->window, rank, is_exclusive, false));
    EXPECT_SUCCESS(pc_osc_flush(window->window, rank));
}

static void lock_members_in_order(void)
{
    struct test_window window = create_test_window(PC_OSC_CREATE, 8);

    for (int round = 0; own_rank == 0 && round < 2; round++) {
        for (int rank = 1; rank < rank_count; rank++) {
            EXPECT_SUCCESS(pc_osc_lock(window.window, rank, true, false));
            expect_message_count(rank > 1);
        }
        for (int rank = 1; rank < rank_count; rank++) {
            EXPECT_SUCCESS(pc_osc_unlock(window.window, rank));
            expect_message_count(rank < rank_count - 1);
        }
    }
    wait_for_all_ranks();
    free_test_window(&window);
}

START_TEST(lock_acquires_the_previous_lock_of_its_thread)
{
    run_job((struct job){"abcd", .run_rank = lock_members_in_order});
}
END_TEST

/*
 * Rank 0 locks two windows in order. If it held the second lock without the first, it could
 * deadlock with a process that locks them in the same order.
 */
static void lock_windows_in_order(void)
{
    struct test_window first = create_test_window(PC_OSC_CREATE, 8);
    struct test_window second = create_test_window(PC_OSC_CREATE, 8);

    for (int round = 0; own_rank == 0 && round < 2; round++) {
        int second_rank = round ? PC_OSC_ALL_RANKS : 1;

        EXPECT_SUCCESS(pc_osc_lock(first.window, 1, true, false));
        expect_message_count(0);
        EXPECT_SUCCESS(pc_osc_lock(second.window, second_rank, false, false));
        expect_message_count(1);
        EXPECT_SUCCESS(pc_osc_unlock(first.window, 1));
        expect_message_count(1);
        EXPECT_SUCCESS(pc_osc_unlock(second.window, second_rank));
        expect_message_count(0);
    }
    wait_for_all_ranks();

    /* The next lock must not use a window that was destroyed with a deferred lock. */
    EXPECT_SUCCESS(pc_osc_lock(first.window, 1 - own_rank, true, false));
    pc_osc_destroy_window(first.window);
    EXPECT_SUCCESS(pc_osc_lock(second.window, 1 - own_rank, true, false));
    EXPECT_SUCCESS(pc_osc_unlock(second.window, 1 - own_rank));
    EXPECT(own_rank != 0 || sent_message_count == 0);
    free_test_window(&second);
}

START_TEST(lock_acquires_the_previous_lock_on_another_window)
{
    run_job((struct job){"ab", .run_rank = lock_windows_in_order});
}
END_TEST

static void *acquire_and_release_rank_1(void *window)
{
    acquire_lock(window, 1, true);
    EXPECT_SUCCESS(pc_osc_unlock(((struct test_window *)window)->window, 1));
    return nullptr;
}

/* Rank 1 holds its own lock until rank 0 has finished an epoch beside the thread that waits. */
static void lock_beside_waiting_thread(void)
{
    struct test_window window = create_test_window(PC_OSC_CREATE, 8);
    bool has_thread = own_rank == 0;
    pthread_t thread;

    if (own_rank == 1)
        acquire_lock(&window, 1, true);
    wait_for_all_ranks();
    if (has_thread) {
        EXPECT(pthread_create(&thread, nullptr, acquire_and_release_rank_1, &window) == 0);
        while (sent_message_count == 0)
            sched_yield();
        acquire_lock(&window, 2, true);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 2));
    }
    wait_for_all_ranks();
    if (own_rank == 1)
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 1));
    if (has_thread)
        pthread_join(thread, nullptr);
    free_test_window(&window);
}

START_TEST(lock_does_not_wait_for_the_lock_of_another_thread)
{
    run_job((struct job){"abc", .run_rank = lock_beside_waiting_thread});
}
END_TEST

/* The state that the ranks of a fairness test share. */
static struct {
    atomic_uint acquisition_count;
    atomic_bool is_finished;
} *contention;

/*
 * Ranks 0 and 1 read. Each keeps its lock until the other has taken it again, or for 50 ms, so the
 * lock becomes free only if the request of rank 2 makes one of them wait.
 */
static void write_among_overlapping_readers(void)
{
    struct test_window window = create_test_window(PC_OSC_ALLOCATE, 8);

    while (own_rank < 2 && !contention->is_finished) {
        acquire_lock(&window, 0, false);

        unsigned count = ++contention->acquisition_count;
        double deadline = get_time_seconds() + 0.05;

        while (contention->acquisition_count == count && get_time_seconds() < deadline)
            usleep(100);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    }
    if (own_rank == 2) {
        while (contention->acquisition_count < 2)
            usleep(100);
        acquire_lock(&window, 0, true);
        contention->is_finished = true;
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    }
    free_test_window(&window);
}

/* Ranks 0 and 1 pass the lock to each other through shared memory, so it is almost never free. */
static void read_among_local_writers(void)
{
    struct test_window window = create_test_window(PC_OSC_ALLOCATE, 8);

    while (own_rank < 2 && !contention->is_finished) {
        EXPECT_SUCCESS(pc_osc_lock(window.window, 0, true, false));
        contention->acquisition_count++;
        usleep(5000);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    }
    for (int i = 0; own_rank == 2 && i < 5; i++) {
        for (unsigned count = contention->acquisition_count;
             contention->acquisition_count == count;)
            usleep(100);
        acquire_lock(&window, 0, false);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    }
    contention->is_finished = true;
    free_test_window(&window);
}

START_TEST(writer_does_not_starve)
{
    contention = map_shared_pages(sizeof(*contention));
    run_job((struct job){(const char *[]){"aaa", "aab", "aba"}[_i],
                         .run_rank = write_among_overlapping_readers});
}
END_TEST

START_TEST(remote_reader_does_not_starve)
{
    contention = map_shared_pages(sizeof(*contention));
    run_job((struct job){"aab", .run_rank = read_among_local_writers});
}
END_TEST

/* Rank 0 keeps its shared lock until rank 2 has had one too, while rank 1 waits to write. */
static void read_past_waiting_writer(void)
{
    struct test_window window = create_test_window(PC_OSC_ALLOCATE, 8);

    if (own_rank == 0)
        acquire_lock(&window, 0, false);
    wait_for_all_ranks();
    if (own_rank == 0) {
        while (!contention->is_finished)
            usleep(1000);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    } else if (own_rank == 1) {
        acquire_lock(&window, 0, true);
        EXPECT(contention->is_finished);
        EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
    } else {
        for (int i = 0; i < 20; i++) {
            usleep(1000);
            acquire_lock(&window, 0, false);
            EXPECT_SUCCESS(pc_osc_unlock(window.window, 0));
        }
        contention->is_finished = true;
    }
    free_test_window(&window);
}

START_TEST(waiting_writer_does_not_block_a_shared_lock_forever)
{
    contention = map_shared_pages(sizeof(*contention));
    run_job((struct job){_i ? "aaa" : "abc", .run_rank = read_past_waiting_writer});
}
END_TEST

/* Rank 0 writes to both members under two exclusive locks, while rank 1 reads both. */
static void read_during_nested_locks(void)
{
    struct test_window window = create_test_window(flavor, sizeof(int64_t));

    if (own_rank == 0)
        acquire_lock(&window, 0, true);
    wait_for_all_ranks();
    if (own_rank == 0) {
        usleep(20'000); /* lets rank 1 request its locks first; the result does not depend on it */
        acquire_lock(&window, 1, true);
        for (int rank = 0; rank < rank_count; rank++) {
            EXPECT_SUCCESS(put_bytes(&window, &(int64_t){rank ? 5 : -5}, sizeof(int64_t), rank, 0));
            EXPECT_SUCCESS(pc_osc_unlock(window.window, rank));
        }
    } else {
        int64_t values[2];

        EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
        EXPECT_SUCCESS(get_bytes(&window, &values[1], sizeof(int64_t), 1, 0));
        EXPECT_SUCCESS(get_bytes(&window, &values[0], sizeof(int64_t), 0, 0));
        EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
        EXPECT(values[0] == -5 && values[1] == 5);
    }
    free_test_window(&window);
}

START_TEST(lock_all_on_one_host_does_not_deadlock_with_nested_locks)
{
    flavor = PC_OSC_ALLOCATE;
    run_job((struct job){"aa", .run_rank = read_during_nested_locks});
}
END_TEST

static void use_local_peers(void)
{
    struct test_window window = create_test_window(flavor, sizeof(int64_t));

    EXPECT_SUCCESS(pc_osc_fence(window.window, true));
    EXPECT_SUCCESS(accumulate_int64(&window, own_rank, nullptr, PC_OSC_SUM, 0, 0));
    EXPECT_SUCCESS(pc_osc_fence(window.window, false));
    expect_counter(&window, rank_count * (rank_count - 1) / 2);
    free_test_window(&window);
    expect_message_count(0);
}

START_TEST(ranks_on_one_host_send_no_message)
{
    flavor = _i;
    run_job((struct job){"aaaaa", .run_rank = use_local_peers});
}
END_TEST

static void misuse_epochs(void)
{
    struct test_window test_window = create_test_window(PC_OSC_CREATE, 8);
    struct pc_osc_window *window = test_window.window;
    int peer = 1 - own_rank;
    bool is_complete;

    EXPECT(put_bytes(&test_window, "x", 1, peer, 0) == -EPERM);
    EXPECT(pc_osc_flush(window, peer) == -EPERM);
    EXPECT(pc_osc_unlock(window, peer) == -EPERM);
    EXPECT(pc_osc_unlock(window, PC_OSC_ALL_RANKS) == -EPERM);
    EXPECT(pc_osc_complete(window) == -EPERM);
    EXPECT(pc_osc_wait(window) == -EPERM);
    EXPECT(pc_osc_lock(window, rank_count, false, false) == -EINVAL);
    EXPECT(pc_osc_attach(window, &peer, sizeof(peer)) == -EBADF);

    EXPECT_SUCCESS(pc_osc_lock(window, peer, false, false));
    EXPECT(pc_osc_lock(window, peer, false, false) == -EPERM);
    EXPECT(pc_osc_lock(window, PC_OSC_ALL_RANKS, false, false) == -EPERM);
    EXPECT(pc_osc_fence(window, true) == -EPERM);
    EXPECT(put_bytes(&test_window, "x", 1, own_rank, 0) == -EPERM);
    EXPECT(accumulate_int64(&test_window, 1, nullptr, PC_OSC_MAXLOC, peer, 0) == -EOPNOTSUPP);
    EXPECT(pc_osc_put(window, &(struct pc_osc_buffer){&peer, 2, &BYTE_LAYOUT},
                      &(struct pc_osc_target){peer, 0, 1, &BYTE_LAYOUT}, nullptr) == -EINVAL);
    EXPECT_SUCCESS(pc_osc_unlock(window, peer));

    EXPECT_SUCCESS(pc_osc_post(window, &peer, 1, false));
    EXPECT(pc_osc_post(window, &peer, 1, false) == -EPERM);
    EXPECT(pc_osc_test(window, &is_complete) == 0 && !is_complete);
    wait_for_all_ranks();
    EXPECT_SUCCESS(pc_osc_start(window, &peer, 1, false));
    EXPECT(pc_osc_lock(window, peer, false, false) == -EPERM);
    EXPECT_SUCCESS(put_bytes(&test_window, "x", 1, peer, 0));
    EXPECT_SUCCESS(pc_osc_complete(window));
    while (!is_complete)
        EXPECT_SUCCESS(pc_osc_test(window, &is_complete));
    EXPECT(test_window.memory[0] == 'x');
    free_test_window(&test_window);
}

START_TEST(calls_in_the_wrong_epoch_fail_and_change_nothing)
{
    run_job((struct job){_i ? "aa" : "ab", .run_rank = misuse_epochs});
}
END_TEST

/* Rank 1 is killed while it holds the lock that rank 0 waits for. */
static void lose_lock_holder(void)
{
    struct test_window window = create_test_window(flavor, 8);
    char byte;

    EXPECT_SUCCESS(pc_osc_fence(window.window, false));
    if (own_rank == 1)
        EXPECT_SUCCESS(pc_osc_lock(window.window, 1, true, false));
    wait_for_all_ranks();
    if (own_rank == 1)
        raise(SIGKILL);

    int ret = pc_osc_lock(window.window, 1, true, false) ?: get_bytes(&window, &byte, 1, 1, 0)
                  ?: pc_osc_unlock(window.window, 1);

    EXPECT(ret < 0 && strstr(pincache_last_error(), "has terminated or is unreachable"));
    EXPECT(pc_osc_quiesce_window(window.window) == ret);
    pc_osc_destroy_window(window.window);
}

START_TEST(loss_of_a_peer_fails_the_window)
{
    flavor = PC_OSC_ALLOCATE;
    run_job((struct job){_i ? "aa" : "ab", lose_lock_holder, .killed_rank_count = 1});
}
END_TEST

/* Only rank 0 has a connection to rank 2 when it is killed, so the others learn it from rank 0. */
static void lose_unconnected_peer(void)
{
    struct test_window window = create_test_window(PC_OSC_CREATE, 8);
    char byte;

    EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, true));
    if (own_rank == 0)
        EXPECT_SUCCESS(get_bytes(&window, &byte, 1, 2, 0) ?: pc_osc_flush(window.window, 2));
    wait_for_all_ranks();
    if (own_rank == 2)
        raise(SIGKILL);
    while (own_rank == 0 && !(get_bytes(&window, &byte, 1, 2, 0) ?: pc_osc_flush(window.window, 2)))
        continue;
    EXPECT(pc_osc_quiesce_window(window.window) < 0);
    pc_osc_destroy_window(window.window);
}

START_TEST(failure_of_a_window_reaches_all_members)
{
    run_job((struct job){"abcdefg", lose_unconnected_peer, .killed_rank_count = 1});
}
END_TEST

void add_epoch_case(Suite *suite)
{
    TCase *tcase = add_node_case(suite, "epochs");

    tcase_add_loop_test(tcase, exclusive_lock_excludes_every_kind_of_origin, 0, FLAVOR_COUNT);
    tcase_add_loop_test(tcase, accumulates_are_atomic_across_operations_and_origins, 0,
                        FLAVOR_COUNT);
    tcase_add_loop_test(tcase, operations_share_a_message_with_their_lock_and_flush, 0,
                        FLAVOR_COUNT);
    tcase_add_loop_test(tcase, ranks_on_one_host_send_no_message, 0, FLAVOR_COUNT);
    tcase_add_loop_test(tcase, calls_in_the_wrong_epoch_fail_and_change_nothing, 0, 2);

    tcase = add_node_case(suite, "locks");
    tcase_add_test(tcase, lock_acquires_the_previous_lock_of_its_thread);
    tcase_add_test(tcase, lock_acquires_the_previous_lock_on_another_window);
    tcase_add_test(tcase, lock_does_not_wait_for_the_lock_of_another_thread);
    tcase_add_test(tcase, lock_all_on_one_host_does_not_deadlock_with_nested_locks);
    tcase_add_loop_test(tcase, writer_does_not_starve, 0, 3);
    tcase_add_test(tcase, remote_reader_does_not_starve);
    tcase_add_loop_test(tcase, waiting_writer_does_not_block_a_shared_lock_forever, 0, 2);

    tcase = add_node_case(suite, "failures");
    tcase_add_loop_test(tcase, loss_of_a_peer_fails_the_window, 0, 2);
    tcase_add_test(tcase, failure_of_a_window_reaches_all_members);
}
