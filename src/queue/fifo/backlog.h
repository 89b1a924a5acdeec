/* backlog.h: the state of a classic or quorum queue: which messages of its log are unsettled, and
 * the state of each. It reads no clock and no disk.
 *
 * Each priority is a lane: the ranges of the log that the queue has not read yet, and their counts.
 * An entry that has been read is open, with a slot for each message, until all of them are settled.
 * So memory grows with the messages in flight, not with the queue's length.
 *
 * Every change to durable messages is also written to `changes`, if that is set, and backlog_replay
 * makes the same changes from those bytes. */
#pragma once

#include "base/heap.h"
#include "base/id_map.h"
#include "base/numbers.h"
#include "base/ring.h"
#include "queue/account.h"
#include "queue/core/entry.h"

struct keep;

/* The numbers are written to disk. */
enum slot_state {
    SLOT_READY,
    SLOT_OUT,     /* detail: the node whose consumer holds it */
    SLOT_DELAYED, /* detail: the cluster time of its retry */
    SLOT_DEAD,    /* detail: the cause of its death (queue/account.h) */
    SLOT_SETTLED, /* detail: an enum fate */
    SLOT_STATES
};

struct slot {
    uint32_t offset; /* of its record in the entry, once the entry is `located` */
    uint32_t body_bytes;
    /* How often it was returned, and how many of those were failures. */
    uint32_t acquired, failures;
    uint64_t detail : 56;
    uint64_t state : 7;
    uint64_t redelivered : 1;
};

struct open_entry {
    uint64_t index, enqueued_ms, queue_ttl_ms; /* of its batch */
    uint32_t count, unsettled, ready;
    uint32_t first_ready; /* no earlier slot is ready */
    uint32_t record_bytes;
    uint8_t lane, flags; /* of its batch */
    /* Opened out of order: it stays, even if settled, until its lane passes it. */
    bool ahead;
    bool located, in_heap;
    bool is_examined; /* by ordering.c */
    struct slot slots[];
};

struct amount {
    uint64_t count, bytes;
};

static inline void amount_add(struct amount *amount, struct amount more) {
    amount->count += more.count;
    amount->bytes += more.bytes;
}

/* Saturates at zero: after damage, the amount may never have included `less`. */
static inline void amount_take(struct amount *amount, struct amount less) {
    amount->count = subtract_saturating(amount->count, less.count);
    amount->bytes = subtract_saturating(amount->bytes, less.bytes);
}

struct stretch {
    uint64_t first, last;
};

struct lane {
    struct ring stretches;           /* ascending; may hold other entries too */
    struct amount unopened, durable; /* `durable` is a part of `unopened` */
    /* This many of the next messages may have been delivered by an earlier leader. */
    uint64_t suspects;
    uint64_t log_bytes;  /* backlog.log_bytes at its last batch */
    struct heap reached; /* on the leader: the indexes of open entries with ready slots */
};

/* What the consumers of one node have at a replicated queue. */
struct seat {
    uint32_t node;
    unsigned flags; /* SEAT_CONSUMES and so on */
};

struct backlog;

/* Each is called after the change. */
struct backlog_watcher {
    void (*opened)(struct backlog *backlog, struct open_entry *entry);
    void (*marked)(struct backlog *backlog, const struct open_entry *entry, uint32_t first,
                   uint32_t count, enum slot_state from);
    void (*closed)(struct backlog *backlog, const struct open_entry *entry);
};

struct backlog {
    struct account *account; /* the queue's */
    struct lane *lanes;
    uint32_t lane_count; /* up to the highest that has been used; see backlog_lane */
    uint32_t lane_limit; /* one for each priority */
    struct id_map open;  /* struct open_entry, by index */
    struct open_entry *recent;
    struct id_map annotated; /* by message id: see annotated.h */
    struct amount slots[SLOT_STATES];
    struct amount unopened;
    struct amount durable; /* of the messages that are not settled */
    uint64_t opened_count; /* durable messages that ever left a lane, since this was made */
    uint64_t log_bytes;
    uint64_t slot_count;
    struct seat *seats;
    size_t seat_count;
    /* While this is set, a classic queue may have delivered up to DELIVERY_WINDOW more messages
     * than its committed changes show. While it is not, they show every delivery. */
    bool delivering;

    /* A batch of format 1 does not say what the queue's TTL was. They all keep the one that the
     * queue had when it was first led after the upgrade. */
    enum { OLD_TTL_UNNEEDED, OLD_TTL_NEEDED, OLD_TTL_KNOWN } old_ttl;
    uint64_t old_ttl_ms;

    /* The log has held a durable message. Until then a purge or the like need not be recorded. */
    bool ever_durable;
    bool leading;
    struct buffer *changes;
    /* Called when the backlog no longer needs an entry. */
    void (*released)(struct backlog *backlog, const struct open_entry *entry);
    struct backlog_watcher *watcher; /* or NULL */
};

