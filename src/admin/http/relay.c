#include "admin/http/relay.h"

#include "admin/http/chunks.h"
#include "base/memory.h"
#include "os/os.h"

#include <ctype.h>
#include <inttypes.h>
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
    free(relay->chunks);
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

static void refuse(struct relay *relay, const char *status, const char *error, const char *reason) {
    char *body = memory_printf("{\"error\":\"%s\",\"reason\":\"%s\"}", error, reason);
    buffer_printf(socket_output(relay->client),
                  "HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
                  "Content-Length: %zu\r\n\r\n%s",
                  status, strlen(body), body);
    free(body);
    end(relay, LINGER_MS);
}

/* For input that is not HTTP, which libmicrohttpd would wait on or drop silently. */
static void refuse_as_not_http(struct relay *relay) {
    refuse(relay, "400 Bad Request", "bad_request", "this is not an HTTP request");
}

static void refuse_as_too_large(struct relay *relay) {
    char *reason = memory_printf("the body of this request may be at most %" PRIu64 " bytes",
                                 relay->max_body_bytes);
    refuse(relay, "413 Content Too Large", "payload_too_large", reason);
    free(reason);
}

/* The library hands over a chunk only once it has begun. The server then closes that request, after
 * the replies to earlier ones, and server_closed answers it. */
static void pass_request(struct relay *relay, struct bytes data) {
    struct bytes ending;
    bool fits = chunk_meter_feed(relay->chunks, &data, &ending);
    forward(relay->client, relay->server, data);
    if (!fits) {
        relay->too_large = chunk_meter_requests(relay->chunks);
        socket_send(relay->server, ending);
    }
}

static size_t client_received(void *ctx, struct bytes data) {
    struct relay *relay = ctx;
    bool is_first = !relay->has_asked;
    relay->has_asked = true;
    if (is_first && !isalpha(data.data[0]) && !isspace(data.data[0]))
        refuse_as_not_http(relay);
    else if (!relay->server_done && relay->too_large == 0)
        pass_request(relay, data);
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
    if (relay_is_too_large(relay))
        refuse_as_too_large(relay);
    else if (relay->has_asked && !relay->has_replied && relay->requests == 0)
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

struct relay *relay_new(struct os *os, struct list *all, struct socket *client,
                        uint64_t max_body_bytes, int *server_fd) {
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
                            .max_body_bytes = max_body_bytes,
                            .chunks = chunk_meter_new(max_body_bytes),
                            .idle.run = idle_expired,
                            .all = all};
    socket_start(client, &client_events, relay);
    socket_start(server, &server_events, relay);
    relay_note_progress(relay);
    return relay;
}
