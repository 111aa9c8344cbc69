/* Reports the locked-memory limit, and how to raise it. */
#include "tools/info/sections.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's PROC_USER_INIT_INO. */
static constexpr ino_t INITIAL_USER_NAMESPACE_INODE = 0xEFFFFFFDU;

/*
 * CAP_IPC_LOCK lifts the limit only in the initial user namespace, so not in a rootless container.
 */
static bool has_ipc_lock_capability(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    struct stat namespace;

    if (stat("/proc/self/ns/user", &namespace) == 0 &&
        namespace.st_ino != INITIAL_USER_NAMESPACE_INODE)
        return false;
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

static const char *format_limit(rlim_t limit)
{
    return limit == RLIM_INFINITY ? "unlimited"
                                  : format_text("%llu KiB", (unsigned long long)limit / 1024);
}

void show_locked_memory(void)
{
    struct report_entry entry = make_entry(STATUS_OK, "ulimit -l", nullptr);
    bool is_exempt = has_ipc_lock_capability();
    struct rlimit limit;

    begin_section("locked_memory", "Locked memory");
    getrlimit(RLIMIT_MEMLOCK, &limit);
    entry.value =
        format_text("%s (hard limit %s)%s", format_limit(limit.rlim_cur),
                    format_limit(limit.rlim_max), is_exempt ? "; CAP_IPC_LOCK lifts it" : "");
    if (limit.rlim_cur != RLIM_INFINITY) {
        entry.status = is_exempt ? STATUS_OK : STATUS_WARNING;
        entry.remedy =
            "It limits the memory that a process without CAP_IPC_LOCK can pin. To raise it:\n"
            "this shell: ulimit -l unlimited (no higher than the hard limit)\n"
            "logins:     * - memlock unlimited   in /etc/security/limits.conf\n"
            "systemd:    LimitMEMLOCK=infinity   in the unit's [Service]\n"
            "Slurm:      the same line in slurmd's unit, and in slurm.conf\n"
            "            PropagateResourceLimitsExcept=MEMLOCK\n"
            "Docker:     docker run --ulimit memlock=-1:-1";
    }
    print_entry(entry);
}
