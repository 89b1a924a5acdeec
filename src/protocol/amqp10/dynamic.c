/* Nodes that last as long as their link: an exclusive queue, or an address for direct replies. */
#include "base/percent.h"
#include "broker/topology.h"
#include "protocol/amqp10/session.h"

#define TEMPORARY_QUEUE "temporary-queue"
#define VOLATILE_QUEUE "rabbitmq:volatile-queue"

static void name_node(struct link *link, enum link_node node, struct bytes queue) {
    struct buffer address = {0};
    write_bytes(&address, BYTES(AMQP10_QUEUES));
    percent_encode(&address, queue);
    link->node = node;
    link->address = bytes_copy(buffer_bytes(&address));
    link->resource = bytes_copy(queue);
    buffer_free(&address);
}

static void declared(void *context, const struct topology_result *result) {
    struct amqp_session *session = context;
    struct link *link = session->wait.link;
    struct fault fault;
    session->wait.topology = NULL;
    if (result->ok)
        name_node(link, NODE_QUEUE, result->queue);
    if (result->ok && !link->is_consuming) {
        struct amqp10_attach request;
        link_awaited_attach(link, &request);
        link->key = bytes_copy(link->resource);
        link_answer(link, &request, &(struct amqp10_terminus){0}, (struct bytes){0});
    } else if (result->ok ? !consuming_start(link, &fault) : !fault_from(&fault, &result->error)) {
        amqp_session_fail(session, link, &fault);
    } else { /* it consumes meanwhile, if a back end takes its time to allow that */
        session->must_recheck = true;
        links_recheck(session);
    }
}

static bool declare_queue(struct link *link, struct bytes attach, struct fault *fault) {
    struct amqp_session *session = link->session;
    struct client *client = client_of_session(session);
    if (!link->is_consuming &&
        !access_check(&session->access, ACCESS_WRITE, RESOURCE_EXCHANGE, BYTES(""), &fault->error))
        return fault_classify(fault);
    link_await(link, attach);
    client->has_exclusive_queues = true;
    pace_add(&client->server->facts.queues_declared, client->server->loop->now_ms, 1);
    struct topology_caller caller = client_caller(client, declared, session);
    session->wait.topology = topology_declare_queue(
        &caller, &(struct queue_declaration){
                     .is_dynamic = true, .durable = true, .exclusive = true, .skip_counts = true});
    return true;
}

bool dynamic_attach(struct link *link, const struct arrived_frame *frame,
                    const struct amqp10_terminus *terminus, struct fault *fault) {
    link->is_dynamic = true;
    if (link->is_consuming && link->mode == SENDER_SETTLED &&
        amqp10_has_symbol(terminus->capabilities, VOLATILE_QUEUE)) {
        link_await(link, frame->body);
        if (!consuming_start_replies(link, fault))
            return false;
        name_node(link, NODE_REPLIES, session_reply_address(link->consuming.replies));
        return true;
    }
    if (amqp10_has_symbol(terminus->capabilities, VOLATILE_QUEUE))
        return fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED,
                         VOLATILE_QUEUE " is for a receiver of settled messages");
    return declare_queue(link, frame->body, fault);
}

void dynamic_describe(const struct link *link, struct amqp10_terminus *terminus,
                      struct buffer *out) {
    size_t map = amqp10_open(out);
    amqp10_put_symbol(out, "lifetime-policy");
    amqp10_put_composite(out, &(struct amqp10_composite){.kind = AMQP10_DELETE_ON_CLOSE});
    amqp10_put_symbol(out, "supported-dist-modes");
    amqp10_put_symbols(out, (const char *const[]){"move"}, 1);
    amqp10_close(out, map, AMQP10_MAP, 4);
    size_t map_size = out->len;
    const char *capability = link->node == NODE_REPLIES ? VOLATILE_QUEUE : TEMPORARY_QUEUE;
    amqp10_put_symbols(out, &capability, 1);

    terminus->address = link->address;
    terminus->dynamic = true;
    terminus->durable = terminus->timeout_s = amqp10_some(0);
    terminus->expiry_policy = BYTES("link-detach");
    terminus->node_properties = (struct bytes){out->data, map_size};
    terminus->capabilities = bytes_skip(buffer_bytes(out), map_size);
}

struct topology_op *dynamic_delete(struct link *link,
                                   void (*done)(void *, const struct topology_result *)) {
    struct topology_caller caller =
        client_caller(client_of_session(link->session), done, link->session);
    caller.unrestricted = true;
    return topology_delete_queue(&caller, link->resource, false, false);
}
