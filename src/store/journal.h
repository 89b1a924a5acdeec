/* journal.h: the two files whose sync commits every change. A commit holds ledger records,
 * deferred entries, and copies of what was written to segments without a sync. The files are used
 * in turn and overwritten in place, since a sync that need not change a file's size is several
 * times quicker.
 *
 * These calls block, and one thread at a time may make them. A failure is a negative errno. */
#pragma once

#include "base/buffer.h"
#include "store/format.h"

enum { JOURNAL_BLOCK_BYTES = 4096 };
/* An extent of this file is the body of deferred entries, and its offset is that body's number. */
enum { JOURNAL_BODY_FILE = 0 };

/* Where a commit is written, and the values that distinguish it from stale bytes in the file. */
struct journal_position {
    uint64_t salt; /* random, so that a message cannot pose as a commit */
    uint64_t sequence;
    uint64_t offset;
    unsigned copy;
};

struct journal {
    struct os *os;
    const char *directory;
    struct file *files[2];  /* NULL if missing */
    struct file *direct[2]; /* the same, for writing past the kernel's cache */
    struct file *receipt;   /* NULL if it could not be made */
    uint64_t sizes[2];
    uint64_t usual_bytes; /* the normal size of each file */
    struct journal_position next;
};

/* Bytes of a log's file that a commit holds a copy of. */
struct journal_extent {
    uint64_t file_number, offset, len;
    uint32_t checksum;
    unsigned copy;           /* which journal file holds the copy */
    uint64_t journal_offset; /* where in that file; journal_read and journal_write set both */
};

struct journal_commit {
    struct bytes ledger;
    struct journal_extent *extents;
    size_t extent_count;
    const struct bytes *parts; /* the extents' bytes, in order */
    size_t part_count;
    bool ends_file; /* the next commit starts the other file */
};

struct journal_position journal_first_position(struct os *os);
struct journal_position journal_position_after_turn(struct journal_position last_commit);

int journal_open(struct journal *journal);   /* opens the files that exist */
int journal_create(struct journal *journal); /* recreates both files, empty at journal->next */
bool journal_was_used(const struct journal *journal);
bool journal_is_whole(const struct journal *journal, unsigned copy); /* has its initial size */
void journal_close(struct journal *journal);

/* On failure it may be called again with the same commit, unless *sync_failed was set. */
int journal_write(struct journal *journal, const struct journal_commit *commit, bool *sync_failed);

uint64_t journal_shrunk_bytes(const struct journal *journal);
/* Empties the idle file and cuts it back to that size. Another thread may write the other. */
void journal_shrink(struct journal *journal, unsigned copy);

struct journal_visitor {
    /* Receives the ledger records of one commit. Returns false if they cannot be applied. */
    bool (*ledger)(void *context, struct bytes ledger);
    /* Receives each intact extent of a commit, before its ledger records. */
    void (*extent)(void *context, struct journal_extent extent, struct bytes bytes);
    /* `commits_lost` is false if only an extent is damaged. */
    void (*damage)(void *context, unsigned copy, bool commits_lost);
    void *context;
};

/* For when no manifest says where to start: sets journal->next to the oldest commit that begins a
 * file, or leaves it if there is none. */
int journal_find_oldest(struct journal *journal);

/* Visits the commits from journal->next on, and leaves it after the last. A commit that a crash cut
 * short was never reported durable, and is passed over in silence. */
int journal_read(struct journal *journal, const struct journal_visitor *visitor);
