/*
 * Converts access rights between Open MPI's bit values and pincache's, which are those of verbs.
 * The two sets exchange the remote read and remote write bits, so a mask that crossed without
 * conversion would make a read-only buffer writable by a peer.
 */
#ifndef OPENMPI_ACCESS_RIGHTS_H
#define OPENMPI_ACCESS_RIGHTS_H

#include "openmpi/ompi_compat.h"

#include <pincache/rcache.h>

static_assert((int)MCA_BTL_REG_FLAG_LOCAL_WRITE == MCA_RCACHE_ACCESS_LOCAL_WRITE &&
                  (int)MCA_BTL_REG_FLAG_REMOTE_READ == MCA_RCACHE_ACCESS_REMOTE_READ &&
                  (int)MCA_BTL_REG_FLAG_REMOTE_WRITE == MCA_RCACHE_ACCESS_REMOTE_WRITE &&
                  (int)MCA_BTL_REG_FLAG_REMOTE_ATOMIC == MCA_RCACHE_ACCESS_REMOTE_ATOMIC,
              "one pair of functions serves both the BTL and the rcache framework");

/* Converts MCA_RCACHE_ACCESS_* or MCA_BTL_REG_FLAG_* bits to PINCACHE_* bits. Drops other bits. */
static inline unsigned pc_convert_access_from_mca(uint32_t mca_access)
{
    return (mca_access & MCA_RCACHE_ACCESS_LOCAL_WRITE ? PINCACHE_LOCAL_WRITE : 0) |
           (mca_access & MCA_RCACHE_ACCESS_REMOTE_READ ? PINCACHE_REMOTE_READ : 0) |
           (mca_access & MCA_RCACHE_ACCESS_REMOTE_WRITE ? PINCACHE_REMOTE_WRITE : 0) |
           (mca_access & MCA_RCACHE_ACCESS_REMOTE_ATOMIC ? PINCACHE_REMOTE_ATOMIC : 0);
}

/* Converts PINCACHE_* bits to MCA_RCACHE_ACCESS_* bits. */
static inline int32_t pc_convert_access_to_mca(unsigned access)
{
    return (access & PINCACHE_LOCAL_WRITE ? MCA_RCACHE_ACCESS_LOCAL_WRITE : 0) |
           (access & PINCACHE_REMOTE_READ ? MCA_RCACHE_ACCESS_REMOTE_READ : 0) |
           (access & PINCACHE_REMOTE_WRITE ? MCA_RCACHE_ACCESS_REMOTE_WRITE : 0) |
           (access & PINCACHE_REMOTE_ATOMIC ? MCA_RCACHE_ACCESS_REMOTE_ATOMIC : 0);
}

#endif
