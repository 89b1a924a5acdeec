/* SEND. Its headers are kept as AMQP 0-9-1 properties, which hold all that they can say. */
#include "codec/amqp091/table.h"
#include "message/admission.h"
#include "message/format.h"
#include "protocol/stomp/connection.h"

void stomp_publish(struct stomp *stomp, struct exchange *exchange, const struct message *message,
                   struct bytes receipt, bool is_vouched_for) {
    bool is_numbered = is_vouched_for || receipt.data != NULL;
    session_publish(
        stomp->session, exchange,
        &(struct publish){.message = message,
                          .number = is_numbered ? stomp_number_publish(stomp, receipt) : 0});
    if (!stomp->is_congested && session_is_congested(stomp->session)) {
        stomp->is_congested = true;
        stomp_throttle(stomp);
    }
}

void stomp_relieved(void *context) {
    struct stomp *stomp = context;
    stomp->is_congested = false;
    stomp_throttle(stomp);
    stomp_advance_commit(stomp, 0);
}

/* These concern the frame, and are no part of the message. */
static bool is_frame_header(struct bytes name) {
    return bytes_is(name, "destination") || bytes_is(name, "content-length") ||
           bytes_is(name, "receipt") || bytes_is(name, "transaction");
}

static bool read_numeric(struct stomp_call *call, enum view_field field,
                         struct message_view *view) {
    uint64_t number = DELIVERY_MODE_PERSISTENT;
    if (field == VIEW_DELIVERY_MODE && !stomp_flag(call->frame, "persistent", false))
        return true;
    if ((field == VIEW_PRIORITY && !stomp_read_number(call, "priority", UINT8_MAX, &number)) ||
        (field == VIEW_TIMESTAMP && !stomp_read_number(call, "timestamp", UINT64_MAX, &number)))
        return false;
    view_set_number(view, field, number);
    return true;
}

static bool read_header(struct stomp_call *call, struct stomp_header header,
                        struct message_view *view) {
    enum view_field field = stomp_field_of(header.name);
    if (field != VIEW_FIELDS && !view_field_is_text(field))
        return read_numeric(call, field, view);
    if (header.name.len > UINT8_MAX || (field != VIEW_FIELDS && header.value.len > UINT8_MAX)) {
        stomp_refuse(call, "Invalid header", "The %s '%.*s' is longer than 255 bytes",
                     field != VIEW_FIELDS ? "value of" : "name", BYTES_ARG(header.name));
        return false;
    }
    if (field != VIEW_FIELDS) {
        view_set_bytes(view, field, header.value);
    } else {
        table_put_name(&view->decoded, header.name);
        table_put_string(&view->decoded, NULL, header.value);
    }
    return true;
}

static bool read_headers(struct stomp_call *call, struct message_view *view) {
    const struct stomp_frame *frame = call->frame;
    for (size_t i = 0; i < frame->header_count; i++)
        if (!is_frame_header(frame->headers[i].name) && !read_header(call, frame->headers[i], view))
            return false;
    view_set_bytes(view, VIEW_HEADERS, buffer_bytes(&view->decoded));
    view->body = frame->body;
    return true;
}

/* Replaces a reply-to that stands for a queue of this connection with that queue's name. */
static enum stomp_outcome resolve_reply_to(struct stomp_call *call, struct message_view *view) {
    struct bytes reply_to = view_bytes(view, VIEW_REPLY_TO);
    struct destination destination;
    enum stomp_outcome outcome = STOMP_DONE;
    if (reply_to.len == 0)
        return STOMP_DONE;
    if (bytes_is(reply_to, DIRECT_REPLY_QUEUE)) {
        reply_to = session_reply_address(call->stomp->session);
        if (reply_to.len == 0) {
            error_set(&call->error, REPLY_PRECONDITION_FAILED,
                      "fast reply consumer does not exist");
            return STOMP_REFUSED;
        }
    } else if (destination_parse(reply_to, &destination) == DESTINATION_VALID &&
               destination.kind == DESTINATION_TEMP_QUEUE) {
        outcome = stomp_open_temp_queue(call, &destination, &reply_to);
    }
    view_set_bytes(view, VIEW_REPLY_TO, reply_to);
    return outcome;
}

