/* Attaching and detaching, as far as it is the same for every link. */
#include "broker/topology.h"
#include "protocol/amqp10/session.h"

enum { LINK_NAME_MAX = 1024 };

static struct link *link_new(struct amqp_session *session, const struct amqp10_attach *attach) {
    size_t old_slots = session->link_slots;
    session->links = array_reserve(session->links, &session->link_slots, attach->handle + 1U,
                                   sizeof(struct link *));
    for (size_t i = old_slots; i < session->link_slots; i++)
        session->links[i] = NULL;
    struct link *link = session->links[attach->handle] = memory_zalloc(sizeof *link);
    link->session = session;
    link->handle = attach->handle;
    link->name = bytes_copy(attach->name);
    link->is_consuming = attach->is_receiver;
    uint32_t mode = amqp10_or(attach->sender_mode, SENDER_MIXED);
    link->mode = mode < SENDER_MIXED ? mode : link->is_consuming ? SENDER_UNSETTLED : SENDER_MIXED;
    link->delivery_count = link->is_consuming ? 0 : amqp10_or(attach->initial_delivery_count, 0);
    return link;
}

/* Gives up what it has at the broker. It stays in its session, detached. */
static void link_stop(struct link *link) {
    if (link->is_consuming)
        consuming_stop(link);
    else
        publishing_stop(link);
    if (link->is_dynamic && link->node == NODE_QUEUE)
        dynamic_delete(link, NULL);
    link->node = NODE_NONE;
    link->is_dynamic = false;
}

void link_free(struct link *link) {
    link_stop(link);
    link->session->links[link->handle] = NULL;
    bytes_free(&link->name);
    bytes_free(&link->address);
    bytes_free(&link->resource);
    bytes_free(&link->key);
    free(link);
}

/* The broker's end of the link is `own`, which is null in a refusal. */
static void send_attach(struct link *link, const struct amqp10_attach *request, struct bytes own,
                        struct bytes capabilities) {
    const struct client_options *options = &client_of_session(link->session)->server->options;
    bool sends = link->is_consuming;
    link->is_answered = true;
    amqp_session_send(
        link->session,
        &(struct amqp10_composite){
            .kind = AMQP10_ATTACH,
            .attach = {
                .name = link->name,
                .handle = link->handle,
                .is_receiver = !sends,
                .sender_mode = sends ? amqp10_some(link->mode) : request->sender_mode,
                .receiver_mode = sends ? request->receiver_mode : amqp10_some(RECEIVER_FIRST),
                .source = sends ? own : request->source,
                .target = sends ? request->target : own,
                .initial_delivery_count = {sends, 0},
                .max_message_size = sends ? request->max_message_size : options->max_message_size,
                .offered_capabilities = capabilities,
                .properties =
                    link->node == NODE_MANAGEMENT ? request->properties : (struct bytes){0}}});
}

void link_answer(struct link *link, const struct amqp10_attach *request,
                 const struct amqp10_terminus *terminus, struct bytes capabilities) {
    struct buffer own = {0}, described = {0};
    struct amqp10_composite answer = {.kind = link->is_consuming ? AMQP10_SOURCE : AMQP10_TARGET,
                                      .terminus = *terminus};
    if (link->is_dynamic)
        dynamic_describe(link, &answer.terminus, &described);
    amqp10_put_composite(&own, &answer);
    send_attach(link, request, buffer_bytes(&own), capabilities);
    buffer_free(&own);
    buffer_free(&described);
    if (!link->is_consuming) {
        client_of_session(link->session)->tally->publishers += link->node != NODE_MANAGEMENT;
        confirm_renew_credit(link);
    }
    if (link->session->wait.link == link)
        amqp_session_end_wait(link->session);
}

void link_await(struct link *link, struct bytes attach) {
    struct wait *wait = &link->session->wait;
    /* Otherwise the result would depend on whether earlier flows arrived in the same read. */
    session_flush_credit(link->session->broker);
    wait->kind = WAIT_LINK;
    wait->link = link;
    write_bytes(&wait->frame, attach);
}

void link_awaited_attach(const struct link *link, struct amqp10_attach *out) {
    struct amqp10_composite performative;
    amqp10_decode_composite(buffer_bytes(&link->session->wait.frame), &performative);
    *out = performative.attach;
}

static void send_detach(struct link *link, bool is_closed, struct bytes error) {
    amqp_session_send(link->session,
                      &(struct amqp10_composite){.kind = AMQP10_DETACH,
                                                 .detach = {link->handle, is_closed, error}});
}

void link_fail(struct link *link, const struct fault *fault) {
    struct amqp_session *session = link->session;
    client_log(client_of_session(session), LEVEL_WARNING, "link '%.*s' of session %u %s: %s",
               BYTES_ARG(link->name), session->channel, link->is_answered ? "detached" : "refused",
               error_detail(&fault->error));
    link_stop(link);
    if (!link->is_answered) {
        struct amqp10_attach request;
        link_awaited_attach(link, &request);
        send_attach(link, &request, (struct bytes){0}, (struct bytes){0});
    }
    struct buffer error = {0};
    fault_put(&error, fault, (struct bytes){0}, session->container->frame_max_out);
    send_detach(link, true, buffer_bytes(&error));
    buffer_free(&error);
    if (session->wait.link == link)
        amqp_session_end_wait(session);
}

