#include "tests/osc/job.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>

constexpr size_t MAX_GATHERED_BYTES = 1024;

struct modex {
    size_t size;
    char bytes[MAX_GATHERED_BYTES - sizeof(size_t)];
};

static struct {
    pthread_barrier_t barrier;
    char slots[MAX_RANKS][MAX_GATHERED_BYTES];
} *exchange;

static struct job current_job;
static struct pincache_btl *btl;
static struct modex modexes[MAX_RANKS];

int own_rank, rank_count;
struct pc_osc_engine *engine;
atomic_size_t sent_message_count, registration_count;
atomic_bool fails_registration;

const struct pc_osc_layout BYTE_LAYOUT = {&(const struct pc_osc_run){.length = 1, .count = 1}, 1,
                                          .size = 1, .extent = 1, .upper_bound = 1};

/* The linker's --wrap option directs the protocol's calls here. */
typeof(pincache_btl_send) __real_pincache_btl_send, __wrap_pincache_btl_send;
typeof(pincache_btl_register) __real_pincache_btl_register, __wrap_pincache_btl_register;
typeof(process_vm_readv) __real_process_vm_readv, __wrap_process_vm_readv;

int __wrap_pincache_btl_send(struct pincache_btl_endpoint *endpoint, uint8_t tag,
                             struct pincache_btl_message *message)
{
    sent_message_count++;
    return __real_pincache_btl_send(endpoint, tag, message);
}

int __wrap_pincache_btl_register(struct pincache_btl_module *module, void *address, size_t length,
                                 unsigned access, struct pincache_btl_registration **out)
{
    registration_count++;
    return fails_registration ? -ENOMEM
                              : __real_pincache_btl_register(module, address, length, access, out);
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count,
                                unsigned long flags)
{
    if (!current_job.denies_process_memory)
        return __real_process_vm_readv(pid, local, local_count, remote, remote_count, flags);
    errno = EPERM;
    return -1;
}

void fail_rank(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: rank %d of %s: failed: %s (last error: %s)\n", file, line, own_rank,
            current_job.hosts, condition, pincache_last_error());
    _exit(EXIT_FAILURE);
}

void wait_for_all_ranks(void)
{
    pthread_barrier_wait(&exchange->barrier);
}

void gather_from_all_ranks(const void *local, void *all, size_t size_per_rank)
{
    EXPECT(size_per_rank <= MAX_GATHERED_BYTES);
    memcpy(exchange->slots[own_rank], local, size_per_rank);
    wait_for_all_ranks();
    for (int rank = 0; rank < rank_count; rank++)
        memcpy((char *)all + rank * size_per_rank, exchange->slots[rank], size_per_rank);
    wait_for_all_ranks();
}

void synchronize_ranks(struct pc_osc_window *window)
{
    pc_osc_sync(window);
    wait_for_all_ranks();
    pincache_btl_flush(pincache_btl_module_at(btl, 0), nullptr);
    pc_osc_sync(window);
}

void *map_shared_pages(size_t length)
{
    void *pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    ck_assert_ptr_ne(pages, MAP_FAILED);
    return pages;
}

void make_progress(void)
{
    if (pincache_btl_progress(btl) + pc_osc_progress(engine) == 0)
        sched_yield();
}

static void on_receive(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    EXPECT(!"a message of the protocol reached the receive callback");
}

static void on_error(void *, struct pincache_btl_endpoint *peer, int error, const char *)
{
    EXPECT(peer);
    pc_osc_fail_peer(engine, pincache_btl_endpoint_name(peer), error);
}

static void run_rank(struct pincache_btl_config config)
{
    struct pincache_btl_host host = {.name = (uint64_t)own_rank + 1,
                                     .receive = on_receive,
                                     .error = on_error,
                                     .heap_messages = true};
    struct modex modex = {};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, getppid()); /* as Open MPI does, so that Yama allows process_vm_readv() */
    EXPECT_SUCCESS(pincache_btl_open(&host, &config, &btl));
    EXPECT_SUCCESS(pc_osc_open_engine(&(struct pc_osc_engine_config){btl, .tag = 255}, &engine));

    const void *bytes = pincache_btl_modex(btl, &modex.size);

    EXPECT(modex.size <= sizeof(modex.bytes));
    memcpy(modex.bytes, bytes, modex.size);
    gather_from_all_ranks(&modex, modexes, sizeof(modex));
    current_job.run_rank();
    if (!current_job.killed_rank_count)
        wait_for_all_ranks();
    pc_osc_close_engine(engine);
    pincache_btl_close(btl);
    exit(EXIT_SUCCESS);
}

