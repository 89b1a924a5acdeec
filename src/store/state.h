/* state.h: the store as the loop holds it, for the files of this folder alone. Workers never see
 * these structs: a job names a file by its id, which is looked up again when the job is done. */
#pragma once

#include "base/id_map.h"
#include "base/numbers.h"
#include "base/ring.h"
#include "os/file.h"
#include "os/job.h"
#include "store/batch.h"
#include "store/unsynced.h"
#include "store/verify.h"

/* A record starts at `offset`, and all before it have an index below `index`. */
struct seek_point {
    uint64_t index, offset;
};

enum { SEEK_POINTS = 8 };

/* One point for each eighth of a file, where known, so that no read scans much more than that. */
struct seek_table {
    uint64_t stride;
    struct seek_point points[SEEK_POINTS];
};

struct seek_points {
    struct seek_point *items; /* ascending */
    size_t count, capacity;
};

/* A point after every record, up to some place in the file. */
struct seek_index {
    struct seek_points points;
    struct list_node in_store;
    unsigned seeks; /* beyond its end, since it was last extended */
};

/* The files of the shared log that a segment's records refer to. */
struct shared_files {
    uint64_t *numbers;
    size_t count, recorded_count; /* the ledger lists the first `recorded_count` */
    uint64_t bytes;               /* of the bodies that were referred to since the start */
};

/* A file of a log: a segment proper, or a snapshot, which is written and read like one. */
struct segment {
    struct file_id id;
    struct disk_log *log;
    uint64_t first;
    struct file_end appended; /* including records that are still in a batch */
    struct file_end readable; /* what has been written */
    struct file_end recorded; /* what the ledger says, and so what a restart finds; 0 if nothing */
    struct seek_table seeks;
    struct seek_index index;
    struct seek_point resume; /* where the last load stopped */
    uint64_t resume_bytes;    /* and how much it read */
    /* What recent loads have read or skipped, and how much of it was used. Each load halves both.
     */
    uint64_t passed_bytes, used_bytes;
    struct shared_files shared;
    size_t user_count;             /* in the shared log: how many segments refer to it */
    size_t extent;                 /* its place in the open commit's batch, from 1; or 0 */
    struct list_node in_journaled; /* while it has bytes that only the journal makes durable */
    bool closed;                   /* takes no more records */
    bool name_is_synced;
    bool is_rewrite;     /* its entries are in no tail, so a read waits until it is written */
    bool deserves_spare; /* may reuse a deleted file: the segment before it grew to full size */
    bool obsolete;       /* would have been deleted but for the pin */
    bool damaged, unreadable;
};

enum entry_state {
    ENTRY_VOLATILE, /* in memory alone */
    ENTRY_DEFERRED, /* in memory and in the journal */
    ENTRY_WRITING,
    ENTRY_CLEAN,   /* in a file too */
    ENTRY_GONE,    /* an empty place in a tail */
    ENTRY_DAMAGED, /* in a run: stands for the lost entries that end with its index */
};

struct cached_entry {
    struct disk_entry value;
    enum entry_state state;
    bool forgotten; /* evict it as soon as it is clean */
    /* Of a deferred entry: */
    bool is_shared;  /* another log's entry has the same body, and bears its cost */
    bool is_carried; /* it has been copied from one journal file to the next */
    bool is_old;     /* the node has been found quiet since it came */
    bool is_lost;    /* in a recovery: its body was damaged */
};

/* A log's newest entries: first the clean, then those being written, the deferred, the volatile. */
struct tail {
    struct ring entries; /* of struct cached_entry, ascending */
    size_t counts[ENTRY_GONE + 1];
    struct list_node in_volatile, in_deferred, in_clean;
};

/* One log's part in one commit. */
struct share {
    struct list_node in_commit;
    struct disk_log *log;
    uint64_t stores_through, files_through;
    uint64_t first_awaited; /* the first entry that waits for this commit; or 0 */
    bool records_log, records_details, has_vote;
};

enum log_role { ROLE_DURABLE, ROLE_TEMPORARY, ROLE_STAGED };

struct disk_log {
    struct log local; /* the interface of a local log; a replica uses only its watcher and `last` */
    struct store *store;
    uint64_t id;
    enum log_role role;
    bool recorded; /* the ledger knows of it */
    bool has_forgotten;
    size_t flaw_count; /* how many of its files are flawed */

    /* What it held at start-up and scrub.c has not yet verified. */
    uint64_t unchecked_last;
    bool is_snapshot_unchecked;
    bool checks_everything; /* however long the backlog takes */
    struct list_node in_checks;

    uint64_t first;
    uint64_t batched; /* entries up to here are in a batch or a file, or were dropped unwritten */
    uint64_t stored;
    uint64_t filing, filed; /* as `batched` and `stored`, but not counting deferred entries */
    bool defers;
    uint64_t defers_from_ms;
    struct share shares[2]; /* as in store.commits */

    struct disk_vote vote;
    uint64_t commit;
    bool is_commit_unrecorded;
    struct bytes metadata;
    struct disk_label label;
    struct disk_mark *marks;
    size_t mark_count, mark_capacity;

    struct segment **segments; /* ascending */
    size_t segment_count, segment_capacity;
    struct segment *snapshot;
    uint64_t segment_bytes;
    uint64_t pin;
    uint64_t pinned_until; /* no obsolete segment can go until the pin has passed this */

    struct list_node in_waiting_for_room;

    struct tail tail;
    struct list runs; /* loaded or loading; the last used comes first */
};

/* Disk space and inodes. */
struct cost {
    uint64_t bytes, files;
};

