/*
 * plugin_host local|global libc|direct PLUGIN...: loads builds of plugin.c in that symbol scope,
 * and checks that each caches one buffer and detects its replacement, made through libc or by a
 * direct system call. It unloads them in the same order, and checks the remaining ones each time.
 */
#include "plugin.h"

#include <pincache/stats.h>

#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ASSERT_TRUE(condition)                                                                     \
    ((condition) ? (void)0 : errx(EXIT_FAILURE, "line %d: expected %s", __LINE__, #condition))

static constexpr size_t BUFFER_SIZE = 1 << 16;
static constexpr int MAX_PLUGINS = 8;

static struct plugin {
    void *handle;
    const struct plugin_ops *ops;
} plugins[MAX_PLUGINS];
static int first_index, end_index;
static void *buffer;

/* syscall(2) of a file that has its own system-call instruction, or nullptr to call libc. */
static long (*call_directly)(long number, void *address, size_t length);

static void replace_buffer(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;

    if (buffer) {
        ASSERT_TRUE((call_directly ? call_directly(SYS_munmap, buffer, BUFFER_SIZE)
                                   : munmap(buffer, BUFFER_SIZE)) == 0);
        flags |= MAP_FIXED_NOREPLACE;
    }
    buffer = mmap(buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    ASSERT_TRUE(buffer != MAP_FAILED);
}

static void *check_plugins(void *)
{
    unsigned expected_monitors =
        PINCACHE_MONITOR_HOOKS | (call_directly ? PINCACHE_MONITOR_USERFAULTFD : 0);
    long keys[MAX_PLUGINS];

    for (int i = first_index; i < end_index; i++) {
        keys[i] = plugins[i].ops->get_key(buffer, BUFFER_SIZE);
        ASSERT_TRUE(keys[i] > 0);
    }
    for (int i = first_index; i < end_index; i++) {
        ASSERT_TRUE(plugins[i].ops->get_key(buffer, BUFFER_SIZE) == keys[i]);
        ASSERT_TRUE(plugins[i].ops->get_monitors() == expected_monitors);
    }
    replace_buffer();
    for (int i = first_index; i < end_index; i++)
        ASSERT_TRUE(plugins[i].ops->get_key(buffer, BUFFER_SIZE) > keys[i]);
    return nullptr;
}

/* A thread's exit and a fork both run handlers that the library has registered. */
static void check_in_thread_and_child(void)
{
    pthread_t thread;
    int status;

    check_plugins(nullptr);
    ASSERT_TRUE(pthread_create(&thread, nullptr, check_plugins, nullptr) == 0);
    pthread_join(thread, nullptr);
    if (fork() == 0) {
        check_plugins(nullptr);
        _exit(EXIT_SUCCESS);
    }
    ASSERT_TRUE(wait(&status) > 0 && status == 0);
}

static void *load_symbol(const char *path, int scope, const char *name, void **handle)
{
    void *symbol = (*handle = dlopen(path, RTLD_NOW | scope)) ? dlsym(*handle, name) : nullptr;

    if (!symbol)
        errx(EXIT_FAILURE, "%s", dlerror());
    return symbol;
}

int main(int argc, char **argv)
{
    ASSERT_TRUE(argc > 3 && argc <= 3 + MAX_PLUGINS);
    int scope = strcmp(argv[1], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;

    if (strcmp(argv[2], "direct") == 0)
        *(void **)&call_directly =
            load_symbol("./direct_call.so", RTLD_LOCAL, "call_directly", &(void *){});
    replace_buffer();
    for (char **path = argv + 3; *path; path++) {
        struct plugin *plugin = &plugins[end_index++];

        plugin->ops = load_symbol(*path, scope, "plugin_ops", &plugin->handle);
        ASSERT_TRUE(plugin->ops->open_cache() == 0);
        check_in_thread_and_child();
    }
    while (first_index < end_index) {
        struct plugin *plugin = &plugins[first_index++];

        ASSERT_TRUE(plugin->ops->close_cache() == 0);
        ASSERT_TRUE(dlclose(plugin->handle) == 0);
        check_in_thread_and_child();
    }
    return EXIT_SUCCESS;
}
