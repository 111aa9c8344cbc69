#include "monitor/code_scan/libffi.h"

#include "util/atomic.h"
#include "util/process.h"
#include "util/raw_syscall.h"

#include <fcntl.h>
#include <string.h>

/* Python's binary packages may each have their own copy. */
static constexpr size_t MAX_COPIES = 8;

/* The section has about 1.2 KiB. */
static constexpr size_t MAX_DATA_BYTES = 2048;

static constexpr unsigned MAX_SEGMENTS = 4096;

/* Accessed atomically. `start` is 0 in a free slot, and `end` is written after it. */
static struct pc_range data_sections[MAX_COPIES];

/* dlmalloc's record of one mapping. The first is in the .bss section. */
struct segment {
    uintptr_t start, length, next;
};

void pc_libffi_add_data(struct pc_range data)
{
    for (size_t i = 0; data.start < data.end && i < MAX_COPIES; i++) {
        if (__atomic_compare_exchange_n(&data_sections[i].start, &(uintptr_t){0}, data.start, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            PC_STORE_RELAXED(data_sections[i].end, data.end);
            return;
        }
    }
}

void pc_libffi_remove_data(struct pc_range range)
{
    for (size_t i = 0; i < MAX_COPIES; i++) {
        uintptr_t start = PC_LOAD_RELAXED(data_sections[i].start);

        if (start && range.start <= start && start < range.end)
            PC_STORE_RELAXED(data_sections[i].start, 0);
    }
}

/* Reads through the kernel, because another thread may unmap the memory at any time. */
static bool read_memory(uintptr_t address, void *out, size_t length)
{
    long fd =
        PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;
    long ret = PC_RAW_SYSCALL(SYS_pread64, fd, (long)out, (long)length, (long)address);
    PC_RAW_SYSCALL(SYS_close, fd);
    return ret == (long)length;
}

/*
 * Returns whether `match_object` accepts the `object_size` bytes at any word of any section. It is
 * not inlined, so that other hooked calls do not need the stack for its buffer.
 */
[[gnu::noinline]] static bool find_object(size_t object_size,
                                          bool (*match_object)(const char *bytes, const void *key),
                                          const void *key)
{
    for (size_t i = 0; i < MAX_COPIES; i++) {
        uintptr_t start = PC_LOAD_RELAXED(data_sections[i].start);
        size_t length = PC_LOAD_RELAXED(data_sections[i].end) - start;
        char data[MAX_DATA_BYTES] = "";

        if (!start || length > sizeof(data) || !read_memory(start, data, length))
            continue;
        for (size_t offset = 0; offset + object_size <= length; offset += sizeof(uintptr_t))
            if (match_object(data + offset, key))
                return true;
    }
    return false;
}

static bool match_locked_mutex(const char *bytes, const void *thread_id)
{
    pthread_mutex_t mutex;

    memcpy(&mutex, bytes, sizeof(mutex));
    return (mutex.__data.__lock == 1 || mutex.__data.__lock == 2) && mutex.__data.__count == 0 &&
           mutex.__data.__owner == *(const long *)thread_id && mutex.__data.__nusers == 1;
}

bool pc_libffi_is_allocating(void)
{
    return find_object(sizeof(pthread_mutex_t), match_locked_mutex,
                       &(long){PC_RAW_SYSCALL(SYS_gettid, 0)});
}

static bool is_plausible_segment(struct segment segment)
{
    return segment.start && segment.length && (segment.start | segment.length) % pc_page_size == 0;
}

/* Takes the first record of a list. Each later record lies in the segment that it describes. */
static bool match_segment_list(const char *bytes, const void *key)
{
    const struct pc_range *range = key;
    size_t covered_bytes = 0;
    struct segment segment;

    memcpy(&segment, bytes, sizeof(segment));
    for (unsigned i = 0; i < MAX_SEGMENTS && is_plausible_segment(segment); i++) {
        uintptr_t address = segment.next;

        if (segment.start >= range->start && segment.start < range->end &&
            segment.length <= range->end - segment.start)
            covered_bytes += segment.length;
        if (!address)
            return covered_bytes == range->end - range->start;
        if (!read_memory(address, &segment, sizeof(segment)) ||
            address - segment.start >= segment.length)
            break;
    }
    return false;
}

bool pc_libffi_owns_range(struct pc_range range)
{
    return find_object(sizeof(struct segment), match_segment_list, &range);
}
