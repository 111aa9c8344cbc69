/*
 * The orderly close. A send that the application was told is complete must still reach the peer,
 * and the peer must be able to tell a close from a crash.
 */
#ifndef BTL_CLOSE_H
#define BTL_CLOSE_H

#include <pincache/btl.h>

enum pc_close_phase : uint8_t {
    PC_CLOSE_DRAIN, /* until the peer has acknowledged all data; needs the progress thread */
    PC_CLOSE_NOTIFY /* then until it has acknowledged the close notification */
};

/*
 * Polls until `phase` is complete for `endpoint`, or for all of the module's if that is nullptr. If
 * the peers acknowledge nothing for the timeout, it warns and aborts the remaining connections.
 * It runs no callback, and discards the messages from those peers.
 */
void pc_close_connections(struct pincache_btl_module *module,
                          struct pincache_btl_endpoint *endpoint, enum pc_close_phase phase);

#endif
