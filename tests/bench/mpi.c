/*
 * Measures MPI operations over the job's BTL. Each argument is a row, NAME:BYTES. Rank 0 prints
 * each row with its median time per operation, in microseconds. Rank r is paired with rank r ^ 1.
 * In the row hold:N, N is the number of messages in a burst.
 */
#include "tests/support/clock.h"

#include <mpi.h>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdcountof.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static constexpr int ROUND_COUNT = 7;
static constexpr int MAX_STREAM_DEPTH = 64;
static constexpr int MAX_STREAM_BYTES = 32 << 20;
static constexpr int TAG = 1;

static constexpr double ROUND_SECONDS = 0.006;

static int rank, rank_count, peer;
static char *send_buffer, *receive_buffer;
static MPI_Datatype datatype;
static MPI_Win window;
static size_t message_size;
static int element_count;

/* The lower rank of a pair sends first, and is the origin of one-sided operations. */
static bool is_initiator(void)
{
    return rank < peer;
}

/* Returns how many operations a streaming step keeps in flight. */
static int get_stream_depth(void)
{
    return message_size <= MAX_STREAM_BYTES / MAX_STREAM_DEPTH
               ? MAX_STREAM_DEPTH
               : (int)(MAX_STREAM_BYTES / message_size) + 1;
}

/* Each run_*() function performs one step, and returns the number of operations in it. */

static int run_ping_pong(void)
{
    if (is_initiator())
        MPI_Send(send_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD);
    MPI_Recv(receive_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!is_initiator())
        MPI_Send(send_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD);
    return 2;
}

/* Returns a TCP connection to the peer over loopback, which bypasses MPI. Connects at first use. */
static int get_plain_socket(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    static int fd = -1;

    if (fd >= 0)
        return fd;
    fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0)
        abort();
    if (is_initiator()) {
        if (bind(fd, (void *)&address, size) < 0 || listen(fd, 1) < 0 ||
            getsockname(fd, (void *)&address, &size) < 0)
            abort();
        MPI_Send(&address, (int)size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD);
        fd = accept(fd, nullptr, nullptr);
    } else {
        MPI_Recv(&address, (int)size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (connect(fd, (void *)&address, size) < 0)
            abort();
    }
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        abort();
    return fd;
}

/* A lower bound on the latency of any BTL that uses TCP. */
static int run_socket_ping_pong(void)
{
    int fd = get_plain_socket();

    for (int phase = 0; phase < 2; phase++)
        for (size_t offset = 0; offset < message_size;) {
            ssize_t byte_count =
                phase == is_initiator()
                    ? recv(fd, receive_buffer + offset, message_size - offset, MSG_DONTWAIT)
                    : send(fd, send_buffer + offset, message_size - offset, 0);

            offset += byte_count > 0 ? byte_count : 0;
        }
    return 2;
}

