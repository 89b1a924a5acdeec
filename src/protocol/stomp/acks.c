/* ACK and NACK. A cumulative one covers the earlier messages of its own subscription only. */
#include "protocol/stomp/connection.h"

struct tag_run {
    uint64_t first, end;
};

static struct tag_run *run_at(const struct ring *runs, size_t position) {
    return ring_at(runs, position, sizeof(struct tag_run));
}

void stomp_note_unacked(struct stomp_subscription *subscription, const struct delivery_run *run) {
    struct ring *runs = &subscription->unacked;
    if (subscription->mode != ACK_CUMULATIVE)
        return;
    if (runs->count > 0 && run_at(runs, runs->count - 1)->end == run->first_tag)
        run_at(runs, runs->count - 1)->end += run->count;
    else
        *(struct tag_run *)ring_push(runs, sizeof(struct tag_run)) =
            (struct tag_run){run->first_tag, run->first_tag + run->count};
}

static bool holds(const struct ring *runs, uint64_t tag) {
    for (size_t i = 0; i < runs->count && run_at(runs, i)->first <= tag; i++)
        if (tag < run_at(runs, i)->end)
            return true;
    return false;
}

bool stomp_settle(struct stomp *stomp, struct stomp_ack ack, bool is_staged, struct error *err) {
    bool (*settle)(struct session *, uint64_t, bool, enum settlement, struct error *) =
        is_staged ? session_stage : session_settle;
    struct stomp_subscription *subscription = stomp_find_subscription(stomp, ack.consumer_tag);
    if (subscription == NULL || !holds(&subscription->unacked, ack.delivery_tag))
        return settle(stomp->session, ack.delivery_tag, false, ack.how, err);
    struct ring *runs = &subscription->unacked;
    for (uint64_t tag = 0; tag != ack.delivery_tag;) {
        struct tag_run *run = run_at(runs, 0);
        tag = run->first++;
        if (run->first == run->end)
            ring_drop_front(runs, 1);
        if (!settle(stomp->session, tag, false, ack.how, err))
            return false;
    }
    if (subscription->has_ended)
        stomp_end_subscription(stomp, subscription);
    return true;
}

/* Takes the last part off a message-id. A subscription's own id may hold the separator. */
static struct bytes take_last_part(struct bytes *id) {
    struct bytes separator = BYTES(ID_SEPARATOR);
    for (size_t at = id->len; at-- > 0;) {
        if (id->data[at] == separator.data[0] &&
            bytes_starts_with(bytes_skip(*id, at), separator)) {
            struct bytes part = bytes_skip(*id, at + separator.len);
            id->len = at;
            return part;
        }
    }
    return (struct bytes){0};
}

enum stomp_outcome stomp_serve_ack(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    const struct stomp_frame *frame = call->frame;
    const char *name = stomp->reader.version == STOMP_1_2 ? "id" : "message-id";
    struct bytes id = stomp_header(frame, name);
    if (id.data == NULL)
        return stomp_refuse(call, "Missing header", "\"%.*s\" must include the \"%s\" header\n",
                            BYTES_ARG(frame->command), name);
    struct stomp_ack ack = {.consumer_tag = id, .how = SETTLE_ACK};
    if (!bytes_to_u64(take_last_part(&ack.consumer_tag), &ack.delivery_tag))
        return stomp_refuse(call, "Invalid header", "\"%.*s\" must include a valid \"%s\" header\n",
                            BYTES_ARG(frame->command), name);
    /* On this connection, the tag of an earlier one's message is that of another message. */
    if (!bytes_is(take_last_part(&ack.consumer_tag), stomp->session_id))
        return stomp_refuse(call, "Subscription not found",
                            "Message with id \"%.*s\" was not delivered on this connection",
                            BYTES_ARG(id));
    if (bytes_is(frame->command, "NACK"))
        ack.how = stomp_flag(frame, "requeue", stomp->settings->nack_requeues) ? SETTLE_REQUEUE
                                                                               : SETTLE_DISCARD;
    if (stomp_header(frame, "transaction").data != NULL)
        return stomp_defer_ack(call, ack);
    return stomp_settle(stomp, ack, false, &call->error) ? STOMP_DONE : STOMP_REFUSED;
}
