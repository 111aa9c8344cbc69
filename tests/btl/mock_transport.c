#include "tests/btl/mock_transport.h"

#include "tests/support/node.h"

static struct mock_module *get_mock(const struct pc_connection *connection)
{
    return (struct mock_module *)connection->module;
}

static void on_call_request(struct ev_loop *, ev_async *watcher, int)
{
    struct mock_module *mock = watcher->data;

    pc_module_acquire_lock(&mock->base);
    mock->pending_call();
    pc_module_release_lock(&mock->base);
    mock->pending_call = nullptr;
}

void run_on_progress_thread(struct mock_module *mock, void (*function)(void))
{
    mock->pending_call = function;
    ev_async_send(mock->base.loop, &mock->call_watcher);
    WAIT_UNTIL(!mock->pending_call, usleep(100));
}

/* Every registration therefore takes the path for memory that is not pinned. */
static int refuse_pin(void *, void *, size_t, unsigned, void *)
{
    return -EOPNOTSUPP;
}

static void ignore_unpin(void *, void *)
{
}

static int open_modules(struct pincache_btl *btl, const struct pincache_btl_config *)
{
    struct mock_module *mock = calloc(1, sizeof(*mock));

    mock->base = (struct pincache_btl_module){
        .transport = &pc_tcp_transport,
        .attributes = {.name = "mock", .max_message = MOCK_MAX_MESSAGE},
        .registrar = {.pin = refuse_pin, .unpin = ignore_unpin},
        .max_coalesced_bytes = MOCK_MAX_COALESCED_BYTES,
        .port = {.method_count = 2, .methods = {{.id = 1}, {.id = 2}}}};
    ASSERT_SUCCESS(pc_module_add(btl, &mock->base));
    ev_async_init(&mock->call_watcher, on_call_request);
    mock->call_watcher.data = mock;
    ev_async_start(mock->base.loop, &mock->call_watcher);
    return 0;
}

static void destroy_module(struct pincache_btl_module *module)
{
    ev_async_stop(module->loop, &((struct mock_module *)module)->call_watcher);
    free(module);
}

static int score_port(const struct pincache_btl_module *, const struct pc_port *)
{
    return 1;
}

static void poll_module(struct pincache_btl_module *module)
{
    ((struct mock_module *)module)->poll_count++;
}

static void start_connect(struct pc_connection *connection, const struct pc_connect_target *target)
    PC_REQUIRES(pc_module_lock)
{
    struct mock_module *mock = get_mock(connection);

    mock->last_connection = connection;
    mock->connect_count++;
    pc_connection_set_step(connection, "trying method %d", target->method->id);
    pc_flow_set_windows(&connection->flow, mock->send_window, mock->receive_window);
    if (!mock->ignores_connect)
        pc_connection_establish(connection);
}

static void destroy_connection(struct pc_connection *connection, int)
{
    get_mock(connection)->destroy_count++;
}

static void post_operations(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct mock_module *mock = get_mock(connection);

    for (struct pc_op *op; !mock->is_full && (op = pc_flow_peek_operation(&connection->flow));) {
        if (mock->posted_count < sizeof(mock->posted_tags) - 1)
            mock->posted_tags[mock->posted_count] = (char)(op->kind == PC_OP_SEND ? op->tag : 'R');
        mock->posted_count++;
        pc_flow_commit_operation(&connection->flow, op, op->kind == PC_OP_SEND);
        pc_op_complete(op, 0);
    }
}

static void send_control(struct pc_connection *connection, struct pc_control control)
{
    get_mock(connection)->credit_limit = control.credit_limit;
    get_mock(connection)->close_count += control.is_closing;
    if (control.is_paused || get_mock(connection)->paused_connection == connection)
        get_mock(connection)->paused_connection = control.is_paused ? connection : nullptr;
}

static void probe_peer(struct pc_connection *connection)
{
    get_mock(connection)->probe_count++;
}

static void query_status(struct pc_connection *connection, struct pc_connection_status *out)
{
    if (get_mock(connection)->on_query_status)
        get_mock(connection)->on_query_status(out);
}

static int create_key(struct pc_registration *)
{
    return 0;
}

static void revoke_key(struct pc_registration *registration)
{
    ((struct mock_module *)registration->module)->revoke_count++;
}

static void release_buffer(struct pincache_btl_module *module, void *)
{
    ((struct mock_module *)module)->release_count++;
}

const struct pc_transport pc_tcp_transport = {
    .name = "mock",
    .id = PINCACHE_TRANSPORT_TCP,
    .module = {.open_modules = open_modules,
               .destroy_module = destroy_module,
               .score_port = score_port,
               .poll_module = poll_module},
    .connection = {.start_connect = start_connect,
                   .destroy_connection = destroy_connection,
                   .post_operations = post_operations,
                   .send_control = send_control,
                   .probe_peer = probe_peer,
                   .query_status = query_status},
    .memory = {
        .create_key = create_key, .revoke_key = revoke_key, .release_buffer = release_buffer}};

static int report_no_device(struct pincache_btl *, const struct pincache_btl_config *)
{
    return -ENODEV;
}

const struct pc_transport pc_verbs_transport = {
    .name = "verbs", .id = PINCACHE_TRANSPORT_VERBS, .module.open_modules = report_no_device};
