/* One transfer: it browses its source, takes the messages that it wants, and gives them to a pump.
 */
#include "admin/transfers/mover.h"

#include "admin/admin.h"
#include "base/numbers.h"
#include "bridge/author.h"
#include "broker/inquiry.h"
#include "broker/session.h"
#include "cluster/peers/peers.h"

#include <inttypes.h>

enum { WINDOW = 256, PAGE_MESSAGES = 1024, HOLDER_POLL_MS = 100 };
enum { NS_PER_MS = 1000000, CATCH_UP_MS = 20 /* how far a rate makes up for a late timer */ };

/* The first reason stands, except that a failure is never hidden. */
void mover_wind_down(struct mover *mover, const char *outcome, const struct error *err) {
    if (err != NULL && mover->status.error.text[0] == '\0')
        mover->status.error = *err;
    if (err != NULL || mover->status.outcome == NULL)
        mover->status.outcome = outcome;
    task_schedule(mover->movers->loop, &mover->step);
}

void mover_fail(struct mover *mover, const char *reason) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "%s", reason);
    mover_wind_down(mover, "failed", &err);
}

void mover_finish(struct mover *mover) {
    task_cancel(&mover->step);
    timer_stop(mover->movers->loop, &mover->pace);
    inquiry_cancel(&mover->inquiry);
    if (mover->session != NULL)
        session_close(&mover->session);
    pump_free(&mover->pump);
    record_close(&mover->record);
    slice_release(&mover->page);
    view_free(&mover->view);
    answers_clear(&mover->answers);
    principal_release(&mover->access.principal);
    filter_free(&mover->filter);
    mover->status.is_running = false;
    mover->movers->running--;

    json_t *description = mover->description;
    json_set_count(description, "finished_at", mover->movers->loop->wall_ms);
    logger_write(&mover->movers->loop->logger, LEVEL_INFO,
                 "transfer %s from queue '%s' %s, with %" PRIu64 " messages %s",
                 json_string_value(json_object_get(description, "id")),
                 json_string_value(json_object_get(description, "source")), mover->status.outcome,
                 mover->status.moved, mover->status.is_dry_run ? "counted in a dry run" : "moved");
}

static struct queue_def *find_queue(const struct mover *mover, uint64_t id) {
    return catalog_queue_by_id(mover->movers->node->catalog, id);
}

/* Returns where the message goes, or NULL if it stays. */
static struct queue_def *address(struct mover *mover, struct message *message) {
    const struct queue_def *source = find_queue(mover, mover->source_id);
    if (source == NULL || mover->destination_id != 0)
        return find_queue(mover, mover->destination_id);
    enum skip why_not;
    struct queue_def *destination =
        transfer_replay_address(source, message, mover->to_first, &why_not);
    mover->status.skipped[why_not] += destination == NULL;
    return destination;
}

/* Returns false, and fails the transfer, if the destination would destroy the message. */
static bool prepare(struct mover *mover, const struct queue_def *destination,
                    struct message *message) {
    transfer_prepare(message, mover->clear_history, &mover->view);
    struct error err;
    if (!transfer_check_destination(mover->movers->node->broker, destination, message, &err)) {
        mover_wind_down(mover, "failed", &err);
        return false;
    }
    mover->wanted--;
    return true;
}

static void count_moved(struct mover *mover, const struct queue_def *destination,
                        uint64_t body_bytes) {
    mover->status.moved++;
    destinations_add(&mover->status.destinations, destination, body_bytes);
}

static enum send_result forward(struct pump *pump, struct parcel *parcel) {
    struct mover *mover = container_of(pump, struct mover, pump);
    struct cursor record = cursor_over(parcel->record.bytes);
    struct message message = {0};
    struct queue_def *destination =
        read_message(&record, &message) ? address(mover, &message) : NULL;
    mover->taking--;
    if (destination == NULL || mover->status.error.text[0] != '\0' ||
        !prepare(mover, destination, &message))
        return SEND_DROPPED;
    parcel->target = destination->id;
    alarms_count_published(mover->movers->node->alarms, parcel->record.bytes.len);
    session_publish_to(mover->session, destination,
                       &(struct publish){&message, ++mover->published, false});
    return SEND_PUBLISHED;
}

