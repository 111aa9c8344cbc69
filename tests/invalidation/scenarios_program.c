/* Scenarios in memory that the program did not map itself: static arrays, libraries and stacks. */
#include "tests/invalidation/scenario.h"

#include <dlfcn.h>
#include <pthread.h>

/* Twice BUFFER_SIZE, for page sizes of up to 64 KiB. */
static constexpr int ARRAY_SIZE = 2 * 16 * 65536;

/* Returns a page boundary that is more than one page past the start of `array`. */
static char *get_interior_page(char *array)
{
    return (char *)(((uintptr_t)array + 2 * PAGE_BYTES) & -PAGE_BYTES);
}

static void drop_array(struct scenario_context *context, char *array)
{
    char *pages = get_interior_page(array);

    populate_cache(context, pages, BUFFER_SIZE);
    assert_step(context, call_madvise(context->path, pages, BUFFER_SIZE, MADV_DONTNEED) == 0,
                "madvise to succeed");
    verify_range(context, pages, BUFFER_SIZE);
}

static void drop_bss(struct scenario_context *context)
{
    static char array[ARRAY_SIZE];

    drop_array(context, array);
}

static void drop_data(struct scenario_context *context)
{
    static char array[ARRAY_SIZE] = {1};

    drop_array(context, array);
}

static void drop_stack(struct scenario_context *context)
{
    char array[ARRAY_SIZE];

    drop_array(context, array);
}

static char *load_plugin(const struct scenario_context *context, void **library, const char *symbol)
{
    *library = dlopen(PLUGIN, RTLD_NOW);
    assert_step(context, *library, "the plugin to load");
    return get_interior_page(dlsym(*library, symbol));
}

/* The cache's own first mappings can shift the plugin, so it is reloaded several times. */
static void reload_plugin(struct scenario_context *context, const char *symbol)
{
    for (int i = 0; i < 4; i++) {
        void *library;

        (i ? verify_range : populate_cache)(context, load_plugin(context, &library, symbol),
                                            BUFFER_SIZE / 2);
        dlclose(library);
    }
}

static void reload_data(struct scenario_context *context)
{
    reload_plugin(context, "plugin_data");
}

static void reload_bss(struct scenario_context *context)
{
    reload_plugin(context, "plugin_bss");
}

static void *verify_stack(void *context)
{
    char array[ARRAY_SIZE];

    verify_range(context, get_interior_page(array), BUFFER_SIZE);
    return nullptr;
}

static void run_threads_with_stack_size(struct scenario_context *context, size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_t thread;

    map_and_cache(context);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    for (int i = 0; i < 4; i++) {
        assert_step(context, pthread_create(&thread, &attributes, verify_stack, context) == 0,
                    "pthread_create to succeed");
        pthread_join(thread, nullptr);
    }
    pthread_attr_destroy(&attributes);
}

/* glibc drops the pages of an exited thread's stack, and reuses the stack for the next thread. */
static void reuse_stack(struct scenario_context *context)
{
    run_threads_with_stack_size(context, 4 * MIB);
}

/* glibc unmaps a stack that is too large for its stack cache. */
static void unmap_stack(struct scenario_context *context)
{
    run_threads_with_stack_size(context, 64 * MIB);
}

const struct scenario program_scenarios[] = {
    {"static-bss", drop_bss, CACHED | DROPS_PAGES | EXCLUSIVE},
    {"static-data", drop_data, CACHED | DROPS_PAGES | MAY_BE_UNWATCHABLE | EXCLUSIVE},
    {"stack", drop_stack, CACHED | DROPS_PAGES},
    {"stack-reused", reuse_stack, CACHED | DROPS_PAGES | SINGLE_PATH | NEEDS_REAL_KERNEL},
    {"stack-unmapped", unmap_stack, CACHED | DROPS_PAGES | SINGLE_PATH | NEEDS_REAL_KERNEL},
    {"dlclose-data", reload_data, SINGLE_PATH | NEEDS_REAL_KERNEL | EXCLUSIVE},
    {"dlclose-bss", reload_bss, CACHED | SINGLE_PATH | NEEDS_REAL_KERNEL | EXCLUSIVE},
    {},
};
