/*
 * The byte transfer layer (BTL): messages, put, get and atomics between processes. The application
 * that embeds it is called the host.
 *
 * Calls return 0 or a negative errno, and pincache_last_error() then describes the cause. All
 * but pincache_btl_close() are thread-safe. Callbacks run only inside pincache_btl_progress() and
 * pincache_btl_flush(), with no lock held, and may make any call but pincache_btl_close(). Handlers
 * are the exception; see pincache_btl_set_handler(). A thread may be cancelled inside those two
 * calls and their callbacks, which leaks nothing. A child of fork() must not use its parent's BTL.
 */
#ifndef PINCACHE_BTL_H
#define PINCACHE_BTL_H

#include <pincache/rcache.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pincache_btl;
struct pincache_btl_module;   /* one RDMA port, or all of tcp's interfaces */
struct pincache_btl_endpoint; /* one peer, as one module reaches it */

/*
 * A module's registration cache. Each function behaves as its counterpart in <pincache/rcache.h>.
 * `acquire` stores a token for `release` in `*region`, and in `*handle` a pointer to the bytes that
 * the registrar's `pin` filled.
 */
struct pincache_btl_cache_ops {
    int (*open)(void *context, const struct pincache_registrar *registrar,
                const struct pincache_config *config, void **cache);
    void (*close)(void *cache);
    int (*acquire)(void *cache, void *address, size_t length, unsigned access, bool bypass,
                   void **region, void **handle);
    void (*release)(void *cache, void *region);

    /*
     * Optional. Returns whether pincache_find() gives `region` for this range, which proves that
     * its pages are still the mapped ones. Without it, tcp does not transfer through pinned pages.
     */
    bool (*is_cached)(void *cache, void *region, void *address, size_t length);
};

/* What the BTL needs from the application. Only the first three fields are required. */
struct pincache_btl_host {
    uint64_t name; /* of this process; unique among all that may connect to each other */

    /*
     * Receives one message. `data` is aligned to 8 bytes, and is valid until the callback returns.
     * An endpoint's messages arrive in order, and a module delivers to one thread at a time.
     */
    void (*receive)(void *context, struct pincache_btl_endpoint *from, uint8_t tag, void *data,
                    size_t length);

    /*
     * Called once when an endpoint has failed permanently. `peer` is NULL if a whole module has.
     * Unfinished operations then complete with `error`. A peer's orderly close is not a failure.
     */
    void (*error)(void *context, struct pincache_btl_endpoint *peer, int error, const char *text);

    void *context;
    size_t message_room; /* size of each message's `room`, in bytes; at most 4096 */
    bool rdma_only;      /* under TRANSPORT=auto, start nothing unless an RDMA port is active */

    const struct pincache_btl_cache_ops *cache; /* NULL: the cache of <pincache/rcache.h> */
    const struct pincache_config *cache_config; /* NULL: the defaults and the environment */

    bool defer_start;   /* start no thread and open no cache until pincache_btl_start() */
    bool heap_messages; /* pincache_btl_alloc() uses the heap when the pools are exhausted */
    bool no_atomics;    /* verbs offers none, so atomics do not affect the choice of ports */

    /*
     * Optional. Under TRANSPORT=auto, pincache_btl_open() calls it if verbs cannot start. A host
     * that sets it applies the `fallback` setting itself, so the BTL neither warns nor refuses.
     */
    void (*verbs_failure)(void *context, int error, const char *text);
};

enum pincache_btl_atomic {
    PINCACHE_BTL_ADD,
    PINCACHE_BTL_COMPARE_SWAP,
    PINCACHE_BTL_SWAP,
    PINCACHE_BTL_AND,
    PINCACHE_BTL_OR,
    PINCACHE_BTL_XOR
};

/* A module's capabilities and limits. */
struct pincache_btl_attributes {
    const char *transport; /* "verbs" or "tcp" */
    char name[80];         /* such as "mlx5_0:1" */
    unsigned latency_us;
    unsigned bandwidth_mbps;

    size_t max_message;
    size_t eager_limit; /* a longer payload is faster by put or get */
    size_t copy_limit;  /* a longer one is faster as a message's `payload`; SIZE_MAX: unsupported */

    /* Up to these lengths, a put, or a get or atomic, is no slower with no local registration. */
    size_t unregistered_put_limit;
    size_t unregistered_get_limit;