static void on_finished(struct pump *pump, const struct parcel *parcel, bool is_last) {
    (void)is_last;
    struct mover *mover = container_of(pump, struct mover, pump);
    /* A publish to a queue that is deleted meanwhile is confirmed, but the message is not there. */
    const struct queue_def *destination = find_queue(mover, parcel->target);
    bool is_moved = parcel->state == PARCEL_STORED && destination != NULL;
    struct error err;
    if (!session_settle(mover->session, parcel->tag, false,
                        is_moved ? SETTLE_MOVED : SETTLE_PUT_BACK, &err))
        mover_wind_down(mover, "failed", &err);
    if (is_moved) {
        count_moved(mover, destination, 0);
        mover->status.remaining = subtract_saturating(mover->status.remaining, 1);
    } else if (parcel->state == PARCEL_REFUSED && destination != NULL) {
        transfer_explain_refusal(mover->movers->node->broker, destination, &err);
        mover_wind_down(mover, "failed", &err);
    } else if (parcel->state != PARCEL_DROPPED) {
        mover_fail(mover, "the destination was deleted");
    }
}

static void wake(void *context) {
    struct mover *mover = context;
    task_schedule(mover->movers->loop, &mover->step);
}

static void on_pumped(struct pump *pump) {
    wake(container_of(pump, struct mover, pump));
}

static void on_taken(void *context, const struct session_answer *answer) {
    struct mover *mover = context;
    const struct delivery_run *got = answer->got;
    mover->taking -= got == NULL;
    if (answer->error != NULL)
        mover_wind_down(mover, "failed", answer->error);
    else if (got == NULL)
        mover->status.skipped[SKIP_TAKEN]++;
    else
        pump_take(&mover->pump,
                  &(struct parcel){slice_copy(got->records.bytes), .tag = got->first_tag});
    wake(mover);
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    pump_confirm(&((struct mover *)context)->pump, multiple ? 0 : number, number, stored);
}

static void on_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                         const struct error *why) {
    (void)tag, (void)cause, (void)why;
    mover_fail(context,
               "the source took its messages back before the destination had confirmed them");
}

static void on_page(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    mover->inquiry = NULL;
    if (answer->error != NULL) {
        mover_wind_down(mover, "failed", answer->error);
        return;
    }
    if (!mover->has_page) {
        mover->status.remaining = answer->messages;
        mover->status.total = mover->status.scanned + answer->messages;
    }
    mover->has_page = true;
    slice_release(&mover->page);
    mover->page = slice_copy(answer->page.bytes);
    mover->unread = cursor_over(mover->page.bytes);
    mover->next_position = answer->next_position;
    task_postpone(mover->movers->loop, &mover->step);
}

static void ask(struct mover *mover, struct queue_def *source, uint32_t limit,
                inquiry_callback *done) {
    struct question question = {ASK_BROWSE, .position = mover->next_position, .limit = limit,
                                .shows_all = mover->status.is_resumed};
    mover->inquiry = inquiry_start(mover->movers->node->broker, source, &question, done, mover);
}

static void on_pace(struct timer *timer) {
    wake(container_of(timer, struct mover, pace));
}

/* Charges one message to the rate. */
static void pace(struct mover *mover) {
    struct loop *loop = mover->movers->loop;
    uint64_t earliest_ns = subtract_saturating(loop->now_ms, CATCH_UP_MS) * NS_PER_MS;
    mover->next_take_ns = max_u64(mover->next_take_ns, earliest_ns) + mover->interval_ns;
    if (mover->next_take_ns / NS_PER_MS > loop->now_ms)
        timer_start(loop, &mover->pace, mover->next_take_ns / NS_PER_MS - loop->now_ms);
}

/* A resumed transfer cannot count its way to the end, so it goes by the time of arrival. It waits
 * for the messages that its lost node still holds, which come first. False if it passes one by. */
