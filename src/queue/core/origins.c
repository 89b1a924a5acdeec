/* origins.c: the proxies that are attached to a queue, and the mail that all queue types handle
 * alike. */
#include "message/selector.h"
#include "queue/core/core.h"

#include "base/error.h"
#include "queue/question.h"

struct mail origin_address(const struct queue *queue, const struct origin *origin,
                           struct mail mail) {
    mail.node = origin->node;
    mail.queue = queue->def->id;
    mail.attachment = origin->attachment;
    mail.is_reader = origin->is_reader;
    return mail;
}

void origin_post(struct queue *queue, const struct origin *origin, struct mail mail) {
    mail = origin_address(queue, origin, mail);
    outbox_post(queue, &mail, false);
}

void origin_answer(struct queue *queue, const struct origin *origin, const struct mail *request,
                   struct mail answer) {
    answer.sequence = request->sequence;
    origin_post(queue, origin, answer);
}

void origin_refuse(struct queue *queue, const struct origin *origin, const struct mail *request,
                   enum refusal why) {
    origin_answer(queue, origin, request, (struct mail){.kind = MAIL_REFUSED, .refused.why = why});
}

static struct origin *origin_of(struct list_node *node) {
    return node == NULL ? NULL : container_of(node, struct origin, in_queue);
}

struct origin *origin_find(const struct queue *queue, uint32_t node, bool is_reader) {
    struct origin *origin = origin_of(list_first(&queue->origins));
    while (origin != NULL && (origin->node != node || origin->is_reader != is_reader))
        origin = origin_of(list_next(&queue->origins, &origin->in_queue));
    return origin;
}

static void free_consumer(struct queue *queue, struct consumer *consumer) {
    consumers_remove(&queue->consumers, consumer);
    selector_free(&consumer->selector);
    slice_release(&consumer->arguments);
    slice_release(&consumer->place.records);
    free(consumer);
}

static void free_mail(struct ring *ring) {
    for (size_t i = 0; i < ring->count; i++)
        slice_release(&((struct mail *)ring_at(ring, i, sizeof(struct mail)))->payload);
    ring_free(ring);
}

struct origin *origin_new(struct queue *queue, uint32_t node, bool is_reader) {
    struct origin *origin = memory_alloc(sizeof *origin);
    *origin = (struct origin){.node = node, .is_reader = is_reader, .is_away = !is_reader};
    list_push_back(&queue->origins, &origin->in_queue);
    return origin;
}

void origin_remove_consumer(struct queue *queue, struct consumer *consumer) {
    id_map_remove(&consumer->origin->consumers, consumer->id);
    free_consumer(queue, consumer);
    if (queue->stage == STAGE_LEADING)
        lifetime_consumer_left(queue);
}

void origin_clear_inbox(struct origin *origin) {
    for (size_t i = 0; i < origin->inbox.count; i++)
        slice_release(
            &((struct letter *)ring_at(&origin->inbox, i, sizeof(struct letter)))->mail.payload);
    ring_free(&origin->inbox);
    free_mail(&origin->held_back);
    free_mail(&origin->batches);
    origin->reclaimed_bytes = 0;
    origin->browsed_index = 0;
}

/* Returns whether it had consumers. */
static bool free_origin(struct queue *queue, struct origin *origin) {
    bool had_consumers = origin->consumers.count > 0;
    size_t position = 0;
    for (struct consumer *c; (c = id_map_next(&origin->consumers, &position)) != NULL;)
        free_consumer(queue, c);
    id_map_free(&origin->consumers);
    origin_clear_inbox(origin);
    list_remove(&origin->in_queue);
    free(origin);
    return had_consumers;
}

void origin_drop(struct queue *queue, struct origin *origin) {
    if (origin != NULL && free_origin(queue, origin) && queue->stage == STAGE_LEADING)
        lifetime_consumer_left(queue);
}

static void node_left(struct queue *queue, uint32_t node) {
    if (queue->stage == STAGE_LEADING && queue->machine->node_left != NULL)
        queue->machine->node_left(queue, node);
}

void origins_drop_node(struct queue *queue, uint32_t node) {
    origin_drop(queue, origin_find(queue, node, false));
    origin_drop(queue, origin_find(queue, node, true));
    node_left(queue, node);
}

static struct mail moved(const struct queue *queue) {
    return (struct mail){.kind = MAIL_MOVED, .leader.node = log_leader(queue->log)};
}

