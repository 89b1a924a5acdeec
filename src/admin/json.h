/* json.h: between JSON and the broker's own values. Clients choose names, arguments and headers, so
 * every conversion to JSON succeeds whatever the bytes. Each json_t returned is a new reference. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/error.h"

#include <jansson.h>

struct message_view;

/* Twice the usual frame size, since JSON's integers are encoded wider than the originals. */
enum { JSON_TABLE_MAX_BYTES = 256 * 1024 };

/* A string. Bytes that are not UTF-8 become "Not UTF-8, base64 is: ...", as in RabbitMQ. */
json_t *json_from_bytes(struct bytes text);
json_t *json_from_base64_of(struct bytes data);
json_t *json_from_table(struct bytes table);
json_t *json_from_properties(const struct message_view *view);

/* Adds "payload" and "payload_encoding": "string" if the body is UTF-8, otherwise "base64". */
void json_set_payload(json_t *object, struct bytes body, bool always_base64);

/* The text of a string, borrowed; empty for anything else, NULL included. */
struct bytes json_bytes(const json_t *string);

/* Each fills `out`, or says what was wrong. An absent or null value, or an empty array, is an
 * empty table or no properties. Properties are in the format of AMQP 0-9-1. */
bool json_to_table(const json_t *object, struct buffer *out, struct error *err);
bool json_to_properties(const json_t *object, struct buffer *out, struct error *err);

/* Erlang writes some objects as [[name, value], ...]. Converts that member to an object if it has
 * this form. */
void json_unpair(const json_t *object, const char *key);

/* Shorthands for json_object_set_new. */
void json_set_count(json_t *object, const char *key, uint64_t count);
void json_set_bytes(json_t *object, const char *key, struct bytes text);
uint64_t json_count(const json_t *object, const char *key); /* 0 if it is absent */

void json_append(struct buffer *out, const json_t *value); /* compact text */

/* The same with 15 digits to a fraction, so that a rate of 0.2 is not 0.20000000000000001. */
void json_append_rounded(struct buffer *out, const json_t *value);

/* Parses an object that a user wrote, or returns NULL with the line and column in `err`. A value
 * takes some forty times its text in memory, hence the limit. Any thread may call it. */
json_t *json_parse_document(struct bytes text, size_t max_values, struct error *err);

/* Reading the members of a document that a user wrote. After the first mistake, which is worded in
 * `err`, `failed` stays set, so read every member and check once. Null counts as absent. */
struct json_reader {
    const json_t *object;
    struct error *err;
    bool failed;
};

struct bytes json_require_text(struct json_reader *r, const char *key);
struct bytes json_read_text(struct json_reader *r, const char *key, const char *fallback);
bool json_read_bool(struct json_reader *r, const char *key, bool fallback); /* "true" too */
int64_t json_require_int(struct json_reader *r, const char *key);           /* "12" too */
int64_t json_read_int(struct json_reader *r, const char *key, int64_t fallback);
void json_read_table(struct json_reader *r, const char *key, struct buffer *out);
/* The same for a queue's arguments or a policy's definition, in which 5.0 becomes 5. */
void json_read_settings(struct json_reader *r, const char *key, struct buffer *out);

/* A string of at most 255 bytes, which is required if there is no fallback. */
struct bytes json_read_name(struct json_reader *r, const char *key, const char *fallback);

/* Records a mistake that the caller found: "'<key>' must be <expected>". */
void json_refuse(struct json_reader *r, const char *key, const char *expected);

bool json_has_more_values(struct bytes text, size_t most); /* without parsing it */
