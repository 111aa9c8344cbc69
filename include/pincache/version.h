/* The version of the pincache headers, for preprocessor conditions. */
#ifndef PINCACHE_VERSION_H
#define PINCACHE_VERSION_H

#define PINCACHE_VERSION_MAJOR 0
#define PINCACHE_VERSION_MINOR 1
#define PINCACHE_VERSION_PATCH 0

/* Encodes a version as one number, so that a later version compares greater. */
#define PINCACHE_MAKE_VERSION(major, minor, patch) ((major) * 1000000 + (minor) * 1000 + (patch))

#define PINCACHE_VERSION                                                                           \
    PINCACHE_MAKE_VERSION(PINCACHE_VERSION_MAJOR, PINCACHE_VERSION_MINOR, PINCACHE_VERSION_PATCH)

#endif
