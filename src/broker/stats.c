#include "broker/state.h"

#include "base/cursor.h"

struct unroutable_entry {
    struct name_node named; /* by the three names, each as a short string */
    struct unroutable facts;
};

bool broker_queue_report(struct broker *broker, const struct queue_def *queue,
                         struct queue_report *report) {
    (void)broker;
    const struct resident *resident = queue->attachment;
    return resident != NULL && resident->queue != NULL && queue_report(resident->queue, report);
}

bool broker_readers_report(const struct queue_def *queue, struct queue_report *report) {
    const struct resident *resident = queue->attachment;
    return resident != NULL && resident->queue != NULL &&
           queue_readers_report(resident->queue, report);
}

static struct meter *meter_attach(void **attachment) {
    if (*attachment == NULL)
        *attachment = memory_zalloc(sizeof(struct meter));
    return *attachment;
}

void meter_detach(void **attachment) {
    if (*attachment != NULL)
        meter_free(*attachment);
    free(*attachment);
    *attachment = NULL;
}

struct meter *vhost_meter(struct broker *broker, struct vhost *vhost) {
    struct meter *meter = meter_attach(&vhost->attachment);
    meter->parent = &broker->meter;
    return meter;
}

struct meter *exchange_meter(struct exchange *exchange) {
    return meter_attach(&exchange->attachment);
}

const struct meter *broker_meter(const struct broker *broker) {
    return &broker->meter;
}

const struct meter *broker_vhost_meter(const struct broker *broker, const struct vhost *vhost) {
    (void)broker;
    return vhost->attachment;
}

const struct meter *broker_exchange_meter(const struct exchange *exchange) {
    return exchange->attachment;
}

struct broker_totals broker_totals(const struct broker *broker) {
    struct broker_totals totals = broker->totals;
    memcpy(totals.deaths, broker->host.deaths, sizeof totals.deaths);
    return totals;
}

static struct unroutable_entry *entry_of(struct name_node *node) {
    return container_of(node, struct unroutable_entry, named);
}

static void forget_oldest(struct broker *broker) {
    struct name_node *oldest = name_map_first(&broker->unroutable);
    name_map_remove(&broker->unroutable, oldest);
    bytes_free(&oldest->name);
    free(entry_of(oldest));
}

void unroutable_note(struct broker *broker, const struct exchange *exchange, struct bytes key) {
    const struct bytes names[] = {exchange->vhost->name, exchange->name, key};
    uint8_t room[ARRAY_LEN(names) * (1 + NAME_MAX_BYTES)];
    uint8_t *end = room;
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        end = bytes_put(store_u8(end, (uint8_t)names[i].len), names[i]);
    struct bytes name = {room, (size_t)(end - room)};

    struct name_node *node = name_map_find(&broker->unroutable, name);
    if (node != NULL) {
        name_map_remove(&broker->unroutable, node); /* to come last again */
    } else {
        if (broker->unroutable.count == UNROUTABLE_KEPT)
            forget_oldest(broker);
        struct unroutable_entry *entry = memory_zalloc(sizeof *entry);
        node = &entry->named;
        node->name = bytes_copy(name);
        struct cursor in = cursor_over(node->name);
        entry->facts.vhost = read_short_string(&in);
        entry->facts.exchange = read_short_string(&in);
        entry->facts.routing_key = read_short_string(&in);
    }
    name_map_insert(&broker->unroutable, node);
    entry_of(node)->facts.count++;
    entry_of(node)->facts.last_ms = broker->loop->wall_ms;
}

void unroutable_free(struct broker *broker) {
    while (broker->unroutable.count > 0)
        forget_oldest(broker);
}

const struct unroutable *broker_next_unroutable(const struct broker *broker,
                                                const struct unroutable *previous) {
    struct name_node *next =
        previous == NULL
            ? name_map_first(&broker->unroutable)
            : name_map_next(&broker->unroutable,
                            &container_of(previous, struct unroutable_entry, facts)->named);
    return next == NULL ? NULL : &entry_of(next)->facts;
}
