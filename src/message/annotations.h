/* annotations.h: what the broker says about a message, kept apart from the publisher's bytes.
 *
 * Annotations are a field table. Deaths are stored in the record (deaths.h); counts and a stream's
 * offset are state of the queue, and are added for one delivery. So are those that a consumer adds
 * as it returns a message. An annotation of the type FIELD_BINARY holds an encoded value of
 * AMQP 1.0. */
#pragma once

#include "message/message.h"

struct delivery_annotations {
    uint32_t acquired_count, delivery_count; /* left out if 0 */
    bool has_offset;
    uint64_t offset;
};

/* The message's annotations then lie in `out`, which is emptied first. */
void annotate_delivery(struct message *m, const struct delivery_annotations *delivery,
                       struct buffer *out);

/* The most that consumers may add to one message. */
enum { RETURN_ANNOTATIONS_MAX = 16 * 1024 };
/* A returned message with this is not delivered before that time, in milliseconds since 1970. */
#define DELIVERY_TIME_ANNOTATION "x-opt-delivery-time"

/* What AMQP 1.0 tells of a dead letter, and `x-death` has no field for: the times of its deaths,
 * and its failed deliveries in the queues that it has left. They are never shown under these names,
 * which are not UTF-8 so that they hide no header. */
#define DEATH_TIMES_ANNOTATION "\377times"
#define DEATH_FAILURES_ANNOTATION "\377failures"

static inline bool annotation_is_internal(struct bytes name) {
    return bytes_starts_with(name, BYTES("\377"));
}

bool annotation_is_brokers(struct bytes name); /* so no consumer may set it */
/* Appends `newer`, and those of `older` that have other names. */
void annotations_merge(struct bytes older, struct bytes newer, struct buffer *out);

/* Returns the publisher's `headers`, less those that are hidden or have an annotation of their
 * name, and then the annotations. The result lies in `out`, which is emptied first. */
struct bytes annotations_apply(const struct message *m, struct bytes headers, struct buffer *out);

/* Whether the message shows a table of headers even if its publisher sent none. One that has been a
 * dead letter keeps the table, though empty, when its history is cleared. */
static inline bool annotations_need_headers(const struct message *m) {
    return m->annotations.len > 0 || (m->hides & HIDES_EXPIRATION);
}
