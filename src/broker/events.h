/* events.h: messages for the exchange amq.rabbitmq.event, with RabbitMQ's routing keys and headers.
 * The node on which something happens publishes its event, later in the turn. */
#pragma once

#include "base/buffer.h"

struct broker;

/* Ask this first, so that an event costs nothing while nothing is bound to the exchange. */
bool events_are_wanted(struct broker *broker);

/* `headers` is a field table. It may be called while the catalog changes. */
void event_raise(struct broker *broker, const char *key, struct bytes headers);

/* Opaque text in the place of an Erlang process: the same in each event of one connection, or of
 * one of its channels. */
void event_put_pid(struct broker *broker, struct buffer *headers, const char *name,
                   uint64_t connection, uint16_t channel);
