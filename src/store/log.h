/* log.h: the one interface between a state machine (the catalog, a queue) and its log, which is
 * either on this node's disk alone or replicated by a Raft group.
 *
 * The machine pulls. Whenever the answer to any call here may have changed (a commit, a finished
 * read, a new leader, a new epoch), the log schedules the task given to log_watch; it never calls
 * the machine. A machine starts from log_snapshot and reads on up to log_committed.
 *
 * Indexes start at 1 and have holes: a group's own entries are not shown, and entries that the
 * machine has let go of may be missing. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"

enum { LOG_HEAD_MAX = 64 };

/* The bytes of an entry come in two parts so that several logs can share one body. */
struct log_entry {
    uint64_t index;
    uint8_t head_len;
    uint8_t head[LOG_HEAD_MAX];
    struct slice body;
};

enum log_durability {
    /* Committed once synced, on a majority in a group. */
    LOG_SYNC,
    /* As LOG_SYNC, for an entry that nobody waits for: it joins the node's next commit, or starts
     * one after a few milliseconds. */
    LOG_LAZY,
    /* For local logs only. It stays in memory until the node's budget is spent, or until a later
     * entry that is not volatile has to be written. It needs no sync: it is committed as soon as
     * all before it are. After a restart it may or may not be there, and its index may be reused
     * unless a later entry or the snapshot survived. */
    LOG_VOLATILE,
};

enum log_read_result {
    LOG_FOUND,
    LOG_END,     /* there is no entry at or after that index */
    LOG_LOADING, /* a worker is reading it; ask again when the task runs */
    /* The entries from the index asked for up to entry->index are damaged or missing, and nothing
     * can bring them back. The store has reported the file. (A group that can repair itself from
     * its peers says LOG_LOADING instead, and gives up leading.) */
    LOG_DAMAGED,
};

struct log_range {
    uint64_t first, last;
};

struct log_snapshot {
    uint64_t index; /* the state is that after this entry; 0 if there is no snapshot */
    struct slice state;
};

enum log_purpose {
    FOR_MESSAGES,    /* or anything else that only adds to what is kept */
    FOR_REPLICATION, /* an entry that a leader has appended already */
    FOR_SNAPSHOT,
};

struct disk_log;
struct log;

/* What an implementation provides; machines use the functions below. */
struct log_methods {
    uint64_t (*append)(struct log *log, struct bytes head, struct slice body,
                       enum log_durability durability);
    enum log_read_result (*read)(struct log *log, uint64_t index, struct log_entry *entry);
    void (*forget)(struct log *log, uint64_t index);
    void (*save_snapshot)(struct log *log, struct log_snapshot snapshot,
                          const struct log_range *keep, size_t keep_count);
    enum log_read_result (*snapshot)(struct log *log, struct log_snapshot *snapshot);
    bool (*has_room)(struct log *log, uint64_t bytes, enum log_purpose purpose);
};

/* An implementation embeds this, keeps it up to date, and calls log_notify after a change. */
struct log {
    const struct log_methods *methods;
    struct loop *loop;
    struct task *watcher;
    struct disk_log *disk; /* this node's copy, for space.h; NULL if there is none */
    uint64_t last; /* the highest index appended on this node, a group's own entries included */
    uint64_t committed; /* never moves back within an epoch, nor past `last` */
    uint64_t chosen;    /* see log_chosen; it may be 0 */
    uint64_t epoch;
    uint64_t term;
    uint32_t leader; /* a group's leader as far as this node knows, else 0; always 0 if local */
    bool leading;
    bool full, low;
    bool wants_snapshot;
};

static inline void log_notify(struct log *log) {
    if (log->watcher != NULL)
        task_schedule(log->loop, log->watcher);
}

static inline void log_ask_for_snapshot(struct log *log) {
    log->wants_snapshot = true;
    log_notify(log);
}

static inline void log_watch(struct log *log, struct task *task) {
    log->watcher = task;
}

static inline uint64_t log_last(const struct log *log) {
    return log->last;
}

