/*
 * The module lock. Each module has one mutex, which guards its core state, its transport state and
 * its endpoints. No application callback runs under it.
 *
 * Lock order: a module lock, then the lock of the peer table. No thread holds two module locks. The
 * core calls the cache and grows its pools with no lock held, because pinning is slow.
 */
#ifndef BTL_LOCK_H
#define BTL_LOCK_H

#include "util/compiler.h"

struct pincache_btl_module;

/*
 * Represents every module's mutex in clang's lock analysis, which cannot tell that two pointers
 * lead to the same module. It appears only in annotations, and has no definition.
 */
extern struct PC_LOCK_TYPE pc_module_lock_token {
    char unused;
} pc_module_lock;

void pc_module_acquire_lock(struct pincache_btl_module *module) PC_ACQUIRES(pc_module_lock);
void pc_module_release_lock(struct pincache_btl_module *module) PC_RELEASES(pc_module_lock);

/* Fails if another thread holds the lock or waits for it, so that polling cannot starve it. */
[[nodiscard]] bool pc_module_try_lock(struct pincache_btl_module *module)
    PC_TRY_ACQUIRES(true, pc_module_lock);

#endif
