/* broker.h: one node's queues, and its proxies to the queues of other nodes. It follows the
 * catalog: it runs each queue that has a replica here, and removes the data of deleted queues. */
#pragma once

#include "base/loop.h"
#include "broker/audit/trail.h"
#include "message/stamps.h"

struct alarms;
struct catalog;
struct clock;
struct groups;
struct os;
struct peers;
struct queue_defaults;
struct store;
struct topology_options;

/* All of these outlive the broker. */
struct broker_options {
    struct os *os;
    struct store *store;
    struct peers *peers;
    const struct clock *clock;
    struct groups *groups;
    struct catalog *catalog;
    struct alarms *alarms;
    const struct queue_defaults *queue_defaults;
    const struct topology_options *topology;
    struct stamps stamps;
    struct audit_options audit;
    const char *event_vhost; /* NULL is EVENT_EXCHANGE_VHOST */
    bool events_are_asked_for;
    const char *cluster_name;      /* the setting; see cluster_name.h */
    uint64_t snapshot_every_bytes; /* appended or freed, in each queue; 0 for the default */
    bool sync; /* storage.sync: if false, classic queues and streams confirm without a sync */
};

struct broker;

struct broker *broker_new(const struct broker_options *options);
/* Call it once the catalog is up to date: it opens the queues that the catalog names, and deletes
 * the logs that it does not. */
void broker_start(struct broker *broker);
const struct broker_options *broker_parts(const struct broker *broker);
struct audit_trail *broker_trail(const struct broker *broker);

/* Bytes published on this node and not yet stored, counting each queue's copy. broker_moving_bytes
 * leaves out those that wait for stalled queues. */
uint64_t broker_unstored_bytes(const struct broker *broker);
uint64_t broker_moving_bytes(const struct broker *broker);

struct queue_def;
struct stalled_publishes {
    uint64_t bytes, waited_ms;
    bool has_leader;
};

/* False unless this node's publishes to the queue have gone unanswered for some seconds. */
bool broker_stalled_publishes(const struct broker *broker, const struct queue_def *queue,
                              struct stalled_publishes *stalled);

/* For a clean stop: call this, close every session, and run the loop until broker_is_stopped. The
 * consumers that leave then count neither as failures nor towards a queue's deletion. */
void broker_stop(struct broker *broker);
bool broker_is_stopped(const struct broker *broker);
void broker_free(struct broker **broker); /* before the groups and the store are closed */
