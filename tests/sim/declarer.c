#include "sim/declarer.h"

#include "codec/amqp091/table.h"
#include "sim/run.h"

enum { MAX_GAP_MS = 1200 };

static const char *const scratch_names[SCRATCH_QUEUES] = {"s0", "s1", "s2", "s3", "s4", "s5"};

static struct declarer *declarer_of(struct client *client) {
    return container_of(client, struct declarer, client);
}

static void ask(struct declarer *declarer, struct method method) {
    declarer->awaited++;
    client_send(&declarer->client, method);
}

static void write_limit(struct buffer *out, int64_t max_length, const char *overflow) {
    table_put_i64(out, "x-max-length", max_length);
    table_put_text(out, "x-overflow", overflow);
}

static void write_arguments(struct buffer *out, const struct plan *plan, enum queue_id queue) {
    const char *type = queue_kinds[queue].type;
    table_put_text(out, "x-queue-type", type);
    if (strcmp(type, "quorum") == 0) {
        table_put_i64(out, "x-delivery-limit", -1);
        table_put_text(out, "x-queue-leader-locator", "balanced");
    }
    if (queue == Q_RANKED)
        table_put_bool(out, "x-single-active-consumer", true);
    if (queue_bit(queue) & DEAD_LETTERING_QUEUES) {
        table_put_text(out, "x-dead-letter-exchange",
                       queue == Q_ORDERS && plan->has_closed_target ? DETOUR_EXCHANGE : "");
        table_put_text(out, "x-dead-letter-routing-key", queue_kinds[Q_PARKED].name);
    }
    if (queue == Q_WAITING)
        table_put_i64(out, "x-message-ttl", 700);
    if (queue == Q_WAITING && plan->waiting_overflow != NULL)
        write_limit(out, WAITING_MAX_LENGTH, plan->waiting_overflow);
    if (queue == Q_PARKED && plan->parked_is_small)
        write_limit(out, PARKED_MAX_LENGTH, "reject-publish");
    if (queue == Q_TRAY)
        write_limit(out, TRAY_MAX_LENGTH, plan->tray_overflow);
    if (queue == Q_ORDERS) {
        table_put_text(out, "x-dead-letter-strategy", "at-least-once");
        table_put_text(out, "x-overflow", "reject-publish");
        table_put_text(out, "x-delayed-retry-type", "all");
        table_put_i64(out, "x-delayed-retry-min", 100);
        table_put_i64(out, "x-delayed-retry-max", 1000);
    }
    if (queue == Q_ORDERS && plan->return_limit != 0)
        table_put_i64(out, "x-return-limit", plan->return_limit);
    if (queue == Q_RECENT) {
        table_put_i64(out, "x-max-length-bytes", RECENT_MAX_BYTES);
        table_put_i64(out, "x-stream-max-segment-size-bytes", RECENT_SEGMENT_BYTES);
    }
}

