/*
 * The buffers' descriptors form one array, whose address range is reserved for `max_buffers` and
 * made accessible slab by slab. An index therefore needs no lookup table, and a pointer from
 * outside the pool is detected without being dereferenced.
 *
 * The free list is a lock-free stack that is linked through the descriptors' `link` members.
 */
#include <pincache/pool.h>

#include "pool/slab.h"
#include "rcache/settings.h"
#include "util/atomic.h"
#include "util/compiler.h"
#include "util/system_info.h"
#include "util/unwind.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

/* The values of a descriptor's `link` that are not the index of the next free buffer. */
static constexpr uint32_t LINK_END = UINT32_MAX;
static constexpr uint32_t LINK_TAKEN = UINT32_MAX - 1;

static constexpr size_t CACHE_LINE_SIZE = 64;
static constexpr size_t MAX_EXTRA_SIZE = 65536;
static constexpr size_t MAX_SLAB_SIZE = (size_t)1 << (sizeof(size_t) > 4 ? 40 : 30);

struct PC_LOCK_TYPE growth_lock {
    pthread_mutex_t mutex;
};

struct pincache_pool {
    /*
     * The low 32 bits are the index of the first free buffer. The high 32 bits count the pops, so
     * that a compare-and-swap fails if that buffer was popped and pushed again (the ABA problem).
     */
    alignas(CACHE_LINE_SIZE) uint64_t free_list_head;

    alignas(CACHE_LINE_SIZE) char *descriptors;
    size_t descriptor_size; /* includes the caller's extra bytes */
    uint32_t capacity;      /* the number of initialized descriptors; written under growth_lock */
    bool is_serial;

    /* Held across the `pin` and `init` callbacks, so it is taken before the cache's locks. */
    struct growth_lock growth_lock;
    SLIST_HEAD(, pc_slab) slabs; /* protected by growth_lock */

    struct pc_slab_config slab_config;
    size_t stride;        /* the distance between buffers; 0 if the pool has only descriptors */
    size_t reserved_size; /* of the address range at `descriptors` */
    uint32_t slab_buffers;
    uint32_t max_buffers;
    void (*init)(void *context, struct pincache_buffer *buffer);
    void *context;
};

static void lock_growth(struct pincache_pool *pool) PC_ACQUIRES(pool->growth_lock)
    PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_lock(&pool->growth_lock.mutex);
}

static void unlock_growth(struct pincache_pool *pool) PC_RELEASES(pool->growth_lock)
    PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_unlock(&pool->growth_lock.mutex);
}

static struct pincache_buffer *get_descriptor(const struct pincache_pool *pool, uint32_t index)
{
    return (struct pincache_buffer *)(pool->descriptors + index * pool->descriptor_size);
}

uint32_t pincache_pool_capacity(const struct pincache_pool *pool)
{
    /* Pairs with the store-release of `capacity` in add_slab(), which publishes the descriptors. */
    return PC_LOAD_ACQUIRE(pool->capacity);
}

struct pincache_buffer *pincache_pool_at(const struct pincache_pool *pool, uint32_t index)
{
    return index < pincache_pool_capacity(pool) ? get_descriptor(pool, index) : nullptr;
}

/* Pushes the linked buffers from `first_index` to `last` onto the free list. */
static inline void push_buffers(struct pincache_pool *pool, uint32_t first_index,
                                struct pincache_buffer *last)
{
    uint64_t head = PC_LOAD_RELAXED(pool->free_list_head);

    /* The release pairs with the acquires of `free_list_head` in pop_buffer(). */
    do
        PC_STORE_RELAXED(last->link, (uint32_t)head);
    while (!__atomic_compare_exchange_n(&pool->free_list_head, &head,
                                        head >> 32 << 32 | first_index, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED));
}

