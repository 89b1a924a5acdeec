/* core.h: what the types of queue have in common, for the files of this folder.
 *
 * The core follows the log, stores batches, answers proxies and keeps the consumers. What becomes
 * of the messages is up to a machine: fifo (classic and quorum queues), stream, delay or kv. */
#pragma once

#include "base/id_map.h"
#include "base/ring.h"
#include "cluster/clock.h"
#include "queue/core/consumers.h"
#include "queue/core/entry.h"
#include "queue/core/producers.h"
#include "queue/queue.h"
#include "queue/settings/settings.h"
#include "store/replay.h"

/* The queue's record of a proxy that is attached, or was and may attach again. */
struct origin {
    struct list_node in_queue;
    uint32_t node;
    bool is_reader;
    uint64_t incarnation, attachment; /* the second is 0 while it is not attached */
    bool is_away;                     /* until its next MAIL_RECLAIM */
    bool is_awaited;                  /* by a new leader */
    struct ring held_back;   /* struct mail: what has come while the queue holds back (removal.c) */
    struct ring inbox;       /* struct letter: its mail, in order, until each can be handled */
    struct ring batches;     /* struct mail: those that wait for room on the disk */
    struct id_map consumers; /* struct consumer */
    size_t reclaimed_bytes;  /* of the MAIL_RECLAIM that waits at the head of the inbox */
    /* How far a stream has scanned for the browse at the head of the inbox. */
    uint64_t browsed_index;
};

struct letter {
    struct mail mail;
    uint64_t after_index; /* the last batch that had been stored when it came */
};

/* The ranges of the log that a snapshot needs, in any order and perhaps overlapping. */
struct keep {
    struct log_range *ranges;
    size_t count, capacity;
};

void keep_add(struct keep *keep, uint64_t first, uint64_t last);
void keep_merge(struct keep *keep); /* makes them ascending and disjoint */

struct needs;

struct machine {
    /* State. The leader calls apply_batch as it appends, and makes its changes before it records
     * them in queue->changes; everyone else applies both once they are committed. */
    void (*create)(struct queue *queue);
    void (*destroy)(struct queue *queue);
    void (*save)(struct queue *queue, struct buffer *state, struct keep *keep);
    void (*restore)(struct queue *queue, struct cursor *state);
    void (*apply_batch)(struct queue *queue, uint64_t index, const struct batch *batch,
                        struct bytes records);
    void (*apply_changes)(struct queue *queue, struct cursor *changes);
    bool applies_records; /* apply_batch reads them */

    /* Leading. */
    /* Stores a prefix of the batch through queue_store, and returns its number of messages. */
    uint32_t (*enqueue)(struct queue *queue, struct batch *batch, struct slice records);
    /* Handles mail that the core does not. Return false to be called again after the next event. */
    bool (*handle)(struct queue *queue, struct origin *origin, const struct mail *mail);
    void (*work)(struct queue *queue); /* whatever can be done now: deliver, expire, trim */
    void (*report)(struct queue *queue, struct queue_report *report);

    /* Optional. */
    void (*take_over)(struct queue *queue);
    /* Both or neither, for compaction.h. `reduce` returns whether an entry is needed at all, and
     * may replace its body with a smaller one (reduced.h). */
    void (*list_needs)(struct queue *queue, struct needs *needs);
    bool (*reduce)(struct queue *queue, struct log_entry *entry);
    void (*report_head)(struct queue *queue, struct head_report *report);
    size_t (*blocked_keys)(struct queue *queue, struct blocked_key *keys, size_t most);
    /* False while it cannot accept a consumer yet. */
    bool (*prepare_consumer)(struct queue *queue);
    void (*node_left)(struct queue *queue, uint32_t node); /* also if it has nothing to reclaim */
    void (*transferred)(struct queue *queue, const struct mail_transferred *news);
    /* The queue has had no consumer and no get for a while. Return false to be called again. */
    bool (*idle)(struct queue *queue);
    uint64_t (*next_offset)(struct queue *queue);
    bool (*is_passing_on)(struct queue *queue); /* a deletion now would lose dead letters */

    /* For queue/handover.h, of a machine that can be handed over. */
    bool (*is_forwarding)(struct queue *queue); /* the forwarder has yet to report on a message */
    /* What `save` leaves out. It is restored after the snapshot, and before take_over. */
    void (*save_transient)(struct queue *queue, struct buffer *state);
    void (*restore_transient)(struct queue *queue, struct cursor *state);
};

extern const struct machine fifo_machine, stream_machine, delay_machine, kv_machine;

enum queue_stage { STAGE_RESTORING, STAGE_FOLLOWING, STAGE_LEADING };

