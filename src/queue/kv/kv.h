/* kv.h: what the broker sees of a replica of a key-value log. */
#pragma once

#include "base/loop.h"
#include "queue/kv/rows.h"

struct queue;

/* Its task is scheduled when a key-value log that this node leads has changed, or has become this
 * node's to lead. */
struct kv_watcher {
    struct list_node in_host;
    struct task task;
};

/* As far as this replica has come. NULL while it is being restored. */
struct kv_rows *queue_kv_rows(struct queue *queue);
