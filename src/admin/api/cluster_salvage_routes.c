/* The routes that salvage replicated logs whose replicas have all lost entries. They serve while
 * the node is starting, because it cannot start without the catalog. */
#include "admin/api/cluster_request.h"

#include "admin/json.h"
#include "admin/modules.h"
#include "catalog/entities.h"
#include "store/store.h"

static bool require_ready(struct request *req) {
    if (!admin_is_ready(request_admin(req)))
        reply_error(req, 503, "the node is still starting, or waiting for its cluster");
    return admin_is_ready(request_admin(req));
}

/* With ?from=NODE, that node's replicas replace those that have diverged from them. */
static void salvage(struct request *req, const uint64_t *queues, size_t count,
                    void (*answer)(struct request *req, const struct cluster_outcome *outcome)) {
    const char *from = request_query(req, "from");
    struct cluster_order order = {from != NULL ? CLUSTER_OVERRULE : CLUSTER_SALVAGE,
                                  .queues = queues, .queue_count = count};
    if (from == NULL || (order.node = request_member(req, bytes_of(from))) != 0)
        request_act(req, order, answer);
}

static void salvage_one(struct request *req) {
    const struct queue_def *queue = require_ready(req) ? request_replicated_queue(req) : NULL;
    if (queue != NULL)
        salvage(req, &queue->id, 1, answer_change);
}

static bool needed_nothing(const struct cluster_outcome *outcome, size_t i) {
    return !outcome->steps[i].is_begun && survey_leader(outcome->survey, i) != NULL;
}

static void answer_catalog(struct request *req, const struct cluster_outcome *outcome) {
    if (needed_nothing(outcome, 0))
        reply_empty(req, 204);
    else
        answer_change(req, outcome);
}

static void salvage_catalog(struct request *req) {
    static const uint64_t id = STORE_TWINNED_LOG;
    request_act(req,
                (struct cluster_order){CLUSTER_SALVAGE_CATALOG, .queues = &id, .queue_count = 1},
                answer_catalog);
}

static void answer_all(struct request *req, const struct cluster_outcome *outcome) {
    json_t *rows = json_array();
    for (size_t i = 0; i < outcome->queue_count; i++)
        if (!needed_nothing(outcome, i))
            add_outcome_row(rows, req, outcome, i);
    reply_json(req, 200, rows);
}

static void salvage_all(struct request *req) {
    const struct catalog *catalog = request_node(req)->catalog;
    uint64_t *ids = request_alloc(req, (catalog->queues_by_id.count + 1) * sizeof *ids);
    size_t count = 0;
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue_traits(queue)->is_replicated)
            ids[count++] = queue->id;
    if (require_ready(req))
        salvage(req, ids, count, answer_all);
}

static const struct route routes[] = {
    {HTTP_POST, "/api/queues/quorum/:vhost/:queue/salvage", RIGHT_ADMINISTRATOR, salvage_one},
    {HTTP_POST, "/api/queues/stream/:vhost/:queue/salvage", RIGHT_ADMINISTRATOR, salvage_one},
    {HTTP_POST, "/api/cluster/salvage/definitions", RIGHT_ADMINISTRATOR, salvage_catalog},
    {HTTP_POST, "/api/cluster/salvage/queues", RIGHT_ADMINISTRATOR, salvage_all},
    {0},
};

const struct admin_module salvage_module = {.routes = routes, .serves_while_starting = true};
