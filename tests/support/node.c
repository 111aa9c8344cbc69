#include "tests/support/node.h"

#include <fnmatch.h>
#include <sched.h>
#include <stdio.h>

constexpr size_t MAX_NODES = 64;

static struct node *nodes[MAX_NODES];

void check_timeout(double start_time, const char *condition, const char *file, int line)
{
    const char *error_text = "none";

    if (get_time_seconds() - start_time < TIMEOUT_SECONDS)
        return;
    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i] && nodes[i]->error_count)
            error_text = nodes[i]->error_text;
    ck_abort_msg("%s:%d: timed out waiting for %s (error: %s)", file, line, condition, error_text);
}

TCase *add_node_case(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);

    tcase_set_timeout(tcase, 2 * TIMEOUT_SECONDS);
    suite_add_tcase(suite, tcase);
    return tcase;
}

struct pincache_btl_config get_test_config(void)
{
    struct pincache_btl_config config;

    ASSERT_SUCCESS(pincache_btl_config_init(&config));
    if (config.transport == PINCACHE_TRANSPORT_AUTO)
        config.transport = PINCACHE_TRANSPORT_TCP;
    strcpy(config.tcp_include, "lo");
    return config;
}

bool is_verbs_selected(void)
{
    return get_test_config().transport == PINCACHE_TRANSPORT_VERBS;
}

static uint8_t get_pattern_byte(size_t offset, uint32_t seed)
{
    return (uint8_t)(((uint32_t)offset * 2654435761U + seed * 40503U) >> 11);
}

void fill_pattern(void *data, size_t length, uint32_t seed)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)data)[i] = get_pattern_byte(i, seed);
}

bool matches_pattern(const void *data, size_t length, uint32_t seed)
{
    uint8_t difference = 0;

    for (size_t i = 0; i < length; i++)
        difference |= ((const uint8_t *)data)[i] ^ get_pattern_byte(i, seed);
    return difference == 0;
}

/* The contents of a numbered message depend on both values, so that a wrong one is detected. */
static uint32_t get_message_seed(uint32_t number, size_t length)
{
    return number + (uint32_t)length * 7919;
}

/* It avoids ck_assert(), which writes to a file even when it passes. */
static void on_receive(void *context, struct pincache_btl_endpoint *from, uint8_t tag, void *data,
                       size_t length)
{
    struct node *node = context;
    unsigned stream = tag - FIRST_STREAM_TAG;

    if ((uintptr_t)data % 8 ||
        length > pincache_btl_attributes(pincache_btl_endpoint_module(from))->max_message)
        ck_abort_msg("the message of %zu bytes at %p is misaligned or too long", length, data);
    if (stream < MAX_STREAMS) {
        uint32_t number = node->received_counts[stream]++;

        if (!node->skip_payload_check &&
            !matches_pattern(data, length, get_message_seed(number, length)))
            ck_abort_msg("message %u of stream %u (%zu bytes) is corrupt or out of order", number,
                         stream, length);
    } else if (node->on_message) {
        node->on_message(node, from, tag, data, length);
    }
    node->last_sender = from;
    node->received_count++;
}

static void on_error(void *context, struct pincache_btl_endpoint *, int error, const char *text)
{
    struct node *node = context;

    node->error = error;
    snprintf(node->error_text, sizeof(node->error_text), "%s", text);
    node->error_count++;
}

static int create_node(struct pincache_btl_host host, const struct pincache_btl_config *config,
                       struct node **out)
{
    struct node *node = calloc(1, sizeof(*node));

    host.receive = on_receive;
    host.error = on_error;
    host.context = node;
    host.message_room = sizeof(uint64_t);

    int ret = pincache_btl_open(&host, config, &node->btl);
    size_t index = 0;

    if (ret < 0) {
        free(node);
        return ret;
    }
    node->name = host.name;
    node->module = pincache_btl_module_at(node->btl, 0);
    while (nodes[index])
        if (++index == MAX_NODES)
            ck_abort_msg("more than %zu nodes are open", MAX_NODES);
    *out = nodes[index] = node;
    return 0;
}

int try_open_node(uint64_t name, const struct pincache_btl_config *config, struct node **out)
{
    return create_node((struct pincache_btl_host){.name = name}, config, out);
}

struct node *open_node_with_host(struct pincache_btl_host host)
{
    struct pincache_btl_config config = get_test_config();
    struct node *node = nullptr;

    ASSERT_SUCCESS(create_node(host, &config, &node));
    return node;
}

