#include "admin/transfers/transfer.h"

#include "admin/http/route.h"
#include "admin/transfers/status.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/inquiry.h"
#include "broker/session.h"
#include "catalog/catalog.h"
#include "os/os.h"

#include <inttypes.h>

enum { MAX_RUNNING = 16, MAX_REMEMBERED = 64, WINDOW = 256, PAGE_MESSAGES = 1024 };
enum { NS_PER_MS = 1000000, CATCH_UP_MS = 20 /* how far a rate makes up for a late timer */ };

struct movers {
    const struct admin_options *node;
    struct loop *loop;
    struct catalog_observer observer;
    struct alarm_watcher alarm_watcher;
    bool is_stopping;
    struct list all; /* oldest first */
    size_t count, running;
};

/* A message that has been published, and whose source still holds it. */
struct unconfirmed {
    uint64_t tag; /* 0 once it is settled */
    uint64_t destination_id, body_bytes;
};

struct mover {
    struct movers *movers;
    struct list_node in_all;
    json_t *description; /* the members that are not in the status */
    struct transfer_status status;
    struct access access; /* holds its principal; the name of its vhost is in the description */
    struct answers answers;

    const struct vhost *vhost;
    uint64_t source_id, destination_id, wanted;
    struct filter filter;
    bool clear_history, to_first;
    uint64_t interval_ns, next_take_ns; /* of a rate; the second is on the loop's clock */
    struct timer pace;
    uint64_t checked_id; /* the destination that a dry run is asking for its depth */

    struct task step;
    struct session *session;
    struct inquiry *inquiry;
    bool has_page, is_past_filter;
    /* Takes that are under way, all of one page. A quorum queue commits each before it answers, so
     * taking one at a time would cost a sync for every message. */
    uint64_t taking;
    struct slice page;
    struct cursor unread;
    uint64_t next_position;
    struct message_view view;
    struct unconfirmed window[WINDOW]; /* by publish number */
    uint64_t first_unsettled, next_number;
};

static json_t *describe(const struct mover *mover) {
    json_t *row = json_copy(mover->description);
    transfer_status_describe(&mover->status, row);
    return row;
}

/* The first reason stands, except that a failure is never hidden. */
static void wind_down(struct mover *mover, const char *outcome, const struct error *err) {
    if (err != NULL && mover->status.error.text[0] == '\0')
        mover->status.error = *err;
    if (err != NULL || mover->status.outcome == NULL)
        mover->status.outcome = outcome;
    task_schedule(mover->movers->loop, &mover->step);
}

static void fail(struct mover *mover, const char *reason) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "%s", reason);
    wind_down(mover, "failed", &err);
}

