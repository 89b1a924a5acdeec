/* question.h: what can be asked of a queue apart from consuming from it. */
#pragma once

#include "message/message.h"
#include "queue/tracking.h"

enum question_kind {
    /* Returns the counts for declare-ok, and resets x-expires. A queue that is being deleted
     * (auto-delete, x-expires, ASK_RETIRE) answers 404 once it is gone: declare it again. */
    ASK_DECLARE,
    ASK_PURGE, /* 406 if the request was delayed and the queue has taken messages since */
    /* Before a delete: 406 as for a purge, or if if_unused or if_empty does not hold. Otherwise the
     * queue takes no message or consumer until the catalog has deleted it, or has kept it. */
    ASK_RETIRE,
    /* A page of the ready and delayed messages, oldest first, without touching them. */
    ASK_BROWSE,
    /* Not of a stream. 404 if the message has left, and 406 if `how` does not apply to it. */
    ASK_DISPOSE,
    /* Of a stream: `messages` is its next offset, and `next_position` the first of its last batch.
     */
    ASK_STREAM_END,
    /* What a stream keeps under `name`, or under all if that is empty, as a page (tracking.h).
     * `messages` is its next offset. */
    ASK_TRACKING,
};

enum disposal {
    DISPOSE_DELETE,
    DISPOSE_DEAD_LETTER,
    DISPOSE_RELEASE, /* ends a retry's delay. For a held message see sessions_take_away. */
};

struct question {
    enum question_kind kind;
    bool if_unused, if_empty; /* retire, with the clock_request_ms of the deletion as position */
    uint64_t position;        /* browse: 0, a message's id, or the last answer's next_position */
    struct bytes query;       /* browse of a key-value log, in place of a position */
    bool by_time;             /* browse of a stream: `position` is a date */
    uint32_t limit;           /* browse: at most this many, and about 256 KiB */
    enum tracking_subject subject;
    struct bytes name;
    bool shows_all;    /* browse: held messages and waiting dead letters too */
    enum disposal how; /* dispose, of the message whose id is `position` */
};

struct browsed {
    uint64_t id;          /* stable while the message is in its queue; in a stream, its offset */
    uint64_t enqueued_ms; /* a date */
    uint64_t due_ms;      /* a date; 0 unless it is delayed */
    uint32_t acquired_count, delivery_count;
    uint32_t holder; /* the node of the consumer that holds it, or 0 */
    bool redelivered, is_dead_letter;
    struct bytes record; /* for read_message */
};

static inline void write_browsed(struct buffer *b, const struct browsed *m) {
    write_u64(b, m->id);
    write_u64(b, m->enqueued_ms);
    write_u64(b, m->due_ms);
    write_u32(b, m->acquired_count);
    write_u32(b, m->delivery_count);
    write_u32(b, m->holder);
    write_u8(b, m->redelivered);
    write_u8(b, m->is_dead_letter);
    write_long_string(b, m->record);
}

static inline bool read_browsed(struct cursor *c, struct browsed *m) {
    m->id = read_u64(c);
    m->enqueued_ms = read_u64(c);
    m->due_ms = read_u64(c);
    m->acquired_count = read_u32(c);
    m->delivery_count = read_u32(c);
    m->holder = read_u32(c);
    m->redelivered = read_u8(c);
    m->is_dead_letter = read_u8(c);
    m->record = read_long_string(c);
    return !c->failed;
}
