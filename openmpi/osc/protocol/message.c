#include "openmpi/osc/protocol/message.h"

#include <string.h>

struct pc_osc_header pc_osc_make_header(const struct pc_osc_window *window, int rank,
                                        enum pc_osc_message_kind kind)
{
    return (struct pc_osc_header){.window_id = window->peers[rank].window_id,
                                  .sender_window_id = window->id,
                                  .receiver_rank = (uint32_t)rank,
                                  .sender_rank = (uint32_t)window->config.rank,
                                  .kind = kind};
}

static void on_message_sent(struct pincache_btl_message *message, int)
{
    pincache_btl_free(message);
}

int pc_osc_send_message(struct pc_osc_engine *engine, struct pincache_btl_endpoint *endpoint,
                        struct pincache_btl_message *message)
{
    if (message->payload_length)
        message->done = on_message_sent;

    int ret = pincache_btl_send(endpoint, engine->config.tag, message);

    if (ret != 0)
        pincache_btl_free(message);
    return ret < 0 ? ret : 0;
}

int pc_osc_send_header(struct pc_osc_engine *engine, struct pincache_btl_endpoint *endpoint,
                       const struct pc_osc_header *header)
{
    struct pincache_btl_message *message;
    int ret = pincache_btl_alloc(pincache_btl_endpoint_module(endpoint), sizeof(*header), &message);

    if (ret < 0)
        return ret;
    memcpy(message->data, header, sizeof(*header));
    return pc_osc_send_message(engine, endpoint, message);
}
