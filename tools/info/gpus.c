/* The section that says whether an adapter can access each GPU's memory directly. */
#include "tools/info/sections.h"

#include <pincache/device.h>

static constexpr char COPY_REMEDY[] = "Its buffers are copied through the driver.";

void show_gpus(void)
{
    int index = 0;

    begin_section("gpus", "GPUs");
    for (int methods; (methods = pincache_device_probe(index)) >= 0; index++) {
        const char *name = format_text("device %d", index);

        if (!methods)
            print_entry(
                add_remedy(make_entry(STATUS_WARNING, name, pincache_last_error()), COPY_REMEDY));
        else
            print_entry(
                make_entry(STATUS_OK, name,
                           format_text("GPU-direct by %s, with an RDMA adapter that supports it",
                                       methods == PINCACHE_DEVICE_DMABUF ? "dma-buf"
                                       : methods == PINCACHE_DEVICE_PEER_MEMORY
                                           ? "nvidia-peermem"
                                           : "dma-buf or nvidia-peermem")));
    }
    if (index == 0)
        print_entry(make_entry(STATUS_UNUSED, "GPU-direct", pincache_last_error()));
}
