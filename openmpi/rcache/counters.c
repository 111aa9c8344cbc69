#include "openmpi/rcache/counters.h"

#include <pthread.h>

/*
 * Guards `sources` and `closed_cache_stats`: a tool may read a variable on any thread while a BTL
 * creates or destroys its rcache module. Lock order: this mutex, then the cache's locks.
 */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pc_mca_counter_source) sources;
static struct pincache_stats closed_cache_stats;

static int read_counter(const mca_base_pvar_t *variable, void *value, void *)
{
    const struct pincache_counter *counter = variable->ctx;
    unsigned long long *sum = value;
    struct pc_mca_counter_source *source;
    struct pincache_stats stats;

    pthread_mutex_lock(&mutex);
    *sum = pincache_counter_value(counter, &closed_cache_stats);
    LIST_FOREACH (source, &sources, link) {
        if (pincache_get_stats(source->cache, &stats) == 0)
            *sum += pincache_counter_value(counter, &stats);
    }
    pthread_mutex_unlock(&mutex);
    return OPAL_SUCCESS;
}

void pc_mca_register_counters(const mca_base_component_t *component)
{
    /*
     * A peak has class SIZE. For class HIGHWATERMARK, Open MPI would compute the maximum itself,
     * from only the values that the tool happened to read.
     */
    static constexpr int classes[] = {[PINCACHE_COUNTER_TOTAL] = MCA_BASE_PVAR_CLASS_COUNTER,
                                      [PINCACHE_COUNTER_LEVEL] = MCA_BASE_PVAR_CLASS_LEVEL,
                                      [PINCACHE_COUNTER_PEAK] = MCA_BASE_PVAR_CLASS_SIZE};
    const struct pincache_counter *counter;

    for (size_t i = 0; (counter = pincache_counter_at(i)); i++)
        (void)mca_base_component_pvar_register(
            component, counter->name, counter->help, OPAL_INFO_LVL_3, classes[counter->kind],
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, nullptr, MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_counter, nullptr,
            nullptr, (void *)counter);
}

void pc_mca_add_counter_source(struct pc_mca_counter_source *source)
{
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&sources, source, link);
    pthread_mutex_unlock(&mutex);
}

void pc_mca_remove_counter_source(struct pc_mca_counter_source *source)
{
    const struct pincache_counter *counter;
    struct pincache_stats stats = {};

    pthread_mutex_lock(&mutex);
    LIST_REMOVE(source, link);
    (void)pincache_get_stats(source->cache, &stats);
    for (size_t i = 0; (counter = pincache_counter_at(i)); i++) {
        if (counter->kind != PINCACHE_COUNTER_LEVEL)
            *(uint64_t *)((char *)&closed_cache_stats + counter->offset) +=
                pincache_counter_value(counter, &stats);
    }
    pthread_mutex_unlock(&mutex);
}
