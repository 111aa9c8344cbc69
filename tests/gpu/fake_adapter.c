/*
 * Preloaded, this lets Soft-RoCE register the fake CUDA driver's memory. It registers the pages
 * that the device address has at that moment, so a stale registration moves wrong data.
 *
 * The variable FAKE_ADAPTER lists the methods that work: `dmabuf` and `peermem`.
 */
#include "tests/gpu/fake_cuda.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#undef ibv_reg_mr
#define FIND_REAL_VERB(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

struct registration {
    struct ibv_mr *mr;
    struct fake_cuda_pin *pin;
    LIST_ENTRY(registration) link;
};

static LIST_HEAD(, registration) registrations;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool has_method(const char *name)
{
    const char *methods = getenv("FAKE_ADAPTER");

    return methods && strstr(methods, name);
}

static struct ibv_mr *register_pages(struct ibv_pd *pd, struct fake_cuda_pin *pin, void *pages,
                                     size_t length, uint64_t iova, int access)
{
    struct ibv_mr *mr = FIND_REAL_VERB(ibv_reg_mr_iova2)(pd, pages, length, iova, access);
    struct registration *registration = malloc(sizeof(*registration));

    if (!mr || !registration)
        abort();
    *registration = (struct registration){.mr = mr, .pin = pin};
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&registrations, registration, link);
    pthread_mutex_unlock(&mutex);
    return mr;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    void *pages;
    struct fake_cuda_pin *pin =
        has_method("dmabuf") ? fake_cuda_pin_dmabuf(fd, offset, length, &pages) : nullptr;

    errno = EOPNOTSUPP;
    return pin ? register_pages(pd, pin, pages, length, iova, access) : nullptr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    void *pages;
    struct fake_cuda_pin *pin =
        has_method("peermem") ? fake_cuda_pin((uintptr_t)addr, length, &pages) : nullptr;

    return pin ? register_pages(pd, pin, pages, length, iova, (int)access)
               : FIND_REAL_VERB(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct registration *registration;

    pthread_mutex_lock(&mutex);
    LIST_FOREACH (registration, &registrations, link)
        if (registration->mr == mr)
            break;
    if (registration)
        LIST_REMOVE(registration, link);
    pthread_mutex_unlock(&mutex);

    int error = FIND_REAL_VERB(ibv_dereg_mr)(mr);

    if (registration)
        fake_cuda_unpin(registration->pin);
    free(registration);
    return error;
}
