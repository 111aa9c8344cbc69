/* A fake peer that sends handshake datagrams to a BTL on rxe0. Each call aborts if it fails. */
#ifndef TESTS_VERBS_RAW_PEER_H
#define TESTS_VERBS_RAW_PEER_H

#include "btl/verbs/wire.h"
#include "proc/modex.h"

static constexpr int RAW_TARGET_NAME = 1; /* the process name that the target BTL must have */

struct raw_peer;

struct raw_peer *raw_open_peer(struct pincache_btl *target);

/* Returns the data in the target's modex for `method`, a PINCACHE_CONNECT_ value. */
struct pc_bytes raw_get_method_data(const struct raw_peer *raw_peer, int method);

/* Returns a valid connect request from the process `name`. Its queue pair does not exist. */
struct pc_verbs_packet raw_make_request(const struct raw_peer *raw_peer, uint64_t name);

void raw_send_datagram(struct raw_peer *raw_peer, const void *data, size_t size);

/* Sends `request` repeatedly until the response with its token arrives, and returns that. */
struct pc_verbs_packet raw_send_and_wait(struct raw_peer *raw_peer,
                                         const struct pc_verbs_packet *request);

/* Completes a handshake as the process `name`, which leaves the target an idle connection. */
void raw_add_idle_connection(struct raw_peer *raw_peer, uint64_t name);

#endif
