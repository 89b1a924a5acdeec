/* The routes that show and raise the cluster's level. */
#include "admin/json.h"
#include "admin/modules.h"
#include "catalog/upgrade.h"
#include "cluster/peers/peers.h"

static json_t *members_json(const struct admin_options *node) {
    json_t *rows = json_array();
    struct peer_info members[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(node->peers, members); i < count; i++) {
        uint32_t level = catalog_node_level(node->catalog, members[i].id);
        json_array_append_new(rows, json_pack("{so sb so}", "name",
                                              json_from_bytes(bytes_of(members[i].name)), "running",
                                              members[i].is_up, "max_level",
                                              level != 0 ? json_integer(level) : json_null()));
    }
    return rows;
}

static void get_level(struct request *req) {
    const struct admin_options *node = request_node(req);
    struct upgrade upgrade = upgrade_assess(node->catalog);
    bool is_held = upgrade.target > upgrade.level && !upgrade.is_possible;
    reply_json(req, 200,
               json_pack("{si si so so}", "level", (int)upgrade.level, "available_level",
                         (int)(upgrade.is_possible ? upgrade.target : upgrade.level), "held_by",
                         is_held ? json_from_bytes(bytes_of(error_detail(&upgrade.obstacle)))
                                 : json_null(),
                         "nodes", members_json(node)));
}

struct raising {
    struct request *req;
    struct catalog_request *pending;
};

static void on_raised(void *ctx, const struct catalog_result *result) {
    struct raising *raising = ctx;
    raising->pending = NULL;
    if (result->ok)
        get_level(raising->req);
    else
        reply_failure(raising->req, &result->error);
}

static void on_current(void *ctx, const struct catalog_result *result) {
    struct raising *raising = ctx;
    struct request *req = raising->req;
    struct catalog *catalog = request_node(req)->catalog;
    struct upgrade upgrade = upgrade_assess(catalog);
    raising->pending = NULL;
    if (!result->ok || upgrade.target == upgrade.level) {
        on_raised(raising, result);
    } else if (upgrade.is_possible) {
        request_log_action(req);
        raising->pending = upgrade_raise(catalog, upgrade.target, on_raised, raising);
    } else {
        reply_error(req, 400, "the cluster stays at level %u, because %s", upgrade.level,
                    error_detail(&upgrade.obstacle));
    }
}

static void stop_raising(void *ctx) {
    catalog_cancel(&((struct raising *)ctx)->pending);
}

/* It first catches up, since the last node to be upgraded may have started a moment ago. */
static void raise_level(struct request *req) {
    struct raising *raising = request_alloc(req, sizeof *raising);
    *raising = (struct raising){
        req, catalog_await_current(request_node(req)->catalog, on_current, raising)};
    request_on_end(req, stop_raising, raising);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/cluster/level", RIGHT_MANAGEMENT, get_level},
    {HTTP_POST, "/api/cluster/level/raise", RIGHT_ADMINISTRATOR, raise_level},
    {0},
};

const struct admin_module level_module = {.routes = routes};
