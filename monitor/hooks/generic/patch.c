/* For architectures without hooks. pc_libc_patch() fails before it patches anything. */
#include "monitor/hooks/patch.h"

#include <errno.h>

const uintptr_t pc_patch_max_distance = 0;

void pc_hook_enter(void)
{
}

uint8_t *pc_patch_find_site(uint8_t *, const uint8_t *)
{
    return nullptr;
}

int pc_patch_get_code_protection(const struct dl_phdr_info *)
{
    return 0;
}

bool pc_patch_is_site_redirected(const uint8_t *, const uint8_t *)
{
    return false;
}

int pc_patch_get_syscall_number(const uint8_t *)
{
    return PC_VARIABLE_SYSCALL;
}

void pc_patch_write_syscall_stub(uint8_t *, const uint8_t *, uintptr_t)
{
}

void pc_patch_write_chain_stub(uint8_t *, const uint8_t *, uintptr_t)
{
}

const uint8_t *pc_patch_get_jump_target(const uint8_t *)
{
    return nullptr;
}

int pc_patch_redirect_site(const struct pc_code_segment *, uint8_t *, const uint8_t *)
{
    return -EOPNOTSUPP;
}

int pc_patch_redirect_jump(const struct pc_code_segment *, uint8_t *, const uint8_t *)
{
    return -EOPNOTSUPP;
}
