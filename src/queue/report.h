/* report.h: what a running queue says about itself. */
#pragma once

#include "queue/account.h"
#include "queue/meter.h"

enum { LOSSES_KEPT_MS = 5 * 60 * 1000 };

/* What a leader has discarded by itself or refused, since it last did neither for LOSSES_KEPT_MS.
 * Times are on the loop's clock. */
struct losses {
    struct account counts;
    uint64_t began_ms, last_ms, last_discard_ms, last_refusal_ms;
};

struct deduplication_report {
    uint64_t ids, oldest_age_ms;
    uint64_t dropped;       /* duplicates, which never entered the queue */
    uint64_t forgotten;     /* ids, before their window had ended */
    uint64_t overflowed_ms; /* when this leader last forgot one so, on the loop's clock; or 0 */
};

enum {
    /* An ordered queue looks no further ahead once what it keeps of the messages takes this. */
    ORDERING_MEMORY_BYTES = 128 * 1024 * 1024,
    /* A waiting message keeps the slots of its whole batch in memory, so batches are short. */
    ORDERED_BATCH_MESSAGES = 32,
};

/* Of the messages that the leader has looked at, which it does when a consumer has room. */
struct ordering_report {
    uint64_t keys;
    uint64_t waiting; /* behind another of their key */
    bool is_full;     /* see ORDERING_MEMORY_BYTES */
};

/* A key whose messages wait for its first one. */
struct blocked_key {
    struct bytes value; /* valid until the current task ends */
    uint64_t waiting;
    uint64_t first_id;
    uint64_t blocked_ms; /* for how long that has been the first, under this leader */
    uint64_t due_ms;     /* a date; 0 unless it is delayed */
    uint32_t returns;
    uint32_t holder; /* a node, or 0 */
};

/* Sizes are those of the bodies. A stream's messages all count as ready. */
struct queue_report {
    uint64_t ready, ready_bytes;
    uint64_t unacked, unacked_bytes;
    uint64_t delayed;                         /* waiting for a retry, or in a delayed exchange */
    uint64_t dead_letters, dead_letter_bytes; /* not yet confirmed by their targets */
    uint64_t stuck;                           /* the dead letters that are waiting for a target */
    uint64_t persistent, persistent_bytes;    /* the durable ones among all messages */
    uint64_t consumers;
    /* The share of the last seconds in which some consumer had room for a message, 0 to 1. */
    double consumer_utilisation;
    bool has_consumer_room;      /* some consumer has it now */
    uint64_t oldest_enqueued_ms; /* wall time, of the oldest ready message; 0 if there is none */
    uint64_t active_ms;          /* wall time of the last traffic */
    uint64_t most_returns;       /* the highest return count of a recently returned message */
    uint64_t most_returned_id;   /* of that message */
    uint64_t hidden;             /* not yet committed, and so left out of `ready` and `account` */
    struct account account;
    struct deduplication_report deduplication;
    struct ordering_report ordering;
    const struct losses *losses;        /* NULL if there are none; valid as long as `meter` */
    uint64_t first_offset, next_offset; /* of a stream: it holds those from first up to next */
    uint64_t memory_bytes;              /* of its state; the node's cache is not counted */
    const struct meter *meter;          /* valid until the current task ends */
};

static inline uint64_t queue_report_depth(const struct queue_report *report) {
    return report->ready + report->unacked + report->delayed + report->dead_letters;
}

/* The deaths in the queues that a node has led, as RabbitMQ counts them: by the queue's type and
 * its strategy at the time. */
enum death_strategy {
    STRATEGY_DISABLED,
    STRATEGY_AT_MOST_ONCE,
    STRATEGY_AT_LEAST_ONCE,
    STRATEGIES
};

struct death_counts {
    uint64_t died[2][STRATEGIES][DEATH_REASONS]; /* classic, then quorum */
    uint64_t confirmed;                          /* at-least-once dead letters that have arrived */
};

struct queue_settings;
enum death_strategy death_strategy_of(const struct queue_settings *settings);

#define NO_TIMESTAMP UINT64_MAX

/* What takes a search of the messages in flight, and so is left out of a queue_report. */
struct head_report {
    /* The earlier timestamp property of the next ready message and the oldest unacknowledged one.
     * One that has to be fetched from the disk counts from the next report on. */
    uint64_t timestamp_s;
    uint64_t returned; /* ready messages that a consumer has given back */
};
