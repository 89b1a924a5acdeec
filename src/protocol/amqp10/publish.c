/* Publishing links: from a target to an exchange, and from transfers to the broker's session. */
#include "codec/amqp091/table.h"
#include "message/amqp10.h"
#include "protocol/amqp10/session.h"

#include <inttypes.h>

static struct exchange *writable_exchange(struct amqp_session *session, struct bytes name,
                                          struct fault *fault) {
    struct exchange *exchange =
        access_writable_exchange(&session->access, client_of_session(session)->vhost, name,
                                 REPLY_NOT_ALLOWED, &fault->error);
    if (exchange == NULL)
        fault_classify(fault);
    if (exchange == NULL && fault->error.code == REPLY_NOT_ALLOWED) /* it is internal */
        fault->condition = CONDITION_UNAUTHORIZED;
    return exchange;
}

static struct bytes exchange_name(const struct link *link) {
    return link->node == NODE_QUEUE ? BYTES("") : link->resource;
}

static bool check_queue(struct amqp_session *session, struct bytes name, struct fault *fault) {
    return session_reply_address_exists(session->broker, name) ||
           vhost_require_queue(client_of_session(session)->vhost, name, &fault->error) != NULL ||
           fault_classify(fault);
}

/* The default exchange is reached only through the addresses of queues. */
static bool parse_target(struct bytes text, struct amqp10_address *out) {
    return amqp10_parse_address(text, out) &&
           (out->is_queue || !bytes_is(amqp10_name_bytes(&out->name), "amq.default"));
}

bool publishing_attach(struct link *link, const struct amqp10_attach *attach,
                       const struct amqp10_terminus *target, struct fault *fault) {
    struct amqp10_address address;
    if (target->address.data == NULL) {
        link->node = NODE_ANONYMOUS;
    } else if (!parse_target(target->address, &address)) {
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "the target '%.*s' is not /queues/NAME, /exchanges/NAME or "
                         "/exchanges/NAME/KEY, with each part percent-encoded",
                         BYTES_ARG(target->address));
    } else {
        link->node = address.is_queue ? NODE_QUEUE : NODE_EXCHANGE;
        link->resource = bytes_copy(amqp10_name_bytes(&address.name));
        link->key = bytes_copy(address.is_queue ? link->resource : amqp10_name_bytes(&address.key));
        if (writable_exchange(link->session, exchange_name(link), fault) == NULL ||
            (address.is_queue && !check_queue(link->session, link->resource, fault)))
            return false;
    }
    link_answer(link, attach, target, (struct bytes){0});
    return true;
}

bool publishing_recheck(struct link *link, struct fault *fault) {
    link->publishing.generation = 0;
    return access_check(&link->session->access, ACCESS_WRITE, RESOURCE_EXCHANGE,
                        exchange_name(link), &fault->error) ||
           fault_classify(fault);
}

static void forget_arrived(struct link *link) {
    client_drop_unrouted(client_of_session(link->session), link->publishing.arrived.len);
    buffer_free(&link->publishing.arrived);
    link->publishing.is_arriving = false;
}

void publishing_stop(struct link *link) {
    if (link->is_answered && link->node != NODE_NONE && link->node != NODE_MANAGEMENT)
        client_of_session(link->session)->tally->publishers--;
    forget_arrived(link);
    confirm_forget_link(link);
}

void publishing_relieved(void *context) {
    struct amqp_session *session = context;
    session->container->congested_sessions -= session->is_congested;
    session->is_congested = false;
    container_throttle(session->container);
}

/* A delivery whose transfers have all come. */
struct delivery {
    uint32_t id;
    bool is_settled;
    struct bytes encoded;
    struct amqp10_sections sections;
    struct message message;
    struct amqp10_address to;
};

static struct exchange *exchange_of_link(struct link *link, struct fault *fault) {
    struct amqp_session *session = link->session;
    struct publishing *publishing = &link->publishing;
    if (publishing->generation == session->access.catalog->generation)
        return publishing->exchange;
    struct exchange *exchange = writable_exchange(session, exchange_name(link), fault);
    if (exchange != NULL && link->node == NODE_QUEUE &&
        !bytes_starts_with(link->resource, BYTES(DIRECT_REPLY_QUEUE)) &&
        !check_queue(session, link->resource, fault)) {
        fault->condition = CONDITION_DELETED;
        return NULL;
    }
    publishing->exchange = exchange;
    publishing->generation = exchange == NULL ? 0 : session->access.catalog->generation;
    return exchange;
}

