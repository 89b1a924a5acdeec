/* method.h: the methods of AMQP 0-9-1 and RabbitMQ's extensions, in both directions.
 *
 * One struct has a member for every argument that any method takes, under the specification's
 * name, and the table in method.c says which of them each method carries:
 *
 *     method_put(out, channel, &(struct method){.id = METHOD_QUEUE_PURGE, .queue = name});
 */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* The class id is in the upper half and the method id in the lower, as on the wire. */
enum method_id {
    METHOD_NONE = 0,

    METHOD_CONNECTION_START = 10 << 16 | 10,
    METHOD_CONNECTION_START_OK = 10 << 16 | 11,
    METHOD_CONNECTION_SECURE = 10 << 16 | 20,
    METHOD_CONNECTION_SECURE_OK = 10 << 16 | 21,
    METHOD_CONNECTION_TUNE = 10 << 16 | 30,
    METHOD_CONNECTION_TUNE_OK = 10 << 16 | 31,
    METHOD_CONNECTION_OPEN = 10 << 16 | 40,
    METHOD_CONNECTION_OPEN_OK = 10 << 16 | 41,
    METHOD_CONNECTION_CLOSE = 10 << 16 | 50,
    METHOD_CONNECTION_CLOSE_OK = 10 << 16 | 51,
    METHOD_CONNECTION_BLOCKED = 10 << 16 | 60,
    METHOD_CONNECTION_UNBLOCKED = 10 << 16 | 61,
    METHOD_CONNECTION_UPDATE_SECRET = 10 << 16 | 70,
    METHOD_CONNECTION_UPDATE_SECRET_OK = 10 << 16 | 71,

    METHOD_CHANNEL_OPEN = 20 << 16 | 10,
    METHOD_CHANNEL_OPEN_OK = 20 << 16 | 11,
    METHOD_CHANNEL_FLOW = 20 << 16 | 20,
    METHOD_CHANNEL_FLOW_OK = 20 << 16 | 21,
    METHOD_CHANNEL_CLOSE = 20 << 16 | 40,
    METHOD_CHANNEL_CLOSE_OK = 20 << 16 | 41,

    METHOD_ACCESS_REQUEST = 30 << 16 | 10,
    METHOD_ACCESS_REQUEST_OK = 30 << 16 | 11,

    METHOD_EXCHANGE_DECLARE = 40 << 16 | 10,
    METHOD_EXCHANGE_DECLARE_OK = 40 << 16 | 11,
    METHOD_EXCHANGE_DELETE = 40 << 16 | 20,
    METHOD_EXCHANGE_DELETE_OK = 40 << 16 | 21,
    METHOD_EXCHANGE_BIND = 40 << 16 | 30,
    METHOD_EXCHANGE_BIND_OK = 40 << 16 | 31,
    METHOD_EXCHANGE_UNBIND = 40 << 16 | 40,
    METHOD_EXCHANGE_UNBIND_OK = 40 << 16 | 51,

    METHOD_QUEUE_DECLARE = 50 << 16 | 10,
    METHOD_QUEUE_DECLARE_OK = 50 << 16 | 11,
    METHOD_QUEUE_BIND = 50 << 16 | 20,
    METHOD_QUEUE_BIND_OK = 50 << 16 | 21,
    METHOD_QUEUE_PURGE = 50 << 16 | 30,
    METHOD_QUEUE_PURGE_OK = 50 << 16 | 31,
    METHOD_QUEUE_DELETE = 50 << 16 | 40,
    METHOD_QUEUE_DELETE_OK = 50 << 16 | 41,
    METHOD_QUEUE_UNBIND = 50 << 16 | 50,
    METHOD_QUEUE_UNBIND_OK = 50 << 16 | 51,