/* Returns nullptr if the free list is empty. */
static inline struct pincache_buffer *pop_buffer(struct pincache_pool *pool)
{
    /*
     * This load and the compare-and-swap below pair with the release in push_buffers(). They make
     * the buffer's `link`, and its previous owner's writes, visible to this thread.
     */
    uint64_t head = PC_LOAD_ACQUIRE(pool->free_list_head), next_index;
    struct pincache_buffer *buffer;

    do {
        if ((uint32_t)head == LINK_END)
            return nullptr;
        buffer = get_descriptor(pool, (uint32_t)head);
        next_index = PC_LOAD_RELAXED(buffer->link);
        if (pool->is_serial) {
            pool->free_list_head = next_index;
            break;
        }
    } while (!__atomic_compare_exchange_n(&pool->free_list_head, &head,
                                          ((head >> 32) + 1) << 32 | next_index, true,
                                          __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE));
    assert(next_index != LINK_TAKEN);
    PC_STORE_RELAXED(buffer->link, LINK_TAKEN);
    return buffer;
}

[[nodiscard]] static int add_slab(struct pincache_pool *pool) PC_REQUIRES(pool->growth_lock)
{
    uint32_t first_index = pool->capacity;
    uint32_t count = MIN(pool->max_buffers - first_index, pool->slab_buffers);
    size_t start = first_index * pool->descriptor_size & -pc_get_page_size();
    size_t end = (first_index + count) * pool->descriptor_size;
    struct pc_slab *slab = nullptr;

    if (count == 0)
        return pincache_fail(
            -ENOBUFS, "all max_buffers (%u) buffers of the pool are taken; release one first",
            pool->max_buffers);
    if (mprotect(pool->descriptors + start, end - start, PROT_READ | PROT_WRITE) < 0)
        return pincache_fail(-errno, "cannot allocate the descriptors of %u more buffers: %m",
                             count);
    if (pool->stride) {
        int ret = pc_slab_create(&pool->slab_config,
                                 roundup(count * pool->stride, pool->slab_config.page_size), &slab);

        if (ret < 0)
            return ret;
        SLIST_INSERT_HEAD(&pool->slabs, slab, link);
    }
    for (uint32_t i = 0; i < count; i++) {
        struct pincache_buffer *buffer = get_descriptor(pool, first_index + i);

        *buffer = (struct pincache_buffer){
            .address = slab ? slab->base + i * pool->stride : nullptr,
            .key = slab ? slab->key : nullptr,
            .index = first_index + i,
            .link = first_index + i + 1,
        };
        if (pool->init)
            pool->init(pool->context, buffer);
    }
    /* Pairs with the load-acquire in pincache_pool_capacity(). */
    PC_STORE_RELEASE(pool->capacity, first_index + count);
    push_buffers(pool, first_index, get_descriptor(pool, first_index + count - 1));
    return 0;
}

/* add_slab() for pc_call_with_cleanup(), since it calls `pin` and `init`. */
[[nodiscard]] static int grow_pool(void *pool) PC_NO_LOCK_ANALYSIS
{
    return add_slab(pool);
}

static void unlock_after_unwind(void *pool) PC_NO_LOCK_ANALYSIS
{
    unlock_growth(pool);
}

[[nodiscard, gnu::cold, gnu::noinline]] static int grow_and_take(struct pincache_pool *pool,
                                                                 struct pincache_buffer **out)
{
    struct pincache_buffer *buffer;
    int ret = 0;

    /*
     * Pops first, because another thread may have added a slab while this one waited for the lock.
     * Loops, because other threads can take all the buffers of the new slab.
     */
    lock_growth(pool);
    while (!(buffer = pop_buffer(pool)) &&
           (ret = pc_call_with_cleanup(grow_pool, unlock_after_unwind, pool)) == 0)
        ;
    unlock_growth(pool);
    if (buffer)
        *out = buffer;
    return ret;
}

int pincache_pool_take(struct pincache_pool *pool, struct pincache_buffer **out)
{
    struct pincache_buffer *buffer = pop_buffer(pool);

    if (!buffer)
        return grow_and_take(pool, out);
    *out = buffer;
    return 0;
}

/* Reads buffer->index only after the range and alignment tests have shown that it is accessible. */
static inline bool owns_buffer(const struct pincache_pool *pool,
                               const struct pincache_buffer *buffer)
{
    uintptr_t offset = (uintptr_t)buffer - (uintptr_t)pool->descriptors;

    return offset < pincache_pool_capacity(pool) * pool->descriptor_size &&
           offset % CACHE_LINE_SIZE == 0 && buffer->index * pool->descriptor_size == offset;
}

