/* Writes messages to a client's socket as frames: deliveries, the answers to gets, and returns. */
#include "base/numbers.h"
#include "message/format.h"
#include "protocol/amqp091/channel.h"

/* From this size on, a body is sent from where it lies in its queue's batch. */
static const size_t SMALLEST_UNCOPIED_BODY = 16 * KIB;
/* The same for a message that has its block to itself, so that sending it keeps nothing else in
 * memory. A fan-out to many queues is then not copied once for each. */
static const size_t SMALLEST_UNCOPIED_LONE_BODY = 2 * KIB;

/* Of basic.deliver: its id, three lengths, the delivery tag and `redelivered`. */
enum { DELIVER_FIXED_SIZE = 4 + 3 + 8 + 1 };

static size_t smallest_uncopied(const struct block *block, size_t len) {
    return block != NULL && len > block->capacity / 2 ? SMALLEST_UNCOPIED_LONE_BODY
                                                      : SMALLEST_UNCOPIED_BODY;
}

/* `block` holds the body, or is NULL if none does. */
static void send_content(struct channel *channel, const struct message *message,
                         struct block *block) {
    struct socket *socket = channel->connection->client.socket;
    uint32_t frame_max = channel->connection->frame_max;
    if (block == NULL || message->body.len < smallest_uncopied(block, message->body.len)) {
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

/* Holds what a message that is not sent as it was stored becomes. Starts as {0}. */
struct rendering {
    struct buffer annotations;
    struct conversion conversion;
};

static void rendering_free(struct rendering *rendering) {
    buffer_free(&rendering->annotations);
    conversion_free(&rendering->conversion);
}

/* Reads the message at `position` in the run, as a client is to get it. Returns the block that
 * holds its body, or NULL. */
__attribute__((always_inline)) static inline struct block *
render_next(struct cursor *records, const struct delivery_run *run, uint32_t position,
            struct message *message, struct rendering *rendering) {
    read_message(records, message);
    delivery_run_annotate(run, position, message, &rendering->annotations);
    if (!message_needs_conversion(message, FORMAT_AMQP091))
        return run->records.block;
    const uint8_t *stored_body = message->body.data;
    message_convert(message, &message_formats, FORMAT_AMQP091, &rendering->conversion);
    return message->body.data == stored_body ? run->records.block : NULL;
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
    const size_t largest_small = min_u64(
        connection->frame_max - FRAME_OVERHEAD,
        smallest_uncopied(run->records.block, run->count == 1 ? run->records.bytes.len : 0) - 1);
    struct buffer *out = socket_output(connection->client.socket);
    struct rendering rendering = {0};
    struct cursor records = cursor_over(run->records.bytes);
    for (uint32_t i = 0; i < run->count; i++) {
        struct message message;
        struct block *block = render_next(&records, run, i, &message, &rendering);
        put_deliver(out, number, consumer_tag, run->first_tag + i, run->redelivered, &message);
        if (message.body.len > 0 && message.body.len <= largest_small) {
            put_small_content(out, number, &message);
        } else {
            send_content(channel, &message, block);
            out = socket_output(connection->client.socket);
        }
    }
    rendering_free(&rendering);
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
    struct rendering rendering = {0};
    struct cursor record = cursor_over(run->records.bytes);
    struct block *block = render_next(&record, run, 0, &message, &rendering);
    struct method get_ok = {.id = METHOD_BASIC_GET_OK,
                            .delivery_tag = run->first_tag,
                            .redelivered = run->redelivered,
                            .message_count = (uint32_t)min_u64(messages_left, UINT32_MAX)};
    send_as_reply(channel, &get_ok, &message, block);
    rendering_free(&rendering);
}

void deliver_return(struct channel *channel, const struct message *message) {
    struct method returned = {.id = METHOD_BASIC_RETURN,
                              .reply_code = REPLY_NO_ROUTE,
                              .reply_text = bytes_of(reply_code_name(REPLY_NO_ROUTE))};
    send_as_reply(channel, &returned, message, message->record.block);
}
