/* mqtt.h: format 2, for what an MQTT client publishes. The message's properties are
 *
 *     u8 flags and QoS, [u64 cluster time of the publish], [string publisher],
 *     [u32 subscription identifier], string topic, the properties of 5.0
 *
 * where a string has two bytes of length. The expiry interval is the envelope's lifetime. */
#pragma once

#include "message/message.h"

struct mqtt_head {
    uint8_t qos;
    bool retain;
    /* It is a copy of a retained message, made for one new subscription: `qos` and
     * `subscription_id` are that subscription's. */
    bool is_replayed;
    uint32_t subscription_id;
    uint64_t published_ms;  /* 0 unless it has a lifetime */
    struct bytes publisher; /* its client identifier, if it has a No Local subscription */
    struct bytes topic;     /* empty in a conversion from another format */
    struct bytes properties;
};

void mqtt_head_write(struct buffer *out, const struct mqtt_head *head);
struct mqtt_head mqtt_head_read(struct bytes properties);

/* The topic of a message of any format: the one that it was published with, as long as it has that
 * topic's routing key, and otherwise what its key stands for. It may lie in `scratch`. */
struct bytes message_topic(const struct message *message, struct buffer *scratch);
