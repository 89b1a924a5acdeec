/* Shovels, and the queues of a migration, which are shovels that give way to other consumers. */
#include "base/numbers.h"
#include "bridge/link.h"
#include "bridge/settings.h"
#include "bridge/state.h"
#include "broker/cluster_name.h"

enum { DEFAULT_PREFETCH = 1000, COUNT_EVERY_MS = 500 };
enum mark { MARK_SOURCE = 1, MARK_COUNTS };

struct shovel {
    struct link link;
    uint64_t ends_ms, counted_ms;

    /* Settings that are needed for each message. */
    struct field_value exchange, key;
    struct bytes properties;
    bool adds_hop, adds_time, is_rewriting;
    struct buffer hop; /* the table of x-shovelled; for AMQP 1.0, all the annotations */
};

static const struct end_type *type_named(struct bytes settings, const char *key) {
    if (setting_is(settings, key, "local"))
        return &local_end;
    return setting_is(settings, key, "amqp10") ? &amqp10_end : &amqp091_end;
}

static bool goes_by_amqp10(const struct link *link, enum side side) {
    return link->sides[side].type == &amqp10_end;
}

static void configure(struct link *link) {
    struct shovel *shovel = (struct shovel *)link;
    struct bytes settings = link->settings;
    link->sides[SOURCE].type = type_named(settings, "src-protocol");
    link->sides[SOURCE].uris = setting(settings, "src-uri");
    link->sides[DESTINATION].type = type_named(settings, "dest-protocol");
    link->sides[DESTINATION].uris = setting(settings, "dest-uri");
    link->queue = setting_text(settings, "dest-queue", setting(settings, "dest-address").data);
    link->limit = setting_number(settings, "src-delete-after", UINT64_MAX);
    link->prefetch = (uint16_t)min_u64(
        setting_number(settings, "src-prefetch-count", DEFAULT_PREFETCH), link->limit);
    link->reads_stream =
        setting_is_given(setting(settings, "src-consumer-args").data, "x-stream-offset") ||
        setting_is(setting(settings, "src-queue-args").data, "x-queue-type", "stream");
    link->keeps_route = link->kind == &migration_link;

    shovel->exchange = setting(settings, "dest-exchange");
    shovel->key = setting(settings, "dest-exchange-key");
    shovel->properties = setting(settings, "dest-publish-properties").data;
    shovel->adds_hop = setting_is_true(settings, "dest-add-forward-headers");
    shovel->adds_time = setting_is_true(settings, "dest-add-timestamp-header");
    shovel->is_rewriting = shovel->adds_hop || shovel->adds_time || shovel->properties.len > 0 ||
                           setting(settings, "dest-properties").data.len > 0 ||
                           setting(settings, "dest-application-properties").data.len > 0 ||
                           setting(settings, "dest-message-annotations").data.len > 0;
}

static void describe_hop(struct shovel *shovel) {
    static const char *const keys[] = {"src-queue",        "src-exchange", "src-exchange-key",
                                       "src-address",      "dest-queue",   "dest-exchange",
                                       "dest-exchange-key"};
    struct link *link = &shovel->link;
    struct buffer *out = &shovel->hop;
    bool is_amqp10 = goes_by_amqp10(link, DESTINATION);
    write_bytes(out, setting(link->settings, "dest-message-annotations").data);
    if (!shovel->adds_hop)
        return;
    struct bytes cluster = broker_cluster_name(link->bridges->options.broker);
    table_put_string(out, is_amqp10 ? "x-opt-shovelled-by" : "shovelled-by", cluster);
    table_put_text(out, is_amqp10 ? "x-opt-shovel-type" : "shovel-type", "dynamic");
    table_put_string(out, is_amqp10 ? "x-opt-shovel-name" : "shovel-name", link->own_name);
    bytes_free(&cluster);
    if (is_amqp10)
        return;
    table_put_string(out, "shovel-vhost", link->vhost);
    table_put_text(out, "src-uri", link->sides[SOURCE].uri.shown);
    table_put_text(out, "dest-uri", link->sides[DESTINATION].uri.shown);
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        if (setting_is_given(link->settings, keys[i]))
            table_put(out, keys[i], setting(link->settings, keys[i]));
}