void run_job(struct job job)
{
    struct pincache_btl_config config = get_test_config();
    pthread_barrierattr_t attributes;
    int killed_count = 0, status;

    current_job = job;
    rank_count = (int)strlen(job.hosts);
    exchange = map_shared_pages(sizeof(*exchange));
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&exchange->barrier, &attributes, (unsigned)rank_count);
    fflush(nullptr);
    for (own_rank = 0; own_rank < rank_count; own_rank++) {
        pid_t pid = fork();

        if (pid == 0)
            run_rank(config);
        ck_assert_int_gt(pid, 0);
    }
    while (wait(&status) > 0)
        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
            killed_count++;
        else
            ck_assert_msg(status == 0, "a rank on the hosts %s ended with wait status %#x",
                          job.hosts, status);
    ck_assert_int_eq(killed_count, job.killed_rank_count);
    munmap(exchange, sizeof(*exchange));
}

static int gather_descriptions(void *, const void *local, void *all, size_t size_per_rank)
{
    gather_from_all_ranks(local, all, size_per_rank);
    return 0;
}

static int get_endpoint(void *, int rank, uint64_t name, struct pincache_btl_endpoint **out)
{
    return pincache_btl_add_peer(btl, name, modexes[rank].bytes, modexes[rank].size, out);
}

struct pc_osc_window_config make_window_config(enum pc_osc_flavor flavor, void *base, size_t size)
{
    return (struct pc_osc_window_config){.flavor = flavor,
                                         .base = base,
                                         .size = size,
                                         .displacement_unit = 1,
                                         .rank = own_rank,
                                         .rank_count = rank_count,
                                         .name = (uint64_t)own_rank + 1,
                                         .host_id = (uint64_t)current_job.hosts[own_rank],
                                         .allgather = gather_descriptions,
                                         .get_endpoint = get_endpoint};
}

struct test_window create_test_window(enum pc_osc_flavor flavor, size_t size)
{
    struct test_window window = {.size = size, .flavor = flavor};

    if (flavor != PC_OSC_ALLOCATE)
        window.memory = map_pages(size);

    struct pc_osc_window_config config = make_window_config(flavor, window.memory, size);

    EXPECT_SUCCESS(pc_osc_create_window(engine, &config, &window.window));
    if (flavor == PC_OSC_ALLOCATE)
        window.memory = pc_osc_get_base(window.window);
    if (flavor == PC_OSC_DYNAMIC) {
        EXPECT_SUCCESS(pc_osc_attach(window.window, window.memory, size));
        gather_from_all_ranks(&(int64_t){(int64_t)window.memory}, window.displacements,
                              sizeof(int64_t));
    }
    return window;
}

void free_test_window(const struct test_window *window)
{
    EXPECT_SUCCESS(pc_osc_quiesce_window(window->window));
    pc_osc_destroy_window(window->window);
    if (window->flavor != PC_OSC_ALLOCATE)
        munmap(window->memory, window->size);
}

static struct pc_osc_target make_target(const struct test_window *window, size_t length, int rank,
                                        int64_t offset)
{
    return (struct pc_osc_target){rank, window->displacements[rank] + offset, length, &BYTE_LAYOUT};
}

int put_bytes(const struct test_window *window, const void *data, size_t length, int rank,
              int64_t offset)
{
    struct pc_osc_target target = make_target(window, length, rank, offset);

    return pc_osc_put(window->window, &(struct pc_osc_buffer){(void *)data, length, &BYTE_LAYOUT},
                      &target, nullptr);
}

int get_bytes(const struct test_window *window, void *data, size_t length, int rank, int64_t offset)
{
    struct pc_osc_target target = make_target(window, length, rank, offset);

    return pc_osc_get(window->window, &(struct pc_osc_buffer){data, length, &BYTE_LAYOUT}, &target,
                      nullptr);
}

int accumulate_int64(const struct test_window *window, int64_t operand, int64_t *result,
                     enum pc_osc_reduction reduction, int rank, int64_t offset)
{
    struct pc_osc_target target = make_target(window, sizeof(operand), rank, offset);

    return pc_osc_accumulate(
        window->window, &(struct pc_osc_buffer){&operand, sizeof(operand), &BYTE_LAYOUT},
        result ? &(struct pc_osc_buffer){result, sizeof(operand), &BYTE_LAYOUT} : nullptr, &target,
        PC_OSC_INT64, reduction, nullptr);
}