struct queue {
    struct queue_host *host;
    struct loop *loop;
    const struct queue_def *def;
    struct log *log;
    const struct machine *machine;
    void *state; /* the machine's */
    struct queue_settings settings;
    enum queue_stage stage;
    bool stopping;
    /* A stop waits for moves, or it would leave their messages in two queues. */
    bool is_moved_from;       /* a move may hold some of its messages */
    uint64_t moved_in_index;  /* of the last batch that a move brought */
    uint64_t inherited_index; /* the end of the log when this leader took over */

    struct task task;
    struct timer timer;
    uint64_t wake_ms;     /* cluster time; the earliest asked for in this run of the task */
    uint64_t budget_turn; /* the turn that `budget_bytes` is for */
    int64_t budget_bytes; /* how much more it may handle before it yields to other queues */

    /* replica.c */
    struct replay replay;
    uint64_t term;
    uint32_t known_leader;
    uint8_t snapshot_version; /* of the one that is being restored */
    bool damaged;             /* some entries were skipped */
    bool changes_awaited;     /* something waits for the commit of `changes` */
    bool are_changes_lazy;    /* the last were appended as LOG_LAZY */
    struct buffer changes;    /* not yet appended */
    uint64_t changes_index;   /* of the last changes that were appended */
    uint64_t churn_bytes;     /* appended and freed since the last snapshot */
    uint64_t snapshot_index, snapshot_bytes;

    struct settled_entries { /* reduced.c */
        struct ring indexes;
        size_t recorded_count; /* the first of them are settled by `changes_index` */
        uint64_t changes_index;
    } settled;

    struct compacting { /* compaction.c. Times are on the loop's clock. */
        struct compaction *state;
        uint64_t survey_ms; /* 0 if none is due */
        uint64_t overhead_bytes, overhead_ends_ms;
    } compacting;

    /* enqueue.c */
    struct sender *senders;
    size_t sender_count;
    struct producers *producers;
    struct duplicates *duplicates;
    /* Both hold struct awaited. They are separate so that no confirm waits behind a lazy change. */
    struct ring awaited_batches, awaited_changes;
    uint64_t last_batch_index; /* of those that this leader has stored */
    uint64_t last_batch_ms;    /* cluster time, whoever stored it */
    struct unsynced {
        uint64_t bytes, awaited_index, next_index;
    } unsynced;
    uint64_t hidden_count, hidden_bytes; /* appended, but invisible until committed */

    /* origins.c */
    struct list origins;
    struct consumers consumers;
    uint64_t gathering_ends_ms; /* absence.c */
    struct ring outbox;         /* outbox.c */

    /* lifetime.c */
    uint64_t used_ms;          /* on the loop's clock: the last declare, get or consumer */
    int64_t expires_ms;        /* the x-expires value that `used_ms` applies to */
    uint64_t unused_before_ms; /* as in the last ENTRY_UNUSED */
    enum ending {
        ENDING_NOT,
        ENDING_ASKED,   /* it has sent MAIL_UNUSED, and holds back for the answer */
        ENDING_RETIRED, /* it sends MAIL_RETIRED once `ending_index` is committed */
        ENDING_MISSED,  /* the deletion did not happen */
    } ending;
    uint64_t ending_index;
    uint64_t ending_batch_index; /* its last batch when it was due to be deleted */
    uint64_t passing_on_until_ms;
    bool had_consumer, is_idle;

    /* removal.c. Times are on the loop's clock. */
    uint64_t held_until_ms;
    uint64_t retired_mark; /* the definition's kept_index when the queue last retired, plus one */
    uint64_t keep_asked_ms;
    /* Retired by an if-empty delete: it refuses messages instead of holding them back. */
    bool retired_empty;

    struct handover {
        struct task *watcher;
        uint64_t
            leaving_since_ms; /* 0, or since when it has sent no dead letter in order to freeze */
        struct slice live;    /* from queue_continue, until it takes over */
        bool is_frozen;
        bool is_continued; /* it took over from a frozen queue, whose consumers are still there */
    } handover;

    /* accounting.c */
    struct account account;
    struct loss_watch *loss_watch;
    uint64_t recorded_progress;
    bool had_transient;

    uint64_t active_ms; /* on the loop's clock */
    struct meter meter;
};

/* queue.c */

static inline void queue_wake(struct queue *queue) {
    task_schedule(queue->loop, &queue->task);
}

/* Cluster time (cluster/clock.h), which is the only time that a queue stores. */
static inline uint64_t queue_now_ms(const struct queue *queue) {
    return clock_ms(queue->host->clock);
}

/* During the task: asks for another run by that cluster time. */
static inline void queue_wake_at(struct queue *queue, uint64_t cluster_ms) {
    if (cluster_ms < queue->wake_ms)
        queue->wake_ms = cluster_ms;
}

