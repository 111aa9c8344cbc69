#include "btl/tcp/close_on_fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

/* The default of the fs.nr_open sysctl. A socket with a higher number stays open in a child. */
static constexpr int MAX_DESCRIPTORS = 1 << 20;
static constexpr int WORD_BITS = 64;

/*
 * One bit for each marked socket. A bitmap needs no lock, which another thread could hold at the
 * fork. Relaxed accesses suffice, because the only reader is a child with a single thread.
 */
static _Atomic uint64_t socket_bitmap[MAX_DESCRIPTORS / WORD_BITS];
static atomic_int used_word_count;

static void close_sockets_in_child(void)
{
    for (int i = 0; i < atomic_load_explicit(&used_word_count, memory_order_relaxed); i++)
        for (uint64_t word = atomic_exchange_explicit(&socket_bitmap[i], 0, memory_order_relaxed);
             word; word &= word - 1)
            close(i * WORD_BITS + __builtin_ctzg(word));
}

static void install_fork_handler(void)
{
    pthread_atfork(nullptr, nullptr, close_sockets_in_child);
}

void pc_tcp_set_close_on_fork(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int index = fd / WORD_BITS;

    if (fd >= MAX_DESCRIPTORS)
        return;
    pthread_once(&once, install_fork_handler);
    for (int count = 0; count <= index;)
        if (atomic_compare_exchange_weak_explicit(&used_word_count, &count, index + 1,
                                                  memory_order_relaxed, memory_order_relaxed))
            break;
    atomic_fetch_or_explicit(&socket_bitmap[index], UINT64_C(1) << fd % WORD_BITS,
                             memory_order_relaxed);
}

void pc_tcp_close_socket(int fd)
{
    /* The bit is cleared first, because the application may reuse the number once it is closed. */
    if (fd < MAX_DESCRIPTORS)
        atomic_fetch_and_explicit(&socket_bitmap[fd / WORD_BITS], ~(UINT64_C(1) << fd % WORD_BITS),
                                  memory_order_relaxed);
    close(fd);
}
