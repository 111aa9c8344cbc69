/*
 * A user-level thread (a fiber) moves to another kernel thread between an inline acquire and its
 * release. If the compiler has kept the address of the first thread's state, the fiber goes on
 * writing that thread's counters, and updates are lost.
 *
 * The program does not use Check, so that aarch64.sh can cross-compile it. It needs optimization.
 */
#include <pincache/rcache.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

constexpr uint64_t FIBER_ACQUIRES = 200'000;
constexpr uint64_t ACQUIRES_BEFORE_MIGRATION = 4;

static struct pincache *cache;
static char buffer[64], fiber_stack[1 << 18];
static ucontext_t fiber_context, main_context, second_context;

#define ASSERT_TRUE(condition) assert_true(condition, #condition)

static void assert_true(bool is_true, const char *condition)
{
    if (!is_true) {
        fprintf(stderr, "fiber_migration: false: %s\n", condition);
        exit(EXIT_FAILURE);
    }
}

static int pin_region(void *, void *, size_t, unsigned, void *)
{
    return 0;
}

static void unpin_region(void *, void *)
{
}

/* As a scheduler's call would, this hides swapcontext() from the optimizer of run_fiber(). */
[[gnu::noinline]] static void yield_fiber(void)
{
    ASSERT_TRUE(swapcontext(&fiber_context, &main_context) == 0);
}

static void run_fiber(void)
{
    for (uint64_t count = 1; count <= FIBER_ACQUIRES; count++) {
        struct pincache_region *region;

        ASSERT_TRUE(pincache_acquire(cache, buffer, 1, 0, &region) == 0);
        if (count == ACQUIRES_BEFORE_MIGRATION)
            yield_fiber();
        pincache_release(cache, region);
    }
}

static void *resume_fiber(void *)
{
    ASSERT_TRUE(swapcontext(&second_context, &fiber_context) == 0);
    return nullptr;
}

/* Returns the number of hits that the calling kernel thread has counted. */
[[gnu::noinline]] static uint64_t get_thread_hit_count(void)
{
    const struct pincache_hit_head *head = (const void *)cache;

    return pincache_hit_get_counter(pincache_hit_thread_state.table, head->hit_counter_offset)
        ->count;
}

int main(void)
{
    struct pincache_registrar registrar = {
        .pin = pin_region, .unpin = unpin_region, .flags = PINCACHE_OWNER_INVALIDATES};
    struct pincache_region *region;
    struct pincache_stats stats;
    pthread_t thread;

    ASSERT_TRUE(pincache_open(&registrar, nullptr, &cache) == 0);
    ASSERT_TRUE(getcontext(&fiber_context) == 0);
    fiber_context.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof(fiber_stack)};
    fiber_context.uc_link = &second_context;
    makecontext(&fiber_context, run_fiber, 0);
    ASSERT_TRUE(swapcontext(&main_context, &fiber_context) == 0);

    uint64_t expected_hit_count = get_thread_hit_count() + FIBER_ACQUIRES;
    ASSERT_TRUE(pthread_create(&thread, nullptr, resume_fiber, nullptr) == 0);
    for (uint64_t i = 0; i < FIBER_ACQUIRES; i++) {
        ASSERT_TRUE(pincache_acquire(cache, buffer, 1, 0, &region) == 0);
        pincache_release(cache, region);
    }
    pthread_join(thread, nullptr);

    /* Unlike the checks for lost updates below, this one fails even if the threads never overlap.
     */
    ASSERT_TRUE(get_thread_hit_count() == expected_hit_count);
    ASSERT_TRUE(pincache_acquire(cache, buffer, 1, 0, &region) == 0);
    ASSERT_TRUE(pincache_flush(cache) == 0 && pincache_get_stats(cache, &stats) == 0);
    ASSERT_TRUE(stats.hits + stats.misses == 2 * FIBER_ACQUIRES + 1);
    ASSERT_TRUE(stats.unpins == 0);
    pincache_release(cache, region);
    ASSERT_TRUE(pincache_close(cache) == 0);
    return EXIT_SUCCESS;
}
