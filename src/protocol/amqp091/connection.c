/* A connection's life, and above all its end. Whoever closes it, the order is the same: channels
 * stop, exclusive queues go, and only then is the client told, so that it can reconnect at once and
 * declare them again. */
#include "protocol/amqp091/connection.h"

#include "base/numbers.h"
#include "broker/topology.h"
#include "protocol/amqp091/channel.h"

enum {
    DRAIN_TIMEOUT_MS = 5000,   /* for a channel's operation, once its client has left */
    RELEASE_TIMEOUT_MS = 1000, /* for exclusive queues to go, when it is the broker that closes */
    ANSWER_TIMEOUT_MS = 3000,  /* for close-ok, or for the client to hang up after ours */
    /* RabbitMQ is silent for 3 s, so a client that waits less sees a timeout. One that waits that
     * long, as many do by default, still learns what was wrong. */
    MALFORMED_LOGIN_SILENCE_MS = 2000,
};

static void set_deadline(struct connection *connection, void (*expired)(struct timer *),
                         uint64_t delay_ms) {
    connection->client.timer.run = expired;
    timer_start(connection->client.server->loop, &connection->client.timer, delay_ms);
}

static void enter(struct connection *connection, enum connection_state state) {
    assert(state > CONNECTION_RUNNING);
    connection->state = state;
    client_begin_closing(&connection->client);
}

static void withdraw(struct connection *connection) {
    if (connection->client.vhost == NULL)
        return;
    connection_send_deferred(connection);
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_stop(connection->channels[i]);
    client_withdraw(&connection->client);
}

void connection_free(struct connection *connection) {
    if (connection->state == CONNECTION_RELEASING)
        socket_send(connection->client.socket, buffer_bytes(&connection->farewell));
    enter(connection, CONNECTION_GONE);
    withdraw(connection);
    while (connection->channel_count > 0)
        channel_free(connection->channels[connection->channel_count - 1]);
    topology_cancel(&connection->release);
    task_cancel(&connection->closer);
    client_release(&connection->client);
    buffer_free(&connection->farewell);
    bytes_free(&connection->client_properties);
    free(connection->channels);
    free(connection);
}

static void discard(struct connection *connection) {
    enter(connection, CONNECTION_GONE);
    task_schedule(connection->client.server->loop, &connection->closer);
}

static void answer_overdue(struct timer *timer) {
    discard(container_of(timer, struct connection, client.timer));
}

static void send_close_ok(struct connection *connection) {
    connection_send(connection, 0, &(struct method){.id = METHOD_CONNECTION_CLOSE_OK});
}

static void say_farewell(struct connection *connection) {
    socket_send(connection->client.socket, buffer_bytes(&connection->farewell));
    if (connection->has_sent_close)
        send_close_ok(connection);
    if (connection->client.is_cut_off) {
        discard(connection);
    } else {
        enter(connection, CONNECTION_CLOSED);
        set_deadline(connection, answer_overdue, ANSWER_TIMEOUT_MS);
    }
}

static void released(void *context, const struct topology_result *result) {
    (void)result;
    struct connection *connection = context;
    connection->release = NULL;
    if (connection->state == CONNECTION_RELEASING)
        say_farewell(connection);
}

static void release_overdue(struct timer *timer) {
    say_farewell(container_of(timer, struct connection, client.timer));
}

static void release(struct connection *connection) {
    enter(connection, CONNECTION_RELEASING);
    withdraw(connection);
    if (!connection->client.has_exclusive_queues) {
        say_farewell(connection);
        return;
    }
    struct topology_caller caller = client_caller(&connection->client, released, connection);
    connection->release = topology_release_connection(&caller);
    if (connection->farewell.len > 0)
        set_deadline(connection, release_overdue, RELEASE_TIMEOUT_MS);
}

static void drain_overdue(struct timer *timer) {
    release(container_of(timer, struct connection, client.timer));
}

/* A client may send no-wait methods and publishes, and leave at once: they still take effect. */
static void drain(struct connection *connection) {
    bool is_busy = false;
    for (size_t i = 0; i < connection->channel_count; i++) {
        channel_set_room(connection->channels[i], false);
        is_busy |= channel_is_busy(connection->channels[i]);
        if (connection->state != CONNECTION_DRAINING)
            channel_wake(connection->channels[i]); /* congestion no longer delays it */
    }
    if (!is_busy) {
        release(connection);
        return;
    }
    enter(connection, CONNECTION_DRAINING);
    set_deadline(connection, drain_overdue, DRAIN_TIMEOUT_MS);
}

