#include "openmpi/osc/operations.h"

#include "openmpi/osc/datatype.h"
#include "openmpi/osc/device.h"
#include "openmpi/osc/module.h"
#include "util/atomic.h"
#include "util/compiler.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>

/* The arguments of an MPI call. A buffer that the call does not have has a null datatype. */
struct call {
    struct pc_mca_buffer origin, result;
    int rank;
    ptrdiff_t displacement;
    int target_count;
    MPI_Datatype target_datatype;
    MPI_Op op; /* nullptr for a put or a get */
};

/* A call in the protocol's types. A buffer that the call does not have has a null layout. */
struct operation {
    struct pc_osc_buffer origin, result;
    struct pc_osc_target target;
    bool is_accumulate;
    enum pc_osc_type type;
    enum pc_osc_reduction reduction;
};

struct request {
    struct pc_osc_request protocol;
    MPI_Request handle;
    MPI_Win win;
};

/* The request of an operation that the calling thread waits for. */
struct blocking_request {
    struct pc_osc_request protocol;
    int status; /* PENDING, or the operation's result */
};

static constexpr int PENDING = 1;

/* The limit of pc_osc_compare_and_swap(). */
static constexpr size_t MAX_SWAP_SIZE = 16;

/* Sets the reduction and the element type of `operation`, whose target has `element_type`. */
[[nodiscard]] static int convert_op(MPI_Op op, enum pc_osc_type element_type,
                                    struct operation *operation)
{
    static const MPI_Op ops[PC_OSC_REDUCTION_COUNT] = {
        [PC_OSC_NO_OP] = MPI_NO_OP,   [PC_OSC_REPLACE] = MPI_REPLACE, [PC_OSC_SUM] = MPI_SUM,
        [PC_OSC_PROD] = MPI_PROD,     [PC_OSC_MAX] = MPI_MAX,         [PC_OSC_MIN] = MPI_MIN,
        [PC_OSC_LAND] = MPI_LAND,     [PC_OSC_LOR] = MPI_LOR,         [PC_OSC_LXOR] = MPI_LXOR,
        [PC_OSC_BAND] = MPI_BAND,     [PC_OSC_BOR] = MPI_BOR,         [PC_OSC_BXOR] = MPI_BXOR,
        [PC_OSC_MAXLOC] = MPI_MAXLOC, [PC_OSC_MINLOC] = MPI_MINLOC};
    size_t index = 0;

    while (ops[index] != op) {
        if (++index == countof(ops))
            return pincache_fail(-EOPNOTSUPP, "op (%p) is not a predefined operation", (void *)op);
    }
    operation->is_accumulate = true;
    operation->reduction = index;
    operation->type = element_type;
    if (OPAL_UNLIKELY(element_type == PC_MCA_NO_ELEMENT_TYPE)) {
        /* Open MPI allows any datatype with the two operations that do not interpret the bytes. */
        if (op != MPI_REPLACE && op != MPI_NO_OP)
            return pincache_fail(-EOPNOTSUPP, "the target datatype does not consist of one "
                                              "predefined type on which op is defined");
        operation->type = PC_OSC_UINT8;
    }
    return 0;
}

[[nodiscard, gnu::always_inline]] static inline bool
convert_buffer(const struct pc_mca_buffer *buffer, struct pc_osc_buffer *out)
{
    const struct pc_mca_datatype *datatype =
        buffer->datatype ? pc_mca_get_datatype(buffer->datatype) : nullptr;

    *out = (struct pc_osc_buffer){.address = buffer->address,
                                  .count = datatype ? (uint64_t)buffer->count : 0,
                                  .layout = datatype ? &datatype->layout : nullptr};
    return datatype || !buffer->datatype;
}

[[nodiscard, gnu::always_inline]] static inline int convert_call(const struct call *call,
                                                                 struct operation *operation)
{
    const struct pc_mca_datatype *datatype = pc_mca_get_datatype(call->target_datatype);

    if (OPAL_UNLIKELY(!datatype || !convert_buffer(&call->origin, &operation->origin) ||
                      !convert_buffer(&call->result, &operation->result)))
        return -ENOMEM;
    operation->target = (struct pc_osc_target){.rank = call->rank,
                                               .displacement = call->displacement,
                                               .count = (uint64_t)call->target_count,
                                               .layout = &datatype->layout};
    operation->is_accumulate = false;
    return call->op ? convert_op(call->op, datatype->element_type, operation) : 0;
}

