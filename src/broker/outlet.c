#include "broker/outlet.h"

#include "base/numbers.h"
#include "broker/session_state.h"

enum {
    OVERDUE_AFTER_MS = 250,
    /* The targets of a wide fan-out share a disk, so each of them is slower to answer. */
    OVERDUE_PER_TARGET_MS = 4,
    LATEST_OVERDUE_MS = 4000,
    /* What a copy takes besides its record, and what the first of a batch adds to that. */
    COPY_OVERHEAD_BYTES = 64,
    BATCH_OVERHEAD_BYTES = 1024,
    FIRST_PAUSE_MS = 2,
    LONGEST_PAUSE_MS = 1000,
    LARGEST_ROUND = 8192,
    /* With this many bytes overdue, a new target must answer one message before it gets more. */
    OVERDUE_BYTES = 4 * 1024 * 1024,
};

struct sent {
    struct ticket ticket;
    uint32_t bytes;
    bool is_answered, is_overdue;
};

struct outlet {
    struct outlets *outlets;
    uint64_t target;
    struct session *session;
    struct timer timer;

    struct ring sent; /* struct sent, by the number of their publish */
    uint64_t first_number;
    uint64_t active_ms; /* of the last answer, or of the first message sent after it */

    struct heap line;  /* (order, id) */
    uint32_t round;    /* how many to recall next; 0 while the target keeps up */
    uint32_t recalled; /* and not yet resumed */
    uint64_t pause_ms, paused_until_ms;
    bool was_refused; /* in this round */
};

static struct loop *loop_of(const struct outlet *outlet) {
    return outlet->outlets->broker->loop;
}

static struct queue_def *find_target(const struct outlet *outlet) {
    return catalog_queue_by_id(outlet->outlets->broker->parts.catalog, outlet->target);
}

static struct sent *sent_at(const struct outlet *outlet, size_t position) {
    return ring_at(&outlet->sent, position, sizeof(struct sent));
}

static void tell(struct outlet *outlet, uint64_t id, enum outlet_event event, bool was_sent) {
    outlet->outlets->hear(outlet->outlets, outlet->target, id, event, was_sent);
}

static enum outlet_event join_line(struct outlet *outlet, struct ticket ticket) {
    heap_push(&outlet->line, (struct heap_item){ticket.order, ticket.id});
    return OUTLET_WAITING;
}

static enum outlet_event send(struct outlet *outlet, struct queue_def *target, struct ticket ticket,
                              const struct message *message) {
    uint32_t bytes = (uint32_t)message_record_size(message) + COPY_OVERHEAD_BYTES;
    if (outlet->sent.count == 0) {
        outlet->active_ms = loop_of(outlet)->now_ms;
        bytes += BATCH_OVERHEAD_BYTES;
    }
    *(struct sent *)ring_push(&outlet->sent, sizeof(struct sent)) =
        (struct sent){ticket, .bytes = bytes};
    outlet->outlets->broker->forwarding.prompt_bytes += bytes;
    session_enqueue(outlet->session, &target, 1, message,
                    outlet->first_number + outlet->sent.count - 1);
    return OUTLET_SENT;
}

/* Others go on in the next turn, so that the store can first write what is only in memory. */
static void stop_expecting(struct outlet *outlet, const struct sent *sent) {
    if (sent->is_answered || sent->is_overdue)
        return;
    struct forwarding *forwarding = &outlet->outlets->broker->forwarding;
    forwarding->prompt_bytes -= sent->bytes;
    if (!list_is_empty(&forwarding->waiting) && !task_is_scheduled(&forwarding->task))
        task_postpone(loop_of(outlet), &forwarding->task);
}

static bool is_between_rounds(const struct outlet *outlet) {
    return outlet->sent.count == 0 && outlet->recalled == 0;
}

