/* The doctor's last step, for findings that people will read. A queue's leader has found what is
 * wrong with it. Which clients cause that is known only to their own nodes, so those are asked now.
 */
#include "admin/diagnostics/findings.h"

#include "admin/api/flow_reports.h"
#include "admin/diagnostics/one_message.h"
#include "broker/broker.h"
#include "queue/settings/settings.h"

#include <inttypes.h>
#include <stdio.h>

enum { NAMED_PUBLISHERS = 3 };

struct detailing {
    const struct findings *findings;
    json_t *crowded; /* the findings that name publishers */
    size_t next_loop;
    json_t *message; /* of that loop, as a list of one */
};

static struct queue_def *queue_of(struct request *req, const json_t *finding) {
    const struct vhost *vhost = catalog_find_vhost(request_node(req)->catalog,
                                                   json_bytes(json_object_get(finding, "vhost")));
    const json_t *name = json_object_get(finding, "queue");
    return vhost != NULL && name != NULL ? vhost_find_queue(vhost, json_bytes(name)) : NULL;
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

static void append_to_message(json_t *finding, struct buffer *more) {
    if (more->len > 0)
        json_object_set_new(
            finding, "message",
            json_sprintf("%s %s", text_of(finding, "message"), (const char *)more->data));
    buffer_free(more);
}

static void put_channel(struct buffer *out, const json_t *channel) {
    buffer_printf(out, "user '%s' on channel %" PRIu64 " of connection %s",
                  text_of(channel, "user"), json_count(channel, "number"),
                  text_of(channel, "connection_name"));
    if (json_object_get(channel, "user_provided_name") != NULL)
        buffer_printf(out, ", named '%s'", text_of(channel, "user_provided_name"));
}

static double rate_of(const json_t *flow) {
    const json_t *details = json_object_get(json_object_get(flow, "stats"), "publish_details");
    return json_number_value(json_object_get(details, "rate"));
}

static void put_flow(struct buffer *out, const json_t *flow) {
    const char *exchange = text_of(json_object_get(flow, "exchange"), "name");
    buffer_printf(out, "through '%s' (%.1f a second, %" PRIu64 " in all)",
                  exchange[0] != '\0' ? exchange : "amq.default", rate_of(flow),
                  json_count(json_object_get(flow, "stats"), "publish"));
}

/* Publishers that connect for each message leave only the exchange to name. */
static void name_publishers(json_t *finding, const json_t *report) {
    json_t *publishers = json_object_get(report, "publishers"), *flow;
    const json_t *busiest_exchange = json_array_get(json_object_get(report, "incoming"), 0);
    struct buffer text = {0};
    size_t index;
    json_array_foreach(publishers, index, flow) {
        buffer_printf(&text, "%s", index > 0 ? "; " : "Heaviest publishers: ");
        put_channel(&text, json_object_get(flow, "channel_details"));
        buffer_printf(&text, ", ");
        put_flow(&text, flow);
    }
    if (text.len == 0 && busiest_exchange != NULL) {
        buffer_printf(&text, "Most messages came ");
        put_flow(&text, busiest_exchange);
    }
    if (text.len > 0)
        buffer_printf(&text, ".");
    json_object_set(finding, "publishers", publishers);
    append_to_message(finding, &text);
}

static void next_loop(struct request *req, struct detailing *detailing);

static json_t *loop_at_hand(const struct detailing *detailing) {
    return json_array_get(detailing->findings->rows[FINDING_REQUEUE_LOOP],
                          detailing->next_loop - 1);
}

static void name_message(struct request *req, void *ctx) {
    struct detailing *detailing = ctx;
    json_t *finding = loop_at_hand(detailing), *message = json_array_get(detailing->message, 0);
    const json_t *holder = json_object_get(message, "held_by");
    struct buffer text = {0};
    buffer_printf(&text, "Its id is %s.", text_of(message, "id"));
    json_object_set(finding, "id", json_object_get(message, "id"));
    const json_t *channel = json_object_get(holder, "channel_details");
    if (json_is_object(channel)) {
        buffer_printf(&text, " It is now with ");
        put_channel(&text, channel);
        if (json_is_string(json_object_get(holder, "consumer_tag")))
            buffer_printf(&text, ", as consumer '%s'", text_of(holder, "consumer_tag"));
        buffer_printf(&text, ".");
    }
    append_to_message(finding, &text);
    next_loop(req, detailing);
}

static void loop_found(struct request *req, void *ctx, json_t *id, uint32_t holder,
                       const struct error *err) {
    struct detailing *detailing = ctx;
    const struct queue_def *queue = queue_of(req, loop_at_hand(detailing));
    if (err != NULL || queue == NULL) {
        next_loop(req, detailing);
        return;
    }
    bool names_holder = holder != 0 && request_has_right(req, RIGHT_MONITORING);
    detailing->message = request_keep(
        req, json_pack("[{sO ss}]", "id", id, "state", names_holder ? "held" : "ready"));
    messages_add_holders(req, queue->id, detailing->message, name_message, detailing);
}

static void next_loop(struct request *req, struct detailing *detailing) {
    for (json_t *finding; detailing->next_loop++, (finding = loop_at_hand(detailing)) != NULL;) {
        uint64_t position = json_count(finding, "position");
        json_object_del(finding, "position");
        struct queue_def *queue = queue_of(req, finding);
        if (queue != NULL) {
            message_find(req, queue, position, loop_found, detailing);
            return;
        }
    }
    reply_json(req, 200, findings_json(detailing->findings));
}

static void flows_arrived(struct request *req, void *ctx, json_t *reports) {
    struct detailing *detailing = ctx;
    for (size_t i = 0; i < json_array_size(detailing->crowded); i++)
        name_publishers(json_array_get(detailing->crowded, i), json_array_get(reports, i));
    next_loop(req, detailing);
}

static bool is_caused_by_publishers(enum finding_kind kind, const json_t *finding) {
    return kind == FINDING_QUEUE_GROWING || kind == FINDING_QUEUE_REFUSING ||
           (kind == FINDING_NO_CONSUMER && json_is_true(json_object_get(finding, "growing"))) ||
           json_object_get(json_object_get(finding, "discarded"), "maxlen") != NULL;
}

static void fit_remedy(struct request *req, const struct findings *findings, enum finding_kind kind,
                       json_t *finding, const struct queue_def *queue) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue,
                           broker_parts(request_node(req)->broker)->queue_defaults);
    char id[24];
    (void)snprintf(id, sizeof id, "%" PRIu64, queue->id);
    finding_fit_remedy(finding, kind, queue, &settings,
                       json_object_get(findings->exclusively_consumed, id) != NULL);
}

void findings_reply_in_detail(struct request *req, const struct findings *findings) {
    struct detailing *detailing = request_alloc(req, sizeof *detailing);
    *detailing = (struct detailing){findings, .crowded = request_keep(req, json_array())};
    json_t *subjects = request_keep(req, json_array()), *finding;
    size_t index;
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        json_array_foreach(findings->rows[kind], index, finding) {
            const struct queue_def *queue = queue_of(req, finding);
            if (queue == NULL)
                continue;
            fit_remedy(req, findings, kind, finding, queue);
            if (is_caused_by_publishers(kind, finding)) {
                json_array_append(detailing->crowded, finding);
                json_array_append_new(subjects, json_pack("{sI}", "queue", (json_int_t)queue->id));
            }
        }
    }
    if (json_array_size(subjects) > 0)
        flow_reports_fetch(req, json_incref(subjects), NAMED_PUBLISHERS, flows_arrived, detailing);
    else
        next_loop(req, detailing);
}
