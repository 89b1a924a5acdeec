/* A federated exchange's link. Upstream it has a durable queue, fed by an internal exchange to
 * which it copies the bindings of the exchange here. The names are RabbitMQ's.
 *
 * The internal exchange's name ends in " A" or " B". At each start the link fills one and then
 * deletes the other, so that bindings which were removed meanwhile go and no message is missed. */
#include "base/numbers.h"
#include "bridge/federation.h"
#include "bridge/settings.h"
#include "bridge/state.h"
#include "broker/cluster_name.h"
#include "catalog/hops.h"

#include <inttypes.h>

#define BOUND_FROM_ARGUMENT "x-bound-from"

enum { RENEW_EVERY_MS = 30000, RENEWED_AT_ONCE = 100, LONGEST_QUEUE_NAME = NAME_MAX_BYTES - 2 };
enum mark { MARK_HAS_A = 1 };

/* A binding that the upstream has. Its name is its key, as a short string, and its arguments. */
struct copy {
    NAMED;
    uint64_t round; /* the last in which a binding here needed it */
};

struct exchange_link {
    struct link link;
    int64_t max_hops;
    struct bytes cluster; /* this one's name */
    struct buffer queue, feeder;
    struct name_map copies;
    uint64_t round, copied_version, renewed_ms;
};

static const struct exchange *exchange_of(const struct link *link) {
    const struct vhost *vhost = catalog_find_vhost(link->bridges->catalog, link->vhost);
    return vhost != NULL ? vhost_find_exchange(vhost, link->own_name) : NULL;
}

static void configure(struct link *link) {
    struct exchange_link *self = (struct exchange_link *)link;
    federation_configure(link);
    self->max_hops = (int64_t)setting_number(link->settings, "max-hops", 1);
    self->copies.key = &link->loop->hash_key;
}

static void name_queue(struct exchange_link *self) {
    static const struct hash_key fixed = {0, 0};
    const struct link *link = &self->link;
    struct buffer *out = &self->queue;
    struct bytes upstream = federation_upstream_name(link);
    bool is_same_vhost = bytes_equal(uri_vhost(&link->sides[SOURCE].uri), link->vhost);
    buffer_printf(out, "federation: %.*s -> %.*s", BYTES_ARG(upstream), BYTES_ARG(self->cluster));
    if (!is_same_vhost)
        buffer_printf(out, ":%.*s", BYTES_ARG(link->vhost));
    if (!is_same_vhost || !bytes_equal(upstream, link->own_name))
        buffer_printf(out, ":%.*s", BYTES_ARG(link->own_name));
    if (out->len > LONGEST_QUEUE_NAME) {
        uint64_t digest = hash_bytes(&fixed, buffer_bytes(out));
        out->len = bytes_utf8_prefix((struct bytes){out->data, LONGEST_QUEUE_NAME - 17});
        buffer_printf(out, " %016" PRIx64, digest);
    }
}

static struct bytes name_feeder(struct exchange_link *self, char letter) {
    self->feeder.len = 0;
    buffer_printf(&self->feeder, "%.*s %c", BYTES_ARG(buffer_bytes(&self->queue)), letter);
    return buffer_bytes(&self->feeder);
}

