/*
 * The inline part of pincache_acquire() and pincache_release(). rcache.h includes this file.
 *
 * Programs use no name from this file. Its structs, its thread-local variable and the three library
 * functions that it calls are nevertheless part of the ABI, and rcache/region.c asserts the layout.
 * A later library can turn this code off in existing binaries: if the status word is not
 * PINCACHE_HIT_STATUS_READY and `table_size` is 0, every acquire and release calls the library.
 *
 * Each thread counts its references in a table of its own, so a hit needs no lock and no atomic
 * read-modify-write. The protocol between a hit and the thread that evicts the region is:
 *
 *     hit                                 evictor
 *     1. read the state word              1. clear the state word's fast-path bit
 *     2. increment this thread's counter  2. membarrier(): a full fence on every running thread
 *     3. read the state word again        3. sum all threads' counters; unpin only if the sum is 0
 *
 * The fence falls either after the hit's step 2, so that the evictor sees the reference, or before
 * its step 3, so that the hit sees the changed state word and undoes the increment. A region is
 * reused only after that sequence, and its state word then has a new generation number. An
 * unchanged state word therefore also proves that the bounds read in between were current.
 */
#ifndef PINCACHE_HIT_H
#define PINCACHE_HIT_H

#ifndef PINCACHE_RCACHE_H
#error "Include <pincache/rcache.h> instead of <pincache/hit.h>."
#endif

/* One thread's counter for one region, or for the hits of one cache. */
struct pincache_hit_counter {
    uint64_t count;         /* acquires minus releases; only the sum over threads is meaningful */
    uint64_t last_use_time; /* the thread's LRU clock at its latest release */
};

/* The registrar's handle follows this struct. A region's memory is reused but never freed. */
struct pincache_region {
    uint64_t state; /* access rights in bits 0 to 3, then flags; a generation number from bit 32 */
    uintptr_t start;
    size_t length;
    size_t counter_offset; /* of the region's counter in each thread's table, in bytes */
};

/* The first member of struct pincache. */
struct pincache_hit_head {
    struct pincache_region **slots; /* the lookup table; a slot may point to an unrelated region */
    const uint32_t *status_word;    /* not PINCACHE_HIT_STATUS_READY while an event is pending */
    const uint32_t *pending_word;   /* shows that an event of a mapped file is pending */
    size_t hit_counter_offset;      /* of the counter that has a thread's hits and LRU clock */
    uint64_t hash_multiplier;
    uint32_t hash_shift;
    uint32_t pending_mask; /* constant: the bits of *pending_word that mean a pending event */
};

struct pincache_hit_thread {
    char *table;           /* an array of struct pincache_hit_counter */
    size_t table_size;     /* in bytes */
    uint32_t acquire_mask; /* the state bits that this thread needs to acquire inline */
    uint32_t release_mask; /* the state bits that this thread needs to release inline */
    size_t granule_shift;  /* the lookup table's key is address >> granule_shift */
};

extern __thread struct pincache_hit_thread pincache_hit_thread_state
    __attribute__((tls_model("initial-exec")));

#define PINCACHE_HIT_STATUS_READY 1U
#define PINCACHE_HIT_ACCESS_MASK 15U

/*
 * Completes an acquire that the inline code could not. If `undo_region` is not NULL, the inline
 * code has incremented its counter, and this call decrements it.
 */
int pincache_hit_acquire_slow(struct pincache *cache, void *address, size_t length, unsigned access,
                              struct pincache_region *undo_region, struct pincache_region **out);

/* Releases a region whose counter is outside this thread's table. */
void pincache_hit_release_slow(struct pincache *cache, struct pincache_region *region);

/* Follows the decrement of a counter if the region's state lacks a bit of `release_mask`. */
void pincache_hit_notify_release(struct pincache_region *region);

/*
 * These tell ThreadSanitizer that a thread's use of a region follows `pin` and precedes `unpin`.
 * Instrumented code needs no annotation for an acquire, since it has an atomic load.
 */
#ifndef PINCACHE_HIT_ANNOTATE_RELEASE
#define PINCACHE_HIT_ANNOTATE_ACQUIRE(address) ((void)0)
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define PINCACHE_HIT_HAS_TSAN
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(PINCACHE_HIT_HAS_TSAN)
void __tsan_release(void *address);
#define PINCACHE_HIT_ANNOTATE_RELEASE(address) __tsan_release(address)
#else
#define PINCACHE_HIT_ANNOTATE_RELEASE(address) ((void)0)
#endif
#endif

#define PINCACHE_HIT_LOAD_RELAXED(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define PINCACHE_HIT_LOAD_ACQUIRE(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define PINCACHE_HIT_LIKELY(condition) __builtin_expect(!!(condition), 1)

