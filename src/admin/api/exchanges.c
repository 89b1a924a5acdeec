/* exchanges.c: the routes of exchanges. */
#include "admin/api/cells.h"
#include "admin/api/change.h"
#include "admin/api/flow_reports.h"
#include "admin/api/listing.h"
#include "admin/api/traffic.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "broker/stats.h"
#include "os/os.h"

/* Flags in a key's id. Its data is the name of the policy, and its number the type. */
enum { KEY_AUTO_DELETE = 1 << 0, KEY_INTERNAL = 1 << 1 };

static struct listing_key key_of(const struct exchange *exchange) {
    return (struct listing_key){.vhost = exchange->vhost->name,
                                .name = exchange->name,
                                .data = exchange->policy != NULL ? exchange->policy->name
                                                                 : (struct bytes){0},
                                .id = (exchange->auto_delete ? KEY_AUTO_DELETE : 0) |
                                      (exchange->internal ? KEY_INTERNAL : 0),
                                .number = exchange->type};
}

static const struct exchange *find(const struct admin_options *node,
                                   const struct listing_key *key) {
    const struct vhost *vhost = catalog_find_vhost(node->catalog, key->vhost);
    return vhost != NULL ? vhost_find_exchange(vhost, key->name) : NULL;
}

static void collect_exchanges(struct request *req, struct listing *listing, void *ctx) {
    (void)ctx;
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
        catalog_for_each (struct exchange, exchange, &vhost->exchanges)
            listing_add(listing, key_of(exchange));
    listing_collected(listing);
}

static json_t *describe_exchange(struct request *req, const struct listing_key *key, void *ctx) {
    (void)ctx;
    const struct exchange *exchange = find(request_node(req), key);
    if (exchange == NULL)
        return NULL;
    json_t *row =
        json_pack("{so so ss sb sb sb so}", "name", json_from_bytes(exchange->name), "vhost",
                  json_from_bytes(key->vhost), "type", exchange_type_name(exchange->type),
                  "durable", exchange->durable, "auto_delete", exchange->auto_delete, "internal",
                  exchange->internal, "arguments", json_from_table(exchange->arguments));
    if (exchange->policy != NULL)
        json_set_bytes(row, "policy", exchange->policy->name);
    if (exchange->has_alternate)
        json_set_bytes(row, "alternate_exchange", exchange->alternate);
    return row;
}

static json_t *report_exchange(struct admin *admin, const struct listing_key *key,
                               struct history history) {
    const struct admin_options *node = admin_node(admin);
    const struct exchange *exchange = find(node, key);
    if (exchange == NULL)
        return NULL;
    json_t *row = json_object();
    traffic_set_stats(row, os_loop(node->os), broker_exchange_meter(exchange), TRAFFIC_EXCHANGE,
                      history);
    struct queue_report waiting;
    if (exchange->delay_queue != NULL &&
        broker_queue_report(node->broker, exchange->delay_queue, &waiting))
        json_set_count(row, "messages_delayed", waiting.delayed + waiting.ready + waiting.unacked);
    return row;
}

static void report_exchanges(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_exchange));
}

static const char *const key_members[] = {"name",     "vhost",  "type", "auto_delete",
                                          "internal", "policy", NULL};

static void add_member(struct request *req, const struct listing_key *key, struct bytes member,
                       struct figure figure, struct cells *cells) {
    (void)req, (void)figure;
    if (bytes_is(member, "name"))
        cells_add_text(cells, key->name);
    else if (bytes_is(member, "vhost"))
        cells_add_text(cells, key->vhost);
    else if (bytes_is(member, "type"))
        cells_add_text(cells, bytes_of(exchange_type_name(key->number)));
    else if (bytes_is(member, "auto_delete"))
        cells_add_flag(cells, member, key->id & KEY_AUTO_DELETE);
    else if (bytes_is(member, "internal"))
        cells_add_flag(cells, member, key->id & KEY_INTERNAL);
    else if (key->data.len > 0)
        cells_add_text(cells, key->data);
}

static const struct listing_shortcuts shortcuts = {.of_key = key_members, .add = add_member};
static const struct listing_kind exchanges = {collect_exchanges, describe_exchange, "exchanges",
                                              &shortcuts};

static void list_exchanges(struct request *req) {
    listing_reply(req, &exchanges, NULL);
}

static void finish_exchange(struct request *req, json_t *row) {
    flow_reports_reply(req, row,
                       json_pack("{so so}", "vhost", json_from_bytes(request_param(req, "vhost")),
                                 "exchange",
                                 json_from_bytes(request_exchange_name(req, "exchange"))));
}

static void get_exchange(struct request *req) {
    const struct exchange *exchange = request_exchange(req);
    if (exchange != NULL)
        listing_reply_one(req, &exchanges, key_of(exchange), finish_exchange);
}

static void put_exchange(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    json_set_bytes(request_json(req), "name", request_exchange_name(req, "exchange"));
    struct exchange_declaration exchange =
        read_exchange_declaration(&body, false, request_buffer(req));
    if (body.failed) {
        reply_failure(req, &err);
        return;
    }
    struct topology_change *change = topology_change_new(req);
    change->op = topology_declare_exchange(&change->caller, &exchange);
}

static void delete_exchange(struct request *req) {
    const struct exchange *exchange = request_exchange(req);
    if (exchange == NULL)
        return;
    struct topology_change *change = topology_change_new(req);
    change->op =
        topology_delete_exchange(&change->caller, exchange->name, request_flag(req, "if-unused"));
}

static const struct route routes[] = {
    {HTTP_GET, "/api/exchanges", RIGHT_MANAGEMENT, list_exchanges},
    {HTTP_GET, "/api/exchanges/:vhost", RIGHT_MANAGEMENT, list_exchanges},
    {HTTP_GET, "/api/exchanges/:vhost/:exchange", RIGHT_MANAGEMENT, get_exchange},
    {HTTP_PUT, "/api/exchanges/:vhost/:exchange", RIGHT_MANAGEMENT, put_exchange},
    {HTTP_DELETE, "/api/exchanges/:vhost/:exchange", RIGHT_MANAGEMENT, delete_exchange},
    {0},
};

static const struct procedure procedures[] = {{"exchanges", report_exchanges}, {0}};

const struct admin_module exchanges_module = {.routes = routes, .procedures = procedures};
