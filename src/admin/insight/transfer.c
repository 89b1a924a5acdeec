#include "admin/insight/transfer.h"

#include "admin/route.h"
#include "amqp/properties.h"
#include "amqp/table.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "broker/inquiry.h"
#include "broker/session.h"
#include "catalog/catalog.h"
#include "os/os.h"

#include <inttypes.h>

enum { MAX_RUNNING = 16, MAX_REMEMBERED = 64, WINDOW = 256, PAGE_MESSAGES = 1024 };

struct movers {
    const struct admin_options *node;
    struct loop *loop;
    struct catalog_observer observer;
    struct list all; /* oldest first */
    size_t count, running;
};

/* A message that has been published, and whose source still holds it. */
struct unconfirmed {
    uint64_t tag; /* 0 once it is settled */
    uint64_t destination_id;
};

struct mover {
    struct movers *movers;
    struct list_node in_all;
    json_t *description; /* what does not change, and in the end everything */
    bool is_running;
    const char *outcome; /* once it takes no more messages */
    struct error error;
    uint64_t total, scanned, moved, skipped;

    const struct vhost *vhost;
    uint64_t source_id, destination_id, wanted;
    struct filter filter;
    bool clear_history;

    struct task step;
    struct session *session;
    struct inquiry *inquiry;
    bool has_page, is_taking;
    struct slice page;
    struct cursor unread;
    uint64_t next_position;
    struct buffer properties;
    struct unconfirmed window[WINDOW]; /* by publish number */
    uint64_t first_unsettled, next_number;
};

static json_t *describe(const struct mover *mover) {
    json_t *row = json_copy(mover->description);
    json_object_set_new(row, "state", json_string(mover->is_running ? "running" : mover->outcome));
    json_set_count(row, "total", mover->total);
    json_set_count(row, "scanned", mover->scanned);
    json_set_count(row, "moved", mover->moved);
    json_set_count(row, "skipped", mover->skipped);
    return row;
}

/* The first reason stands, except that a failure is never hidden. */
static void wind_down(struct mover *mover, const char *outcome, const struct error *err) {
    if (err != NULL && mover->error.text[0] == '\0')
        mover->error = *err;
    if (err != NULL || mover->outcome == NULL)
        mover->outcome = outcome;
    task_schedule(mover->movers->loop, &mover->step);
}

static void fail(struct mover *mover, const char *reason) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "%s", reason);
    wind_down(mover, "failed", &err);
}

static void finish(struct mover *mover) {
    task_cancel(&mover->step);
    inquiry_cancel(&mover->inquiry);
    if (mover->session != NULL)
        session_close(&mover->session);
    slice_release(&mover->page);
    buffer_free(&mover->properties);
    filter_free(&mover->filter);
    mover->is_running = false;
    mover->movers->running--;

    json_t *description = mover->description;
    json_set_count(description, "finished_at", mover->movers->loop->wall_ms);
    if (mover->error.text[0] != '\0')
        json_set_bytes(description, "error", bytes_of(error_detail(&mover->error)));
    logger_write(&mover->movers->loop->logger, LEVEL_INFO,
                 "transfer %s from queue '%s' %s, with %" PRIu64 " messages moved",
                 json_string_value(json_object_get(description, "id")),
                 json_string_value(json_object_get(description, "source")), mover->outcome,
                 mover->moved);
}

static struct queue_def *find_queue(const struct mover *mover, uint64_t id) {
    return catalog_queue_by_id(mover->movers->node->catalog, id);
}

static void settle(struct mover *mover, uint64_t tag, enum settlement how) {
    struct error err;
    if (!session_settle(mover->session, tag, false, how, &err))
        wind_down(mover, "failed", &err);
}

/* Returns where the message goes, or NULL if nowhere. A replay gives it its old address. */
static struct queue_def *address(const struct mover *mover, struct message *message) {
    if (mover->destination_id != 0)
        return find_queue(mover, mover->destination_id);
    struct field_value deaths = table_find(properties_headers(message->properties), "x-death");
    struct field_value latest, key;
    struct bytes queue, exchange;
    if (deaths.type != FIELD_ARRAY || !array_next(&deaths.data, &latest) ||
        latest.type != FIELD_TABLE || !field_get_string(table_find(latest.data, "queue"), &queue))
        return NULL;
    if (field_get_string(table_find(latest.data, "exchange"), &exchange) &&
        exchange.len <= NAME_MAX_BYTES)
        message->exchange = exchange;
    struct field_value keys = table_find(latest.data, "routing-keys");
    if (keys.type == FIELD_ARRAY && array_next(&keys.data, &key) && key.type == FIELD_STRING &&
        key.data.len <= NAME_MAX_BYTES)
        message->routing_key = key.data;
    struct queue_def *destination = vhost_find_queue(mover->vhost, queue);
    return destination != NULL && destination->id != mover->source_id ? destination : NULL;
}

