#include "btl/loop_allocator.h"

#include <ev.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

constexpr useconds_t RETRY_DELAY_US = 10'000;

struct reserve_block {
    size_t size;
    alignas(max_align_t) char bytes[];
};

/*
 * Serves the requests that malloc() refuses. Its blocks are not reused, since libev only doubles a
 * few arrays. Its pages cost no memory until they are used.
 */
alignas(max_align_t) static char reserve[1 << 20];
static atomic_size_t reserve_used_size;

static struct reserve_block *find_reserve_block(void *pointer)
{
    return (uintptr_t)pointer - (uintptr_t)reserve < sizeof(reserve)
               ? (struct reserve_block *)pointer - 1
               : nullptr;
}

static void *allocate_from_reserve(size_t size)
{
    size_t block_size = sizeof(struct reserve_block) + roundup(size, alignof(max_align_t));
    size_t offset = atomic_load_explicit(&reserve_used_size, memory_order_relaxed);

    do
        if (block_size > sizeof(reserve) - offset)
            return nullptr;
    while (!atomic_compare_exchange_weak_explicit(&reserve_used_size, &offset, offset + block_size,
                                                  memory_order_relaxed, memory_order_relaxed));

    struct reserve_block *block = (void *)(reserve + offset);

    block->size = size;
    return block->bytes;
}

/* As realloc(). If the reserve is exhausted too, it waits until another thread frees memory. */
static void *reallocate_block(void *pointer, long size)
{
    const struct reserve_block *block = find_reserve_block(pointer);
    void *result = nullptr;

    while (size && !(result = malloc(size)) && !(result = allocate_from_reserve(size)))
        usleep(RETRY_DELAY_US);
    if (result && pointer)
        memcpy(result, pointer,
               MIN((size_t)size, block ? block->size : malloc_usable_size(pointer)));
    if (!block)
        free(pointer);
    return result;
}

static bool needs_libev(const struct link_map *object)
{
    uintptr_t strings = 0;

    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_STRTAB)
            strings = entry->d_un.d_ptr;
    if (!strings)
        return false;
    if (strings < object->l_addr) /* the loader does not relocate a read-only dynamic section */
        strings += object->l_addr;
    for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED &&
            strncmp((const char *)strings + entry->d_un.d_val, "libev.so", strlen("libev.so")) == 0)
            return true;
    return false;
}

/* A callback of dl_iterate_phdr(), whose lock keeps the list of objects constant. */
static int count_libev_users(struct dl_phdr_info *, size_t, void *count)
{
    for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next)
        *(unsigned *)count += needs_libev(object);
    return 1;
}

static void install_allocator(void)
{
    unsigned user_count = 0;

    dl_iterate_phdr(count_libev_users, &user_count);
    if (user_count <= 1) /* that one is this library */
        ev_set_allocator(reallocate_block);
}

void pc_install_loop_allocator(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install_allocator);
}
