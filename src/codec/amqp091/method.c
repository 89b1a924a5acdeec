#include "codec/amqp091/method.h"

#include "base/cursor.h"
#include "base/memory.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/table.h"

#include <assert.h>

/* A name is a short string that must be UTF-8. Unused arguments have no member. */
enum encoding {
    AS_BIT,
    AS_U8,
    AS_U16,
    AS_U32,
    AS_U64,
    AS_NAME,
    AS_SHORT_STRING,
    AS_LONG_STRING,
    AS_TABLE,
    AS_UNUSED_BITS,
    AS_UNUSED_STRING,
    AS_UNUSED_LONG_STRING,
};

/* ROUTED_BY and ROUTED_WITH are the exchange and key of a message, which may be any bytes. */
#define EACH_ARGUMENT(X)                                                                           \
    X(QUEUE, queue, NAME)                                                                          \
    X(EXCHANGE, exchange, NAME)                                                                    \
    X(ROUTING_KEY, routing_key, NAME)                                                              \
    X(CONSUMER_TAG, consumer_tag, NAME)                                                            \
    X(TYPE, type, NAME)                                                                            \
    X(DESTINATION, destination, NAME)                                                              \
    X(SOURCE, source, NAME)                                                                        \
    X(MECHANISM, mechanism, NAME)                                                                  \
    X(LOCALE, locale, NAME)                                                                        \
    X(VIRTUAL_HOST, virtual_host, NAME)                                                            \
    X(ROUTED_BY, exchange, SHORT_STRING)                                                           \
    X(ROUTED_WITH, routing_key, SHORT_STRING)                                                      \
    X(REASON, reason, SHORT_STRING)                                                                \
    X(REPLY_TEXT, reply_text, SHORT_STRING)                                                        \
    X(MECHANISMS, mechanisms, LONG_STRING)                                                         \
    X(LOCALES, locales, LONG_STRING)                                                               \
    X(RESPONSE, response, LONG_STRING)                                                             \
    X(ARGUMENTS, arguments, TABLE)                                                                 \
    X(PEER_PROPERTIES, peer_properties, TABLE)                                                     \
    X(VERSION_MAJOR, version_major, U8)                                                            \
    X(VERSION_MINOR, version_minor, U8)                                                            \
    X(CHANNEL_MAX, channel_max, U16)                                                               \
    X(HEARTBEAT, heartbeat, U16)                                                                   \
    X(TICKET, ticket, U16)                                                                         \
    X(REPLY_CODE, reply_code, U16)                                                                 \
    X(PREFETCH_COUNT, prefetch_count, U16)                                                         \
    X(FRAME_MAX, frame_max, U32)                                                                   \
    X(FAILED_METHOD, failed_method, U32)                                                           \
    X(PREFETCH_SIZE, prefetch_size, U32)                                                           \
    X(MESSAGE_COUNT, message_count, U32)                                                           \
    X(CONSUMER_COUNT, consumer_count, U32)                                                         \
    X(DELIVERY_TAG, delivery_tag, U64)                                                             \
    X(PASSIVE, passive, BIT)                                                                       \
    X(DURABLE, durable, BIT)                                                                       \
    X(EXCLUSIVE, exclusive, BIT)                                                                   \
    X(AUTO_DELETE, auto_delete, BIT)                                                               \
    X(INTERNAL, internal, BIT)                                                                     \
    X(NO_WAIT, no_wait, BIT)                                                                       \
    X(IF_UNUSED, if_unused, BIT)                                                                   \
    X(IF_EMPTY, if_empty, BIT)                                                                     \
    X(GLOBAL, global, BIT)                                                                         \
    X(NO_LOCAL, no_local, BIT)                                                                     \
    X(NO_ACK, no_ack, BIT)                                                                         \
    X(MANDATORY, mandatory, BIT)                                                                   \
    X(IMMEDIATE, immediate, BIT)                                                                   \
    X(REDELIVERED, redelivered, BIT)                                                               \
    X(MULTIPLE, multiple, BIT)                                                                     \
    X(REQUEUE, requeue, BIT)                                                                       \
    X(ACTIVE, active, BIT)