static struct exchange *exchange_of_message(struct link *link, struct delivery *delivery,
                                            struct fault *fault) {
    struct amqp10_value to = amqp10_property(&delivery->sections, AMQP10_TO);
    if (!amqp10_is_text(to.type)) {
        fault_set(fault, FAULT_DELIVERY, CONDITION_PRECONDITION,
                  "anonymous terminus requires 'to' address to be set");
        return NULL;
    }
    if (!parse_target(to.data, &delivery->to)) {
        fault_set(fault, FAULT_DELIVERY, CONDITION_PRECONDITION, "bad 'to' address string: %.*s",
                  BYTES_ARG(to.data));
        return NULL;
    }
    struct bytes name = amqp10_name_bytes(&delivery->to.name);
    bool is_queue = delivery->to.is_queue;
    delivery->message.routing_key = is_queue ? name : amqp10_name_bytes(&delivery->to.key);
    struct exchange *exchange =
        writable_exchange(link->session, is_queue ? BYTES("") : name, fault);
    if (exchange == NULL && fault->error.code == REPLY_NOT_FOUND)
        fault->scope = FAULT_DELIVERY;
    return exchange;
}

static bool check_cc(const struct link *link, const struct amqp10_sections *sections,
                     struct fault *fault) {
    if (sections->annotations.len == 0)
        return true;
    struct amqp10_value annotations = amqp10_decode(sections->annotations), key;
    struct amqp10_value keys = amqp10_find(&annotations, BYTES("x-cc"));
    bool ok = keys.type == AMQP10_NULL || keys.type == AMQP10_LIST;
    for (struct amqp10_items items = amqp10_items_of(&keys); ok && amqp10_next(&items, &key);)
        ok = key.type == AMQP10_STRING;
    return ok || fault_set(fault, link->node == NODE_ANONYMOUS ? FAULT_DELIVERY : FAULT_LINK,
                           CONDITION_INVALID_FIELD,
                           "bad value for 'x-cc' message-annotation: expected a list of strings");
}

static bool check_user_id(struct amqp_session *session, const struct amqp10_sections *sections,
                          struct fault *fault) {
    if (sections->properties.len == 0)
        return true;
    struct amqp10_value user = amqp10_property(sections, AMQP10_USER_ID);
    if (user.type == AMQP10_NULL || (user.type == AMQP10_BINARY && user.data.len == 0) ||
        access_check_user_id(&session->access, user.data, &fault->error))
        return true;
    fault->scope = FAULT_LINK;
    fault->condition = CONDITION_UNAUTHORIZED;
    return false;
}

static void route(struct link *link, struct exchange *exchange, const struct delivery *delivery) {
    struct amqp_session *session = link->session;
    client_count_size(client_of_session(session), delivery->encoded.len);
    struct publish publish = {.message = &delivery->message,
                              .number =
                                  delivery->is_settled ? 0 : confirm_expect(link, delivery->id),
                              .mandatory = !delivery->is_settled};
    if (!session_publish(session->broker, exchange, &publish) && !delivery->is_settled)
        confirm_as_released(session);
    if (!session->is_congested && session_is_congested(session->broker)) {
        session->is_congested = true;
        session->container->congested_sessions++;
        container_throttle(session->container);
    }
}

static bool publish(struct link *link, struct delivery *delivery, struct fault *fault) {
    struct amqp_session *session = link->session;
    struct message *message = &delivery->message;
    *message = (struct message){.routing_key = link->key};
    if (!amqp10_admit(delivery->encoded, message, &delivery->sections, &fault->error)) {
        fault_classify(fault);
        fault->scope = FAULT_DELIVERY;
        return false;
    }
    struct exchange *exchange = link->node == NODE_ANONYMOUS
                                    ? exchange_of_message(link, delivery, fault)
                                    : exchange_of_link(link, fault);
    if (exchange == NULL && fault->scope == FAULT_LINK && !delivery->is_settled)
        confirm_now(link, delivery->id, AMQP10_STATE_RELEASED);
    if (exchange == NULL || !check_cc(link, &delivery->sections, fault) ||
        !check_user_id(session, &delivery->sections, fault))
        return false;
    message->exchange = exchange->name;
    amqp10_set_headers(message, &delivery->sections, &session->headers);
    bool ok = access_check_publish(&session->access, exchange, message, &fault->error) ||
              fault_classify(fault);
    if (ok)
        route(link, exchange, delivery);
    if (session->headers.capacity > FRAME_MAX_LOWEST)
        buffer_free(&session->headers);
    return ok;
}

