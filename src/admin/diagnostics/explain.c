#include "admin/diagnostics/explain.h"

#include "catalog/route.h"

enum { MAX_STEPS = 10000 };

struct explanation {
    struct catalog *catalog;
    const struct message *message;
    json_t *steps, *queues; /* the second an object, as a set */
    size_t omitted;
};

static struct bytes shown_name(const struct exchange *exchange) {
    return exchange->name.len > 0 ? exchange->name : BYTES("amq.default");
}

static void describe_binding(json_t *row, struct buffer *text, const struct binding *binding) {
    const char *type = binding->queue != NULL ? "queue" : "exchange";
    struct bytes name = binding->queue != NULL ? binding->queue->name : binding->exchange->name;
    buffer_printf(text, "passes it to %s '%.*s'", type, BYTES_ARG(name));
    switch (binding->source->routes_as) {
    case EXCHANGE_DIRECT:
    case EXCHANGE_TOPIC:
        buffer_printf(text, " by the binding '%.*s'.", BYTES_ARG(binding->key));
        break;
    case EXCHANGE_FANOUT:
    case EXCHANGE_RECENT_HISTORY:
        buffer_printf(text, ", as it does every message.");
        break;
    case EXCHANGE_FEDERATION_UPSTREAM:
        buffer_printf(text, ", as it may cross this federation link.");
        break;
    case EXCHANGE_HEADERS:
        buffer_printf(text, ", whose binding the headers match.");
        break;
    case EXCHANGE_RANDOM:
        buffer_printf(text, ", chosen at random.");
        break;
    case EXCHANGE_LOCAL_RANDOM:
        buffer_printf(text, ", chosen at random among those on this node.");
        break;
    default:
        buffer_printf(text, ", which the hash selects.");
    }
    json_set_bytes(row, "destination", name);
    json_object_set_new(row, "destination_type", json_string(type));
    json_set_bytes(row, "routing_key", binding->key);
    json_object_set_new(row, "arguments", json_from_table(binding->arguments));
}

static void describe_miss(struct buffer *text, const struct exchange *exchange, struct bytes key) {
    if (exchange->name.len == 0)
        buffer_printf(text, "finds no queue named '%.*s'", BYTES_ARG(key));
    else if (exchange->bindings.count == 0)
        buffer_printf(text, "has no bindings");
    else if (exchange->routes_as == EXCHANGE_LOCAL_RANDOM)
        buffer_printf(text, "has no binding to a queue on this node");
    else if (exchange->routes_as == EXCHANGE_HEADERS)
        buffer_printf(text, "has no binding that the headers match");
    else
        buffer_printf(text, "has no binding that matches '%.*s'", BYTES_ARG(key));
}

static void describe(json_t *row, struct buffer *text, const struct route_step *step,
                     const struct message *message) {
    switch (step->kind) {
    case ROUTE_BINDING:
        describe_binding(row, text, step->binding);
        break;
    case ROUTE_DEFAULT:
        buffer_printf(text, "passes it to the queue named '%.*s'.", BYTES_ARG(step->queue->name));
        json_set_bytes(row, "destination", step->queue->name);
        json_object_set_new(row, "destination_type", json_string("queue"));
        break;
    case ROUTE_DELAYED:
        buffer_printf(text, "holds it for %lld ms, and routes it then.",
                      (long long)route_delay_ms(message->headers));
        break;
    case ROUTE_ALTERNATE:
        describe_miss(text, step->exchange, message->routing_key);
        buffer_printf(text,
                      step->alternate != NULL
                          ? ", so it goes to the alternate exchange '%.*s'."
                          : ", and its alternate exchange '%.*s' does not exist.",
                      BYTES_ARG(step->exchange->alternate));
        if (step->alternate != NULL) {
            json_set_bytes(row, "destination", step->alternate->name);
            json_object_set_new(row, "destination_type", json_string("exchange"));
        }
        break;
    case ROUTE_DEAD_END:
        describe_miss(text, step->exchange, message->routing_key);
        buffer_printf(text, ", so it goes no further.");
        break;
    }
}

static void note_step(void *context, const struct route_step *step) {
    static const char *const kinds[] = {[ROUTE_BINDING] = "binding",
                                        [ROUTE_DEFAULT] = "default",
                                        [ROUTE_DELAYED] = "delayed",
                                        [ROUTE_ALTERNATE] = "alternate",
                                        [ROUTE_DEAD_END] = "dead_end"};
    struct explanation *explanation = context;
    if (json_array_size(explanation->steps) >= MAX_STEPS) {
        explanation->omitted++;
        return;
    }
    json_t *row =
        json_pack("{ss so sn sn}", "kind", kinds[step->kind], "exchange",
                  json_from_bytes(step->exchange->name), "destination", "destination_type");
    struct buffer text = {0};
    buffer_printf(&text, "Exchange '%.*s' ", BYTES_ARG(shown_name(step->exchange)));
    describe(row, &text, step, explanation->message);
    json_set_bytes(row, "message", buffer_bytes(&text));
    buffer_free(&text);
    json_array_append_new(explanation->steps, row);
}

static void walk(struct explanation *explanation, struct route_result *route,
                 struct exchange *exchange, bool released) {
    *route = (struct route_result){.trace = note_step, .trace_context = explanation};
    route_message(route, explanation->catalog,
                  &(struct route_request){exchange, explanation->message, released});
    for (size_t i = 0; i < route->count; i++) {
        struct bytes name = route->queues[i]->name;
        if (!queue_traits(route->queues[i])->is_hidden)
            json_object_setn_new(explanation->queues, (const char *)name.data, name.len,
                                 json_null());
    }
}

json_t *explain_json(struct catalog *catalog, struct exchange *exchange,
                     const struct message *message) {
    struct explanation explanation = {catalog, message, json_array(), json_object(), 0};
    struct route_result now, later;
    walk(&explanation, &now, exchange, false);
    for (size_t i = 0; i < now.count; i++) {
        if (queue_traits(now.queues[i])->is_hidden) {
            walk(&explanation, &later, now.queues[i]->delayed_exchange, true);
            route_free(&later);
        }
    }
    route_free(&now);
    json_t *queues = json_array(), *unused;
    const char *name;
    size_t len;
    json_object_keylen_foreach(explanation.queues, name, len, unused) {
        json_array_append_new(queues, json_stringn(name, len));
    }
    json_decref(explanation.queues);
    return json_pack("{sb so so sI}", "routed", json_array_size(queues) > 0, "queues", queues,
                     "steps", explanation.steps, "steps_omitted", (json_int_t)explanation.omitted);
}