static bool is_left_over(struct mover *mover, const struct browsed *found) {
    if (found->holder != 0 && !peers_is_up(mover->movers->node->peers, found->holder)) {
        mover->unread = (struct cursor){0};
        mover->next_position = found->id;
        timer_start(mover->movers->loop, &mover->pace, HOLDER_POLL_MS);
        return false;
    }
    mover->is_past_filter = found->enqueued_ms > json_count(mover->description, "started_at");
    return !mover->is_past_filter && found->holder == 0 && !found->is_dead_letter;
}

static void consider(struct mover *mover, struct queue_def *source, const struct browsed *found) {
    struct cursor record = cursor_over(found->record);
    struct message message = {0};
    struct error err;
    if (mover->status.is_resumed && !is_left_over(mover, found))
        return;
    mover->status.total += mover->status.scanned++ == mover->status.total;
    mover->is_past_filter = filter_ends_at(&mover->filter, found->id);
    if (!read_message(&record, &message) || !filter_matches(&mover->filter, found, &message))
        return;
    const struct queue_def *destination = address(mover, &message);
    if (destination == NULL)
        return;
    if (mover->status.is_dry_run) {
        if (prepare(mover, destination, &message))
            count_moved(mover, destination, message.body.len);
    } else if (session_take(mover->session, source, found->id, &err)) {
        mover->taking++;
        pace(mover);
    } else {
        mover_wind_down(mover, "failed", &err);
    }
}

static void on_destination_depth(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    mover->inquiry = NULL;
    const struct queue_def *queue = find_queue(mover, mover->checked_id);
    if (answer->error != NULL)
        mover_wind_down(mover, "failed", answer->error);
    else if (queue != NULL)
        destination_check(id_map_get(&mover->status.destinations.by_id, queue->id),
                          mover->movers->node->broker, queue, answer->messages);
    task_schedule(mover->movers->loop, &mover->step);
}

/* Ends a dry run by asking each destination whether it has room. False once all have been asked. */
static bool check_destination(struct mover *mover) {
    struct destination *next = destinations_unchecked(&mover->status.destinations);
    if (next == NULL)
        return false;
    next->is_checked = true;
    mover->checked_id = next->id;
    struct queue_def *queue = find_queue(mover, next->id);
    if (queue != NULL)
        mover->inquiry =
            inquiry_start(mover->movers->node->broker, queue,
                          &(struct question){ASK_BROWSE, .limit = 1}, on_destination_depth, mover);
    return true;
}

static uint64_t on_their_way(const struct mover *mover) {
    return mover->taking + mover->pump.next;
}

static bool must_wait(struct mover *mover) {
    return mover->inquiry != NULL || mover->status.alarm != NULL ||
           timer_is_running(&mover->pace) ||
           (mover->taking > 0 &&
            (mover->taking >= mover->wanted || !cursor_has_more(&mover->unread))) ||
           on_their_way(mover) >= WINDOW ||
           (mover->wanted > 0 &&
            !record_allows(&mover->record, mover->status.moved, on_their_way(mover) + 1)) ||
           session_is_congested(mover->session);
}

static void advance(struct mover *mover, struct queue_def *source) {
    struct browsed found;
    /* Scan no more messages than there were at the start, so that those which come back are not
     * moved again. */
    bool has_more = !mover->has_page ||
                    (mover->wanted > 0 && !mover->is_past_filter &&
                     (mover->status.is_resumed || mover->status.scanned < mover->status.total));
    if (mover->destination_id != 0 && find_queue(mover, mover->destination_id) == NULL)
        mover_fail(mover, "the destination was deleted");
    else if (has_more && cursor_has_more(&mover->unread) && read_browsed(&mover->unread, &found))
        consider(mover, source, &found);
    else if (has_more && (!mover->has_page || mover->next_position != 0))
        ask(mover, source, PAGE_MESSAGES, on_page);
    else if (!mover->status.is_dry_run || !check_destination(mover))
        mover_wind_down(mover, "done", NULL);
}

static void on_source_caught_up(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    if (answer->error == NULL)
        mover->status.remaining = answer->messages;
    mover->inquiry = NULL;
    mover->is_settled = true;
    wake(mover);
}

