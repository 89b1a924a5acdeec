#include "broker/onward.h"

#include "base/numbers.h"
#include "broker/session_state.h"
#include "catalog/route_cost.h"
#include "message/format.h"

/* Limits on the copies of one message in queues that forward messages by themselves. The limit in a
 * loop is low, since those copies reach nobody new. */
enum { MOST_COPIES = 10000, MOST_COPIES_IN_A_LOOP = 256 };

struct queue_settings onward_settings(const struct broker *broker, const struct queue_def *queue) {
    const struct resident *resident = queue->attachment;
    if (resident != NULL && resident->queue != NULL)
        return *queue_settings_of(resident->queue);
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker->parts.queue_defaults);
    return settings;
}

/* Whether the queue can forward a message without any client's action. */
static bool passes_on(struct broker *broker, const struct queue_def *queue) {
    struct queue_settings settings = onward_settings(broker, queue);
    bool overflows = settings.overflow != OVERFLOW_REJECT_PUBLISH &&
                     (settings.max_length != UNLIMITED || settings.max_length_bytes != UNLIMITED);
    return queue_traits(queue)->is_hidden || (settings.dead_letter_exchange.data != NULL &&
                                              (settings.message_ttl_ms != UNLIMITED || overflows));
}

/* Returns whether a target would close a dead-letter cycle, and drops such targets if `removes`.
 * Cycles through a delay queue are allowed, since retries are built that way. */
static bool find_cycles(struct onward *onward, struct route_result *route, bool removes) {
    size_t kept = 0, cycles = 0;
    for (size_t i = 0; i < route->count; i++) {
        struct queue_def *target = route->queues[i];
        bool is_cycle =
            !queue_traits(target)->is_hidden && death_is_cycle(&onward->message, target->name);
        cycles += is_cycle;
        if (!is_cycle || !removes)
            route->queues[kept++] = target;
    }
    if (kept < route->count)
        onward->problem = "was not sent back to a queue in which it has died before, as no client "
                          "has rejected it since";
    route->count = kept;
    return cycles > 0;
}

/* Cycle detection ends every path, but twelve queues on one fanout have 12! paths. Past the limit,
 * a message still reaches every queue that will keep it. Of the queues that would forward it, it
 * reaches none in a loop, and otherwise one, so that it is not lost. */
static void limit_copies(struct onward *onward, struct broker *broker, bool is_in_loop) {
    struct route_result *route = &broker->route;
    uint64_t passing = 0;
    for (size_t i = 0; route->count > 1 && i < route->count; i++)
        passing += passes_on(broker, route->queues[i]);
    if (passing <= 1)
        return;
    uint64_t copies = max_u64(onward->message.copies, 1) * passing;
    if (is_in_loop ? copies <= MOST_COPIES_IN_A_LOOP : copies <= max_u64(MOST_COPIES, passing)) {
        onward->message.copies = (uint16_t)min_u64(copies, UINT16_MAX);
        return;
    }
    size_t kept = 0, passed = 0;
    for (size_t i = 0; i < route->count; i++)
        if (!passes_on(broker, route->queues[i]) || (!is_in_loop && passed++ == 0))
            route->queues[kept++] = route->queues[i];
    route->count = kept;
    onward->problem =
        "was not sent to all the queues that would dead-letter it again, as there are "
        "too many copies of it";
}

/* Routes without the CC and BCC keys when they cost too much. A publisher would be refused, but a
 * forwarded message has none. */
static void route_by_own_key(struct onward *onward, struct broker *broker, bool was_delayed) {
    struct message_view view = {0};
    struct message plain = onward->message;
    plain.hides |= HIDES_CC;
    plain.hidden_keys = (struct bytes){0};
    message_complete(&plain, &message_formats, &view);
    route_published(broker, onward->exchange, &plain, was_delayed);
    view_free(&view);
    onward->problem = "was routed without its CC and BCC keys, which take too many steps";
}

static void route(struct onward *onward, struct broker *broker, bool was_delayed) {
    message_complete(&onward->message, &message_formats, &onward->view);
    struct error why;
    if (route_check_cost(broker->parts.catalog, onward->exchange, &onward->message, &why))
        route_published(broker, onward->exchange, &onward->message, was_delayed);
    else
        route_by_own_key(onward, broker, was_delayed);
    onward->is_unroutable = broker->route.count + broker->route.tap_count == 0;
    if (onward->message.has_died)
        limit_copies(onward, broker, find_cycles(onward, &broker->route, !was_delayed));
    onward->targets = broker->route.queues;
    onward->target_count = broker->route.count;
}

static void dead_letter(struct onward *onward, struct broker *broker,
                        const struct queue_def *source, enum death_reason reason,
                        uint32_t failures) {
    struct queue_settings settings = onward_settings(broker, source);
    if (settings.dead_letter_exchange.data == NULL) {
        onward->must_arrive = true;
        onward->problem = "is kept until the queue has a dead-letter exchange again, or is purged";
        return;
    }
    onward->must_arrive = settings.dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE;
    onward->exchange = vhost_find_exchange(source->vhost, settings.dead_letter_exchange);
    if (onward->exchange == NULL) {
        onward->problem = onward->must_arrive
                              ? "is kept until its dead-letter exchange exists"
                              : "is dropped, as its dead-letter exchange does not exist";
        return;
    }

    struct message *letter = &onward->message;
    struct death death = {source->name, reason, broker->loop->wall_ms,
                          .replaces_keys = settings.dead_letter_routing_key.data != NULL,
                          .failures = failures};
    view_read(&onward->view, &message_formats, letter);
    death_record(letter, &onward->view, &death, &onward->annotations);
    letter->exchange = onward->exchange->name;
    if (death.replaces_keys) {
        letter->routing_key = settings.dead_letter_routing_key;
        letter->hidden_keys = (struct bytes){0};
    }
    route(onward, broker, false);
}

void onward_route(struct onward *onward, struct broker *broker, const struct queue_def *source,
                  struct message message, enum death_reason reason, uint32_t failures) {
    onward->message = message;
    onward->targets = NULL;
    onward->target_count = 0;
    onward->must_arrive = onward->is_unroutable = false;
    onward->problem = NULL;
    onward->exchange = NULL;
    if (queue_traits(source)->is_hidden) {
        onward->exchange = source->delayed_exchange;
        route(onward, broker, true);
    } else {
        dead_letter(onward, broker, source, reason, failures);
    }
}

void onward_free(struct onward *onward) {
    buffer_free(&onward->annotations);
    view_free(&onward->view);
}

bool onward_outlives_expiry(struct broker *broker, const struct queue_def *queue,
                            struct message message) {
    struct onward onward = {0};
    onward_route(&onward, broker, queue, message, DEATH_EXPIRED, 0);
    bool is_kept = onward.target_count > 0;
    onward_free(&onward);
    return is_kept;
}
