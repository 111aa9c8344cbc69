/* The modex (module exchange): the serialized record that tells peers how to reach a process. */
#ifndef PROC_MODEX_H
#define PROC_MODEX_H

#include <inttypes.h>
#include <stddef.h>

constexpr size_t PC_SECRET_SIZE = 16;
constexpr size_t PC_MAX_HOSTNAME_LENGTH = 64;
constexpr size_t PC_MAX_MODEX_SIZE = 65535;
constexpr unsigned PC_MAX_PORTS = 32;
constexpr unsigned PC_MAX_METHODS = 4;

/* Prints a 64-bit process name as its upper and lower halves. */
#define PC_NAME_FORMAT "[%" PRIu32 ",%" PRIu32 "]"
#define PC_NAME_ARGS(name) (uint32_t)((name) >> 32), (uint32_t)(name)

/* Bytes that only a transport interprets. They have no alignment. */
struct pc_bytes {
    const void *data;
    size_t size;
};

/* One way to connect to a port, such as rdma_cm. */
struct pc_method {
    uint8_t id;
    uint8_t priority; /* of the methods that both ports offer, the highest is tried first */
    struct pc_bytes bytes;
};

/* The address of one module. */
struct pc_port {
    uint8_t transport;
    uint8_t method_count;
    struct pc_bytes bytes;
    struct pc_method methods[PC_MAX_METHODS];
};

/* A decoded modex. It does not own the bytes that its ports point to. */
struct pc_modex {
    uint64_t name;
    uint8_t request_secret[PC_SECRET_SIZE]; /* authenticates a peer that connects to the process */
    uint8_t reply_secret[PC_SECRET_SIZE];   /* authenticates the process to that peer */
    char hostname[PC_MAX_HOSTNAME_LENGTH + 1];
    uint8_t port_count;
    struct pc_port ports[PC_MAX_PORTS];
};

/* The caller frees `*blob`. Returns -E2BIG if it would exceed PC_MAX_MODEX_SIZE, or -ENOMEM. */
[[nodiscard]] int pc_modex_encode(const struct pc_modex *modex, void **blob, size_t *size);

/* `*out` points into `blob`. Returns -EPROTO if `blob` is malformed or is not that of `name`. */
[[nodiscard]] int pc_modex_decode(uint64_t name, const void *blob, size_t size,
                                  struct pc_modex *out);

#endif