static void declare_queue(struct declarer *declarer, const char *name, enum queue_id like) {
    struct buffer arguments = {0};
    write_arguments(&arguments, &declarer->client.run->plan, like);
    if (strcmp(name, CLOSED_QUEUE) == 0)
        write_limit(&arguments, 0, "reject-publish");
    ask(declarer, (struct method){.id = METHOD_QUEUE_DECLARE,
                                  .queue = bytes_of(name),
                                  .durable = true,
                                  .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void declare_delayed_exchange(struct declarer *declarer) {
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-delayed-type", "fanout");
    ask(declarer, (struct method){.id = METHOD_EXCHANGE_DECLARE,
                                  .exchange = BYTES(DELAYED_EXCHANGE),
                                  .type = BYTES("x-delayed-message"),
                                  .durable = true,
                                  .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void declare_plan(struct declarer *declarer) {
    if (declarer->client.run->plan.has_closed_target) {
        declare_queue(declarer, CLOSED_QUEUE, Q_QUORUM);
        ask(declarer, (struct method){.id = METHOD_QUEUE_BIND,
                                      .queue = BYTES(CLOSED_QUEUE),
                                      .exchange = BYTES(DETOUR_EXCHANGE)});
    }
    for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++) {
        if (!plan_has(&declarer->client.run->plan, queue))
            continue;
        declare_queue(declarer, queue_kinds[queue].name, queue);
        if (queue == Q_DELAYED)
            declare_delayed_exchange(declarer);
        if (queue != Q_PARKED && !(queue_bit(queue) & UNCONSUMED_QUEUES))
            ask(declarer, (struct method){.id = METHOD_QUEUE_BIND,
                                          .queue = bytes_of(queue_kinds[queue].name),
                                          .exchange = queue == Q_DELAYED ? BYTES(DELAYED_EXCHANGE)
                                                                         : BYTES(FANOUT_EXCHANGE)});
    }
}

/* A change that was cut short may still take effect at any time, so its queue is not used again. */
static void change_scratch_queue(struct declarer *declarer) {
    size_t which = sim_random(declarer->client.run->sim, SCRATCH_QUEUES);
    enum existence was = declarer->scratch[which];
    if (was == UNCERTAIN)
        return;
    declarer->scratch[which] = UNCERTAIN;
    declarer->changing = which;
    run_note(declarer->client.run, "declarer: changes %s", scratch_names[which]);
    if (was == ABSENT)
        declare_queue(declarer, scratch_names[which], which % 3 == 0 ? Q_STREAM : Q_QUORUM);
    else
        ask(declarer,
            (struct method){.id = METHOD_QUEUE_DELETE, .queue = bytes_of(scratch_names[which])});
}

static void on_next_change(struct timer *timer) {
    struct declarer *declarer = container_of(timer, struct declarer, next_change);
    struct run *run = declarer->client.run;
    if (!declarer->is_churning)
        return;
    if (declarer->client.is_open && declarer->awaited == 0)
        change_scratch_queue(declarer);
    timer_start(os_loop(run->client_os), timer, sim_random(run->sim, MAX_GAP_MS));
}

static void on_opened(struct client *client) {
    struct declarer *declarer = declarer_of(client);
    declarer->awaited = 0;
    if (!declarer->has_declared)
        declare_plan(declarer);
}

static void on_reply(struct client *client, const struct method *method) {
    struct declarer *declarer = declarer_of(client);
    run_note(client->run, "declarer: %s", method_name(method->id));
    if (--declarer->awaited > 0)
        return;
    if (declarer->has_declared)
        declarer->scratch[declarer->changing] =
            method->id == METHOD_QUEUE_DECLARE_OK ? PRESENT : ABSENT;
    declarer->has_declared = true;
}

/* As by a node without a majority, or with a full disk. */
static bool may_be_refused(struct client *client, const struct method *close) {
    return declarer_of(client)->has_declared &&
           (close->reply_code == REPLY_INTERNAL_ERROR ||
            (close->reply_code == REPLY_RESOURCE_ERROR && client->run->may_refuse));
}

struct declarer *declarer_new(struct run *run) {
    static const struct client_role role = {
        .opened = on_opened, .method = on_reply, .may_be_refused = may_be_refused};
    struct declarer *declarer = memory_zalloc(sizeof *declarer);
    declarer->client.only_site = &run->sites[run->plan.classic_home];
    declarer->next_change.run = on_next_change;
    client_start(&declarer->client, run, &role, "declarer");
    return declarer;
}

void declarer_set_churning(struct declarer *declarer, bool is_churning) {
    declarer->client.only_site = NULL;
    declarer->is_churning = is_churning;
    timer_start(os_loop(declarer->client.run->client_os), &declarer->next_change, 0);
}

void declarer_check(const struct declarer *declarer, const struct site *site) {
    for (size_t i = 0; i < SCRATCH_QUEUES; i++) {
        enum existence found = site_find_queue(site, scratch_names[i]) != NULL ? PRESENT : ABSENT;
        if (declarer->scratch[i] != UNCERTAIN && declarer->scratch[i] != found)
            run_fail(site->run, "%s has forgotten that '%s' was %s", site->host_name,
                     scratch_names[i], found == ABSENT ? "declared" : "deleted");
    }
}