static inline void queue_wake_at_loop_time(struct queue *queue, uint64_t now_ms) {
    queue_wake_at(queue, queue_now_ms(queue) + now_ms - queue->loop->now_ms);
}

/* Work is counted in bytes, and a step costs at least this many. */
enum { STEP_COST_BYTES = 256 };

static inline void queue_spend(struct queue *queue, uint64_t bytes) {
    queue->budget_bytes -= (int64_t)(bytes + STEP_COST_BYTES);
}

/* Once this is false, stop: the task runs again in the next turn. */
static inline bool queue_has_budget(const struct queue *queue) {
    return queue->budget_bytes > 0;
}

void queue_refresh_budget(struct queue *queue);

static inline bool queue_is_replicated(const struct queue *queue) {
    return queue_traits(queue->def)->is_replicated;
}

/* A stopping queue refuses moved messages, unless it is replicated and so will get another
 * leader. */
static inline bool queue_refuses_moves(const struct queue *queue) {
    return queue->stopping && !queue_is_replicated(queue);
}

/* A classic queue's log is never truncated, so its entries need not be committed first. But a crash
 * must not make it forget the id of a message that a consumer has seen. */
static inline bool queue_hides_uncommitted(const struct queue *queue) {
    return queue_is_replicated(queue) || queue->settings.deduplication_window_ms > 0;
}

/* The last entry whose messages may be consumed. */
static inline uint64_t queue_visible_index(const struct queue *queue) {
    return queue_hides_uncommitted(queue) ? log_committed(queue->log) : log_last(queue->log);
}

void queue_count(struct queue *queue, enum counter counter, uint64_t amount);
void queue_set_levels(struct queue *queue, uint64_t ready, uint64_t unacked, uint64_t waiting);
void queue_post(struct queue *queue, uint32_t node, struct mail mail);

/* replica.c */

void replica_reset(struct queue *queue); /* forgets all state, to read it again */
void replica_follow(struct queue *queue);
bool replica_is_current(const struct queue *queue); /* false once a reset is due */
void replica_flush(struct queue *queue);            /* appends queue->changes */
/* As replica_flush, and has all changes so far committed without delay. */
void replica_hurry(struct queue *queue);
/* As replica_flush, and records whose settlement the changes hold. */
void replica_flush_settled(struct queue *queue, const struct sender *sender);
/* Appends an entry and returns its index. Takes the bytes of `body`. */
uint64_t replica_append_entry(struct queue *queue, enum entry_kind kind, struct buffer *body,
                              enum log_durability durability);
/* The same for an entry whose body is one number. */
uint64_t replica_append_number(struct queue *queue, enum entry_kind kind, uint64_t number,
                               enum log_durability durability);
/* Appends a snapshot's state. The ranges that it keeps are ascending and disjoint. */
void replica_save(struct queue *queue, struct buffer *state, struct keep *keep);
void replica_maybe_snapshot(struct queue *queue);
void replica_count_churn(struct queue *queue, uint64_t bytes, bool durable);
/* The machine no longer needs that much of the entry at that index. */
void replica_count_freed(struct queue *queue, uint64_t index, uint64_t bytes, bool durable);
void replica_request_snapshot(struct queue *queue);

/* accounting.c */

/* Writes the account as a restart should find it, without transient messages, and recent losses. */
void accounting_save(struct queue *queue, struct buffer *out);
void accounting_restore(struct queue *queue, struct cursor *in); /* reads to the end of `in` */
/* Makes the account agree with the state, after damage or a snapshot that has no account. */
void accounting_balance(struct queue *queue);
/* For the log and the doctor, of discards that no operator asked for. The machine counts them. */
void accounting_note_discards(struct queue *queue, enum fate fate, uint64_t count);
void accounting_refuse(struct queue *queue, uint64_t count);
void accounting_work(struct queue *queue);
void accounting_forget_losses(struct queue *queue);
void accounting_report(const struct queue *queue, struct queue_report *report);

/* handover.c */

void handover_restore(struct queue *queue); /* the first step of taking over */

/* newer.c */

/* As log_read, but it refuses an entry of a kind, or with flags, that this release does not know.
 */
enum log_read_result queue_read(struct queue *queue, uint64_t index, struct log_entry *entry);
/* Logs that `what`, such as "a snapshot", needs a newer release, and halts the node. */
_Noreturn void queue_refuse_newer(struct queue *queue, const char *what, uint64_t index);

/* enqueue.c */

