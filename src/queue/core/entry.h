/* entry.h: the entries of a queue's log. The first byte of the head tells their kind. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "store/log.h"

enum entry_kind {
    ENTRY_BATCH = 1, /* messages: the body is their records */
    ENTRY_CHANGES, /* what the leader did in one turn, in its machine's own terms; the head may name
                      the sender of a settlement */
    /* Only in format 1, and skipped: it holds a date, which would count downtime as unused time. */
    ENTRY_UNUSED_SINCE,
    /* The body is the unused time in ms at a stop, or 0 once the queue is in use again. */
    ENTRY_UNUSED,
    ENTRY_RETIRED, /* the body is the queue's retired_mark */
    ENTRY_ACCOUNT, /* the body is the queue's account, which replaces what was counted so far */
    ENTRY_CHUNK,   /* of a stream: the head of a batch, and as the body a chunk (message/chunk.h) */
    ENTRY_IDS,     /* those of the next batch: see duplicates.h */
    ENTRY_KIND_END,
};

enum batch_flag {
    BATCH_DURABLE = 1 << 0,
    BATCH_HAS_TTL = 1 << 1,
    BATCH_DELIVERING = 1 << 2,     /* see backlog.delivering */
    BATCH_REFUSED = 1 << 3,        /* in no lane: stored only to be dead-lettered */
    BATCH_STARTS_SPAN = 1 << 4,    /* of a stream */
    BATCH_STARTS_SEGMENT = 1 << 5, /* of a stream */
    BATCH_HAS_QUEUE_TTL = 1 << 6,  /* of a classic or quorum queue, unless it is from format 1 */
    BATCH_KNOWN_FLAGS = (1 << 7) - 1,
};

/* The latest sequence numbers of a node's batches and settlements, for dropping repeats. */
struct sender {
    uint32_t node;
    uint64_t incarnation;
    uint64_t sequence;
    uint64_t refused_sequence; /* the last that was not stored whole */
    uint64_t settled_sequence;
};

struct batch {
    uint8_t flags, lane;
    uint8_t when_full; /* an enum when_full, which is not stored */
    bool is_chunk;
    uint32_t count;
    uint32_t body_bytes;
    uint64_t enqueued_ms; /* cluster time */
    union {
        uint64_t first_offset; /* of a stream */
        uint64_t
            queue_ttl_ms; /* with BATCH_HAS_QUEUE_TTL: the queue's at that time, or UNLIMITED */
    };
    struct sender sender;
};

void write_sender(struct buffer *out, const struct sender *sender);
struct sender read_sender(struct cursor *in);

/* Returns the part of `room` that it filled. */
struct bytes batch_encode(const struct batch *batch, uint8_t room[LOG_HEAD_MAX]);
/* Likewise for changes. `sender` may be NULL. */
struct bytes changes_encode(const struct sender *sender, uint8_t room[LOG_HEAD_MAX]);
/* False if the entry is of another kind. */
bool batch_decode(const struct log_entry *entry, struct batch *batch);
/* Describes the entry if this release does not know its head; else NULL. */
const char *entry_name_unknown(const struct log_entry *entry);

/* Takes up to *count records off the front of *rest, stopping after the one that reaches
 * `max_bytes`. Sets *count to the number taken. */
struct bytes records_take(struct bytes *rest, uint32_t *count, uint64_t max_bytes);

static inline struct bytes record_take(struct bytes *rest) { /* empty if there is none */
    uint32_t one = 1;
    return records_take(rest, &one, UINT64_MAX);
}
