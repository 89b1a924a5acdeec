#include "broker/kv.h"

#include "broker/session_state.h"
#include "broker/topology_op.h"
#include "cluster/peers/peers.h"

struct topology_op *kv_declare(const struct topology_caller *caller, struct bytes name) {
    struct topology_op *op = op_new(caller);
    struct members members = place_queue(op->parts, &(struct queue_def){.type = QUEUE_KV},
                                         peers_self(op->parts->peers), false);
    return op_commit(
        op,
        (struct catalog_command){CATALOG_ADD_QUEUE, .add_queue = {.name = name,
                                                                  .type = QUEUE_KV,
                                                                  .durable = true,
                                                                  .placement.members = members}},
        NULL);
}

void kv_write(struct session *session, struct queue_def *kv, const struct kv_write *write,
              uint64_t number) {
    struct buffer body = {0};
    write_kv_write(&body, write);
    session->uncounted_confirms += number != 0;
    session_enqueue(session, &kv, 1,
                    &(struct message){.body = buffer_bytes(&body), .persistent = true}, number);
    buffer_free(&body);
}

struct inquiry *kv_read(struct broker *broker, struct queue_def *kv, const struct kv_query *query,
                        uint32_t limit, inquiry_callback *done, void *context) {
    struct buffer encoded = {0};
    write_kv_query(&encoded, query);
    struct question question = {ASK_BROWSE, .limit = limit, .query = buffer_bytes(&encoded)};
    struct inquiry *inquiry = inquiry_start(broker, kv, &question, done, context);
    buffer_free(&encoded);
    return inquiry;
}

const struct kv_rows *kv_local_rows(const struct queue_def *kv) {
    const struct resident *resident = kv != NULL ? kv->attachment : NULL;
    return resident != NULL && resident->queue != NULL ? queue_kv_rows(resident->queue) : NULL;
}

void kv_watch(struct broker *broker, struct kv_watcher *watcher) {
    list_push_back(&broker->host.kv_watchers, &watcher->in_host);
}

void kv_unwatch(struct kv_watcher *watcher) {
    list_remove(&watcher->in_host);
    task_cancel(&watcher->task);
}
