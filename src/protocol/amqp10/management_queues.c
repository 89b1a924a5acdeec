/* The management requests about queues. */
#include "broker/inquiry.h"
#include "cluster/peers/peers.h"
#include "codec/amqp10/fields.h"
#include "protocol/amqp10/management.h"

static void put_number(struct buffer *map, const char *key, enum amqp10_type type, uint64_t value) {
    amqp10_put_string(map, bytes_of(key));
    amqp10_put_number(map, type, value);
}

static struct bytes node_name(const struct client_server *server, uint32_t id) {
    const struct catalog_node *node = catalog_node_by_id(server->catalog, id);
    return node != NULL ? node->name : BYTES("");
}

static void respond_with_queue(struct amqp_session *session, const struct queue_def *queue,
                               const struct topology_result *result) {
    const struct client_server *server = client_of_session(session)->server;
    struct buffer out = {0};
    size_t map = amqp10_open(&out);
    management_put_text(&out, "name", queue->name);
    management_put_text(&out, "vhost", queue->vhost->name);
    management_put_text(&out, "type", bytes_of(queue_type_name(queue->type)));
    management_put_text(&out, "leader", node_name(server, session_queue_leader(queue)));
    put_number(&out, "message_count", AMQP10_ULONG, result->messages);
    put_number(&out, "consumer_count", AMQP10_UINT, (uint32_t)result->consumers);
    put_number(&out, "durable", AMQP10_BOOL, queue->durable);
    put_number(&out, "auto_delete", AMQP10_BOOL, queue->auto_delete);
    put_number(&out, "exclusive", AMQP10_BOOL, queue->exclusive);
    amqp10_put_string(&out, BYTES("arguments"));
    amqp10_put_field(&out, (struct field_value){FIELD_TABLE, queue->arguments}, AMQP10_STRING);
    amqp10_put_string(&out, BYTES("replicas"));
    size_t array = amqp10_open(&out);
    write_u8(&out, CODE_STRING32);
    for (size_t i = 0; i < queue->members.count; i++)
        write_long_string(&out, node_name(server, queue->members.nodes[i]));
    amqp10_close(&out, array, AMQP10_ARRAY, queue->members.count);
    amqp10_close(&out, map, AMQP10_MAP, 22);
    management_respond(session, result->created ? 201 : 200, buffer_bytes(&out));
    buffer_free(&out);
}

static bool refuse_as_missing(struct amqp_session *session, struct bytes name) {
    struct bytes vhost = client_of_session(session)->vhost_name;
    return management_refuse(session, 404, "%s not found",
                             resource_label(RESOURCE_QUEUE, name, vhost).text);
}

static void declared(struct amqp_session *session, const struct topology_result *result) {
    const struct queue_def *queue =
        vhost_find_queue(client_of_session(session)->vhost, result->queue);
    if (queue != NULL)
        respond_with_queue(session, queue, result);
    else
        refuse_as_missing(session, result->queue);
}

static void counted(void *context, const struct inquiry_answer *answer) {
    struct amqp_session *session = context;
    const struct queue_def *queue =
        catalog_queue_by_id(session->access.catalog, session->wait.queue_id);
    session->wait.inquiry = NULL;
    if (answer->error != NULL)
        management_fail(session, answer->error);
    else if (queue == NULL)
        management_refuse(session, 404, "the queue has just been deleted");
    else
        respond_with_queue(session, queue,
                           &(struct topology_result){.messages = answer->messages,
                                                     .consumers = answer->consumers});
}

/* A server asks for a reply address to learn whether its client is still there. */
static bool get_reply_address(struct amqp_session *session, struct bytes name) {
    if (!session_reply_address_exists(session->broker, name))
        return refuse_as_missing(session, name);
    struct client *client = client_of_session(session);
    struct queue_def queue = {.name = name,
                              .vhost = client->vhost,
                              .exclusive = true,
                              .auto_delete = true,
                              .home = peers_self(client->server->peers)};
    respond_with_queue(session, &queue, &(struct topology_result){.consumers = 1});
    return true;
}

