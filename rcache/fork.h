/*
 * The kernel copies every pinned private page at a fork. With RDMAV_FORK_SAFE, libibverbs instead
 * hides those pages from the child. Idle regions are therefore unpinned before fork(). system(),
 * posix_spawn() and vfork() copy no memory and run no fork handler, so they leave the caches alone.
 */
#ifndef RCACHE_FORK_H
#define RCACHE_FORK_H

/* Registers the fork handler. Later calls do nothing. */
void pc_fork_init(void);

#endif
