/* The verbs registrar: registers a cache's or a pool's memory with ibv_reg_mr(). */
#include "verbs/registrar.h"

#include "util/exhaustion.h"

#include <pincache/device.h>
#include <pincache/mover.h>

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/*
 * Returns the IBV_ACCESS_ flags for the PINCACHE_ rights in `access`. ibv_reg_mr() rejects remote
 * write and remote atomic access without local write access, so both imply it.
 */
static unsigned convert_access_rights(unsigned access)
{
    return (access & (PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC)
                ? IBV_ACCESS_LOCAL_WRITE
                : 0) |
           (access & PINCACHE_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access & PINCACHE_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & PINCACHE_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* Sets the thread's error message for the errno `error` of ibv_reg_mr(), and returns -error. */
[[nodiscard]] static int report_registration_error(struct ibv_pd *pd, void *base, size_t length,
                                                   int error)
{
    const char *device_name = ibv_get_device_name(pd->context->device);
    struct rlimit limit;

    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return pincache_fail(-error,
                             "%s cannot register %zu bytes under the locked-memory limit of %llu "
                             "KiB; raise it with ulimit -l",
                             device_name, length, (unsigned long long)limit.rlim_cur >> 10);
    errno = error;
    return pincache_fail(
        -error, "%s cannot register %zu bytes at %p: %m%s", device_name, length, base,
        error == EFAULT
            ? " (the range is not mapped, or it is read-only and `access` includes a write right)"
            : "");
}

static unsigned convert_access_flags(unsigned access)
{
    return convert_access_rights(access) |
           (access & PC_VERBS_RELAXED_ORDERING ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

int pc_verbs_register_dmabuf(struct ibv_pd *pd, int fd, uint64_t offset, void *base, size_t length,
                             unsigned access, struct pincache_verbs_key *out)
{
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, offset, length, (uintptr_t)base, fd,
                                          (int)convert_access_flags(access));

    if (!mr)
        return pincache_fail(-errno,
                             "%s cannot register %zu bytes of the dma-buf %d at offset %llu: %m. "
                             "That needs Linux 5.12, and a driver that supports dma-buf",
                             ibv_get_device_name(pd->context->device), length, fd,
                             (unsigned long long)offset);
    *out = (struct pincache_verbs_key){mr->lkey, mr->rkey, mr};
    return 0;
}

/* Registers device memory as a dma-buf. `address` is an allocated byte of it. */
[[nodiscard]] static int register_device_memory(struct ibv_pd *pd, const void *address, void *base,
                                                size_t length, unsigned access,
                                                struct pincache_verbs_key *out)
{
    int fd = pincache_device_export(address, base, length);

    if (fd < 0)
        return fd;

    int ret = pc_verbs_register_dmabuf(pd, fd, 0, base, length, access, out);

    close(fd);
    return ret;
}

static int register_memory(void *pd, void *base, size_t length, unsigned access, void *handle)
{
    static const struct pincache_request plain_request;
    const struct pincache_request *request = pincache_get_pin_request();

    /* The request may be that of an enclosing `pin`, which registers other memory of its own. */
    if (!request || (uintptr_t)request->address - (uintptr_t)base >= length)
        request = &plain_request;
    unsigned options = request->registration_flags;
    if (options & PINCACHE_VERBS_RELAXED_ORDERING)
        access |= PC_VERBS_RELAXED_ORDERING;
    if (request->memory_type == PINCACHE_MEMORY_DMABUF)
        return pc_verbs_register_dmabuf(pd, request->dmabuf_fd,
                                        request->dmabuf_offset -
                                            ((uintptr_t)request->address - (uintptr_t)base),
                                        base, length, access, handle);
    if (request->memory_type == PINCACHE_MEMORY_DEVICE) {
        int ret = register_device_memory(pd, request->address, base, length, access, handle);

        /* After any other failure, nvidia-peermem may let the address itself be registered. */
        if (ret == 0 || ret == -EMEDIUMTYPE || pc_is_exhaustion_error(ret))
            return ret;
        /*
         * Without write access, Linux before 6.2 would pin zeroed host pages of the inaccessible
         * mapping that reserves the device's addresses.
         */
        access |= PINCACHE_LOCAL_WRITE;
    }

    unsigned flags = convert_access_flags(access) |
                     (options & PINCACHE_VERBS_ON_DEMAND ? IBV_ACCESS_ON_DEMAND : 0);
    /* The parentheses bypass the ibv_reg_mr macro, which is meant for compile-time flags. */
    struct ibv_mr *mr = flags & IBV_ACCESS_RELAXED_ORDERING
                            ? ibv_reg_mr_iova2(pd, base, length, (uintptr_t)base, flags)
                            : (ibv_reg_mr)(pd, base, length, (int)flags);
    if (!mr && (flags & IBV_ACCESS_ON_DEMAND) && (errno == EINVAL || errno == EOPNOTSUPP))
        return pincache_fail(-EOPNOTSUPP,
                             "%s cannot register %zu bytes at %p with on-demand paging: remove "
                             "PINCACHE_VERBS_ON_DEMAND from request->registration_flags",
                             ibv_get_device_name(((struct ibv_pd *)pd)->context->device), length,
                             base);
    if (!mr)
        return report_registration_error(pd, base, length, errno);
    *(struct pincache_verbs_key *)handle = (struct pincache_verbs_key){mr->lkey, mr->rkey, mr};
    return 0;
}

/*
 * iWARP delivers the response to an RDMA read as a remote write, so the read's local destination
 * needs remote write access.
 */
static int register_memory_for_iwarp(void *pd, void *base, size_t length, unsigned access,
                                     void *handle)
{
    if (access & PINCACHE_LOCAL_WRITE)
        access |= PINCACHE_REMOTE_WRITE;
    return register_memory(pd, base, length, access, handle);
}

static void deregister_memory(void *, void *handle)
{
    struct ibv_mr *mr = ((struct pincache_verbs_key *)handle)->mr;
    int error = ibv_dereg_mr(mr);

    if (error)
        pincache_warn("%s cannot deregister %zu bytes at %p, which stay pinned: %s",
                      ibv_get_device_name(mr->context->device), mr->length, mr->addr,
                      strerror(error));
}

/*
 * Before Linux 5.12, copy-on-write after fork() can leave the registered pages with the child.
 * ibv_fork_init() prevents that, but fails if the process has already registered memory.
 */
static void enable_fork_support(void)
{
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0)
        pincache_warn("on this kernel a fork may corrupt transfers, because memory was registered "
                      "before pincache started; set RDMAV_FORK_SAFE=1");
}

void pc_verbs_init_message_registrar(struct ibv_pd *pd, struct pincache_registrar *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, enable_fork_support);
    *out = (struct pincache_registrar){.context = pd,
                                       .handle_size = sizeof(struct pincache_verbs_key),
                                       .pin = register_memory,
                                       .unpin = deregister_memory,
                                       .flags = PINCACHE_PIN_SUPPORTS_DMABUF};
}

void pincache_verbs_registrar(struct ibv_pd *pd, struct pincache_registrar *out)
{
    pc_verbs_init_message_registrar(pd, out);
    if (pd->context->device->transport_type == IBV_TRANSPORT_IWARP)
        out->pin = register_memory_for_iwarp;
}