static void go_on_closing(struct task *task) {
    struct connection *connection = container_of(task, struct connection, closer);
    if (connection->state == CONNECTION_DRAINING)
        drain(connection);
    else if (connection->state == CONNECTION_GONE)
        connection_free(connection);
}

void connection_channel_progressed(struct connection *connection) {
    if (connection->state == CONNECTION_DRAINING)
        task_schedule(connection->client.server->loop, &connection->closer);
}

struct method close_method(enum method_id id, const struct error *err, enum method_id cause) {
    struct bytes text = {(const uint8_t *)err->text, min_u64(strlen(err->text), UINT8_MAX)};
    text.len = bytes_utf8_prefix(text);
    return (struct method){
        .id = id, .reply_code = err->code, .reply_text = text, .failed_method = cause};
}

void connection_fail(struct connection *connection, const struct error *err, enum method_id cause) {
    if (connection->state >= CONNECTION_RELEASING)
        return;
    if (connection->state == CONNECTION_AWAITING_HEADER) {
        discard(connection);
        return;
    }
    if (err->code == REPLY_CONNECTION_FORCED)
        connection_log(connection, LEVEL_INFO, "closed by the broker: %s", error_detail(err));
    else if (cause == METHOD_NONE)
        connection_log(connection, LEVEL_ERROR, "closed: %s", err->text);
    else
        connection_log(connection, LEVEL_ERROR, "closed because of %s: %s", method_name(cause),
                       err->text);
    struct method close = close_method(METHOD_CONNECTION_CLOSE, err, cause);
    method_put(&connection->farewell, 0, &close);
    if (connection->state == CONNECTION_STARTING && cause == METHOD_CONNECTION_START_OK &&
        err->code == REPLY_SYNTAX_ERROR) {
        enter(connection, CONNECTION_RELEASING);
        set_deadline(connection, release_overdue, MALFORMED_LOGIN_SILENCE_MS);
    } else {
        release(connection);
    }
}

void connection_hang_up(struct connection *connection, struct bytes last_words) {
    connection->client.is_cut_off = true;
    write_bytes(&connection->farewell, last_words);
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_call_off_destruction(connection->channels[i]);
    if (connection->state <= CONNECTION_RUNNING)
        drain(connection);
    else if (connection->state == CONNECTION_CLOSED)
        discard(connection);
}

static void log_departure(struct connection *connection, enum logger_level level, const char *how) {
    connection_log(connection, level, "%s (vhost '%.*s', user '%.*s')", how,
                   BYTES_ARG(connection->client.vhost_name), BYTES_ARG(connection->client.user));
}

void connection_client_closed(struct connection *connection) {
    if (connection->has_sent_close)
        return;
    connection->has_sent_close = true;
    if (connection->state <= CONNECTION_RUNNING) {
        log_departure(connection, LEVEL_INFO, "closed by the client");
        drain(connection);
    } else if (connection->state == CONNECTION_CLOSED) {
        send_close_ok(connection);
    }
}

void connection_client_closed_ok(struct connection *connection) {
    if (connection->state == CONNECTION_CLOSED)
        discard(connection);
}

void connection_disconnected(struct client *client, const char *reason) {
    struct connection *connection = connection_of(client);
    /* Load balancers connect and disconnect without sending anything, which is not logged. */
    bool is_probe = connection->state == CONNECTION_AWAITING_HEADER &&
                    socket_traffic(connection->client.socket).received.total == 0;
    if (connection->state <= CONNECTION_RUNNING && !is_probe)
        log_departure(connection, LEVEL_WARNING,
                      reason != NULL ? reason : "client unexpectedly closed TCP connection");
    connection_hang_up(connection, (struct bytes){0});
}

struct client *connection_create(void) {
    struct connection *connection = memory_alloc(sizeof *connection);
    *connection = (struct connection){.frame_max = FRAME_MAX_INITIAL,
                                      .closer = {.run = go_on_closing, .phase = PHASE_CLIENT}};
    return &connection->client;
}
