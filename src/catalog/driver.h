/* driver.h: what joins the state machine to its log and to the other nodes.
 *
 * Every entry names the node that it came from and has a sequence number there, so its origin can
 * send it again after any doubt: the machine applies each once, and in the origin's order. The
 * origin learns the outcome by applying the entry itself. */
#pragma once

#include "base/cursor.h"
#include "base/loop.h"
#include "catalog/state.h"
#include "cluster/peers/peers.h"
#include "store/replay.h"

struct stamp {
    uint32_t node;
    uint64_t incarnation, sequence;
    uint64_t after; /* it is void unless the origin's command of this sequence came first */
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

/* Where a node's replica of the log stood when it was asked in that round. */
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
    uint64_t overdue_index; /* nothing waits for it again until it has applied this */
    struct standing standing;
    bool awaits_word; /* a command of its own has been applied here, and it has not been told */
    uint64_t down_since_ms;
    uint64_t expired_incarnation;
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
    bool is_ready, is_broken, is_taking_level;
    uint32_t reported_level;
    struct stamp applying; /* of the last command */
    size_t snapshot_bytes, bytes_since_snapshot;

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
/* As catalog->applied, but past the group's own entries, and short of an unfinished import. */
uint64_t driver_applied_through(const struct catalog_driver *driver);

/* upgrade.c. For a cluster that has none: the newest that all of its nodes speak, once they run. */
void upgrade_take_first_level(struct catalog_driver *driver);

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
void requests_answer(struct catalog_driver *driver);
