#include "openmpi/osc/protocol/engine.h"

#include "openmpi/osc/protocol/channel.h"
#include "openmpi/osc/protocol/message.h"
#include "openmpi/osc/protocol/serve.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A wait does each of these once in so many polls. */
constexpr unsigned APPLICATION_PROGRESS_INTERVAL = 4;
constexpr unsigned YIELD_INTERVAL = 32;
constexpr unsigned LIVENESS_CHECK_INTERVAL = 1 << 14;

/* It is prime, so that a loop of several calls does not always poll while it holds a lock. */
constexpr unsigned OCCASIONAL_POLL_INTERVAL = 31;

constexpr uint32_t MIN_WINDOW_CAPACITY = 16;

int pc_osc_add_window(struct pc_osc_window *window)
{
    struct pc_osc_engine *engine = window->engine;
    uint32_t index = 0;

    while (index < engine->window_capacity && engine->windows[index])
        index++;
    if (index == engine->window_capacity) {
        uint32_t capacity = MAX(2 * index, MIN_WINDOW_CAPACITY);
        struct pc_osc_window **windows = reallocarray(engine->windows, capacity, sizeof(*windows));

        if (!windows)
            return pincache_fail(-ENOMEM, "out of memory for a table of %u windows", capacity);
        memset(windows + index, 0, (capacity - index) * sizeof(*windows));
        engine->windows = windows;
        engine->window_capacity = capacity;
    }
    engine->windows[index] = window;
    window->id = (uint64_t)++engine->last_window_serial << 32 | index;
    return 0;
}

static struct pc_osc_window *find_window(const struct pc_osc_engine *engine,
                                         uint64_t id) PC_OSC_LOCKED
{
    uint32_t index = (uint32_t)id;
    struct pc_osc_window *window =
        index < engine->window_capacity ? engine->windows[index] : nullptr;

    return window && window->id == id ? window : nullptr;
}

void pc_osc_remove_window(struct pc_osc_window *window)
{
    if (find_window(window->engine, window->id) == window)
        window->engine->windows[(uint32_t)window->id] = nullptr;
}

static int receive_signal(struct pc_osc_window *window, const struct pc_osc_header *header)
{
    if (header->flags == PC_OSC_SIGNAL_POST || header->flags == PC_OSC_SIGNAL_FAILURE)
        pc_osc_raise_signal(window->control, header->flags, header->sender_rank);
    else if (header->flags == PC_OSC_SIGNAL_BARRIER && header->argument < PC_OSC_MAX_BARRIER_ROUNDS)
        pc_osc_raise_signal(window->control, PC_OSC_SIGNAL_BARRIER, header->argument);
    else
        return -EPROTO;
    return 0;
}

static int dispatch_message(struct pc_osc_engine *engine, struct pincache_btl_endpoint *from,
                            const struct pc_osc_header *header, size_t length) PC_OSC_LOCKED
{
    struct pc_osc_window *window = find_window(engine, header->window_id);
    const char *data = (const char *)(header + 1);

    if (!window || header->sender_rank >= (uint32_t)window->config.rank_count ||
        window->peers[header->sender_rank].name != pincache_btl_endpoint_name(from))
        return -ECONNRESET;
    if (header->kind == PC_OSC_MESSAGE_BATCH)
        return window->error ?: pc_osc_serve_batch(window, from, header, data, length);
    if (header->kind == PC_OSC_MESSAGE_SIGNAL)
        return receive_signal(window, header);
    if (window->peers[header->sender_rank].channel)
        pc_osc_receive_response(window->peers[header->sender_rank].channel, header, data, length);
    return 0;
}

/* Fails the sender's window, so that it does not wait for a reply that will never come. */
static void reject_batch(struct pc_osc_engine *engine, struct pincache_btl_endpoint *from,
                         const struct pc_osc_header *batch, int error)
{
    struct pc_osc_header header = {.window_id = batch->sender_window_id,
                                   .sender_rank = batch->receiver_rank,
                                   .kind = PC_OSC_MESSAGE_ERROR,
                                   .status = (int16_t)error};

    if (pc_osc_send_header(engine, from, &header) == -ENOMEM)
        pincache_warn("out of memory for the response to a one-sided operation");
}

static void on_message(void *context, struct pincache_btl_endpoint *from, uint8_t, void *data,
                       size_t length)
{
    struct pc_osc_engine *engine = context;
    const struct pc_osc_header *header = data;

    if (length < sizeof(*header))
        return;
    pc_osc_lock_engine(engine);

    int ret = dispatch_message(engine, from, header, length - sizeof(*header));

    if (ret < 0 && header->kind == PC_OSC_MESSAGE_BATCH)
        reject_batch(engine, from, header, ret);
    pc_osc_unlock_engine(engine);
}

