#include "broker/relocation/relocation.h"

#include "broker/relocation/state.h"
#include "cluster/peers/peers.h"

void relocation_end(struct relocation *relocation, enum relocation_end how) {
    if (relocation->is_ending)
        return;
    relocation->is_ending = true;
    struct catalog_command command = {
        CATALOG_END_RELOCATION,
        .end_relocation = {relocation->resident->def->id, relocation->number, how}};
    catalog_submit(relocation->broker->parts.catalog, &command, NULL, NULL);
}

void relocation_send(struct relocation *relocation, enum relocation_message kind, uint64_t value,
                     struct bytes rest, struct slice body) {
    struct buffer head = {0};
    write_u8(&head, kind);
    write_varint(&head, relocation->resident->def->id);
    write_varint(&head, relocation->number);
    write_varint(&head, value);
    write_bytes(&head, rest);
    if (!peers_send(relocation->broker->parts.peers, relocation->peer, PEER_RELOCATION,
                    buffer_bytes(&head), body))
        relocation_end(relocation, RELOCATION_NODE_LOST);
    buffer_free(&head);
}

static bool take(struct relocation *relocation, uint8_t kind, uint64_t value, struct bytes rest,
                 struct slice body) {
    if (relocation->is_departure != (kind == RELOCATION_ACK))
        return false;
    if (kind == RELOCATION_ACK)
        departure_take_ack(relocation, value);
    else if (kind == RELOCATION_OFFER)
        arrival_take_offer(relocation);
    else if (kind == RELOCATION_ENTRY)
        return arrival_take_entry(relocation, value, rest, body);
    else
        return kind == RELOCATION_IMAGE && arrival_take_image(relocation, value, rest, body);
    return true;
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    struct broker *broker = context;
    struct cursor in = cursor_over(head);
    uint8_t kind = read_u8(&in);
    const struct queue_def *def = catalog_queue_by_id(broker->parts.catalog, read_varint(&in));
    uint64_t number = read_varint(&in);
    uint64_t value = read_varint(&in);
    const struct resident *resident = def != NULL ? def->attachment : NULL;
    struct relocation *relocation = resident != NULL ? resident->relocation : NULL;
    if (relocation == NULL || relocation->number != number || relocation->peer != from ||
        relocation->is_ending)
        return;
    if (in.failed || !take(relocation, kind, value, in.rest, body)) {
        logger_write(&broker->loop->logger, LEVEL_ERROR, "%s sent a part of %s that makes no sense",
                     peers_name(broker->parts.peers, from), queue_label(def).text);
        relocation_end(relocation, RELOCATION_UNREADABLE);
    }
}

/* A new home that has the whole queue no longer needs the old one. */
static void on_down(void *context, uint32_t node) {
    struct broker *broker = context;
    catalog_for_each_linked (struct relocation, relocation, &broker->relocations, in_broker)
        if (relocation->peer == node &&
            (relocation->is_departure || relocation->arrival.staged != NULL))
            relocation_end(relocation, RELOCATION_NODE_LOST);
}

void relocations_start(struct broker *broker) {
    static const struct peer_events events = {.received = on_received, .down = on_down};
    peers_serve(broker->parts.peers, PEER_RELOCATION, &events, broker);
}

void relocations_stop(struct broker *broker) {
    peers_serve(broker->parts.peers, PEER_RELOCATION, NULL, NULL);
}

void relocation_begin(struct broker *broker, struct resident *resident) {
    const struct queue_def *def = resident->def;
    bool is_departure = def->home == broker->self;
    if (resident->relocation != NULL || def->relocation.to == 0 ||
        (!is_departure && def->relocation.to != broker->self))
        return;
    struct relocation *relocation = memory_zalloc(sizeof *relocation);
    relocation->broker = broker;
    relocation->resident = resident;
    relocation->number = def->relocation.number;
    relocation->peer = is_departure ? def->relocation.to : def->home;
    relocation->is_departure = is_departure;
    resident->relocation = relocation;
    list_push_back(&broker->relocations, &relocation->in_broker);
    (is_departure ? departure_begin : arrival_begin)(relocation);
}

void relocation_drop(struct resident *resident, bool is_deleted) {
    struct relocation *relocation = resident->relocation;
    if (relocation == NULL)
        return;
    if (relocation->is_departure)
        departure_free(relocation);
    else
        arrival_free(relocation, !is_deleted);
    task_cancel(&relocation->task);
    timer_stop(relocation->broker->loop, &relocation->timer);
    slice_release(&relocation->image.snapshot);
    slice_release(&relocation->image.live);
    list_remove(&relocation->in_broker);
    free(relocation);
    resident->relocation = NULL;
}

static void log_outcome(const struct relocation *relocation, bool has_moved) {
    const struct queue_def *def = relocation->resident->def;
    struct logger *logger = &relocation->broker->loop->logger;
    const char *peer = peers_name(relocation->broker->parts.peers, relocation->peer);
    const char *direction = relocation->is_departure ? "to" : "here from";
    const char *problem = relocation_problem(def->last_relocation_end);
    if (has_moved)
        logger_write(logger, LEVEL_INFO, "%s has moved %s %s", queue_label(def).text, direction,
                     peer);
    else
        logger_write(logger, LEVEL_WARNING, "%s was not moved %s %s: %s", queue_label(def).text,
                     direction, peer, problem != NULL ? problem : "the move was given up");
}

struct slice relocation_conclude(struct resident *resident) {
    struct relocation *relocation = resident->relocation;
    if (relocation == NULL || relocation->number == resident->def->relocation.number)
        return (struct slice){0};
    bool is_home = resident->def->home == relocation->broker->self;
    log_outcome(relocation, is_home != relocation->is_departure);
    struct slice live = {0};
    if (is_home && relocation->is_departure)
        queue_thaw(resident->queue);
    else if (is_home)
        live = slice_retain(relocation->image.live);
    relocation_drop(resident, !is_home);
    return live;
}