static bool serve_delivery(struct link *link, struct delivery *delivery, struct fault *fault) {
    if (link->mode != SENDER_MIXED && delivery->is_settled != (link->mode == SENDER_SETTLED))
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "the link's snd-settle-mode is %s, and the transfer is not",
                         delivery->is_settled ? "unsettled" : "settled");
    if (link->node == NODE_MANAGEMENT) {
        bool ok = management_request(link, delivery->encoded, fault);
        if (ok && !delivery->is_settled)
            confirm_now(link, delivery->id, AMQP10_STATE_ACCEPTED);
        return ok;
    }
    if (publish(link, delivery, fault))
        return true;
    if (fault->scope != FAULT_DELIVERY || delivery->is_settled)
        return false;
    confirm_as_rejected(link, delivery->id, fault);
    return true;
}

static bool check_transfer(const struct link *link, const struct amqp10_transfer *transfer,
                           size_t size, struct fault *fault) {
    const struct publishing *publishing = &link->publishing;
    uint64_t limit = client_of_session(link->session)->server->options.max_message_size;
    if (link->is_consuming)
        return fault_set(fault, FAULT_LINK, CONDITION_ILLEGAL_STATE, "a receiver sent a transfer");
    if (link->credit == 0)
        return fault_set(fault, FAULT_LINK, "amqp:link:transfer-limit-exceeded",
                         "a transfer came without link credit");
    if (publishing->is_arriving
            ? amqp10_or(transfer->delivery_id, publishing->delivery_id) != publishing->delivery_id
            : !transfer->delivery_id.is_set)
        return fault_set(fault, FAULT_LINK, CONDITION_INVALID_FIELD,
                         "a delivery needs a delivery-id, and the same in all its transfers");
    if (amqp10_or(transfer->message_format, 0) != 0)
        return fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED,
                         "message-format %u not supported", transfer->message_format.value);
    if (amqp10_or(transfer->receiver_mode, RECEIVER_FIRST) != RECEIVER_FIRST && !transfer->settled)
        return fault_set(fault, FAULT_LINK, CONDITION_NOT_IMPLEMENTED,
                         "rcv-settle-mode second not supported");
    if (publishing->arrived.len + size > limit)
        return fault_set(fault, FAULT_LINK, CONDITION_TOO_LARGE,
                         "message size (%zu bytes) > maximum message size (%" PRIu64 " bytes)",
                         publishing->arrived.len + size, limit);
    return true;
}

static bool gather(struct link *link, const struct arrived_frame *frame, struct fault *fault) {
    const struct amqp10_transfer *transfer = &frame->performative.transfer;
    struct publishing *publishing = &link->publishing;
    if (!client_add_unrouted(client_of_session(link->session), frame->payload.len, &fault->error)) {
        fault->scope = FAULT_LINK;
        fault->condition = CONDITION_LIMIT;
        return false;
    }
    write_bytes(&publishing->arrived, frame->payload);
    publishing->is_settled =
        transfer->settled || (publishing->is_arriving && publishing->is_settled);
    publishing->delivery_id = amqp10_or(transfer->delivery_id, publishing->delivery_id);
    publishing->is_arriving = true;
    return true;
}

static bool finish_gathered(struct link *link, size_t last_size, struct fault *fault) {
    struct publishing *publishing = &link->publishing;
    struct delivery delivery = {.id = publishing->delivery_id,
                                .is_settled = publishing->is_settled,
                                .encoded = buffer_bytes(&publishing->arrived)};
    bool ok = serve_delivery(link, &delivery, fault);
    if (ok) {
        forget_arrived(link);
    } else if (fault->scope == FAULT_UNDECIDED) { /* the last transfer comes again */
        publishing->arrived.len -= last_size;
        client_drop_unrouted(client_of_session(link->session), last_size);
    }
    return ok;
}

bool publishing_receive_transfer(struct link *link, const struct arrived_frame *frame,
                                 struct fault *fault) {
    const struct amqp10_transfer *transfer = &frame->performative.transfer;
    if (!check_transfer(link, transfer, transfer->aborted ? 0 : frame->payload.len, fault))
        return false;
    if (transfer->aborted) {
        forget_arrived(link);
    } else if (transfer->more) {
        return gather(link, frame, fault);
    } else if (link->publishing.is_arriving) {
        if (!gather(link, frame, fault) || !finish_gathered(link, frame->payload.len, fault))
            return false;
    } else {
        struct delivery delivery; /* not zeroed, since it is large */
        delivery.id = transfer->delivery_id.value;
        delivery.is_settled = transfer->settled;
        delivery.encoded = frame->payload;
        if (!serve_delivery(link, &delivery, fault))
            return false;
    }
    link->credit--;
    link->delivery_count++;
    confirm_renew_credit(link);
    return true;
}