    unsigned atomics;    /* bit 1 << operation is set for each supported operation */
    bool atomics_32;     /* atomics also support 4-byte words */
    bool atomics_global; /* atomics are also atomic against the target's processors */
};

/*
 * Starts the transports that the settings allow, and the BTL's progress thread.
 *
 * Both structs are copied. A NULL config means the defaults and the environment.
 *
 * -ENODEV: `rdma_only` is set and no RDMA port is usable, or no transport can start.
 * -EINVAL: a callback is missing, or a setting is invalid.
 * Any other error comes from a transport that the settings name.
 */
int pincache_btl_open(const struct pincache_btl_host *host,
                      const struct pincache_btl_config *config, struct pincache_btl **out);

/*
 * Starts the progress thread and opens the caches of a BTL that was opened with `defer_start`.
 *
 * Until then the modex and the attributes are valid, but no peer's connect request is answered.
 * Adding an endpoint and registering memory start the BTL too. Once it has started, this does
 * nothing. The errors are those of pincache_btl_open(), and the call may be repeated after one.
 */
int pincache_btl_start(struct pincache_btl *btl);

/*
 * Closes every connection, and frees the BTL with all its endpoints, messages and registrations.
 *
 * It first sends what is queued. If the peers acknowledge nothing for the config's `timeout`, it
 * prints a warning and aborts their connections, which they see as a failure. It runs no callback.
 * No other call on this BTL may be in progress.
 */
void pincache_btl_close(struct pincache_btl *btl);

/* Returns a module, or NULL past the last one. The fastest come first. */
struct pincache_btl_module *pincache_btl_module_at(struct pincache_btl *btl, size_t index);

/* Returns a module's attributes, which are valid until the BTL is closed. */
const struct pincache_btl_attributes *
pincache_btl_attributes(const struct pincache_btl_module *module);

/*
 * Returns a module's cache, as stored by the cache table's `open`.
 *
 * The default cache is a `struct pincache`, which pincache_get_stats() accepts. The result is NULL
 * for a tcp module that is the fallback for verbs and has not been used yet.
 */
void *pincache_btl_module_cache(struct pincache_btl_module *module);

/*
 * Returns the modex: the encoded address of this process, which the host passes to its peers.
 *
 * It contains the secret that authenticates connections, so only the job may see it. It is valid
 * until the BTL is closed.
 */
const void *pincache_btl_modex(const struct pincache_btl *btl, size_t *size);

/*
 * Returns the endpoint by which a module reaches a peer, given that peer's modex, which is copied.
 *
 * It connects at first use. The peer may be this process. If the peer was added before, or has
 * connected to this process, the call returns the existing endpoint.
 *
 * -EHOSTUNREACH: none of the peer's ports pairs with this module.
 * -EPROTO: the modex is truncated, is of another version, or does not belong to `name`.
 * -EEXIST: the name is in use with another modex.
 */
int pincache_btl_add_endpoint(struct pincache_btl_module *module, uint64_t name, const void *modex,
                              size_t size, struct pincache_btl_endpoint **out);

/* As pincache_btl_add_endpoint(), on the best module that reaches the peer: its lowest rail. */
int pincache_btl_add_peer(struct pincache_btl *btl, uint64_t name, const void *modex, size_t size,
                          struct pincache_btl_endpoint **out);

/*
 * Closes the connection to a peer, and frees its endpoint.
 *
 * It first sends what is queued, as pincache_btl_close() does. Operations that are still
 * unfinished complete with -ECANCELED, and messages that were not yet received are dropped.
 */
void pincache_btl_remove_endpoint(struct pincache_btl_endpoint *endpoint);

/* Return the peer's name, the endpoint's module, and a slot for the host's use (initially NULL). */
uint64_t pincache_btl_endpoint_name(const struct pincache_btl_endpoint *endpoint);
struct pincache_btl_module *pincache_btl_endpoint_module(struct pincache_btl_endpoint *endpoint);
void **pincache_btl_endpoint_context(struct pincache_btl_endpoint *endpoint);

/*
 * Returns the rank of the endpoint's pair of ports among those of its transport that connect the
 * two processes, where 0 is the best. The peer's endpoint at the other end has the same number.
 *
 * -ENOENT: the peer has connected, but has not been added with its modex.
 * -ENODEV: the module's device has been removed.
 */
int pincache_btl_endpoint_rail(const struct pincache_btl_endpoint *endpoint);

