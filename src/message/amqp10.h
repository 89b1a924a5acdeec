/* amqp10.h: format 1, the messages of AMQP 1.0. A message's properties are its head and its body
 * is its body, as codec/amqp10/sections.h defines them, so the two together are its encoding. */
#pragma once

#include "codec/amqp10/sections.h"
#include "message/format.h"

/* Sets the publisher's bytes and all of the envelope but the exchange, the routing key and the
 * headers. The message points into `encoded`. FRAME_ERROR if that is not a valid message. */
bool amqp10_admit(struct bytes encoded, struct message *m, struct amqp10_sections *sections,
                  struct error *err);
/* Sets the headers that routing reads, which then lie in `out`. That is emptied first. */
void amqp10_set_headers(struct message *m, const struct amqp10_sections *sections,
                        struct buffer *out);

struct amqp10_delivery {
    bool redelivered;
    uint32_t delivery_count;
};

/* Makes a message of any format what an AMQP 1.0 receiver gets: its properties and then its body,
 * which lie in the conversion or where they were. The header and the message annotations are
 * rebuilt. Those name the exchange and the routing key, unless the envelope has neither. */
void amqp10_deliverable(struct message *m, struct amqp10_delivery delivery,
                        struct conversion *conversion);

/* For amqp10.c: the `annotate` of the format. */
void amqp10_annotate(const struct message *m, struct buffer *scratch, struct buffer *out);

/* The annotation that other formats show as the header timestamp_in_ms. */
#define AMQP10_RECEIVED_TIME "x-opt-rabbitmq-received-time"