enum { DELIVERY_WINDOW = 16384 };

struct mark {
    enum slot_state state;
    uint64_t detail;
    bool redelivered;
    bool acquired, failed; /* each adds one to its count; the second only with the first */
};

static inline struct mark mark_settled(enum fate fate) {
    return (struct mark){.state = SLOT_SETTLED, .detail = fate};
}

void backlog_init(struct backlog *backlog, uint32_t lane_limit, struct account *account);
/* Makes the lane if it has not been used yet, which moves the others. */
struct lane *backlog_lane(struct backlog *backlog, uint32_t number);
void backlog_free(struct backlog *backlog);
void backlog_lead(struct backlog *backlog, struct buffer *changes);

void backlog_add(struct backlog *backlog, uint64_t index, const struct batch *batch,
                 size_t record_bytes);
/* A new entry, all ready, for the caller to give its body sizes and pass to backlog_open. */
struct open_entry *open_entry_new(uint64_t index, const struct batch *batch, size_t record_bytes);
void backlog_open(struct backlog *backlog, struct open_entry *entry);
/* Moves a lane past every entry up to that index. It is recorded only if `record` is set. */
void backlog_pass(struct backlog *backlog, uint32_t lane, uint64_t index, bool record);
/* Changes `count` slots, none of them settled. Returns the entry, or NULL if that freed it. */
struct open_entry *backlog_mark(struct backlog *backlog, struct open_entry *entry, uint32_t first,
                                uint32_t count, struct mark mark);
void backlog_purge(struct backlog *backlog); /* settles what is ready or delayed */
void backlog_set_old_ttl(struct backlog *backlog, uint64_t ttl_ms);
void backlog_set_seat(struct backlog *backlog, struct seat seat); /* no flags remove the seat */
void backlog_set_delivering(struct backlog *backlog, bool delivering);
/* For a new leader: marks as redelivered what its predecessor may have delivered without recording
 * it. */
void backlog_suspect(struct backlog *backlog);

struct open_entry *backlog_find(struct backlog *backlog, uint64_t index);
/* Whether that message, whose entry has been opened, is still to be consumed. */
bool backlog_offers(struct backlog *backlog, uint64_t id);
/* On the leader: the lane's first entry with a ready slot, unless unopened ones may come first. */
struct open_entry *backlog_reached(struct backlog *backlog, uint32_t lane);
/* The lowest index from `index` on that the lane has yet to pass, or 0. */
uint64_t lane_next_index(const struct lane *lane, uint64_t index);

/* The queue's TTL when the entry was enqueued, or UNLIMITED. */
static inline uint64_t backlog_queue_ttl_ms(const struct backlog *backlog,
                                            const struct open_entry *entry) {
    return entry->flags & BATCH_HAS_QUEUE_TTL ? entry->queue_ttl_ms : backlog->old_ttl_ms;
}

static inline bool lane_is_empty(const struct lane *lane) {
    return lane->stretches.count == 0 && lane->reached.count == 0;
}

static inline struct amount backlog_ready(const struct backlog *backlog) {
    return (struct amount){backlog->slots[SLOT_READY].count + backlog->unopened.count,
                           backlog->slots[SLOT_READY].bytes + backlog->unopened.bytes};
}

/* backlog_format.c */

void record_open(struct buffer *out, const struct open_entry *entry);
void record_pass(struct buffer *out, uint32_t lane, uint64_t index);
void record_mark(struct buffer *out, uint64_t index, uint32_t first, uint32_t count,
                 struct mark mark);
enum backlog_event {
    EVENT_PURGE = 4,
    EVENT_DELIVERING,
    EVENT_NOT_DELIVERING,
    EVENT_SUSPECT,
    EVENT_OLD_TTL,
    EVENT_SEAT,
    EVENT_ANNOTATE
};
void write_seat(struct buffer *out, struct seat seat);
void record_event(struct buffer *out, enum backlog_event event);

/* Bad input fails the cursor. After `damage`, when earlier changes are missing, lanes stay where
 * they are, so that an entry whose opening was lost is opened again. */
void backlog_replay(struct backlog *backlog, struct cursor *changes, bool damage);
/* Transient messages are left out of the state, but not out of `keep`. */
void backlog_save(const struct backlog *backlog, struct buffer *state, struct keep *keep);
void backlog_restore(struct backlog *backlog, struct cursor *state, unsigned version);
/* The transient messages, for a backlog that has been restored from the same moment. */
void backlog_save_transient(const struct backlog *backlog, struct buffer *state);
void backlog_restore_transient(struct backlog *backlog, struct cursor *state);
/* For backlog_restore: takes an entry whose slots are filled in. */
void backlog_adopt(struct backlog *backlog, struct open_entry *entry);
