#include "btl/module_state.h"

static void add_counter(struct pincache_record *record, const char *count_key,
                        const char *bytes_key, const struct pc_traffic_counter *counter)
{
    pincache_record_add_number(record, count_key, PC_LOAD_RELAXED(counter->count));
    if (bytes_key)
        pincache_record_add_number(record, bytes_key, PC_LOAD_RELAXED(counter->bytes));
}

bool pc_module_extend_record(void *context, struct pincache_record *record)
{
    const struct pc_module_state *state = ((const struct pincache_btl_module *)context)->state;
    const struct pc_module_statistics *statistics = &state->statistics;
    const struct pincache_config *host_config = &state->btl->cache_config;

    /* A module that is removed while the BTL opens has failed to start, and has no statistics. */
    if (!PC_LOAD_RELAXED(state->btl->is_open))
        return false;
    pincache_record_add_number(record, "peers", PC_LOAD_RELAXED(statistics->peer_count));
    add_counter(record, "sends", "send_bytes", &statistics->operations[PC_OP_SEND]);
    add_counter(record, "puts", "put_bytes", &statistics->operations[PC_OP_PUT]);
    add_counter(record, "gets", "get_bytes", &statistics->operations[PC_OP_GET]);
    add_counter(record, "atomics", nullptr, &statistics->operations[PC_OP_ATOMIC]);
    add_counter(record, "copy_fallbacks", "copy_fallback_bytes", &statistics->copy_fallbacks);
    pincache_record_add_settings(record, PINCACHE_SCOPE_BTL, &state->btl->config);

    /* The host's values describe the process, so only one record has them. */
    return state->index > 0 || !host_config->extend_record ||
           host_config->extend_record(host_config->record_context, record);
}