static void prepare(struct mover *mover, struct message *message) {
    static const char *const history[] = {"x-death",
                                          "x-first-death-queue",
                                          "x-first-death-reason",
                                          "x-first-death-exchange",
                                          "x-last-death-queue",
                                          "x-last-death-reason",
                                          "x-last-death-exchange",
                                          NULL};
    if (mover->clear_history) {
        mover->properties.len = 0;
        properties_rewrite(&mover->properties, message->properties,
                           &(struct properties_edit){.remove_headers = history});
        message->properties = buffer_bytes(&mover->properties);
    }
    struct properties properties = {0};
    properties_scan(message->properties, &properties);
    message->has_priority = properties.present & PROPERTY_PRIORITY;
    message->priority = properties.priority;
    message->headers = properties.headers;
}

static void forward(struct mover *mover, const struct delivery_run *taken) {
    struct cursor record = cursor_over(taken->records.bytes);
    struct message message = {0};
    struct queue_def *destination =
        read_message(&record, &message) ? address(mover, &message) : NULL;
    if (destination == NULL) {
        settle(mover, taken->first_tag, SETTLE_PUT_BACK);
        mover->skipped++;
        return;
    }
    prepare(mover, &message);
    uint64_t number = mover->next_number++;
    mover->window[number % WINDOW] = (struct unconfirmed){taken->first_tag, destination->id};
    mover->wanted--;
    session_publish_to(mover->session, destination, &(struct publish){&message, number, false});
}

static void on_taken(void *context, const struct session_answer *answer) {
    struct mover *mover = context;
    mover->is_taking = false;
    if (answer->error != NULL)
        wind_down(mover, "failed", answer->error);
    else if (answer->got != NULL) /* otherwise a consumer was quicker */
        forward(mover, answer->got);
    task_schedule(mover->movers->loop, &mover->step);
}