static void find_queue(struct link *link, enum side side, uint8_t mark) {
    bool is_source = side == SOURCE;
    struct method declaration = {
        METHOD_QUEUE_DECLARE, setting(link->settings, is_source ? "src-queue" : "dest-queue").data,
        .passive =
            setting_is_true(link->settings, is_source ? "src-predeclared" : "dest-predeclared"),
        .durable = true,
        .arguments =
            setting(link->settings, is_source ? "src-queue-args" : "dest-queue-args").data};
    if (declaration.passive)
        link_ask(link, side, 0, mark, &declaration);
    else
        link_ensure(link, side, mark, declaration);
}

static void consume(struct link *link, struct bytes queue) {
    struct bytes given = setting(link->settings, "src-consumer-args").data;
    struct buffer arguments = {0};
    bool resumes = link->next_offset != 0;
    table_put_except(&arguments, given, (const char *[]){resumes ? "x-stream-offset" : NULL, NULL});
    if (resumes)
        table_put_i64(&arguments, "x-stream-offset", (int64_t)link->next_offset);
    if (link->kind == &migration_link && !link->reads_stream)
        table_put_i32(&arguments, "x-priority", -1);
    if (link->moved < link->limit)
        link_consume(link, queue, setting(link->settings, "src-consumer-name").data,
                     buffer_bytes(&arguments));
    buffer_free(&arguments);
}

static void prepare(struct link *link) {
    struct shovel *shovel = (struct shovel *)link;
    uint64_t duration_s = setting_number(link->settings, "src-delete-after-duration", 0);
    if (duration_s != 0 && shovel->ends_ms == 0)
        shovel->ends_ms = link->loop->now_ms + duration_s * 1000;
    describe_hop(shovel);
    if (setting_is_given(link->settings, "dest-queue"))
        find_queue(link, DESTINATION, 0);
    else if (shovel->exchange.data.len > 0)
        link_ask(link, DESTINATION, 0, 0,
                 &(struct method){METHOD_EXCHANGE_DECLARE, .exchange = shovel->exchange.data,
                                  .type = BYTES("direct"), .passive = true});
    if (goes_by_amqp10(link, SOURCE))
        consume(link, setting(link->settings, "src-address").data);
    else if (setting_is_given(link->settings, "src-queue"))
        find_queue(link, SOURCE, link->kind == &migration_link ? MARK_COUNTS : MARK_SOURCE);
    else
        link_ask(link, SOURCE, 0, MARK_SOURCE,
                 &(struct method){METHOD_QUEUE_DECLARE, .exclusive = true});
}

static void start_on(struct link *link, const struct method *declared) {
    struct bytes exchange;
    if (field_get_string(setting(link->settings, "src-exchange"), &exchange))
        link_ask(link, SOURCE, 0, 0,
                 &(struct method){METHOD_QUEUE_BIND, declared->queue, exchange,
                                  .routing_key = setting(link->settings, "src-exchange-key").data});
    if (link->limit == UINT64_MAX && setting_is(link->settings, "src-delete-after", "queue-length"))
        link->limit = link->moved + declared->message_count;
    consume(link, declared->queue);
}

/* A new consumer waits until the last one's messages are settled, so that the prefetch holds. */
static void give_way(struct link *link, const struct method *declared) {
    ((struct shovel *)link)->counted_ms = link->loop->now_ms;
    link->has_counts = true;
    link->source_messages = declared->message_count;
    link->taken_when_counted = link->moved + link->pump.parcels.count;
    link->other_consumers = subtract_saturating(declared->consumer_count, link->is_consuming);
    bool may_take =
        link->reads_stream || (link->other_consumers == 0 && link->emptying_until_ms == 0);
    if (link->is_consuming && !may_take)
        link_give_up_source(link);
    else if (!link->is_consuming && may_take && link->withholding_ms == 0 &&
             link->pump.parcels.count == 0)
        consume(link, declared->queue);
}

