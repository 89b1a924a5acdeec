/* value.h: JSON values, as RabbitMQ's tools show them. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

#define JSON_ANY_COMPACT (JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

/* Follows a path such as "queue.name"; the empty one is `root` itself. Borrowed, or NULL. */
json_t *value_at(const json_t *root, struct bytes path);
struct bytes value_bytes(const json_t *string);                 /* empty if it is not a string */
const char *value_text(const json_t *object, const char *path); /* "" if it is not a string */
json_t *value_from_bytes(struct bytes text);                    /* of valid UTF-8 */

/* Text without quotes, nothing for null, [a, b] for a list and [{"name",1}] for a table. */
void value_write(struct buffer *out, const json_t *value);
void value_write_json(struct buffer *out, const json_t *value);

/* Each returns a new value. A pid is a connection's or a channel's name, made into one word. */
json_t *value_pid_of_name(const json_t *name);
json_t *value_name_of_pid(const json_t *pid); /* a name stays as it is */
json_t *value_date(const json_t *ms);
json_t *value_typed_table(const json_t *object); /* [[name, type, value]...] */
