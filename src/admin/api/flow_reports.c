#include "admin/api/flow_reports.h"

#include "admin/api/clients.h"
#include "admin/api/traffic.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "base/numbers.h"
#include "broker/flows.h"
#include "catalog/entities.h"
#include "client/inspect.h"

enum { LISTED_FLOWS = 100 };

static const struct flow_list {
    const char *subject, *name;
    enum flow_kind kind;
} lists[] = {
    {"queue", "incoming", FLOW_EXCHANGE_QUEUE},
    {"queue", "publishers", FLOW_CHANNEL_EXCHANGE_QUEUE},
    {"queue", "deliveries", FLOW_QUEUE_CHANNEL},
    {"exchange", "incoming", FLOW_CHANNEL_EXCHANGE},
    {"exchange", "outgoing", FLOW_EXCHANGE_QUEUE},
    {"channel", "publishes", FLOW_CHANNEL_EXCHANGE},
    {"channel", "deliveries", FLOW_QUEUE_CHANNEL},
};

struct ranked {
    double rate;
    uint64_t count;
    uint64_t place; /* a flow's key, or a row's index */
};

static int busiest_first(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    if (a->rate != b->rate)
        return a->rate < b->rate ? 1 : -1;
    return (a->count < b->count) - (a->count > b->count);
}

/* Each node's side */

struct selection {
    enum flow_kind kind;
    const json_t *only_user;
    struct ranked *flows;
    size_t count, capacity;
};

static void select_flow(void *context, const struct flow_facts *flow) {
    struct selection *s = context;
    bool is_private = s->only_user != NULL && flow->channel != NULL &&
                      flow->kind != FLOW_QUEUE_CHANNEL &&
                      !bytes_equal(flow->channel->user, json_bytes(s->only_user));
    if (flow->kind != s->kind || is_private ||
        (flow->queue != NULL && queue_traits(flow->queue)->is_hidden))
        return;
    struct ranked rank = {.place = flow->key};
    static const enum counter carried[] = {COUNT_PUBLISH, COUNT_DELIVER, COUNT_DELIVER_NO_ACK,
                                           COUNT_GET, COUNT_GET_NO_ACK};
    for (size_t i = 0; i < ARRAY_LEN(carried); i++) {
        rank.rate += flow->rates[carried[i]];
        rank.count += flow->counts[carried[i]];
    }
    s->flows = array_reserve(s->flows, &s->capacity, s->count + 1, sizeof rank);
    s->flows[s->count++] = rank;
}

static void select_flows(const struct admin_options *node, const json_t *subject,
                         struct selection *selection) {
    const struct queue_def *queue =
        catalog_queue_by_id(node->catalog, json_count(subject, "queue"));
    const struct vhost *vhost =
        catalog_find_vhost(node->catalog, json_bytes(json_object_get(subject, "vhost")));
    const struct client *client =
        client_find(node->clients, json_bytes(json_object_get(subject, "connection")));
    if (queue != NULL) {
        flows_visit_queue(queue, select_flow, selection);
    } else if (vhost != NULL) {
        flows_visit_exchange(node->broker, vhost, json_bytes(json_object_get(subject, "exchange")),
                             select_flow, selection);
    } else if (client != NULL) {
        struct channel_facts channel = client_find_channel(client, json_count(subject, "channel"));
        if (channel.session != NULL)
            flows_visit_session(channel.session, select_flow, selection);
    }
}

static json_t *named_json(struct bytes name, struct bytes vhost) {
    return json_pack("{so so}", "name", json_from_bytes(name), "vhost", json_from_bytes(vhost));
}

/* NULL if its channel belongs to no client. */
static json_t *flow_json(struct admin *admin, const struct flow_facts *flow, const char *subject) {
    json_t *channel = flow->channel != NULL ? origin_details_json(admin, flow->channel) : NULL;
    if (flow->channel != NULL && channel == NULL)
        return NULL;
    json_t *row = json_pack("{so* so}", "channel_details", channel, "stats", traffic_of_flow(flow));
    if (flow->kind != FLOW_QUEUE_CHANNEL)
        json_object_set_new(row, "exchange", named_json(flow->exchange, flow->vhost));
    if (flow->queue != NULL)
        json_object_set_new(row, "queue", named_json(flow->queue->name, flow->vhost));
    json_object_del(row, strcmp(subject, "channel") == 0 ? "channel_details" : subject);
    return row;
}

static json_t *list_json(struct admin *admin, const struct flow_list *list, const json_t *subject,
                         const json_t *args) {
    const struct admin_options *node = admin_node(admin);
    struct selection selection = {list->kind, .only_user = json_object_get(args, "only_user")};
    select_flows(node, subject, &selection);
    if (selection.count > 0)
        qsort(selection.flows, selection.count, sizeof *selection.flows, busiest_first);
    json_t *rows = json_array();
    for (size_t i = 0; i < selection.count && json_array_size(rows) < json_count(args, "limit");
         i++) {
        struct flow_facts flow;
        if (flows_find(node->broker, selection.flows[i].place, &flow))
            json_array_append_new(rows, flow_json(admin, &flow, list->subject));
    }
    free(selection.flows);
    return rows;
}