static void answered(struct link *link, uint8_t mark, const struct method *reply) {
    if (reply != NULL)
        (mark == MARK_COUNTS ? give_way : start_on)(link, reply);
}

static void stamp_amqp10(struct shovel *shovel, struct message *message) {
    struct link *link = &shovel->link;
    link->scratch.len = 0;
    write_bytes(&link->scratch, setting(link->settings, "dest-properties").data);
    if (shovel->adds_time)
        table_put_i64(&link->scratch, "creation_time", (int64_t)link->loop->wall_ms);
    rewrite10(&link->rewrite, message,
              &(struct overlay){buffer_bytes(&shovel->hop), buffer_bytes(&link->scratch),
                                setting(link->settings, "dest-application-properties").data});
}

static void stamp(struct shovel *shovel, struct message *message) {
    struct rewrite *rewrite = &shovel->link.rewrite;
    struct bytes headers = rewrite_begin(rewrite, message);
    const char *replaced[3] = {0};
    replaced[0] = shovel->adds_hop ? "x-shovelled" : NULL;
    replaced[shovel->adds_hop] = shovel->adds_time ? "x-shovelled-timestamp" : NULL;
    table_put_except(&rewrite->headers, headers, replaced);
    if (shovel->adds_hop)
        table_put_hop(&rewrite->headers, headers, "x-shovelled", buffer_bytes(&shovel->hop));
    if (shovel->adds_time)
        table_put_i64(&rewrite->headers, "x-shovelled-timestamp",
                      (int64_t)(shovel->link.loop->wall_ms / 1000));
    rewrite_set_properties(rewrite, shovel->properties);
    rewrite_end(rewrite, message);
}

static bool address(struct link *link, const struct parcel *parcel, struct message *message) {
    (void)parcel;
    struct shovel *shovel = (struct shovel *)link;
    field_get_string(shovel->exchange, &message->exchange);
    field_get_string(shovel->key, &message->routing_key);
    if (shovel->is_rewriting)
        (goes_by_amqp10(link, DESTINATION) ? stamp_amqp10 : stamp)(shovel, message);
    return true;
}

/* The old broker adds these to a delivery, and this one adds its own. */
static bool address_migrated(struct link *link, const struct parcel *parcel,
                             struct message *message) {
    (void)parcel;
    static const char *const added[] = {"x-delivery-count", "x-acquired-count", "x-stream-offset",
                                        NULL};
    struct rewrite *rewrite = &link->rewrite;
    struct bytes headers = rewrite_begin(rewrite, message);
    table_put_except(&rewrite->headers, headers, added);
    if (rewrite->headers.len == 0 && headers.len > 0)
        rewrite->view.present &= ~(1U << VIEW_HEADERS);
    if (rewrite->headers.len != headers.len)
        rewrite_end(rewrite, message);
    message->when_full = link->reads_stream ? WHEN_FULL_OVERFLOW : WHEN_FULL_REFUSE;
    return true;
}

static void watch(struct link *link) {
    const struct shovel *shovel = (struct shovel *)link;
    link->is_complete |= shovel->ends_ms != 0 && link->loop->now_ms >= shovel->ends_ms;
    if (link->kind != &migration_link || link->loop->now_ms - shovel->counted_ms < COUNT_EVERY_MS)
        return;
    find_queue(link, SOURCE, MARK_COUNTS);
    /* Its clients use the queue on the old broker, so here it would expire with their messages. */
    if (setting_is_true(link->settings, "dest-renew"))
        link_ask(link, DESTINATION, MAY_FAIL, 0,
                 &(struct method){METHOD_QUEUE_DECLARE, link->queue, .passive = true});
}

static void forget(struct link *link) {
    buffer_free(&((struct shovel *)link)->hop);
}

#define SHOVEL                                                                                     \
    .size = sizeof(struct shovel), .configure = configure, .prepare = prepare,                     \
    .answered = answered, .watch = watch, .forget = forget

const struct link_kind shovel_link = {"shovel", SHOVEL, .address = address};
const struct link_kind migration_link = {"migration", SHOVEL, .address = address_migrated};
