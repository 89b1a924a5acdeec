#include "broker/forwarder.h"

#include "broker/onward.h"
#include "broker/outlet.h"
#include "broker/proxy.h"
#include "broker/session_state.h"
#include "broker/taps.h"

enum {
    WARNING_EVERY_MS = 10000,
    LEADER_CHECK_MS = 1000,
    /* A queue's window counts each message once, however many targets it has. This bounds the
     * copies, for all the queues of a node together. */
    NODE_PROMPT_BYTES = 16 * 1024 * 1024,
};

/* A message that the queue has handed over, until all its targets have it. */
struct transfer {
    struct ticket ticket;
    uint64_t charged_bytes; /* charged to the queue's window until the next report */
    uint32_t unfinished;    /* targets that have yet to store it... */
    uint32_t prompt;        /* ...and those of them that should answer soon */
    bool needs_route;       /* a target has gone, or there was none */
    bool is_in_history;     /* of the x-recent-history exchanges on its route */
    bool has_arrived;       /* at some target */
    bool has_waited;        /* for a target */
    /* The targets that have it, so that routing it again does not give them more copies. */
    uint64_t *reached;
    size_t reached_count, reached_capacity;
};

struct forwarder {
    struct broker *broker;
    struct resident *source;
    uint64_t term;
    struct outlets outlets;
    struct id_map transfers; /* by message id */
    struct ring inbox;       /* struct mail, that waits for the node to have room */
    struct list_node in_waiting;
    struct onward onward; /* of the message at hand */
    struct timer leader_check;
    uint64_t quiet_until_ms;
};

static void transfer_free(struct transfer *transfer) {
    if (transfer != NULL)
        free(transfer->reached);
    free(transfer);
}

static void tell_source(struct forwarder *forwarder, struct mail_transferred news) {
    news.term = forwarder->term;
    post_mail(forwarder->broker, &(struct mail){.kind = MAIL_TRANSFERRED,
                                                .node = forwarder->broker->self,
                                                .queue = forwarder->source->def->id,
                                                .transferred = news});
}

/* The queue's window covers only messages that are making progress, so a held or unrouted one
 * releases its bytes. */
static void report(struct forwarder *forwarder, struct transfer *transfer) {
    if (transfer->prompt > 0 || (transfer->unfinished > 0 && transfer->charged_bytes == 0))
        return;
    enum transfer_news news = transfer->unfinished > 0 ? TRANSFER_HELD
                              : transfer->needs_route  ? TRANSFER_UNROUTED
                                                       : TRANSFER_DONE;
    tell_source(forwarder, (struct mail_transferred){.news = news,
                                                     .is_lost = !transfer->has_arrived,
                                                     .id = transfer->ticket.id,
                                                     .charged_bytes = transfer->charged_bytes});
    transfer->charged_bytes = 0;
    if (news == TRANSFER_DONE)
        transfer_free(id_map_remove(&forwarder->transfers, transfer->ticket.id));
}

static void note(struct transfer *transfer, uint64_t target, enum outlet_event event) {
    transfer->prompt += event == OUTLET_SENT;
    transfer->has_arrived |= event == OUTLET_STORED;
    transfer->has_waited |= event == OUTLET_WAITING;
    transfer->unfinished -= event == OUTLET_STORED || event == OUTLET_GONE;
    transfer->needs_route |= event == OUTLET_GONE;
    if (event == OUTLET_STORED && (transfer->unfinished > 0 || transfer->needs_route)) {
        transfer->reached = array_reserve(transfer->reached, &transfer->reached_capacity,
                                          transfer->reached_count + 1, sizeof target);
        transfer->reached[transfer->reached_count++] = target;
    }
}

static void hear(struct outlets *outlets, uint64_t target, uint64_t id, enum outlet_event event,
                 bool was_sent) {
    struct forwarder *forwarder = container_of(outlets, struct forwarder, outlets);
    struct transfer *transfer = id_map_get(&forwarder->transfers, id);
    if (event == OUTLET_RECALLED) {
        tell_source(forwarder, (struct mail_transferred){
                                   .news = TRANSFER_RECALLED, .id = id, .target = target});
    } else if (transfer != NULL) { /* otherwise it has been purged */
        transfer->prompt -= was_sent;
        note(transfer, target, event);
        report(forwarder, transfer);
    }
}

static bool has_reached(const struct transfer *transfer, uint64_t target) {
    for (size_t i = 0; i < transfer->reached_count; i++)
        if (transfer->reached[i] == target)
            return true;
    return false;
}

