#include "openmpi/osc/device.h"

#include "openmpi/osc/datatype.h"

#include <errno.h>
#include <stdlib.h>

[[nodiscard]] static int convert_buffer(const struct pc_mca_buffer *buffer, void *packed,
                                        bool is_packing)
{
    size_t size = (size_t)buffer->count * pc_mca_get_datatype(buffer->datatype)->layout.size;
    opal_convertor_t *convertor = opal_convertor_create((int32_t)opal_local_arch, 0);
    struct iovec block = {.iov_base = packed, .iov_len = size};
    int ret = OPAL_ERR_OUT_OF_RESOURCE;

    if (convertor) {
        ret = (is_packing ? opal_convertor_prepare_for_send : opal_convertor_prepare_for_recv)(
            convertor, &buffer->datatype->super, buffer->count, buffer->address);
        if (ret == OPAL_SUCCESS)
            ret = (is_packing ? opal_convertor_pack : opal_convertor_unpack)(
                convertor, &block, &(uint32_t){1}, &(size_t){size});
        OBJ_RELEASE(convertor);
    }
    return ret >= 0 ? 0
                    : pincache_fail(-EIO,
                                    "copying %zu bytes of device memory at %p failed with OPAL "
                                    "error %d",
                                    size, buffer->address, ret);
}

int pc_mca_pack_buffer(const struct pc_mca_buffer *buffer, void *packed)
{
    return convert_buffer(buffer, packed, true);
}

int pc_mca_unpack_buffer(const void *packed, const struct pc_mca_buffer *buffer)
{
    return convert_buffer(buffer, (void *)packed, false);
}

int pc_mca_stage_buffer(const struct pc_mca_buffer *source, struct pc_osc_buffer *buffer,
                        void **copy)
{
    if (!pc_mca_is_device_buffer(buffer))
        return 0;

    size_t size = buffer->count * buffer->layout->size;

    if (!(*copy = malloc(size)))
        return pincache_fail(-ENOMEM, "out of memory for a copy of %zu bytes of device memory",
                             size);
    *buffer = (struct pc_osc_buffer){
        .address = *copy, .count = size, .layout = &pc_mca_get_datatype(MPI_BYTE)->layout};
    return pc_mca_pack_buffer(source, *copy);
}
