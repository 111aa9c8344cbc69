#include "openmpi/btl/send.h"

#include "openmpi/btl/errors.h"
#include "util/compiler.h"

#include <errno.h>
#include <sys/param.h>

/* The largest payload that is copied even while the endpoint has a backlog. */
static constexpr size_t MAX_BACKLOG_COPY_SIZE = 256;

/* btl_send's result if the message has been sent and the caller need not wait for des_cbfunc. */
static constexpr int SEND_COMPLETE = 1;

static struct pincache_btl_message *get_message(mca_btl_base_descriptor_t *descriptor)
{
    return PC_CONTAINER_OF(descriptor, struct pincache_btl_message, room);
}

static mca_btl_base_descriptor_t *allocate_descriptor(mca_btl_base_module_t *btl,
                                                      struct mca_btl_base_endpoint_t *,
                                                      uint8_t /* order */, size_t size,
                                                      uint32_t flags)
{
    struct pincache_btl_message *message;

    if (OPAL_UNLIKELY(pincache_btl_alloc(pc_mca_get_module(btl)->library_module, size, &message) <
                      0))
        return nullptr;

    struct pc_mca_descriptor *descriptor = (struct pc_mca_descriptor *)message->room;

    descriptor->segments[0] =
        (mca_btl_base_segment_t){.seg_addr.pval = message->data, .seg_len = size};
    descriptor->super.des_segments = descriptor->segments;
    descriptor->super.des_segment_count = 1;
    descriptor->super.des_cbfunc = nullptr;
    descriptor->super.des_flags = flags;
    descriptor->super.order = MCA_BTL_NO_ORDER;
    return &descriptor->super;
}

static int free_descriptor(mca_btl_base_module_t *, mca_btl_base_descriptor_t *descriptor)
{
    pincache_btl_free(get_message(descriptor));
    return OPAL_SUCCESS;
}

/*
 * Copying a payload lets the MPI send complete immediately. If the endpoint has a backlog, copies
 * would accumulate without bound, so the payload is sent in place and the sender waits.
 */
static bool should_copy_payload(mca_btl_base_module_t *btl,
                                struct mca_btl_base_endpoint_t *endpoint, size_t size)
{
    size_t limit = pc_mca_get_module(btl)->copy_limit;

    return limit == SIZE_MAX ||
           (size <= limit &&
            (size <= MAX_BACKLOG_COPY_SIZE || pincache_btl_ready(pc_mca_get_endpoint(endpoint))));
}

/*
 * btl_prepare_src: returns a descriptor with `header_size` bytes for the caller's header, followed
 * by up to *size bytes from `convertor`. Sets *size to the number of bytes taken.
 */
static mca_btl_base_descriptor_t *prepare_descriptor(mca_btl_base_module_t *btl,
                                                     struct mca_btl_base_endpoint_t *endpoint,
                                                     opal_convertor_t *convertor, uint8_t order,
                                                     size_t header_size, size_t *size,
                                                     uint32_t flags)
{
    *size = MIN(*size, MAX(btl->btl_max_send_size, btl->btl_eager_limit) - header_size);

    bool is_copied = should_copy_payload(btl, endpoint, *size) || pc_mca_needs_packing(convertor);
    mca_btl_base_descriptor_t *descriptor =
        allocate_descriptor(btl, endpoint, order, header_size + (is_copied ? *size : 0), flags);

    if (OPAL_UNLIKELY(!descriptor) || *size == 0)
        return descriptor;

    /* With a null iov_base, the convertor copies nothing and stores the user buffer's address. */
    mca_btl_base_segment_t *segments = descriptor->des_segments;
    struct iovec payload = {.iov_base = is_copied ? (char *)segments[0].seg_addr.pval + header_size
                                                  : nullptr,
                            .iov_len = *size};

    if (opal_convertor_pack(convertor, &payload, &(uint32_t){1}, size) < 0)
        *size = 0;
    if (is_copied) {
        segments[0].seg_len = header_size + *size;
    } else {
        segments[1] = (mca_btl_base_segment_t){.seg_addr.pval = payload.iov_base, .seg_len = *size};
        descriptor->des_segment_count = 2;
    }
    return descriptor;
}

