/*
 * The architecture-specific part of the hooks. A *site* is a system call inside a libc function. It
 * is replaced by a jump to a *stub*, which enters the hook and then returns to the function.
 *
 * libc thus still handles the arguments and errno. Open MPI, UCX and libfabric overwrite the entry
 * of a function instead, and make the call through syscall(2), which has a site too. UCX changes
 * the program break with an inline system call, so a foreign jump at the entry of brk or sbrk is
 * redirected to a *chain stub*, whose hook calls the foreign function.
 */
#ifndef MONITOR_HOOKS_PATCH_H
#define MONITOR_HOOKS_PATCH_H

#include <link.h>
#include <stddef.h>
#include <stdint.h>

static constexpr size_t PC_STUB_BYTES = 64;

/* A patch changes only bytes that are less than this far after the start of its site. */
static constexpr size_t PC_MAX_PATCH_EXTENT = 160;

/* The maximum distance from a site to its stub, or 0 if this architecture has no hooks. */
extern const uintptr_t pc_patch_max_distance;

/* The hook for sites, in stub.S. It has its own calling convention, and calls pc_hook_syscall(). */
void pc_hook_enter(void);

/* The number of a site that takes it from its caller, as in syscall(2). */
static constexpr int PC_VARIABLE_SYSCALL = -1;

/* Code that is being patched, and its protection, such as PROT_READ | PROT_EXEC. */
struct pc_code_segment {
    uint8_t *start, *end;
    int protection;
};

/* Returns the protection that the dynamic loader gives to the code of `object`. */
int pc_patch_get_code_protection(const struct dl_phdr_info *object);

/* Returns the first unpatched site in [code, end), or nullptr. */
uint8_t *pc_patch_find_site(uint8_t *code, const uint8_t *end);

/* Returns whether `site`, once a result of pc_patch_find_site(), still jumps to `stub`. */
bool pc_patch_is_site_redirected(const uint8_t *site, const uint8_t *stub);

/* Returns the system-call number that the unpatched `site` loads, or PC_VARIABLE_SYSCALL. */
int pc_patch_get_syscall_number(const uint8_t *site);

/* Writes the stub for the unpatched `site`. `hook` is the address of pc_hook_enter(). */
void pc_patch_write_syscall_stub(uint8_t *stub, const uint8_t *site, uintptr_t hook);

/* Writes a stub that calls `hook` with the stub's own first argument and `foreign_function`. */
void pc_patch_write_chain_stub(uint8_t *stub, const uint8_t *foreign_function, uintptr_t hook);

/* Returns the target if `code` is a jump that pc_patch_redirect_jump() can replace, or nullptr. */
const uint8_t *pc_patch_get_jump_target(const uint8_t *code);

/*
 * Makes `site` jump to `stub`. `segment` is the writable code around it, which other threads
 * may be executing. The site's system call must be hooked, or variable. Returns 0 or a negative
 * errno.
 *
 * A uprobe replaces the first byte of a function, and restores the file's byte when it is removed,
 * so that byte is not changed.
 */
[[nodiscard]] int pc_patch_redirect_site(const struct pc_code_segment *segment, uint8_t *site,
                                         const uint8_t *stub);

/* The same for a jump that pc_patch_get_jump_target() accepts. */
[[nodiscard]] int pc_patch_redirect_jump(const struct pc_code_segment *segment, uint8_t *jump,
                                         const uint8_t *stub);

#endif
