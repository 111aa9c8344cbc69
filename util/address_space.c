#include "util/address_space.h"

#include "util/raw_syscall.h"

#include <errno.h>
#include <sys/mman.h>

const char *pc_get_mapping_failure_advice(size_t length)
{
    long address =
        PC_RAW_SYSCALL(SYS_mmap, 0, (long)length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    if (!pc_is_syscall_error(address)) {
        PC_RAW_SYSCALL(SYS_munmap, address, (long)length);
        return nullptr;
    }
    if (address == -EAGAIN)
        return "After mlockall, each new mapping counts against the locked-memory limit: raise "
               "`ulimit -l`";
    return "The process cannot map more memory: raise `ulimit -v` or vm.max_map_count";
}