/* Moves data and runs callbacks, without blocking. Returns how many it ran. */
int pincache_btl_progress(struct pincache_btl *btl);

/*
 * Sets the handler that receives the messages with `tag` in place of the host's `receive`.
 *
 * A handler runs inside pincache_btl_progress() and pincache_btl_flush(), and on the progress
 * thread while the host calls neither. Both peers must set one before either sends with `tag`.
 * An endpoint's handler messages arrive in order, whatever their tags. They are not ordered against
 * its other messages, and never wait until the host has received those. `data` is as in `receive`.
 *
 * A handler message is handled only after the data of earlier puts to that endpoint has arrived.
 *
 * The `done` of a message with such a tag runs as a handler too, and so does that of a transfer
 * that a handler starts. A BTL runs one handler at a time, with no other lock held. A handler may
 * allocate, send, register, deregister and start transfers. It must not block or remove an
 * endpoint; inside it, pincache_btl_progress() and pincache_btl_flush() return at once.
 *
 * A NULL `handler` restores `receive`. The previous handler is not running when the call returns,
 * unless it is the caller.
 */
void pincache_btl_set_handler(struct pincache_btl *btl, uint8_t tag,
                              void (*handler)(void *context, struct pincache_btl_endpoint *from,
                                              uint8_t tag, void *data, size_t length),
                              void *context);

/* A message to send: `length` bytes at `data`, then `payload_length` bytes at `payload`. */
__extension__ struct pincache_btl_message {
    void *data;    /* a pool's buffer, aligned to 8 bytes; read-only */
    size_t length; /* initially the allocated size; the host may lower it */

    /* Not copied, so it must stay unchanged until `done`. Refused if `copy_limit` is SIZE_MAX. */
    const void *payload;
    size_t payload_length;

    /* Ignored; initially NULL. A host may store a key here as a hint that the peer will get it. */
    const void *offer;

    /* Initially NULL, which makes the BTL free the message once it is sent. */
    void (*done)(struct pincache_btl_message *message, int status);

    uint64_t room[]; /* the host's `message_room` bytes, not initialized */
};

/*
 * Allocates a message of `size` bytes from a module's pools. The host owns it.
 *
 * -EMSGSIZE: the size is above the module's `max_message`.
 * -ENOMEM: the pools cannot grow. Buffers become free as earlier messages are sent. In a handler,
 * and if the host has set `heap_messages`, it means that the heap is exhausted too.
 */
int pincache_btl_alloc(struct pincache_btl_module *module, size_t size,
                       struct pincache_btl_message **out);

/* Frees a message that the host owns. */
void pincache_btl_free(struct pincache_btl_message *message);

/*
 * Sends a message, or queues it. A queued message is sent even if the host makes no further call.
 *
 * Without `done` the result is 0 and the message is the BTL's. With `done`, 1 means that it was
 * sent and `done` will not run, and 0 that `done` will run once; the host owns it again from then.
 * After an error, the host still owns the message.
 *
 * -EMSGSIZE: `length` plus `payload_length` exceeds `max_message`.
 * -EINVAL: the message belongs to another module, its `length` exceeds the allocated size, or it
 * has a payload but no `done`.
 * Any other error is the one with which the endpoint has failed.
 */
int pincache_btl_send(struct pincache_btl_endpoint *endpoint, uint8_t tag,
                      struct pincache_btl_message *message);

/*
 * Returns whether an endpoint is connected, and no operation waits for buffer space or credit.
 *
 * A host that sends without `done` only while this is true uses bounded memory.
 */
bool pincache_btl_ready(const struct pincache_btl_endpoint *endpoint);

/*
 * Copies a header and a payload, either of which may be empty, and sends them as one message.
 *
 * -EAGAIN: the endpoint is not ready, and nothing was sent. Make progress and try again.
 * Other errors are those of pincache_btl_alloc() and pincache_btl_send().
 */
int pincache_btl_send_now(struct pincache_btl_endpoint *endpoint, uint8_t tag, const void *header,
                          size_t header_length, const void *payload, size_t payload_length);

#define PINCACHE_BTL_KEY_SIZE 16

/* Registered memory. A peer needs a copy of its key, and the address. */
struct pincache_btl_registration {
    unsigned char key[PINCACHE_BTL_KEY_SIZE];
    bool is_device_memory; /* it is a GPU's memory, which transfers access without the processor */
};

