/* destination.h: RabbitMQ's destinations, such as /queue/orders or /exchange/logs/eu.error. */
#pragma once

#include "base/buffer.h"

enum destination_kind {
    DESTINATION_QUEUE, /* also a name without a slash */
    DESTINATION_AMQ_QUEUE,
    DESTINATION_REPLY_QUEUE,
    DESTINATION_TEMP_QUEUE,
    DESTINATION_TOPIC,
    DESTINATION_EXCHANGE,
    DESTINATION_KINDS
};

/* It must not move, since its names may lie in `decoded`. */
struct destination {
    enum destination_kind kind;
    struct bytes exchange; /* of DESTINATION_EXCHANGE */
    struct bytes key;      /* or the queue's name */
    uint8_t decoded[2][UINT8_MAX];
};

enum destination_verdict {
    DESTINATION_VALID,
    DESTINATION_UNKNOWN,
    DESTINATION_INVALID, /* for its `kind`: a name is empty or over 255 bytes, or has a slash */
};

/* As in RabbitMQ, %2F is the only escape that is read. */
enum destination_verdict destination_parse(struct bytes text, struct destination *out);
/* For errors. The second gives "/a/b" of "/queue/a/b". */
const char *destination_kind_name(enum destination_kind kind);
struct bytes destination_after_prefix(struct bytes text);

/* Appends the destination of a message that was published so. */
void destination_put(struct buffer *out, struct bytes exchange, struct bytes key,
                     struct bytes topic_exchange);

/* Whether it starts as a destination does that a reply can be sent to. */
bool destination_has_prefix(struct bytes text);
