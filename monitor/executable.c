#include "monitor/executable.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/param.h>

static struct pc_range executable_range;
static uint64_t executable_inode PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Returns the pages from the first loadable segment of `object` to its last. */
static struct pc_range get_object_range(const struct dl_phdr_info *object)
{
    uintptr_t page_size = getauxval(AT_PAGESZ); /* pc_page_size is not set yet */
    struct pc_range range = {.start = UINTPTR_MAX};

    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_LOAD)
            range = (struct pc_range){MIN(range.start, start & -page_size),
                                      MAX(range.end, roundup(start + segment->p_memsz, page_size))};
    }
    return range;
}

/* dl_iterate_phdr() visits the executable first, and stops at a result other than 0. */
static int record_executable_range(struct dl_phdr_info *object, size_t, void *)
{
    executable_range = get_object_range(object);
    return 1;
}

/*
 * This runs at load time. A forked child cannot call dl_iterate_phdr(), because it inherits that
 * function's lock in the locked state if another thread was inside it.
 */
[[gnu::constructor(101)]] static void find_executable_range(void)
{
    dl_iterate_phdr(record_executable_range, nullptr);
}

void pc_executable_init(void)
{
    struct pc_mapping first_mapping;

    pc_lock_acquire(PC_PROCESS_LOCK);
    if (pc_maps_find(executable_range.start, &first_mapping) == 0)
        executable_inode = first_mapping.inode;
    pc_lock_release(PC_PROCESS_LOCK);
}

bool pc_executable_has_mapping(const struct pc_mapping *mapping)
{
    return mapping->inode == executable_inode && mapping->range.start >= executable_range.start &&
           mapping->range.end <= executable_range.end;
}
