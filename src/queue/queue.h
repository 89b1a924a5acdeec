/* queue.h: this node's replica of one queue, of any type. It communicates only by mail (mail.h). */
#pragma once

#include "base/list.h"
#include "cluster/members.h"
#include "queue/mail.h"
#include "queue/report.h"

struct clock;
struct log;
struct queue;
struct queue_def;
struct queue_defaults;
struct tracked;

/* What the queues of a node share. These callbacks must not call back into a queue. */
struct queue_host {
    struct loop *loop;
    const struct clock *clock;
    const struct queue_defaults *defaults;
    uint32_t node;
    bool sync;                     /* storage.sync */
    uint64_t snapshot_every_bytes; /* bounds what a restart replays, and how long settled segments
                                      stay */
    struct death_counts deaths;
    struct loss_lines { /* bounds what all queues together log of their losses */
        uint64_t period_ends_ms, count;
    } loss_lines;

    struct list kv_watchers; /* queue/kv/kv.h */

    void (*post)(struct queue_host *host, const struct mail *mail); /* takes its payload */
    /* Whether the disks of a majority can take a new entry of that size. If so, the space is
     * counted as used. */
    bool (*replicas_have_room)(struct queue_host *host, const struct queue_def *def,
                               uint64_t bytes);
    size_t (*live_nodes)(struct queue_host *host, uint32_t nodes[CLUSTER_NODES_MAX]);
    bool (*is_gone)(struct queue_host *host, uint32_t node); /* and not merely silent */
    void (*halt)(struct queue_host *host); /* ends the node, and does not return */
};

/* True if it is durable and not exclusive: an exclusive queue ends with its connection. */
bool queue_outlives_restart(const struct queue_def *def);

/* The definition and the log must outlive the queue. */
struct queue *queue_open(struct queue_host *host, const struct queue_def *def, struct log *log);
void queue_close(struct queue **queue);

void queue_receive(struct queue *queue, struct mail *mail); /* takes its payload */
void queue_definition_changed(struct queue *queue);
const struct queue_settings *queue_settings_of(const struct queue *queue);

enum node_change { NODE_IS_UP, NODE_IS_DOWN, NODE_IS_GONE };
void queue_node_changed(struct queue *queue, uint32_t node, enum node_change change);

/* The node is about to stop. Once its consumers have left, the queue records that deliveries have
 * ended, so that a restart marks no others as redelivered. */
void queue_stop(struct queue *queue);
bool queue_is_stopped(const struct queue *queue);

/* False unless this replica leads. */
bool queue_report(struct queue *queue, struct queue_report *report);
/* Only after queue_report has returned true. */
struct head_report queue_report_head(struct queue *queue);
/* Likewise. Fills in those with the most waiting messages, in that order, and returns how many. */
size_t queue_blocked_keys(struct queue *queue, struct blocked_key *keys, size_t most);
/* False unless this is a stream's replica that follows. */
bool queue_readers_report(struct queue *queue, struct queue_report *report);
const struct meter *queue_meter(const struct queue *queue); /* whether or not it leads */
/* Steps to the stream's next stored offset, or from an empty name to its first. */
bool queue_next_stored_offset(const struct queue *stream, struct tracked *tracked);
uint64_t queue_next_offset(struct queue *stream); /* as far as this replica knows */
