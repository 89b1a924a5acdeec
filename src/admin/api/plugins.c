/* The routes that list the plugins of a node, and enable or disable them. */
#include "admin/modules.h"
#include "admin/remote.h"

static void get_plugins(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "plugins", NULL);
}

static void put_plugins(struct request *req) {
    request_log_action(req);
    reply_from_node(req, request_chosen_node(req), "change_plugins",
                    json_incref(request_json(req)));
}

static void report_plugins(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    const struct admin_host *host = &admin_node(admin)->host;
    call_return(call, host->plugins(host->ctx));
}

static void change_plugins(struct admin *admin, struct call *call, json_t *args) {
    const struct admin_host *host = &admin_node(admin)->host;
    struct error err;
    json_t *outcome = host->change_plugins(host->ctx, args, &err);
    if (outcome != NULL)
        call_return(call, outcome);
    else
        call_fail(call, &err);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/plugins", RIGHT_MONITORING, get_plugins},
    {HTTP_PUT, "/api/plugins", RIGHT_ADMINISTRATOR, put_plugins},
    {0},
};

static const struct procedure procedures[] = {
    {"plugins", report_plugins},
    {"change_plugins", change_plugins},
    {0},
};

const struct admin_module plugins_module = {
    .routes = routes, .procedures = procedures, .serves_while_starting = true};
