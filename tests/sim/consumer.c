#include "sim/consumer.h"

#include "codec/amqp091/table.h"
#include "sim/relocator.h"
#include "sim/run.h"

#include <inttypes.h>

enum { MAX_START_MS = 6000, MAX_WORK_MS = 400, MAX_HOLD_MS = 8000 };

static struct consumer *consumer_of(struct client *client) {
    return container_of(client, struct consumer, client);
}

static void settle(struct consumer *consumer, struct held held) {
    struct run *run = consumer->client.run;
    enum queue_id queue = consumer->witness.queue;
    struct method method = {.id = METHOD_BASIC_ACK, .delivery_tag = held.tag};
    if (!consumer->is_prompt && !queue_kinds[queue].is_stream && sim_chance(run->sim, 3)) {
        method.id = sim_chance(run->sim, 50) ? METHOD_BASIC_NACK : METHOD_BASIC_REJECT;
        method.requeue = true;
    } else {
        if (ledger_is_to_be_rejected(queue, held.id))
            method.id = METHOD_BASIC_REJECT;
        ledger_settle(&run->ledger, queue, held.id);
    }
    run_note(run, "%s: %s %" PRIu64 "%s", consumer->client.name, method_name(method.id), held.id,
             method.requeue ? " with requeue" : "");
    client_send(&consumer->client, method);
}

static void plan_work(struct consumer *consumer) {
    struct run *run = consumer->client.run;
    if ((consumer->held_count > 0 || consumer->is_polling) && !timer_is_running(&consumer->work))
        timer_start(os_loop(run->client_os), &consumer->work,
                    consumer->is_prompt ? 0 : sim_random(run->sim, MAX_WORK_MS));
}

static void poll_queue(struct consumer *consumer) {
    if (!consumer->is_polling || consumer->awaits_get || !consumer->client.is_open)
        return;
    consumer->awaits_get = true;
    client_send(&consumer->client,
                (struct method){.id = METHOD_BASIC_GET,
                                .queue = bytes_of(queue_kinds[consumer->witness.queue].name)});
}

static void on_work(struct timer *timer) {
    struct consumer *consumer = container_of(timer, struct consumer, work);
    struct run *run = consumer->client.run;
    size_t kept = 0;
    for (size_t i = 0; i < consumer->held_count && consumer->client.is_open; i++) {
        struct held held = consumer->held[i];
        if (consumer->is_prompt || (held.until_ms <= run_now_ms(run) && sim_chance(run->sim, 85)))
            settle(consumer, held);
        else
            consumer->held[kept++] = held;
    }
    consumer->held_count = kept;
    poll_queue(consumer);
    plan_work(consumer);
}

/* Its node runs and has no reason to close it, and the queue has not lost its memory. */
static bool is_entitled(const struct consumer *consumer) {
    const struct client *client = &consumer->client;
    const struct site *site = client->site;
    uint64_t home_boots = relocator_home_boots(client->run);
    bool is_classic = queue_bit(consumer->witness.queue) & CLASSIC_QUEUES;
    return client->is_open && site_parts(site) != NULL && site->boots == client->boots &&
           !site->is_stopping && !site->was_drained &&
           (!is_classic || (home_boots != 0 && home_boots == consumer->home_boots));
}

static void check_sole_holder(const struct consumer *consumer, uint64_t id) {
    const struct run *run = consumer->client.run;
    enum queue_id queue = consumer->witness.queue;
    if (queue_kinds[queue].is_stream || queue_kinds[queue].is_fed_by_transfer || run->had_resets ||
        !is_entitled(consumer))
        return;
    for (const struct consumer *other = run->consumers; other != NULL; other = other->earlier) {
        /* A frozen node cannot close its clients. An isolated home of a classic queue is gone for
         * the other nodes, but still serves its own clients. */
        if (other->witness.queue != queue || !is_entitled(other) ||
            (run_may_give_up_on_nodes(run) &&
             (other->client.site->is_frozen || queue == Q_CLASSIC)))
            continue;
        for (size_t i = 0; i < other->held_count; i++)
            if (other->held[i].id == id)
                run_fail(run, "held twice: %s got message %" PRIu64 ", which %s has not settled",
                         consumer->client.name, id, other->client.name);
    }
}

