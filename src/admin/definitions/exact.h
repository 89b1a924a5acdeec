/* exact.h: preserves argument types that JSON cannot express in a definitions file. JSON has no
 * timestamps, decimals or bytes, and one width of number, but a headers exchange distinguishes them
 * all. Where that matters, an entry also holds the AMQP encoding in base64, in a member that
 * RabbitMQ ignores. The JSON wins wherever somebody has edited it. */
#pragma once

#include "admin/json.h"

/* json_read_table or json_read_settings: whichever an import reads these arguments with. */
typedef void table_reader(struct json_reader *r, const char *key, struct buffer *out);

/* Adds the member "amqp_arguments", if it is needed. */
void exact_set_arguments(json_t *entry, struct bytes arguments, table_reader *read);

/* Moves the fields that the entry has an encoding for out of its "arguments" and into `out`. */
void exact_take_arguments(struct json_reader *entry, struct buffer *out);