void origins_dismiss(struct queue *queue) {
    for (struct origin *origin; (origin = origin_of(list_first(&queue->origins))) != NULL;) {
        origin_post(queue, origin, moved(queue));
        free_origin(queue, origin);
    }
}

static void attach(struct queue *queue, const struct mail *mail) {
    struct origin origin = {.node = mail->node,
                            .is_reader = mail->is_reader,
                            .incarnation = mail->attach.incarnation,
                            .attachment = mail->attachment};
    bool may_read = queue_traits(queue->def)->is_log && queue->stage != STAGE_RESTORING;
    if (origin.is_reader ? !may_read : queue->stage != STAGE_LEADING || queue->handover.is_frozen) {
        origin_post(queue, &origin, moved(queue));
        return;
    }
    if (origin.is_reader)
        origin_drop(queue, origin_find(queue, origin.node, true));
    struct origin *kept = origin_find(queue, origin.node, origin.is_reader);
    if (kept == NULL)
        kept = origin_new(queue, origin.node, origin.is_reader);
    else /* the proxy is about to list its consumers and messages again */
        absence_begin(queue, kept);
    kept->incarnation = origin.incarnation;
    kept->attachment = origin.attachment;
    origin_post(
        queue, kept,
        (struct mail){.kind = MAIL_ATTACHED,
                      .attached.settled_sequence = sender_at(queue, kept).settled_sequence});
}

static bool begins_removal(const struct mail *mail) {
    return mail->kind == MAIL_HOLD || mail->kind == MAIL_RETIRE;
}

/* Publishes are held back, and so is any mail that must not overtake them. */
static bool may_be_held_back(const struct mail *mail) {
    return mail->kind == MAIL_ENQUEUE || mail->kind == MAIL_GET ||
           (mail_is_question(mail) && mail->kind != MAIL_PURGE);
}

/* A repeat needs no room, since it is not stored. */
static bool can_store(struct queue *queue, const struct origin *origin, const struct mail *batch) {
    enum { REPLICAS_POLL_MS = 100 };
    size_t bytes = batch->payload.bytes.len;
    if (sender_repeats(queue, origin, batch->sequence))
        return true;
    if (!log_has_room(queue->log, bytes, FOR_MESSAGES))
        return false;
    if (queue->def->members.count <= 1 ||
        queue->host->replicas_have_room(queue->host, queue->def, bytes))
        return true;
    queue_wake_at_loop_time(queue, queue->loop->now_ms + REPLICAS_POLL_MS);
    return false;
}

/* A batch that does not fit on disk waits, since a publisher without confirms would not see a
 * refusal. Other mail overtakes it, so that consumers and purges can free space. */
static void receive_batch(struct queue *queue, struct origin *origin, struct mail *batch) {
    if (origin->batches.count == 0 && can_store(queue, origin, batch)) {
        enqueue_batch(queue, origin, batch);
        return;
    }
    *(struct mail *)ring_push(&origin->batches, sizeof *batch) = *batch;
    batch->payload = (struct slice){0};
}

static void store_waiting_batches(struct queue *queue, struct origin *origin) {
    for (; origin->batches.count > 0; ring_drop_front(&origin->batches, 1)) {
        struct mail *batch = ring_at(&origin->batches, 0, sizeof *batch);
        if (removal_holds_back(queue) || !can_store(queue, origin, batch))
            return;
        enqueue_batch(queue, origin, batch);
        slice_release(&batch->payload);
        queue_wake(queue); /* to answer, if it needs no commit */
    }
    ring_free(&origin->batches);
}

/* May take the payload. */
static void take_in(struct queue *queue, struct origin *origin, struct mail *mail) {
    if (mail->kind == MAIL_ENQUEUE) {
        if (!origin->is_reader && mail->enqueue.count > 0)
            receive_batch(queue, origin, mail);
    } else if (!begins_removal(mail) || removal_admit(queue, origin, mail)) {
        *(struct letter *)ring_push(&origin->inbox, sizeof(struct letter)) =
            (struct letter){*mail, queue->last_batch_index};
        mail->payload = (struct slice){0};
    }
}

void origins_resume(struct queue *queue) {
    if (!removal_holds_back(queue) && !removal_is_retired(queue))
        lifetime_resume(queue);
    for (struct list_node *n = list_first(&queue->origins); n != NULL;
         n = list_next(&queue->origins, n)) {
        store_waiting_batches(queue, origin_of(n));
        struct ring *held_back = &origin_of(n)->held_back;
        for (; held_back->count > 0 && !removal_holds_back(queue); ring_drop_front(held_back, 1)) {
            struct mail *mail = ring_at(held_back, 0, sizeof *mail);
            take_in(queue, origin_of(n), mail);
            slice_release(&mail->payload);
        }
        if (held_back->count == 0)
            ring_free(held_back);
    }
}

