/*
 * The unwinder calls a frame's personality routine as it passes that frame, and this file supplies
 * its own. The compiler's routine for cleanup attributes would make the library need libgcc_s.
 */
#include "util/unwind.h"

#include "util/compiler.h"

#include <stdint.h>
#include <unwind.h>

struct cleanup_frame {
    void (*on_unwind)(void *);
    void *argument;
    const struct cleanup_frame *outer;
};

PC_THREAD_LOCAL static const struct cleanup_frame *innermost_frame;

/* The unwinder runs below the frame on the same stack, so `innermost_frame` is still valid. */
[[gnu::used, gnu::visibility("hidden")]] _Unwind_Reason_Code
pc_handle_unwind(int, _Unwind_Action actions, uint64_t, struct _Unwind_Exception *,
                 struct _Unwind_Context *)
{
    const struct cleanup_frame *frame = innermost_frame;

    if (actions & _UA_CLEANUP_PHASE) {
        innermost_frame = frame->outer;
        frame->on_unwind(frame->argument);
    }
    return _URC_CONTINUE_UNWIND;
}

[[gnu::noinline]] int pc_call_with_cleanup(int (*body)(void *), void (*on_unwind)(void *),
                                           void *argument)
{
    struct cleanup_frame frame = {on_unwind, argument, innermost_frame};

#ifdef __GCC_HAVE_DWARF2_CFI_ASM
    __asm__(".cfi_personality 0x1b, pc_handle_unwind"); /* 0x1b: a 32-bit PC-relative address */
#endif
    innermost_frame = &frame;
    int ret = body(argument);
    innermost_frame = frame.outer;
    return ret;
}
