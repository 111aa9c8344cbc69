/* Scenarios in System V segments, shared mappings and mapped files. */
#include "tests/invalidation/scenario.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/shm.h>
#include <sys/wait.h>

static char *attach_segment(const struct scenario_context *context, char *address, size_t length,
                            int flags)
{
    int segment = shmget(IPC_PRIVATE, length, 0600);
    char *attached = call_shmat(context->path, segment, address, flags);

    shmctl(segment, IPC_RMID, nullptr);
    assert_step(context, attached == context->arena, "shmat to succeed");
    return attached;
}

static void cache_and_detach(struct scenario_context *context)
{
    populate_cache(context, attach_segment(context, context->arena, BUFFER_SIZE, 0), BUFFER_SIZE);
    assert_step(context, call_shmdt(context->path, context->arena) == 0, "shmdt to succeed");
}

static void detach_and_attach(struct scenario_context *context)
{
    cache_and_detach(context);
    verify_range(context, attach_segment(context, context->arena, BUFFER_SIZE, 0), BUFFER_SIZE);
}

static void detach_and_map(struct scenario_context *context)
{
    cache_and_detach(context);
    verify_range(context, map_at_address(context, context->arena, BUFFER_SIZE), BUFFER_SIZE);
}

/* shmat has no length parameter, and only the segment's second half overlaps cached memory. */
static void attach_over_end(struct scenario_context *context, size_t misalignment, int flags)
{
    char *end = map_at_address(context, context->arena, 2 * BUFFER_SIZE) + BUFFER_SIZE;

    populate_cache(context, end, BUFFER_SIZE);
    attach_segment(context, context->arena + misalignment, 2 * BUFFER_SIZE, SHM_REMAP | flags);
    verify_range(context, end, BUFFER_SIZE);
}

static void attach_over_buffer(struct scenario_context *context)
{
    attach_over_end(context, 0, 0);
}

static void attach_over_rounded(struct scenario_context *context)
{
    attach_over_end(context, 100, SHM_RND);
}

/* Maps and caches the first half of a new file, and returns its descriptor. */
static int map_and_cache_file(struct scenario_context *context, int map_flags)
{
    int file = create_memory_file(context, 2 * BUFFER_SIZE);

    assert_step(context,
                call_mmap(context->path, context->arena, BUFFER_SIZE, map_flags, file) ==
                    context->arena,
                "mmap to succeed");
    populate_cache(context, context->arena, BUFFER_SIZE);
    return file;
}

static void verify_file(struct scenario_context *context, int file, bool has_changed)
{
    assert_step(context, has_changed, "the change to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
    close(file);
}

static void punch_hole(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED),
        mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

    verify_file(context, file,
                call_fallocate(context->path, file, mode, (off_t)PAGE_BYTES, (off_t)PAGE_BYTES) ==
                    0);
}

static bool truncate_and_extend(enum call_path path, int file)
{
    return call_ftruncate(path, file, 0) == 0 &&
           call_ftruncate(path, file, (off_t)BUFFER_SIZE) == 0;
}

static void truncate_shared(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED);

    verify_file(context, file, truncate_and_extend(context->path, file));
}

/* Truncation also discards the private copies of a file's pages. */
static void truncate_private(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_PRIVATE);

    verify_file(context, file, truncate_and_extend(context->path, file));
}

static void truncate_in_other_process(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED), status = 1;
    pid_t child = call_fork(VIA_SYSCALL); /* libc's fork would first unpin the idle region */

    if (child == 0)
        _exit(!truncate_and_extend(VIA_LIBC, file));
    verify_file(context, file, waitpid(child, &status, 0) == child && status == 0);
}

static void truncate_by_open(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED), reopened_file;
    char file_name[64];

    snprintf(file_name, sizeof(file_name), "/proc/self/fd/%d", file);
    reopened_file = open(file_name, O_RDWR | O_TRUNC | O_CLOEXEC);
    verify_file(context, file, ftruncate(reopened_file, (off_t)BUFFER_SIZE) == 0);
    close(reopened_file);
}

static void remap_file_offset(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED);

    verify_file(context, file,
                call_remap_file_pages(context->path, context->arena, BUFFER_SIZE,
                                      BUFFER_SIZE / PAGE_BYTES) == 0);
}

static void drop_private_copies(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_PRIVATE);

    verify_file(context, file,
                call_madvise(context->path, context->arena, BUFFER_SIZE, MADV_DONTNEED) == 0);
}

static void remove_through_alias(struct scenario_context *context)
{
    int file = map_and_cache_file(context, MAP_SHARED);
    char *alias =
        call_mmap(context->path, context->arena + 4 * BUFFER_SIZE, BUFFER_SIZE, MAP_SHARED, file);

    verify_file(context, file, call_madvise(context->path, alias, BUFFER_SIZE, MADV_REMOVE) == 0);
}