static void on_delivered(struct client *client, const struct delivery *delivery) {
    struct consumer *consumer = consumer_of(client);
    struct run *run = client->run;
    struct held held = {.tag = delivery->tag};
    held.id = ledger_witness(&run->ledger, &consumer->witness, delivery);
    run_note(run, "%s: got %" PRIu64 "%s", client->name, held.id,
             delivery->redelivered ? " again" : "");
    check_sole_holder(consumer, held.id);
    if (consumer->first_offset == UINT64_MAX)
        consumer->first_offset = consumer->witness.next_offset - 1;
    if (sim_random(run->sim, 200) == 0)
        held.until_ms = run_now_ms(run) + sim_random(run->sim, MAX_HOLD_MS);
    consumer->held = array_reserve(consumer->held, &consumer->held_capacity,
                                   consumer->held_count + 1, sizeof held);
    consumer->held[consumer->held_count++] = held;
    consumer->awaits_get = false;
    if (consumer->is_polling && sim_chance(run->sim, 70))
        poll_queue(consumer);
    plan_work(consumer);
}

static void on_opened(struct client *client) {
    struct consumer *consumer = consumer_of(client);
    const struct queue_kind *kind = &queue_kinds[consumer->witness.queue];
    consumer->held_count = 0;
    consumer->prefetch = 1;
    consumer->home_boots = relocator_home_boots(client->run);
    consumer->is_subscribed = false;
    consumer->first_offset = UINT64_MAX;
    id_map_free(&consumer->witness.latest);
    consumer->awaits_get = false;
    consumer->is_polling = !consumer->is_prompt && !kind->is_stream &&
                           consumer->witness.queue != Q_RANKED && sim_chance(client->run->sim, 10);
    if (consumer->is_polling) {
        plan_work(consumer);
        return;
    }
    struct buffer arguments = {0};
    if (kind->is_stream)
        table_put_i64(&arguments, "x-stream-offset", (int64_t)consumer->witness.next_offset);
    consumer->prefetch = consumer->is_prompt ? 500 : 4 << sim_random(client->run->sim, 7);
    client_send(client,
                (struct method){.id = METHOD_BASIC_QOS, .prefetch_count = consumer->prefetch});
    client_send(client, (struct method){.id = METHOD_BASIC_CONSUME,
                                        .queue = bytes_of(kind->name),
                                        .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void on_method(struct client *client, const struct method *method) {
    struct consumer *consumer = consumer_of(client);
    if (method->id == METHOD_BASIC_CONSUME_OK)
        consumer->is_subscribed = true;
    if (method->id == METHOD_BASIC_GET_EMPTY)
        consumer->awaits_get = false;
    if (method->id != METHOD_BASIC_CANCEL)
        return;
    if (consumer->witness.queue != Q_CLASSIC) /* which is cancelled when its node is out of reach */
        run_fail(client->run, "%s was cancelled by %s", client->name, client->site->host_name);
    client_drop(client);
}

static bool may_be_refused(struct client *client, const struct method *close) {
    bool is_classic = consumer_of(client)->witness.queue == Q_CLASSIC;
    return (close->failed_method == METHOD_BASIC_CONSUME ||
            close->failed_method == METHOD_BASIC_GET) &&
           close->reply_code == (is_classic ? REPLY_NOT_FOUND : REPLY_INTERNAL_ERROR);
}

struct consumer *consumer_new(struct run *run, enum queue_id queue, struct site *only_site) {
    static const struct client_role role = {on_opened, on_method, on_delivered, may_be_refused};
    struct consumer *consumer = memory_alloc(sizeof *consumer);
    *consumer = (struct consumer){
        .client = {.only_site = only_site},
        .witness = {.name = consumer->client.name, .queue = queue},
        .is_prompt = only_site != NULL,
        .work = {.run = on_work},
        .earlier = run->consumers,
    };
    run->consumers = consumer;
    client_start(&consumer->client, run, &role, "consumer %" PRIu64 " of %s",
                 sim_random(run->sim, 1000), queue_kinds[queue].name);
    if (only_site == NULL && sim_chance(run->sim, 40))
        timer_start(os_loop(run->client_os), &consumer->client.pulse,
                    sim_random(run->sim, MAX_START_MS));
    return consumer;
}

uint64_t consumers_prefetch(const struct run *run, enum queue_id queue) {
    uint64_t sum = 0;
    for (const struct consumer *consumer = run->consumers; consumer != NULL;
         consumer = consumer->earlier)
        sum += consumer->witness.queue == queue ? consumer->prefetch : 0;
    return sum;
}

void consumer_hurry(struct consumer *consumer) {
    consumer->is_prompt = true;
    if (consumer->client.socket == NULL || consumer->is_polling)
        client_drop(&consumer->client);
}
