#include "openmpi/btl/module.h"

#include <stdlib.h>

struct pc_mca_btl pc_mca_btl;

void pc_mca_close_btl(void)
{
    if (pc_mca_btl.library)
        pincache_btl_close(pc_mca_btl.library);
    free(pc_mca_btl.modules);
    pc_mca_btl = (struct pc_mca_btl){};
}

int pc_mca_finalize_module(mca_btl_base_module_t *)
{
    assert(pc_mca_btl.finalized_count < pc_mca_btl.module_count);
    if (++pc_mca_btl.finalized_count == pc_mca_btl.module_count)
        pc_mca_close_btl();
    return OPAL_SUCCESS;
}
