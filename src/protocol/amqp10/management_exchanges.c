/* The management requests about exchanges and bindings. */
#include "base/hash.h"
#include "base/percent.h"
#include "codec/amqp10/fields.h"
#include "protocol/amqp10/management.h"

#include <inttypes.h>

/* False once it has responded. */
static bool check_not_default(struct amqp_session *session, struct bytes exchange) {
    return exchange.len > 0 ||
           !management_refuse(session, 403, "operation not permitted on the default exchange");
}

/* Likewise. */
static bool check_unreserved(struct amqp_session *session, struct bytes exchange) {
    struct bytes vhost = client_of_session(session)->vhost_name;
    return check_not_default(session, exchange) &&
           (!bytes_starts_with(exchange, BYTES("amq.")) ||
            !management_refuse(session, 403, "%s starts with reserved prefix 'amq.'",
                               resource_label(RESOURCE_EXCHANGE, exchange, vhost).text));
}

static void declare(struct amqp_session *session, const struct exchange_declaration *exchange) {
    struct topology_caller caller = management_caller(session);
    bool exists = exchange->name.len > 0 &&
                  vhost_find_exchange(client_of_session(session)->vhost, exchange->name) != NULL;
    if (!exchange_type_parse(exchange->type, &(enum exchange_type){0}))
        management_refuse(session, 400, "unknown exchange type '%.*s'", BYTES_ARG(exchange->type));
    else if (exists || check_unreserved(session, exchange->name))
        session->wait.topology = topology_declare_exchange(&caller, exchange);
}

static bool put_exchange(struct management_call *call) {
    struct amqp10_name name;
    struct buffer arguments = {0};
    struct exchange_declaration exchange = {.type = BYTES("direct"), .durable = true};
    const struct body_field fields[] = {{"type", .text = &exchange.type},
                                        {"durable", .flag = &exchange.durable},
                                        {"auto_delete", .flag = &exchange.auto_delete},
                                        {"internal", .flag = &exchange.internal},
                                        {"arguments", .table = &arguments},
                                        {0}};
    if (management_read_name(call, call->part, false, &name) &&
        management_read_body(call, fields)) {
        exchange.name = amqp10_name_bytes(&name);
        exchange.arguments = buffer_bytes(&arguments);
        declare(call->session, &exchange);
    }
    buffer_free(&arguments);
    return true;
}

static bool delete_exchange(struct management_call *call) {
    struct amqp10_name name;
    struct topology_caller caller = management_caller(call->session);
    if (management_read_name(call, call->part, false, &name) &&
        check_unreserved(call->session, amqp10_name_bytes(&name)))
        call->session->wait.topology =
            topology_delete_exchange(&caller, amqp10_name_bytes(&name), false);
    return true;
}

/* False once it has responded. */
static bool check_ends(struct amqp_session *session, const struct binding_declaration *binding) {
    if (!check_not_default(session, binding->source) ||
        (binding->to_exchange && !check_not_default(session, binding->destination)))
        return false;
    return binding->to_exchange ||
           !bytes_starts_with(binding->destination, BYTES(DIRECT_REPLY_QUEUE)) ||
           !management_refuse(session, 400, "a direct reply-to address has no bindings");
}

static bool post_binding(struct management_call *call) {
    struct buffer arguments = {0};
    struct bytes exchange = {0};
    struct binding_declaration binding = {0};
    const struct body_field fields[] = {{"source", .text = &binding.source},
                                        {"destination_queue", .text = &binding.destination},
                                        {"destination_exchange", .text = &exchange},
                                        {"binding_key", .text = &binding.key},
                                        {"arguments", .table = &arguments},
                                        {0}};
    if (management_read_body(call, fields)) {
        binding.to_exchange = binding.destination.data == NULL;
        binding.destination = binding.to_exchange ? exchange : binding.destination;
        binding.arguments = buffer_bytes(&arguments);
        struct topology_caller caller = management_caller(call->session);
        if (check_ends(call->session, &binding))
            call->session->wait.topology = topology_bind(&caller, &binding);
    }
    buffer_free(&arguments);
    return true;
}

/* Bindings as a query or a path names them. */
struct search {
    struct amqp10_name source, destination, key;
    struct bytes digest;
    struct binding_declaration wanted; /* but for its arguments */
    const struct list *candidates;     /* NULL if the destination is missing */
};

/* Finds "name=value" in a list. A missing one gives NULL data. */
static struct bytes find_parameter(struct bytes list, char separator, const char *name) {
    while (list.len > 0) {
        const uint8_t *end = memchr(list.data, separator, list.len);
        struct bytes item = {list.data, end == NULL ? list.len : (size_t)(end - list.data)};
        if (bytes_starts_with(item, bytes_of(name)))
            return bytes_skip(item, strlen(name));
        list = bytes_skip(list, item.len + (end != NULL));
    }
    return (struct bytes){0};
}

