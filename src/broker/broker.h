/* broker.h: one node's queues, and its ways to the queues of other nodes. It follows the catalog:
 * it runs each queue that has a replica here, and removes the data of those that are gone. */
#pragma once

#include "base/loop.h"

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
    uint64_t snapshot_every_bytes; /* appended or freed, in each queue; 0 for the default */
    bool sync; /* storage.sync: if false, classic queues and streams confirm without a sync */
};

struct broker;

struct broker *broker_new(const struct broker_options *options);
/* Call it once the catalog is up to date: it opens the queues that the catalog names, and deletes
 * the logs that it does not. */
void broker_start(struct broker *broker);
const struct broker_options *broker_parts(const struct broker *broker);
/* For a clean stop: call this, close every session, and run the loop until broker_is_stopped. The
 * consumers that leave then count neither as failures nor towards a queue's deletion. */
void broker_stop(struct broker *broker);
bool broker_is_stopped(const struct broker *broker);
void broker_free(struct broker **broker); /* before the groups and the store are closed */
