#include "client/heartbeat.h"

#include "base/numbers.h"
#include "client/client.h"

static uint64_t period_ms(const struct heartbeat *h) {
    return max_u64(1, min_u64(h->interval_ms > 0 ? h->interval_ms / 2 : UINT64_MAX,
                              h->timeout_ms > 0 ? h->timeout_ms / 4 : UINT64_MAX));
}

/* A paused client's heartbeats cannot be read, so it counts as alive. One that is paused for unread
 * replies must at least be reading. */
static bool shows_life(const struct heartbeat *h, struct socket_traffic traffic) {
    if (client_is_swamped(h->client))
        return traffic.sent.total != h->sent_mark;
    return h->client->is_paused || traffic.received.total != h->received_mark;
}

static void tick(struct timer *timer) {
    struct heartbeat *h = container_of(timer, struct heartbeat, timer);
    struct loop *loop = h->client->server->loop;
    struct socket *socket = h->client->socket;
    struct socket_traffic traffic = socket_traffic(socket);
    if (shows_life(h, traffic))
        h->heard_ms = loop->now_ms;
    if (h->timeout_ms > 0 && loop->now_ms - h->heard_ms >= h->timeout_ms) {
        h->missed(h->client);
        return;
    }
    uint64_t period = period_ms(h);
    timer_start(loop, timer, period);
    if (traffic.sent.total != h->written_mark || socket_backlog(socket) > 0)
        h->quiet_since_ms = subtract_saturating(loop->now_ms, period); /* at the earliest */
    if (h->interval_ms > 0 && loop->now_ms + period > h->quiet_since_ms + h->interval_ms) {
        if (socket_backlog(socket) == 0)
            h->send(h->client);
        h->quiet_since_ms = loop->now_ms;
    }
    h->received_mark = traffic.received.total;
    h->sent_mark = traffic.sent.total;
    h->written_mark = traffic.sent.total + socket_backlog(socket);
}

void heartbeat_begin(struct heartbeat *h) {
    struct loop *loop = h->client->server->loop;
    if (h->interval_ms == 0 && h->timeout_ms == 0)
        return;
    h->heard_ms = h->quiet_since_ms = loop->now_ms;
    h->received_mark = socket_traffic(h->client->socket).received.total;
    h->timer.run = tick;
    timer_start(loop, &h->timer, period_ms(h));
}

void heartbeat_stop(struct heartbeat *h) {
    if (h->client != NULL)
        timer_stop(h->client->server->loop, &h->timer);
}