/* A target that dead-letters what it refuses would make a copy at each retry, so a message that
 * must arrive asks for a plain refusal. */
static const struct message *addressed_to(struct forwarder *forwarder, struct onward *onward,
                                          const struct queue_def *target) {
    bool asks_for_refusal =
        onward->must_arrive &&
        onward_settings(forwarder->broker, target).overflow != OVERFLOW_DROP_HEAD;
    onward->message.when_full = asks_for_refusal ? WHEN_FULL_REFUSE : WHEN_FULL_PASS_ON;
    return &onward->message;
}

static void offer_to_all(struct forwarder *forwarder, struct transfer *transfer,
                         struct onward *onward) {
    onward->message.record = record_to_share(&onward->message, onward->target_count);
    for (size_t i = 0; i < onward->target_count; i++) {
        struct queue_def *target = onward->targets[i];
        if (has_reached(transfer, target->id))
            continue;
        transfer->unfinished++;
        flows_note_forwarded(onward->exchange, proxy_for(forwarder->broker, target, PROXY_WRITER));
        note(transfer, target->id,
             outlet_offer(&forwarder->outlets, target, transfer->ticket,
                          addressed_to(forwarder, onward, target)));
    }
    /* A delayed message that was waiting for a queue survives that queue's deletion, and is routed
     * again. */
    bool is_owed = onward->must_arrive ||
                   (transfer->has_waited && queue_traits(forwarder->source->def)->is_hidden);
    transfer->needs_route = is_owed && transfer->unfinished == 0 && transfer->reached_count == 0;
}

/* The route may have changed while the message waited. */
static void resume(struct forwarder *forwarder, struct transfer *transfer, struct onward *onward,
                   uint64_t target) {
    const struct message *message = NULL;
    for (size_t i = 0; i < onward->target_count && message == NULL; i++)
        if (onward->targets[i]->id == target)
            message = addressed_to(forwarder, onward, onward->targets[i]);
    note(transfer, target, outlet_resume(&forwarder->outlets, target, transfer->ticket, message));
}

static void complain(struct forwarder *forwarder, const struct onward *onward) {
    struct loop *loop = forwarder->broker->loop;
    if (onward->is_unroutable)
        unroutable_note(forwarder->broker, onward->exchange, &onward->message);
    if (onward->problem == NULL || loop->now_ms < forwarder->quiet_until_ms)
        return;
    forwarder->quiet_until_ms = loop->now_ms + WARNING_EVERY_MS;
    logger_write(&loop->logger, LEVEL_WARNING, "a dead letter of %s %s",
                 queue_label(forwarder->source->def).text, onward->problem);
}

static void pass_on(struct forwarder *forwarder, struct transfer *transfer,
                    const struct mail *mail) {
    struct cursor record = cursor_over(mail->payload.bytes);
    struct message message = {0};
    read_message(&record, &message);
    struct onward *onward = &forwarder->onward;
    onward_route(onward, forwarder->broker, forwarder->source->def, message, mail->transfer.reason,
                 mail->transfer.failures);
    complain(forwarder, onward);
    if (onward->exchange != NULL && !transfer->is_in_history) {
        transfer->is_in_history = true;
        history_record(forwarder->broker, onward->exchange, &onward->message,
                       forwarder->source->def->type == QUEUE_DELAY);
        taps_deliver(forwarder->broker, &onward->message);
    }
    if (transfer->unfinished == 0)
        offer_to_all(forwarder, transfer, onward);
    else if (mail->transfer.target != 0)
        resume(forwarder, transfer, onward, mail->transfer.target);
    slice_release(&onward->message.record);
}

/* Frees the forwarder once its queue stops leading. The next leader starts afresh. */
static void on_leader_check(struct timer *timer) {
    struct forwarder *forwarder = container_of(timer, struct forwarder, leader_check);
    struct queue_report unused;
    if (forwarder->transfers.count + forwarder->outlets.by_target.count + forwarder->inbox.count ==
        0) {
        id_map_free(&forwarder->transfers);
        onward_free(&forwarder->onward);
    } else if (queue_report(forwarder->source->queue, &unused)) {
        timer_start(forwarder->broker->loop, timer, LEADER_CHECK_MS);
    } else {
        forwarder_free(&forwarder->source->forwarder);
    }
}

