/* disk_log.h: a log as this node's disk holds it, with what a Raft replica needs beyond log.h.
 *
 * Every change shows at once in what these functions answer, and becomes durable with the node's
 * next commit. Commits are atomic: after a crash, all logs are as they were at one moment between
 * two tasks. The watching task is scheduled when a commit has covered a change to this log,
 * when a read or a check has finished, when a flaw is found, and when store_is_full changes. */
#pragma once

#include "store/store.h"

struct disk_log;

enum { DISK_ENTRY_TYPES = 3 }; /* a store that holds a later one is refused as newer */

struct disk_entry {
    struct log_entry entry;
    uint64_t term;
    uint8_t type; /* 0 for a machine's entry. Others must be rare and small: see disk_mark */
};

/* The replica's log with this id, empty if it is new. store_destroy_log deletes it. */
struct disk_log *disk_log_open(struct store *store, uint64_t id);
void disk_log_watch(struct disk_log *log, struct task *task); /* NULL to stop */
void disk_log_set_segment_bytes(struct disk_log *log, uint64_t bytes);

/* Every entry from first to last is there. Below first, only some of those that a snapshot kept. */
uint64_t disk_log_first(const struct disk_log *log);
uint64_t disk_log_last(const struct disk_log *log);   /* at least the snapshot's index */
uint64_t disk_log_stored(const struct disk_log *log); /* durable up to here; truncation lowers it */
/* Of its segments, its snapshot, its deferred entries, and its part of the shared log. */
uint64_t disk_log_file_bytes(const struct disk_log *log);

/* entry->entry.index is disk_log_last + 1, or in a staged log anything higher. Takes its own
 * reference to the body. */
void disk_log_append(struct disk_log *log, const struct disk_entry *entry,
                     enum log_durability durability);
/* Removes the entries from `index` on, which is beyond the snapshot. */
void disk_log_truncate(struct disk_log *log, uint64_t index);
/* As log_read and log_forget. Entries of every type are shown. */
enum log_read_result disk_log_read(struct disk_log *log, uint64_t index, struct disk_entry *entry);
void disk_log_forget(struct disk_log *log, uint64_t index);

struct disk_vote {
    uint64_t term, voted_for;
};

struct disk_vote disk_log_vote(const struct disk_log *log);
void disk_log_set_vote(struct disk_log *log, struct disk_vote vote);
/* A few opaque bytes that are kept with the vote. Copied in; borrowed out until next set. */
struct bytes disk_log_metadata(const struct disk_log *log);
void disk_log_set_metadata(struct disk_log *log, struct bytes metadata);
bool disk_log_vote_is_stored(const struct disk_log *log); /* the vote and the metadata last set */

/* As disk_log_set_metadata, but written lazily: for metadata that no reply to a peer depends on. */
void disk_log_amend_metadata(struct disk_log *log, struct bytes metadata);
bool disk_log_metadata_is_stored(const struct disk_log *log);

/* The replica's commit index; truncation lowers it. Setting it writes nothing: it is recorded with
 * the log's next change, or when flushed. */
uint64_t disk_log_commit(const struct disk_log *log);
void disk_log_set_commit(struct disk_log *log, uint64_t index);
void disk_log_flush_commit(struct disk_log *log);

/* An entry that begins a term or has a type. Marks stay in memory, with the bodies of those that
 * have a type, so that Raft starts without a read. The entries between two marks have the earlier
 * one's term, and type 0. The first mark may lie before disk_log_first. */
struct disk_mark {
    uint64_t index, term;
    uint8_t type;
    struct slice body;
};

/* In ascending order; borrowed until the log next changes. */
const struct disk_mark *disk_log_marks(const struct disk_log *log, size_t *count);
/* False unless the entry at `index` has a type. Its body is borrowed. */
bool disk_log_find_typed(const struct disk_log *log, uint64_t index, struct disk_entry *entry);
/* For an index from disk_log_first - 1 to disk_log_last, or that of an entry which a snapshot has
 * kept. 0 for index 0. */
uint64_t disk_log_term_at(const struct disk_log *log, uint64_t index);

/* What is known of a snapshot without reading it. All zero if there is none. */
struct disk_label {
    uint64_t index, term;
    struct bytes metadata; /* small and opaque, such as a configuration */
};