static inline uint64_t log_committed(const struct log *log) {
    return log->committed;
}

/* The highest index that is safe to apply; at least log_committed. In the catalog's group it
 * includes entries that a majority has synced but this node has not, which this node may have to
 * fetch again after a crash. */
static inline uint64_t log_chosen(const struct log *log) {
    return log->chosen > log->committed && log->chosen <= log->last ? log->chosen : log->committed;
}

/* Changes when a snapshot from a peer has replaced the log: the machine must start again from it.
 * (A machine that applies its own entries before they are committed must also start again when it
 * finds that log_can_append is false or log_term has changed.) */
static inline uint64_t log_epoch(const struct log *log) {
    return log->epoch;
}

static inline uint64_t log_term(const struct log *log) { /* Raft's; constant in a local log */
    return log->term;
}

static inline uint32_t log_leader(const struct log *log) {
    return log->leader;
}

/* Always true of a local log. True of a group from when this node leads it and has committed an
 * entry of its own term, and so everything that it inherited, until it stops leading. */
static inline bool log_can_append(const struct log *log) {
    return log->leading;
}

/* True while the disk has only its reserve left. Append what frees space, and nothing else. */
static inline bool log_is_full(const struct log *log) {
    return log->full;
}

/* True while the disk is full or below its limit, so that even a little space is worth freeing. */
static inline bool log_is_low(const struct log *log) {
    return log->full || log->low;
}

/* Whether this node's disk can take that many bytes now, besides all that has been appended to any
 * log. If not, ask again when the task runs. Small entries that settle messages need not ask. */
static inline bool log_has_room(struct log *log, uint64_t bytes, enum log_purpose purpose) {
    return log->methods->has_room(log, bytes, purpose);
}

/* Returns the entry's index. Copies the head and takes its own reference to the body. It never
 * fails and never commits re-entrantly. A group's entry is lost if the leader changes before a
 * majority has it; one read back at that index may then be another's. */
static inline uint64_t log_append(struct log *log, struct bytes head, struct slice body,
                                  enum log_durability durability) {
    return log->methods->append(log, head, body, durability);
}

/* Reads the first entry at or after `index`, committed or not. On LOG_FOUND the caller owns a
 * reference to the body. Reading in order is quick, from several places of one log at once too;
 * so is reading a recent entry, or the same one again. */
static inline enum log_read_result log_read(struct log *log, uint64_t index,
                                            struct log_entry *entry) {
    return log->methods->read(log, index, entry);
}

/* Says that the machine does not expect to read this entry again, so it need not be cached. A
 * volatile entry that has not been written is dropped for good. */
static inline void log_forget(struct log *log, uint64_t index) {
    log->methods->forget(log, index);
}

/* Saves the machine's state, taking its own reference. The index may be ahead of log_committed: the
 * snapshot then waits for that entry to commit, is dropped if this node stops leading first, and
 * must not be starved by later ones. Once it is durable, entries up to its index are deleted, a
 * segment at a time, except those in the `keep` ranges (copied; ascending and disjoint). Saving
 * again at the same index is allowed, to keep less. */
static inline void log_save_snapshot(struct log *log, struct log_snapshot snapshot,
                                     const struct log_range *keep, size_t keep_count) {
    log->wants_snapshot = false;
    log->methods->save_snapshot(log, snapshot, keep, keep_count);
}

/* True from when a log with no other replica finds damage until the machine saves a snapshot. What
 * the machine has in memory may be all that is left of the damaged part. */
static inline bool log_wants_snapshot(const struct log *log) {
    return log->wants_snapshot;
}

/* The snapshot from which the entries on this node continue: LOG_FOUND (with index 0 if there is
 * none; the caller owns a reference to the state), LOG_LOADING or LOG_DAMAGED. A saved snapshot
 * that still waits for its entry to commit is dropped. */
static inline enum log_read_result log_snapshot(struct log *log, struct log_snapshot *snapshot) {
    return log->methods->snapshot(log, snapshot);
}
