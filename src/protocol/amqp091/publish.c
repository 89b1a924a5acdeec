/* basic.publish, from its frames to the session, and publisher confirms.
 *
 * A small message usually arrives in one read, and is routed from where it lies. Any other is
 * gathered as a record, which a large one's queues then share without another copy. */
#include "codec/amqp091/table.h"
#include "message/admission.h"
#include "protocol/amqp091/channel.h"

#include <inttypes.h>

/* The payloads of a message that came as one method, one header and at most one body frame. */
struct whole_publish {
    struct bytes method;
    struct content_header header;
    struct bytes body;
};

struct arrival {
    struct basic_publish publish; /* points into `names` */
    struct buffer record;         /* empty until the header has come */
    uint64_t body_left;
    uint8_t names[];
};

static struct exchange *writable_exchange(struct channel *channel, struct bytes name,
                                          struct error *err) {
    struct channel_settings *settings = &channel->settings;
    struct connection *connection = channel->connection;
    uint64_t generation = channel->access.catalog->generation;
    if (settings->exchange_generation == generation && bytes_equal(settings->exchange->name, name))
        return settings->exchange;

    struct exchange *exchange = access_writable_exchange(&channel->access, connection->client.vhost,
                                                         name, REPLY_ACCESS_REFUSED, err);
    if (exchange == NULL)
        return NULL;
    connection->client.tally->publishers += !settings->has_published;
    settings->has_published = true;
    settings->exchange = exchange;
    settings->exchange_generation = generation;
    return exchange;
}

/* Checks what a content header says, and makes of it a message that lacks only its body's data. */
static bool admit(struct channel *channel, const struct basic_publish *publish,
                  const struct content_header *header, struct message *message,
                  struct buffer *scratch, struct error *err) {
    struct connection *connection = channel->connection;
    uint64_t limit = connection->client.server->options.max_message_size;
    if (publish->immediate)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "immediate=true");
    if (header->body_size > limit)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "message size %" PRIu64 " is larger than configured max size %" PRIu64,
                         header->body_size, limit);

    struct properties properties;
    if (!properties_admit(header->properties, &properties, err))
        return false;
    if ((properties.present & PROPERTY_USER_ID) &&
        !access_check_user_id(&channel->access, properties.user_id, err))
        return false;
    struct bytes reply_address = {0};
    if (bytes_is(properties.reply_to, DIRECT_REPLY_QUEUE)) {
        reply_address = session_reply_address(channel->session);
        if (reply_address.len == 0)
            return error_set(err, REPLY_PRECONDITION_FAILED, "fast reply consumer does not exist");
    }
    message->exchange = publish->exchange;
    message->routing_key = publish->routing_key;
    message->properties = header->properties;
    message->body.len = header->body_size;
    return message_admit(message, &properties, reply_address, scratch, err);
}

void publish_route(struct channel *channel, struct exchange *exchange,
                   const struct message *message, bool mandatory) {
    struct channel_settings *settings = &channel->settings;
    bool is_routed = false;
    if (exchange != NULL) {
        uint64_t number = settings->mode == PUBLISH_PLAIN ? 0 : ++settings->last_published;
        is_routed = session_publish(channel->session, exchange,
                                    &(struct publish){message, number, mandatory});
    }
    if (!is_routed && mandatory)
        deliver_return(channel, message);
    /* A return has no number, so a client can only pair it with the confirm that follows it. */
    if (!is_routed && settings->mode == PUBLISH_CONFIRMED)
        session_flush_confirms(channel->session);
    if (!settings->is_congested && session_is_congested(channel->session)) {
        settings->is_congested = true;
        channel->connection->congested_channels++;
        connection_throttle(channel->connection);
    }
}

void publish_relieved(void *context) {
    struct channel *channel = context;
    channel->connection->congested_channels -= channel->settings.is_congested;
    channel->settings.is_congested = false;
    channel_wake(channel);
    connection_throttle(channel->connection);
}

static struct exchange *permitted_exchange(struct channel *channel, const struct message *message,
                                           struct error *err) {
    struct exchange *exchange = writable_exchange(channel, message->exchange, err);
    return exchange != NULL && access_check_publish(&channel->access, exchange, message, err)
               ? exchange
               : NULL;
}