static struct exchange *writable_exchange(struct stomp *stomp, struct bytes name,
                                          struct error *err) {
    uint64_t generation = stomp->access.catalog->generation;
    if (stomp->exchange != NULL && stomp->exchange_generation == generation &&
        bytes_equal(stomp->exchange->name, name))
        return stomp->exchange;
    stomp->exchange_generation = generation;
    stomp->exchange = access_writable_exchange(&stomp->access, stomp->client.vhost, name,
                                               REPLY_ACCESS_REFUSED, err);
    return stomp->exchange;
}

/* The exchange, if the message may be published to it. */
static struct exchange *admit(struct stomp *stomp, struct message *message, struct buffer *scratch,
                              struct error *err) {
    uint64_t limit = stomp->client.server->options.max_message_size;
    if (message->body.len > limit) {
        error_set(err, REPLY_PRECONDITION_FAILED,
                  "message size %zu is larger than configured max size %ju", message->body.len,
                  (uintmax_t)limit);
        return NULL;
    }
    struct properties properties;
    properties_scan(message->properties, &properties);
    struct exchange *exchange = writable_exchange(stomp, message->exchange, err);
    bool ok = exchange != NULL &&
              (!(properties.present & PROPERTY_USER_ID) ||
               access_check_user_id(&stomp->access, properties.user_id, err)) &&
              message_admit(message, &properties, (struct bytes){0}, scratch, err) &&
              access_check_publish(&stomp->access, exchange, message, err);
    return ok ? exchange : NULL;
}

static enum stomp_outcome send_view(struct stomp_call *call, const struct destination *destination,
                                    const struct message_view *view) {
    struct stomp *stomp = call->stomp;
    struct message message = {.exchange = stomp_exchange_of(stomp, destination),
                              .routing_key = destination->key};
    struct buffer properties = {0}, scratch = {0};
    message_compose(&message, &message_formats, FORMAT_AMQP091, view, &properties);
    struct exchange *exchange = admit(stomp, &message, &scratch, &call->error);
    enum stomp_outcome outcome = exchange != NULL ? STOMP_DONE : STOMP_REFUSED;
    if (exchange != NULL && stomp_header(call->frame, "transaction").data != NULL)
        outcome = stomp_defer_send(call, &message);
    else if (exchange != NULL)
        stomp_publish(stomp, exchange, &message, call->receipt, message.persistent);
    buffer_free(&properties);
    buffer_free(&scratch);
    if (outcome != STOMP_DONE)
        return outcome;
    call->receipt = (struct bytes){0};
    client_count_size(&stomp->client, message.body.len);
    stomp->client.tally->publishers += !stomp->has_published;
    stomp->has_published = true;
    return STOMP_DONE;
}

enum stomp_outcome stomp_serve_send(struct stomp_call *call) {
    struct destination destination;
    if (stomp_header(call->frame, "message-id").data != NULL)
        return stomp_refuse(call, "Invalid header", "'message-id' is not allowed on 'SEND'.\n");
    if (!stomp_read_destination(call, &destination))
        return STOMP_REFUSED;
    if (!client_may_publish(&call->stomp->client))
        return STOMP_WAITING;
    struct message_view view = {0};
    enum stomp_outcome outcome = read_headers(call, &view) ? STOMP_DONE : STOMP_REFUSED;
    if (outcome == STOMP_DONE && destination.kind == DESTINATION_QUEUE)
        outcome = stomp_declare_named(call, destination.key);
    if (outcome == STOMP_DONE)
        outcome = resolve_reply_to(call, &view);
    if (outcome == STOMP_DONE)
        outcome = send_view(call, &destination, &view);
    view_free(&view);
    return outcome;
}
