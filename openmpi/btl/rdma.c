#include "openmpi/btl/rdma.h"

#include "openmpi/access_rights.h"
#include "openmpi/btl/errors.h"
#include "openmpi/btl/module.h"
#include "openmpi/btl/stripes.h"
#include "util/exhaustion.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;
typedef mca_btl_base_rdma_completion_fn_t callback_t;

/* Indexes into the `context` array of a struct pincache_btl_transfer. */
enum context_index : uint8_t { MODULE, CALLBACK, CALLBACK_CONTEXT, CALLBACK_DATA, LOCAL_HANDLE };

/*
 * ob1 gets a whole message even if the receive buffer is smaller, but truncates one that arrives in
 * sends. btl/tcp uses sends below this size, so verbs must too. tcp's eager limit is higher.
 */
static constexpr size_t MIN_GET_SIZE = 64 << 10;

/*
 * After a get, the receiver must send ob1's FIN before it can continue. After a put, the sender
 * does that while the receiver still copies, which is faster on tcp. From this size on the
 * difference is negligible, and a get has the advantage that it proceeds while the sender computes.
 */
static constexpr size_t MIN_TCP_GET_SIZE = 1 << 20;

/*
 * Its address is the handle of a local buffer that could not be pinned. The library copies those.
 */
static struct pc_mca_handle unregistered_buffer;

/* Its address is the handle of a local buffer in device memory, which could not be registered. */
static struct pc_mca_handle device_buffer;

/*
 * Returns btl_register_mem's result after a failed registration. `mca_access` identifies the
 * buffer's role in the caller's protocol, and so which fallback the caller has.
 */
static handle_t *handle_registration_failure(uint32_t mca_access, int error)
{
    switch (mca_access) {
    case MCA_BTL_REG_FLAG_REMOTE_READ:
        /* The source of a get. ob1 falls back to sends. */
        return nullptr;
    case MCA_BTL_REG_FLAG_REMOTE_WRITE:
        /* The target of a put. ob1 retries forever, so a permanent error must end the job. */
        if (!pc_is_exhaustion_error(error))
            pc_mca_report_fatal_error(nullptr, error, pincache_last_error());
        return nullptr;
    default:
        /* The local buffer of a transfer. Given nullptr, ob1 would hang. */
        return (handle_t *)&unregistered_buffer;
    }
}

/* Creates a handle that has no stripes. */
[[nodiscard]] static int create_handle(struct pc_mca_module *module, void *base, size_t size,
                                       uint32_t mca_access, struct pc_mca_handle **out)
{
    struct pc_mca_handle *handle = calloc(1, sizeof(*handle));

    if (!handle)
        return pincache_fail(-ENOMEM, "out of memory for a registration handle");

    int ret = pincache_btl_register(module->library_module, base, size,
                                    pc_convert_access_from_mca(mca_access), &handle->registration);

    if (ret < 0) {
        free(handle);
        return ret;
    }
    memcpy(handle->remote.key, handle->registration->key, sizeof(handle->remote.key));
    *out = handle;
    return 0;
}

static bool has_stripes(const mca_btl_base_module_t *btl)
{
    return btl->btl_registration_handle_size == sizeof(struct pc_mca_remote_handle);
}

/* Returns nullptr for a buffer that is not registered. */
static struct pincache_btl_registration *get_registration(handle_t *handle)
{
    return handle ? ((struct pc_mca_handle *)handle)->registration : nullptr;
}

static int deregister_memory(mca_btl_base_module_t *, handle_t *handle)
{
    if (get_registration(handle)) {
        pc_mca_deregister_stripes((struct pc_mca_handle *)handle);
        pincache_btl_deregister(get_registration(handle));
        free(handle);
    }
    return OPAL_SUCCESS;
}

/* Returns nullptr unless the adapter can access the memory on the device. */
static handle_t *register_device_memory(struct pc_mca_module *module, void *base, size_t size,
                                        uint32_t mca_access)
{
    struct pc_mca_handle *handle = nullptr;

    if (!(module->super.btl_flags & PC_MCA_BTL_FLAGS_DEVICE_GET) ||
        create_handle(module, base, size, mca_access, &handle) < 0 || !handle)
        return nullptr;
    if (handle->registration->is_device_memory)
        return (handle_t *)handle;
    deregister_memory(&module->super, (handle_t *)handle);
    return nullptr;
}

static handle_t *register_memory(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *base,
                                 size_t size, uint32_t flags)
{
    struct pc_mca_module *module = pc_mca_get_module(btl);
    uint32_t mca_access = flags & MCA_BTL_REG_FLAG_ACCESS_ANY;

    /* For a sender's buffer on the host, ob1 of Open MPI 5.0 starts a get into device memory. */
    if ((mca_access & MCA_BTL_REG_FLAG_LOCAL_WRITE) && pc_mca_is_device_memory(base))
        return register_device_memory(module, base, size, MCA_BTL_REG_FLAG_LOCAL_WRITE)
                   ?: (handle_t *)&device_buffer;

    if (mca_access == MCA_BTL_REG_FLAG_REMOTE_READ && endpoint != MCA_BTL_ENDPOINT_ANY &&
        size < MIN_GET_SIZE && module->copy_limit == SIZE_MAX)
        return nullptr;

    /* After a failure, ob1 copies the data through the driver. */
    if (mca_access == MCA_BTL_REG_FLAG_REMOTE_READ &&
        (btl->btl_flags & PC_MCA_BTL_FLAGS_DEVICE_GET) && pc_mca_is_device_memory(base))
        return register_device_memory(module, base, size, mca_access);

    /* Without the source of a get, ob1 uses its put pipeline. A put's source needs no key. */
    if (module->prefers_put) {
        if (mca_access == MCA_BTL_REG_FLAG_REMOTE_READ && size < MIN_TCP_GET_SIZE)
            return nullptr;
        if (mca_access == 0)
            return (handle_t *)&unregistered_buffer;
    }

    /*
     * ob1 lets the peer write the destination of a get, for a fallback that this BTL never asks
     * for. Without that right, the memory can have relaxed ordering.
     */
    bool is_for_ob1_on_verbs = has_stripes(btl) && endpoint != MCA_BTL_ENDPOINT_ANY;

    if (is_for_ob1_on_verbs &&
        mca_access == (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE))
        mca_access = MCA_BTL_REG_FLAG_LOCAL_WRITE;

    struct pc_mca_handle *handle = nullptr;
    int ret = create_handle(module, base, size, mca_access, &handle);

    if (!handle)
        return handle_registration_failure(mca_access, ret);
    if (is_for_ob1_on_verbs && mca_access == MCA_BTL_REG_FLAG_REMOTE_READ)
        pc_mca_register_stripes(handle, pc_mca_get_endpoint(endpoint), base, size);
    return (handle_t *)handle;
}