static void finish(struct mover *mover) {
    task_cancel(&mover->step);
    timer_stop(mover->movers->loop, &mover->pace);
    inquiry_cancel(&mover->inquiry);
    if (mover->session != NULL)
        session_close(&mover->session);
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

static void settle(struct mover *mover, uint64_t tag, enum settlement how) {
    struct error err;
    if (!session_settle(mover->session, tag, false, how, &err))
        wind_down(mover, "failed", &err);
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
        wind_down(mover, "failed", &err);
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

/* False if it stays. */
static bool forward(struct mover *mover, const struct delivery_run *taken) {
    struct cursor record = cursor_over(taken->records.bytes);
    struct message message = {0};
    struct queue_def *destination =
        read_message(&record, &message) ? address(mover, &message) : NULL;
    if (destination == NULL || mover->status.error.text[0] != '\0' ||
        !prepare(mover, destination, &message))
        return false;
    uint64_t number = mover->next_number++;
    mover->window[number % WINDOW] =
        (struct unconfirmed){taken->first_tag, destination->id, message.body.len};
    alarms_count_published(mover->movers->node->alarms, taken->records.bytes.len);
    session_publish_to(mover->session, destination, &(struct publish){&message, number, false});
    return true;
}

static void on_taken(void *context, const struct session_answer *answer) {
    struct mover *mover = context;
    mover->taking--;
    if (answer->error != NULL)
        wind_down(mover, "failed", answer->error);
    else if (answer->got == NULL)
        mover->status.skipped[SKIP_TAKEN]++;
    else if (!forward(mover, answer->got))
        settle(mover, answer->got->first_tag, SETTLE_PUT_BACK);
    task_schedule(mover->movers->loop, &mover->step);
}

static void settle_published(struct mover *mover, struct unconfirmed *message, bool stored) {
    /* A publish to a queue that is deleted meanwhile is confirmed, but the message is not there. */
    const struct queue_def *destination = find_queue(mover, message->destination_id);
    stored = stored && destination != NULL;
    settle(mover, message->tag, stored ? SETTLE_MOVED : SETTLE_PUT_BACK);
    message->tag = 0;
    if (stored)
        count_moved(mover, destination, message->body_bytes);
    mover->status.remaining = subtract_saturating(mover->status.remaining, stored);
    struct error err;
    if (destination == NULL) {
        fail(mover, "the destination was deleted");
    } else if (!stored) {
        transfer_explain_refusal(mover->movers->node->broker, destination, &err);
        wind_down(mover, "failed", &err);
    }
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct mover *mover = context;
    for (uint64_t n = multiple ? mover->first_unsettled : number; n <= number; n++)
        if (mover->window[n % WINDOW].tag != 0)
            settle_published(mover, &mover->window[n % WINDOW], stored);
    while (mover->first_unsettled < mover->next_number &&
           mover->window[mover->first_unsettled % WINDOW].tag == 0)
        mover->first_unsettled++;
    task_schedule(mover->movers->loop, &mover->step);
}

static void on_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                         const struct error *why) {
    (void)tag, (void)cause, (void)why;
    fail(context, "the source took its messages back before the destination had confirmed them");
}

static void on_relieved(void *context) {
    struct mover *mover = context;
    task_schedule(mover->movers->loop, &mover->step);
}

static void on_page(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    mover->inquiry = NULL;
    if (answer->error != NULL) {
        wind_down(mover, "failed", answer->error);
        return;
    }
    if (!mover->has_page)
        mover->status.total = mover->status.remaining = answer->messages;
    mover->has_page = true;
    slice_release(&mover->page);
    mover->page = slice_copy(answer->page.bytes);
    mover->unread = cursor_over(mover->page.bytes);
    mover->next_position = answer->next_position;
    task_postpone(mover->movers->loop, &mover->step);
}

static void ask(struct mover *mover, struct queue_def *source, uint32_t limit,
                inquiry_callback *done) {
    struct question question = {ASK_BROWSE, .position = mover->next_position, .limit = limit};
    mover->inquiry = inquiry_start(mover->movers->node->broker, source, &question, done, mover);
}

static void on_pace(struct timer *timer) {
    struct mover *mover = container_of(timer, struct mover, pace);
    task_schedule(mover->movers->loop, &mover->step);
}

/* Charges one message to the rate. */
static void pace(struct mover *mover) {
    struct loop *loop = mover->movers->loop;
    uint64_t earliest_ns = subtract_saturating(loop->now_ms, CATCH_UP_MS) * NS_PER_MS;
    mover->next_take_ns = max_u64(mover->next_take_ns, earliest_ns) + mover->interval_ns;
    if (mover->next_take_ns / NS_PER_MS > loop->now_ms)
        timer_start(loop, &mover->pace, mover->next_take_ns / NS_PER_MS - loop->now_ms);
}

static void consider(struct mover *mover, struct queue_def *source, const struct browsed *found) {
    struct cursor record = cursor_over(found->record);
    struct message message = {0};
    struct error err;
    mover->status.scanned++;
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
        wind_down(mover, "failed", &err);
    }
}

