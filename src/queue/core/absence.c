/* absence.c: what a queue keeps for a node whose proxy is not attached. The node's consumers stay
 * registered but are sent nothing, and its messages stay unacknowledged, until it attaches again or
 * is gone. */
#include "queue/core/core.h"

/* How long a new leader waits for a live node to attach, before it serves the others. */
enum { GATHERING_MS = 3000 };

void absence_begin(struct queue *queue, struct origin *origin) {
    origin->attachment = 0;
    origin->is_away = true;
    origin_clear_inbox(origin);
    size_t position = 0;
    for (struct consumer *c; (c = id_map_next(&origin->consumers, &position)) != NULL;) {
        c->is_away = true;
        c->is_named = false;
        consumers_update(&queue->consumers, c);
    }
}

void absence_end(struct queue *queue, struct origin *origin) {
    struct consumers *set = &queue->consumers;
    origin->is_away = origin->is_awaited = false;
    size_t count = origin->consumers.count;
    void **consumers = id_map_values(&origin->consumers);
    for (size_t i = 0; i < count; i++) {
        struct consumer *consumer = consumers[i];
        if (!consumer->is_named) {
            origin_remove_consumer(queue, consumer);
            continue;
        }
        consumer->is_away = false;
        consumers_update(set, consumer);
        if (set->single) /* it may have missed a change */
            origin_post(queue, origin,
                        (struct mail){.kind = MAIL_ACTIVITY,
                                      .consumer = consumer->id,
                                      .activity.is_active = set->active == consumer});
    }
    free((void *)consumers);
}

void absence_inherit(struct queue *queue, uint32_t node, unsigned seat) {
    struct origin *origin = origin_find(queue, node, false);
    if (origin == NULL)
        origin = origin_new(queue, node, false);
    if (seat == 0)
        return;
    struct consumer *stand_in = origin_add_consumer(
        queue, origin,
        &(struct mail){.kind = MAIL_SUBSCRIBE, .subscribe.is_exclusive = seat & SEAT_EXCLUSIVE});
    stand_in->is_named = false;
    if (seat & SEAT_ACTIVE)
        consumers_activate(&queue->consumers, stand_in);
}

void absence_gather(struct queue *queue) {
    uint32_t nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = queue->host->live_nodes(queue->host, nodes); i < count; i++) {
        struct origin *origin = origin_find(queue, nodes[i], false);
        if (origin != NULL)
            origin->is_awaited = true;
        queue_post(queue, nodes[i], (struct mail){.kind = MAIL_SUMMON});
    }
    queue->gathering_ends_ms = queue->loop->now_ms + GATHERING_MS;
    for (struct list_node *n = list_first(&queue->origins), *next; n != NULL; n = next) {
        next = list_next(&queue->origins, n);
        const struct origin *origin = container_of(n, struct origin, in_queue);
        if (!origin->is_reader && queue->host->is_gone(queue->host, origin->node))
            origins_drop_node(queue, origin->node);
    }
}

bool absence_is_gathering(struct queue *queue) {
    if (queue->loop->now_ms >= queue->gathering_ends_ms)
        return false;
    for (struct list_node *n = list_first(&queue->origins); n != NULL;
         n = list_next(&queue->origins, n)) {
        if (container_of(n, struct origin, in_queue)->is_awaited) {
            queue_wake_at_loop_time(queue, queue->gathering_ends_ms);
            return true;
        }
    }
    queue->gathering_ends_ms = 0;
    queue_wake(queue); /* for the mail that has waited */
    return false;
}

unsigned absence_seat(const struct queue *queue, const struct origin *origin) {
    const struct consumers *set = &queue->consumers;
    if (origin == NULL || origin->consumers.count == 0)
        return 0;
    const struct consumer *active = set->active != NULL ? set->active : set->was_active;
    return SEAT_CONSUMES | (active != NULL && active->origin == origin ? SEAT_ACTIVE : 0) |
           (set->exclusive != NULL && set->exclusive->origin == origin ? SEAT_EXCLUSIVE : 0);
}

void queue_node_changed(struct queue *queue, uint32_t node, enum node_change change) {
    if (queue->handover.is_frozen) /* whoever goes on with it begins with absence_gather */
        return;
    if (!replica_is_current(queue))
        replica_reset(queue);
    struct origin *origin = origin_find(queue, node, false);
    if (change == NODE_IS_GONE) {
        origins_drop_node(queue, node);
    } else if (change == NODE_IS_DOWN) {
        origin_drop(queue, origin_find(queue, node, true));
        if (origin != NULL) {
            absence_begin(queue, origin);
            origin->is_awaited = false;
        }
    } else if (origin != NULL) {
        queue_post(queue, node, (struct mail){.kind = MAIL_SUMMON});
    }
    queue_wake(queue);
}