void origins_receive(struct queue *queue, struct mail *mail) {
    struct origin *origin = origin_find(queue, mail->node, mail->is_reader);
    if (mail->kind == MAIL_ATTACH) {
        attach(queue, mail);
    } else if (mail->kind == MAIL_ABSENT) {
        if (!queue->handover.is_frozen && (origin == NULL || origin->attachment == 0)) {
            origin_drop(queue, origin);
            node_left(queue, mail->node);
        }
    } else if (mail->kind == MAIL_TRANSFERRED) {
        if (queue->stage == STAGE_LEADING && mail->transferred.term == queue->term &&
            queue->machine->transferred != NULL)
            queue->machine->transferred(queue, &mail->transferred);
        if (mail->transferred.news == TRANSFER_DONE)
            queue->passing_on_until_ms = 0; /* dead letters are making progress */
    } else if (mail->kind == MAIL_MAY_END) {
        if (queue->stage == STAGE_LEADING)
            lifetime_end(queue);
    } else if (origin == NULL || origin->attachment != mail->attachment) {
        return;
    } else if (may_be_held_back(mail) &&
               (origin->held_back.count > 0 || removal_holds_back(queue))) {
        *(struct mail *)ring_push(&origin->held_back, sizeof *mail) = *mail;
        mail->payload = (struct slice){0};
    } else {
        take_in(queue, origin, mail);
    }
}

static void take_credit(struct queue *queue, struct consumer *consumer,
                        const struct mail_credit *credit) {
    consumer->limit = credit->limit;
    consumer->limit_bytes = credit->limit_bytes;
    consumer->settled = credit->settled;
    consumer->on_demand = credit->on_demand;
    consumer->wants_counts = credit->wants_counts;
    consumer->drains = credit->drains;
    if (credit->report != consumer->report && credit->report != 0 &&
        !list_is_linked(&consumer->in_reporting))
        list_push_back(&queue->consumers.reporting, &consumer->in_reporting);
    consumer->report = credit->report;
}

struct consumer *origin_add_consumer(struct queue *queue, struct origin *origin,
                                     const struct mail *mail) {
    struct consumer *consumer = memory_alloc(sizeof *consumer);
    *consumer = (struct consumer){.id = mail->consumer,
                                  .origin = origin,
                                  .is_away = origin->is_away,
                                  .is_named = true,
                                  .no_ack = mail->subscribe.no_ack,
                                  .reads_chunks = mail->subscribe.reads_chunks,
                                  .exclusive = mail->subscribe.is_exclusive,
                                  .arguments = slice_copy(mail->payload.bytes)};
    *(mail->subscribe.by_time ? &consumer->place.since_ms : &consumer->place.offset) =
        mail->subscribe.start;
    struct error checked_by_its_session;
    consumer_settings_parse(&consumer->settings, queue->def, consumer->arguments.bytes,
                            (int64_t)queue->loop->wall_ms, &checked_by_its_session);
    if (queue_traits(queue->def)->is_log)
        consumer->selector = selector_new(consumer->arguments.bytes);
    take_credit(queue, consumer, &mail->subscribe.credit);
    queue->consumers.single = queue->settings.single_active_consumer;
    id_map_put(&origin->consumers, consumer->id, consumer);
    consumers_add(&queue->consumers, consumer);
    return consumer;
}

/* A consumer that was away restarts its credit counts at zero, as its proxy does. */
static void restart_consumer(struct queue *queue, struct consumer *consumer,
                             const struct mail *mail) {
    consumer->is_named = true;
    consumer->sent = consumer->sent_bytes = consumer->report = 0;
    take_credit(queue, consumer, &mail->subscribe.credit);
    consumers_update(&queue->consumers, consumer);
}

