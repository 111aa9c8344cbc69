#include "monitor/file/timestamp.h"

#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The descriptors count against the application's `ulimit -n`, which is often 1024. */
static constexpr size_t MAX_FILE_COUNT = 64;

/* A coarse clock would have to tick between each two of this many punches to pass the test. */
static constexpr unsigned TEST_PUNCH_COUNT = 16;

/* Twice the longest timer tick, and twice the resolution of a file system without nanoseconds. */
static constexpr int64_t SETTLE_NS = 20'000'000;
static constexpr int64_t COARSE_SETTLE_NS = 2'000'000'000;

static struct held_file {
    struct pc_descriptor descriptor;
    size_t reference_count;
} held_files[MAX_FILE_COUNT] PC_GUARDED_BY(PC_PROCESS_LOCK);

static int64_t convert_to_ns(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1'000'000'000 + (uint64_t)time.tv_nsec);
}

bool pc_timestamp_read(const struct pc_descriptor *file, bool needs_is_settled,
                       struct pc_timestamp *out)
{
    struct timespec now = {};
    struct stat status;

    if (needs_is_settled)
        clock_gettime(CLOCK_REALTIME, &now);
    if (fstat(file->fd, &status) < 0 || status.st_dev != file->device ||
        status.st_ino != file->inode)
        return false;
    int64_t ctime_ns = convert_to_ns(status.st_ctim);
    /* The size covers a change that has set the ctime, but has yet to remove its pages. */
    *out = (struct pc_timestamp){
        .value = ((uint64_t)ctime_ns + (uint64_t)status.st_size * 0x9e3779b97f4a7c15) << 1 | 1,
        .size = (uint64_t)status.st_size,
        .is_settled = ctime_ns <
                      convert_to_ns(now) - (status.st_ctim.tv_nsec ? SETTLE_NS : COARSE_SETTLE_NS)};
    return true;
}

static bool test_punches(const struct pc_descriptor *file)
{
    struct pc_timestamp before, after;

    for (unsigned i = 0; i < TEST_PUNCH_COUNT; i++)
        if (!pc_timestamp_read(file, false, &before) ||
            PC_RAW_SYSCALL(SYS_fallocate, file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                           (long)pc_page_size) < 0 ||
            !pc_timestamp_read(file, false, &after) || before.value == after.value)
            return false;
    return true;
}

bool pc_timestamp_detects_punch(void)
{
    static int result = -1;

    if (PC_LOAD_RELAXED(result) < 0) {
        struct pc_descriptor file =
            pc_descriptor_adopt(PC_RAW_SYSCALL(SYS_memfd_create, (long)"pincache", MFD_CLOEXEC));

        if (file.fd >= 0)
            PC_STORE_RELAXED(result, test_punches(&file));
        pc_descriptor_close(&file);
    }
    return PC_LOAD_RELAXED(result) == 1;
}

bool pc_timestamp_hold_file(int fd, struct pc_descriptor *out)
{
    struct held_file *free_slot = nullptr;
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;
    for (struct held_file *file = held_files; file < held_files + MAX_FILE_COUNT; file++) {
        if (!file->reference_count) {
            free_slot = file;
        } else if (file->descriptor.device == status.st_dev &&
                   file->descriptor.inode == status.st_ino &&
                   pc_descriptor_is_open(&file->descriptor)) {
            file->reference_count++;
            *out = file->descriptor;
            return true;
        }
    }
    if (!free_slot)
        return false;
    *out = pc_descriptor_adopt(PC_RAW_SYSCALL(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    *free_slot = (struct held_file){*out, out->fd >= 0};
    return out->fd >= 0;
}

/* The application may have closed the descriptor, and opened the same file under its number. */
static void close_file(struct held_file *file) PC_REQUIRES(PC_PROCESS_LOCK)
{
    long flags = PC_RAW_SYSCALL(SYS_fcntl, file->descriptor.fd, F_GETFL);

    if (flags >= 0 && (flags & O_PATH))
        pc_descriptor_close(&file->descriptor);
    file->reference_count = 0;
}

void pc_timestamp_release_file(const struct pc_descriptor *descriptor)
{
    for (struct held_file *file = held_files; file < held_files + MAX_FILE_COUNT; file++) {
        if (file->reference_count && file->descriptor.fd == descriptor->fd &&
            file->descriptor.device == descriptor->device &&
            file->descriptor.inode == descriptor->inode) {
            if (!--file->reference_count)
                close_file(file);
            return;
        }
    }
}

void pc_timestamp_release_all(void)
{
    for (struct held_file *file = held_files; file < held_files + MAX_FILE_COUNT; file++)
        if (file->reference_count)
            close_file(file);
}
