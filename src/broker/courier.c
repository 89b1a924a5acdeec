#include "broker/courier.h"

#include "amqp/admission.h"
#include "broker/deaths.h"
#include "broker/session_state.h"

struct transfer {
    struct mail receipt; /* what the queue is told at the end */
    bool must_arrive;
    size_t unanswered;
    /* The queues that have it, so that trying again does not give them more copies. */
    uint64_t *reached;
    size_t reached_count, reached_capacity;
};

/* One publish to one target. */
struct leg {
    struct transfer *transfer; /* NULL once it is answered */
    uint64_t target;
    bool may_reject; /* else a nack means a full disk or a node that is down, which will pass */
};

struct courier {
    struct broker *broker;
    struct session *session;
    struct ring legs; /* by the number of their publish */
    uint64_t first_number;
    struct id_map unfinished; /* struct transfer, by message id: failed, but reached some */
};

static void transfer_free(struct transfer *transfer) {
    if (transfer != NULL)
        free(transfer->reached);
    free(transfer);
}

static void conclude(struct courier *courier, struct transfer *transfer) {
    post_mail(courier->broker, &transfer->receipt);
    if ((transfer->receipt.flags & MAIL_FAILED) && transfer->reached_count > 0) {
        transfer_free(id_map_remove(&courier->unfinished, transfer->receipt.position));
        id_map_put(&courier->unfinished, transfer->receipt.position, transfer);
    } else {
        transfer_free(transfer);
    }
}

static void fail(struct transfer *transfer) {
    transfer->receipt.flags |= transfer->must_arrive ? MAIL_FAILED : 0;
}

static void finish_leg(struct courier *courier, struct leg *leg, bool stored) {
    struct transfer *transfer = leg->transfer;
    if (transfer == NULL)
        return;
    leg->transfer = NULL;
    if (!stored && !leg->may_reject) {
        transfer->receipt.flags |= MAIL_FAILED;
    } else if (!stored) {
        fail(transfer);
    } else if (transfer->unanswered > 1 || (transfer->receipt.flags & MAIL_FAILED)) {
        transfer->reached = array_reserve(transfer->reached, &transfer->reached_capacity,
                                          transfer->reached_count + 1, sizeof leg->target);
        transfer->reached[transfer->reached_count++] = leg->target;
    }
    if (--transfer->unanswered == 0)
        conclude(courier, transfer);
}

static struct leg *leg_at(const struct courier *courier, size_t position) {
    return ring_at(&courier->legs, position, sizeof(struct leg));
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct courier *courier = context;
    size_t last = number - courier->first_number;
    for (size_t i = multiple ? 0 : last; i <= last; i++)
        finish_leg(courier, leg_at(courier, i), stored);
    for (; courier->legs.count > 0 && leg_at(courier, 0)->transfer == NULL; courier->first_number++)
        ring_drop_front(&courier->legs, 1);
    ring_trim(&courier->legs, sizeof(struct leg));
}

static bool has_reached(const struct transfer *transfer, uint64_t target) {
    for (size_t i = 0; i < transfer->reached_count; i++)
        if (transfer->reached[i] == target)
            return true;
    return false;
}

static void send_to(struct courier *courier, struct transfer *transfer, struct queue_def *target,
                    const struct message *message) {
    if (has_reached(transfer, target->id))
        return;
    struct queue_settings settings;
    queue_settings_resolve(&settings, target, courier->broker->parts.queue_defaults);
    transfer->unanswered++;
    *(struct leg *)ring_push(&courier->legs, sizeof(struct leg)) =
        (struct leg){transfer, target->id, settings.overflow != OVERFLOW_DROP_HEAD};
    session_enqueue(courier->session, &target, 1, message,
                    courier->first_number + courier->legs.count - 1);
}

static void release_delayed(struct courier *courier, struct transfer *transfer,
                            struct exchange *exchange, const struct message *message) {
    const struct route_result *route = &courier->broker->route;
    transfer->must_arrive = true;
    route_published(courier->broker, exchange, message, true);
    for (size_t i = 0; i < route->count; i++)
        send_to(courier, transfer, route->queues[i], message);
    if (route->count == 0)
        unroutable_note(courier->broker, exchange, message->routing_key);
}

