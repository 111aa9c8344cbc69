/* The pools that a module's messages come from. They do not need the module lock. */
#ifndef BTL_MESSAGE_H
#define BTL_MESSAGE_H

#include <pincache/btl.h>
#include <pincache/pool.h>

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

constexpr unsigned PC_MESSAGE_POOL_COUNT = 5;

struct pc_message_pool {
    struct pincache_pool *buffers;

    /*
     * A failed attempt to grow is slow, so none is repeated before `retry_time_ns`, which is
     * otherwise 0. Until then only the `free_count` buffers that were freed since are taken.
     */
    _Atomic uint64_t retry_time_ns;
    atomic_uint free_count;
};

/* The start of a message on the heap. The rest has the layout of a pool's extra bytes. */
struct pc_heap_message {
    LIST_ENTRY(pc_heap_message) list_entry;
    struct pincache_buffer buffer;
};

struct pc_message_pools {
    struct pc_message_pool pools[PC_MESSAGE_POOL_COUNT]; /* by ascending message size */
    unsigned count;
    pthread_mutex_t heap_mutex; /* guards `heap_messages`; no other lock is taken under it */
    LIST_HEAD(, pc_heap_message) heap_messages;
};

/* pc_message_pools_destroy() is needed even if this fails. */
[[nodiscard]] int pc_message_pools_create(struct pincache_btl_module *module);
void pc_message_pools_destroy(struct pc_message_pools *pools);

#endif
