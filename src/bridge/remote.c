#include "bridge/remote.h"

#include "bridge/state.h"
#include "os/tls.h"

enum {
    MOST_BACKLOG_BYTES = 1 << 20,
    CONNECT_TIMEOUT_MS = 10000,
    TLS_KEPT_MS = 60000, /* so that changed files are read again */
    CLOSE_MS = 1000,
};

bool remote_fail(struct remote *remote, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    struct error err;
    error_set(&err, REPLY_PLAIN, "%s", (const char *)text.data);
    buffer_free(&text);
    return end_finish(&remote->end, &err);
}

static size_t on_received(void *context, struct bytes input) {
    struct remote *remote = context;
    remote->heard_ms = remote->loop->now_ms;
    size_t used = remote->end.is_closed ? 0 : remote->received(remote, input);
    return remote->end.is_closed ? input.len : used;
}

static void on_drained(void *context) {
    struct end *end = context;
    end->options.events->writable(end->options.context);
}

static void on_closed(void *context, const char *reason) {
    struct remote *remote = context;
    if (remote->is_closing)
        end_finish(&remote->end, NULL);
    else if (remote->end.is_open)
        remote_fail(remote, "the connection was lost: %s",
                    reason != NULL ? reason : "it was closed");
    else
        remote_fail(remote, "cannot connect: %s",
                    reason != NULL ? reason : "it closed the connection during the handshake");
}

static struct tls_options tls_options_of(const struct uri *uri) {
    const char *versions = uri->options[URI_VERSIONS];
    return (struct tls_options){
        .cacertfile = uri->options[URI_CACERTFILE],
        .certfile = uri->options[URI_CERTFILE],
        .keyfile = uri->options[URI_KEYFILE],
        .password = uri->options[URI_KEY_PASSWORD],
        .versions = versions == NULL ? 0U
                                     : (strstr(versions, "tlsv1.2") != NULL ? TLS_1_2 : 0U) |
                                           (strstr(versions, "tlsv1.3") != NULL ? TLS_1_3 : 0U),
        .chain_max =
            uri->options[URI_DEPTH] != NULL ? (unsigned)uri_number(uri, URI_DEPTH, 0) + 1 : 0,
        .verify_peer = !uri_option_is(uri, URI_VERIFY, "verify_none"),
        .skip_name_check = uri_option_is(uri, URI_SERVER_NAME, "disable")};
}

/* Loading authorities takes milliseconds and up to a megabyte, and links to one broker mostly start
 * together, so the latest context is kept. */
static struct tls_context *tls_for(struct bridges *bridges, const struct uri *uri,
                                   struct error *err) {
    struct buffer key = {0};
    for (enum uri_option option = URI_CACERTFILE; option <= URI_VERSIONS; option++)
        write_long_string(&key, bytes_of(uri->options[option] != NULL ? uri->options[option] : ""));
    if (bridges->tls == NULL || bridges->loop->now_ms - bridges->tls_made_ms > TLS_KEPT_MS ||
        !bytes_equal(buffer_bytes(&key), bridges->tls_key)) {
        struct tls_options options = tls_options_of(uri);
        tls_context_free(&bridges->tls);
        bytes_free(&bridges->tls_key);
        bridges->tls = tls_context_new(&options, err);
        bridges->tls_key = bytes_copy(buffer_bytes(&key));
        bridges->tls_made_ms = bridges->loop->now_ms;
    }
    buffer_free(&key);
    return bridges->tls;
}

static void report_tls_failure(struct timer *timer) {
    struct remote *remote = container_of(timer, struct remote, tls_failure);
    end_finish(&remote->end, &remote->tls_error);
}

void remote_start(struct remote *remote, const struct end_type *type,
                  const struct end_options *options, struct bytes greeting) {
    static const struct socket_events events = {
        .received = on_received, .drained = on_drained, .closed = on_closed};
    const struct uri *uri = options->uri;
    remote->end = (struct end){.type = type, .options = *options};
    remote->loop = options->bridges->loop;
    remote->heard_ms = remote->beat_ms = remote->loop->now_ms;
    struct tls_context *tls =
        uri->is_tls ? tls_for(options->bridges, uri, &remote->tls_error) : NULL;
    if (uri->is_tls && tls == NULL) {
        remote->tls_failure.run = report_tls_failure;
        timer_start(remote->loop, &remote->tls_failure, 0);
        return;
    }
    struct endpoint where = {.host = uri->host, .port = uri->port};
    if (!uri_option_is(uri, URI_SERVER_NAME, "disable"))
        where.server_name = uri->options[URI_SERVER_NAME];
    remote->socket = socket_connect(options->bridges->options.os, where, tls, &events, remote);
    socket_send(remote->socket, greeting);
}

void remote_free(struct remote *remote) {
    timer_stop(remote->loop, &remote->tls_failure);
    if (remote->socket != NULL && remote->end.is_open)
        socket_close(&remote->socket, CLOSE_MS);
    else if (remote->socket != NULL)
        socket_abort(&remote->socket);
    bytes_free(&remote->end.cluster_name);
}

bool remote_has_room(struct remote *remote) {
    if (socket_backlog(remote->socket) < MOST_BACKLOG_BYTES)
        return true;
    socket_await_drain(remote->socket);
    return false;
}

void remote_put_plain_login(const struct remote *remote, struct buffer *out) {
    const struct uri *uri = remote->end.options.uri;
    write_u8(out, 0);
    write_bytes(out, bytes_of(uri->user != NULL ? uri->user : "guest"));
    write_u8(out, 0);
    write_bytes(out, bytes_of(uri->user != NULL ? uri->password : "guest"));
}

void remote_set_room(struct end *end, bool has_room) {
    struct remote *remote = (struct remote *)end;
    if (remote->is_paused != has_room)
        return;
    remote->is_paused = !has_room;
    remote->heard_ms = remote->loop->now_ms;
    if (has_room)
        socket_resume(remote->socket);
    else
        socket_pause(remote->socket);
}

void remote_check(struct end *end) {
    struct remote *remote = (struct remote *)end;
    uint64_t now_ms = remote->loop->now_ms;
    uint64_t limit_ms =
        end->is_open ? remote->silence_limit_ms
                     : uri_number(end->options.uri, URI_CONNECTION_TIMEOUT, CONNECT_TIMEOUT_MS);
    if (limit_ms != 0 && !remote->is_paused && now_ms - remote->heard_ms > limit_ms) {
        remote_fail(remote, "%sit has sent nothing for %.3g s",
                    end->is_open ? "" : "cannot connect: ", (double)limit_ms / 1000);
    } else if (remote->beat_every_ms != 0 && now_ms - remote->beat_ms >= remote->beat_every_ms) {
        remote->beat_ms = now_ms;
        socket_send(remote->socket, remote->heartbeat);
    }
}
