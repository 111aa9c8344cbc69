/* The part of opening a BTL that `defer_start` postpones. */
#include "btl/module_state.h"
#include "util/atomic.h"
#include "util/cancellation.h"

static int start_btl(struct pincache_btl *btl)
{
    PC_DISABLE_CANCELLATION();
    /* A fallback module that needs no pinning opens its cache when it is first used. */
    for (unsigned i = 0; i < btl->module_count; i++) {
        struct pincache_btl_module *module = btl->modules[i];
        int ret =
            i == 0 || module->transport->memory.requires_pinning ? pc_module_open_cache(module) : 0;

        if (ret < 0)
            return ret;
    }
    return pc_progress_thread_start(&btl->progress_thread);
}

int pincache_btl_start(struct pincache_btl *btl)
{
    /* Pairs with the store below, so that the caller sees the open caches. */
    if (PC_LOAD_ACQUIRE(btl->is_started))
        return 0;
    pthread_mutex_lock(&btl->start_mutex);

    int ret = btl->is_started ? 0 : start_btl(btl);

    if (ret == 0)
        PC_STORE_RELEASE(btl->is_started, true); /* pairs with the load above */
    pthread_mutex_unlock(&btl->start_mutex);
    return ret;
}