struct node *open_node_with_config(uint64_t name, const struct pincache_btl_config *config)
{
    struct node *node = nullptr;

    ASSERT_SUCCESS(try_open_node(name, config, &node));
    return node;
}

struct node *open_node(uint64_t name)
{
    struct pincache_btl_config config = get_test_config();

    return open_node_with_config(name, &config);
}

void close_node(struct node *node)
{
    if (node->error_count)
        ck_abort_msg("unexpected error: %s", node->error_text);
    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i] == node)
            nodes[i] = nullptr;
    pincache_btl_close(node->btl);
    free(node);
}

struct pincache_btl_endpoint *add_peer(struct node *node, const struct node *peer)
{
    struct pincache_btl_endpoint *endpoint = nullptr;
    size_t size;
    const void *modex = pincache_btl_modex(peer->btl, &size);

    ASSERT_SUCCESS(pincache_btl_add_peer(node->btl, peer->name, modex, size, &endpoint));
    return endpoint;
}

struct pincache_btl_endpoint *connect_nodes(struct node *node, struct node *peer)
{
    struct pincache_btl_endpoint *endpoint = add_peer(node, peer);
    size_t initial_count = peer->received_count;

    WAIT_UNTIL(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0) == 0);
    WAIT_UNTIL(peer->received_count > initial_count);
    peer->received_count = initial_count;
    return endpoint;
}

void progress_node(struct node *node)
{
    if (pincache_btl_progress(node->btl) == 0)
        sched_yield();
}

void progress_all_nodes(void)
{
    int callback_count = 0;

    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i] && !nodes[i]->progress_disabled)
            callback_count += pincache_btl_progress(nodes[i]->btl);
    if (callback_count == 0)
        sched_yield();
}

void progress_for_seconds(double seconds)
{
    for (double end_time = get_time_seconds() + seconds; get_time_seconds() < end_time;)
        progress_all_nodes();
}

void expect_error(struct node *node, int error, const char *pattern)
{
    WAIT_UNTIL(node->error_count);
    ck_assert_msg(node->error == error && fnmatch(pattern, node->error_text, 0) == 0,
                  "expected error %d matching \"%s\", got %d: %s", error, pattern, node->error,
                  node->error_text);
    node->error = 0;
    node->error_count = 0;
}

void send_numbered_message(struct pincache_btl_endpoint *to, uint32_t stream, uint32_t number,
                           size_t length)
{
    struct pincache_btl_message *message;

    WAIT_UNTIL(pincache_btl_alloc(pincache_btl_endpoint_module(to), length, &message) == 0);
    fill_pattern(message->data, length, get_message_seed(number, length));
    ASSERT_SUCCESS(pincache_btl_send(to, FIRST_STREAM_TAG + stream, message));
}

void send_next_message(struct node *from, struct pincache_btl_endpoint *to, size_t length)
{
    send_numbered_message(to, from->name, from->sent_counts[pincache_btl_endpoint_name(to)]++,
                          length);
}

static void send_and_wait(struct node *from, struct node *to)
{
    send_next_message(from, add_peer(from, to), 8);
    WAIT_UNTIL(to->received_counts[from->name] == from->sent_counts[to->name] ||
               from->error_count || to->error_count);
    if (from->error_count || to->error_count)
        ck_abort_msg("%s", from->error_count ? from->error_text : to->error_text);
}

void exchange_messages(struct node *first, struct node *second)
{
    send_and_wait(first, second);
    send_and_wait(second, first);
}

struct registered_buffer register_buffer(struct node *node, void *data, size_t length,
                                         unsigned access)
{
    struct registered_buffer buffer = {.data = data};

    ASSERT_SUCCESS(pincache_btl_register(node->module, data, length, access, &buffer.registration));
    return buffer;
}

struct registered_buffer create_buffer(struct node *node, size_t length, unsigned access)
{
    return register_buffer(node, map_pages(length), length, access);
}

static void count_completion(struct pincache_btl_endpoint *,
                             const struct pincache_btl_transfer *transfer, int status)
{
    struct completion_counter *counter = transfer->context[0];

    if (status < 0)
        counter->status = status;
    counter->count++;
}

struct pincache_btl_transfer make_transfer(struct registered_buffer local,
                                           struct registered_buffer remote, size_t length,
                                           struct completion_counter *counter)
{
    return (struct pincache_btl_transfer){.local = local.data,
                                          .registration = local.registration,
                                          .remote = (uintptr_t)remote.data,
                                          .key = remote.registration->key,
                                          .length = length,
                                          .done = count_completion,
                                          .context = {counter}};
}