/*
 * PINCACHE_HIT_READ_THREAD(pincache_hit_get_thread(), member) reads a member of the running kernel
 * thread's pincache_hit_thread_state. Plain C is not enough: a compiler may keep that variable's
 * address across calls, but a user-level thread can resume on another kernel thread after any call.
 */
#if defined(__x86_64__) && defined(__LP64__)

/* Returns the offset from %fs. Adding the segment's base once instead makes a hit 20% slower. */
static inline uintptr_t pincache_hit_get_thread(void)
{
    uintptr_t offset;

    __asm__("mov {pincache_hit_thread_state@gottpoff(%%rip), %0"
            "|%0, QWORD PTR [rip + pincache_hit_thread_state@gottpoff]}"
            : "=r"(offset));
    return offset;
}

#define PINCACHE_HIT_READ_THREAD(thread, member)                                                   \
    __extension__({                                                                                \
        __typeof__(pincache_hit_thread_state.member) pincache_hit_value;                           \
        __asm__ __volatile__("mov {%%fs:%c2(%1), %0|%0, fs:[%1 + %c2]}"                            \
                             : "=r"(pincache_hit_value)                                            \
                             : "r"(thread), "i"(offsetof(struct pincache_hit_thread, member))      \
                             : "memory");                                                          \
        pincache_hit_value;                                                                        \
    })

#else

#if defined(__aarch64__) && defined(__LP64__)
static inline uintptr_t pincache_hit_get_thread(void)
{
    uintptr_t thread_pointer, offset;

    __asm__("adrp %0, :gottprel:pincache_hit_thread_state\n\t"
            "ldr %0, [%0, #:gottprel_lo12:pincache_hit_thread_state]"
            : "=r"(offset));
    __asm__ __volatile__("mrs %0, tpidr_el0" : "=r"(thread_pointer));
    return thread_pointer + offset;
}
#else
__attribute__((noinline, unused)) static uintptr_t pincache_hit_get_thread(void)
{
    uintptr_t address = (uintptr_t)&pincache_hit_thread_state;

    __asm__ __volatile__("" : "+r"(address)); /* keeps the compiler from merging calls */
    return address;
}
#endif

#define PINCACHE_HIT_READ_THREAD(thread, member) (((struct pincache_hit_thread *)(thread))->member)

#endif

static inline struct pincache_hit_counter *pincache_hit_get_counter(char *table, size_t offset)
{
    return (struct pincache_hit_counter *)(void *)(table + offset);
}

static inline size_t pincache_hit_hash_granule(const struct pincache_hit_head *head,
                                               uint64_t granule, unsigned hash_shift)
{
    return (size_t)((granule * PINCACHE_HIT_LOAD_RELAXED(head->hash_multiplier)) >> hash_shift);
}

/* Also false if `length` is 0 or the range wraps around the address space. */
static inline int pincache_hit_covers_range(const struct pincache_region *region, uintptr_t address,
                                            size_t length)
{
    size_t offset = address - PINCACHE_HIT_LOAD_RELAXED(region->start);
    size_t region_length = PINCACHE_HIT_LOAD_RELAXED(region->length);

    return PINCACHE_HIT_LIKELY(offset < region_length) &&
           PINCACHE_HIT_LIKELY(length - 1 < region_length - offset);
}

/* Whether a monitor has an event that is not yet reflected in the regions' state words. */
static inline int pincache_hit_has_pending_event(const struct pincache_hit_head *head)
{
    const uint32_t *pending_word = PINCACHE_HIT_LOAD_RELAXED(head->pending_word);

    /*
     * A monitor changes the status word before it clears the pending word, and the first load pairs
     * with that clearing. The second pairs with pc_status_add_events() after events are applied.
     */
    return !PINCACHE_HIT_LIKELY(!(PINCACHE_HIT_LOAD_ACQUIRE(*pending_word) & head->pending_mask)) ||
           !PINCACHE_HIT_LIKELY(PINCACHE_HIT_LOAD_ACQUIRE(*head->status_word) ==
                                PINCACHE_HIT_STATUS_READY);
}

