/* Back-pressure in both directions, and heartbeats.
 *
 * A client that reads slowly first stops getting deliveries. It is still read from, since it may be
 * unable to read until its own write completes. Only one that also leaves megabytes of replies
 * unread is no longer listened to. */
#include "base/numbers.h"
#include "codec/amqp091/frame.h"
#include "protocol/amqp091/channel.h"

static const size_t BACKLOG_LIMIT = 512 * KIB;
static const size_t UNREAD_REPLIES_LIMIT = 8 * MIB;
static const size_t HELD_FRAMES_LIMIT = 256 * KIB;

bool connection_is_swamped(const struct connection *connection) {
    return connection->unread_reply_bytes > UNREAD_REPLIES_LIMIT;
}

void connection_throttle(struct connection *connection) {
    bool should_pause =
        connection->state == CONNECTION_RUNNING &&
        (connection->is_blocked || connection->is_held_back ||
         task_is_scheduled(&connection->yield) || connection->congested_channels > 0 ||
         connection->held_bytes > HELD_FRAMES_LIMIT || connection_is_swamped(connection));
    if (should_pause == connection->is_paused)
        return;
    connection->is_paused = should_pause;
    if (should_pause)
        socket_pause(connection->socket);
    else
        socket_resume(connection->socket);
}

static void end_yield(struct task *task) {
    connection_throttle(container_of(task, struct connection, yield));
}

void connection_yield(struct connection *connection) {
    connection->yield.run = end_yield;
    task_postpone(connection->server->loop, &connection->yield);
    connection_throttle(connection);
}

static void set_backed_up(struct connection *connection, bool is_backed_up) {
    connection->is_backed_up = is_backed_up;
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_set_room(connection->channels[i], connection_has_room(connection));
}

void connection_wrote(struct connection *connection, size_t reply_bytes) {
    if (connection->is_cut_off)
        return;
    if (connection->is_backed_up) {
        connection->unread_reply_bytes += reply_bytes;
        connection_throttle(connection);
    } else if (socket_backlog(connection->socket) > BACKLOG_LIMIT) {
        set_backed_up(connection, true);
        socket_await_drain(connection->socket);
    }
}

void connection_drained(void *context) {
    struct connection *connection = context;
    bool was_swamped = connection_is_swamped(connection);
    connection->unread_reply_bytes = 0;
    set_backed_up(connection, false);
    for (size_t i = 0; was_swamped && i < connection->channel_count; i++)
        channel_wake(connection->channels[i]);
    connection_throttle(connection);
}

void connection_send(struct connection *connection, uint16_t channel, const struct method *method) {
    struct buffer *out = socket_output(connection->socket);
    size_t before = out->len;
    method_put(out, channel, method);
    connection_wrote(connection, out->len - before);
}

void connection_send_deferred(struct connection *connection) {
    if (connection->deferred.len == 0)
        return;
    timer_stop(connection->server->loop, &connection->deferred_deadline);
    socket_send(connection->socket, buffer_bytes(&connection->deferred));
    buffer_free(&connection->deferred);
}

static void deferred_overdue(struct timer *timer) {
    connection_send_deferred(container_of(timer, struct connection, deferred_deadline));
}

void connection_defer(struct connection *connection, uint16_t channel,
                      const struct method *method) {
    enum { DEFERRAL_MS = 20 };
    connection_send_deferred(connection);
    method_put(&connection->deferred, channel, method);
    connection->deferred_deadline.run = deferred_overdue;
    timer_start(connection->server->loop, &connection->deferred_deadline, DEFERRAL_MS);
}

/* An alarm is no cure for these bytes: it would keep the very frames that free them from being
 * read, and so block every publisher of the cluster for good. A client within its allowance never
 * pays for the others. */
bool connection_add_unrouted(struct connection *connection, size_t bytes, struct error *err) {
    struct amqp_server *server = connection->server;
    uint64_t allowance = 2 * server->options.max_message_size + MIB;
    if (connection->unrouted_bytes + bytes > allowance &&
        server->unrouted_bytes + bytes > alarms_memory_limit_bytes(server->options.alarms) / 2)
        return error_set(
            err, REPLY_PRECONDITION_FAILED,
            "uncommitted and unfinished messages fill half of "
            "vm_memory_high_watermark: commit more often, or publish on fewer channels");
    connection->unrouted_bytes += bytes;
    server->unrouted_bytes += bytes;
    return true;
}

void connection_drop_unrouted(struct connection *connection, size_t bytes) {
    connection->unrouted_bytes -= bytes;
    connection->server->unrouted_bytes -= bytes;
}

void connection_block(struct connection *connection) {
    const char *reason = alarms_reason(alarms_in_cluster(connection->server->options.alarms));
    if (connection->traits & TRAIT_HEARS_BLOCKED)
        connection_send(
            connection, 0,
            &(struct method){.id = METHOD_CONNECTION_BLOCKED, .reason = bytes_of(reason)});
    connection->is_blocked = true;
    connection_throttle(connection);
}

void connection_unblock(struct connection *connection) {
    if (!connection->is_blocked || connection->state != CONNECTION_RUNNING)
        return;
    if (connection->traits & TRAIT_HEARS_BLOCKED)
        connection_send(connection, 0, &(struct method){.id = METHOD_CONNECTION_UNBLOCKED});
    connection->is_blocked = false;
    connection_throttle(connection);
}

/* A tick is half the negotiated timeout, and a peer is dead after two timeouts of silence. */
enum { TICK_MS_PER_SECOND = 500, FATAL_SILENT_TICKS = 4 };

/* A paused client cannot be heard. It gets the benefit of the doubt, unless it is paused for not
 * reading: then it must at least be seen to read. */
static bool shows_life(const struct connection *connection, struct socket_traffic traffic) {
    if (connection_is_swamped(connection))
        return traffic.sent.total != connection->sent_mark;
    return connection->is_paused || traffic.received.total != connection->received_mark;
}

static void heartbeat_tick(struct timer *timer) {
    struct connection *connection = container_of(timer, struct connection, timer);
    struct socket *socket = connection->socket;
    struct socket_traffic traffic = socket_traffic(socket);
    connection->silent_ticks = shows_life(connection, traffic) ? 0 : connection->silent_ticks + 1;
    if (connection->silent_ticks >= FATAL_SILENT_TICKS) {
        connection_log(connection, LEVEL_ERROR,
                       "closed: missed heartbeats from client, timeout: %us",
                       connection->heartbeat_s);
        connection_hang_up(connection, (struct bytes){0});
        connection_drained(connection);
        return;
    }
    if (traffic.sent.total == connection->written_mark && socket_backlog(socket) == 0)
        frame_put(socket_output(socket), FRAME_HEARTBEAT, 0, (struct bytes){0});
    connection->received_mark = traffic.received.total;
    connection->sent_mark = traffic.sent.total;
    connection->written_mark = traffic.sent.total + socket_backlog(socket);
    heartbeat_start(connection);
}

void heartbeat_start(struct connection *connection) {
    if (connection->heartbeat_s == 0)
        return;
    connection->timer.run = heartbeat_tick;
    timer_start(connection->server->loop, &connection->timer,
                (uint64_t)connection->heartbeat_s * TICK_MS_PER_SECOND);
}