static void settle_published(struct mover *mover, struct unconfirmed *message, bool stored) {
    /* A publish to a queue that is deleted meanwhile is confirmed, but the message is not there. */
    const struct queue_def *destination = find_queue(mover, message->destination_id);
    stored = stored && destination != NULL;
    settle(mover, message->tag, stored ? SETTLE_ACK : SETTLE_PUT_BACK);
    message->tag = 0;
    mover->moved += stored;
    struct error err;
    if (destination == NULL) {
        fail(mover, "the destination was deleted");
    } else if (!stored) {
        error_set(&err, REPLY_PLAIN, "%s refused a message: it is full, or its node is down",
                  queue_label(destination).text);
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
        mover->total = answer->messages;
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

static void consider(struct mover *mover, struct queue_def *source, const struct browsed *found) {
    struct cursor record = cursor_over(found->record);
    struct message message = {0};
    struct error err;
    mover->scanned++;
    if (filter_ends_at(&mover->filter, found->id))
        wind_down(mover, "done", NULL);
    if (!read_message(&record, &message) || !filter_matches(&mover->filter, found->id, &message))
        return;
    if (address(mover, &message) == NULL)
        mover->skipped++;
    else if (session_take(mover->session, source, found->id, &err))
        mover->is_taking = true;
    else
        wind_down(mover, "failed", &err);
}

static bool must_wait(const struct mover *mover) {
    return mover->inquiry != NULL || mover->is_taking ||
           mover->next_number - mover->first_unsettled >= WINDOW ||
           session_is_congested(mover->session);
}

static void advance(struct mover *mover, struct queue_def *source) {
    struct browsed found;
    /* Looking at no more than there were at the start leaves what has failed again since. */
    bool has_more = !mover->has_page || (mover->wanted > 0 && mover->scanned < mover->total);
    if (mover->destination_id != 0 && find_queue(mover, mover->destination_id) == NULL)
        fail(mover, "the destination was deleted");
    else if (has_more && cursor_has_more(&mover->unread) && read_browsed(&mover->unread, &found))
        consider(mover, source, &found);
    else if (has_more && (!mover->has_page || mover->next_position != 0))
        ask(mover, source, PAGE_MESSAGES, on_page);
    else
        wind_down(mover, "done", NULL);
}

static void on_source_caught_up(void *context, const struct inquiry_answer *answer) {
    (void)answer;
    struct mover *mover = context;
    mover->inquiry = NULL;
    finish(mover);
}

static void step(struct task *task) {
    struct mover *mover = container_of(task, struct mover, step);
    struct queue_def *source = find_queue(mover, mover->source_id);
    if (source == NULL) {
        fail(mover, "the source was deleted");
        finish(mover);
        return;
    }
    while (mover->outcome == NULL && !must_wait(mover))
        advance(mover, source);
    /* The source answers a question only after the last acknowledgements, so that whoever sees the
     * transfer end also sees its messages gone. */
    if (mover->outcome != NULL && mover->inquiry == NULL && !mover->is_taking &&
        mover->first_unsettled == mover->next_number)
        ask(mover, source, 1, on_source_caught_up);
}

static void forget(struct movers *movers, struct mover *mover) {
    if (mover->is_running) {
        fail(mover, "the node is stopping");
        finish(mover);
    }
    list_remove(&mover->in_all);
    movers->count--;
    json_decref(mover->description);
    free(mover);
}

static void forget_oldest_finished(struct movers *movers) {
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (!mover->is_running) {
            forget(movers, mover);
            return;
        }
    }
}

static json_t *describe_order(const struct movers *movers, const struct move_order *order) {
    const struct queue_def *destination = order->destination;
    return json_pack("{so ss so so so? ss so sI sn sn}", "id",
                     json_sprintf("%016" PRIx64, os_random_u64(movers->node->os)), "kind",
                     destination != NULL ? "move" : "replay", "vhost",
                     json_from_bytes(order->source->vhost->name), "source",
                     json_from_bytes(order->source->name), "destination",
                     destination != NULL ? json_from_bytes(destination->name) : NULL, "node",
                     movers->node->node_name, "user", json_from_bytes(order->user), "started_at",
                     (json_int_t)movers->loop->wall_ms, "finished_at", "error");
}

json_t *movers_start(struct movers *movers, struct move_order *order, struct error *err) {
    static const struct session_handler handler = {.confirmed = on_confirmed,
                                                   .answered = on_taken,
                                                   .cancelled = on_cancelled,
                                                   .relieved = on_relieved};
    if (movers->running >= MAX_RUNNING) {
        error_set(err, REPLY_PRECONDITION_FAILED, "this node is running %d transfers already",
                  MAX_RUNNING);
        return NULL;
    }
    if (movers->count >= MAX_REMEMBERED)
        forget_oldest_finished(movers);
    struct mover *mover = memory_alloc(sizeof *mover);
    *mover = (struct mover){
        .movers = movers,
        .description = describe_order(movers, order),
        .is_running = true,
        .vhost = order->source->vhost,
        .source_id = order->source->id,
        .destination_id = order->destination != NULL ? order->destination->id : 0,
        .wanted = order->count,
        .filter = order->filter,
        .clear_history = order->clear_history,
        .step = {.run = step, .phase = PHASE_CLIENT},
        .session = session_open(movers->node->broker, order->source->vhost, &handler, mover),
        .next_position = filter_first_id(&order->filter),
        .first_unsettled = 1,
        .next_number = 1,
    };
    order->filter = (struct filter){0};
    if (!list_is_linked(&movers->observer.in_catalog)) /* after the broker, so it is told before */
        catalog_observe(movers->node->catalog, &movers->observer);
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
        if (mover->is_running &&
            bytes_equal(id, json_bytes(json_object_get(mover->description, "id"))))
            wind_down(mover, "cancelled", NULL);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct movers *movers = container_of(observer, struct movers, observer);
    if (event->change != CATALOG_VHOST_REMOVING)
        return;
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (mover->is_running && mover->vhost == event->vhost) {
            fail(mover, "the virtual host was deleted");
            finish(mover);
        }
    }
}

void *movers_new(struct admin *admin) {
    struct movers *movers = memory_zalloc(sizeof *movers);
    movers->node = admin_node(admin);
    movers->loop = os_loop(movers->node->os);
    movers->observer.changed = on_catalog_change;
    return movers;
}

void movers_free(void *state) {
    struct movers *movers = state;
    catalog_unobserve(&movers->observer);
    for (struct list_node *link; (link = list_pop_front(&movers->all)) != NULL;)
        forget(movers, container_of(link, struct mover, in_all));
    free(movers);
}
