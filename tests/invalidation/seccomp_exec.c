/*
 * seccomp_exec FEATURE[,FEATURE]... COMMAND [ARG]...: runs COMMAND under a seccomp filter that
 * denies each FEATURE, as a container's profile does, or that simulates an older kernel.
 */
#include "util/linux_abi.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAIL_WITH_EPERM SCMP_ACT_ERRNO(EPERM)
#define HAS_BITS(argument, bits) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, bits)
#define FAIL_WITH_EINVAL SCMP_ACT_ERRNO(EINVAL)

/* The range of the system-call numbers that all architectures share, and io_uring's among them. */
static constexpr int FIRST_COMMON_SYSCALL = 424;
static constexpr int END_COMMON_SYSCALL = 512;
static constexpr int FIRST_IO_URING_SYSCALL = 425;
static constexpr int LAST_IO_URING_SYSCALL = 427;

/* The kernels of RHEL 8, 9 and 10, without Red Hat's backports. */
static const struct kernel {
    const char *name;
    int first_missing_syscall, first_missing_advice;
    bool has_user_mode_userfaultfd, has_dontunmap, has_procmap_query;
} kernels[] = {
    {"linux-4.18", FIRST_COMMON_SYSCALL, MADV_COLD, false, false, false},
    {"linux-5.14", 448, 24, true, true, false},
    {"linux-6.12", 463, 26, true, true, true},
};

/* Linux before 6.11 lacks this ioctl. */
static int deny_procmap_query(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 1,
                            SCMP_CMP(1, SCMP_CMP_MASKED_EQ, 0xffff, _IO('f', 17)));
}

/*
 * io_uring stays available, because the tests pin with it. A filter cannot read the features that
 * UFFDIO_API requests, so guest.sh covers their absence.
 */
static int simulate_kernel(scmp_filter_ctx filter, const struct kernel *kernel)
{
    int ret = seccomp_rule_add(filter, FAIL_WITH_EINVAL, SCMP_SYS(madvise), 1,
                               SCMP_A2(SCMP_CMP_GE, kernel->first_missing_advice, 0));

    for (int number = kernel->first_missing_syscall; !ret && number < END_COMMON_SYSCALL; number++)
        if (number < FIRST_IO_URING_SYSCALL || number > LAST_IO_URING_SYSCALL)
            ret = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), number, 0);
    /* Before Linux 6.13, process_madvise takes no advice that drops pages. */
    if (!ret && SYS_process_madvise < kernel->first_missing_syscall)
        ret = seccomp_rule_add(filter, FAIL_WITH_EINVAL, SYS_process_madvise, 1,
                               SCMP_A3(SCMP_CMP_EQ, MADV_DONTNEED, 0));
    if (!ret && !kernel->has_user_mode_userfaultfd)
        ret = seccomp_rule_add(filter, FAIL_WITH_EINVAL, SCMP_SYS(userfaultfd), 1,
                               HAS_BITS(0, UFFD_USER_MODE_ONLY));
    if (!ret && !kernel->has_dontunmap)
        ret = seccomp_rule_add(filter, FAIL_WITH_EINVAL, SCMP_SYS(mremap), 1,
                               HAS_BITS(3, MREMAP_DONTUNMAP));
    return ret || kernel->has_procmap_query ? ret : deny_procmap_query(filter);
}

static int add_deny_rules(scmp_filter_ctx filter, const char *feature)
{
    if (strcmp(feature, "userfaultfd") == 0)
        return seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(userfaultfd), 0) ||
               seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(ioctl), 1,
                                SCMP_A1(SCMP_CMP_EQ, _IO(UFFDIO, 0), 0)); /* /dev/userfaultfd */
    /* The rules of systemd's MemoryDenyWriteExecute. */
    if (strcmp(feature, "writable-code") == 0)
        return seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(mprotect), 1,
                                HAS_BITS(2, PROT_EXEC)) ||
               seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(pkey_mprotect), 1,
                                HAS_BITS(2, PROT_EXEC)) ||
               seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(mmap), 1,
                                HAS_BITS(2, PROT_WRITE | PROT_EXEC));
    if (strcmp(feature, "membarrier") == 0)
        return seccomp_rule_add(filter, FAIL_WITH_EPERM, SCMP_SYS(membarrier), 0);
    if (strcmp(feature, "procmap-query") == 0)
        return deny_procmap_query(filter);
    for (size_t i = 0; i < countof(kernels); i++)
        if (strcmp(feature, kernels[i].name) == 0)
            return simulate_kernel(filter, &kernels[i]);
    return -1;
}

int main(int argc, char **argv)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int ret = argc < 3 || !filter;

    for (char *feature; ret == 0 && (feature = strsep(&argv[1], ","));)
        ret = add_deny_rules(filter, feature);
    if (ret != 0) {
        fputs("usage: seccomp_exec FEATURE[,FEATURE]... COMMAND [ARG]...\n"
              "FEATURE is userfaultfd, writable-code, membarrier, procmap-query, linux-4.18,\n"
              "linux-5.14 or linux-6.12.\n",
              stderr);
        return 2;
    }
    if (seccomp_load(filter) != 0) {
        puts("skipped: needs seccomp filters");
        return 77;
    }
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return EXIT_FAILURE;
}
