#include "openmpi/osc/protocol/device_memory.h"

#include <errno.h>

int pc_osc_register_memory(struct pincache_btl_endpoint *endpoint, void *address, size_t length,
                           unsigned access, bool is_on_device,
                           struct pincache_btl_registration **out)
{
    struct pincache_btl_registration *registration;
    int ret = pincache_btl_register(pincache_btl_endpoint_module(endpoint), address, length, access,
                                    &registration);

    if (ret < 0)
        return ret;
    if (is_on_device && !registration->is_device_memory) {
        pincache_btl_deregister(registration);
        return -EMEDIUMTYPE;
    }
    *out = registration;
    return 0;
}

int pc_osc_copy_device_memory(const struct pc_osc_run *run, char *packed, bool is_write)
{
    for (uint64_t i = 0; i < run->count; i++, packed += run->length) {
        void *block = (void *)((uint64_t)run->offset + i * (uint64_t)run->stride);

        if (pincache_device_copy(is_write ? block : packed, is_write ? packed : block,
                                 run->length) < 0)
            return -ERANGE;
    }
    return 0;
}
