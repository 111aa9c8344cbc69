#include "btl/module_state.h"

void pc_module_acquire_lock(struct pincache_btl_module *module) PC_NO_LOCK_ANALYSIS
{
    struct pc_module_state *state = module->state;

    if (pthread_mutex_trylock(&state->mutex) == 0)
        return;
    atomic_fetch_add_explicit(&state->lock_waiter_count, 1, memory_order_relaxed);
    pthread_mutex_lock(&state->mutex);
    atomic_fetch_sub_explicit(&state->lock_waiter_count, 1, memory_order_relaxed);
}

bool pc_module_try_lock(struct pincache_btl_module *module) PC_NO_LOCK_ANALYSIS
{
    return !atomic_load_explicit(&module->state->lock_waiter_count, memory_order_relaxed) &&
           pthread_mutex_trylock(&module->state->mutex) == 0;
}

void pc_module_release_lock(struct pincache_btl_module *module) PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_unlock(&module->state->mutex);
}
