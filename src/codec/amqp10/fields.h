/* fields.h: between the values of AMQP 1.0 and field tables, by RabbitMQ's rules. */
#pragma once

#include "codec/amqp091/table.h"
#include "codec/amqp10/value.h"

/* Appends a field to a table. False, having appended nothing, if the name is too long or the type
 * has no counterpart: a decimal, a character or a described value. The value has been validated. */
bool amqp10_to_field(struct buffer *table, struct bytes name, const struct amqp10_value *value);
/* Appends the pairs of a map whose keys are texts. */
void amqp10_to_table(struct buffer *table, const struct amqp10_value *map);

/* Appends a value, which is a null for a decimal. The keys of maps are of `key_type`. */
void amqp10_put_field(struct buffer *out, struct field_value value, enum amqp10_type key_type);

/* A UUID as text, such as urn:uuid:550e8400-e29b-41d4-a716-446655440000. */
void amqp10_put_urn(struct buffer *out, struct bytes uuid);
bool amqp10_parse_urn(struct bytes text, uint8_t uuid[16]);
