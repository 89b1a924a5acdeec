#include "sim/publisher.h"

#include "base/numbers.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "sim/run.h"

#include <inttypes.h>

enum { WINDOW = 200, MAX_BURST = 32, MAX_GAP_MS = 800, MAX_DELAY_MS = 1500 };

static struct publisher *publisher_of(struct client *client) {
    return container_of(client, struct publisher, client);
}

static uint32_t draw_size(struct sim *sim) {
    uint64_t rarity = sim_random(sim, 2000);
    uint64_t most = rarity == 0 ? 160 * KIB : rarity < 20 ? 10 * KIB : 120;
    return sizeof(uint64_t) + sim_random(sim, most);
}

static void write_properties(const struct publisher *publisher, const struct ledger_entry *entry,
                             struct buffer *out) {
    struct buffer headers = {0};
    struct properties properties = {
        .present = PROPERTY_DELIVERY_MODE | PROPERTY_PRIORITY,
        .delivery_mode = entry->is_persistent ? DELIVERY_MODE_PERSISTENT : DELIVERY_MODE_TRANSIENT,
        .priority = entry->priority,
    };
    if (publisher->queues == queue_bit(Q_DELAYED)) {
        table_put_i64(&headers, "x-delay",
                      (int64_t)sim_random(publisher->client.run->sim, MAX_DELAY_MS));
        properties.present |= PROPERTY_HEADERS;
        properties.headers = buffer_bytes(&headers);
    }
    properties_put(out, &properties);
    buffer_free(&headers);
}

static void publish(struct publisher *publisher) {
    struct run *run = publisher->client.run;
    struct ledger_entry entry = {.channel = publisher->channel, .queues = publisher->queues};
    entry.size = draw_size(run->sim);
    entry.priority = publisher->queues == queue_bit(Q_RANKED) ? sim_random(run->sim, RANKS) : 0;
    entry.is_persistent = !(publisher->queues & queue_bit(Q_CLASSIC)) || sim_chance(run->sim, 70);
    uint64_t id = ledger_add(&run->ledger, entry);
    *(uint64_t *)ring_push(&publisher->pending, sizeof id) = id;

    struct buffer properties = {0}, body = {0};
    write_properties(publisher, &entry, &properties);
    ledger_write_body(&run->ledger, id, &body);
    client_send(&publisher->client,
                (struct method){.id = METHOD_BASIC_PUBLISH,
                                .exchange = bytes_of(publisher->exchange),
                                .routing_key = bytes_of(publisher->routing_key)});
    client_send_content(&publisher->client, buffer_bytes(&properties), buffer_bytes(&body));
    buffer_free(&properties);
    buffer_free(&body);
}

static uint64_t pending_id(const struct publisher *publisher, size_t position) {
    return *(uint64_t *)ring_at(&publisher->pending, position, sizeof(uint64_t));
}

/* What is rolled back must never arrive, even if the answer does not. */
static void end_transaction(struct publisher *publisher) {
    struct run *run = publisher->client.run;
    bool commits = sim_chance(run->sim, 85);
    for (size_t i = 0; !commits && i < publisher->pending.count; i++)
        ledger_answer(&run->ledger, pending_id(publisher, i), ROLLED_BACK);
    client_send(&publisher->client,
                (struct method){.id = commits ? METHOD_TX_COMMIT : METHOD_TX_ROLLBACK});
}

void publisher_burst(struct publisher *publisher) {
    struct run *run = publisher->client.run;
    uint64_t count = 0;
    if (publisher->mood == PUBLISHER_BUSY)
        count = min_u64(1 + sim_random(run->sim, MAX_BURST), WINDOW - publisher->pending.count);
    else if (publisher->mood == PUBLISHER_FINISHING)
        count = publisher->pending.count == 0;
    if (!publisher->client.is_open || count == 0 ||
        (publisher->is_transactional && publisher->pending.count > 0))
        return;
    run_note(run, "%s: publishes %zu to %" PRIu64, publisher->client.name, run->ledger.count,
             run->ledger.count + count - 1);
    while (count-- > 0)
        publish(publisher);
    if (publisher->is_transactional)
        end_transaction(publisher);
}

static void on_next_burst(struct timer *timer) {
    struct publisher *publisher = container_of(timer, struct publisher, next_burst);
    struct run *run = publisher->client.run;
    publisher_burst(publisher);
    uint64_t gap_ms = sim_random(run->sim, sim_chance(run->sim, 30) ? 3 : MAX_GAP_MS);
    if (publisher->mood != PUBLISHER_FINISHED)
        timer_start(os_loop(run->client_os), timer, gap_ms);
}