static void on_destination_depth(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    mover->inquiry = NULL;
    const struct queue_def *queue = find_queue(mover, mover->checked_id);
    if (answer->error != NULL)
        wind_down(mover, "failed", answer->error);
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

static bool must_wait(const struct mover *mover) {
    return mover->inquiry != NULL || mover->status.alarm != NULL ||
           timer_is_running(&mover->pace) ||
           (mover->taking > 0 &&
            (mover->taking >= mover->wanted || !cursor_has_more(&mover->unread))) ||
           mover->taking + mover->next_number - mover->first_unsettled >= WINDOW ||
           session_is_congested(mover->session);
}

static void advance(struct mover *mover, struct queue_def *source) {
    struct browsed found;
    /* Scan no more messages than there were at the start, so that those which come back are not
     * moved again. */
    bool has_more = !mover->has_page || (mover->wanted > 0 && !mover->is_past_filter &&
                                         mover->status.scanned < mover->status.total);
    if (mover->destination_id != 0 && find_queue(mover, mover->destination_id) == NULL)
        fail(mover, "the destination was deleted");
    else if (has_more && cursor_has_more(&mover->unread) && read_browsed(&mover->unread, &found))
        consider(mover, source, &found);
    else if (has_more && (!mover->has_page || mover->next_position != 0))
        ask(mover, source, PAGE_MESSAGES, on_page);
    else if (!mover->status.is_dry_run || !check_destination(mover))
        wind_down(mover, "done", NULL);
}

static void on_source_caught_up(void *context, const struct inquiry_answer *answer) {
    struct mover *mover = context;
    if (answer->error == NULL)
        mover->status.remaining = answer->messages;
    mover->inquiry = NULL;
    finish(mover);
}

bool move_is_permitted(struct access *access, const struct queue_def *source, struct error *err) {
    return access_check(access, ACCESS_READ, RESOURCE_QUEUE, source->name, err) &&
           access_check(access, ACCESS_WRITE, RESOURCE_EXCHANGE, BYTES(""), err);
}

static void step(struct task *task) {
    struct mover *mover = container_of(task, struct mover, step);
    struct queue_def *source = find_queue(mover, mover->source_id);
    if (source == NULL) {
        mover->status.remaining = 0;
        fail(mover, "the source was deleted");
        finish(mover);
        return;
    }
    struct error err;
    if (mover->status.outcome == NULL && !move_is_permitted(&mover->access, source, &err)) {
        if (err.code == REPLY_UNDECIDED)
            return;
        wind_down(mover, "failed", &err);
    }
    answers_trim(&mover->answers);
    unsigned alarms = alarms_in_cluster(mover->movers->node->alarms);
    mover->status.alarm = alarms != 0 && !mover->status.is_dry_run ? alarms_reason(alarms) : NULL;
    while (mover->status.outcome == NULL && !must_wait(mover))
        advance(mover, source);
    /* The source answers a question only after the last acknowledgements, so that whoever sees the
     * transfer end also sees its messages gone. */
    if (mover->status.outcome != NULL && mover->inquiry == NULL && mover->taking == 0 &&
        mover->first_unsettled == mover->next_number)
        ask(mover, source, 1, on_source_caught_up);
}

static void permissions_answered(struct task *task) {
    step(&container_of(task, struct mover, answers.resume)->step);
}

static void forget(struct movers *movers, struct mover *mover) {
    if (mover->status.is_running) {
        fail(mover, "the node is stopping");
        finish(mover);
    }
    list_remove(&mover->in_all);
    movers->count--;
    destinations_free(&mover->status.destinations);
    json_decref(mover->description);
    free(mover);
}

static void forget_oldest_finished(struct movers *movers) {
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (!mover->status.is_running) {
            forget(movers, mover);
            return;
        }
    }
}

static json_t *describe_order(const struct movers *movers, const struct move_order *order) {
    const struct queue_def *destination = order->destination;
    const struct principal *user = order->access.principal;
    return json_pack(
        "{so ss so so so? ss so so? sI sn}", "id",
        json_sprintf("%016" PRIx64, os_random_u64(movers->node->os)), "kind",
        destination != NULL ? "move" : "replay", "vhost",
        json_from_bytes(order->source->vhost->name), "source", json_from_bytes(order->source->name),
        "destination", destination != NULL ? json_from_bytes(destination->name) : NULL, "node",
        movers->node->node_name, "user", json_from_bytes(user != NULL ? user->name : BYTES("")),
        "rate", order->rate != 0 ? json_integer((json_int_t)order->rate) : NULL, "started_at",
        (json_int_t)movers->loop->wall_ms, "finished_at");
}

