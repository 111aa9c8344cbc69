/*
 * A registration that is not pinned may have unmapped or read-only pages. Registering tests none of
 * them. A system call reports such a page with EFAULT, so only the ranges that the processor copies
 * are tested, just before the copy.
 */
#ifndef BTL_ACCESS_CHECK_H
#define BTL_ACCESS_CHECK_H

#include "btl/lock.h"
#include "btl/registration.h"

/* Returns whether a range within the registration can be read, or written, without a fault. */
bool pc_registration_is_accessible(struct pc_registration *registration, uintptr_t address,
                                   size_t length, bool is_write) PC_REQUIRES(pc_module_lock);

/*
 * The same for a range that a system call copies, at a cost that does not depend on `length`. It
 * tests that all of the range is mapped, and that its first 16 KiB are accessible.
 */
bool pc_registration_is_usable(struct pc_registration *registration, uintptr_t address,
                               size_t length, bool is_write) PC_REQUIRES(pc_module_lock);

#endif
