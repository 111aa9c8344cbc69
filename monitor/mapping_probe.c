#include "monitor/mapping_probe.h"

#include "util/process.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/auxv.h>

/* An address in the main thread's stack, which is above the mappings that are probed. */
static uintptr_t get_stack_address(void)
{
    return getauxval(AT_RANDOM);
}

/*
 * Asks mremap to grow [start, end) in place, past the stack, which always fails. The error is
 * EFAULT unless the range lies in one mapping. It is then ENOMEM, or EAGAIN for locked memory.
 */
static bool is_in_one_mapping(uintptr_t start, uintptr_t end)
{
    if (start >= end || end > get_stack_address())
        return false;
    long ret = PC_RAW_SYSCALL(SYS_mremap, (long)start, (long)(end - start),
                              (long)pc_align_page_up(get_stack_address() + 1 - start), 0);

    return ret == -ENOMEM || ret == -EAGAIN;
}

/* Extends `range` by `byte_count` at one end, if it then still lies in one mapping. */
static bool try_extend_range(struct pc_range *range, uintptr_t byte_count, bool is_upward)
{
    struct pc_range extended = {range->start - (is_upward ? 0 : byte_count),
                                range->end + (is_upward ? byte_count : 0)};

    if (!is_in_one_mapping(extended.start, extended.end))
        return false;
    *range = extended;
    return true;
}

/* Extends `range` to one end of its mapping, by an exponential and then a binary search. */
static void extend_to_boundary(struct pc_range *range, bool is_upward)
{
    uintptr_t step = pc_page_size;

    while (try_extend_range(range, step, is_upward))
        step *= 2;
    while ((step /= 2) >= pc_page_size)
        try_extend_range(range, step, is_upward);
}

/* snprintf() is not async-signal-safe. Returns the end of the digits. */
static char *write_hexadecimal(char *text, uintptr_t value)
{
    for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
        *text++ = "0123456789abcdef"[value >> shift & 15];
    return text;
}

static long read_link(const char *path)
{
    return PC_RAW_SYSCALL(SYS_readlinkat, AT_FDCWD, (long)path, (long)&(char){0}, 1);
}

/* map_files has a link for each mapping that has a file, which includes all shared memory. */
static bool lacks_file(struct pc_range mapping)
{
    char path[64] = "/proc/self/map_files/", *end = path + strlen(path);

    end = write_hexadecimal(end, mapping.start);
    *end = '-';
    write_hexadecimal(end + 1, mapping.end);
    /*
     * The link is also missing if the main thread has exited, which removes `exe` too, or if /proc
     * has no map_files directory. readlink() on an existing directory fails with EINVAL.
     */
    return read_link(path) == -ENOENT && read_link("/proc/self/exe") > 0 &&
           read_link("/proc/self/map_files") == -EINVAL;
}

bool pc_probe_anonymous_mapping(uintptr_t address, struct pc_range *out)
{
    struct pc_range range = {pc_align_page_down(address), pc_align_page_up(address + 1)};

    if (!is_in_one_mapping(range.start, range.end))
        return false;
    extend_to_boundary(&range, true);
    extend_to_boundary(&range, false);
    /*
     * A link is found only by exact bounds, so they are checked again in case another thread has
     * changed them. An emulator may give the same error for any range, which then reaches the
     * stack.
     */
    if (range.end >= pc_align_page_down(get_stack_address()) || !lacks_file(range) ||
        !is_in_one_mapping(range.start, range.end) ||
        try_extend_range(&range, pc_page_size, true) ||
        try_extend_range(&range, pc_page_size, false))
        return false;
    *out = range;
    return true;
}

bool pc_probe_is_readable(uintptr_t address)
{
    /* This compares the word with 0, and then wakes no thread and requeues none. */
    long ret = PC_RAW_SYSCALL(SYS_futex, (long)pc_align_page_down(address),
                              FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, (long)&(uint32_t){0}, 0);

    return ret >= 0 || ret == -EAGAIN;
}
