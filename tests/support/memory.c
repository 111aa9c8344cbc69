#include "tests/support/memory.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void abort_unless(bool has_succeeded, const char *call_name)
{
    if (has_succeeded)
        return;
    perror(call_name);
    abort();
}

void *map_pages(size_t length)
{
    void *pages = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    abort_unless(pages != MAP_FAILED, "mmap");
    return pages;
}

void limit_locked_memory(size_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];

    abort_unless(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) == 0, "setrlimit");
    abort_unless(syscall(SYS_capget, &header, sets) == 0, "capget");
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    abort_unless(syscall(SYS_capset, &header, sets) == 0, "capset");
}