static void declare_queue(struct exchange_link *self) {
    struct link *link = &self->link;
    struct buffer arguments = {0};
    if (setting_is_given(link->settings, "expires"))
        table_put(&arguments, "x-expires", setting(link->settings, "expires"));
    if (setting_is_given(link->settings, "message-ttl"))
        table_put(&arguments, "x-message-ttl", setting(link->settings, "message-ttl"));
    table_put_text(&arguments, "x-internal-purpose", "federation");
    table_put_string(&arguments, "x-queue-type",
                     setting_text(link->settings, "queue-type", BYTES("classic")));
    link_ask(link, SOURCE, 0, 0,
             &(struct method){METHOD_QUEUE_DECLARE, buffer_bytes(&self->queue), .durable = true,
                              .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void prepare(struct link *link) {
    struct exchange_link *self = (struct exchange_link *)link;
    const struct exchange *exchange = exchange_of(link);
    if (exchange == NULL)
        return;
    broker_fix_cluster_name(link->bridges->options.broker);
    self->cluster = broker_cluster_name(link->bridges->options.broker);
    name_queue(self);
    declare_queue(self);
    link_ensure(link, SOURCE, 0,
                (struct method){METHOD_EXCHANGE_DECLARE, .exchange = federation_upstream_name(link),
                                .type = bytes_of(exchange_type_name(exchange->type)),
                                .durable = exchange->durable, .auto_delete = exchange->auto_delete,
                                .internal = exchange->internal, .arguments = exchange->arguments});
    link_ask(link, SOURCE, MAY_FAIL, MARK_HAS_A,
             &(struct method){METHOD_EXCHANGE_DECLARE, .exchange = name_feeder(self, 'A'),
                              .type = BYTES("fanout"), .passive = true});
}

/* Another broker without the plugin may close the whole connection over an unknown type. So the
 * link then asks for a fanout, and drops here what has come too far. */
static void declare_feeder(struct exchange_link *self) {
    struct link *link = &self->link;
    struct buffer arguments = {0};
    table_put_i64(&arguments, "x-max-hops", self->max_hops);
    table_put_string(&arguments, "x-downstream-name", self->cluster);
    table_put_string(&arguments, "x-downstream-vhost", link->vhost);
    table_put_text(&arguments, "x-internal-purpose", "federation");
    struct method declaration = {METHOD_EXCHANGE_DECLARE,
                                 .exchange = buffer_bytes(&self->feeder),
                                 .type = BYTES("x-federation-upstream"),
                                 .arguments = buffer_bytes(&arguments),
                                 .durable = true,
                                 .auto_delete = true,
                                 .internal = true};
    bool was_refused = link->last_code == REPLY_COMMAND_INVALID;
    if (!was_refused)
        link_ask(link, SOURCE, MAY_FAIL, 0, &declaration);
    declaration.type = BYTES("fanout");
    link_ask(link, SOURCE, was_refused ? 0 : IF_FAILED, 0, &declaration);
    link_ask(link, SOURCE, 0, 0,
             &(struct method){METHOD_QUEUE_BIND, buffer_bytes(&self->queue),
                              .exchange = declaration.exchange});
    buffer_free(&arguments);
}

/* How many more links a binding may cross. One that came from this upstream does not go back. */
static int64_t hops_left(const struct exchange_link *self, const struct binding *binding) {
    const struct link_side *upstream = &self->link.sides[SOURCE];
    struct field_value hops = table_find(binding->arguments, BOUND_FROM_ARGUMENT), last;
    struct bytes rest = hops.data;
    int64_t left = 0;
    if (hops.type != FIELD_ARRAY || !array_next(&rest, &last))
        return self->max_hops;
    if (hops_include(hops.data, upstream->end->cluster_name, uri_vhost(&upstream->uri)) ||
        !field_get_int(table_find(last.data, "hops"), &left) || left <= 1)
        return 0;
    return left - 1 < self->max_hops ? left - 1 : self->max_hops;
}

static void put_copy_name(struct buffer *out, struct exchange_link *self,
                          const struct binding *binding, int64_t hops) {
    struct link *link = &self->link;
    struct buffer *hop = &link->scratch, text = {0};
    buffer_printf(&text, "%.*s:%.*s %c", BYTES_ARG(link->vhost), BYTES_ARG(link->own_name),
                  self->feeder.data[self->feeder.len - 1]);
    hop->len = 0;
    table_put_string(hop, "cluster-name", self->cluster);
    table_put_string(hop, "vhost", link->vhost);
    table_put_string(hop, "exchange", buffer_bytes(&text));
    uint8_t count[2];
    store_u16(count, (uint16_t)hops);
    table_put(hop, "hops", (struct field_value){FIELD_I16, {count, sizeof count}});
    out->len = 0;
    write_short_string(out, binding->key);
    table_put_except(out, binding->arguments, (const char *[]){BOUND_FROM_ARGUMENT, NULL});
    table_put_hop(out, binding->arguments, BOUND_FROM_ARGUMENT, buffer_bytes(hop));
    buffer_free(&text);
}

static void ask_for(struct exchange_link *self, enum method_id id, const struct copy *copy) {
    struct cursor in = cursor_over(copy->name);
    struct bytes key = read_short_string(&in);
    link_ask(&self->link, SOURCE, 0, 0,
             &(struct method){id, .source = federation_upstream_name(&self->link),
                              .destination = buffer_bytes(&self->feeder), .routing_key = key,
                              .arguments = in.rest});
}

static void remove_copy(struct exchange_link *self, struct copy *copy) {
    name_map_remove(&self->copies, &copy->named);
    bytes_free(&copy->name);
    free(copy);
}

static void copy_binding(struct exchange_link *self, struct bytes name) {
    struct copy *copy = (void *)name_map_find(&self->copies, name);
    if (copy == NULL) {
        copy = memory_zalloc(sizeof *copy);
        copy->name = bytes_copy(name);
        name_map_insert(&self->copies, &copy->named);
        ask_for(self, METHOD_EXCHANGE_BIND, copy);
    }
    copy->round = self->round;
}

static void copy_bindings(struct exchange_link *self) {
    const struct exchange *exchange = exchange_of(&self->link);
    if (exchange == NULL)
        return;
    struct buffer name = {0};
    self->round++;
    self->copied_version = exchange->bindings_version;
    catalog_for_each (struct binding, binding, &exchange->bindings) {
        int64_t hops = hops_left(self, binding);
        if (hops == 0)
            continue;
        put_copy_name(&name, self, binding, hops);
        copy_binding(self, buffer_bytes(&name));
    }
    buffer_free(&name);
    for (struct copy *copy = (void *)name_map_first(&self->copies), *next; copy != NULL;
         copy = next) {
        next = (void *)name_map_next(&self->copies, &copy->named);
        if (copy->round != self->round) {
            ask_for(self, METHOD_EXCHANGE_UNBIND, copy);
            remove_copy(self, copy);
        }
    }
}

static void answered(struct link *link, uint8_t mark, const struct method *has_a) {
    (void)mark;
    struct exchange_link *self = (struct exchange_link *)link;
    char letter = has_a != NULL ? 'B' : 'A';
    name_feeder(self, letter);
    declare_feeder(self);
    copy_bindings(self);
    link_ask(link, SOURCE, MAY_FAIL, 0,
             &(struct method){METHOD_EXCHANGE_DELETE,
                              .exchange = name_feeder(self, has_a != NULL ? 'A' : 'B')});
    name_feeder(self, letter);
    link_consume(link, buffer_bytes(&self->queue), setting(link->settings, "consumer-tag").data,
                 (struct bytes){0});
    self->renewed_ms = link->loop->now_ms;
}

/* The upstream says nothing when either exchange is deleted, and its bindings with it. Binding
 * again mends that, or fails and so restarts the link. */
static void renew_bindings(struct exchange_link *self) {
    self->renewed_ms = self->link.loop->now_ms;
    for (size_t left = min_u64(self->copies.count, RENEWED_AT_ONCE); left > 0; left--) {
        struct copy *copy = (void *)name_map_first(&self->copies);
        name_map_remove(&self->copies, &copy->named);
        name_map_insert(&self->copies, &copy->named);
        ask_for(self, METHOD_EXCHANGE_BIND, copy);
    }
}

static void watch(struct link *link) {
    struct exchange_link *self = (struct exchange_link *)link;
    const struct exchange *exchange = exchange_of(link);
    if (exchange == NULL || !link->is_consuming)
        return;
    if (exchange->bindings_version != self->copied_version)
        copy_bindings(self);
    else if (link->loop->now_ms - self->renewed_ms >= RENEW_EVERY_MS)
        renew_bindings(self);
}

static bool address(struct link *link, const struct parcel *parcel, struct message *message) {
    const struct exchange_link *self = (struct exchange_link *)link;
    const struct link_side *upstream = &link->sides[SOURCE];
    struct bytes headers = federation_begin_hop(link, parcel, message);
    if (!hops_allow(headers, self->max_hops, self->cluster, link->vhost))
        return false;
    if (upstream->end->cluster_name.len > 0)
        table_put_string(&link->scratch, "cluster-name", upstream->end->cluster_name);
    table_put_string(&link->scratch, "vhost", uri_vhost(&upstream->uri));
    table_put_except(&link->rewrite.headers, headers, (const char *[]){RECEIVED_FROM_HEADER, NULL});
    table_put_hop(&link->rewrite.headers, headers, RECEIVED_FROM_HEADER,
                  buffer_bytes(&link->scratch));
    rewrite_end(&link->rewrite, message);
    message->exchange = link->own_name;
    return true;
}

/* The internal exchange is auto-delete, so it goes with the queue. */
static void clean_up(struct link *link) {
    const struct exchange_link *self = (struct exchange_link *)link;
    if (self->queue.len > 0 && !setting_is(link->settings, "resource-cleanup-mode", "never"))
        link_ask(link, SOURCE, MAY_FAIL, 0,
                 &(struct method){METHOD_QUEUE_DELETE, .queue = buffer_bytes(&self->queue)});
}

static void forget(struct link *link) {
    struct exchange_link *self = (struct exchange_link *)link;
    for (struct copy *copy; (copy = (void *)name_map_first(&self->copies)) != NULL;)
        remove_copy(self, copy);
    name_map_free(&self->copies);
    bytes_free(&self->cluster);
    buffer_free(&self->queue);
    buffer_free(&self->feeder);
}

const struct link_kind exchange_link = {"exchange",
                                        sizeof(struct exchange_link),
                                        .is_federation = true,
                                        .configure = configure,
                                        .prepare = prepare,
                                        .answered = answered,
                                        .address = address,
                                        .watch = watch,
                                        .clean_up = clean_up,
                                        .forget = forget};
