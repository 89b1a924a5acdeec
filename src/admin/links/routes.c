/* The routes of RabbitMQ's shovel and federation plugins. A link may run on any node, so they ask
 * them all. */
#include "admin/links/links.h"

#include "admin/modules.h"
#include "bridge/bridges.h"
#include "bridge/link.h"
#include "bridge/settings.h"

enum family { SHOVELS, FEDERATION };

struct question {
    enum family family;
    void (*reply)(struct request *req, json_t *rows); /* which it borrows */
};

static struct bytes text_of(const json_t *row, const char *member) {
    return json_bytes(json_object_get(row, member));
}

static bool is_asked_for(const struct request *req, enum family family, const json_t *row) {
    static const char *const parameters[] = {"vhost", "name", "id"};
    for (size_t i = 0; i < ARRAY_LEN(parameters); i++)
        if (request_has_param(req, parameters[i]) &&
            !bytes_equal(request_param(req, parameters[i]), text_of(row, parameters[i])))
            return false;
    bool is_of_family = family == SHOVELS ? bytes_is(text_of(row, "kind"), shovel_link.name)
                                          : json_object_get(row, "upstream") != NULL;
    return is_of_family && request_sees_vhost(req, text_of(row, "vhost"));
}

static void on_gathered(struct request *req, void *context, json_t *results) {
    const struct question *question = context;
    json_t *all = request_keep(req, links_merge(results)), *row;
    json_t *rows = request_keep(req, json_array());
    size_t index;
    json_array_foreach(all, index, row) {
        if (is_asked_for(req, question->family, row))
            json_array_append(rows, row);
    }
    question->reply(req, rows);
}

static void ask(struct request *req, enum family family,
                void (*reply)(struct request *req, json_t *rows)) {
    struct question *question = request_alloc(req, sizeof *question);
    *question = (struct question){family, reply};
    remote_gather(req, "links.list", NULL, on_gathered, question);
}

static void reply_with_all(struct request *req, json_t *rows) {
    reply_list(req, json_incref(rows));
}

static void reply_with_those_down(struct request *req, json_t *rows) {
    json_t *down = json_array(), *row;
    size_t index;
    json_array_foreach(rows, index, row) {
        if (!bytes_is(text_of(row, "status"), "running"))
            json_array_append(down, row);
    }
    reply_list(req, down);
}

static json_t *require_one(struct request *req, json_t *rows) {
    if (json_array_size(rows) == 0 && request_has_param(req, "name"))
        reply_error(req, 404, "no shovel '%.*s' in vhost '%.*s'",
                    BYTES_ARG(request_param(req, "name")), BYTES_ARG(request_param(req, "vhost")));
    else if (json_array_size(rows) == 0)
        reply_error(req, 404, "no federation link has the id '%.*s'",
                    BYTES_ARG(request_param(req, "id")));
    return json_array_get(rows, 0);
}

static void reply_with_one(struct request *req, json_t *rows) {
    if (require_one(req, rows) != NULL)
        reply_json(req, 200, json_incref(json_array_get(rows, 0)));
}

static void restart_on_its_node(struct request *req, json_t *rows) {
    const json_t *row = require_one(req, rows);
    if (row == NULL)
        return;
    const char *node = json_string_value(json_object_get(row, "node"));
    request_log_action(req);
    reply_from_node(req, node != NULL ? node : request_node(req)->node_name, "links.restart",
                    json_pack("{sO sO}", "id", json_object_get(row, "id"), "vhost",
                              json_object_get(row, "vhost")));
}

static void restart_here(struct admin *admin, struct call *call, json_t *args) {
    struct bridges *bridges = admin_node(admin)->bridges;
    for (struct link *link = NULL; (link = bridges_next_link(bridges, link)) != NULL;)
        if (bytes_is(text_of(args, "id"), link_id(link).text) &&
            bytes_equal(text_of(args, "vhost"), link->vhost))
            link_restart(link);
    call_return(call, NULL);
}

static void list_shovels(struct request *req) {
    ask(req, SHOVELS, reply_with_all);
}

static void get_shovel(struct request *req) {
    ask(req, SHOVELS, reply_with_one);
}

static void restart_shovel(struct request *req) {
    ask(req, SHOVELS, restart_on_its_node);
}

static void delete_shovel(struct request *req) {
    reply_after_parameter_deletion(req, BYTES(COMPONENT_SHOVEL));
}

static void list_federation(struct request *req) {
    ask(req, FEDERATION, reply_with_all);
}

static void list_federation_down(struct request *req) {
    ask(req, FEDERATION, reply_with_those_down);
}

static void restart_federation(struct request *req) {
    ask(req, FEDERATION, restart_on_its_node);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/shovels", RIGHT_MANAGEMENT, list_shovels},
    {HTTP_GET, "/api/shovels/:vhost", RIGHT_OBSERVER, list_shovels},
    {HTTP_GET, "/api/shovels/vhost/:vhost/:name", RIGHT_OBSERVER, get_shovel},
    {HTTP_DELETE, "/api/shovels/vhost/:vhost/:name", RIGHT_POLICYMAKER, delete_shovel},
    {HTTP_DELETE, "/api/shovels/vhost/:vhost/:name/restart", RIGHT_POLICYMAKER, restart_shovel},

    {HTTP_GET, "/api/federation-links", RIGHT_MANAGEMENT, list_federation},
    {HTTP_GET, "/api/federation-links/:vhost", RIGHT_OBSERVER, list_federation},
    {HTTP_GET, "/api/federation-links/state/down", RIGHT_MANAGEMENT, list_federation_down},
    {HTTP_GET, "/api/federation-links/:vhost/state/down", RIGHT_OBSERVER, list_federation_down},
    /* A link is found by its id alone, so the path may name any node. */
    {HTTP_DELETE, "/api/federation-links/vhost/:vhost/:id/:where/restart", RIGHT_POLICYMAKER,
     restart_federation},
    {HTTP_DELETE, "/api/federation-links/id/:id/restart", RIGHT_ADMINISTRATOR, restart_federation},
    {0},
};

static const struct procedure procedures[] = {
    {"links.list", links_report}, {"links.restart", restart_here}, {0}};

const struct admin_module links_module = {.routes = routes, .procedures = procedures};