[[nodiscard, gnu::always_inline]] static inline int
start_operation(MPI_Win win, const struct operation *operation, struct pc_osc_request *request)
{
    struct pc_osc_window *window = pc_mca_get_window(win)->protocol;
    const struct pc_osc_buffer *result = operation->result.layout ? &operation->result : nullptr;

    if (operation->is_accumulate)
        return pc_osc_accumulate(window, &operation->origin, result, &operation->target,
                                 operation->type, operation->reduction, request);
    return result ? pc_osc_get(window, result, &operation->target, request)
                  : pc_osc_put(window, &operation->origin, &operation->target, request);
}

static void on_blocking_request_complete(struct pc_osc_request *request, int status)
{
    /* Pairs with the load in run_operation(). */
    PC_STORE_RELEASE(PC_CONTAINER_OF(request, struct blocking_request, protocol)->status, status);
}

/* Starts `operation`, and waits until its buffers are no longer in use. */
[[nodiscard]] static int run_operation(MPI_Win win, const struct operation *operation)
{
    struct blocking_request request = {.protocol.on_complete = on_blocking_request_complete,
                                       .status = PENDING};
    int ret = start_operation(win, operation, &request.protocol);

    if (ret != 0)
        return ret;
    /* Pairs with the store in on_blocking_request_complete(). */
    while ((ret = PC_LOAD_ACQUIRE(request.status)) == PENDING)
        opal_progress();
    return ret;
}

/*
 * Performs `operation` on host copies of its buffers that are in device memory. The result buffer
 * is copied in too, because the operation may fill only part of it.
 */
[[nodiscard, gnu::cold]] static int run_on_host_copies(MPI_Win win, const struct call *call,
                                                       struct operation operation)
{
    void *origin_copy = nullptr, *result_copy = nullptr;
    int ret;

    if ((ret = pc_mca_stage_buffer(&call->origin, &operation.origin, &origin_copy)) == 0 &&
        (ret = pc_mca_stage_buffer(&call->result, &operation.result, &result_copy)) == 0 &&
        (ret = run_operation(win, &operation)) >= 0 && result_copy)
        ret = pc_mca_unpack_buffer(result_copy, &call->result);
    free(origin_copy);
    free(result_copy);
    return ret < 0 ? ret : PC_OSC_COMPLETE;
}

/* Starts an operation that has a buffer in device memory, with no copy if the adapter allows it. */
[[nodiscard, gnu::cold, gnu::noinline]] static int start_on_device(MPI_Win win, struct call call,
                                                                   struct pc_osc_request *request)
{
    struct operation operation;
    int ret = convert_call(&call, &operation);

    if (ret < 0)
        return ret;
    if (!operation.is_accumulate) {
        bool is_get = operation.result.layout != nullptr;

        ret = pc_osc_transfer_device_memory(pc_mca_get_window(win)->protocol, is_get,
                                            is_get ? &operation.result : &operation.origin,
                                            &operation.target, request);
        if (ret != -EMEDIUMTYPE)
            return ret;
    }
    return run_on_host_copies(win, &call, operation);
}

/*
 * Returns the result of the protocol's function. `request` may be nullptr. Each MPI call has an
 * inlined copy, without the tests for the buffers that it lacks, so `call` must not escape.
 */
[[nodiscard, gnu::always_inline]] static inline int start_call(MPI_Win win, const struct call *call,
                                                               struct pc_osc_request *request)
{
    struct operation operation;
    int ret = convert_call(call, &operation);

    if (OPAL_UNLIKELY(ret < 0))
        return ret;
    if (OPAL_UNLIKELY(pc_mca_is_device_buffer(&operation.origin) ||
                      pc_mca_is_device_buffer(&operation.result)))
        return start_on_device(win, *call, request);
    return start_operation(win, &operation, request);
}

static void on_request_complete(struct pc_osc_request *protocol_request, int status)
{
    struct request *request = PC_CONTAINER_OF(protocol_request, struct request, protocol);

    /* Open MPI would pass the error of a generalized request to MPI_COMM_WORLD's handler. */
    if (OPAL_UNLIKELY(status < 0 && status != -ECANCELED)) {
        request->handle->req_type = OMPI_REQUEST_WIN;
        request->handle->req_mpi_object.win = request->win;
        request->handle->req_status.MPI_ERROR = pc_mca_get_error_class(status);
    }
    (void)ompi_grequest_complete(request->handle);
    free(request);
}

