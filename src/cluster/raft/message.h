/* message.h: what the replicas of a group say to each other. Every type has the same layout,
 * and leaves at zero the fields that it does not list. */
#pragma once

#include "base/buffer.h"
#include "store/disk_log.h"

/* The numbers are part of the protocol. */
enum group_message_type {
    GROUP_PRESENT = 1, /* the sender has opened or changed state: a leader should probe it */
    GROUP_ASK_VOTE,    /* index and index_term, of the candidate's last entry; PRE_VOTE */
    GROUP_VOTE,        /* PRE_VOTE, GRANTED, REPAIRING */
    GROUP_ACK, /* index: synced, or with `rejected` a hint; commit; REPAIRING, NEEDS_COPY, DRAINING
                */
    GROUP_COPY_ACK, /* index: of the last copied entry that is synced */
    /* These come from a leader, and keep their order. */
    GROUP_APPEND,     /* index and index_term, of the entry before; commit, last; an entry; PROBE,
                       * and then in `rejected` the nonce of index_term */
    GROUP_RESIGN,     /* successor */
    GROUP_TERM_START, /* before a copy: index and index_term of a barrier; its nonce in `rejected`;
                        the term of the one before in `last` */
    GROUP_COPY_BEGIN, /* index, index_term and `extra`: a snapshot's label; the body, its state;
                       * commit: up to where the follower keeps its own entries */
    GROUP_COPY_ENTRY, /* index; an entry */
    GROUP_COPY_END,
    /* These pass between any two replicas. */
    GROUP_FETCH,     /* the entries from index to last */
    GROUP_FETCHED,   /* index; an entry; commit; index_term, of the donor's last entry */
    GROUP_FETCH_END, /* the entries from index to last have all been sent, or are all lacking */
    /* These are about a node, and travel with the catalog. term: an incarnation; index: its steps
     */
    GROUP_SEEN,     /* the receiver's progress as the sender last saw it; first on every peering */
    GROUP_PROGRESS, /* the sender's own progress */
    GROUP_HELD, /* index: the last entry that the follower, or from the leader a majority, holds */
    GROUP_TYPE_END
};

enum group_message_flag {
    GROUP_PRE_VOTE = 1 << 0,
    GROUP_GRANTED = 1 << 1,
    GROUP_REPAIRING =
        1 << 2, /* in a vote: the sender may have lost entries; in an ack: it cannot lead */
    GROUP_NEEDS_COPY = 1 << 3,
    GROUP_DRAINING = 1 << 4,
    GROUP_PROBE = 1 << 5, /* asks for an ack even if it says nothing new */
    GROUP_LAZY = 1 << 6,  /* the entry is LOG_LAZY */
};

enum entry_type { ENTRY_COMMAND = 0, ENTRY_BARRIER, ENTRY_MEMBERSHIP, ENTRY_TYPE_END };

struct group_message {
    enum group_message_type type;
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

static inline bool group_message_has(const struct group_message *msg,
                                     enum group_message_flag flag) {
    return (msg->flags & flag) != 0;
}

void group_message_encode(const struct group_message *msg, struct buffer *head);

/* The message borrows from `head` and `body`. False if it is malformed or contradicts itself. */
bool group_message_decode(struct bytes head, struct slice body, struct group_message *out);

/* Convert between a message and its entry. The result borrows from the source. */
struct disk_entry group_message_entry(const struct group_message *msg, uint64_t index);
void group_message_set_entry(struct group_message *msg, const struct disk_entry *entry);
