/* seats.c: this node's side of the groups of single active consumers (queue/stream/groups.c). */
#include "broker/proxy.h"
#include "broker/streams.h"

void seats_send(struct proxy *proxy) {
    struct buffer listing = {0};
    catalog_for_each_linked (struct seat, seat, &proxy->resident->seats, in_proxy)
        write_group_seat(&listing, &seat->is);
    proxy_tell(proxy, (struct mail){.kind = MAIL_SEATS, .payload = buffer_take(&listing)});
    if (proxy->state != PROXY_ATTACHED) {
        proxy->owes_reclaim = true;
        task_schedule(proxy->broker->loop, &proxy->task);
    }
}

bool seat_join(struct broker *broker, struct queue_def *stream, struct seat *seat) {
    struct proxy *proxy = proxy_for(broker, stream, PROXY_WRITER);
    size_t count = 0;
    catalog_for_each_linked (struct seat, other, &proxy->resident->seats, in_proxy)
        count++;
    if (count >= SEATS_MAX)
        return false;
    seat->is.id = broker_next_number(broker);
    seat->proxy = proxy;
    proxy->had_consumers = true;
    list_push_back(&proxy->resident->seats, &seat->in_proxy);
    seats_send(proxy);
    return true;
}

static void release_turn(struct seat *seat) {
    if (seat->proxy == NULL || seat->is.released_turn == seat->is.turn)
        return;
    seat->is.released_turn = seat->is.turn;
    seats_send(seat->proxy);
}

void seat_step_down(struct seat *seat) {
    if (seat->is_stepping_down)
        release_turn(seat);
    seat->is_stepping_down = false;
}

void seat_leave(struct seat *seat) {
    list_remove(&seat->in_proxy);
    if (seat->proxy != NULL)
        seats_send(seat->proxy);
    seat->proxy = NULL;
}

/* The leader repeats itself after each attachment. A new turn means that another consumer may have
 * been active meanwhile, so the client is asked again where to start. */
static void take_turn(struct seat *seat, uint64_t turn, bool is_active) {
    bool has_changed = is_active != seat->is_active || (is_active && turn != seat->is.turn);
    seat->is.turn = turn;
    if (has_changed) {
        seat->is_active = is_active;
        seat->is_stepping_down = !is_active;
        seat->changed(seat);
    } else if (!is_active && !seat->is_stepping_down) {
        release_turn(seat); /* it ended before this node heard that it had begun */
    }
}

void seats_receive(struct proxy *proxy, const struct mail *mail) {
    catalog_for_each_linked (struct seat, seat, &proxy->resident->seats, in_proxy)
        if (seat->is.id == mail->consumer)
            take_turn(seat, mail->turn.number, mail->turn.is_active);
}

void seats_sever(struct proxy *proxy) {
    for (struct list_node *n; (n = list_pop_front(&proxy->resident->seats)) != NULL;)
        container_of(n, struct seat, in_proxy)->proxy = NULL;
}