static void report_flows(struct admin *admin, struct call *call, json_t *args) {
    json_t *reports = json_array(), *subject;
    size_t index;
    json_array_foreach(json_object_get(args, "subjects"), index, subject) {
        json_t *report = json_object();
        for (const struct flow_list *list = lists; list < lists + ARRAY_LEN(lists); list++)
            if (json_object_get(subject, list->subject) != NULL)
                json_object_set_new(report, list->name, list_json(admin, list, subject, args));
        json_array_append_new(reports, report);
    }
    call_return(call, reports);
}

/* The asking node's side */

struct fetch {
    json_t *subjects;
    size_t limit;
    void (*done)(struct request *req, void *ctx, json_t *reports);
    void *ctx;
};

/* A channel is on one node, but several nodes may route from an exchange to a queue. */
static void add_row(json_t *rows, json_t *row, const struct flow_list *list) {
    const char *other_end = strcmp(list->subject, "queue") == 0 ? "exchange" : "queue";
    for (size_t i = 0; list->kind == FLOW_EXCHANGE_QUEUE && i < json_array_size(rows); i++) {
        json_t *known = json_array_get(rows, i);
        if (json_equal(json_object_get(known, other_end), json_object_get(row, other_end))) {
            traffic_add(known, row);
            return;
        }
    }
    json_array_append(rows, row);
}

static json_t *busiest_of(json_t *rows, const struct flow_list *list, size_t limit) {
    bool delivers = list->kind == FLOW_QUEUE_CHANNEL;
    size_t count = json_array_size(rows);
    struct ranked *ranks = memory_alloc((count + 1) * sizeof *ranks);
    for (size_t i = 0; i < count; i++) {
        const json_t *stats = json_object_get(json_array_get(rows, i), "stats");
        const json_t *details =
            json_object_get(stats, delivers ? "deliver_get_details" : "publish_details");
        ranks[i] = (struct ranked){json_number_value(json_object_get(details, "rate")),
                                   json_count(stats, delivers ? "deliver_get" : "publish"), i};
    }
    qsort(ranks, count, sizeof *ranks, busiest_first);
    json_t *busiest = json_array();
    for (size_t i = 0; i < min_u64(count, limit); i++)
        json_array_append(busiest, json_array_get(rows, ranks[i].place));
    free(ranks);
    return busiest;
}

static json_t *merge_list(json_t *results, size_t subject, const struct flow_list *list,
                          size_t limit) {
    json_t *rows = json_array(), *result, *row;
    const char *node;
    size_t index;
    json_object_foreach(results, node, result) {
        json_array_foreach(json_object_get(json_array_get(result, subject), list->name), index,
                           row) {
            add_row(rows, row, list);
        }
    }
    json_t *busiest = busiest_of(rows, list, limit);
    json_decref(rows);
    return busiest;
}

static void gathered(struct request *req, void *ctx, json_t *results) {
    const struct fetch *fetch = ctx;
    json_t *reports = request_keep(req, json_array()), *subject;
    size_t index;
    json_array_foreach(fetch->subjects, index, subject) {
        json_t *report = json_object();
        for (const struct flow_list *list = lists; list < lists + ARRAY_LEN(lists); list++)
            if (json_object_get(subject, list->subject) != NULL)
                json_object_set_new(report, list->name,
                                    merge_list(results, index, list, fetch->limit));
        json_array_append_new(reports, report);
    }
    fetch->done(req, fetch->ctx, reports);
}

void flow_reports_fetch(struct request *req, json_t *subjects, size_t limit,
                        void (*done)(struct request *req, void *ctx, json_t *reports), void *ctx) {
    struct fetch *fetch = request_alloc(req, sizeof *fetch);
    *fetch = (struct fetch){request_keep(req, subjects), limit, done, ctx};
    json_t *args = json_pack("{sO sI}", "subjects", subjects, "limit", (json_int_t)limit);
    if (!request_has_right(req, RIGHT_MONITORING))
        json_set_bytes(args, "only_user", request_user(req));
    remote_gather(req, "flows", args, gathered, fetch);
}

static void reply_with_lists(struct request *req, void *row, json_t *reports) {
    json_object_update(row, json_array_get(reports, 0));
    reply_json(req, 200, json_incref(row));
}

void flow_reports_reply(struct request *req, json_t *row, json_t *subject) {
    flow_reports_fetch(req, json_pack("[o]", subject), LISTED_FLOWS, reply_with_lists,
                       request_keep(req, row));
}

const struct admin_module flows_module = {
    .routes = (const struct route[]){{0}},
    .procedures = (const struct procedure[]){{"flows", report_flows}, {0}}};