/* A round starts only when the last has ended, so that no message overtakes a refused one. */
static void start_round(struct outlet *outlet) {
    struct loop *loop = loop_of(outlet);
    if (outlet->round == 0 || !is_between_rounds(outlet))
        return;
    if (outlet->was_refused) {
        outlet->was_refused = false;
        outlet->round = 1;
        outlet->pause_ms = min_u64(max_u64(2 * outlet->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
        outlet->paused_until_ms = loop->now_ms + outlet->pause_ms;
    }
    if (loop->now_ms < outlet->paused_until_ms) {
        timer_start(loop, &outlet->timer, outlet->paused_until_ms - loop->now_ms);
        return;
    }
    for (; outlet->line.count > 0 && outlet->recalled < outlet->round; outlet->recalled++)
        tell(outlet, heap_pop(&outlet->line).value, OUTLET_RECALLED, false);
    outlet->round =
        outlet->recalled == 0 ? 0 : (uint32_t)min_u64(2ULL * outlet->round, LARGEST_ROUND);
}

static void take_answer(struct outlet *outlet, struct sent *sent, enum outlet_event event) {
    if (sent->is_answered)
        return;
    stop_expecting(outlet, sent);
    sent->is_answered = true;
    outlet->outlets->overdue_bytes -= sent->is_overdue ? sent->bytes : 0;
    if (event == OUTLET_WAITING) {
        join_line(outlet, sent->ticket);
        outlet->was_refused = true;
        outlet->round = 1;
    } else {
        outlet->pause_ms = 0;
    }
    tell(outlet, sent->ticket.id, event, !sent->is_overdue);
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct outlet *outlet = context;
    /* A publish to a queue that is deleted meanwhile is confirmed, but the message is not there. */
    enum outlet_event event = find_target(outlet) == NULL ? OUTLET_GONE
                              : stored                    ? OUTLET_STORED
                                                          : OUTLET_WAITING;
    size_t last = number - outlet->first_number;
    for (size_t i = multiple ? 0 : last; i <= last; i++)
        take_answer(outlet, sent_at(outlet, i), event);
    for (; outlet->sent.count > 0 && sent_at(outlet, 0)->is_answered; outlet->first_number++)
        ring_drop_front(&outlet->sent, 1);
    outlet->active_ms = loop_of(outlet)->now_ms;
    start_round(outlet);
}

static void mark_overdue(struct outlet *outlet) {
    outlet->round = 1;
    /* No message is sent after one that is overdue, so they are all marked at once. */
    for (size_t i = outlet->sent.count; i-- > 0 && !sent_at(outlet, i)->is_overdue;) {
        struct sent *sent = sent_at(outlet, i);
        if (sent->is_answered)
            continue;
        stop_expecting(outlet, sent);
        sent->is_overdue = true;
        outlet->outlets->overdue_bytes += sent->bytes;
        tell(outlet, sent->ticket.id, OUTLET_WAITING, true);
    }
}

static void outlet_free(struct outlet *outlet) {
    timer_stop(loop_of(outlet), &outlet->timer);
    for (size_t i = 0; i < outlet->sent.count; i++)
        stop_expecting(outlet, sent_at(outlet, i));
    session_close(&outlet->session);
    ring_free(&outlet->sent);
    heap_free(&outlet->line);
    free(outlet);
}

static uint64_t overdue_after_ms(const struct outlets *outlets) {
    return min_u64(OVERDUE_AFTER_MS + OVERDUE_PER_TARGET_MS * outlets->by_target.count,
                   LATEST_OVERDUE_MS);
}

static void on_timer(struct timer *timer) {
    struct outlet *outlet = container_of(timer, struct outlet, timer);
    struct loop *loop = loop_of(outlet);
    uint64_t quiet_ms = loop->now_ms - outlet->active_ms;
    while (outlet->line.count > 0 && find_target(outlet) == NULL)
        tell(outlet, heap_pop(&outlet->line).value, OUTLET_GONE, false);
    if (quiet_ms >= OVERDUE_AFTER_MS && is_between_rounds(outlet) && outlet->line.count == 0) {
        id_map_remove(&outlet->outlets->by_target, outlet->target);
        outlet_free(outlet);
        return;
    }
    if (quiet_ms >= overdue_after_ms(outlet->outlets) && outlet->sent.count > 0)
        mark_overdue(outlet);
    timer_start(loop, timer, OVERDUE_AFTER_MS);
    start_round(outlet);
}

static struct outlet *outlet_new(struct outlets *outlets, uint64_t target) {
    static const struct session_handler handler = {.confirmed = on_confirmed};
    struct outlet *outlet = memory_alloc(sizeof *outlet);
    *outlet =
        (struct outlet){.outlets = outlets,
                        .target = target,
                        .session = session_open(outlets->broker, outlets->vhost, &handler, outlet),
                        .timer = {.run = on_timer},
                        .first_number = 1,
                        .round = outlets->overdue_bytes >= OVERDUE_BYTES};
    id_map_put(&outlets->by_target, target, outlet);
    timer_start(loop_of(outlet), &outlet->timer, OVERDUE_AFTER_MS);
    return outlet;
}

enum outlet_event outlet_offer(struct outlets *outlets, struct queue_def *target,
                               struct ticket ticket, const struct message *message) {
    struct outlet *outlet = id_map_get(&outlets->by_target, target->id);
    if (outlet == NULL)
        return send(outlet_new(outlets, target->id), target, ticket, message);
    return outlet->round == 0 ? send(outlet, target, ticket, message) : join_line(outlet, ticket);
}

enum outlet_event outlet_resume(struct outlets *outlets, uint64_t target, struct ticket ticket,
                                const struct message *message) {
    struct outlet *outlet = id_map_get(&outlets->by_target, target);
    if (outlet == NULL || outlet->recalled == 0) /* an earlier forwarder recalled it */
        return OUTLET_GONE;
    outlet->recalled--;
    struct queue_def *queue = find_target(outlet);
    if (message != NULL && queue != NULL && !outlet->was_refused &&
        (outlet->sent.count == 0 || !sent_at(outlet, outlet->sent.count - 1)->is_overdue))
        return send(outlet, queue, ticket, message);
    if (is_between_rounds(outlet))
        timer_start(loop_of(outlet), &outlet->timer, 0);
    return message != NULL && queue != NULL ? join_line(outlet, ticket) : OUTLET_GONE;
}

void outlets_free(struct outlets *outlets) {
    size_t position = 0;
    for (struct outlet *outlet; (outlet = id_map_next(&outlets->by_target, &position)) != NULL;)
        outlet_free(outlet);
    id_map_free(&outlets->by_target);
}
