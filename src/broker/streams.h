/* streams.h: what the stream protocol needs of a session besides session.h: chunks, stored offsets
 * and single active consumers. Each works on any node, and through a change of leader. */
#pragma once

#include "broker/session.h"
#include "queue/settings/settings.h"
#include "queue/tracking.h"

/* The caller's own record of a chunk, which it gets back in `chunk_stored`. */
struct chunk_receipt {
    struct slice bytes;
    uint64_t publisher;
    uint32_t messages;
};

/* Takes the chunk (message/chunk.h) and the receipt. It counts towards session_is_congested. */
void session_publish_chunk(struct session *session, struct queue_def *stream, struct slice chunk,
                           struct chunk_receipt receipt);

/* For `struct consume`. An offset past the end means the end. */
struct chunk_reading {
    enum stream_start start;
    int64_t start_at; /* an offset, or milliseconds since 1970 */
};

struct chunk_delivery {
    struct slice body; /* borrowed: a chunk, or the records of a batch from another protocol */
    bool holds_records;
    uint32_t messages;
    uint64_t first_offset, timestamp_ms;
    uint64_t last_committed; /* the first offset of the stream's last chunk */
};

/* Ends a reader of chunks at once, with no answer. */
void reader_stop(struct subscription *reader);
/* How many more chunks it may be sent. `is_active` is for reports. */
void reader_grant(struct subscription *reader, uint32_t chunks, bool is_active);

/* The highest lag of this node's readers of chunks. False if it has none. */
bool stream_highest_lag(const struct queue_def *stream, uint64_t *lag);
/* As queue_next_stored_offset, of this node's replica. */
bool stream_next_stored_offset(const struct queue_def *stream, struct tracked *tracked);

/* A consumer stores the offset of the last message that it has handled. */
static inline uint64_t stored_offset_lag(uint64_t stored, uint64_t next_offset) {
    return stored < next_offset ? next_offset - stored - 1 : 0;
}

/* An ASK_TRACKING that follows it has the new value, and is answered once that is synced. With a
 * session it counts towards session_is_congested. */
void stream_store_offset(struct broker *broker, struct session *session, struct queue_def *stream,
                         struct tracked offset);

/* Single active consumers: seats.c */

enum { SEATS_MAX = 1024 }; /* of one node, in all the groups of one stream */

/* Its owner sets `is` and `changed` in an otherwise zeroed struct. What `is` points to must last
 * until seat_leave. */
struct seat {
    struct group_seat is; /* the owner sets the group, partition, subscription and connection */
    /* `is_active` has changed. Once it is false, the next consumer waits for seat_step_down. It
     * must not call the functions here. */
    void (*changed)(struct seat *seat);
    bool is_active, is_stepping_down;

    struct proxy *proxy; /* NULL once the stream is gone */
    struct list_node in_proxy;
};

bool seat_join(struct broker *broker, struct queue_def *stream, struct seat *seat); /* or full */
void seat_step_down(struct seat *seat);
void seat_leave(struct seat *seat); /* harmless if it never joined */