static struct forwarder *forwarder_new(struct broker *broker, struct resident *source,
                                       uint64_t term) {
    struct forwarder *forwarder = memory_alloc(sizeof *forwarder);
    *forwarder =
        (struct forwarder){.broker = broker,
                           .source = source,
                           .term = term,
                           .outlets = {.broker = broker, .vhost = source->def->vhost, .hear = hear},
                           .leader_check = {.run = on_leader_check}};
    return forwarder;
}

static void withdraw(struct forwarder *forwarder, const struct mail *mail) {
    struct transfer *transfer = id_map_remove(&forwarder->transfers, mail->transfer.id);
    /* It may have been reported as held after the queue dropped it. */
    tell_source(forwarder, (struct mail_transferred){
                               .news = TRANSFER_DONE,
                               .id = mail->transfer.id,
                               .charged_bytes = transfer != NULL ? transfer->charged_bytes : 0});
    transfer_free(transfer);
    if (mail->transfer.target != 0)
        outlet_resume(&forwarder->outlets, mail->transfer.target, (struct ticket){0}, NULL);
}

static void handle(struct forwarder *forwarder, const struct mail *mail) {
    if (mail->payload.bytes.len == 0) {
        withdraw(forwarder, mail);
        return;
    }
    struct transfer *transfer = id_map_get(&forwarder->transfers, mail->transfer.id);
    if (transfer == NULL) {
        transfer = memory_alloc(sizeof *transfer);
        *transfer = (struct transfer){.ticket = {mail->transfer.id, mail->transfer.number}};
        id_map_put(&forwarder->transfers, mail->transfer.id, transfer);
    }
    transfer->charged_bytes += mail->transfer.charged_bytes;
    pass_on(forwarder, transfer, mail);
    report(forwarder, transfer);
}

static struct mail take_from_inbox(struct forwarder *forwarder) {
    struct mail mail = *(struct mail *)ring_at(&forwarder->inbox, 0, sizeof mail);
    ring_drop_front(&forwarder->inbox, 1);
    if (forwarder->inbox.count == 0)
        ring_free(&forwarder->inbox);
    return mail;
}

static void serve_waiting(struct task *task) {
    struct forwarding *forwarding = container_of(task, struct forwarding, task);
    while (forwarding->prompt_bytes < NODE_PROMPT_BYTES && !list_is_empty(&forwarding->waiting)) {
        struct forwarder *forwarder =
            container_of(list_pop_front(&forwarding->waiting), struct forwarder, in_waiting);
        struct mail mail = take_from_inbox(forwarder);
        if (forwarder->inbox.count > 0)
            list_push_back(&forwarding->waiting, &forwarder->in_waiting);
        handle(forwarder, &mail);
        slice_release(&mail.payload);
    }
}

static void wait_for_turn(struct forwarder *forwarder, struct mail mail) {
    struct forwarding *forwarding = &forwarder->broker->forwarding;
    forwarding->task.run = serve_waiting;
    forwarding->task.phase = PHASE_MAIL;
    if (forwarder->inbox.count == 0)
        list_push_back(&forwarding->waiting, &forwarder->in_waiting);
    mail.payload = slice_retain(mail.payload);
    *(struct mail *)ring_push(&forwarder->inbox, sizeof mail) = mail;
}

void forwarder_take(struct broker *broker, struct resident *source, const struct mail *mail) {
    if (mail->transfer.number == 1)
        forwarder_free(&source->forwarder);
    if (source->forwarder == NULL)
        source->forwarder = forwarder_new(broker, source, mail->transfer.term);
    struct forwarder *forwarder = source->forwarder;
    if (!timer_is_running(&forwarder->leader_check))
        timer_start(broker->loop, &forwarder->leader_check, LEADER_CHECK_MS);
    if (broker->forwarding.prompt_bytes < NODE_PROMPT_BYTES &&
        list_is_empty(&broker->forwarding.waiting))
        handle(forwarder, mail);
    else
        wait_for_turn(forwarder, *mail);
}

void forwarder_free(struct forwarder **handle) {
    struct forwarder *forwarder = *handle;
    if (forwarder == NULL)
        return;
    *handle = NULL;
    timer_stop(forwarder->broker->loop, &forwarder->leader_check);
    list_remove(&forwarder->in_waiting);
    while (forwarder->inbox.count > 0) {
        struct mail mail = take_from_inbox(forwarder);
        slice_release(&mail.payload);
    }
    outlets_free(&forwarder->outlets);
    onward_free(&forwarder->onward);
    size_t position = 0;
    for (struct transfer *t; (t = id_map_next(&forwarder->transfers, &position)) != NULL;)
        transfer_free(t);
    id_map_free(&forwarder->transfers);
    free(forwarder);
}
