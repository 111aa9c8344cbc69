/*
 * The registrar of the tcp transport. It pins memory as registered buffers of an io_uring, through
 * which sockets are then read and written.
 */
#ifndef BTL_TCP_URING_H
#define BTL_TCP_URING_H

#include <pincache/rcache.h>

#include <sys/types.h>

/* Shorter data uses plain socket calls, even if it is pinned. */
constexpr size_t PC_URING_MIN_LENGTH = 16 << 10;

enum pc_uring_direction : uint8_t { PC_URING_READ, PC_URING_WRITE };

struct pc_uring;

/* Fills a registrar whose context is a new pc_uring. The first `pin` sets up the kernel's ring. */
[[nodiscard]] int pc_uring_create(struct pincache_registrar *out);

/* `uring` may be nullptr. */
void pc_uring_destroy(struct pc_uring *uring);

/*
 * Reads or writes the socket `fd`, without blocking and without raising SIGPIPE. `data` must lie in
 * the range that `pin` returned `handle` for. Returns a byte count or a negative errno. The caller
 * serializes the calls on one `uring`.
 */
[[nodiscard]] ssize_t pc_uring_transfer(struct pc_uring *uring, enum pc_uring_direction direction,
                                        int fd, const void *handle, void *data, size_t size);

#endif