static bool get_queue(struct management_call *call) {
    struct amqp_session *session = call->session;
    struct client *client = client_of_session(session);
    struct amqp10_name escaped;
    if (!management_read_name(call, call->part, false, &escaped))
        return true;
    struct bytes name = amqp10_name_bytes(&escaped);
    if (bytes_starts_with(name, BYTES(DIRECT_REPLY_QUEUE)))
        return get_reply_address(session, name);
    if (!access_check_any(&session->access, RESOURCE_QUEUE, name, &call->fault->error))
        return fault_classify(call->fault);
    struct queue_def *queue = vhost_find_queue(client->vhost, name);
    if (queue == NULL)
        return refuse_as_missing(session, name);
    session->wait.queue_id = queue->id;
    session->wait.inquiry = inquiry_start(
        client->server->broker, queue, &(struct question){.kind = ASK_DECLARE}, counted, session);
    return true;
}

static void declare(struct amqp_session *session, const struct queue_declaration *queue) {
    struct client *client = client_of_session(session);
    if (queue->name.len == 0) {
        management_refuse(session, 400, "declare queue with empty name not allowed");
    } else if (bytes_starts_with(queue->name, BYTES("amq."))) {
        management_refuse(session, 403, "%s starts with reserved prefix 'amq.'",
                          resource_label(RESOURCE_QUEUE, queue->name, client->vhost_name).text);
    } else {
        pace_add(&client->server->facts.queues_declared, client->server->loop->now_ms, 1);
        client->has_exclusive_queues |= queue->exclusive;
        struct topology_caller caller = management_caller(session);
        session->wait.topology = topology_declare_queue(&caller, queue);
    }
}

static bool put_queue(struct management_call *call) {
    struct amqp10_name name;
    struct buffer arguments = {0};
    struct queue_declaration queue = {.durable = true};
    const struct body_field fields[] = {{"durable", .flag = &queue.durable},
                                        {"exclusive", .flag = &queue.exclusive},
                                        {"auto_delete", .flag = &queue.auto_delete},
                                        {"arguments", .table = &arguments},
                                        {0}};
    if (management_read_name(call, call->part, false, &name) &&
        management_read_body(call, fields)) {
        queue.name = amqp10_name_bytes(&name);
        queue.arguments = buffer_bytes(&arguments);
        declare(call->session, &queue);
    }
    buffer_free(&arguments);
    return true;
}

static void respond_with_count(struct amqp_session *session, uint64_t messages) {
    struct buffer out = {0};
    size_t map = amqp10_open(&out);
    put_number(&out, "message_count", AMQP10_ULONG, messages);
    amqp10_close(&out, map, AMQP10_MAP, 2);
    management_respond(session, 200, buffer_bytes(&out));
    buffer_free(&out);
}

static void deleted(struct amqp_session *session, const struct topology_result *result) {
    respond_with_count(session, result->messages);
}

static bool delete_queue(struct management_call *call) {
    struct amqp10_name name;
    struct topology_caller caller = management_caller(call->session);
    if (management_read_name(call, call->part, false, &name))
        call->session->wait.topology =
            topology_delete_queue(&caller, amqp10_name_bytes(&name), false, false);
    return true;
}

static void purged(void *context, const struct inquiry_answer *answer) {
    struct amqp_session *session = context;
    session->wait.inquiry = NULL;
    if (answer->error != NULL)
        management_fail(session, answer->error);
    else
        respond_with_count(session, answer->messages);
}

static bool purge_queue(struct management_call *call) {
    struct amqp_session *session = call->session;
    struct client *client = client_of_session(session);
    struct amqp10_name name;
    if (!management_read_name(call, call->part, false, &name))
        return true;
    struct queue_def *queue =
        consuming_readable_queue(session, amqp10_name_bytes(&name), call->fault);
    if (queue == NULL && call->fault->scope != FAULT_LINK)
        return false;
    if (queue == NULL)
        management_fail(session, &call->fault->error);
    else
        session->wait.inquiry =
            inquiry_purge(client->server->broker, queue, client_actor(client), purged, session);
    return true;
}

const struct management_route management_queue_routes[] = {
    {"GET", AMQP10_QUEUES, "", get_queue, .if_missing = 404},
    {"PUT", AMQP10_QUEUES, "", put_queue, declared, .if_inequivalent = 409},
    {"DELETE", AMQP10_QUEUES, "", delete_queue, .done = deleted},
    {"DELETE", AMQP10_QUEUES, "/messages", purge_queue, .if_missing = 404},
    {0},
};
