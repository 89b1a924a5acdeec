/* bindings.c: the routes of bindings. Listings include the default exchange's implied ones. */
#include "admin/api/cells.h"
#include "admin/api/change.h"
#include "admin/api/listing.h"
#include "admin/api/views.h"
#include "admin/http/request.h"
#include "admin/http/text.h"
#include "admin/modules.h"
#include "admin/queue_walk.h"
#include "base/cursor.h"
#include "base/hash.h"
#include "codec/amqp091/table.h"

#include <inttypes.h>

/* What tells a binding from the others between the same two things: its key, escaped as RabbitMQ
 * does, and a digest of any arguments. Tools store it, so it must be the same on every node. */
static void put_properties_key(struct buffer *out, struct bytes key, struct bytes arguments) {
    /* HTTP clients remove such a segment from a path. */
    bool is_dot_segment = arguments.len == 0 && (bytes_is(key, ".") || bytes_is(key, ".."));
    for (size_t i = 0; i < key.len; i++) {
        if (is_dot_segment)
            write_bytes(out, BYTES("%2E"));
        else if (key.data[i] == ' ')
            write_u8(out, '+');
        else
            text_put_escaped(out, (struct bytes){&key.data[i], 1});
    }
    if (key.len == 0 || arguments.len > 0)
        write_u8(out, '~');
    if (arguments.len == 0)
        return;
    struct buffer canonical = {0};
    table_put_canonical(&canonical, arguments);
    buffer_printf(out, "%016" PRIx64, hash_bytes(&(struct hash_key){0}, buffer_bytes(&canonical)));
    buffer_free(&canonical);
}

static json_t *binding_row(const struct binding_view *binding) {
    json_t *row = binding_json(binding);
    struct buffer key = {0};
    put_properties_key(&key, binding->key, binding->arguments);
    json_set_bytes(row, "properties_key", buffer_bytes(&key));
    buffer_free(&key);
    return row;
}

static struct binding_view implied_binding(const struct queue_def *queue) {
    return (struct binding_view){
        .vhost = queue->vhost->name, .destination = queue->name, .key = queue->name};
}

/* Which bindings a path means. With neither end, all in its vhosts. */
struct selection {
    const struct exchange *source;
    const struct queue_def *queue;
    const struct exchange *exchange;
};

static const struct list *incoming(const struct selection *selection) {
    return selection->queue != NULL ? &selection->queue->incoming : &selection->exchange->incoming;
}

/* Bindings are found through their destinations, since a walk over queues can pause between
 * turns. */
struct collecting {
    struct listing *listing;
    uint64_t source_id; /* 0 for any */

    struct buffer *scratch;
};

static void add(struct collecting *collecting, const struct exchange *source,
                struct binding_view binding) {
    if (collecting->source_id != 0 && collecting->source_id != source->id)
        return;
    collecting->scratch->len = 0;
    write_binding_view(collecting->scratch, &binding);
    listing_add(collecting->listing,
                (struct listing_key){.vhost = binding.vhost,
                                     .name = binding.source,
                                     .data = buffer_bytes(collecting->scratch)});
}

static void add_incoming(struct collecting *collecting, const struct list *bindings) {
    catalog_for_each_linked (struct binding, binding, bindings, in_destination)
        add(collecting, binding->source, binding_view_of(binding));
}

static void add_those_to_queue(void *collecting, const struct queue_def *queue, size_t vhost) {
    (void)vhost;
    add(collecting, queue->vhost->default_exchange, implied_binding(queue));
    add_incoming(collecting, &queue->incoming);
}

static void all_added(struct request *req, void *ctx) {
    (void)req;
    const struct collecting *collecting = ctx;
    listing_collected(collecting->listing);
}

static void collect_bindings(struct request *req, struct listing *listing, void *ctx) {
    const struct selection *selection = ctx;
    struct collecting *collecting = request_alloc(req, sizeof *collecting);
    *collecting =
        (struct collecting){.listing = listing,
                            .source_id = selection->source != NULL ? selection->source->id : 0,
                            .scratch = request_buffer(req)};
    if (selection->queue != NULL) {
        add_those_to_queue(collecting, selection->queue, 0);
        listing_collected(listing);
    } else if (selection->exchange != NULL) {
        add_incoming(collecting, &selection->exchange->incoming);
        listing_collected(listing);
    } else {
        for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
            catalog_for_each (struct exchange, exchange, &vhost->exchanges)
                add_incoming(collecting, &exchange->incoming);
        queue_walk_run(req, request_vhost_names(req), add_those_to_queue, all_added, collecting);
    }
}

