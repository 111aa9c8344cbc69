/*
 * The BTL alone, between two processes that exchange their modexes over a socket pair.
 *
 * The server registers a buffer and tells the client where it is. The client puts a text there,
 * reads it back, and says that it is done.
 *
 *   cc btl.c $(pkg-config --cflags --libs pincache-btl)
 */
#include <pincache/btl.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SERVER, CLIENT };
enum { TAG_BUFFER, TAG_DONE };
enum { BUFFER_SIZE = 64 << 10 };

struct remote_buffer {
    uint64_t address;
    struct pincache_btl_registration registration;
};

static struct remote_buffer remote_buffer;
static bool has_message;

static void check_result(int ret)
{
    if (ret < 0) {
        fprintf(stderr, "%s\n", pincache_last_error());
        exit(1);
    }
}

static void on_message(void *context, struct pincache_btl_endpoint *from, uint8_t tag, void *data,
                       size_t length)
{
    (void)context, (void)from;
    if (tag == TAG_BUFFER && length == sizeof(remote_buffer))
        memcpy(&remote_buffer, data, length);
    has_message = true;
}

static void on_error(void *context, struct pincache_btl_endpoint *peer, int error, const char *text)
{
    (void)context, (void)peer, (void)error;
    fprintf(stderr, "%s\n", text);
    exit(1);
}

static void on_done(struct pincache_btl_endpoint *peer,
                    const struct pincache_btl_transfer *transfer, int status)
{
    (void)peer, (void)transfer;
    if (status < 0)
        check_result(pincache_fail(status, "a transfer failed: %s", strerror(-status)));
}

/* The modex contains a secret, so the channel must be private. */
static struct pincache_btl_endpoint *exchange_modex(struct pincache_btl *btl, int channel,
                                                    uint64_t peer)
{
    static char peer_modex[65536];
    struct pincache_btl_endpoint *endpoint;
    size_t size;
    const void *local_modex = pincache_btl_modex(btl, &size);
    ssize_t count = send(channel, local_modex, size, MSG_NOSIGNAL) < 0
                        ? -1
                        : recv(channel, peer_modex, sizeof(peer_modex), 0);

    check_result(pincache_btl_add_peer(btl, peer, peer_modex, count < 0 ? 0 : count, &endpoint));
    return endpoint;
}

static void send_message(struct pincache_btl_endpoint *peer, uint8_t tag, const void *data,
                         size_t length)
{
    struct pincache_btl_message *message;

    check_result(pincache_btl_alloc(pincache_btl_endpoint_module(peer), length, &message));
    memcpy(message->data, data, length);
    check_result(pincache_btl_send(peer, tag, message));
}

static void wait_for_message(struct pincache_btl *btl)
{
    while (!has_message)
        pincache_btl_progress(btl);
}

static bool run_server(struct pincache_btl *btl, struct pincache_btl_endpoint *client, char *buffer)
{
    struct pincache_btl_registration *registration;

    check_result(pincache_btl_register(pincache_btl_endpoint_module(client), buffer, BUFFER_SIZE,
                                       PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE,
                                       &registration));
    remote_buffer = (struct remote_buffer){(uintptr_t)buffer, *registration};
    send_message(client, TAG_BUFFER, &remote_buffer, sizeof(remote_buffer));
    wait_for_message(btl);
    pincache_btl_deregister(registration);
    printf("the server was given \"%s\"\n", buffer);
    return buffer[0] != '\0';
}

static bool run_client(struct pincache_btl *btl, struct pincache_btl_endpoint *server, char *buffer)
{
    static const char text[] = "hello from the client";
    struct pincache_btl_module *module = pincache_btl_endpoint_module(server);
    struct pincache_btl_transfer transfer = {
        .local = buffer, .length = BUFFER_SIZE, .done = on_done};

    wait_for_message(btl);
    transfer.remote = remote_buffer.address;
    transfer.key = remote_buffer.registration.key;
    check_result(pincache_btl_register(module, buffer, BUFFER_SIZE, PINCACHE_LOCAL_WRITE,
                                       &transfer.registration));

    memcpy(buffer, text, sizeof(text));
    check_result(pincache_btl_put(server, &transfer));
    pincache_btl_flush(module, server);

    memset(buffer, 0, BUFFER_SIZE);
    check_result(pincache_btl_get(server, &transfer));
    pincache_btl_flush(module, server);

    pincache_btl_deregister(transfer.registration);
    send_message(server, TAG_DONE, "", 0);
    printf("the client read back \"%s\" over %s\n", buffer, pincache_btl_attributes(module)->name);
    return strcmp(buffer, text) == 0;
}

static bool run_process(uint64_t name, int channel)
{
    struct pincache_btl_host host = {.name = name, .receive = on_message, .error = on_error};
    static char buffer[BUFFER_SIZE];
    struct pincache_btl_endpoint *peer;
    struct pincache_btl_config config;
    struct pincache_btl *btl;
    bool is_correct;

    check_result(pincache_btl_config_init(&config));
    strcpy(config.tcp_include, "lo"); /* both run on this machine */
    check_result(pincache_btl_open(&host, &config, &btl));
    peer = exchange_modex(btl, channel, name == SERVER ? CLIENT : SERVER);
    is_correct = name == SERVER ? run_server(btl, peer, buffer) : run_client(btl, peer, buffer);
    pincache_btl_close(btl);
    return is_correct;
}

int main(void)
{
    int channel[2], status;
    pid_t client;
    bool is_correct;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) < 0 || (client = fork()) < 0) {
        perror("cannot start the client");
        return 1;
    }
    close(channel[client ? CLIENT : SERVER]);
    if (client == 0)
        return !run_process(CLIENT, channel[CLIENT]);
    is_correct = run_process(SERVER, channel[SERVER]);
    return !(waitpid(client, &status, 0) == client && status == 0 && is_correct);
}