struct disk_label disk_log_label(const struct disk_log *log); /* borrowed until the next snapshot */
/* As log_save_snapshot, but at once: the index is at most disk_log_last, and need not be stored
 * yet, since the entries before it join the same commit. Copies its arguments. */
void disk_log_save_snapshot(struct disk_log *log, struct disk_label label, struct bytes state,
                            const struct log_range *keep, size_t keep_count);
enum log_read_result disk_log_snapshot(struct disk_log *log, struct log_snapshot *snapshot);

/* Deletes no entry at or after `index`, whatever snapshots say, until the pin moves. A log has one
 * pin, which starts at DISK_LOG_UNPINNED and does not outlive the process. */
#define DISK_LOG_UNPINNED UINT64_MAX
void disk_log_pin(struct disk_log *log, uint64_t index);

/* Receiving a snapshot. Append the entries that come with it to a staged log, which is invisible
 * and gone after a crash; watch its disk_log_stored to pace the sender. Then either discard it, or
 * install it: in one commit, its entries and the snapshot replace all that `log` held but the vote,
 * the metadata and the entries up to `kept`. Staged entries lie after `kept`, and both at or before
 * label.index. It is durable when disk_log_stored, which drops to `kept` or below, reaches
 * label.index. An empty staged log and a zero label wipe `log`. Both calls free the staged log, and
 * one of them must come before `log` is destroyed or the store closed. */
struct disk_log *disk_log_stage(struct disk_log *log);
void disk_log_discard(struct disk_log **staged);
void disk_log_install(struct disk_log *log, uint64_t kept, struct disk_log **staged,
                      struct disk_label label, struct bytes state);

/* True if the log may lack entries, or a vote, without knowing which: recovery sets it on every log
 * when commits were lost, which may have taken whole logs too. It is kept across restarts. */
bool disk_log_has_forgotten(const struct disk_log *log);
void disk_log_set_forgotten(struct disk_log *log, bool has_forgotten);

/* A flaw is a file that is missing, short, corrupt or unreadable. The log still knows the index and
 * term of every entry in it. Recovery finds the first two kinds; the others are found by a read, a
 * check or a scrub, and anew after each start. */
bool disk_log_is_flawed(const struct disk_log *log);
bool disk_log_snapshot_is_flawed(const struct disk_log *log);

/* The index range of one segment or, if `file` is 0, of the gap between two segments. */
struct disk_stretch {
    uint64_t file;
    struct log_range entries;
};

/* The first flawed segment that has an entry at or after `index`; false if there is none. */
bool disk_log_find_flaw(const struct disk_log *log, uint64_t index, struct disk_stretch *stretch);
/* As disk_log_find_flaw, for any segment. A log that has forgotten cannot tell deleted entries from
 * lost ones, so its gaps are returned too. */
bool disk_log_find_stretch(const struct disk_log *log, uint64_t index,
                           struct disk_stretch *stretch);
/* As disk_log_read, but does not wait for an unreadable file: after one failed attempt it reports
 * the rest of the file as LOG_DAMAGED. The next call tries again. */
enum log_read_result disk_log_try_read(struct disk_log *log, uint64_t index,
                                       struct disk_entry *entry);
/* Replaces a stretch with a staged log, and frees the staged log. Each entry of the stretch must
 * have been stored there or, in order, passed to disk_log_note_loss. Lost entries that the snapshot
 * covers count as deleted; other lost entries leave a flaw. */
void disk_log_mend(struct disk_log *log, struct disk_stretch stretch, struct disk_log **staged);
void disk_log_note_loss(struct disk_log *log, struct disk_log *staged, struct log_range entries);
/* Corrects the marks to agree with `entry`. A log that has forgotten rebuilt its marks from the
 * files that were left, so they may be wrong. */
void disk_log_correct_marks(struct disk_log *log, const struct disk_entry *entry);

/* Looks for flaws in the files that the log had when the store opened: always in the snapshot and
 * the entries after it, and for up to a second in the older ones. Harmless if repeated. */
void disk_log_check(struct disk_log *log);
void disk_log_check_everything(struct disk_log *log); /* all its files, anew, with no time limit */
bool disk_log_is_checked(const struct disk_log *log);
