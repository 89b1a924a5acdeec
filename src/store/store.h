/* store.h: a node's logs on disk. One journal makes all of them durable with one sync, and workers
 * do every read and write, so nothing here waits for the disk but store_open and store_close.
 * docs/internals/storage.md describes the files. A failed sync, or a write that fails for any
 * reason but a lack of space or descriptors, halts the node. */
#pragma once

#include "base/error.h"
#include "store/log.h"

struct disk_space;
struct os;
struct store;

/* The catalog's log. The other logs are useless without it, so each of its files has a twin with
 * the same bytes, and either is repaired from the other. */
enum { STORE_TWINNED_LOG = 0 };

/* A size left at 0 gets its default. */
struct store_options {
    const char *directory;      /* created if it is missing, though not its parents; copied */
    uint64_t segment_bytes;     /* at which a segment is closed: 8 MiB */
    uint64_t journal_bytes;     /* after which a checkpoint starts: 16 MiB */
    uint64_t volatile_bytes;    /* of volatile entries in memory, beyond which they spill: 24 MiB */
    uint64_t cache_bytes;       /* of entries in memory that are also in a file: 8 MiB */
    uint64_t reserve_bytes;     /* set aside so that consumers can drain a full disk: 32 MiB */
    uint64_t scrub_interval_ms; /* between two readings of every file; 0 for none */
};

/* Locks the directory and recovers it, without reading any backlog. Damage is logged with the
 * file's name, and what is intact is kept. NULL if the directory is in use, unusable, or of a newer
 * format. */
struct store *store_open(struct os *os, const struct store_options *options, struct error *err);

/* Makes all that was appended durable, volatile entries apart, and frees the store with its logs.
 * If a worker is busy, that happens when it has finished, which os_free waits for. */
void store_close(struct store **store);

/* The ids of the logs that exist, in ascending order; the caller frees the array. A log exists from
 * when it is opened, and after a restart if it held anything durable. */
uint64_t *store_list_logs(const struct store *store, size_t *count);

enum log_lifetime {
    LOG_DURABLE,
    LOG_TEMPORARY, /* every entry is volatile, and a snapshot only says what to delete */
};

/* The local log with this id, empty if it is new. It costs no file and no write until it is used.
 * While spilling lags behind, a volatile entry is committed only once it has been written, which
 * slows down whoever waits for commits and so bounds memory. */
struct log *store_open_log(struct store *store, uint64_t id, enum log_lifetime lifetime);

/* Deletes a log, open or not, local or a replica's; pointers to it are invalid at once. Harmless
 * if there is none. A crash may bring it back, so whoever knows which logs should exist destroys
 * the others after a restart. */
void store_destroy_log(struct store *store, uint64_t id);

enum { STORE_SYNC_BUCKETS = 16, STORE_FIRST_BUCKET_US = 64 };

struct store_stats {
    bool full;              /* the disk ran out and the reserve is in use: block publishers */
    bool low;               /* as last passed to store_note_space */
    uint64_t damaged_files; /* found since the start */
    uint64_t scrubs;        /* completed passes over all files, since the start */
    uint64_t logs, files;
    uint64_t file_bytes;   /* in segments and snapshots */
    uint64_t memory_bytes; /* of entries: volatile, cached or on their way to a file */
    uint64_t written_bytes, read_bytes, checkpoints; /* since the start */
    uint64_t syncs;                                  /* commits, each for all logs at once */
    uint64_t sync_total_us;
    /* Bucket i counts the syncs that took at most STORE_FIRST_BUCKET_US << i, and longer than those
     * of the bucket before. Slower ones count only in `syncs`. */
    uint64_t sync_buckets[STORE_SYNC_BUCKETS];
};

struct store_stats store_stats(const struct store *store);
bool store_is_stalled(const struct store *store); /* one sync has lasted for five seconds */
bool store_is_full(const struct store *store);
bool store_is_low(const struct store *store);
/* Passes on a measurement of the disk, and whether it is below the operator's limit. */
void store_note_space(struct store *store, const struct disk_space *space, bool is_low);
uint64_t store_spare_bytes(const struct store *store); /* bytes left for new messages */
/* The task is scheduled when store_is_full changes, and when much of the free space has been used
 * since store_note_space. */
void store_watch(struct store *store, struct task *task);
