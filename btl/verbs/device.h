/* An open RDMA port: the part of a verbs module that every other part uses. */
#ifndef BTL_VERBS_DEVICE_H
#define BTL_VERBS_DEVICE_H

#include "btl/transport.h"
#include "btl/verbs/port.h"

#include <pincache/verbs.h>

#include <sys/param.h>

/* The maximum depth of a send queue, plus one. A power of two, and at most 64. */
constexpr uint32_t PC_VERBS_SEND_SLOTS = 64;

/* With its headers, such a request fills 256 bytes of the send queue on mlx5. */
constexpr uint32_t PC_VERBS_MAX_INLINE = 220;

/* The handle of a user's buffer. */
struct pc_verbs_handle {
    struct pincache_verbs_key key;
    bool is_device_memory;
};

struct pc_verbs_device {
    struct pincache_btl_module base;
    uint32_t max_inline;  /* bytes that a request with IBV_SEND_INLINE can carry */
    uint32_t queue_depth; /* of each connection's send queue */
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel; /* of the connections' completion queues; does not block */
    struct pc_verbs_port port;
    struct pc_verbs_record record; /* the port's bytes in the modex */
};

/*
 * Opens `port` and fills in the module's attributes. `device` must be zeroed. `issues_atomics` is
 * set for the one module that offers atomics to the application. Close `device` also on failure.
 */
[[nodiscard]] int pc_verbs_open_device(struct pc_verbs_device *device,
                                       const struct pc_verbs_port *port, bool issues_atomics);
void pc_verbs_close_device(struct pc_verbs_device *device);

/*
 * Sets the error text to "PORT cannot ACTION: CAUSE". `error` is a positive errno, as libibverbs
 * returns it. Returns `-error`.
 */
int pc_verbs_report_error(const struct pc_verbs_device *device, const char *action, int error);

/* Makes `fd` non-blocking, and has the progress thread call `callback` whenever it is readable. */
void pc_verbs_watch_fd(struct pc_verbs_device *device, ev_io *watcher, int fd,
                       void (*callback)(struct ev_loop *, ev_io *, int), void *watcher_data);

static inline bool pc_verbs_is_iwarp(const struct pc_verbs_device *device)
{
    return device->port.address.fabric == PC_IWARP;
}

#endif