[[nodiscard]] static int start_call_with_request(MPI_Win win, struct call call, MPI_Request *out)
{
    struct request *request = malloc(sizeof(*request));
    MPI_Request handle;

    if (!request ||
        ompi_grequest_start(nullptr, nullptr, nullptr, nullptr, &handle) != OMPI_SUCCESS) {
        free(request);
        return pincache_fail(-ENOMEM, "out of memory for a request");
    }
    *request =
        (struct request){.protocol.on_complete = on_request_complete, .handle = handle, .win = win};

    int ret = start_call(win, &call, &request->protocol);

    if (ret != 0)
        on_request_complete(&request->protocol, 0);
    if (ret < 0)
        (void)ompi_request_free(&handle);
    *out = handle;
    return ret;
}

/* Returns an MPI error code. `request` is nullptr for a call that has none. */
[[gnu::always_inline]] static inline int submit_call(MPI_Win win, const struct call *call,
                                                     MPI_Request *request)
{
    return pc_mca_convert_result(win, request ? start_call_with_request(win, *call, request)
                                              : start_call(win, call, nullptr));
}

[[gnu::always_inline]] static inline int start_rput(const void *origin, int origin_count,
                                                    MPI_Datatype origin_datatype, int rank,
                                                    ptrdiff_t displacement, int target_count,
                                                    MPI_Datatype target_datatype, MPI_Win win,
                                                    MPI_Request *request)
{
    const struct call call = {.origin = {(void *)origin, origin_count, origin_datatype},
                              .rank = rank,
                              .displacement = displacement,
                              .target_count = target_count,
                              .target_datatype = target_datatype};

    return submit_call(win, &call, request);
}

static int start_put(const void *origin, int origin_count, MPI_Datatype origin_datatype, int rank,
                     ptrdiff_t displacement, int target_count, MPI_Datatype target_datatype,
                     MPI_Win win)
{
    return start_rput(origin, origin_count, origin_datatype, rank, displacement, target_count,
                      target_datatype, win, nullptr);
}

[[gnu::always_inline]] static inline int start_rget(void *result, int result_count,
                                                    MPI_Datatype result_datatype, int rank,
                                                    ptrdiff_t displacement, int target_count,
                                                    MPI_Datatype target_datatype, MPI_Win win,
                                                    MPI_Request *request)
{
    const struct call call = {.result = {result, result_count, result_datatype},
                              .rank = rank,
                              .displacement = displacement,
                              .target_count = target_count,
                              .target_datatype = target_datatype};

    return submit_call(win, &call, request);
}

static int start_get(void *result, int result_count, MPI_Datatype result_datatype, int rank,
                     ptrdiff_t displacement, int target_count, MPI_Datatype target_datatype,
                     MPI_Win win)
{
    return start_rget(result, result_count, result_datatype, rank, displacement, target_count,
                      target_datatype, win, nullptr);
}

/* Implements every accumulate call. `result_datatype` is nullptr if the call fetches nothing. */
[[gnu::always_inline]] static inline int
start_rget_accumulate(const void *origin, int origin_count, MPI_Datatype origin_datatype,
                      void *result, int result_count, MPI_Datatype result_datatype, int rank,
                      ptrdiff_t displacement, int target_count, MPI_Datatype target_datatype,
                      MPI_Op op, MPI_Win win, MPI_Request *request)
{
    /* With MPI_NO_OP, the origin's arguments may have any value. */
    const struct call call = {
        .origin = {(void *)origin, origin_count, op == MPI_NO_OP ? nullptr : origin_datatype},
        .result = {result, result_count, result_datatype},
        .rank = rank,
        .displacement = displacement,
        .target_count = target_count,
        .target_datatype = target_datatype,
        .op = op};

    return submit_call(win, &call, request);
}

static int start_get_accumulate(const void *origin, int origin_count, MPI_Datatype origin_datatype,
                                void *result, int result_count, MPI_Datatype result_datatype,
                                int rank, ptrdiff_t displacement, int target_count,
                                MPI_Datatype target_datatype, MPI_Op op, MPI_Win win)
{
    return start_rget_accumulate(origin, origin_count, origin_datatype, result, result_count,
                                 result_datatype, rank, displacement, target_count, target_datatype,
                                 op, win, nullptr);
}

