#include "sim/tellers.h"

#include "base/ring.h"
#include "broker/stats.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "sim/client.h"
#include "sim/run.h"

#include <inttypes.h>
#include <stdio.h>

enum { KEYS = 12, TELLERS = 3, STEP_MS = 150, MOST_AHEAD = 40, PRIORITIES = 3 };

struct teller {
    struct client client;
    struct tellers *all;
    uint64_t held_tag[KEYS], held_number[KEYS]; /* a tag of 0 if it holds none of that key */
};

struct tellers {
    struct client publisher;
    struct teller tellers[TELLERS];
    struct timer timer;
    bool is_classic, is_declared, is_winding_down;
    struct ring unconfirmed; /* struct attempt, from delivery tag 1 on */
    struct key {
        uint64_t published, confirmed, delivered, acknowledged;
        bool is_on_its_way, is_to_be_repeated;
    } keys[KEYS];
};

struct attempt {
    struct key *key; /* NULL once it is answered */
    uint64_t number;
};

static void declare(struct client *client, bool is_classic) {
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-queue-type", is_classic ? "classic" : "quorum");
    table_put_text(&arguments, "x-ordering-header", "account");
    table_put_i64(&arguments, "x-deduplication-window", INT64_C(100) * 24 * 3600 * 1000);
    table_put_i64(&arguments, is_classic ? "x-max-priority" : "x-delivery-limit",
                  is_classic ? PRIORITIES : -1);
    table_put_text(&arguments, "x-delayed-retry-type", "returned");
    table_put_i64(&arguments, "x-delayed-retry-min", 300);
    client_send(client, (struct method){.id = METHOD_QUEUE_DECLARE,
                                        .queue = BYTES(TELLERS_QUEUE),
                                        .durable = true,
                                        .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void publish(struct tellers *all, struct key *key, uint64_t number) {
    struct client *client = &all->publisher;
    uint8_t body[1 + sizeof number];
    store_u64(store_u8(body, (uint8_t)(key - all->keys)), number);
    char id[48];
    (void)snprintf(id, sizeof id, "%u-%" PRIu64, body[0], number);
    struct buffer headers = {0}, properties = {0};
    table_put_i32(&headers, "account", body[0]);
    properties_put(&properties, &(struct properties){
                                    .present = PROPERTY_DELIVERY_MODE | PROPERTY_HEADERS |
                                               PROPERTY_MESSAGE_ID | PROPERTY_PRIORITY,
                                    .delivery_mode = 2,
                                    .priority = (uint8_t)sim_random(client->run->sim, PRIORITIES),
                                    .message_id = bytes_of(id),
                                    .headers = buffer_bytes(&headers)});
    client_send(client,
                (struct method){.id = METHOD_BASIC_PUBLISH, .routing_key = BYTES(TELLERS_QUEUE)});
    client_send_content(client, buffer_bytes(&properties), (struct bytes){body, sizeof body});
    buffer_free(&headers);
    buffer_free(&properties);
    *(struct attempt *)ring_push(&all->unconfirmed, sizeof(struct attempt)) =
        (struct attempt){key, number};
    key->is_on_its_way = true;
}

static void publish_some(struct tellers *all) {
    struct sim *sim = all->publisher.run->sim;
    for (struct key *key = all->keys; key < all->keys + KEYS; key++) {
        if (key->is_on_its_way)
            continue;
        if (key->confirmed < key->published || key->is_to_be_repeated)
            publish(all, key, key->published);
        else if (all->is_winding_down || sim_chance(sim, 70))
            continue;
        else if (key->confirmed > 0 && sim_chance(sim, 20))
            publish(all, key, 1 + sim_random(sim, key->confirmed));
        else if (key->published < key->acknowledged + MOST_AHEAD)
            publish(all, key, ++key->published);
    }
}

static void on_publisher_opened(struct client *client) {
    struct tellers *all = container_of(client, struct tellers, publisher);
    ring_free(&all->unconfirmed);
    for (struct key *key = all->keys; key < all->keys + KEYS; key++)
        key->is_on_its_way = false;
    client_send(client, (struct method){.id = METHOD_CONFIRM_SELECT});
    if (!all->is_declared)
        declare(client, all->is_classic);
}

static void on_publisher_method(struct client *client, const struct method *method) {
    struct tellers *all = container_of(client, struct tellers, publisher);
    all->is_declared |= method->id == METHOD_QUEUE_DECLARE_OK;
    if (method->id != METHOD_BASIC_ACK && method->id != METHOD_BASIC_NACK)
        return;
    for (uint64_t tag = method->multiple ? 1 : method->delivery_tag; tag <= method->delivery_tag;
         tag++) {
        struct attempt *attempt = ring_at(&all->unconfirmed, tag - 1, sizeof *attempt);
        struct key *key = attempt->key;
        attempt->key = NULL;
        if (key == NULL)
            continue;
        key->is_on_its_way = false;
        if (method->id == METHOD_BASIC_ACK && attempt->number == key->published) {
            key->confirmed = key->published;
            key->is_to_be_repeated = false;
        }
    }
}

/* For want of a majority, of the queue's node or of disk space, or before it is declared. */
static bool may_be_refused(struct client *client, const struct method *close) {
    return close->reply_code == REPLY_INTERNAL_ERROR || close->reply_code == REPLY_NOT_FOUND ||
           (close->reply_code == REPLY_RESOURCE_ERROR && client->run->may_refuse);
}

static void on_teller_opened(struct client *client) {
    struct teller *teller = container_of(client, struct teller, client);
    memset(teller->held_tag, 0, sizeof teller->held_tag);
    client_send(client,
                (struct method){.id = METHOD_BASIC_QOS,
                                .prefetch_count = (uint16_t)(1 + sim_random(client->run->sim, 8))});
    client_send(client, (struct method){.id = METHOD_BASIC_CONSUME, .queue = BYTES(TELLERS_QUEUE)});
}

static void on_teller_method(struct client *client, const struct method *method) {
    if (method->id == METHOD_BASIC_CANCEL)
        client_drop(client);
}

/* A classic queue's restart, or the loss of a node, takes messages from clients that cannot know it
 * yet. */
static bool surely_holds(const struct teller *teller, unsigned key) {
    const struct client *client = &teller->client;
    return teller->held_tag[key] != 0 && client->is_open && !teller->all->is_classic &&
           client->site->disturbances == client->disturbances && site_parts(client->site) != NULL &&
           !client->site->is_stopping && !run_may_give_up_on_nodes(client->run);
}

static void on_delivered(struct client *client, const struct delivery *delivery) {
    struct teller *teller = container_of(client, struct teller, client);
    unsigned which = delivery->body.data[0];
    uint64_t number = load_u64(delivery->body.data + 1);
    struct key *key = &teller->all->keys[which];
    run_note(client->run, "%s: gets %u-%" PRIu64, client->name, which, number);
    if (number > key->acknowledged + 1)
        run_fail(client->run, "message %" PRIu64 " of key %u overtook %" PRIu64, number, which,
                 key->acknowledged + 1);
    if (number <= key->delivered && !delivery->redelivered)
        run_fail(client->run, "message %" PRIu64 " of key %u came twice", number, which);
    for (const struct teller *other = teller->all->tellers; other < teller->all->tellers + TELLERS;
         other++)
        if (surely_holds(other, which))
            run_fail(client->run, "%s got a message of key %u while %s holds one", client->name,
                     which, other->client.name);
    key->delivered = max_u64(key->delivered, number);
    if (teller->held_tag[which] != 0) /* it was taken back, but still counts towards the prefetch */
        client_send(client, (struct method){.id = METHOD_BASIC_ACK,
                                            .delivery_tag = teller->held_tag[which]});
    if (teller->held_tag[which] != 0)
        key->acknowledged = max_u64(key->acknowledged, teller->held_number[which]);
    teller->held_tag[which] = delivery->tag;
    teller->held_number[which] = number;
}

static void settle_some(struct teller *teller) {
    struct sim *sim = teller->client.run->sim;
    bool hurries = teller->all->is_winding_down;
    for (unsigned which = 0; which < KEYS; which++) {
        struct key *key = &teller->all->keys[which];
        if (teller->held_tag[which] == 0 || (!hurries && sim_chance(sim, which == 0 ? 97 : 40)))
            continue;
        bool returns = !hurries && sim_chance(sim, 15);
        client_send(&teller->client,
                    (struct method){.id = returns ? METHOD_BASIC_NACK : METHOD_BASIC_ACK,
                                    .delivery_tag = teller->held_tag[which],
                                    .requeue = true});
        teller->held_tag[which] = 0;
        if (!returns)
            key->acknowledged = max_u64(key->acknowledged, teller->held_number[which]);
    }
}

static void on_timer(struct timer *timer) {
    struct tellers *all = container_of(timer, struct tellers, timer);
    timer_start(os_loop(all->publisher.run->client_os), timer, STEP_MS);
    if (all->publisher.is_open && all->is_declared)
        publish_some(all);
    for (struct teller *teller = all->tellers; teller < all->tellers + TELLERS; teller++)
        if (teller->client.is_open)
            settle_some(teller);
}

struct tellers *tellers_new(struct run *run) {
    static const struct client_role publishing = {.opened = on_publisher_opened,
                                                  .method = on_publisher_method,
                                                  .may_be_refused = may_be_refused};
    static const struct client_role consuming = {.opened = on_teller_opened,
                                                 .method = on_teller_method,
                                                 .delivered = on_delivered,
                                                 .may_be_refused = may_be_refused};
    struct tellers *all = memory_zalloc(sizeof *all);
    all->is_classic = !run->plan.may_lose_a_node && sim_chance(run->sim, 50);
    client_start(&all->publisher, run, &publishing, "accounts publisher");
    for (unsigned i = 0; i < TELLERS; i++) {
        all->tellers[i].all = all;
        client_start(&all->tellers[i].client, run, &consuming, "teller %u", i);
    }
    all->timer.run = on_timer;
    timer_start(os_loop(run->client_os), &all->timer, STEP_MS);
    return all;
}

void tellers_wind_down(struct tellers *tellers) {
    if (tellers != NULL)
        tellers->is_winding_down = true;
}

void tellers_start_audit(struct tellers *tellers) {
    for (unsigned i = 0; tellers != NULL && i < KEYS; i++)
        tellers->keys[i].is_to_be_repeated = tellers->keys[i].published > 0;
}

static const char *check_account(struct run *run, uint64_t published) {
    for (const struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        const struct queue_def *queue = site_find_queue(site, TELLERS_QUEUE);
        struct queue_report report;
        if (queue == NULL || !broker_queue_report(site_parts(site)->broker, queue, &report) ||
            queue_report_depth(&report) > 0)
            continue;
        if (report.account.entered != published)
            run_fail(run,
                     "%" PRIu64 " messages entered the tellers' queue, which was sent %" PRIu64,
                     report.account.entered, published);
        return NULL;
    }
    return "the tellers' queue does not drain";
}

const char *tellers_unfinished(const struct tellers *tellers) {
    if (tellers == NULL)
        return NULL;
    uint64_t published = 0;
    for (const struct key *key = tellers->keys; key < tellers->keys + KEYS; key++) {
        if (key->confirmed < key->published || key->is_to_be_repeated)
            return "the accounts publisher gets no confirm";
        if (key->acknowledged < key->published)
            return "a key's messages do not reach the tellers";
        published += key->published;
    }
    return check_account(tellers->publisher.run, published);
}
