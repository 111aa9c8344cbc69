/* A range of memory that the application has registered with a module. */
#ifndef BTL_REGISTRATION_H
#define BTL_REGISTRATION_H

#include "util/range.h"

#include <pincache/btl.h>

#include <sys/queue.h>

struct pc_registration {
    struct pincache_btl_registration public;
    struct pincache_btl_module *module;
    char *base;
    size_t length;
    unsigned access;
    void *handle; /* filled by the module's registrar; nullptr if empty or not pinned */

    /* Private to the core. */
    void *region;                      /* nullptr if empty or not pinned */
    struct pc_range verified_pages[2]; /* access_check.c: known to be readable, and writable */
    LIST_ENTRY(pc_registration) list_entry;

    uint64_t transport_data[]; /* `registration_data_size` bytes */
};

/* Returns whether [address, address + length) lies within the registration. */
static inline bool pc_registration_contains(const struct pc_registration *registration,
                                            uintptr_t address, size_t length)
{
    uintptr_t offset = address - (uintptr_t)registration->base;

    return offset <= registration->length && length <= registration->length - offset;
}

/*
 * Returns the registration's `handle` if the cache confirms that the pinned pages are still the
 * mapped ones, and otherwise nullptr. `registration` may be nullptr.
 */
const void *pc_registration_get_valid_handle(const struct pc_registration *registration);

/* For the core, when it removes a module: ends and frees all of its registrations. */
void pc_registration_free_all(struct pincache_btl_module *module);

#endif
