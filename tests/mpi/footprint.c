/* Prints the process-wide resources that pincache holds after a job has used messages and a window.
 */
#include "tests/mpi/harness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_pincache_thread(const char *path)
{
    char name[32] = "";
    FILE *file = fopen(path, "re");

    if (!file)
        return false; /* the thread has exited */

    bool has_prefix = fgets(name, sizeof(name), file) && strstr(name, "pincache") == name;

    fclose(file);
    return has_prefix;
}

static bool is_userfaultfd(const char *path)
{
    char target[64] = "";

    return readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "userfaultfd");
}

static int count_matching_paths(const char *pattern, bool (*matches)(const char *path))
{
    glob_t paths;
    int count = 0;

    EXPECT(glob(pattern, 0, nullptr, &paths) == 0);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        count += matches(paths.gl_pathv[i]);
    globfree(&paths);
    return count;
}

/* Compares syscall(), which neither Open MPI nor UCX patches, with its code in libc's file. */
static bool is_libc_patched(void)
{
    const char *code = dlsym(RTLD_DEFAULT, "syscall");
    char original[48];
    Dl_info library;

    EXPECT(dladdr(code, &library));

    int fd = open(library.dli_fname, O_RDONLY | O_CLOEXEC);

    EXPECT(pread(fd, original, sizeof(original), code - (char *)library.dli_fbase) ==
           sizeof(original));
    close(fd);
    return memcmp(code, original, sizeof(original)) != 0;
}

static void test_footprint(void)
{
    void *buffer = allocate_buffer(MIB), *base;
    MPI_Win win;

    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&base, &win);
    MPI_Sendrecv_replace(buffer, MIB, MPI_BYTE, next_rank, 0, previous_rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    printf("threads=%d userfaultfds=%d patched=%d\n",
           count_matching_paths("/proc/self/task/*/comm", is_pincache_thread),
           count_matching_paths("/proc/self/fd/*", is_userfaultfd), is_libc_patched());
    MPI_Win_free(&win);
    free(buffer);
}

const struct test_case test_cases[] = {TEST_CASE(footprint), {}};