    METHOD_BASIC_QOS = 60 << 16 | 10,
    METHOD_BASIC_QOS_OK = 60 << 16 | 11,
    METHOD_BASIC_CONSUME = 60 << 16 | 20,
    METHOD_BASIC_CONSUME_OK = 60 << 16 | 21,
    METHOD_BASIC_CANCEL = 60 << 16 | 30,
    METHOD_BASIC_CANCEL_OK = 60 << 16 | 31,
    METHOD_BASIC_PUBLISH = 60 << 16 | 40,
    METHOD_BASIC_RETURN = 60 << 16 | 50,
    METHOD_BASIC_DELIVER = 60 << 16 | 60,
    METHOD_BASIC_GET = 60 << 16 | 70,
    METHOD_BASIC_GET_OK = 60 << 16 | 71,
    METHOD_BASIC_GET_EMPTY = 60 << 16 | 72,
    METHOD_BASIC_ACK = 60 << 16 | 80,
    METHOD_BASIC_REJECT = 60 << 16 | 90,
    METHOD_BASIC_RECOVER_ASYNC = 60 << 16 | 100,
    METHOD_BASIC_RECOVER = 60 << 16 | 110,
    METHOD_BASIC_RECOVER_OK = 60 << 16 | 111,
    METHOD_BASIC_NACK = 60 << 16 | 120,

    METHOD_CONFIRM_SELECT = 85 << 16 | 10,
    METHOD_CONFIRM_SELECT_OK = 85 << 16 | 11,

    METHOD_TX_SELECT = 90 << 16 | 10,
    METHOD_TX_SELECT_OK = 90 << 16 | 11,
    METHOD_TX_COMMIT = 90 << 16 | 20,
    METHOD_TX_COMMIT_OK = 90 << 16 | 21,
    METHOD_TX_ROLLBACK = 90 << 16 | 30,
    METHOD_TX_ROLLBACK_OK = 90 << 16 | 31,
};

/* Decoded bytes point into the frame. Tables are as in table.h, and have been validated. */
struct method {
    enum method_id id;

    struct bytes queue, exchange, routing_key, consumer_tag, arguments;
    struct bytes type;                /* of an exchange */
    struct bytes destination, source; /* of exchange.bind and exchange.unbind */
    uint64_t delivery_tag;
    uint32_t message_count, consumer_count, prefetch_size;
    uint16_t prefetch_count;
    bool passive, durable, exclusive, auto_delete, internal, no_wait, if_unused, if_empty;
    bool global, no_local, no_ack, mandatory, immediate, redelivered, multiple, requeue, active;

    /* Closes and basic.return. `failed_method` is the id of the method that caused a close. */
    struct bytes reply_text;
    uint32_t failed_method;
    uint16_t reply_code;

    /* The connection class. */
    struct bytes peer_properties; /* the server's in start, the client's in start-ok */
    struct bytes mechanisms, locales, mechanism, locale, virtual_host, reason;
    struct bytes response; /* also the challenge of secure and the secret of update-secret */
    uint32_t frame_max;
    uint16_t channel_max, heartbeat, ticket;
    uint8_t version_major, version_minor;
};

/* Decodes the payload of a FRAME_METHOD. Members that the method lacks are zero. On failure `id`
 * is still set if the payload was long enough to have one. */
bool method_decode(struct bytes payload, struct method *out, struct error *err);

/* Appends a whole frame. A short string is at most 255 bytes. */
void method_put(struct buffer *out, uint16_t channel, const struct method *method);

/* "queue.declare", or "unknown". */
const char *method_name(enum method_id id);

/* Every message needs the methods below, so they have shortcuts that skip the table and the big
 * struct. A decoder returns false for any other payload, which is then one for method_decode. */

struct basic_publish {
    struct bytes exchange, routing_key;
    bool mandatory, immediate;
};
bool method_decode_publish(struct bytes payload, struct basic_publish *out);

struct basic_deliver {
    struct bytes consumer_tag, exchange, routing_key;
    uint64_t delivery_tag;
    bool redelivered;
};
bool method_decode_deliver(struct bytes payload, struct basic_deliver *out);

struct basic_ack {
    uint64_t delivery_tag;
    bool multiple;
};
bool method_decode_ack(struct bytes payload, struct basic_ack *out);
void method_put_ack(struct buffer *out, uint16_t channel, struct basic_ack ack);
