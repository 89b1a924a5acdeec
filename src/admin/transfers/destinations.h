/* destinations.h: how many messages a transfer has sent to each queue, or in a dry run would. */
#pragma once

#include "base/buffer.h"
#include "base/id_map.h"

#include <jansson.h>

struct broker;
struct queue_def;

struct destination {
    uint64_t id;
    struct bytes name; /* owned */
    uint64_t messages, body_bytes;
    /* Only in a dry run. */
    bool is_checked;
    enum { FITS, TOO_MANY, TOO_LARGE } fit;
    uint64_t room; /* in messages or in bytes, if it does not fit */
};

struct destinations {
    struct id_map by_id;
};

void destinations_add(struct destinations *all, const struct queue_def *queue, uint64_t body_bytes);
void destinations_free(struct destinations *all);

/* One that destination_check has not seen yet, or NULL. */
struct destination *destinations_unchecked(const struct destinations *all);
/* Finds whether its messages would fit in `queue`, which holds `depth` already. */
void destination_check(struct destination *destination, struct broker *broker,
                       const struct queue_def *queue, uint64_t depth);

json_t *destinations_describe(const struct destinations *all); /* counts by name */
/* Appends a sentence, after a space, for each one in which the messages would not fit. */
void destinations_explain(const struct destinations *all, struct buffer *text);