/* False once it has responded. */
static bool read_search(struct management_call *call, bool is_query, struct search *out) {
    struct bytes list = is_query ? call->query : call->part;
    char separator = is_query ? '&' : ';';
    struct bytes source = find_parameter(list, separator, "src=");
    struct bytes exchange = find_parameter(list, separator, "dste=");
    struct bytes queue = find_parameter(list, separator, "dstq=");
    struct bytes key = find_parameter(list, separator, "key=");
    bool to_exchange = exchange.data != NULL;
    if (source.data == NULL || key.data == NULL || (!to_exchange && queue.data == NULL)) {
        management_refuse(call->session, 400, "'%.*s' lacks src, key, or dste or dstq",
                          BYTES_ARG(list));
        return false;
    }
    if (!management_read_name(call, source, is_query, &out->source) ||
        !management_read_name(call, to_exchange ? exchange : queue, is_query, &out->destination) ||
        !management_read_name(call, key, is_query, &out->key))
        return false;
    out->digest = find_parameter(list, separator, "args=");
    out->wanted = (struct binding_declaration){.source = amqp10_name_bytes(&out->source),
                                               .destination = amqp10_name_bytes(&out->destination),
                                               .to_exchange = to_exchange,
                                               .key = amqp10_name_bytes(&out->key)};
    const struct vhost *vhost = client_of_session(call->session)->vhost;
    const struct exchange *x = vhost_find_exchange(vhost, out->wanted.destination);
    const struct queue_def *q = vhost_find_queue(vhost, out->wanted.destination);
    static const struct list none;
    out->candidates =
        to_exchange ? (x != NULL ? &x->incoming : &none) : (q != NULL ? &q->incoming : &none);
    return check_ends(call->session, &out->wanted);
}

/* Looking for a binding takes the same permissions as making it. */
static bool may_bind(struct management_call *call, const struct binding_declaration *binding) {
    struct access *access = &call->session->access;
    struct error *err = &call->fault->error;
    const struct exchange *source =
        vhost_find_exchange(client_of_session(call->session)->vhost, binding->source);
    return (access_check(access, ACCESS_WRITE,
                         binding->to_exchange ? RESOURCE_EXCHANGE : RESOURCE_QUEUE,
                         binding->destination, err) &&
            access_check(access, ACCESS_READ, RESOURCE_EXCHANGE, binding->source, err) &&
            (source == NULL ||
             access_check_topic(access, ACCESS_READ, source, binding->key, err))) ||
           fault_classify(call->fault);
}

static bool is_wanted(const struct binding *binding, const struct search *search) {
    return bytes_equal(binding->source->name, search->wanted.source) &&
           bytes_equal(binding->key, search->wanted.key);
}

/* Appends what tells a binding from those that differ only in their arguments, on every node. */
static void put_digest(struct buffer *out, struct bytes arguments) {
    if (arguments.len == 0)
        return;
    struct buffer canonical = {0};
    table_put_canonical(&canonical, arguments);
    buffer_printf(out, "%016" PRIx64, hash_bytes(&(struct hash_key){0}, buffer_bytes(&canonical)));
    buffer_free(&canonical);
}

static void put_binding(struct buffer *out, const struct binding_declaration *binding,
                        struct bytes arguments) {
    struct buffer location = {0};
    write_bytes(&location, BYTES("/bindings/src="));
    percent_encode(&location, binding->source);
    write_bytes(&location, binding->to_exchange ? BYTES(";dste=") : BYTES(";dstq="));
    percent_encode(&location, binding->destination);
    write_bytes(&location, BYTES(";key="));
    percent_encode(&location, binding->key);
    write_bytes(&location, BYTES(";args="));
    put_digest(&location, arguments);

    size_t map = amqp10_open(out);
    management_put_text(out, "source", binding->source);
    management_put_text(out, binding->to_exchange ? "destination_exchange" : "destination_queue",
                        binding->destination);
    management_put_text(out, "binding_key", binding->key);
    management_put_text(out, "location", buffer_bytes(&location));
    amqp10_put_string(out, BYTES("arguments"));
    amqp10_put_field(out, (struct field_value){FIELD_TABLE, arguments}, AMQP10_STRING);
    amqp10_close(out, map, AMQP10_MAP, 10);
    buffer_free(&location);
}

static bool get_bindings(struct management_call *call) {
    struct search search;
    if (!read_search(call, true, &search))
        return true;
    if (!may_bind(call, &search.wanted))
        return false;
    struct buffer out = {0};
    size_t list = amqp10_open(&out);
    uint32_t count = 0;
    catalog_for_each_linked (struct binding, binding, search.candidates, in_destination) {
        if (is_wanted(binding, &search)) {
            put_binding(&out, &search.wanted, binding->arguments);
            count++;
        }
    }
    amqp10_close(&out, list, AMQP10_LIST, count);
    management_respond(call->session, 200, buffer_bytes(&out));
    buffer_free(&out);
    return true;
}

static bool delete_binding(struct management_call *call) {
    struct search search;
    if (!read_search(call, false, &search))
        return true;
    if (!may_bind(call, &search.wanted))
        return false;
    bool is_found = search.digest.len == 0;
    struct buffer digest = {0};
    catalog_for_each_linked (struct binding, binding, search.candidates, in_destination) {
        if (is_found || !is_wanted(binding, &search))
            continue;
        digest.len = 0;
        put_digest(&digest, binding->arguments);
        is_found = bytes_equal(buffer_bytes(&digest), search.digest);
        search.wanted.arguments = binding->arguments;
    }
    buffer_free(&digest);
    struct topology_caller caller = management_caller(call->session);
    if (is_found)
        call->session->wait.topology = topology_unbind(&caller, &search.wanted);
    else
        management_respond(call->session, 204, (struct bytes){0});
    return true;
}

const struct management_route management_exchange_routes[] = {
    {"PUT", AMQP10_EXCHANGES, "", put_exchange, .if_inequivalent = 409},
    {"DELETE", AMQP10_EXCHANGES, "", .serve = delete_exchange},
    {"POST", "/bindings", .serve = post_binding},
    {"GET", "/bindings", .serve = get_bindings},
    {"DELETE", "/bindings/", "", .serve = delete_binding},
    {0},
};
