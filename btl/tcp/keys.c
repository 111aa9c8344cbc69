#include "btl/tcp/keys.h"

#include "btl/access_check.h"

#include <assert.h>
#include <errno.h>
#include <stdcountof.h>
#include <unistd.h>

/* Keys are random, so their first bytes are a good hash. */
static unsigned get_key_hash(const void *key)
{
    unsigned hash;

    memcpy(&hash, key, sizeof(hash));
    return hash;
}

int pc_tcp_add_key(struct pc_tcp_key_table *table, struct pc_registration *registration)
{
    struct pc_tcp_key *key = pc_tcp_get_key(registration);
    unsigned char *bytes = registration->public.key;

    if (table->unused_key_count == 0) {
        if (getentropy(table->unused_keys, sizeof(table->unused_keys)) < 0)
            return pincache_fail(-errno, "cannot generate a remote key: getentropy(): %m");
        table->unused_key_count = countof(table->unused_keys);
    }
    memcpy(bytes, table->unused_keys[--table->unused_key_count], PINCACHE_BTL_KEY_SIZE);
    key->transfer_count = 0;
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->keys, bytes, PINCACHE_BTL_KEY_SIZE, get_key_hash(bytes),
                                key);
    return key->hh.tbl ? 0 : pincache_fail(-ENOMEM, "out of memory for the table of remote keys");
}

void pc_tcp_remove_key(struct pc_tcp_key_table *table, struct pc_registration *registration)
{
    struct pc_tcp_key *key = pc_tcp_get_key(registration);

    assert(key->transfer_count == 0);
    HASH_DELETE(hh, table->keys, key);
}

struct pc_registration *pc_tcp_authorize_request(struct pc_tcp_key_table *table,
                                                 const struct pc_frame *request)
{
    static const unsigned required_access[] = {[PC_FRAME_PUT] = PINCACHE_REMOTE_WRITE,
                                               [PC_FRAME_GET] = PINCACHE_REMOTE_READ,
                                               [PC_FRAME_ATOMIC] = PINCACHE_REMOTE_ATOMIC};
    struct pc_tcp_key *key;

    assert(request->type >= PC_FRAME_PUT && request->type <= PC_FRAME_ATOMIC);
    HASH_FIND_BYHASHVALUE(hh, table->keys, request->key, PINCACHE_BTL_KEY_SIZE,
                          get_key_hash(request->key), key);
    if (!key)
        return nullptr;

    struct pc_registration *registration =
        PC_CONTAINER_OF(key, struct pc_registration, transport_data);

    if (!(registration->access & required_access[request->type]) ||
        !pc_registration_contains(registration, request->address, request->length) ||
        (request->type == PC_FRAME_ATOMIC && request->address % request->length != 0) ||
        (request->type != PC_FRAME_PUT &&
         !pc_registration_is_usable(registration, request->address, request->length,
                                    request->type == PC_FRAME_ATOMIC)))
        return nullptr;
    return registration;
}
