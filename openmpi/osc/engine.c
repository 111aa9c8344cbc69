#include "openmpi/osc/engine.h"

#include <pthread.h>
#include <string.h>

/* Open MPI's table of handlers ends before this tag, so none of its components can use it. */
static constexpr uint8_t MESSAGE_TAG = MCA_BTL_TAG_MAX;

/* The engine's callbacks are registered only while it is open, so they read it without the lock. */
static pthread_mutex_t engine_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pc_osc_engine *engine;

const struct pc_mca_btl_service *pc_mca_find_btl(void)
{
    mca_base_component_list_item_t *item;

    /* The list is not initialized until a PML or another osc component opens the framework. */
    if (!mca_base_framework_is_open(&opal_btl_base_framework))
        return nullptr;
    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "pincache") == 0) {
            const struct pc_mca_btl_component *btl = (const void *)item->cli_component;

            return btl->service.get_library() ? &btl->service : nullptr;
        }
    }
    return nullptr;
}

static void progress_openmpi(void)
{
    opal_progress();
}

static int progress_engine(void)
{
    return pc_osc_progress(engine);
}

static void on_peer_failure(uint64_t name, int error)
{
    pc_osc_fail_peer(engine, name, error);
}

static void open_engine(const struct pc_mca_btl_service *btl)
{
    const struct pc_osc_engine_config config = {
        .btl = btl->get_library(), .tag = MESSAGE_TAG, .make_progress = progress_openmpi};

    if (pc_osc_open_engine(&config, &engine) < 0)
        return;
    if (opal_progress_register(progress_engine) == OPAL_SUCCESS) {
        btl->set_failure_callback(on_peer_failure);
    } else {
        pc_osc_close_engine(engine);
        engine = nullptr;
    }
}

struct pc_osc_engine *pc_mca_get_engine(void)
{
    pthread_mutex_lock(&engine_mutex);
    if (!engine)
        open_engine(pc_mca_find_btl());

    struct pc_osc_engine *result = engine;

    pthread_mutex_unlock(&engine_mutex);
    return result;
}

void pc_mca_close_engine(void)
{
    if (!engine)
        return;
    pc_mca_find_btl()->set_failure_callback(nullptr);
    (void)opal_progress_unregister(progress_engine);
    pc_osc_close_engine(engine);
    engine = nullptr;
}
