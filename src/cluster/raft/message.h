/* message.h: what the replicas of a group say to each other. Every type has the same layout,
 * and leaves at zero the fields that it does not list. */
#pragma once

#include "base/buffer.h"
#include "store/disk_log.h"

/* The numbers are part of the protocol. */
enum note_type {
    NOTE_PRESENT = 1, /* I have opened, or my state has changed: if you lead, probe me */
    NOTE_ASK_VOTE,    /* index and index_term, of the candidate's last entry; PRE_VOTE */
    NOTE_VOTE,        /* PRE_VOTE, GRANTED, REPAIRING */
    NOTE_ACK, /* index: synced, or with `rejected` a hint; commit; REPAIRING, NEEDS_COPY, DRAINING
               */
    NOTE_COPY_ACK, /* index: of the last copied entry that is synced */
    /* These come from a leader, and keep their order. */
    NOTE_APPEND,     /* index and index_term, of the entry before; commit, last; an entry; PROBE,
                      * and then in `rejected` the nonce of index_term */
    NOTE_RESIGN,     /* successor */
    NOTE_TERM_START, /* before a copy: index and index_term of a barrier; its nonce in `rejected`;
                        the term of the one before in `last` */
    NOTE_COPY_BEGIN, /* index, index_term and `extra`: a snapshot's label; the body, its state;
                      * commit: up to where the follower keeps its own entries */
    NOTE_COPY_ENTRY, /* index; an entry */
    NOTE_COPY_END,
    /* These pass between any two replicas. */
    NOTE_BORROW,   /* the entries from index to last */
    NOTE_LOAN,     /* index; an entry; commit; index_term, of the lender's last entry */
    NOTE_LOAN_END, /* the entries from index to last have all been lent, or are all lacking */
    /* These are about a node, and travel with the catalog. term: an incarnation; index: its steps
     */
    NOTE_SEEN,     /* how far I have seen you get; first on every link */
    NOTE_PROGRESS, /* how far I have got */
    NOTE_TYPE_END
};

enum note_flag {
    NOTE_PRE_VOTE = 1 << 0,
    NOTE_GRANTED = 1 << 1,
    NOTE_REPAIRING =
        1 << 2, /* in a vote: I may have forgotten something; in an ack: I cannot lead */
    NOTE_NEEDS_COPY = 1 << 3,
    NOTE_DRAINING = 1 << 4,
    NOTE_PROBE = 1 << 5, /* asks for an ack even if it says nothing new */
    NOTE_LAZY = 1 << 6,  /* the entry is LOG_LAZY */
};

enum entry_type { ENTRY_COMMAND = 0, ENTRY_BARRIER, ENTRY_MEMBERSHIP, ENTRY_TYPE_END };

struct note {
    enum note_type type;
    unsigned flags;
    uint64_t log_id, term;
    uint64_t index, index_term;
    uint64_t rejected; /* the index of the entry that did not match */
    uint64_t commit, last;
    uint32_t successor;
    /* An entry, if entry_term is not 0. `extra` is its head. */
    uint64_t entry_term;
    enum entry_type entry_type;
    struct bytes extra;
    struct slice body;
};

static inline bool note_has(const struct note *note, enum note_flag flag) {
    return (note->flags & flag) != 0;
}

void note_encode(const struct note *note, struct buffer *head);

/* The note borrows from `head` and `body`. False if it is malformed or contradicts itself. */
bool note_decode(struct bytes head, struct slice body, struct note *out);

/* Each borrows from the other. */
struct disk_entry note_entry(const struct note *note, uint64_t index);
void note_set_entry(struct note *note, const struct disk_entry *entry);