[[gnu::always_inline]] static inline int start_raccumulate(const void *origin, int origin_count,
                                                           MPI_Datatype origin_datatype, int rank,
                                                           ptrdiff_t displacement, int target_count,
                                                           MPI_Datatype target_datatype, MPI_Op op,
                                                           MPI_Win win, MPI_Request *request)
{
    return start_rget_accumulate(origin, origin_count, origin_datatype, nullptr, 0, nullptr, rank,
                                 displacement, target_count, target_datatype, op, win, request);
}

static int start_accumulate(const void *origin, int origin_count, MPI_Datatype origin_datatype,
                            int rank, ptrdiff_t displacement, int target_count,
                            MPI_Datatype target_datatype, MPI_Op op, MPI_Win win)
{
    return start_raccumulate(origin, origin_count, origin_datatype, rank, displacement,
                             target_count, target_datatype, op, win, nullptr);
}

static int start_fetch_and_op(const void *origin, void *result, MPI_Datatype datatype, int rank,
                              ptrdiff_t displacement, MPI_Op op, MPI_Win win)
{
    return start_get_accumulate(origin, 1, datatype, result, 1, datatype, rank, displacement, 1,
                                datatype, op, win);
}

/*
 * Performs a compare-and-swap on host copies of the three buffers that are in device memory. The
 * protocol has no request for it, so this waits for a fetch that is ordered after it.
 */
[[nodiscard, gnu::cold]] static int compare_and_swap_on_host(const void *origin,
                                                             const void *compare, void *result,
                                                             MPI_Datatype datatype, int rank,
                                                             ptrdiff_t displacement, MPI_Win win)
{
    const struct pc_osc_layout *layout = &pc_mca_get_datatype(datatype)->layout;
    struct {
        char bytes[MAX_SWAP_SIZE];
    } origin_copy, compare_copy, result_copy, fetched;
    const struct operation fetch = {
        .result = {.address = &fetched, .count = 1, .layout = layout},
        .target = {.rank = rank, .displacement = displacement, .count = 1, .layout = layout},
        .is_accumulate = true,
        .type = PC_OSC_UINT8,
        .reduction = PC_OSC_NO_OP};
    int ret;

    if ((ret = pc_mca_pack_buffer(&(struct pc_mca_buffer){(void *)origin, 1, datatype},
                                  &origin_copy)) < 0 ||
        (ret = pc_mca_pack_buffer(&(struct pc_mca_buffer){(void *)compare, 1, datatype},
                                  &compare_copy)) < 0 ||
        (ret =
             pc_osc_compare_and_swap(pc_mca_get_window(win)->protocol, &origin_copy, &compare_copy,
                                     &result_copy, layout->size, rank, displacement)) < 0 ||
        (ret = run_operation(win, &fetch)) < 0)
        return ret;
    return pc_mca_unpack_buffer(&result_copy, &(struct pc_mca_buffer){result, 1, datatype});
}

static int start_compare_and_swap(const void *origin, const void *compare, void *result,
                                  MPI_Datatype datatype, int rank, ptrdiff_t displacement,
                                  MPI_Win win)
{
    const struct pc_mca_datatype *entry = pc_mca_get_datatype(datatype);

    if (OPAL_UNLIKELY(!entry))
        return pc_mca_report_window_error(win, -ENOMEM);
    if (OPAL_UNLIKELY(entry->layout.size > MAX_SWAP_SIZE || entry->layout.lower_bound != 0 ||
                      (uint64_t)entry->layout.upper_bound != entry->layout.size))
        return MPI_ERR_TYPE;
    if (OPAL_UNLIKELY(pc_mca_is_device_memory(origin) || pc_mca_is_device_memory(compare) ||
                      pc_mca_is_device_memory(result)))
        return pc_mca_convert_result(
            win,
            compare_and_swap_on_host(origin, compare, result, datatype, rank, displacement, win));
    return pc_mca_convert_result(
        win, pc_osc_compare_and_swap(pc_mca_get_window(win)->protocol, origin, compare, result,
                                     entry->layout.size, rank, displacement));
}

void pc_mca_set_operation_functions(ompi_osc_base_module_t *module)
{
    module->osc_put = start_put;
    module->osc_rput = start_rput;
    module->osc_get = start_get;
    module->osc_rget = start_rget;
    module->osc_accumulate = start_accumulate;
    module->osc_raccumulate = start_raccumulate;
    module->osc_get_accumulate = start_get_accumulate;
    module->osc_rget_accumulate = start_rget_accumulate;
    module->osc_fetch_and_op = start_fetch_and_op;
    module->osc_compare_and_swap = start_compare_and_swap;
}