bool move_is_permitted(struct access *access, const struct queue_def *source, struct error *err) {
    return access_check(access, ACCESS_READ, RESOURCE_QUEUE, source->name, err) &&
           access_check(access, ACCESS_WRITE, RESOURCE_EXCHANGE, BYTES(""), err);
}

/* A resumed transfer has no login, and asks for its author's rights. */
static bool is_permitted(struct mover *mover, const struct queue_def *source, struct error *err) {
    struct access *access = &mover->access;
    if (access->principal == NULL && !access->unrestricted)
        access->principal =
            author_log_in(mover->movers->node->auth, &mover->answers, mover->record.author, err);
    return (access->principal != NULL || access->unrestricted) &&
           move_is_permitted(access, source, err);
}

static void step(struct task *task) {
    struct mover *mover = container_of(task, struct mover, step);
    struct queue_def *source = find_queue(mover, mover->source_id);
    if (source == NULL && !mover->is_settled) {
        mover->status.remaining = 0;
        mover->is_settled = true;
        mover_fail(mover, "the source was deleted");
    }
    if (mover->is_settled) {
        if (record_end(&mover->record, mover->status.moved, mover->is_interrupted))
            mover_finish(mover);
        return;
    }
    struct error err;
    if (mover->status.outcome == NULL && !is_permitted(mover, source, &err)) {
        if (err.code == REPLY_UNDECIDED)
            return;
        mover_wind_down(mover, "failed", &err);
    }
    answers_trim(&mover->answers);
    unsigned alarms = alarms_in_cluster(mover->movers->node->alarms);
    mover->status.alarm = alarms != 0 && !mover->status.is_dry_run ? alarms_reason(alarms) : NULL;
    while (mover->status.outcome == NULL && !must_wait(mover))
        advance(mover, source);
    /* The source answers a question only after the last acknowledgements, so that whoever sees the
     * transfer end also sees its messages gone. */
    if (mover->status.outcome != NULL && mover->inquiry == NULL && on_their_way(mover) == 0)
        ask(mover, source, 1, on_source_caught_up);
}

static void permissions_answered(struct task *task) {
    step(&container_of(task, struct mover, answers.resume)->step);
}

struct mover *mover_new(struct movers *movers, struct move_order *order, json_t *description) {
    static const struct pump_events events = {forward, on_finished, on_pumped};
    static const struct session_handler handler = {.confirmed = on_confirmed,
                                                   .answered = on_taken,
                                                   .cancelled = on_cancelled,
                                                   .relieved = wake};
    struct mover *mover = memory_alloc(sizeof *mover);
    *mover = (struct mover){
        .movers = movers,
        .description = description,
        .status = {.is_running = true,
                   .is_filtered = order->filter.source != NULL,
                   .is_by_id = order->filter.by_id,
                   .is_dry_run = order->is_dry_run},
        .access = {order->access.catalog, principal_retain(order->access.principal),
                   .answers = &mover->answers, .unrestricted = order->access.unrestricted},
        .answers.resume.run = permissions_answered,
        .vhost = order->source->vhost,
        .source_id = order->source->id,
        .destination_id = order->destination != NULL ? order->destination->id : 0,
        .wanted = order->count,
        .filter = order->filter,
        .clear_history = order->clear_history,
        .to_first = order->to_first,
        .interval_ns = order->rate != 0 ? (uint64_t)1000 * NS_PER_MS / order->rate : 0,
        .next_take_ns = movers->loop->now_ms * NS_PER_MS,
        .pace.run = on_pace,
        .step = {.run = step, .phase = PHASE_CLIENT},
        .session = session_open(movers->node->broker, order->source->vhost, &handler, mover),
        .next_position = filter_first_position(&order->filter),
    };
    order->filter = (struct filter){0};
    mover->access.vhost = json_bytes(json_object_get(mover->description, "vhost"));
    pump_init(&mover->pump, movers->loop, &events);
    mover->pump.gives_up = true;
    record_init(&mover->record, movers->node, &mover->step, order);
    wake(mover);
    return mover;
}