#define CONSTANT(constant, member, encoding) constant,
enum argument { END, UNUSED_BITS, UNUSED_STRING, UNUSED_LONG_STRING, EACH_ARGUMENT(CONSTANT) };

#define ROW(constant, member, encoding)                                                            \
    [constant] = {AS_##encoding, offsetof(struct method, member)},
static const struct {
    enum encoding encoding;
    size_t offset;
} arguments[] = {[UNUSED_BITS] = {.encoding = AS_UNUSED_BITS},
                 [UNUSED_STRING] = {.encoding = AS_UNUSED_STRING},
                 [UNUSED_LONG_STRING] = {.encoding = AS_UNUSED_LONG_STRING},
                 EACH_ARGUMENT(ROW)};

struct layout {
    enum method_id id;
    const char *name;
    uint8_t arguments[10]; /* of enum argument, up to an END */
};

/* In the order of their ids. */
static const struct layout layouts[] = {
    {METHOD_CONNECTION_START,
     "connection.start",
     {VERSION_MAJOR, VERSION_MINOR, PEER_PROPERTIES, MECHANISMS, LOCALES}},
    {METHOD_CONNECTION_START_OK,
     "connection.start_ok",
     {PEER_PROPERTIES, MECHANISM, RESPONSE, LOCALE}},
    {METHOD_CONNECTION_SECURE, "connection.secure", {RESPONSE}},
    {METHOD_CONNECTION_SECURE_OK, "connection.secure_ok", {RESPONSE}},
    {METHOD_CONNECTION_TUNE, "connection.tune", {CHANNEL_MAX, FRAME_MAX, HEARTBEAT}},
    {METHOD_CONNECTION_TUNE_OK, "connection.tune_ok", {CHANNEL_MAX, FRAME_MAX, HEARTBEAT}},
    {METHOD_CONNECTION_OPEN, "connection.open", {VIRTUAL_HOST, UNUSED_STRING, UNUSED_BITS}},
    {METHOD_CONNECTION_OPEN_OK, "connection.open_ok", {UNUSED_STRING}},
    {METHOD_CONNECTION_CLOSE, "connection.close", {REPLY_CODE, REPLY_TEXT, FAILED_METHOD}},
    {METHOD_CONNECTION_CLOSE_OK, "connection.close_ok", {END}},
    {METHOD_CONNECTION_BLOCKED, "connection.blocked", {REASON}},
    {METHOD_CONNECTION_UNBLOCKED, "connection.unblocked", {END}},
    {METHOD_CONNECTION_UPDATE_SECRET, "connection.update_secret", {RESPONSE, REASON}},
    {METHOD_CONNECTION_UPDATE_SECRET_OK, "connection.update_secret_ok", {END}},
    {METHOD_CHANNEL_OPEN, "channel.open", {UNUSED_STRING}},
    {METHOD_CHANNEL_OPEN_OK, "channel.open_ok", {UNUSED_LONG_STRING}},
    {METHOD_CHANNEL_FLOW, "channel.flow", {ACTIVE}},
    {METHOD_CHANNEL_FLOW_OK, "channel.flow_ok", {ACTIVE}},
    {METHOD_CHANNEL_CLOSE, "channel.close", {REPLY_CODE, REPLY_TEXT, FAILED_METHOD}},
    {METHOD_CHANNEL_CLOSE_OK, "channel.close_ok", {END}},
    {METHOD_ACCESS_REQUEST, "access.request", {UNUSED_STRING, UNUSED_BITS}},
    {METHOD_ACCESS_REQUEST_OK, "access.request_ok", {TICKET}},
    {METHOD_EXCHANGE_DECLARE,
     "exchange.declare",
     {TICKET, EXCHANGE, TYPE, PASSIVE, DURABLE, AUTO_DELETE, INTERNAL, NO_WAIT, ARGUMENTS}},
    {METHOD_EXCHANGE_DECLARE_OK, "exchange.declare_ok", {END}},
    {METHOD_EXCHANGE_DELETE, "exchange.delete", {TICKET, EXCHANGE, IF_UNUSED, NO_WAIT}},
    {METHOD_EXCHANGE_DELETE_OK, "exchange.delete_ok", {END}},
    {METHOD_EXCHANGE_BIND,
     "exchange.bind",
     {TICKET, DESTINATION, SOURCE, ROUTING_KEY, NO_WAIT, ARGUMENTS}},
    {METHOD_EXCHANGE_BIND_OK, "exchange.bind_ok", {END}},
    {METHOD_EXCHANGE_UNBIND,
     "exchange.unbind",
     {TICKET, DESTINATION, SOURCE, ROUTING_KEY, NO_WAIT, ARGUMENTS}},
    {METHOD_EXCHANGE_UNBIND_OK, "exchange.unbind_ok", {END}},
    {METHOD_QUEUE_DECLARE,
     "queue.declare",
     {TICKET, QUEUE, PASSIVE, DURABLE, EXCLUSIVE, AUTO_DELETE, NO_WAIT, ARGUMENTS}},
    {METHOD_QUEUE_DECLARE_OK, "queue.declare_ok", {QUEUE, MESSAGE_COUNT, CONSUMER_COUNT}},
    {METHOD_QUEUE_BIND, "queue.bind", {TICKET, QUEUE, EXCHANGE, ROUTING_KEY, NO_WAIT, ARGUMENTS}},
    {METHOD_QUEUE_BIND_OK, "queue.bind_ok", {END}},
    {METHOD_QUEUE_PURGE, "queue.purge", {TICKET, QUEUE, NO_WAIT}},
    {METHOD_QUEUE_PURGE_OK, "queue.purge_ok", {MESSAGE_COUNT}},
    {METHOD_QUEUE_DELETE, "queue.delete", {TICKET, QUEUE, IF_UNUSED, IF_EMPTY, NO_WAIT}},
    {METHOD_QUEUE_DELETE_OK, "queue.delete_ok", {MESSAGE_COUNT}},
    {METHOD_QUEUE_UNBIND, "queue.unbind", {TICKET, QUEUE, EXCHANGE, ROUTING_KEY, ARGUMENTS}},
    {METHOD_QUEUE_UNBIND_OK, "queue.unbind_ok", {END}},
    {METHOD_BASIC_QOS, "basic.qos", {PREFETCH_SIZE, PREFETCH_COUNT, GLOBAL}},
    {METHOD_BASIC_QOS_OK, "basic.qos_ok", {END}},
    {METHOD_BASIC_CONSUME,
     "basic.consume",
     {TICKET, QUEUE, CONSUMER_TAG, NO_LOCAL, NO_ACK, EXCLUSIVE, NO_WAIT, ARGUMENTS}},
    {METHOD_BASIC_CONSUME_OK, "basic.consume_ok", {CONSUMER_TAG}},
    {METHOD_BASIC_CANCEL, "basic.cancel", {CONSUMER_TAG, NO_WAIT}},
    {METHOD_BASIC_CANCEL_OK, "basic.cancel_ok", {CONSUMER_TAG}},
    {METHOD_BASIC_PUBLISH, "basic.publish", {TICKET, ROUTED_BY, ROUTED_WITH, MANDATORY, IMMEDIATE}},
    {METHOD_BASIC_RETURN, "basic.return", {REPLY_CODE, REPLY_TEXT, ROUTED_BY, ROUTED_WITH}},
    {METHOD_BASIC_DELIVER,
     "basic.deliver",
     {CONSUMER_TAG, DELIVERY_TAG, REDELIVERED, ROUTED_BY, ROUTED_WITH}},
    {METHOD_BASIC_GET, "basic.get", {TICKET, QUEUE, NO_ACK}},
    {METHOD_BASIC_GET_OK,
     "basic.get_ok",
     {DELIVERY_TAG, REDELIVERED, ROUTED_BY, ROUTED_WITH, MESSAGE_COUNT}},
    {METHOD_BASIC_GET_EMPTY, "basic.get_empty", {UNUSED_STRING}},
    {METHOD_BASIC_ACK, "basic.ack", {DELIVERY_TAG, MULTIPLE}},
    {METHOD_BASIC_REJECT, "basic.reject", {DELIVERY_TAG, REQUEUE}},
    {METHOD_BASIC_RECOVER_ASYNC, "basic.recover_async", {REQUEUE}},
    {METHOD_BASIC_RECOVER, "basic.recover", {REQUEUE}},
    {METHOD_BASIC_RECOVER_OK, "basic.recover_ok", {END}},
    {METHOD_BASIC_NACK, "basic.nack", {DELIVERY_TAG, MULTIPLE, REQUEUE}},
    {METHOD_CONFIRM_SELECT, "confirm.select", {NO_WAIT}},
    {METHOD_CONFIRM_SELECT_OK, "confirm.select_ok", {END}},
    {METHOD_TX_SELECT, "tx.select", {END}},
    {METHOD_TX_SELECT_OK, "tx.select_ok", {END}},
    {METHOD_TX_COMMIT, "tx.commit", {END}},
    {METHOD_TX_COMMIT_OK, "tx.commit_ok", {END}},
    {METHOD_TX_ROLLBACK, "tx.rollback", {END}},
    {METHOD_TX_ROLLBACK_OK, "tx.rollback_ok", {END}},
};

static int compare_id(const void *id, const void *layout) {
    uint32_t wanted = *(const uint32_t *)id;
    uint32_t found = ((const struct layout *)layout)->id;
    return (wanted > found) - (wanted < found);
}

static const struct layout *find_layout(uint32_t id) {
    return bsearch(&id, layouts, ARRAY_LEN(layouts), sizeof layouts[0], compare_id);
}

const char *method_name(enum method_id id) {
    const struct layout *layout = find_layout(id);
    return layout == NULL ? "unknown" : layout->name;
}

/* Neighbouring bits share one octet, lowest first. No method has more than eight in a row. */
struct decoder {
    struct cursor cursor;
    uint8_t octet;
    unsigned bits_taken;
    const char *fault;
};

static void decode_table(struct decoder *d, struct bytes *table) {
    *table = read_long_string(&d->cursor);
    enum table_verdict verdict = table_validate(*table);
    if (verdict != TABLE_VALID)
        d->fault = table_verdict_text(verdict);
}

static void decode_argument(struct decoder *d, enum encoding encoding, void *member) {
    struct cursor *c = &d->cursor;
    if (encoding != AS_BIT)
        d->bits_taken = 0;
    switch (encoding) {
    case AS_BIT:
        if (d->bits_taken == 0)
            d->octet = read_u8(c);
        *(bool *)member = (d->octet >> d->bits_taken++) & 1;
        break;
    case AS_U8:
        *(uint8_t *)member = read_u8(c);
        break;
    case AS_U16:
        *(uint16_t *)member = read_u16(c);
        break;
    case AS_U32:
        *(uint32_t *)member = read_u32(c);
        break;
    case AS_U64:
        *(uint64_t *)member = read_u64(c);
        break;
    case AS_NAME:
    case AS_SHORT_STRING:
        *(struct bytes *)member = read_short_string(c);
        if (encoding == AS_NAME && !bytes_is_utf8(*(struct bytes *)member))
            d->fault = "Malformed UTF-8 in shortstr";
        break;
    case AS_LONG_STRING:
        *(struct bytes *)member = read_long_string(c);
        break;
    case AS_TABLE:
        decode_table(d, member);
        break;
    case AS_UNUSED_BITS:
        read_u8(c);
        break;
    case AS_UNUSED_STRING:
        read_short_string(c);
        break;
    case AS_UNUSED_LONG_STRING:
        read_long_string(c);
        break;
    }
}

bool method_decode(struct bytes payload, struct method *out, struct error *err) {
    struct decoder d = {.cursor = cursor_over(payload)};
    uint32_t id = read_u32(&d.cursor);
    *out = (struct method){.id = id};
    if (d.cursor.failed)
        return error_set(err, REPLY_FRAME_ERROR, "method frame of %zu octets is too short",
                         payload.len);
    const struct layout *layout = find_layout(id);
    if (layout == NULL)
        return error_set(err, REPLY_COMMAND_INVALID, "unknown method %u of class %u",
                         id & UINT16_MAX, id >> 16);
    for (const uint8_t *argument = layout->arguments; *argument != END; argument++)
        decode_argument(&d, arguments[*argument].encoding,
                        (char *)out + arguments[*argument].offset);
    if (!cursor_is_done(&d.cursor))
        return error_set(err, REPLY_FRAME_ERROR, "cannot decode %s", layout->name);
    if (d.fault != NULL)
        return error_set(err, REPLY_FRAME_ERROR, "%s", d.fault);
    return true;
}

static void put_argument(struct buffer *out, enum encoding encoding, const void *member,
                         unsigned *bits_put) {
    if (encoding != AS_BIT)
        *bits_put = 0;
    switch (encoding) {
    case AS_BIT:
        if (*bits_put == 0)
            write_u8(out, 0);
        out->data[out->len - 1] |= (uint8_t)(*(const bool *)member << (*bits_put)++);
        break;
    case AS_U8:
        write_u8(out, *(const uint8_t *)member);
        break;
    case AS_U16:
        write_u16(out, *(const uint16_t *)member);
        break;
    case AS_U32:
        write_u32(out, *(const uint32_t *)member);
        break;
    case AS_U64:
        write_u64(out, *(const uint64_t *)member);
        break;
    case AS_NAME:
    case AS_SHORT_STRING:
        write_short_string(out, *(const struct bytes *)member);
        break;
    case AS_LONG_STRING:
    case AS_TABLE:
        write_long_string(out, *(const struct bytes *)member);
        break;
    case AS_UNUSED_BITS:
    case AS_UNUSED_STRING:
        write_u8(out, 0);
        break;
    case AS_UNUSED_LONG_STRING:
        write_u32(out, 0);
        break;
    }
}

void method_put(struct buffer *out, uint16_t channel, const struct method *method) {
    const struct layout *layout = find_layout(method->id);
    assert(layout != NULL);
    size_t start = out->len;
    buffer_extend(out, FRAME_PREFIX_SIZE);
    write_u32(out, method->id);
    unsigned bits_put = 0;
    for (const uint8_t *argument = layout->arguments; *argument != END; argument++)
        put_argument(out, arguments[*argument].encoding,
                     (const char *)method + arguments[*argument].offset, &bits_put);
    frame_store_prefix(out->data + start, FRAME_METHOD, channel,
                       out->len - start - FRAME_PREFIX_SIZE);
    write_u8(out, FRAME_END);
}

bool method_decode_publish(struct bytes payload, struct basic_publish *out) {
    struct cursor c = cursor_over(payload);
    if (read_u32(&c) != METHOD_BASIC_PUBLISH)
        return false;
    read_u16(&c);
    out->exchange = read_short_string(&c);
    out->routing_key = read_short_string(&c);
    uint8_t bits = read_u8(&c);
    out->mandatory = bits & 1;
    out->immediate = bits & 2;
    return cursor_is_done(&c);
}

bool method_decode_deliver(struct bytes payload, struct basic_deliver *out) {
    struct cursor c = cursor_over(payload);
    if (read_u32(&c) != METHOD_BASIC_DELIVER)
        return false;
    out->consumer_tag = read_short_string(&c);
    out->delivery_tag = read_u64(&c);
    out->redelivered = read_u8(&c) & 1;
    out->exchange = read_short_string(&c);
    out->routing_key = read_short_string(&c);
    return cursor_is_done(&c);
}

enum { ACK_SIZE = 4 + 8 + 1 };

bool method_decode_ack(struct bytes payload, struct basic_ack *out) {
    if (payload.len != ACK_SIZE || load_u32(payload.data) != METHOD_BASIC_ACK)
        return false;
    *out = (struct basic_ack){load_u64(payload.data + 4), payload.data[ACK_SIZE - 1] & 1};
    return true;
}

void method_put_ack(struct buffer *out, uint16_t channel, struct basic_ack ack) {
    uint8_t *at = buffer_extend(out, FRAME_OVERHEAD + ACK_SIZE);
    at = frame_store_prefix(at, FRAME_METHOD, channel, ACK_SIZE);
    at = store_u64(store_u32(at, METHOD_BASIC_ACK), ack.delivery_tag);
    store_u8(store_u8(at, ack.multiple), FRAME_END);
}
