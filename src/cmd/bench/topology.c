#include "cmd/bench/topology.h"

#include "cmd/bench/metadata.h"
#include "codec/amqp091/table.h"

__attribute__((format(printf, 1, 2))) static struct name name_printf(const char *format, ...) {
    struct name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

void topology_init(struct topology *topology, const struct bench_options *options,
                   uint32_t random) {
    *topology = (struct topology){.options = options};
    if (options->queue != NULL)
        snprintf(topology->stem, sizeof topology->stem, "%s", options->queue);
    else
        snprintf(topology->stem, sizeof topology->stem, "bench-%08x", random);
    if (!bench_uses_exchange(options, "default"))
        topology->exchange = name_printf("bench-%08x", random);
}

struct name topology_queue(const struct topology *topology, uint64_t index) {
    if (topology->options->queues == 1)
        return name_printf("%s", topology->stem);
    return name_printf("%s-%ju", topology->stem, (uintmax_t)index);
}

static struct name entry_queue(const struct topology *topology, uint64_t index) {
    struct name queue = topology_queue(topology, index);
    return topology->options->expire_ms > 0 ? name_printf("%s.expiring", queue.text) : queue;
}

uint64_t topology_routes(const struct topology *topology) {
    return bench_uses_exchange(topology->options, "fanout") ? 1 : topology->options->queues;
}

struct name topology_routing_key(const struct topology *topology, uint64_t route) {
    if (bench_uses_exchange(topology->options, "fanout"))
        return (struct name){""};
    if (topology->options->keys > 0)
        return name_printf("orders.q%ju.%0*d", (uintmax_t)route, KEY_WORD_SIZE, 0);
    if (bench_uses_exchange(topology->options, "topic"))
        return name_printf("orders.q%ju.paid", (uintmax_t)route);
    return entry_queue(topology, route);
}

struct name topology_reply_key(const struct topology *topology, uint64_t number) {
    return name_printf("%s.reply-%ju", topology->stem, (uintmax_t)number);
}

static struct name binding_key(const struct topology *topology, uint64_t queue) {
    if (bench_uses_exchange(topology->options, "topic"))
        return name_printf("orders.q%ju.*", (uintmax_t)queue);
    return topology_routing_key(topology, queue);
}

/* Some share a start with the real keys, and some begin with a wildcard. */
static struct name idle_binding_key(uint64_t index) {
    static const char *const around[][2] = {
        {"orders.", ".*"}, {"*.", ".#"}, {"", ".#"}, {"orders.*.", ""}};
    return name_printf("%sidle%ju%s", around[index % 4][0], (uintmax_t)index, around[index % 4][1]);
}

static bool bind_queue(const struct topology *topology, struct peer *peer, uint64_t index,
                       struct name key) {
    struct name queue = entry_queue(topology, index);
    return peer_call(peer, &(struct method){.id = METHOD_QUEUE_BIND,
                                            .queue = bytes_of(queue.text),
                                            .exchange = bytes_of(topology->exchange.text),
                                            .routing_key = bytes_of(key.text)});
}

/* With `dead_letter_queue`, the queue's messages expire and go there. */
static bool declare_queue(const struct topology *topology, struct peer *peer, const char *name,
                          const char *dead_letter_queue) {
    const struct bench_options *options = topology->options;
    struct buffer arguments = {0};
    table_put_text(&arguments, "x-queue-type", options->queue_type);
    if (options->priority > 0 && strcmp(options->queue_type, "classic") == 0)
        table_put_i32(&arguments, "x-max-priority", (int32_t)options->priority);
    if (options->ordering_keys > 0)
        table_put_text(&arguments, "x-ordering-header", ORDERING_HEADER);
    if (options->deduplicate_ms > 0)
        table_put_i32(&arguments, "x-deduplication-window", (int32_t)options->deduplicate_ms);
    if (dead_letter_queue != NULL) {
        table_put_i32(&arguments, "x-message-ttl", (int32_t)options->expire_ms);
        table_put_text(&arguments, "x-dead-letter-exchange", "");
        table_put_text(&arguments, "x-dead-letter-routing-key", dead_letter_queue);
    }
    bool ok = peer_call(peer, &(struct method){.id = METHOD_QUEUE_DECLARE,
                                               .queue = bytes_of(name),
                                               .durable = true,
                                               .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
    return ok;
}

bool topology_redeclare(const struct topology *topology, struct peer *peer, uint64_t index) {
    return declare_queue(topology, peer, topology_queue(topology, index).text, NULL);
}

static bool declare_next_queue(struct topology *topology, struct peer *peer) {
    const struct bench_options *options = topology->options;
    uint64_t index = topology->queues_declared;
    struct name queue = topology_queue(topology, index);
    if (!declare_queue(topology, peer, queue.text, NULL))
        return false;
    topology->queues_declared++;
    bool counts_deliveries = options->producers > 0 && options->consumers > 0;
    if (peer->message_count > 0 && counts_deliveries && !bench_uses_streams(options))
        return driver_fail(peer->driver, "queue '%s' must be empty, but holds %u messages",
                           queue.text, peer->message_count);
    if (options->expire_ms == 0)
        return true;
    if (!declare_queue(topology, peer, entry_queue(topology, index).text, queue.text))
        return false;
    topology->expiring_declared++;
    return true;
}

static bool declare_exchange(struct topology *topology, struct peer *peer) {
    const struct bench_options *options = topology->options;
    struct buffer arguments = {0};
    const char *type = options->exchange;
    if (options->delay_ms > 0) {
        table_put_text(&arguments, "x-delayed-type", type);
        type = "x-delayed-message";
    }
    bool ok = peer_call(peer, &(struct method){.id = METHOD_EXCHANGE_DECLARE,
                                               .exchange = bytes_of(topology->exchange.text),
                                               .type = bytes_of(type),
                                               .durable = true,
                                               .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
    topology->exchange_declared = ok;
    if (options->queues == 0)
        return ok;
    for (uint64_t i = 0; ok && i < options->queues; i++)
        ok = bind_queue(topology, peer, i, binding_key(topology, i));
    for (uint64_t i = 0; ok && i < options->idle_bindings; i++)
        ok = bind_queue(topology, peer, i % options->queues, idle_binding_key(i));
    return ok;
}

bool topology_declare(struct topology *topology, struct peer *peer) {
    bool ok = true;
    while (ok && topology->queues_declared < topology->options->queues)
        ok = declare_next_queue(topology, peer);
    return ok && (topology->exchange.text[0] == '\0' || declare_exchange(topology, peer));
}

static uint64_t temporary_queues(const struct topology *topology) {
    return topology->options->queue == NULL ? topology->queues_declared : 0;
}

bool topology_needs_cleanup(const struct topology *topology) {
    return topology->exchange_declared || temporary_queues(topology) > 0;
}

static bool delete_queue(struct peer *peer, struct name queue) {
    return peer_call(peer,
                     &(struct method){.id = METHOD_QUEUE_DELETE, .queue = bytes_of(queue.text)});
}

bool topology_clean_up(const struct topology *topology, struct peer *peer) {
    bool ok = !topology->exchange_declared ||
              peer_call(peer, &(struct method){.id = METHOD_EXCHANGE_DELETE,
                                               .exchange = bytes_of(topology->exchange.text)});
    for (uint64_t i = 0; ok && i < temporary_queues(topology); i++) {
        if (i < topology->expiring_declared)
            ok = delete_queue(peer, entry_queue(topology, i));
        ok = ok && delete_queue(peer, topology_queue(topology, i));
    }
    return ok;
}
