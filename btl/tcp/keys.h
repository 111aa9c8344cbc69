/*
 * Remote keys. A key is 128 random bits that grant the rights of one registration. The module lock
 * guards the table, and a peer's transfer accesses memory only under that lock.
 */
#ifndef BTL_TCP_KEYS_H
#define BTL_TCP_KEYS_H

#include "btl/lock.h"
#include "btl/registration.h"
#include "btl/tcp/wire.h"
#include "proc/hash.h"

/* The `transport_data` of a registration. */
struct pc_tcp_key {
    UT_hash_handle hh;
    size_t transfer_count; /* peers' puts and gets that have started and still use the memory */
};

/* A zeroed table is empty. */
struct pc_tcp_key_table {
    struct pc_tcp_key *keys;
    uint8_t unused_keys[16][PINCACHE_BTL_KEY_SIZE]; /* the most that one getentropy() returns */
    unsigned unused_key_count;
};

static inline struct pc_tcp_key *pc_tcp_get_key(struct pc_registration *registration)
{
    return (struct pc_tcp_key *)registration->transport_data;
}

/* Fills `registration->public.key`. */
[[nodiscard]] int pc_tcp_add_key(struct pc_tcp_key_table *table,
                                 struct pc_registration *registration) PC_REQUIRES(pc_module_lock);

void pc_tcp_remove_key(struct pc_tcp_key_table *table, struct pc_registration *registration)
    PC_REQUIRES(pc_module_lock);

/*
 * Returns the registration that permits `request`. Returns nullptr if the key is unknown or lacks
 * the right, or if the range is out of bounds or misaligned for an atomic. The range of a GET or an
 * ATOMIC must also pass pc_registration_is_usable(). That of a PUT is tested as it is written.
 */
struct pc_registration *pc_tcp_authorize_request(struct pc_tcp_key_table *table,
                                                 const struct pc_frame *request)
    PC_REQUIRES(pc_module_lock);

#endif
