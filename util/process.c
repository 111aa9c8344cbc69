#include "util/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

struct pc_process *pc_process;
uintptr_t pc_page_size;

/*
 * The hooks in libc, the background threads and other copies of the library all refer to this code,
 * so dlclose() must not unmap it. The object may be a plugin that contains the static library.
 */
[[gnu::constructor]] static void keep_object_loaded(void)
{
    const struct link_map *object;

    /* The executable has an empty name. */
    if (dladdr1(&pc_process, &(Dl_info){}, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name)
        dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/*
 * Emulators such as qemu-user ignore MADV_WIPEONFORK. `pid` is already the child's if a fork
 * handler that was registered earlier has used a cache.
 */
static void wipe_page_in_child(void)
{
    if (pc_process->pid != getpid())
        *pc_process = (struct pc_process){};
}

static void map_process_page(void)
{
    pc_page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    void *page =
        mmap(nullptr, pc_page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return;
    madvise(page, pc_page_size, MADV_WIPEONFORK);
    pc_process = page;
    pthread_atfork(nullptr, nullptr, wipe_page_in_child);
}

int pc_process_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, map_process_page);
    return pc_process ? 0 : -ENOMEM;
}