static bool check_supported(const struct amqp10_attach *attach, enum amqp10_kind terminus,
                            struct fault *fault) {
    const char *missing = NULL;
    if (terminus == AMQP10_COORDINATOR)
        missing = "Transactions";
    else if (amqp10_decode(attach->unsettled).count > 0)
        missing = "Link recovery";
    else if (amqp10_or(attach->receiver_mode, RECEIVER_FIRST) != RECEIVER_FIRST &&
             amqp10_or(attach->sender_mode, SENDER_MIXED) != SENDER_SETTLED)
        missing = "rcv-settle-mode second";
    return missing == NULL ||
           fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED, "%s not supported", missing);
}

static bool attach_to_node(struct link *link, const struct arrived_frame *frame,
                           struct fault *fault) {
    const struct amqp10_attach *attach = &frame->performative.attach;
    const char *end = link->is_consuming ? "source" : "target";
    struct amqp10_composite own;
    const char *why =
        amqp10_decode_composite(link->is_consuming ? attach->source : attach->target, &own);
    if (why != NULL)
        return fault_set(fault, FAULT_LINK, CONDITION_DECODE, "cannot decode the %s: %s", end, why);
    if (!check_supported(attach, own.kind, fault))
        return false;
    if (own.kind != (link->is_consuming ? AMQP10_SOURCE : AMQP10_TARGET))
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD, "the link has no %s", end);
    if (attach->name.len > LINK_NAME_MAX)
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "a link's name has at most %d bytes", LINK_NAME_MAX);
    if (own.terminus.dynamic)
        return dynamic_attach(link, frame, &own.terminus, fault);
    if (own.terminus.address.data != NULL)
        link->address = bytes_copy(own.terminus.address);
    if (bytes_is(link->address, MANAGEMENT_ADDRESS))
        return management_attach(link, attach, &own.terminus, fault);
    return link->is_consuming ? consuming_attach(link, frame, &own.terminus, fault)
                              : publishing_attach(link, attach, &own.terminus, fault);
}

bool link_receive_attach(struct amqp_session *session, const struct arrived_frame *frame,
                         struct link **link, struct fault *fault) {
    const struct amqp10_attach *attach = &frame->performative.attach;
    if (attach->handle > session->handle_max)
        return fault_set(fault, FAULT_SESSION, CONDITION_FRAMING,
                         "link handle value (%u) exceeds maximum link handle value (%u)",
                         attach->handle, session->handle_max);
    struct link *former = link_at(session, attach->handle);
    if (former != NULL && former->node != NODE_NONE)
        return fault_set(fault, FAULT_SESSION, "amqp:session:handle-in-use",
                         "handle %u is already associated with a link", attach->handle);
    if (former != NULL)
        link_free(former);
    *link = link_new(session, attach);
    if (attach_to_node(*link, frame, fault))
        return true;
    if (fault->scope == FAULT_UNDECIDED) {
        amqp_session_end_wait(session);
        link_free(*link);
        *link = NULL;
    } else if (session->wait.link == NULL) {
        link_await(*link, frame->body); /* the refusal repeats parts of it */
    }
    return false;
}

static void dynamic_deleted(void *context, const struct topology_result *result) {
    (void)result;
    struct amqp_session *session = context;
    struct link *link = session->wait.link;
    session->wait.topology = NULL;
    send_detach(link, session->wait.is_closed, (struct bytes){0});
    amqp_session_end_wait(session);
    link_free(link);
}

void link_receive_detach(struct link *link, const struct amqp10_detach *detach) {
    struct amqp_session *session = link->session;
    if (link->node == NODE_NONE) {
        link_free(link);
        return;
    }
    bool has_own_queue = link->is_dynamic && link->node == NODE_QUEUE;
    link->is_dynamic = false;
    session_flush_confirms(session->broker);
    link_stop(link);
    if (has_own_queue) {
        link_await(link, (struct bytes){0});
        session->wait.is_closed = detach->closed;
        session->wait.topology = dynamic_delete(link, dynamic_deleted);
    } else {
        send_detach(link, detach->closed, (struct bytes){0});
        link_free(link);
    }
}

static bool is_still_allowed(struct link *link, struct fault *fault) {
    if (link->node != NODE_QUEUE && link->node != NODE_EXCHANGE)
        return true;
    if (!link->is_consuming)
        return publishing_recheck(link, fault);
    return access_check(&link->session->access, ACCESS_READ, RESOURCE_QUEUE, link->resource,
                        &fault->error) ||
           fault_classify(fault);
}

void links_recheck(struct amqp_session *session) {
    session->must_recheck = false;
    for (size_t i = 0; i < session->link_slots; i++) {
        struct fault fault;
        if (session->links[i] == NULL || is_still_allowed(session->links[i], &fault))
            continue;
        if (fault.scope != FAULT_UNDECIDED) {
            amqp_session_fail(session, NULL, &fault);
            return;
        }
        session->must_recheck = true;
    }
}
