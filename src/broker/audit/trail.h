/* trail.h: this node's log of who did what.
 *
 * A node writes its records to its own files and sends them to every node that is up, which writes
 * them too. That needs no majority, so what an operator does to a broken cluster is recorded. A
 * reader merges the logs of all the nodes that it can reach. Nothing waits for a record. */
#pragma once

#include "base/list.h"
#include "broker/audit/record.h"
#include "catalog/witness.h"

struct audit_trail;
struct os;
struct peers;

struct audit_options {
    const char *data_dir; /* NULL, or a size of 0, keeps no trail */
    uint64_t max_bytes, max_age_days;
};

/* Each kind has a share of the size, so that the records of one cannot push out another's. The
 * numbers are sent to peers. */
enum audit_kind {
    AUDIT_DEFINITIONS,
    AUDIT_OPERATIONS, /* on messages and connections */
    AUDIT_EXPIRING,   /* durable queues and exchanges that delete themselves */
    /* These two are written once a second, and never synced. */
    AUDIT_TRANSIENT, /* those that only a restart deletes */
    AUDIT_TEMPORARY, /* those that are neither durable nor meant to last */
    AUDIT_KINDS
};

/* The names that RabbitMQ's events give to the broker and to its command-line tools. */
#define BROKER_USER "rmq-internal"
#define LOCAL_OPERATOR_USER "rmq-cli"

static inline const char *actor_name(const struct actor *actor) {
    return actor->user[0] != '\0' ? actor->user : BROKER_USER;
}

struct audit_entry {
    enum audit_kind kind;
    const char *action;
    struct bytes vhost, name;
    const char *reason;   /* in place of the actor's; or NULL */
    struct bytes details; /* a field table that holds no secret */
};

struct audit_trail *audit_trail_new(struct os *os, struct peers *peers,
                                    const struct audit_options *options);
void audit_add(struct audit_trail *trail, const struct actor *actor,
               const struct audit_entry *entry);

/* Embedded in its owner, and valid until `done` or audit_search_cancel. */
struct audit_search {
    struct audit_query query;
    /* `records` is borrowed. `failure` is NULL, or says why a file could not be read. */
    void (*done)(struct audit_search *search, struct bytes records, const char *failure);
    struct list_node in_trail;
};

void audit_search(struct audit_trail *trail, struct audit_search *search); /* this node's log */
void audit_search_cancel(struct audit_trail *trail, struct audit_search *search);

/* For a clean stop: call it until it returns true, when all is written or cannot be. */
bool audit_trail_drain(struct audit_trail *trail);
void audit_trail_free(struct audit_trail **trail);