static json_t *describe_binding(struct request *req, const struct listing_key *key, void *ctx) {
    (void)req, (void)ctx;
    struct binding_view binding = read_binding_view(&(struct cursor){.rest = key->data});
    return binding_row(&binding);
}

static const char *const key_members[] = {
    "source", "destination", "destination_type", "routing_key", "vhost", "arguments", NULL};

static void add_member(struct request *req, const struct listing_key *key, struct bytes member,
                       struct figure figure, struct cells *cells) {
    (void)req, (void)figure;
    struct binding_view binding = read_binding_view(&(struct cursor){.rest = key->data});
    if (bytes_is(member, "source")) {
        cells_add_text(cells, binding.source);
    } else if (bytes_is(member, "destination")) {
        cells_add_text(cells, binding.destination);
    } else if (bytes_is(member, "destination_type")) {
        cells_add_text(cells, bytes_of(binding.to_exchange ? "exchange" : "queue"));
    } else if (bytes_is(member, "routing_key")) {
        cells_add_text(cells, binding.key);
    } else if (bytes_is(member, "vhost")) {
        cells_add_text(cells, binding.vhost);
    } else if (binding.arguments.len > 0) {
        json_t *arguments = json_from_table(binding.arguments);
        cells_add_json(cells, member, arguments);
        json_decref(arguments);
    }
}

/* Reads the path's :source, and its :queue or :exchange. NULL if one of them does not exist. */
static struct selection *find_ends(struct request *req, struct error *err) {
    struct selection *ends = request_alloc(req, sizeof *ends);
    const struct vhost *vhost = request_vhost(req);
    if (request_has_param(req, "source") &&
        !(ends->source = vhost_require_exchange(vhost, request_exchange_name(req, "source"), err)))
        return NULL;
    if (request_has_param(req, "queue") &&
        !(ends->queue = vhost_require_queue(vhost, request_param(req, "queue"), err)))
        return NULL;
    if (request_has_param(req, "exchange") &&
        !(ends->exchange =
              vhost_require_exchange(vhost, request_exchange_name(req, "exchange"), err)))
        return NULL;
    return ends;
}

/* The same, but NULL comes with the reply sent. */
static struct selection *require_ends(struct request *req) {
    struct error err;
    struct selection *ends = find_ends(req, &err);
    if (ends == NULL)
        reply_failure(req, &err);
    return ends;
}

static void list_bindings(struct request *req) {
    static const struct listing_shortcuts shortcuts = {.of_key = key_members, .add = add_member};
    static const struct listing_kind bindings = {collect_bindings, describe_binding,
                                                 .shortcuts = &shortcuts};
    struct error err;
    struct selection *selection = find_ends(req, &err);
    if (selection != NULL)
        listing_reply(req, &bindings, selection);
    else
        reply_list(req, json_array()); /* as RabbitMQ does */
}

/* Clients escape a properties_key once, twice or in part, or give the routing key in its place, so
 * one path can fit several bindings. The closest fit wins. */
enum fit { FIT_NONE, FIT_PLAIN_KEY, FIT_ESCAPED_KEY, FIT_AS_LISTED };

struct spelling {
    struct bytes plain, unescaped;
};

struct search {
    struct spelling whole, before_digest;
    struct bytes digest;
    struct buffer *listed;
    enum fit best;
    struct binding_view found;
};

static struct spelling spelling_of(struct request *req, struct bytes text) {
    struct buffer *spaced = request_buffer(req);
    for (size_t i = 0; i < text.len; i++)
        write_u8(spaced, text.data[i] == '+' ? ' ' : text.data[i]);
    return (struct spelling){text, request_unescape(req, buffer_bytes(spaced))};
}

static struct search search_for(struct request *req, struct bytes given) {
    struct search search = {.whole = spelling_of(req, given), .listed = request_buffer(req)};
    const uint8_t *tilde = memrchr(given.data, '~', given.len);
    if (tilde != NULL) {
        struct bytes key = {given.data, (size_t)(tilde - given.data)};
        search.before_digest = spelling_of(req, key);
        search.digest = bytes_skip(given, key.len + 1);
    }
    return search;
}

static enum fit fit_of(const struct search *search, struct binding_view binding) {
    search->listed->len = 0;
    put_properties_key(search->listed, binding.key, binding.arguments);
    struct bytes listed = buffer_bytes(search->listed);
    if (bytes_equal(listed, search->whole.plain))
        return FIT_AS_LISTED;
    struct spelling key = search->whole;
    if (binding.arguments.len > 0) {
        text_take_until(&listed, '~');
        if (!bytes_equal(listed, search->digest))
            return FIT_NONE;
        key = search->before_digest;
    }
    if (bytes_equal(binding.key, key.unescaped))
        return FIT_ESCAPED_KEY;
    return bytes_equal(binding.key, key.plain) ? FIT_PLAIN_KEY : FIT_NONE;
}