int pincache_pool_release(struct pincache_pool *pool, struct pincache_buffer *buffer)
{
    uint32_t expected_link = LINK_TAKEN;

    if (!owns_buffer(pool, buffer))
        return pincache_fail(-EINVAL, "buffer (%p) does not belong to pool (%p)", (void *)buffer,
                             (void *)pool);
    if (pool->is_serial && buffer->link == LINK_TAKEN) {
        buffer->link = (uint32_t)pool->free_list_head;
        pool->free_list_head = buffer->index;
        return 0;
    }
    /* If two threads release the same buffer concurrently, this succeeds in only one. */
    if (!__atomic_compare_exchange_n(&buffer->link, &expected_link, LINK_END, false,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return pincache_fail(-EALREADY, "buffer (index %u) is already free; release it only once",
                             buffer->index);
    push_buffers(pool, buffer->index, buffer);
    return 0;
}

[[nodiscard]] static int configure_slabs(const struct pincache_pool_config *config,
                                         struct pc_slab_config *out)
{
    size_t page_size = config->page_size;

    if (config->cache && config->registrar)
        return pincache_fail(-EINVAL,
                             "config->cache and config->registrar are both set; set at most one");
    if (config->registrar && !(config->registrar->pin && config->registrar->unpin))
        return pincache_fail(-EINVAL, "config->registrar->%s is NULL",
                             config->registrar->pin ? "unpin" : "pin");
    if (!page_size) {
        struct pincache_config settings;
        int ret = pc_config_resolve(nullptr, &settings);

        if (ret < 0)
            return ret;
        page_size = settings.page_size;
    }
    if (!powerof2(page_size) || page_size > MAX_SLAB_SIZE)
        return pincache_fail(-EINVAL, "config->page_size (%zu) is not a power of two up to %zu",
                             page_size, MAX_SLAB_SIZE);
    *out = (struct pc_slab_config){
        .cache = config->cache,
        .registrar = config->registrar ? *config->registrar : (struct pincache_registrar){},
        .access = config->access,
        .page_size = MAX(page_size, pc_get_page_size()),
    };
    return 0;
}

/* Validates the sizes and counts in `config`, and derives the pool's from them. */
[[nodiscard]] static int compute_layout(const struct pincache_pool_config *config,
                                        struct pincache_pool *pool)
{
    size_t alignment = config->alignment ? config->alignment : CACHE_LINE_SIZE;
    size_t page_size = pool->slab_config.page_size, slab_buffers = config->slab_buffers;

    pool->max_buffers = config->max_buffers ? config->max_buffers : config->slab_buffers;
    if (!slab_buffers || slab_buffers > pool->max_buffers ||
        pool->max_buffers > PINCACHE_POOL_MAX_BUFFERS)
        return pincache_fail(
            -EINVAL, "config must satisfy 1 <= slab_buffers (%zu) <= max_buffers (%u) <= %u",
            slab_buffers, pool->max_buffers, PINCACHE_POOL_MAX_BUFFERS);
    if (!config->buffer_size && !config->extra_size)
        return pincache_fail(
            -EINVAL, "config->buffer_size and config->extra_size are both 0; set at least one");
    if (config->extra_size > MAX_EXTRA_SIZE)
        return pincache_fail(-EINVAL, "config->extra_size (%zu) exceeds %zu", config->extra_size,
                             MAX_EXTRA_SIZE);
    if (!powerof2(alignment) || alignment > page_size)
        return pincache_fail(
            -EINVAL, "config->alignment (%zu) is not a power of two up to the page size (%zu)",
            alignment, page_size);
    pool->stride = roundup(config->buffer_size, alignment);
    if (config->buffer_size > MAX_SLAB_SIZE || pool->stride > MAX_SLAB_SIZE / slab_buffers)
        return pincache_fail(-EINVAL,
                             "config->slab_buffers (%zu) times config->buffer_size (%zu) exceeds "
                             "the maximum slab size (%zu)",
                             slab_buffers, config->buffer_size, MAX_SLAB_SIZE);
    if (pool->stride) /* fills the slab's last page */
        slab_buffers = roundup(slab_buffers * pool->stride, page_size) / pool->stride;
    pool->slab_buffers = (uint32_t)MIN(slab_buffers, pool->max_buffers);
    pool->descriptor_size =
        roundup(sizeof(struct pincache_buffer) + config->extra_size, CACHE_LINE_SIZE);
    if (ckd_mul(&pool->reserved_size, pool->descriptor_size, pool->max_buffers))
        return pincache_fail(-EINVAL,
                             "config->max_buffers (%u) times config->extra_size (%zu) exceeds the "
                             "address space",
                             pool->max_buffers, config->extra_size);
    return 0;
}

/* Frees a pool whose `descriptors` are mapped, with its slabs. */
static void free_pool(void *argument)
{
    struct pincache_pool *pool = argument;

    for (struct pc_slab *slab; (slab = SLIST_FIRST(&pool->slabs));) {
        SLIST_REMOVE_HEAD(&pool->slabs, link);
        pc_slab_destroy(&pool->slab_config, slab);
    }
    munmap(pool->descriptors, pool->reserved_size);
    pthread_mutex_destroy(&pool->growth_lock.mutex);
    free(pool);
}

/* It calls add_slab() without growth_lock, since no other thread has the pool yet. */
int pincache_pool_create(const struct pincache_pool_config *config, struct pincache_pool **out)
    PC_NO_LOCK_ANALYSIS
{
    if (!config || !out)
        return pincache_fail(-EINVAL, "%s is NULL", config ? "out" : "config");
    if (config->flags & ~(unsigned)(PINCACHE_POOL_SERIAL | PINCACHE_POOL_LAZY))
        return pincache_fail(
            -EINVAL, "config->flags (%#x) has a bit that is no PINCACHE_POOL_ flag", config->flags);

    struct pincache_pool *pool = aligned_alloc(CACHE_LINE_SIZE, sizeof(*pool));
    int ret;

    if (!pool)
        return pincache_fail(-ENOMEM, "cannot allocate %zu bytes for a pool", sizeof(*pool));
    *pool = (struct pincache_pool){.free_list_head = LINK_END,
                                   .is_serial = config->flags & PINCACHE_POOL_SERIAL,
                                   .growth_lock = {PTHREAD_MUTEX_INITIALIZER},
                                   .init = config->init,
                                   .context = config->context};
    if ((ret = configure_slabs(config, &pool->slab_config)) < 0 ||
        (ret = compute_layout(config, pool)) < 0)
        goto err_free;

    assert(pool->reserved_size > 0);
    pool->descriptors =
        mmap(nullptr, pool->reserved_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool->descriptors == MAP_FAILED) {
        ret = pincache_fail(
            -errno, "cannot reserve address space for config->max_buffers (%u): %m; lower it",
            pool->max_buffers);
        goto err_free;
    }
    if (!(config->flags & PINCACHE_POOL_LAZY) &&
        (ret = pc_call_with_cleanup(grow_pool, free_pool, pool)) < 0) {
        free_pool(pool);
        return ret;
    }
    *out = pool;
    return 0;

err_free:
    free(pool);
    return ret;
}

static size_t count_taken_buffers(const struct pincache_pool *pool)
{
    size_t taken_count = 0;

    for (uint32_t i = 0; i < pool->capacity; i++)
        taken_count += get_descriptor(pool, i)->link == LINK_TAKEN;
    return taken_count;
}

/* Checks that the free list holds exactly the buffers that are not taken. The pool must be idle. */
[[maybe_unused]] static bool free_list_is_valid(const struct pincache_pool *pool)
{
    uint32_t index = (uint32_t)pool->free_list_head;
    size_t free_count = pool->capacity - count_taken_buffers(pool);

    for (; free_count > 0 && index < pool->capacity; free_count--)
        index = get_descriptor(pool, index)->link;
    return free_count == 0 && index == LINK_END;
}

/* It needs no lock, since no other call on the pool may be in progress. */
size_t pincache_pool_force_destroy(struct pincache_pool *pool)
{
    size_t taken_count = count_taken_buffers(pool);

    assert(free_list_is_valid(pool));
    free_pool(pool);
    return taken_count;
}

int pincache_pool_destroy(struct pincache_pool *pool)
{
    size_t taken_count = count_taken_buffers(pool);

    if (taken_count)
        return pincache_fail(-EBUSY,
                             "%zu buffers of the pool are still taken; release them, or call "
                             "pincache_pool_force_destroy()",
                             taken_count);
    pincache_pool_force_destroy(pool);
    return 0;
}