static inline bool accept_message(struct channel *channel, struct exchange *exchange,
                                  const struct message *message, bool mandatory,
                                  struct error *err) {
    client_count_size(&channel->connection->client, message->body.len);
    if (channel->settings.mode == PUBLISH_TRANSACTED)
        return transaction_add(&channel->transaction, message, mandatory, err);
    publish_route(channel, exchange, message, mandatory);
    return true;
}

static inline bool take_frame_of(const struct channel *channel, enum frame_type type,
                                 struct bytes *input, struct bytes *payload) {
    struct frame frame;
    enum frame_status status =
        frame_next(input, connection_max_payload(channel->connection), &frame);
    *payload = frame.payload;
    return status == FRAME_COMPLETE && frame.type == type && frame.channel == channel->number;
}

/* Leaves anything unusual, and every fault, to publish_continue. */
static inline bool take_whole_content(const struct channel *channel, struct bytes *input,
                                      struct whole_publish *out) {
    struct bytes rest = *input;
    struct bytes payload;
    if (!take_frame_of(channel, FRAME_HEADER, &rest, &payload) ||
        !content_header_decode(payload, &out->header) || out->header.class_id != CLASS_BASIC)
        return false;
    out->body = (struct bytes){0};
    if (out->header.body_size > 0 && !take_frame_of(channel, FRAME_BODY, &rest, &out->body))
        return false;
    if (out->body.len != out->header.body_size)
        return false;
    *input = rest;
    return true;
}

static struct arrival *arrival_new(const struct basic_publish *publish) {
    struct arrival *arrival =
        memory_alloc(sizeof *arrival + publish->exchange.len + publish->routing_key.len);
    *arrival = (struct arrival){.publish = *publish};
    uint8_t *key = bytes_put(arrival->names, publish->exchange);
    bytes_put(key, publish->routing_key);
    arrival->publish.exchange.data = arrival->names;
    arrival->publish.routing_key.data = key;
    return arrival;
}

/* Takes the next message, if it is whole and has the same method and properties as `first`. */
static bool take_repeat(const struct channel *channel, const struct whole_publish *first,
                        struct bytes *input, struct bytes *body) {
    struct bytes rest = *input;
    struct whole_publish next;
    if (!take_frame_of(channel, FRAME_METHOD, &rest, &next.method) ||
        !bytes_equal(next.method, first->method) || !take_whole_content(channel, &rest, &next) ||
        !bytes_equal(next.header.properties, first->header.properties) ||
        next.body.len > channel->connection->client.server->options.max_message_size)
        return false;
    *input = rest;
    *body = next.body;
    return true;
}

/* A busy publisher mostly sends messages that differ only in their bodies. Those that lie together
 * in the input are decoded and checked once. */
static bool publish_run(struct channel *channel, const struct basic_publish *publish,
                        const struct whole_publish *first, struct bytes *rest, struct error *err) {
    struct message message = {.body = first->body};
    struct buffer scratch = {0};
    struct exchange *exchange = admit(channel, publish, &first->header, &message, &scratch, err)
                                    ? permitted_exchange(channel, &message, err)
                                    : NULL;
    bool ok = exchange != NULL;
    for (bool has_more = ok; has_more;) {
        ok = accept_message(channel, exchange, &message, publish->mandatory, err);
        has_more = ok && !channel->connection->client.is_paused &&
                   take_repeat(channel, first, rest, &message.body);
    }
    buffer_free(&scratch);
    return ok;
}

bool publish_begin(struct channel *channel, struct bytes method,
                   const struct basic_publish *publish, struct bytes *rest, struct error *err) {
    struct whole_publish whole = {.method = method};
    struct bytes before = *rest;
    if (take_whole_content(channel, rest, &whole)) {
        bool ok = publish_run(channel, publish, &whole, rest, err);
        if (!ok && err->code == REPLY_UNDECIDED)
            *rest = before;
        return ok;
    }
    channel->arrival = arrival_new(publish);
    channel->connection->bodies_arriving++;
    return true;
}

void publish_abandon(struct channel *channel) {
    if (channel->arrival == NULL)
        return;
    buffer_free(&channel->arrival->record);
    free(channel->arrival);
    channel->arrival = NULL;
    channel->connection->bodies_arriving--;
}