void enqueue_batch(struct queue *queue, struct origin *origin, const struct mail *mail);
uint64_t queue_store(struct queue *queue, const struct batch *batch, struct slice records);
struct sender sender_at(struct queue *queue, const struct origin *origin);
bool sender_repeats(const struct queue *queue, const struct origin *origin, uint64_t sequence);
void senders_note(struct queue *queue, struct sender sender);
/* Sends the answer once every change recorded so far is committed. */
void answer_when_committed(struct queue *queue, const struct origin *origin, struct mail answer,
                           bool urgent);
void answers_release(struct queue *queue);

/* origins.c */

struct origin *origin_find(const struct queue *queue, uint32_t node, bool is_reader);
struct origin *origin_new(struct queue *queue, uint32_t node, bool is_reader);
void origin_drop(struct queue *queue, struct origin *origin); /* harmless if NULL */
void origin_clear_inbox(struct origin *origin);
struct consumer *origin_add_consumer(struct queue *queue, struct origin *origin,
                                     const struct mail *subscribe);
void origin_remove_consumer(struct queue *queue, struct consumer *consumer);
void origins_receive(struct queue *queue, struct mail *mail);
void origins_resume(struct queue *queue); /* handles held-back mail, once the hold has ended */
void origins_serve(struct queue *queue);
/* False until everything that arrived before the question is visible. */
bool queue_may_answer(struct queue *queue, const struct letter *question);
/* As queue_report, after pending deliveries and expiries. False to try again later. */
bool queue_count_settled(struct queue *queue, struct queue_report *report);
void origins_drop_node(struct queue *queue, uint32_t node);
void origins_dismiss(struct queue *queue); /* tells each proxy to look for the leader */
struct mail origin_address(const struct queue *queue, const struct origin *origin,
                           struct mail mail);
void origin_post(struct queue *queue, const struct origin *origin, struct mail mail);
void origin_refuse(struct queue *queue, const struct origin *origin, const struct mail *request,
                   enum refusal why);
void origin_answer(struct queue *queue, const struct origin *origin, const struct mail *request,
                   struct mail answer);

/* absence.c */

/* A seat records what kinds of consumer a node has on a queue. The numbers are written to disk. */
enum { SEAT_CONSUMES = 1 << 0, SEAT_ACTIVE = 1 << 1, SEAT_EXCLUSIVE = 1 << 2 };

void absence_begin(struct queue *queue, struct origin *origin);
/* Removes consumers not named again. */
void absence_end(struct queue *queue, struct origin *origin);
unsigned absence_seat(const struct queue *queue, const struct origin *origin);
/* For a new leader: restores the node's seat, as one placeholder for all its consumers. */
void absence_inherit(struct queue *queue, uint32_t node, unsigned seat);
/* Summons the live nodes, and drops those that are gone. */
void absence_gather(struct queue *queue);
bool absence_is_gathering(struct queue *queue); /* true until every live node has answered */

/* outbox.c */

/* Takes the payload. With `awaits_changes`, a replicated queue sends it only once the changes of
 * this run are committed. */
void outbox_post(struct queue *queue, const struct mail *mail, bool awaits_changes);
void outbox_seal(struct queue *queue); /* after the run's changes have been appended */
void outbox_release(struct queue *queue);
void outbox_discard(struct queue *queue);

/* lifetime.c */

void lifetime_take_over(struct queue *queue);
void lifetime_use(struct queue *queue);
void lifetime_consumer_left(struct queue *queue);
bool lifetime_may_end(struct queue *queue);         /* if not, the task runs again when it may */
void lifetime_resume(struct queue *queue);          /* cancels any pending deletion and hold */
void lifetime_end(struct queue *queue);             /* on MAIL_MAY_END */
bool lifetime_is_ending(const struct queue *queue); /* it expects to be deleted at once */
void lifetime_stop(struct queue *queue);            /* records for how long it has been unused */
void lifetime_work(struct queue *queue);

/* removal.c */

bool removal_is_retired(const struct queue *queue);
/* While this is true, publishes, gets and questions wait in their origin's held_back. */
bool removal_holds_back(const struct queue *queue);
void removal_hold(struct queue *queue, uint64_t duration_ms);
void removal_release(struct queue *queue);
/* Returns the entry that must be committed before the catalog may delete it, or 0. */
uint64_t removal_retire(struct queue *queue, bool is_empty);
void removal_work(struct queue *queue);
/* Called when MAIL_HOLD or MAIL_RETIRE arrives. False if it was refused. */
bool removal_admit(struct queue *queue, struct origin *origin, const struct mail *mail);
/* Called when that mail reaches the head of the inbox. False to be called again. */
bool removal_prepare(struct queue *queue, struct origin *origin, const struct letter *letter);
bool removal_purge(struct queue *queue, struct origin *origin, const struct mail *mail);