/* `status` is an OPAL error code. */
static void complete_send(struct pincache_btl_message *message, bool needs_callback, int status)
{
    struct pc_mca_descriptor *descriptor = (struct pc_mca_descriptor *)message->room;
    /* Read the flag first: if it is clear, the callback may free the descriptor. */
    bool is_owned_by_btl = descriptor->super.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;

    if (needs_callback && descriptor->super.des_cbfunc)
        descriptor->super.des_cbfunc(&descriptor->module->super, descriptor->endpoint,
                                     &descriptor->super, status);
    if (is_owned_by_btl)
        pincache_btl_free(message);
}

static int convert_send_error(int error)
{
    pc_mca_wait_for_runtime_abort(error);
    return OPAL_ERR_UNREACH;
}

/*
 * The endpoint's error callback may still be queued in the library. Progress runs it, so that the
 * cause is printed before ob1 aborts the job for the rejected send.
 */
static int handle_rejected_send(int error)
{
    pincache_btl_progress(pc_mca_btl.library);
    return convert_send_error(error);
}

static void on_send_complete(struct pincache_btl_message *message, int status)
{
    complete_send(message, true, status < 0 ? convert_send_error(status) : OPAL_SUCCESS);
}

static int send_descriptor(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                           mca_btl_base_descriptor_t *base, mca_btl_base_tag_t tag)
{
    struct pc_mca_descriptor *descriptor = (struct pc_mca_descriptor *)base;
    struct pincache_btl_message *message = get_message(base);
    bool needs_callback = base->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK;

    message->length = descriptor->segments[0].seg_len;
    if (base->des_segment_count > 1) {
        message->payload = descriptor->segments[1].seg_addr.pval;
        message->payload_length = descriptor->segments[1].seg_len;
    } else if ((base->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) && !needs_callback &&
               pincache_btl_ready(pc_mca_get_endpoint(endpoint))) {
        /* Without `done`, the library frees the message and may coalesce it with later ones. */
        message->done = nullptr;

        int ret = pincache_btl_send(pc_mca_get_endpoint(endpoint), tag, message);

        return ret < 0 ? handle_rejected_send(ret) : SEND_COMPLETE;
    }

    descriptor->module = pc_mca_get_module(btl);
    descriptor->endpoint = endpoint;
    message->done = on_send_complete;

    int ret = pincache_btl_send(pc_mca_get_endpoint(endpoint), tag, message);

    if (ret == SEND_COMPLETE)
        complete_send(message, needs_callback, OPAL_SUCCESS);
    return ret < 0 ? handle_rejected_send(ret) : ret;
}

/*
 * btl_sendi. On failure it must not advance `convertor`, so it leaves non-contiguous data to the
 * caller, which packs it into the descriptor returned in *out.
 */
static int send_immediately(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                            opal_convertor_t *convertor, void *header, size_t header_size,
                            size_t payload_size, uint8_t order, uint32_t flags,
                            mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **out)
{
    /* If payload_size is 0, `convertor` may be null or uninitialized. */
    if (payload_size == 0 || !pc_mca_needs_packing(convertor)) {
        void *payload = nullptr;

        if (payload_size)
            opal_convertor_get_current_pointer(convertor, &payload);
        if (OPAL_LIKELY(pincache_btl_send_now(pc_mca_get_endpoint(endpoint), tag, header,
                                              header_size, payload, payload_size) == 0))
            return OPAL_SUCCESS;
    }
    if (out)
        *out = allocate_descriptor(btl, endpoint, order, header_size + payload_size, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}

void pc_mca_receive_message(void *, struct pincache_btl_endpoint *sender, uint8_t tag, void *data,
                            size_t length)
{
    if (OPAL_LIKELY(tag < MCA_BTL_TAG_MAX && mca_btl_base_active_message_trigger[tag].cbfunc)) {
        pc_mca_invoke_handler(&mca_btl_base_active_message_trigger[tag],
                              &pc_mca_find_module(sender)->super,
                              (struct mca_btl_base_endpoint_t *)sender, tag,
                              &(mca_btl_base_segment_t){.seg_addr.pval = data, .seg_len = length});
    } else {
        int error = pincache_fail(-EPROTO,
                                  "received a message with tag %u, for which Open MPI has no "
                                  "handler. Check that all ranks use the same PML",
                                  tag);

        pc_mca_report_fatal_error(sender, error, pincache_last_error());
    }
}

void pc_mca_set_send_functions(mca_btl_base_module_t *btl)
{
    btl->btl_alloc = allocate_descriptor;
    btl->btl_free = free_descriptor;
    btl->btl_prepare_src = prepare_descriptor;
    btl->btl_send = send_descriptor;
    btl->btl_sendi = send_immediately;
}
