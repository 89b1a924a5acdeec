/* kv.h: key-value logs, for replicated state that is no queue's and too busy for the catalog.
 *
 * A virtual host has any number of them, by name (vhost_find_kv). Each is a hidden queue with a
 * replica on every node, which keeps all its rows in memory. So writes are ordered, stored exactly
 * once and confirmed as publishes are, and membership, repair and backups need nothing more. A log
 * lasts as long as its virtual host. */
#pragma once

#include "broker/inquiry.h"
#include "queue/kv/kv.h"

struct session;
struct topology_caller;
struct topology_op;

/* Makes the log unless it exists. It needs no permission. See topology.h. */
struct topology_op *kv_declare(const struct topology_caller *caller, struct bytes name);

/* `number` is as a publish's: the session confirms the write once a majority has synced it. */
void kv_write(struct session *session, struct queue_def *kv, const struct kv_write *write,
              uint64_t number);

/* Asks the leader, after this node's earlier writes. The answer's page is for kv_page_open. */
struct inquiry *kv_read(struct broker *broker, struct queue_def *kv, const struct kv_query *query,
                        uint32_t limit, inquiry_callback *done, void *context);

/* This node's replica, which may lag, or on the leader be ahead of what is committed. NULL if there
 * is none yet, or `kv` is NULL. It is borrowed until the return to the loop. */
const struct kv_rows *kv_local_rows(const struct queue_def *kv);

void kv_watch(struct broker *broker, struct kv_watcher *watcher);
void kv_unwatch(struct kv_watcher *watcher);