static void start_record(struct channel *channel, const struct message *message) {
    struct arrival *arrival = channel->arrival;
    size_t size = message_record_size(message);
    size_t prefix_size = size - message->body.len;
    /* Only one body at a time is allocated at its announced size. Others grow as they arrive. */
    buffer_reserve(&arrival->record,
                   channel->connection->bodies_arriving == 1 ? size : prefix_size);
    message_store_prefix(buffer_extend(&arrival->record, prefix_size), message);
    arrival->body_left = message->body.len;
    alarms_count_published(channel->connection->client.server->options.alarms,
                           arrival->record.capacity);
}

static bool take_header(struct channel *channel, const struct frame *frame, struct error *err) {
    struct content_header header;
    if (frame->type != FRAME_HEADER)
        return error_set(
            err, REPLY_UNEXPECTED_FRAME,
            "expected content header for class 60, got non content header frame instead");
    if (!content_header_decode(frame->payload, &header))
        return error_set(err, REPLY_FRAME_ERROR, "content header of %zu octets is too short",
                         frame->payload.len);
    if (header.class_id != CLASS_BASIC)
        return error_set(err, REPLY_UNEXPECTED_FRAME,
                         "expected content header for class 60, got one for class %u instead",
                         header.class_id);
    struct message message = {0};
    struct buffer scratch = {0};
    bool ok = admit(channel, &channel->arrival->publish, &header, &message, &scratch, err);
    if (ok)
        start_record(channel, &message);
    buffer_free(&scratch);
    return ok;
}

static bool take_body(struct arrival *arrival, const struct frame *frame, struct error *err) {
    if (frame->type != FRAME_BODY)
        return error_set(err, REPLY_UNEXPECTED_FRAME,
                         "expected content body, got non content body frame instead");
    if (frame->payload.len > arrival->body_left)
        return error_set(err, REPLY_UNEXPECTED_FRAME,
                         "content body frame exceeds remaining content size");
    write_bytes(&arrival->record, frame->payload);
    arrival->body_left -= frame->payload.len;
    return true;
}

/* Puts the arrival back as it was before its last frame, which will be served again. */
static void undo_last_frame(struct arrival *arrival, struct bytes record,
                            const struct frame *last) {
    if (last->type != FRAME_BODY)
        return;
    write_bytes(&arrival->record, (struct bytes){record.data, record.len - last->payload.len});
    arrival->body_left = last->payload.len;
}

static bool publish_arrival(struct channel *channel, const struct frame *last, struct error *err) {
    bool mandatory = channel->arrival->publish.mandatory;
    struct slice record = buffer_take(&channel->arrival->record);

    struct message message = {.record = record.bytes.len >= LARGE_RECORD_BYTES ? record
                                                                               : (struct slice){0}};
    struct cursor cursor = cursor_over(record.bytes);
    read_message(&cursor, &message);
    message_rescan(&message);
    struct exchange *exchange = permitted_exchange(channel, &message, err);
    if (exchange == NULL && err->code == REPLY_UNDECIDED)
        undo_last_frame(channel->arrival, record.bytes, last);
    else
        publish_abandon(channel);
    bool ok = exchange != NULL && accept_message(channel, exchange, &message, mandatory, err);
    slice_release(&record);
    return ok;
}

bool publish_continue(struct channel *channel, const struct frame *frame, struct error *err) {
    struct arrival *arrival = channel->arrival;
    bool ok = arrival->record.len == 0 ? take_header(channel, frame, err)
                                       : take_body(arrival, frame, err);
    return ok && (arrival->body_left > 0 || publish_arrival(channel, frame, err));
}

bool serve_confirm_select(struct call *call) {
    struct channel_settings *settings = &call->channel->settings;
    if (settings->mode == PUBLISH_TRANSACTED)
        return error_set(&call->error, REPLY_PRECONDITION_FAILED,
                         "cannot switch from tx to confirm mode");
    settings->mode = PUBLISH_CONFIRMED;
    return true;
}

bool publish_owes_answer(const struct channel *channel) {
    return channel->settings.mode != PUBLISH_PLAIN && !channel->connection->client.is_cut_off &&
           (channel_is_busy(channel) || session_facts(channel->session).unconfirmed > 0 ||
            socket_backlog(channel->connection->client.socket) > 0);
}

void publish_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct channel *channel = context;
    if (channel->settings.mode == PUBLISH_TRANSACTED) {
        channel->transaction.was_refused |= !stored;
        channel_wake(channel);
        return;
    }
    channel_send(channel, &(struct method){.id = stored ? METHOD_BASIC_ACK : METHOD_BASIC_NACK,
                                           .delivery_tag = number,
                                           .multiple = multiple});
}
