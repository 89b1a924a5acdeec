/* Writes messages to a client's socket as frames: deliveries, the answers to gets, and returns. */
#include "base/numbers.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "protocol/amqp091/channel.h"

/* From this size on, a body is sent from where it lies in its queue's batch. */
static const size_t SMALLEST_UNCOPIED_BODY = 16 * KIB;

/* Of basic.deliver: its id, three lengths, the delivery tag and `redelivered`. */
enum { DELIVER_FIXED_SIZE = 4 + 3 + 8 + 1 };

/* `block` holds the body, or is NULL if none does. */
static void send_content(struct channel *channel, const struct message *message,
                         struct block *block) {
    struct socket *socket = channel->connection->client.socket;
    uint32_t frame_max = channel->connection->frame_max;
    if (block == NULL || message->body.len < SMALLEST_UNCOPIED_BODY) {
        content_put(socket_output(socket), channel->number, frame_max, message->properties,
                    message->body);
        return;
    }
    content_put_header(socket_output(socket), channel->number, message->properties,
                       message->body.len);
    for (struct bytes rest = message->body; rest.len > 0;) {
        struct bytes part = {rest.data, min_u64(rest.len, frame_max - FRAME_OVERHEAD)};
        frame_store_prefix(buffer_extend(socket_output(socket), FRAME_PREFIX_SIZE), FRAME_BODY,
                           channel->number, part.len);
        socket_send_slice(socket, (struct slice){block, part});
        write_u8(socket_output(socket), FRAME_END);
        rest = bytes_skip(rest, part.len);
    }
}

static bool adds_headers(const struct delivery_run *run) {
    return run->from_stream || run->acquired_count > 0 || run->delivery_count > 0;
}

/* Gives the message at `position` in the run new properties, which lie in `scratch`. */
static void add_headers(struct message *message, const struct delivery_run *run, uint32_t position,
                        struct buffer *scratch) {
    struct buffer headers = {0};
    if (run->from_stream)
        table_put_i64(&headers, "x-stream-offset", (int64_t)(run->first_offset + position));
    if (run->acquired_count > 0)
        table_put_i64(&headers, "x-acquired-count", run->acquired_count);
    if (run->delivery_count > 0)
        table_put_i64(&headers, "x-delivery-count", run->delivery_count);
    scratch->len = 0;
    properties_rewrite(scratch, message->properties,
                       &(struct properties_edit){.set_headers = buffer_bytes(&headers)});
    message->properties = buffer_bytes(scratch);
    buffer_free(&headers);
}

static inline uint8_t *store_short_string(uint8_t *at, struct bytes text) {
    return bytes_put(store_u8(at, (uint8_t)text.len), text);
}

static inline void put_deliver(struct buffer *out, uint16_t channel, struct bytes consumer_tag,
                               uint64_t tag, bool redelivered, const struct message *message) {
    size_t size =
        DELIVER_FIXED_SIZE + consumer_tag.len + message->exchange.len + message->routing_key.len;
    uint8_t *at = buffer_extend(out, FRAME_OVERHEAD + size);
    at = store_u32(frame_store_prefix(at, FRAME_METHOD, channel, size), METHOD_BASIC_DELIVER);
    at = store_short_string(at, consumer_tag);
    at = store_u8(store_u64(at, tag), redelivered);
    at = store_short_string(at, message->exchange);
    at = store_short_string(at, message->routing_key);
    store_u8(at, FRAME_END);
}

/* For a body that is not empty and fits in one frame. */
static inline void put_small_content(struct buffer *out, uint16_t channel,
                                     const struct message *message) {
    uint8_t *at = buffer_extend(out, 2 * FRAME_OVERHEAD + CONTENT_HEADER_FIXED_SIZE +
                                         message->properties.len + message->body.len);
    at = content_store_header(at, channel, message->properties, message->body.len);
    frame_store(at, FRAME_BODY, channel, message->body);
}

void deliver_run(void *context, struct bytes consumer_tag, const struct delivery_run *run) {
    struct channel *channel = context;
    struct connection *connection = channel->connection;
    const uint16_t number = channel->number;
    const size_t largest_small =
        min_u64(connection->frame_max - FRAME_OVERHEAD, SMALLEST_UNCOPIED_BODY - 1);
    struct buffer *out = socket_output(connection->client.socket);
    struct buffer scratch = {0};
    struct cursor records = cursor_over(run->records.bytes);
    for (uint32_t i = 0; i < run->count; i++) {
        struct message message;
        read_message(&records, &message);
        if (adds_headers(run))
            add_headers(&message, run, i, &scratch);
        put_deliver(out, number, consumer_tag, run->first_tag + i, run->redelivered, &message);
        if (message.body.len > 0 && message.body.len <= largest_small) {
            put_small_content(out, number, &message);
        } else {
            send_content(channel, &message, run->records.block);
            out = socket_output(connection->client.socket);
        }
    }
    buffer_free(&scratch);
    client_wrote(&connection->client, 0);
}

static void send_as_reply(struct channel *channel, struct method *method,
                          const struct message *message, struct block *block) {
    method->exchange = message->exchange;
    method->routing_key = message->routing_key;
    channel_send(channel, method);
    send_content(channel, message, block);
    client_wrote(&channel->connection->client, message->properties.len + message->body.len);
}

void deliver_got(struct channel *channel, const struct delivery_run *run, uint64_t messages_left) {
    struct message message;
    struct buffer scratch = {0};
    struct cursor record = cursor_over(run->records.bytes);
    read_message(&record, &message);
    if (adds_headers(run))
        add_headers(&message, run, 0, &scratch);
    struct method get_ok = {.id = METHOD_BASIC_GET_OK,
                            .delivery_tag = run->first_tag,
                            .redelivered = run->redelivered,
                            .message_count = (uint32_t)min_u64(messages_left, UINT32_MAX)};
    send_as_reply(channel, &get_ok, &message, run->records.block);
    buffer_free(&scratch);
}

void deliver_return(struct channel *channel, const struct message *message) {
    struct method returned = {.id = METHOD_BASIC_RETURN,
                              .reply_code = REPLY_NO_ROUTE,
                              .reply_text = bytes_of(reply_code_name(REPLY_NO_ROUTE))};
    send_as_reply(channel, &returned, message, message->record.block);
}