struct room {
    struct disk_space space; /* as it was last measured */
    struct cost free;        /* `space`, less what has been committed since */
    uint64_t measured_ms, measured_turn;
    uint64_t noted_bytes;   /* free at the last store_note_space */
    uint64_t segment_files; /* not counting snapshots */
    struct cost wanted;     /* by the write that found the disk full */
    struct list waiting;    /* of logs */
    struct timer poll;

    struct job job; /* measures the disk on a worker */
    bool is_measuring;
    uint64_t job_began_ms;
    struct disk_space job_space; /* these two belong to the worker meanwhile */
    int job_result;
};

struct commit {
    struct batch batch;
    struct cost cost; /* an upper bound */
    struct list shares;
    uint64_t spilled_bytes;
    bool wanted, urgent;
};

/* Work that is done on a worker, and tried again while space or descriptors are lacking. */
struct disk_job {
    struct job job;
    struct timer retry;
    struct store *store;
    enum job_lane lane;
    bool (*work)(struct store *store, struct disk_failure *failure); /* on the worker */
    void (*finish)(struct store *store);
    bool busy; /* from disk_job_start until `finish` */
    struct disk_failure failure;
};

/* Verifies the checksums of stored files, one file at a time. */
struct scrub {
    struct job job;
    struct timer timer; /* until the next file of a round, or the next round */
    struct timer retry;
    struct list tails, backlogs; /* of logs, by what is left to check of them */
    uint64_t backlogs_until_ms;
    struct file_ids round; /* the files that the round has yet to read */
    bool is_in_round, is_busy, is_check;

    struct file_id file; /* these belong to the worker while it is busy */
    struct file_end end;
    bool drops_cache;
    struct verdict verdict;
};

struct store {
    struct os *os;
    struct loop *loop;
    struct store_options options;
    struct file *lock;
    struct id_map logs, segments;
    uint64_t next_file_number;
    struct store_stats stats; /* the counters and `full`; store_stats fills in the rest */
    struct task *watcher;
    size_t job_count;
    bool closing;

    /* One commit gathers changes while the other is being written. */
    struct commit commits[2];
    unsigned open_commit;
    struct task commit_task;
    struct timer lazy_timer;
    struct disk_job committing;
    struct writer writer;
    uint64_t commit_ns;
    uint64_t sealed_ms; /* when the commit that is being written began; else 0 */

    struct id_map sightings; /* struct sighting, by the address of a body in the open commit */
    bool has_deferred;       /* in the current journal file */
    struct timer quiet_timer;
    uint64_t recent_journal_bytes; /* since that timer started */
    bool wants_small_journal;

    struct list journaled;
    struct disk_job checkpointing;
    struct checkpoint {
        struct buffer manifest;
        struct file_ids files;
        struct sync_plan plan; /* for those files */
        unsigned idle_journal; /* the journal file that it frees */
        unsigned first_copy;   /* the manifest that is written first: the other one is intact */
        uint64_t sequence;     /* of the first commit that it does not cover */
        bool awaits_commit;    /* the next one, which holds the deferred entries */
        bool shrinks_journal;
    } checkpoint;

    struct disk_job unlinking;
    struct file_ids unlink_now, unlink_next, spares;
    struct timer spares_timer;
    struct room room;

    uint64_t tail_bytes[ENTRY_GONE + 1];
    /* Whichever has had such entries longest comes first. */
    struct list volatile_logs, deferring_logs, clean_logs;

    struct list busy_runs, idle_runs; /* the last used comes last */
    struct list waiting_runs;
    uint64_t run_bytes;
    size_t load_count, busy_run_count;
    struct timer load_timer, busy_timer;
    struct list indexed_segments; /* the last extended comes last */
    uint64_t index_bytes;

    uint64_t rewrite_ends_ms; /* until then, no other log may begin one */
    struct scrub scrub;
};

static inline uint64_t entry_cost(const struct cached_entry *entry) {
    return sizeof *entry + (entry->is_shared ? 0 : entry->value.entry.body.bytes.len);
}

static inline void entry_share(struct disk_entry *to, const struct disk_entry *from) {
    *to = *from;
    to->entry.body = slice_retain(from->entry.body);
}

/* store.c */

struct disk_log *store_require_log(struct store *store, uint64_t id);
void store_submit(struct store *store, enum job_lane lane, struct job *job);
/* Call at the end of every job's `done`. It may free the store. */
void store_job_ended(struct store *store);
void store_report_damage(struct store *store, const char *path, const char *finding);

/* disk_log.c */

struct disk_log *disk_log_new(struct store *store, uint64_t id, enum log_role role);
void disk_log_free(struct disk_log *log); /* its memory, not its files */
void disk_log_destroy(struct disk_log *log);
void disk_log_set_label(struct disk_log *log, struct disk_label label);

/* marks.c */

/* Adds a mark if the entry begins a term or has a type. */
bool disk_log_mark(struct disk_log *log, const struct disk_entry *entry);
void disk_log_add_mark(struct disk_log *log, struct disk_mark mark);
void disk_log_drop_marks_from(struct disk_log *log, uint64_t index);
/* Keeps the marks that give the term of entry `first` - 1, and of every entry still in a file. */
void disk_log_drop_old_marks(struct disk_log *log);

/* local_log.c */

void local_log_init(struct log *local, struct loop *loop);

/* recovery.c and salvage.c */

bool store_recover(struct store *store, struct error *err);
/* After the journal has lost commits: recovers the intact records of these files. Without a
 * manifest, the parts that the ledger covers are read too, to rebuild the marks. */
int store_salvage(struct store *store, const struct file_ids *files, bool has_manifest);
