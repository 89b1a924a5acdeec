/* A federated queue's link. It runs where the queue is led, and consumes upstream, behind the
 * consumers there, while the queue is empty and has a consumer with room. */
#include "bridge/federation.h"
#include "bridge/settings.h"
#include "bridge/state.h"
#include "broker/stats.h"
#include "catalog/hops.h"

static const struct queue_def *queue_of(const struct link *link) {
    return catalog_queue_by_id(link->bridges->catalog, link->subject_id);
}

static bool read_report(const struct link *link, struct queue_report *report) {
    const struct queue_def *queue = queue_of(link);
    return queue != NULL && broker_queue_report(link->bridges->options.broker, queue, report);
}

static bool runs_here(const struct link *link) {
    struct queue_report report;
    return read_report(link, &report);
}

static void configure(struct link *link) {
    federation_configure(link);
    link->queue = link->own_name;
}

static void prepare(struct link *link) {
    const struct queue_def *queue = queue_of(link);
    if (queue != NULL)
        link_ensure(link, SOURCE, 0,
                    (struct method){METHOD_QUEUE_DECLARE, federation_upstream_name(link),
                                    .durable = queue->durable, .auto_delete = queue->auto_delete,
                                    .arguments = queue->arguments});
}

static void consume(struct link *link) {
    struct buffer tag = {0}, arguments = {0};
    buffer_printf(&tag, "federation-link-%.200s", (const char *)link->parameter_name.data);
    table_put_i64(&arguments, "x-priority", -1);
    link_consume(link, federation_upstream_name(link),
                 setting_text(link->settings, "consumer-tag", buffer_bytes(&tag)),
                 buffer_bytes(&arguments));
    buffer_free(&tag);
    buffer_free(&arguments);
}

static void watch(struct link *link) {
    struct queue_report report;
    bool is_hungry = read_report(link, &report) && report.ready == 0 && report.has_consumer_room;
    if (link->is_consuming && !is_hungry)
        link_cancel(link);
    else if (!link->is_consuming && is_hungry && link->pump.parcels.count == 0)
        consume(link);
}

/* A message may go back and forth between queues, so each is named once, with a count. */
static void put_hops(struct link *link, struct bytes earlier) {
    struct buffer *out = &link->rewrite.headers, others = {0};
    struct bytes own = buffer_bytes(&link->scratch);
    int64_t visits = 0;
    for (struct field_value hop; array_next(&earlier, &hop);) {
        if (hop.type == FIELD_TABLE &&
            field_equal(table_find(hop.data, "uri"), table_find(own, "uri")) &&
            field_equal(table_find(hop.data, "queue"), table_find(own, "queue")))
            field_get_int(table_find(hop.data, "visit-count"), &visits);
        else
            table_put(&others, NULL, hop);
    }
    table_put_i64(&link->scratch, "visit-count", visits + (visits < INT64_MAX));
    size_t opened = table_open(out, RECEIVED_FROM_HEADER, FIELD_ARRAY);
    table_put(out, NULL, (struct field_value){FIELD_TABLE, buffer_bytes(&link->scratch)});
    write_bytes(out, buffer_bytes(&others));
    table_close(out, opened);
    buffer_free(&others);
}

static bool address(struct link *link, const struct parcel *parcel, struct message *message) {
    struct buffer *out = &link->rewrite.headers;
    struct bytes headers = federation_begin_hop(link, parcel, message);
    struct field_value hops = table_find(headers, RECEIVED_FROM_HEADER);
    struct field_value cc = table_find(headers, "CC");
    bool is_first = hops.type != FIELD_ARRAY;
    table_put_except(out, headers,
                     (const char *[]){RECEIVED_FROM_HEADER, "CC",
                                      is_first ? "x-original-exchange" : NULL,
                                      "x-original-routing-key", NULL});
    if (is_first) {
        table_put_string(out, "x-original-exchange", message->exchange);
        table_put_string(out, "x-original-routing-key", message->routing_key);
    }
    if (cc.type != FIELD_ABSENT)
        table_put(out, "x-original-cc", cc);
    put_hops(link, is_first ? (struct bytes){0} : hops.data);
    rewrite_end(&link->rewrite, message);
    return true;
}

const struct link_kind queue_link = {"queue",
                                     sizeof(struct link),
                                     .is_federation = true,
                                     .configure = configure,
                                     .runs_here = runs_here,
                                     .prepare = prepare,
                                     .address = address,
                                     .watch = watch};
