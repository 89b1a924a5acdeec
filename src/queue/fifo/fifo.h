/* fifo.h: the machine of classic and quorum queues; private to this folder. The backlog is the
 * replicated state. The rest belongs to the leader, and a new leader rebuilds it from the
 * backlog. */
#pragma once

#include "queue/core/transfers.h"
#include "queue/fifo/backlog.h"

enum { MOST_RETURNS_KEPT_MS = 10000 };

struct fifo {
    struct backlog backlog;
    struct queue *queue;

    struct loaded {
        uint64_t index;
        struct slice body;
    } loaded;                 /* the entry last read, held until the machine's work is done */
    uint64_t transient_floor; /* transient batches up to here are from before a restart */
    uint64_t offered_index;   /* the batches up to here have been offered to consumers */
    uint64_t offer_ends_ms;   /* until when on-demand consumers may claim later batches; or 0 */
    /* On a follower: a refused batch, until the changes that open it are applied; or 0. */
    uint64_t refused_index;

    struct heap retries; /* (cluster time, id); may include slots that are no longer delayed */
    struct transfers dead_letters;

    /* deliver.c: what a classic queue must commit before a delivery. */
    uint64_t delivering_index;
    uint64_t opened_committed, opened_pending, opened_pending_index;

    bool has_expired_all;
    uint32_t most_returns;
    uint64_t most_returns_ms, most_returned_id;

    /* head.c: the oldest unacknowledged message and the next ready one, as last reported. */
    struct head_timestamp {
        uint64_t id, seconds;
        bool is_loading;
    } heads[2];
};

static inline struct fifo *fifo_of(const struct queue *queue) {
    return queue->state;
}

enum finding { FOUND_NOTHING, FOUND, FOUND_LATER /* the task will run again */ };

/* read.c */

/* The entry whose `first_ready` slot is the head of the queue, among those up to that index. */
enum finding fifo_head(struct fifo *fifo, uint64_t last_index, struct open_entry **entry);
enum finding fifo_lane_head(struct fifo *fifo, uint32_t lane, struct open_entry **entry);
/* The lowest index from `index` on that some lane has yet to pass, or UINT64_MAX. */
uint64_t fifo_next_unpassed(const struct fifo *fifo, uint64_t index);
/* Moves on a lane that has that lowest unpassed index. False if the entry has to be read first. */
bool fifo_advance_at(struct fifo *fifo, uint64_t index);
/* The entry of that index, opened out of turn if need be. */
enum finding fifo_entry(struct fifo *fifo, uint64_t index, struct open_entry **entry);
/* Puts the entry's records in fifo->loaded. If they are damaged, the entry is settled and gone. */
enum finding fifo_load(struct fifo *fifo, struct open_entry *entry);
/* Records of the loaded entry. */
struct bytes fifo_records(const struct fifo *fifo, const struct open_entry *entry, uint32_t first,
                          uint32_t count);
struct open_entry *fifo_open(struct fifo *fifo, uint64_t index, const struct batch *batch,
                             struct bytes records);
bool fifo_batch_is_alive(const struct fifo *fifo, uint64_t index, const struct batch *batch);

/* needs.c */

void fifo_list_needs(struct queue *queue, struct needs *needs);
bool fifo_reduce(struct queue *queue, struct log_entry *entry);

/* limits.c */

uint32_t fifo_enqueue(struct queue *queue, struct batch *batch, struct slice records);
/* The cluster time at which a slot of the loaded entry expires, or UINT64_MAX. */
uint64_t fifo_expiry_ms(const struct fifo *fifo, const struct open_entry *entry, uint32_t place);
/* Dead-letters those slots, or drops them. Returns as backlog_mark does. */
struct open_entry *fifo_kill(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                             uint32_t count, unsigned cause);
/* Kills the expired messages at the start of the entry's ready ones. False if there were none. */
bool fifo_expire_head(struct fifo *fifo, struct open_entry *entry);
bool fifo_may_expire(const struct fifo *fifo); /* false while dead letters pile up */
void fifo_enforce_limits(struct fifo *fifo);
void fifo_send_dead_letters(struct fifo *fifo);
/* The forwarder is done with it. It may have been purged or deleted meanwhile. */
void fifo_settle_dead_letter(struct fifo *fifo, uint64_t id, bool is_lost);
/* Drops the dead letters that cannot leave, and returns how many they were. */
uint64_t fifo_purge_dead_letters(struct fifo *fifo);

/* deliver.c */

bool fifo_prepare_consumer(struct queue *queue);
void fifo_deliver(struct fifo *fifo);
bool fifo_get(struct fifo *fifo, struct origin *origin, const struct mail *mail);

/* settle.c */

void fifo_settle(struct fifo *fifo, struct origin *origin, const struct mail *mail);
void fifo_release_retries(struct fifo *fifo);
enum { ANY_NODE = 0 };
/* Requeues all that the node holds. Without `has_lost_consumers` it is about to name what they
 * still have, and the rest never reached them. */
void fifo_take_back(struct fifo *fifo, uint32_t node, bool has_lost_consumers);

/* holders.c */

void fifo_record_seats(struct fifo *fifo);
void fifo_inherit_holders(struct fifo *fifo);
bool fifo_reclaim(struct fifo *fifo, struct origin *origin, const struct mail *mail);
void fifo_node_left(struct queue *queue, uint32_t node);

/* head.c */

void fifo_report_head(struct queue *queue, struct head_report *report);
void fifo_finish_timestamps(struct fifo *fifo); /* the reads that a report has begun */

/* dispose.c */

bool fifo_dispose(struct fifo *fifo, struct origin *origin, const struct mail *mail);

/* browse.c */

bool fifo_browse(struct fifo *fifo, struct origin *origin, const struct mail *mail);