static bool subscribe(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct consumers *set = &queue->consumers;
    if (queue->stage == STAGE_LEADING && removal_is_retired(queue))
        return false;
    bool clashes = set->exclusive != NULL || (mail->subscribe.is_exclusive && set->count > 0);
    struct consumer *consumer = id_map_get(&origin->consumers, mail->consumer);
    if (clashes && consumer == NULL && !mail->subscribe.is_resumed) {
        if (absence_is_gathering(queue))
            return false;
        origin_refuse(queue, origin, mail, REFUSAL_EXCLUSIVE_USE);
        return true;
    }
    if (queue->stage == STAGE_LEADING)
        lifetime_use(queue);
    if (queue->machine->prepare_consumer != NULL && !queue->machine->prepare_consumer(queue))
        return false;
    if (consumer == NULL)
        consumer = origin_add_consumer(queue, origin, mail);
    else
        restart_consumer(queue, consumer, mail);
    if (mail->subscribe.was_active && set->active != consumer &&
        (set->active == NULL || (set->active->origin == origin && !set->active->is_named)))
        set->was_active = consumer;
    if (!mail->subscribe.is_resumed) {
        /* The next leader must know of an exclusive consumer. */
        struct mail answer = origin_address(
            queue, origin, (struct mail){.kind = MAIL_DONE, .sequence = mail->sequence});
        outbox_post(queue, &answer, consumer->exclusive);
    }
    return true;
}

static bool unsubscribe(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct consumer *consumer = id_map_get(&origin->consumers, mail->consumer);
    if (consumer != NULL) {
        if (!mail->unsubscribe.is_abrupt)
            queue->machine->work(queue);
        origin_remove_consumer(queue, consumer);
    }
    /* Whoever cancels the last consumer of an auto-delete queue expects it to be gone. */
    if (lifetime_is_ending(queue))
        return false;
    origin_answer(queue, origin, mail, (struct mail){.kind = MAIL_DONE});
    return true;
}

bool queue_may_answer(struct queue *queue, const struct letter *question) {
    return question->after_index <= queue_visible_index(queue) && !absence_is_gathering(queue);
}

bool queue_count_settled(struct queue *queue, struct queue_report *report) {
    queue->machine->work(queue);
    return (queue_has_budget(queue) || queue->consumers.count > 0) && queue_report(queue, report);
}

static bool declare(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct queue_report report;
    if (removal_is_retired(queue) || !queue_count_settled(queue, &report))
        return false;
    lifetime_use(queue);
    /* Answer after the commit, so that the acks which the counts reflect are durable. */
    answer_when_committed(
        queue, origin,
        (struct mail){.kind = MAIL_COUNTED,
                      .sequence = mail->sequence,
                      .counted = {.messages = report.ready, .consumers = report.consumers}},
        true);
    return true;
}

static bool handle(struct queue *queue, struct origin *origin, const struct letter *letter) {
    const struct mail *mail = &letter->mail;
    switch (mail->kind) {
    case MAIL_SUBSCRIBE:
        return subscribe(queue, origin, mail);
    case MAIL_UNSUBSCRIBE:
        return unsubscribe(queue, origin, mail);
    case MAIL_FLUSH:
        origin_answer(queue, origin, mail, (struct mail){.kind = MAIL_DONE});
        return true;
    case MAIL_CREDIT: {
        struct consumer *consumer = id_map_get(&origin->consumers, mail->consumer);
        if (consumer != NULL) {
            consumer->is_named = true;
            take_credit(queue, consumer, &mail->credit);
            consumers_update(&queue->consumers, consumer);
        }
        return true;
    }
    default:
        break;
    }
    if (origin->is_reader)
        return true;
    if (begins_removal(mail))
        return removal_prepare(queue, origin, letter);
    /* A get or a question must see every message that was published before it. */
    if (mail->kind == MAIL_GET && letter->after_index > queue_visible_index(queue))
        return false;
    if (mail_is_question(mail) && !queue_may_answer(queue, letter))
        return false;
    if (mail->kind == MAIL_DECLARE)
        return declare(queue, origin, mail);
    if (mail->kind == MAIL_PURGE)
        return removal_purge(queue, origin, mail);
    if (!queue->machine->handle(queue, origin, mail))
        return false;
    if (mail->kind == MAIL_RECLAIM)
        absence_end(queue, origin);
    return true;
}

void origins_serve(struct queue *queue) {
    for (struct list_node *n = list_first(&queue->origins); n != NULL;
         n = list_next(&queue->origins, n)) {
        if (origin_of(n)->batches.count > 0)
            store_waiting_batches(queue, origin_of(n));
        struct ring *inbox = &origin_of(n)->inbox;
        for (; inbox->count > 0; ring_drop_front(inbox, 1)) {
            struct letter *letter = ring_at(inbox, 0, sizeof *letter);
            if (!handle(queue, origin_of(n), letter))
                break;
            slice_release(&letter->mail.payload);
        }
        if (inbox->count == 0)
            ring_free(inbox);
    }
}