static void consider(struct search *search, struct binding_view binding) {
    enum fit fit = fit_of(search, binding);
    if (fit > search->best) {
        search->best = fit;
        search->found = binding;
    }
}

/* False once it has replied. */
static bool require_binding(struct request *req, struct binding_view *out) {
    const struct selection *selection = require_ends(req);
    if (selection == NULL)
        return false;
    struct search search = search_for(req, request_param(req, "properties"));
    if (selection->queue != NULL && selection->source->name.len == 0)
        consider(&search, implied_binding(selection->queue));
    catalog_for_each_linked (struct binding, binding, incoming(selection), in_destination)
        if (binding->source == selection->source)
            consider(&search, binding_view_of(binding));
    *out = search.found;
    if (search.best == FIT_NONE)
        reply_error(req, 404, "no binding has the properties_key '%.*s'",
                    BYTES_ARG(search.whole.plain));
    return search.best != FIT_NONE;
}

static void get_binding(struct request *req) {
    struct binding_view binding;
    if (require_binding(req, &binding))
        reply_json(req, 200, binding_row(&binding));
}

static void delete_binding(struct request *req) {
    struct binding_view found;
    if (!require_binding(req, &found))
        return;
    struct topology_change *change = topology_change_new(req);
    change->op = topology_unbind(&change->caller,
                                 &(struct binding_declaration){.source = found.source,
                                                               .destination = found.destination,
                                                               .to_exchange = found.to_exchange,
                                                               .key = found.key,
                                                               .arguments = found.arguments});
}

/* Relative to the path of the POST, as RabbitMQ gives it. */
static const char *location_of(struct request *req, const struct binding_declaration *binding) {
    struct buffer *key = request_buffer(req), *location = request_buffer(req);
    put_properties_key(key, binding->key, binding->arguments);
    text_put_escaped(location, binding->destination);
    write_u8(location, '/');
    text_put_escaped(location, buffer_bytes(key));
    write_u8(location, '\0');
    return (const char *)location->data;
}

static void post_binding(struct request *req) {
    const struct selection *ends = require_ends(req);
    if (ends == NULL)
        return;
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct buffer *arguments = request_buffer(req);
    json_read_table(&body, "arguments", arguments);
    struct binding_declaration binding = {.source = ends->source->name,
                                          .destination = ends->queue != NULL ? ends->queue->name
                                                                             : ends->exchange->name,
                                          .to_exchange = ends->queue == NULL,
                                          .key = json_read_name(&body, "routing_key", ""),
                                          .arguments = buffer_bytes(arguments)};
    if (body.failed) {
        reply_failure(req, &err);
        return;
    }
    struct topology_change *change = topology_change_new(req);
    change->location = location_of(req, &binding);
    change->op = topology_bind(&change->caller, &binding);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/bindings", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_GET, "/api/bindings/:vhost", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_GET, "/api/queues/:vhost/:queue/bindings", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_GET, "/api/exchanges/:vhost/:source/bindings/source", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_GET, "/api/exchanges/:vhost/:exchange/bindings/destination", RIGHT_MANAGEMENT,
     list_bindings},

    {HTTP_GET, "/api/bindings/:vhost/e/:source/q/:queue", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_POST, "/api/bindings/:vhost/e/:source/q/:queue", RIGHT_MANAGEMENT, post_binding},
    {HTTP_GET, "/api/bindings/:vhost/e/:source/q/:queue/:properties", RIGHT_MANAGEMENT,
     get_binding},
    {HTTP_DELETE, "/api/bindings/:vhost/e/:source/q/:queue/:properties", RIGHT_MANAGEMENT,
     delete_binding},

    {HTTP_GET, "/api/bindings/:vhost/e/:source/e/:exchange", RIGHT_MANAGEMENT, list_bindings},
    {HTTP_POST, "/api/bindings/:vhost/e/:source/e/:exchange", RIGHT_MANAGEMENT, post_binding},
    {HTTP_GET, "/api/bindings/:vhost/e/:source/e/:exchange/:properties", RIGHT_MANAGEMENT,
     get_binding},
    {HTTP_DELETE, "/api/bindings/:vhost/e/:source/e/:exchange/:properties", RIGHT_MANAGEMENT,
     delete_binding},
    {0},
};

const struct admin_module bindings_module = {.routes = routes};