int pc_osc_open_engine(const struct pc_osc_engine_config *config, struct pc_osc_engine **out)
{
    struct pc_osc_engine *engine = malloc(sizeof(*engine));

    if (!engine)
        return pincache_fail(-ENOMEM, "out of memory for the one-sided engine");
    *engine = (struct pc_osc_engine){.mutex = PTHREAD_MUTEX_INITIALIZER, .config = *config};
    STAILQ_INIT(&engine->completed_requests);
    STAILQ_INIT(&engine->free_batches);
    pincache_btl_set_handler(config->btl, config->tag, on_message, engine);
    *out = engine;
    return 0;
}

void pc_osc_close_engine(struct pc_osc_engine *engine)
{
    pincache_btl_set_handler(engine->config.btl, engine->config.tag, nullptr, nullptr);
    pc_osc_free_batches(engine);
    pthread_mutex_destroy(&engine->mutex);
    free(engine->last_locks);
    free(engine->windows);
    free(engine);
}

int pc_osc_progress(struct pc_osc_engine *engine)
{
    int callback_count = 0;

    if (!atomic_load_explicit(&engine->has_work, memory_order_relaxed))
        return 0;
    pc_osc_lock_engine(engine);
    pc_osc_progress_channels(engine);
    for (struct pc_osc_request *request; (request = STAILQ_FIRST(&engine->completed_requests));) {
        STAILQ_REMOVE_HEAD(&engine->completed_requests, queue_entry);
        pc_osc_unlock_engine(engine);
        request->on_complete(request, request->status);
        callback_count++;
        pc_osc_lock_engine(engine);
    }
    atomic_store_explicit(&engine->has_work, !LIST_EMPTY(&engine->active_channels),
                          memory_order_relaxed);
    pc_osc_unlock_engine(engine);
    return callback_count;
}

void pc_osc_fail_peer(struct pc_osc_engine *engine, uint64_t name, int error)
{
    pc_osc_lock_engine(engine);
    for (uint32_t index = 0; index < engine->window_capacity; index++) {
        struct pc_osc_window *window = engine->windows[index];

        for (int rank = 0; window && rank < window->config.rank_count; rank++)
            if (window->peers[rank].name == name)
                pc_osc_fail_window(window, error);
    }
    pc_osc_unlock_engine(engine);
}

int pc_osc_check_window(const struct pc_osc_window *window)
{
    if (!window->error)
        return 0;
    return pincache_fail(window->error,
                         "the window has failed (%s), probably because one of its %d processes "
                         "has terminated or is unreachable; look for an earlier error",
                         strerror(-window->error), window->config.rank_count);
}

static void poll_engine(struct pc_osc_engine *engine, unsigned poll_count)
    PC_EXCLUDES(pc_osc_engine_lock)
{
    if (pc_osc_progress(engine) + pincache_btl_progress(engine->config.btl) > 0)
        return;
    if (poll_count % APPLICATION_PROGRESS_INTERVAL == 0 && engine->config.make_progress)
        engine->config.make_progress();
    if (poll_count % YIELD_INTERVAL == 0)
        sched_yield(); /* the peer may need this processor */
}

/* The BTL cannot report the loss of a member that has only ever used shared memory. */
static void check_local_peers(struct pc_osc_window *window) PC_OSC_LOCKED
{
    for (int rank = 0; rank < window->config.rank_count; rank++)
        if (window->peers[rank].pid && kill(window->peers[rank].pid, 0) < 0 && errno == ESRCH &&
            !atomic_load_explicit(&window->peers[rank].control->has_left, memory_order_relaxed))
            pc_osc_fail_window(window, -ECONNRESET);
}

int pc_osc_poll_window(struct pc_osc_window *window, unsigned *poll_count)
{
    pc_osc_unlock_engine(window->engine);
    poll_engine(window->engine, ++*poll_count);
    pc_osc_lock_engine(window->engine);
    if (*poll_count % LIVENESS_CHECK_INTERVAL == 0)
        check_local_peers(window);
    if (pc_osc_consume_signal(window->control, PC_OSC_SIGNAL_FAILURE, 0))
        pc_osc_fail_window(window, -ECONNRESET);
    return pc_osc_check_window(window);
}

void pc_osc_poll_occasionally(struct pc_osc_engine *engine)
{
    /* An increment that a race loses only delays a poll. */
    unsigned count = atomic_load_explicit(&engine->call_count, memory_order_relaxed) + 1;

    atomic_store_explicit(&engine->call_count, count, memory_order_relaxed);
    if (count % OCCASIONAL_POLL_INTERVAL == 0)
        poll_engine(engine, count / OCCASIONAL_POLL_INTERVAL);
}

int pc_osc_connect_peer(struct pc_osc_window *window, int rank)
{
    struct pc_osc_peer *peer = &window->peers[rank];
    struct pincache_btl_endpoint *endpoint;

    if (peer->channel)
        return 0;
    pc_osc_unlock_engine(window->engine);

    int ret = window->config.get_endpoint(window->config.context, rank, peer->name, &endpoint);

    pc_osc_lock_engine(window->engine);
    return ret < 0 || peer->channel ? ret : pc_osc_create_channel(window, rank, endpoint);
}