static void route_dead_letter(struct courier *courier, struct transfer *transfer,
                              const struct queue_def *source, struct exchange *exchange,
                              const struct message *letter) {
    struct broker *broker = courier->broker;
    route_published(broker, exchange, letter, false);
    if (broker->route.count == 0)
        unroutable_note(broker, exchange, letter->routing_key);
    for (size_t i = 0; i < broker->route.count; i++) {
        struct queue_def *target = broker->route.queues[i];
        if (target->type == QUEUE_DELAY || !death_is_cycle(letter->headers, target->name))
            send_to(courier, transfer, target, letter);
        else
            logger_write(&broker->loop->logger, LEVEL_WARNING,
                         "a dead letter of %s was not sent back to '%.*s': it has died there "
                         "before, and no client has rejected it since",
                         queue_label(source).text, BYTES_ARG(target->name));
    }
    if (transfer->unanswered == 0 && transfer->reached_count == 0)
        fail(transfer);
}

static void dead_letter(struct courier *courier, struct transfer *transfer,
                        const struct queue_def *source, struct message letter,
                        enum death_reason reason) {
    struct broker *broker = courier->broker;
    struct queue_settings settings;
    queue_settings_resolve(&settings, source, broker->parts.queue_defaults);
    if (settings.dead_letter_exchange.data == NULL) /* its policy has been removed */
        return;
    transfer->must_arrive = settings.dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE;
    struct exchange *exchange = vhost_find_exchange(source->vhost, settings.dead_letter_exchange);
    if (exchange == NULL) {
        fail(transfer);
        logger_write(&broker->loop->logger, LEVEL_WARNING,
                     "the dead-letter exchange '%.*s' of %s does not exist, so a message is %s",
                     BYTES_ARG(settings.dead_letter_exchange), queue_label(source).text,
                     transfer->must_arrive ? "kept until it does" : "dropped");
        return;
    }

    struct death death = {source->name, reason, broker->loop->wall_ms,
                          .replaces_keys = settings.dead_letter_routing_key.data != NULL};
    struct buffer properties = {0};
    death_record(&properties, &letter, &death);
    letter.properties = buffer_bytes(&properties);
    letter.exchange = exchange->name;
    letter.has_ttl = false;
    letter.has_died = true;
    if (death.replaces_keys) {
        letter.routing_key = settings.dead_letter_routing_key;
        letter.hidden_keys = (struct bytes){0};
    }
    message_rescan(&letter);
    route_dead_letter(courier, transfer, source, exchange, &letter);
    buffer_free(&properties);
}

static struct courier *courier_new(struct broker *broker, struct vhost *vhost) {
    static const struct session_handler handler = {.confirmed = on_confirmed};
    struct courier *courier = memory_alloc(sizeof *courier);
    *courier = (struct courier){.broker = broker, .first_number = 1};
    courier->session = session_open(broker, vhost, &handler, courier);
    return courier;
}

void courier_take(struct broker *broker, struct resident *source, const struct mail *mail) {
    if (source->courier == NULL)
        source->courier = courier_new(broker, source->def->vhost);
    struct courier *courier = source->courier;
    struct transfer *transfer = id_map_remove(&courier->unfinished, mail->position);
    if (transfer == NULL)
        transfer = memory_zalloc(sizeof *transfer);
    transfer->receipt = (struct mail){.kind = MAIL_TRANSFERRED,
                                      .node = broker->self,
                                      .queue = mail->queue,
                                      .attachment = mail->attachment,
                                      .position = mail->position,
                                      .size = mail->size};
    struct cursor record = cursor_over(mail->payload.bytes);
    struct message message = {0};
    read_message(&record, &message);
    if (source->def->type == QUEUE_DELAY) {
        message_rescan(&message);
        release_delayed(courier, transfer, source->def->delayed_exchange, &message);
    } else {
        dead_letter(courier, transfer, source->def, message, mail->lane);
    }
    if (transfer->unanswered == 0)
        conclude(courier, transfer);
}

void courier_free(struct courier **handle) {
    struct courier *courier = *handle;
    if (courier == NULL)
        return;
    *handle = NULL;
    session_close(&courier->session);
    for (size_t i = 0; i < courier->legs.count; i++) {
        struct transfer *transfer = leg_at(courier, i)->transfer;
        if (transfer != NULL && --transfer->unanswered == 0)
            transfer_free(transfer);
    }
    size_t position = 0;
    for (struct transfer *t; (t = id_map_next(&courier->unfinished, &position)) != NULL;)
        transfer_free(t);
    id_map_free(&courier->unfinished);
    ring_free(&courier->legs);
    free(courier);
}
