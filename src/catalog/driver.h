/* driver.h: connects the catalog's state machine to its log and to the other nodes. Every entry
 * carries its origin node and a sequence number, so the origin can safely resend it: the machine
 * applies each once, in the origin's order. The origin learns the outcome by applying the entry
 * itself. */
#pragma once

#include "base/cursor.h"
#include "base/loop.h"
#include "catalog/state.h"
#include "catalog/witness.h"
#include "cluster/peers/peers.h"
#include "store/replay.h"

struct stamp {
    uint32_t node;
    uint64_t incarnation, sequence;
    /* It is void unless the origin's command with this sequence was applied first. */
    uint64_t after;
};

enum { ENTRY_VERSION = 1, STAMP_BYTES = 1 + 4 + 3 * 8 };

/* The first byte of a message between catalogs. */
enum catalog_message {
    MESSAGE_PROPOSE = 1,  /* a stamp; the body is the command */
    MESSAGE_NOT_LEADING,  /* the proposal was dropped */
    MESSAGE_APPLIED,      /* an index */
    MESSAGE_ASK_STANDING, /* a round of the barrier */
    MESSAGE_STANDING,
};

/* The state of a node's replica when it was asked in that round of the barrier. */
struct standing {
    uint64_t round, term;
    bool leads;
    uint64_t last_index;
};

struct barrier {
    uint64_t wanted, started, passed; /* rounds */
    struct standing leader;           /* in the round that is under way */
    struct timer timer;
};

struct catalog_peer {
    uint32_t node;
    uint64_t applied;
    uint64_t overdue_index; /* requests do not wait for this peer until it has applied this index */
    struct standing standing;
    bool awaits_applied; /* one of its commands was applied here, and it has not been told yet */
    uint64_t down_since_ms;
    uint64_t expired_incarnation;
};

struct early_entry {
    uint64_t index, term;
};

struct catalog_driver {
    struct catalog *catalog;
    struct catalog_options options;
    struct loop *loop;
    struct log *log;
    struct peers *peers;
    uint32_t self;
    uint64_t incarnation;
    struct task run;
    struct timer timeout, retry, expiry;

    struct replay replay;
    struct error restore_error;
    bool is_ready, is_broken, is_taking_level, has_asked_for_term;
    struct early_entry early; /* the last one applied, until a majority has synced it; or zeros */
    uint32_t reported_level;
    struct stamp applying; /* of the last command */
    struct actor actor;    /* of the last command of this node */
    size_t snapshot_bytes, bytes_since_snapshot;
    struct snapshot_writer snapshot; /* while its `out` is not empty, no entry is applied */

    /* A request moves through these in order. */
    struct list unsent, unapplied, unanswered;
    struct list reading; /* those with no command, until the barrier has passed */
    struct barrier barrier;
    uint64_t last_sequence;
    uint32_t sent_to; /* the leader and term that `unapplied` went to */
    uint64_t sent_in_term;

    struct id_map known_peers; /* struct catalog_peer */
};

/* catalog.c */
struct catalog_peer *driver_peer(struct catalog_driver *driver, uint32_t node);
bool driver_is_alone(const struct catalog_driver *driver);
/* As catalog->applied, but including Raft's own entries, and excluding an unfinished command. */
uint64_t driver_applied_through(const struct catalog_driver *driver);

/* upgrade.c. Gives a cluster with no level the newest that all its nodes speak, once they all
 * run. */
void upgrade_take_first_level(struct catalog_driver *driver);

/* early.c */
bool early_suits(const struct catalog_driver *driver, const struct catalog_command *command);
void early_enable(struct catalog_driver *driver); /* once the cluster's level allows it */
void early_follow_term(struct catalog_driver *driver,
                       uint64_t index); /* before applying an entry */
bool early_is_held(const struct catalog_driver *driver, uint64_t index);
void early_restart_if_lost(struct catalog_driver *driver);

/* saving.c */
bool saving_is_due(const struct catalog_driver *driver);
void saving_start_if_due(struct catalog_driver *driver);
void saving_continue(struct catalog_driver *driver);

/* barrier.c */
void barrier_init(struct catalog_driver *driver);
uint64_t barrier_join(struct catalog_driver *driver); /* returns the round that has to pass */
void barrier_advance(struct catalog_driver *driver);
void barrier_answer(struct catalog_driver *driver, uint32_t node, struct cursor *in);
void barrier_hear(struct catalog_driver *driver, uint32_t node, struct cursor *in);

/* requests.c */
bool requests_are_waiting(const struct catalog_driver *driver); /* perhaps for the barrier */
void requests_init(struct catalog_driver *driver);
void requests_free(struct catalog_driver *driver);
void requests_send(struct catalog_driver *driver);
void requests_send_again(struct catalog_driver *driver);
void requests_send_again_soon(struct catalog_driver *driver);

/* This node's commands up to `sequence` have been applied: the last with this result, or all with
 * unknown results if it is NULL. */
void requests_note_applied(struct catalog_driver *driver, uint64_t sequence,
                           const struct catalog_result *result);
struct actor requests_actor(const struct catalog_driver *driver, uint64_t sequence);
void requests_answer(struct catalog_driver *driver);
