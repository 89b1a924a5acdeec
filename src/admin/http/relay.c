#include "admin/http/relay.h"

#include "base/memory.h"
#include "os/os.h"

#include <ctype.h>
#include <stdlib.h>

enum { IDLE_TIMEOUT_MS = 60000, LINGER_MS = 30000, BACKLOG_LIMIT = 128 * 1024 };

void relay_note_progress(struct relay *relay) {
    if (relay_has_ended(relay))
        return;
    timer_start(relay->loop, &relay->idle, IDLE_TIMEOUT_MS);
    list_remove(&relay->in_all);
    list_push_back(relay->all, &relay->in_all);
}

static void end(struct relay *relay, uint64_t linger_ms) {
    timer_stop(relay->loop, &relay->idle);
    list_remove(&relay->in_all);
    socket_abort(&relay->server);
    socket_close(&relay->client, linger_ms);
    if (relay->server_done)
        free(relay);
}

void relay_end(struct relay *relay) {
    if (!relay_has_ended(relay))
        end(relay, relay->server_done ? LINGER_MS : 0);
}

void relay_release(struct relay *relay) {
    relay->server_done = true;
    if (relay_has_ended(relay))
        free(relay);
    else
        socket_resume(relay->server); /* a paused socket would drop the end of the last reply */
}

static void forward(struct socket *from, struct socket *to, struct bytes data) {
    socket_send(to, data);
    if (socket_backlog(to) > BACKLOG_LIMIT) {
        socket_pause(from);
        socket_await_drain(to);
    }
}

/* For bytes that are no request at all, which libmicrohttpd waits on or drops without a word. */
static void refuse_as_not_http(struct relay *relay) {
    socket_send(relay->client,
                BYTES("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n"
                      "Content-Type: application/json\r\nContent-Length: 62\r\n\r\n"
                      "{\"error\":\"bad_request\",\"reason\":\"this is not an HTTP request\"}"));
    end(relay, LINGER_MS);
}

static size_t client_received(void *ctx, struct bytes data) {
    struct relay *relay = ctx;
    bool is_first = !relay->has_asked;
    relay->has_asked = true;
    if (is_first && !isalpha(data.data[0]) && !isspace(data.data[0]))
        refuse_as_not_http(relay);
    else if (!relay->server_done)
        forward(relay->client, relay->server, data);
    return data.len;
}

static size_t server_received(void *ctx, struct bytes data) {
    struct relay *relay = ctx;
    relay->has_replied = true;
    if (relay->server_done)
        socket_send(relay->client, data);
    else
        forward(relay->server, relay->client, data);
    relay_note_progress(relay);
    return data.len;
}

static void client_drained(void *ctx) {
    struct relay *relay = ctx;
    socket_resume(relay->server);
}

static void server_drained(void *ctx) {
    struct relay *relay = ctx;
    socket_resume(relay->client);
}

/* The library answers the requests that it has, and closes when it reads the end. */
static void client_ended(void *ctx) {
    struct relay *relay = ctx;
    relay->client_ended = true;
    socket_end(relay->server);
}

static void client_closed(void *ctx, const char *reason) {
    (void)reason;
    relay_end(ctx);
}

static void server_closed(void *ctx, const char *reason) {
    (void)reason;
    struct relay *relay = ctx;
    if (relay->has_asked && !relay->has_replied && !relay->has_request)
        refuse_as_not_http(relay);
    else
        relay_end(relay);
}

static void idle_expired(struct timer *timer) {
    struct relay *relay = container_of(timer, struct relay, idle);
    if (relay->is_busy)
        relay_note_progress(relay);
    else
        relay_end(relay);
}

struct relay *relay_new(struct os *os, struct list *all, struct socket *client, int *server_fd) {
    static const struct socket_events client_events = {.received = client_received,
                                                       .drained = client_drained,
                                                       .closed = client_closed,
                                                       .ended = client_ended};
    static const struct socket_events server_events = {
        .received = server_received, .drained = server_drained, .closed = server_closed};

    struct error err;
    struct socket *server = socket_pair(os, server_fd, &err);
    if (server == NULL) {
        logger_write(&os_loop(os)->logger, LEVEL_WARNING, "refused an HTTP connection: %s",
                     err.text);
        socket_abort(&client);
        return NULL;
    }
    struct relay *relay = memory_alloc(sizeof *relay);
    *relay = (struct relay){.loop = os_loop(os),
                            .client = client,
                            .server = server,
                            .local = socket_local_address(client),
                            .peer = socket_peer_address(client),
                            .idle.run = idle_expired,
                            .all = all};
    socket_start(client, &client_events, relay);
    socket_start(server, &server_events, relay);
    relay_note_progress(relay);
    return relay;
}
