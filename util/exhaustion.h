#ifndef UTIL_EXHAUSTION_H
#define UTIL_EXHAUSTION_H

#include <errno.h>

/* Returns whether the negative errno `error` means that a retry may succeed after freeing
 * resources. */
static inline bool pc_is_exhaustion_error(int error)
{
    return error == -ENOMEM || error == -EAGAIN || error == -ENOSPC;
}

/* Whether a failed pin means that the system does not permit or does not support pinning. */
static inline bool pc_is_denial_error(int error)
{
    return error == -EPERM || error == -EACCES || error == -ENOSYS || error == -EOPNOTSUPP;
}

#endif