static bool may_start_one(const struct movers *movers, bool is_dry_run, struct error *err) {
    unsigned alarms = alarms_in_cluster(movers->node->alarms);
    if (alarms != 0 && !is_dry_run)
        return error_set(err, REPLY_RESOURCE_ERROR, "moving is blocked: a node is %s",
                         alarms_reason(alarms));
    if (movers->is_stopping)
        return error_set(err, REPLY_RESOURCE_ERROR, "this node is stopping");
    return movers->running < MAX_RUNNING ||
           error_set(err, REPLY_PRECONDITION_FAILED, "this node is running %d transfers already",
                     MAX_RUNNING);
}

json_t *movers_start(struct movers *movers, struct move_order *order, struct error *err) {
    static const struct session_handler handler = {.confirmed = on_confirmed,
                                                   .answered = on_taken,
                                                   .cancelled = on_cancelled,
                                                   .relieved = on_relieved};
    if (!may_start_one(movers, order->is_dry_run, err))
        return NULL;
    if (movers->count >= MAX_REMEMBERED)
        forget_oldest_finished(movers);
    struct mover *mover = memory_alloc(sizeof *mover);
    *mover = (struct mover){
        .movers = movers,
        .description = describe_order(movers, order),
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
        .first_unsettled = 1,
        .next_number = 1,
    };
    order->filter = (struct filter){0};
    mover->access.vhost = json_bytes(json_object_get(mover->description, "vhost"));
    /* Observing after the broker means hearing of removals before it. */
    if (!list_is_linked(&movers->observer.in_catalog)) {
        catalog_observe(movers->node->catalog, &movers->observer);
        alarms_watch(movers->node->alarms, &movers->alarm_watcher);
    }
    list_push_back(&movers->all, &mover->in_all);
    movers->count++;
    movers->running++;
    task_schedule(movers->loop, &mover->step);
    return describe(mover);
}

json_t *movers_list(const struct movers *movers) {
    json_t *rows = json_array();
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        json_array_append_new(rows, describe(mover));
    return rows;
}

void movers_cancel(struct movers *movers, struct bytes id) {
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (mover->status.is_running &&
            bytes_equal(id, json_bytes(json_object_get(mover->description, "id"))))
            wind_down(mover, "cancelled", NULL);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct movers *movers = container_of(observer, struct movers, observer);
    if (event->change != CATALOG_VHOST_REMOVING)
        return;
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (mover->status.is_running && mover->vhost == event->vhost) {
            fail(mover, "the virtual host was deleted");
            finish(mover);
        }
    }
}

static void on_alarms_changed(struct alarm_watcher *watcher) {
    struct movers *movers = container_of(watcher, struct movers, alarm_watcher);
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (mover->status.is_running)
            task_schedule(movers->loop, &mover->step);
}

bool movers_wind_down(void *state) {
    struct movers *movers = state;
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (mover->status.is_running && mover->status.outcome == NULL)
            fail(mover, "the node is stopping");
    movers->is_stopping = true;
    return movers->running == 0;
}

void *movers_new(struct admin *admin) {
    struct movers *movers = memory_zalloc(sizeof *movers);
    movers->node = admin_node(admin);
    movers->loop = os_loop(movers->node->os);
    movers->observer.changed = on_catalog_change;
    movers->alarm_watcher.changed = on_alarms_changed;
    return movers;
}

void movers_free(void *state) {
    struct movers *movers = state;
    catalog_unobserve(&movers->observer);
    list_remove(&movers->alarm_watcher.in_alarms);
    for (struct list_node *link; (link = list_pop_front(&movers->all)) != NULL;)
        forget(movers, container_of(link, struct mover, in_all));
    free(movers);
}
