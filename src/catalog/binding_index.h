/* binding_index.h: an exchange's bindings, arranged so that a message meets only those that it
 * matches. Four types share one shape, a tree in which a binding hangs at the end of its path:
 *
 *     fanout    the empty path
 *     direct    one step: the key
 *     topic     a step for each word of the key
 *     headers   "all": a step for each condition; "any": a path of one step for each condition
 *
 * The hash types keep an array instead, made again after a change when a message needs it. */
#pragma once

#include "base/error.h"
#include "catalog/entities.h"
#include "codec/amqp091/table.h"

/* That a header is present, or that it has a value. Bindings share them. */
struct condition {
    NAMED; /* see condition_encode */
    uint64_t serial;
    size_t users;
    uint64_t mark;
};

struct branch {
    NAMED; /* the step: a key, a word, or the serial of a condition */
    struct list placements;
    struct name_map children;
    struct branch *parent;
    struct branch *one_word, *any_words; /* topic: the children "*" and "#" */
    struct condition *condition;         /* headers */
    uint64_t mark;
};

struct placement {
    struct list_node in_branch;
    struct binding *binding;
    struct branch *branch;
};

struct share {
    struct binding *binding;
    uint64_t end; /* it owns the buckets from the previous share's `end` up to this */
};

/* An exchange has one only while it has bindings. */
struct binding_index {
    struct branch root;
    struct name_map conditions;
    uint64_t last_serial;
    struct share *shares; /* NULL when they must be made again */
    size_t share_count;
};

/* Checks what the exchange's type asks of a binding, with RabbitMQ's errors. */
bool binding_check(enum exchange_type type, struct bytes key, struct bytes arguments,
                   struct error *err);

/* Call both while the binding is in its source's `bindings`. */
void binding_index_add(struct binding *binding);
void binding_index_remove(struct binding *binding);

void binding_index_make_shares(const struct exchange *exchange);

/* Appends bytes that are equal for equal values, whatever their width. FIELD_VOID appends none. */
void write_comparable(struct buffer *out, struct field_value value);

/* Replaces what `out` holds with the name of a condition: of mere presence, for FIELD_VOID. */
struct bytes condition_encode(struct buffer *out, struct bytes header, struct field_value value);

static inline struct bytes condition_step(const struct condition *condition) {
    return (struct bytes){(const uint8_t *)&condition->serial, sizeof condition->serial};
}

/* The words of a topic key. An empty key has none, and "a." has two. */
struct words {
    struct bytes rest;
    bool more;
};

static inline struct words words_of(struct bytes key) {
    return (struct words){key, key.len > 0};
}

static inline bool words_next(struct words *words, struct bytes *word) {
    if (!words->more)
        return false;
    struct bytes rest = words->rest;
    const uint8_t *dot = memchr(rest.data, '.', rest.len);
    *word = (struct bytes){rest.data, dot == NULL ? rest.len : (size_t)(dot - rest.data)};
    *words = (struct words){bytes_skip(rest, word->len + (dot != NULL)), dot != NULL};
    return true;
}

enum hashed_property { HASH_KEY, HASH_CORRELATION_ID, HASH_MESSAGE_ID, HASH_TIMESTAMP };
enum hashed_property hashed_property_parse(struct bytes name); /* HASH_KEY if it is none */