/* Only the thread that owns `counter` may call this. */
static inline void pincache_hit_add_count(struct pincache_hit_counter *counter, int64_t delta)
{
    /* Pairs with the load in pc_counters_sum(): uses of the handle come before its `unpin`. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
    /* Every x86 store is a release. GCC emits three instructions for the portable form. */
    __asm__ __volatile__("add{q %1, %0| %0, %1}" : "+m"(counter->count) : "er"(delta) : "memory");
#else
    __atomic_store_n(&counter->count, counter->count + (uint64_t)delta, __ATOMIC_RELEASE);
#endif
    /* Keeps the next load of the state word after the store. Pairs with pc_counters_fence_all(). */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

PINCACHE_INLINE int pincache_acquire(struct pincache *cache, void *address, size_t length,
                                     unsigned access, struct pincache_region **out)
{
    const struct pincache_hit_head *head = (const struct pincache_hit_head *)(const void *)cache;
    uintptr_t thread = pincache_hit_get_thread();
    uintptr_t granule = (uintptr_t)address >> PINCACHE_HIT_READ_THREAD(thread, granule_shift);
    /* The loads of `hash_shift` and `slots` pair with pc_lookup_replace_slots(). */
    size_t slot =
        pincache_hit_hash_granule(head, granule, PINCACHE_HIT_LOAD_ACQUIRE(head->hash_shift));
    struct pincache_region **slots = PINCACHE_HIT_LOAD_ACQUIRE(head->slots);
    /* Pairs with the stores in fill_slot(), in rcache/lookup_table.c. */
    struct pincache_region *region = PINCACHE_HIT_LOAD_ACQUIRE(slots[slot]);
    struct pincache_region *undo_region = NULL, *slow_path_region;
    int ret;

    if (PINCACHE_HIT_LIKELY(region && access <= PINCACHE_HIT_ACCESS_MASK) &&
        !pincache_hit_has_pending_event(head)) {
        /* Pairs with the store in pc_entry_update_state(), which publishes the handle. */
        uint64_t state = PINCACHE_HIT_LOAD_ACQUIRE(region->state);
        size_t offset = PINCACHE_HIT_LOAD_RELAXED(region->counter_offset);

        if (PINCACHE_HIT_LIKELY(
                !((PINCACHE_HIT_READ_THREAD(thread, acquire_mask) | access) & ~(uint32_t)state)) &&
            pincache_hit_covers_range(region, (uintptr_t)address, length) &&
            PINCACHE_HIT_LIKELY(offset < PINCACHE_HIT_READ_THREAD(thread, table_size))) {
            char *table = PINCACHE_HIT_READ_THREAD(thread, table);
            struct pincache_hit_counter *hit_counter =
                pincache_hit_get_counter(table, head->hit_counter_offset);

            pincache_hit_add_count(pincache_hit_get_counter(table, offset), 1);
            if (PINCACHE_HIT_LIKELY(PINCACHE_HIT_LOAD_RELAXED(region->state) == state)) {
                pincache_hit_add_count(hit_counter, 1);
                PINCACHE_HIT_ANNOTATE_ACQUIRE(&region->state);
                *out = region;
                return 0;
            }
            undo_region = region;
        }
    }
    /* The result goes through a local variable, so that the caller's can stay in a register. */
    ret = pincache_hit_acquire_slow(cache, address, length, access, undo_region, &slow_path_region);
    if (ret < 0)
        return ret;
    *out = slow_path_region;
    return 0;
}

PINCACHE_INLINE void *pincache_handle(struct pincache_region *region)
{
    return region + 1;
}

PINCACHE_INLINE struct pincache_region *pincache_region_of(void *handle)
{
    return (struct pincache_region *)handle - 1;
}

PINCACHE_INLINE void pincache_release(struct pincache *cache, struct pincache_region *region)
{
    const struct pincache_hit_head *head = (const struct pincache_hit_head *)(const void *)cache;
    uintptr_t thread = pincache_hit_get_thread();
    size_t offset = region->counter_offset;
    struct pincache_hit_counter *counter, *hit_counter;
    uint64_t now;
    char *table;

    PINCACHE_HIT_ANNOTATE_RELEASE(&region->counter_offset);
    if (!PINCACHE_HIT_LIKELY(offset < PINCACHE_HIT_READ_THREAD(thread, table_size))) {
        pincache_hit_release_slow(cache, region);
        return;
    }
    table = PINCACHE_HIT_READ_THREAD(thread, table);
    counter = pincache_hit_get_counter(table, offset);
    hit_counter = pincache_hit_get_counter(table, head->hit_counter_offset);
    now = PINCACHE_HIT_LOAD_RELAXED(hit_counter->last_use_time) + 1;
    __atomic_store_n(&hit_counter->last_use_time, now, __ATOMIC_RELAXED);
    __atomic_store_n(&counter->last_use_time, now, __ATOMIC_RELAXED);
    pincache_hit_add_count(counter, -1);
    if (!PINCACHE_HIT_LIKELY(!(PINCACHE_HIT_READ_THREAD(thread, release_mask) &
                               ~(uint32_t)PINCACHE_HIT_LOAD_RELAXED(region->state))))
        pincache_hit_notify_release(region);
}

#endif
