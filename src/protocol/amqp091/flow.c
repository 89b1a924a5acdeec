/* Sending methods, AMQP's own reasons to stop reading, and heartbeats. */
#include "base/numbers.h"
#include "codec/amqp091/frame.h"
#include "protocol/amqp091/channel.h"

static const size_t HELD_FRAMES_LIMIT = 256 * KIB;

void connection_throttle(struct connection *connection) {
    client_set_congested(&connection->client, connection->congested_channels > 0 ||
                                                  connection->held_bytes > HELD_FRAMES_LIMIT);
}

void connection_send(struct connection *connection, uint16_t channel, const struct method *method) {
    struct buffer *out = socket_output(connection->client.socket);
    size_t before = out->len;
    method_put(out, channel, method);
    client_wrote(&connection->client, out->len - before);
}

void connection_send_deferred(struct connection *connection) {
    if (connection->deferred.len == 0)
        return;
    timer_stop(connection->client.server->loop, &connection->deferred_deadline);
    socket_send(connection->client.socket, buffer_bytes(&connection->deferred));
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
    timer_start(connection->client.server->loop, &connection->deferred_deadline, DEFERRAL_MS);
}

/* A tick is half the negotiated timeout, and a peer is dead after two timeouts of silence. */
enum { TICK_MS_PER_SECOND = 500, FATAL_SILENT_TICKS = 4 };

/* A paused client's heartbeats cannot be read, so it counts as alive. One that is paused for unread
 * replies must at least be reading. */
static bool shows_life(const struct connection *connection, struct socket_traffic traffic) {
    if (client_is_swamped(&connection->client))
        return traffic.sent.total != connection->sent_mark;
    return connection->client.is_paused || traffic.received.total != connection->received_mark;
}

static void heartbeat_tick(struct timer *timer) {
    struct connection *connection = container_of(timer, struct connection, client.timer);
    struct socket *socket = connection->client.socket;
    struct socket_traffic traffic = socket_traffic(socket);
    connection->silent_ticks = shows_life(connection, traffic) ? 0 : connection->silent_ticks + 1;
    if (connection->silent_ticks >= FATAL_SILENT_TICKS) {
        connection_log(connection, LEVEL_ERROR,
                       "closed: missed heartbeats from client, timeout: %us",
                       connection->heartbeat_s);
        connection_hang_up(connection, (struct bytes){0});
        client_drained(&connection->client);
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
    connection->client.timer.run = heartbeat_tick;
    timer_start(connection->client.server->loop, &connection->client.timer,
                (uint64_t)connection->heartbeat_s * TICK_MS_PER_SECOND);
}