static void remove_shared(struct scenario_context *context)
{
    assert_step(context,
                call_mmap(context->path, context->arena, BUFFER_SIZE, MAP_SHARED | MAP_ANONYMOUS,
                          -1) == context->arena,
                "mmap to succeed");
    populate_cache(context, context->arena, BUFFER_SIZE);
    assert_step(context, call_madvise(context->path, context->arena, BUFFER_SIZE, MADV_REMOVE) == 0,
                "madvise to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
}

/* The classification of an address as private memory must end when that mapping is unmapped. */
static void truncate_at_former_private_address(struct scenario_context *context)
{
    unmap_range(context, map_and_cache(context), BUFFER_SIZE);
    int file = create_memory_file(context, BUFFER_SIZE);
    assert_step(context,
                call_mmap(context->path, context->arena, BUFFER_SIZE, MAP_SHARED, file) ==
                    context->arena,
                "mmap to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
    device_expect_change();
    verify_file(context, file, truncate_and_extend(context->path, file));
}

/* One request that starts in private memory and ends in a file. */
static void truncate_end_of_range(struct scenario_context *context)
{
    int file = create_memory_file(context, BUFFER_SIZE);
    char *end = map_at_address(context, context->arena, BUFFER_SIZE) + BUFFER_SIZE;

    assert_step(context, call_mmap(context->path, end, BUFFER_SIZE, MAP_SHARED, file) == end,
                "mmap to succeed");
    populate_cache(context, context->arena, 2 * BUFFER_SIZE);
    assert_step(context, truncate_and_extend(context->path, file), "ftruncate to succeed");
    verify_range(context, context->arena, 2 * BUFFER_SIZE);
    close(file);
}

/* Maps and caches a new file in `directory`, which has no name. Returns its descriptor. */
static int map_and_cache_named_file(struct scenario_context *context, const char *directory,
                                    int map_flags)
{
    int file = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    skip_unless(context, file >= 0, "a directory that supports O_TMPFILE");
    assert_step(context,
                ftruncate(file, 2 * (off_t)BUFFER_SIZE) == 0 &&
                    call_mmap(context->path, context->arena, BUFFER_SIZE, map_flags, file) ==
                        context->arena,
                "mmap to succeed");
    populate_cache(context, context->arena, BUFFER_SIZE);
    return file;
}

static void punch_tmpfs_file(struct scenario_context *context)
{
    int file = map_and_cache_named_file(context, "/dev/shm", MAP_SHARED),
        mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

    verify_file(context, file,
                call_fallocate(context->path, file, mode, 0, (off_t)PAGE_BYTES) == 0);
}

static void truncate_private_tmpfs_file(struct scenario_context *context)
{
    int file = map_and_cache_named_file(context, "/dev/shm", MAP_PRIVATE);

    verify_file(context, file, truncate_and_extend(context->path, file));
}

static void replace_tmpfs_file(struct scenario_context *context)
{
    int file = map_and_cache_named_file(context, "/dev/shm", MAP_SHARED);

    remap_and_verify(context, context->arena, BUFFER_SIZE);
    close(file);
}

static void remap_tmpfs_offset(struct scenario_context *context)
{
    int file = map_and_cache_named_file(context, "/dev/shm", MAP_SHARED);

    verify_file(context, file,
                call_remap_file_pages(context->path, context->arena, BUFFER_SIZE,
                                      BUFFER_SIZE / PAGE_BYTES) == 0);
}

const struct scenario shared_scenarios[] = {
    {"shmdt-shmat", detach_and_attach, HAS_SHADOW | MAY_BE_CACHED | QUICK},
    {"shmdt-mmap", detach_and_map, HAS_SHADOW | CACHED_AFTER},
    {"shm-remap", attach_over_buffer, CACHED_BEFORE | NO_USERFAULTFD_EVENT | QUICK},
    {"shm-remap-rounded", attach_over_rounded, CACHED_BEFORE | NO_USERFAULTFD_EVENT},
    {"punch-hole", punch_hole, HAS_SHADOW},
    {"truncate-shared", truncate_shared, HAS_SHADOW},
    {"truncate-private", truncate_private, 0},
    {"truncate-in-other-process", truncate_in_other_process, HAS_SHADOW | SINGLE_PATH},
    {"truncate-by-open", truncate_by_open, HAS_SHADOW | SINGLE_PATH},
    {"truncate-at-former-private-address", truncate_at_former_private_address, CACHED_BEFORE},
    {"truncate-end-of-range", truncate_end_of_range, 0},
    {"punch-tmpfs", punch_tmpfs_file, HAS_SHADOW | NEEDS_REAL_KERNEL},
    {"truncate-private-tmpfs", truncate_private_tmpfs_file, NEEDS_REAL_KERNEL},
    {"munmap-tmpfs", replace_tmpfs_file, HAS_SHADOW | NEEDS_REAL_KERNEL},
    {"remap-file-pages", remap_file_offset, HAS_SHADOW | MAY_BE_CACHED | NEEDS_REAL_KERNEL},
    {"remap-file-pages-tmpfs", remap_tmpfs_offset, HAS_SHADOW | MAY_BE_CACHED | NEEDS_REAL_KERNEL},
    {"dontneed-private-file", drop_private_copies, 0},
    {"remove-shared", remove_shared, HAS_SHADOW},
    {"remove-through-alias", remove_through_alias, HAS_SHADOW},
    {},
};
