/* A link's messages: from its source into the pump, and from there to its destination. */
#include "bridge/link.h"

enum { LAST_DELIVERY_MS = 300, WITHHOLD_MS = 2000 };

static struct link *link_of(struct pump *pump) {
    return container_of(pump, struct link, pump);
}

/* Another broker gives a stream's offset as a header. */
static uint64_t offset_after(struct link *link, const struct parcel *parcel) {
    struct cursor record = cursor_over(parcel->record.bytes);
    struct message message = {0};
    int64_t offset = -1;
    read_message(&record, &message);
    struct bytes headers = view_read_headers(&link->rewrite.view, &message_formats, &message);
    field_get_int(table_find(headers, "x-stream-offset"), &offset);
    return offset >= 0 ? (uint64_t)offset + 1 : 0;
}

/* A delivery that is not taken goes back when the end closes. No later one is taken, so no
 * acknowledgement covers it. */
void link_on_delivered(void *context, struct parcel *parcel) {
    struct link *link = context;
    if (link->phase > LINK_RUNNING || link->moved + link->pump.parcels.count >= link->limit) {
        slice_release(&parcel->record);
        return;
    }
    if (link->reads_stream && parcel->next_offset == 0)
        parcel->next_offset = offset_after(link, parcel);
    if (link->pump.parcels.count == 0)
        link->progress_ms = link->loop->now_ms;
    link->delivered_ms = link->loop->now_ms;
    pump_take(&link->pump, parcel);
}

void link_on_confirmed(void *context, uint64_t first, uint64_t last, bool is_stored) {
    pump_confirm(&((struct link *)context)->pump, first, last, is_stored);
}

void link_on_writable(void *context) {
    pump_wake(&((struct link *)context)->pump);
}

static enum send_result send_parcel(struct pump *pump, struct parcel *parcel) {
    struct link *link = link_of(pump);
    struct end *end = link_end(link, DESTINATION);
    struct cursor record = cursor_over(parcel->record.bytes);
    struct message message = {0};
    if (end == NULL || link_end(link, SOURCE) == NULL)
        return SEND_LATER;
    read_message(&record, &message);
    message.hidden_keys = (struct bytes){0};
    if (!link->kind->address(link, parcel, &message))
        return SEND_DROPPED;
    return end->type->publish(end, &message, link->queue) ? SEND_PUBLISHED : SEND_LATER;
}

static void finish_parcel(struct pump *pump, const struct parcel *parcel, bool is_last) {
    struct link *link = link_of(pump);
    struct end *source = link_end(link, SOURCE);
    if (parcel->next_offset != 0)
        link->next_offset = parcel->next_offset;
    if (parcel->state == PARCEL_STORED) {
        link->moved++;
        pace_add(&link->pace, link->loop->now_ms, 1);
    }
    link->withheld += link->withholding_ms != 0;
    if (!is_last)
        return;
    link->last_moved_at_ms = link->loop->wall_ms;
    link->progress_ms = link->loop->now_ms;
    link->failures = 0;
    if (link->withholding_ms != 0)
        link->withheld_tag = parcel->tag;
    else if (source != NULL)
        source->type->acknowledge(source, parcel->tag);
}

/* RabbitMQ returns what is on its way to a consumer that is cancelled, and that counts against a
 * quorum queue's delivery limit. Without acknowledgements, deliveries soon cease. */
void link_give_up_source(struct link *link) {
    if (link->is_consuming && link->withholding_ms == 0)
        link->withholding_ms = link->loop->now_ms;
}

static bool have_deliveries_ceased(const struct link *link) {
    uint64_t now_ms = link->loop->now_ms, held = link->pump.parcels.count;
    bool is_source_empty = link->moved + held >= link->taken_when_counted + link->source_messages;
    return link->withheld + held >= link->prefetch ||
           now_ms - link->withholding_ms >= WITHHOLD_MS ||
           (is_source_empty && now_ms - link->delivered_ms >= LAST_DELIVERY_MS);
}

void link_withhold(struct link *link) {
    if (link->withholding_ms == 0 || !script_is_idle(link))
        return;
    if (!link->is_consuming)
        link_acknowledge_withheld(link);
    else if (have_deliveries_ceased(link))
        link_cancel(link);
}

void link_acknowledge_withheld(struct link *link) {
    struct end *source = link_end(link, SOURCE);
    if (link->withheld_tag != 0 && source != NULL)
        source->type->acknowledge(source, link->withheld_tag);
    link->withholding_ms = link->withheld = link->withheld_tag = 0;
}

static void after_round(struct pump *pump) {
    struct link *link = link_of(pump);
    struct end *source = link_end(link, SOURCE);
    if (source != NULL)
        source->type->set_room(source, !pump_is_full(pump));
    task_schedule(link->loop, &link->step);
}

const struct pump_events link_pump_events = {send_parcel, finish_parcel, after_round};

const char *link_blockage(const struct link *link) {
    const struct end *end = link_end(link, DESTINATION);
    if (end == NULL || link->pump.parcels.count == 0)
        return NULL;
    if (end->blocked != NULL)
        return end->blocked;
    return link->pump.refusals > 0 ? "the destination refuses messages: it is full or unavailable"
                                   : NULL;
}