/*
 * Registers a range with a module, through its cache, for the PINCACHE_ rights in `access`.
 *
 * On tcp the key covers exactly these bytes and rights, and memory that cannot be pinned is
 * accepted too. It may have unmapped or read-only pages; a transfer that would fault is then
 * refused. An empty range is valid.
 *
 * -EFAULT: on verbs, part of the range is not mapped.
 * Other errors are those of pincache_acquire().
 */
int pincache_btl_register(struct pincache_btl_module *module, void *address, size_t length,
                          unsigned access, struct pincache_btl_registration **out);

/*
 * Ends a registration that no unfinished transfer of this process uses.
 *
 * On tcp its key becomes invalid, and no peer accesses the memory once the call has returned.
 */
void pincache_btl_deregister(struct pincache_btl_registration *registration);

/* A put, a get or an atomic. The BTL copies it, and gives that copy to `done`. */
struct pincache_btl_transfer {
    void *local; /* for an atomic, where the old value goes; NULL discards it */
    struct pincache_btl_registration *registration; /* of `local`; NULL may cost a copy */
    uint64_t remote;                                /* an address in the peer */
    const void *key; /* of the peer's registration; read only during the call, at any alignment */
    size_t length;   /* for an atomic 8, or 4 */

    /* Runs once, when the data is in the destination memory. It may be NULL. */
    void (*done)(struct pincache_btl_endpoint *endpoint,
                 const struct pincache_btl_transfer *transfer, int status);
    void *context[5]; /* for the host's use */
};

/*
 * Start to write to a peer's memory, or to read from it. The peer need make no call.
 *
 * A transfer may have any length, and is queued if necessary. Transfers are not ordered. The status
 * is -EACCES if the key is invalid or does not cover the range and the access right; on verbs the
 * endpoint then fails.
 *
 * -EINVAL: the key or the local address is NULL, or the local range is outside its registration.
 * -EFAULT: the local range is registered, but is unmapped, or is read-only for a get.
 * Any other error is the one with which the endpoint has failed.
 */
int pincache_btl_put(struct pincache_btl_endpoint *endpoint,
                     const struct pincache_btl_transfer *transfer);
int pincache_btl_get(struct pincache_btl_endpoint *endpoint,
                     const struct pincache_btl_transfer *transfer);

/*
 * As pincache_btl_put(), but `done` may run as soon as `local` is reusable, which saves tcp a
 * reply. The data is in place before the peer receives a message that is sent on `endpoint` after
 * `done`. If the peer rejects the key, the endpoint fails.
 */
int pincache_btl_put_ordered(struct pincache_btl_endpoint *endpoint,
                             const struct pincache_btl_transfer *transfer);

/*
 * Starts an atomic operation on an aligned word of a peer's memory.
 *
 * Only PINCACHE_BTL_COMPARE_SWAP uses `compare`.
 *
 * -EOPNOTSUPP: the module lacks the operation or the word's size.
 * -EINVAL: the word is not aligned.
 * Other errors are those of pincache_btl_get().
 */
int pincache_btl_atomic(struct pincache_btl_endpoint *endpoint,
                        const struct pincache_btl_transfer *transfer,
                        enum pincache_btl_atomic operation, uint64_t operand, uint64_t compare);

/*
 * Makes progress until a module's earlier puts, gets and atomics are done, callbacks included.
 *
 * With an endpoint, it waits only for those to that peer. Each one's status goes to its `done`.
 */
void pincache_btl_flush(struct pincache_btl_module *module, struct pincache_btl_endpoint *endpoint);

/* One fact about what a BTL would do on this machine. */
struct pincache_btl_finding {
    const char *transport; /* "verbs" or "tcp" */
    const char *kind;      /* "transport", "port", "interface" or "pinning" */
    const char *name;      /* such as "tcp", "mlx5_0:1", "eth0" or "io_uring" */
    bool used;
    const char *detail; /* what it is, or why it is not used */
};

/*
 * Reports what a BTL would do under a config, and why, without listening or connecting.
 *
 * The first finding of the kind "transport" that is used names the one that peers would prefer.
 * A finding is valid until `report` returns. A NULL config means the defaults and the environment.
 */
int pincache_btl_describe(const struct pincache_btl_config *config,
                          void (*report)(void *context, const struct pincache_btl_finding *finding),
                          void *context);

#ifdef __cplusplus
}
#endif

#endif
