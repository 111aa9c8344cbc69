/*
 * The dynamic loader writes libc's RELRO pages once, after exec. A fork shares those private pages,
 * and nothing writes to them again, so they stay shared for as long as both processes have them.
 * This sees every kind of fork, including those from before this library was loaded. The *marker*
 * is a page that is written once in the same way, later, and so shows only the later forks.
 */
#include "monitor/file/fork_relatives.h"

#include "monitor/file/pagemap.h"
#include "util/raw_syscall.h"

#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

static struct pc_range relro, marker;

static int record_libc_relro(struct dl_phdr_info *object, size_t, void *)
{
    uintptr_t page_size = getauxval(AT_PAGESZ); /* pc_page_size is not set yet */

    if (!strstr(object->dlpi_name, "/libc.so."))
        return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_GNU_RELRO)
            relro = (struct pc_range){start & -page_size, (start + segment->p_memsz) & -page_size};
    }
    return 1;
}

/* This runs at load time, because a forked child may inherit dl_iterate_phdr()'s lock as locked. */
[[gnu::constructor]] static void find_libc_relro(void)
{
    dl_iterate_phdr(record_libc_relro, nullptr);
}

/* A child leaves its parent's marker mapped and unchanged, so that the parent still sees it. */
void pc_fork_relatives_reset(void)
{
    long page = PC_RAW_SYSCALL(SYS_mmap, 0, (long)pc_page_size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1);

    marker = relro;
    if (pc_is_syscall_error(page))
        return;
    *(volatile char *)page = 1;
    /* This keeps it from merging with adjacent memory, and so from becoming part of a huge page. */
    PC_RAW_SYSCALL(SYS_mprotect, page, (long)pc_page_size, PROT_READ);
    marker = (struct pc_range){(uintptr_t)page, (uintptr_t)page + pc_page_size};
}

bool pc_may_have_fork_relatives(bool is_mapped_here)
{
    struct pc_range pages = is_mapped_here ? marker : relro;
    struct sysinfo system;
    size_t exclusive_count = 0;
    int fd = pc_pagemap_reopen();

    for (uintptr_t address = pages.start; address < pages.end; address += pc_page_size) {
        uint64_t entry = 0;

        if (pc_pagemap_read_entries(fd, address, 1, &entry) < 0)
            return true;
        if (!(entry & PC_PAGEMAP_PRESENT) || (entry & PC_PAGEMAP_FILE))
            continue;
        if (!(entry & PC_PAGEMAP_EXCLUSIVE))
            return true;
        exclusive_count++;
    }
    /* A page also looks exclusive if the other process has it in swap. */
    return !exclusive_count || sysinfo(&system) < 0 || system.freeswap != system.totalswap;
}