static void exchange_acknowledgement(void)
{
    if (is_initiator())
        MPI_Recv(nullptr, 0, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(nullptr, 0, MPI_BYTE, peer, TAG, MPI_COMM_WORLD);
}

static int run_stream(void)
{
    MPI_Request requests[MAX_STREAM_DEPTH];

    for (int i = 0; i < get_stream_depth(); i++)
        if (is_initiator())
            MPI_Isend(send_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD,
                      &requests[i]);
        else
            MPI_Irecv(receive_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD,
                      &requests[i]);
    MPI_Waitall(get_stream_depth(), requests, MPI_STATUSES_IGNORE);
    exchange_acknowledgement();
    return get_stream_depth();
}

static int run_blocking_stream(void)
{
    for (int i = 0; i < get_stream_depth(); i++)
        if (is_initiator())
            MPI_Send(send_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD);
        else
            MPI_Recv(receive_buffer, element_count, datatype, peer, TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    exchange_acknowledgement();
    return get_stream_depth();
}

static int run_alltoall(void)
{
    MPI_Alltoall(send_buffer, element_count / rank_count, datatype, receive_buffer,
                 element_count / rank_count, datatype, MPI_COMM_WORLD);
    return 1;
}

static int run_allreduce(void)
{
    MPI_Allreduce(send_buffer, receive_buffer, element_count / 8, MPI_INT64_T, MPI_BOR,
                  MPI_COMM_WORLD);
    return 1;
}

static int run_put(void)
{
    MPI_Put(send_buffer, element_count, datatype, peer, 0, element_count, datatype, window);
    MPI_Win_flush(peer, window);
    return 1;
}

static int run_get(void)
{
    MPI_Get(send_buffer, element_count, datatype, peer, 0, element_count, datatype, window);
    MPI_Win_flush(peer, window);
    return 1;
}

static int run_put_stream(void)
{
    for (int i = 0; i < get_stream_depth(); i++)
        MPI_Put(send_buffer, element_count, datatype, peer, 0, element_count, datatype, window);
    MPI_Win_flush(peer, window);
    return get_stream_depth();
}

static int run_fetch_add(void)
{
    MPI_Fetch_and_op(send_buffer, send_buffer + 8, MPI_INT64_T, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
    return 1;
}

static const struct benchmark {
    const char *name;
    int (*run_step)(void);
    bool is_strided, is_one_sided;
} benchmarks[] = {
    {.name = "latency", .run_step = run_ping_pong},
    {.name = "socket", .run_step = run_socket_ping_pong},
    {.name = "stream", .run_step = run_stream},
    {.name = "blocking", .run_step = run_blocking_stream},
    {.name = "strided", .run_step = run_ping_pong, .is_strided = true},
    {.name = "alltoall", .run_step = run_alltoall},
    {.name = "allreduce", .run_step = run_allreduce},
    {.name = "put", .run_step = run_put, .is_one_sided = true},
    {.name = "get", .run_step = run_get, .is_one_sided = true},
    {.name = "puts", .run_step = run_put_stream, .is_one_sided = true},
    {.name = "fetchadd", .run_step = run_fetch_add, .is_one_sided = true},
};

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double compute_median(double *values, size_t size)
{
    qsort(values, size, sizeof(*values), compare_doubles);
    return values[size / 2];
}

/*
 * Runs *step_count steps, and returns the slowest rank's time per operation. Sets *step_count to
 * the number of steps that take ROUND_SECONDS.
 */
static double measure_round(const struct benchmark *benchmark, long *step_count)
{
    double start, times[2] = {};
    long operation_count = 0;

    MPI_Barrier(MPI_COMM_WORLD);
    start = get_time_seconds();
    if (is_initiator() || !benchmark->is_one_sided) {
        for (long i = 0; i < *step_count; i++)
            operation_count += benchmark->run_step();
        times[0] = get_time_seconds() - start;
        times[1] = times[0] / (double)operation_count;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    *step_count = 1 + (long)(ROUND_SECONDS * (double)*step_count / times[0]);
    return times[1];
}

static double measure_benchmark(const struct benchmark *benchmark)
{
    double times[ROUND_COUNT];
    long step_count = 1;

    datatype = MPI_BYTE;
    element_count = (int)message_size;
    if (benchmark->is_strided) {
        MPI_Type_vector(element_count / 64, 64, 128, MPI_BYTE, &datatype);
        MPI_Type_commit(&datatype);
        element_count = 1;
    }
    if (benchmark->is_one_sided) {
        MPI_Win_create(receive_buffer, (MPI_Aint)message_size, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &window);
        MPI_Win_lock_all(0, window);
    }
    for (int i = 0; i < 3; i++)
        measure_round(benchmark, &step_count);
    for (int i = 0; i < ROUND_COUNT; i++)
        times[i] = measure_round(benchmark, &step_count);
    if (benchmark->is_one_sided) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    if (benchmark->is_strided)
        MPI_Type_free(&datatype);
    return compute_median(times, ROUND_COUNT);
}

static void spin_for_seconds(double seconds)
{
    for (double start = get_time_seconds(); get_time_seconds() - start < seconds;)
        ;
}

/* Measures how long the last message of a burst takes to arrive if its sender then computes. */
static double measure_send_delay(int burst_length)
{
    double delays[101], send_time = 0;

    for (size_t i = 0; i < countof(delays); i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int j = 0; j < burst_length; j++)
            if (is_initiator()) {
                send_time = get_time_seconds();
                MPI_Send(&send_time, 1, MPI_DOUBLE, peer, TAG, MPI_COMM_WORLD);
            } else {
                MPI_Recv(&send_time, 1, MPI_DOUBLE, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        delays[i] = get_time_seconds() - send_time;
        if (is_initiator())
            spin_for_seconds(0.003);
    }

    double median_delay = compute_median(delays, countof(delays));

    MPI_Bcast(&median_delay, 1, MPI_DOUBLE, 1, MPI_COMM_WORLD);
    return median_delay;
}

/*
 * Imitates a halo exchange: both directions at once, sizes within 50% of message_size, and
 * computation between exchanges.
 */
static double measure_halo(void)
{
    double times[151];
    unsigned seed = 1;

    for (size_t i = 0; i < countof(times); i++) {
        int size = (int)(message_size / 2 + rand_r(&seed) % (message_size + 1));
        MPI_Request requests[2];
        double start;

        spin_for_seconds(0.0002 + 0.0004 * rand_r(&seed) / RAND_MAX);
        start = get_time_seconds();
        MPI_Irecv(receive_buffer, size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(send_buffer, size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        times[i] = get_time_seconds() - start;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, countof(times), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return compute_median(times, countof(times));
}

static double measure_connect(void)
{
    double start = get_time_seconds();

    datatype = MPI_BYTE;
    element_count = 0;
    run_ping_pong();
    return get_time_seconds() - start;
}

/* Returns the time in seconds, or -1 if `row` is unknown. */
static double measure_row(const char *row)
{
    size_t length = strcspn(row, ":");
    double time = -1;

    message_size = row[length] ? strtoul(row + length + 1, nullptr, 10) : 0;
    send_buffer = malloc(2 * message_size + 16);
    receive_buffer = malloc(2 * message_size + 16);
    if (!send_buffer || !receive_buffer)
        abort();
    memset(send_buffer, 1, 2 * message_size + 16);
    memset(receive_buffer, 1, 2 * message_size + 16);
    for (size_t i = 0; i < countof(benchmarks); i++)
        if (strlen(benchmarks[i].name) == length && strncmp(row, benchmarks[i].name, length) == 0)
            time = measure_benchmark(&benchmarks[i]);
    if (strncmp(row, "hold:", length + 1) == 0)
        time = measure_send_delay((int)message_size);
    if (strncmp(row, "halo:", length + 1) == 0)
        time = measure_halo();
    if (strcmp(row, "contact") == 0)
        time = measure_connect();
    free(send_buffer);
    free(receive_buffer);
    return time;
}

int main(int argc, char **argv)
{
    double start = get_time_seconds();

    MPI_Init(&argc, &argv);
    start = get_time_seconds() - start;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    peer = rank ^ 1;
    if (rank == 0)
        printf("init %.3f\n", start * 1e6);

    for (int i = 1; i < argc; i++) {
        double time = rank_count % 2 ? -1 : measure_row(argv[i]);

        if (time < 0) {
            fprintf(stderr, "unknown row \"%s\", or odd rank count (%d)\n", argv[i], rank_count);
            MPI_Abort(MPI_COMM_WORLD, 2);
        }
        if (rank == 0)
            printf("%s %.3f\n", argv[i], time * 1e6);
    }

    MPI_Barrier(MPI_COMM_WORLD);
    start = get_time_seconds();
    MPI_Finalize();
    if (rank == 0)
        printf("finalize %.3f\n", (get_time_seconds() - start) * 1e6);
    return 0;
}
