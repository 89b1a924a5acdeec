/* consumers.h: a queue's consumers, their credit, and whose turn it is. */
#pragma once

#include "base/list.h"
#include "base/slice.h"
#include "queue/settings/settings.h"

struct consumer {
    uint64_t id;
    struct origin *origin;
    uint64_t sent, sent_bytes;
    uint64_t limit, limit_bytes, settled; /* as its proxy last said */
    uint64_t report;
    bool no_ack, exclusive, on_demand, drains, wants_counts;
    bool reads_chunks;
    bool is_away;  /* its origin is away: it stays registered, but is sent nothing */
    bool is_named; /* by the origin's present attachment */
    struct level *level;
    struct list_node in_all;
    struct list_node in_turn;      /* in its level, while it can take a message */
    struct list_node in_demand;    /* while on demand: in `unasked` or `granted`, or in neither */
    struct list_node in_reporting; /* while its report is to be answered */

    struct slice arguments;
    struct consumer_settings settings; /* points into `arguments` */
    struct selector *selector;         /* of a stream's reader, likewise; or NULL */
    uint64_t end_seen; /* of a reader: one more than the last index at which it was caught up */
    struct stream_place {
        uint64_t index; /* the next entry to read; 0 until it has been looked up */
        uint64_t offset, since_ms;
        /* Those from `offset` on, if they have been read, and what they have in common. */
        struct slice records;
        uint64_t enqueued_ms, filter_hash;
        bool is_unpacked; /* from a chunk */
    } place;
};

/* The consumers of one priority. */
struct level {
    int64_t priority;
    size_t count;
    struct list turn;
    struct list_node in_levels;
};

/* A zeroed set is empty. */
struct consumers {
    size_t count;
    struct list all;    /* oldest first */
    struct list levels; /* highest first */
    struct list unasked, granted, reporting;
    struct list caught_up; /* a stream's readers at its end, by in_turn */
    bool single;           /* only `active` gets messages */
    struct consumer *active;
    struct consumer *was_active; /* under the previous leader, until one is chosen */
    struct consumer *exclusive;

    bool had_room;
    uint64_t measured_ms;
    double utilisation;
};

/* The consumer's settings must be filled in. */
void consumers_add(struct consumers *set, struct consumer *consumer);
void consumers_remove(struct consumers *set, struct consumer *consumer);
/* Call it after a change of the consumer's credit. */
void consumers_update(struct consumers *set, struct consumer *consumer);
/* The next single active consumer: the one that was active before a failover; else the oldest that
 * is not away, of the highest priority if `by_priority`; or NULL. */
struct consumer *consumers_candidate(const struct consumers *set, bool by_priority);
void consumers_activate(struct consumers *set, struct consumer *consumer); /* or NULL */

/* The next consumer in round-robin order that has credit, or NULL. */
struct consumer *consumers_next(const struct consumers *set);
/* How many messages the consumer may get in a row: one, if others are waiting. */
uint64_t consumer_share(const struct consumer *consumer);
/* Deducts a delivery from the consumer's credit, and moves it to the back of the round. */
void consumers_charge(struct consumers *set, struct consumer *consumer, uint64_t count,
                      uint64_t bytes);
/* How many messages the consumers could take now. Counting stops at about `enough`. */
uint64_t consumers_credit(const struct consumers *set, uint64_t enough);

void consumers_measure(struct consumers *set, uint64_t now_ms);
double consumers_utilisation(const struct consumers *set, uint64_t now_ms);