static void on_transfer_complete(struct pincache_btl_endpoint *endpoint,
                                 const struct pincache_btl_transfer *transfer, int status)
{
    struct pc_mca_module *module = transfer->context[MODULE];
    callback_t callback = (callback_t)transfer->context[CALLBACK];

    if (OPAL_UNLIKELY(status < 0))
        pc_mca_wait_for_runtime_abort(status);

    /*
     * The library calls its error callback for a failed endpoint, but not for a single rejected
     * transfer, so that case is reported here.
     */
    if (OPAL_UNLIKELY(status == -EACCES || status == -EFAULT)) {
        pincache_fail(status,
                      "a put or get of %zu bytes at remote address %p failed: %s. Check "
                      "that the memory was not freed before the operation completed",
                      transfer->length, (void *)(uintptr_t)transfer->remote, strerror(-status));
        pc_mca_report_fatal_error(endpoint, status, pincache_last_error());
    }
    if (callback)
        callback(&module->super, (endpoint_t *)endpoint, transfer->local,
                 transfer->context[LOCAL_HANDLE], transfer->context[CALLBACK_CONTEXT],
                 transfer->context[CALLBACK_DATA], status < 0 ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
}

static struct pincache_btl_transfer make_transfer(mca_btl_base_module_t *btl, void *local_address,
                                                  uint64_t remote_address, handle_t *local_handle,
                                                  handle_t *remote_handle, size_t size,
                                                  callback_t callback, void *context, void *data)
{
    return (struct pincache_btl_transfer){.local = local_address,
                                          .registration = get_registration(local_handle),
                                          .remote = remote_address,
                                          .key = remote_handle,
                                          .length = size,
                                          .done = on_transfer_complete,
                                          .context = {[MODULE] = btl,
                                                      [CALLBACK] = (void *)callback,
                                                      [CALLBACK_CONTEXT] = context,
                                                      [CALLBACK_DATA] = data,
                                                      [LOCAL_HANDLE] = local_handle}};
}

/* `start` is like pincache_btl_put or pincache_btl_get. Its failure is fatal. */
static int start_transfer(typeof(pincache_btl_put) *start, endpoint_t *endpoint,
                          struct pincache_btl_transfer transfer)
{
    int ret = start(pc_mca_get_endpoint(endpoint), &transfer);

    if (OPAL_LIKELY(ret == 0))
        return OPAL_SUCCESS;
    pc_mca_report_fatal_error(pc_mca_get_endpoint(endpoint), ret, pincache_last_error());
    return OPAL_ERR_UNREACH;
}

static int start_put(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
                     uint64_t remote_address, handle_t *local_handle, handle_t *remote_handle,
                     size_t size, int /* flags */, int /* order */, callback_t callback,
                     void *context, void *data)
{
    /* On tcp only ob1 has this handle, and it sends its FIN on the same endpoint. */
    bool is_ordered = local_handle == (handle_t *)&unregistered_buffer;

    return start_transfer(is_ordered ? pincache_btl_put_ordered : pincache_btl_put, endpoint,
                          make_transfer(btl, local_address, remote_address, local_handle,
                                        remote_handle, size, callback, context, data));
}

static int start_get(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
                     uint64_t remote_address, handle_t *local_handle, handle_t *remote_handle,
                     size_t size, int /* flags */, int /* order */, callback_t callback,
                     void *context, void *data)
{
    /*
     * After a failed completion, ob1 asks for the data in sends, and copies them through the
     * driver. After an error result, it would instead wait for another completion, to retry the
     * get.
     */
    if (local_handle == (handle_t *)&device_buffer) {
        callback(btl, endpoint, local_address, local_handle, context, data, OPAL_ERR_NOT_SUPPORTED);
        return OPAL_SUCCESS;
    }

    /* A stripe that another port cannot register would be copied by the processor. */
    const struct pincache_btl_registration *registration = get_registration(local_handle);
    bool may_stripe = has_stripes(btl) && !(registration && registration->is_device_memory);

    return start_transfer(may_stripe ? pc_mca_start_striped_get : pincache_btl_get, endpoint,
                          make_transfer(btl, local_address, remote_address, local_handle,
                                        remote_handle, size, callback, context, data));
}

void pc_mca_set_rdma_functions(mca_btl_base_module_t *btl)
{
    btl->btl_register_mem = register_memory;
    btl->btl_deregister_mem = deregister_memory;
    btl->btl_put = start_put;
    btl->btl_get = start_get;
}
