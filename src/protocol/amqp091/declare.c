/* The exchange and queue classes. broker/topology.h makes the checks and the changes. */
#include "base/numbers.h"
#include "broker/inquiry.h"
#include "cluster/peers/peers.h"
#include "protocol/amqp091/channel.h"

static void remember_queue(struct channel *channel, struct bytes name) {
    bytes_free(&channel->settings.last_queue);
    channel->settings.last_queue = bytes_copy(name);
}

static void topology_done(void *context, const struct topology_result *result) {
    struct channel *channel = context;
    channel->pending.topology = NULL;
    if (result->ok && channel->pending.request == METHOD_QUEUE_DECLARE)
        remember_queue(channel, result->queue);
    channel_answer(
        channel, result->ok ? NULL : &result->error,
        &(struct method){.queue = result->queue,
                         .message_count = (uint32_t)min_u64(result->messages, UINT32_MAX),
                         .consumer_count = (uint32_t)result->consumers});
}

static struct topology_caller caller_of(const struct call *call) {
    return client_caller(&call->channel->connection->client, topology_done, call->channel);
}

static bool await_topology(struct call *call, struct topology_op *op) {
    channel_wait(call);
    call->channel->pending.topology = op;
    return true;
}

bool serve_exchange_declare(struct call *call) {
    const struct method *request = call->request;
    struct topology_caller caller = caller_of(call);
    struct exchange_declaration exchange = {.name = request->exchange,
                                            .type = request->type,
                                            .passive = request->passive,
                                            .durable = request->durable,
                                            .auto_delete = request->auto_delete,
                                            .internal = request->internal,
                                            .arguments = request->arguments};
    return await_topology(call, topology_declare_exchange(&caller, &exchange));
}

bool serve_exchange_delete(struct call *call) {
    struct topology_caller caller = caller_of(call);
    return await_topology(
        call, topology_delete_exchange(&caller, call->request->exchange, call->request->if_unused));
}

static bool change_binding(struct call *call, bool adds,
                           const struct binding_declaration *binding) {
    struct topology_caller caller = caller_of(call);
    return await_topology(call, adds ? topology_bind(&caller, binding)
                                     : topology_unbind(&caller, binding));
}

bool serve_exchange_binding(struct call *call) {
    const struct method *request = call->request;
    struct binding_declaration binding = {.source = request->source,
                                          .destination = request->destination,
                                          .to_exchange = true,
                                          .key = request->routing_key,
                                          .arguments = request->arguments};
    return change_binding(call, request->id == METHOD_EXCHANGE_BIND, &binding);
}

/* An empty name stands for the queue that the channel declared last. */
static bool queue_name(struct call *call, struct bytes *name) {
    *name =
        call->request->queue.len > 0 ? call->request->queue : call->channel->settings.last_queue;
    return name->len > 0 ||
           error_set(&call->error, REPLY_NOT_FOUND, "no previously declared queue");
}

bool serve_queue_binding(struct call *call) {
    const struct method *request = call->request;
    struct binding_declaration binding = {
        .source = request->exchange, .key = request->routing_key, .arguments = request->arguments};
    if (!queue_name(call, &binding.destination))
        return false;
    if (request->queue.len == 0 && request->routing_key.len == 0)
        binding.key = binding.destination;
    return change_binding(call, request->id == METHOD_QUEUE_BIND, &binding);
}

/* A server declares a reply address to learn whether its client is still there. */
static bool declare_reply_address(struct call *call) {
    struct bytes name = call->request->queue;
    if (!bytes_is(name, DIRECT_REPLY_QUEUE) &&
        !session_reply_address_exists(call->channel->session, name))
        return error_set(
            &call->error, REPLY_NOT_FOUND, "no %s",
            resource_label(RESOURCE_QUEUE, name, call->channel->connection->client.vhost_name)
                .text);
    remember_queue(call->channel, name);
    call->reply.queue = name;
    call->reply.consumer_count = 1;
    return true;
}

bool serve_queue_declare(struct call *call) {
    const struct method *request = call->request;
    if (bytes_starts_with(request->queue, BYTES(DIRECT_REPLY_QUEUE)))
        return declare_reply_address(call);
    struct client_server *server = call->channel->connection->client.server;
    pace_add(&server->facts.queues_declared, server->loop->now_ms, !request->passive);
    call->channel->connection->client.has_exclusive_queues |= request->exclusive;
    struct topology_caller caller = caller_of(call);
    struct queue_declaration queue = {.name = request->queue,
                                      .passive = request->passive,
                                      .durable = request->durable,
                                      .exclusive = request->exclusive,
                                      .auto_delete = request->auto_delete,
                                      .skip_counts = request->no_wait,
                                      .arguments = request->arguments};
    return await_topology(call, topology_declare_queue(&caller, &queue));
}

bool serve_queue_delete(struct call *call) {
    struct bytes name;
    struct topology_caller caller = caller_of(call);
    return queue_name(call, &name) &&
           await_topology(call, topology_delete_queue(&caller, name, call->request->if_unused,
                                                      call->request->if_empty));
}

struct queue_def *call_readable_queue(struct call *call) {
    struct connection *connection = call->channel->connection;
    struct peers *peers = connection->client.server->peers;
    struct bytes name;
    struct queue_owner asker = {peers_self(peers), peers_incarnation(peers), connection->client.id};
    return queue_name(call, &name)
               ? access_readable_queue(&call->channel->access, connection->client.vhost, name,
                                       asker, &call->error)
               : NULL;
}

static void purged(void *context, const struct inquiry_answer *answer) {
    struct channel *channel = context;
    channel->pending.inquiry = NULL;
    channel_answer(
        channel, answer->error,
        &(struct method){.message_count = (uint32_t)min_u64(answer->messages, UINT32_MAX)});
}

bool serve_queue_purge(struct call *call) {
    struct channel *channel = call->channel;
    struct queue_def *queue = call_readable_queue(call);
    if (queue == NULL)
        return false;
    channel_wait(call);
    const struct client *client = &channel->connection->client;
    channel->pending.inquiry =
        inquiry_purge(client->server->broker, queue, client_actor(client), purged, channel);
    return true;
}