static void take_answer(struct publisher *publisher, uint64_t id, enum answer answer) {
    struct run *run = publisher->client.run;
    /* Only a classic queue can be out of reach: for the others a failover is just a pause. But a
     * node that stops or drains nacks what it cannot get confirmed in time. */
    const struct site *site = publisher->client.site;
    bool is_leaving = site->is_stopping || site->was_drained;
    if (answer == NACKED && !(publisher->queues & CLASSIC_QUEUES) && !run->may_refuse &&
        !is_leaving)
        run_fail(run, "%s got a nack for message %" PRIu64, publisher->client.name, id);
    ledger_answer(&run->ledger, id, answer);
}

static void drop_answered(struct publisher *publisher) {
    const struct ledger_entry *entries = publisher->client.run->ledger.entries;
    while (publisher->pending.count > 0 && entries[pending_id(publisher, 0)].answer != UNANSWERED) {
        uint64_t id = pending_id(publisher, 0);
        ring_drop_front(&publisher->pending, 1);
        publisher->first_tag++;
        if (publisher->mood == PUBLISHER_FINISHING && id >= publisher->last_word &&
            entries[id].answer == CONFIRMED)
            publisher->mood = PUBLISHER_FINISHED;
    }
}

static void on_method(struct client *client, const struct method *method) {
    struct publisher *publisher = publisher_of(client);
    for (size_t i = 0; method->id == METHOD_TX_COMMIT_OK && i < publisher->pending.count; i++)
        take_answer(publisher, pending_id(publisher, i), CONFIRMED);
    if (method->id == METHOD_TX_COMMIT_OK || method->id == METHOD_TX_ROLLBACK_OK)
        drop_answered(publisher);
    if (method->id != METHOD_BASIC_ACK && method->id != METHOD_BASIC_NACK)
        return;
    const struct ledger_entry *entries = client->run->ledger.entries;
    uint64_t last = method->delivery_tag - publisher->first_tag;
    if (last >= publisher->pending.count ||
        entries[pending_id(publisher, last)].answer != UNANSWERED)
        run_fail(client->run, "%s got an answer that it did not wait for", client->name);
    run_note(client->run, "%s: %s %s%" PRIu64, client->name, method_name(method->id),
             method->multiple ? "up to " : "", pending_id(publisher, last));
    for (size_t i = method->multiple ? 0 : last; i <= last; i++)
        if (entries[pending_id(publisher, i)].answer == UNANSWERED)
            take_answer(publisher, pending_id(publisher, i),
                        method->id == METHOD_BASIC_ACK ? CONFIRMED : NACKED);
    drop_answered(publisher);
}

static void on_opened(struct client *client) {
    struct publisher *publisher = publisher_of(client);
    publisher->channel = client->run->ledger.channel_count++;
    publisher->first_tag = 1;
    ring_free(&publisher->pending);
    publisher->is_transactional = sim_chance(client->run->sim, 20);
    client_send(client, (struct method){.id = publisher->is_transactional ? METHOD_TX_SELECT
                                                                          : METHOD_CONFIRM_SELECT});
}

/* A commit fails where a publish would be nacked. */
static bool may_be_refused(struct client *client, const struct method *close) {
    struct publisher *publisher = publisher_of(client);
    if (close->failed_method != METHOD_TX_COMMIT || close->reply_code != REPLY_PRECONDITION_FAILED)
        return false;
    for (size_t i = 0; i < publisher->pending.count; i++)
        take_answer(publisher, pending_id(publisher, i), NACKED);
    return true;
}

void publisher_set_mood(struct publisher *publisher, enum publisher_mood mood) {
    publisher->mood = mood;
    publisher->last_word = publisher->client.run->ledger.count;
}

struct publisher *publisher_new(struct run *run, const char *exchange, const char *routing_key,
                                queue_set queues) {
    static const struct client_role role = {
        .opened = on_opened, .method = on_method, .may_be_refused = may_be_refused};
    struct publisher *publisher = memory_alloc(sizeof *publisher);
    *publisher = (struct publisher){.exchange = exchange,
                                    .routing_key = routing_key,
                                    .queues = queues,
                                    .next_burst = {.run = on_next_burst}};
    client_start(&publisher->client, run, &role, "publisher to %s", routing_key);
    timer_start(os_loop(run->client_os), &publisher->next_burst, 0);
    return publisher;
}
