/* enqueue.c: stores each batch exactly once, and answers when the log has committed it. */
#include "queue/core/core.h"

#include "base/sequence.h"
#include "message/message.h"
#include "queue/core/duplicates.h"

enum { UNSYNCED_STEP_BYTES = 4 * 1024 * 1024 };

struct awaited {
    uint64_t index;
    uint64_t hidden_count, hidden_bytes;
    struct mail answer; /* has no payload */
};

static struct sender *find_sender(const struct queue *queue, uint32_t node) {
    for (size_t i = 0; i < queue->sender_count; i++)
        if (queue->senders[i].node == node)
            return &queue->senders[i];
    return NULL;
}

struct sender sender_at(struct queue *queue, const struct origin *origin) {
    const struct sender *known = find_sender(queue, origin->node);
    if (known != NULL && known->incarnation == origin->incarnation)
        return *known;
    return (struct sender){.node = origin->node, .incarnation = origin->incarnation};
}

/* A repeat is confirmed without being stored, so a batch that may be new must never count as a
 * repeat. */
bool sender_repeats(const struct queue *queue, const struct origin *origin, uint64_t sequence) {
    const struct sender *known = find_sender(queue, origin->node);
    return known != NULL &&
           sequence_judge((struct sequence_mark){known->incarnation, known->sequence},
                          (struct sequence_mark){origin->incarnation, sequence},
                          0) == SEQUENCE_REPEAT;
}

void senders_note(struct queue *queue, struct sender sender) {
    if (sender_is_producer(&sender)) {
        producers_note(&queue->producers, &sender);
        return;
    }
    struct sender *known = find_sender(queue, sender.node);
    if (known == NULL) {
        queue->senders = memory_realloc(queue->senders, ++queue->sender_count * sizeof sender);
        known = &queue->senders[queue->sender_count - 1];
    }
    *known = sender;
}

/* With storage.sync off, a confirm does not wait for the disk. It still waits for other nodes, or
 * a mere change of leader would lose confirmed messages. */
static bool confirms_unsynced(const struct queue *queue) {
    const struct queue_def *def = queue->def;
    return !queue->host->sync && queue_traits(def)->may_skip_sync && def->members.count == 1;
}

uint64_t queue_store(struct queue *queue, const struct batch *batch, struct slice records) {
    bool durable = batch->flags & BATCH_DURABLE;
    bool lazy = confirms_unsynced(queue) && !queue_is_replicated(queue);
    replica_flush(queue); /* keeps the log in the order of the state's changes */
    if (queue->duplicates != NULL)
        duplicates_record(queue, batch);
    uint8_t head[LOG_HEAD_MAX];
    uint64_t index = log_append(queue->log, batch_encode(batch, head), records,
                                !durable ? LOG_VOLATILE
                                : lazy   ? LOG_LAZY
                                         : LOG_SYNC);
    queue->had_transient |= !durable;
    queue->last_batch_index = index;
    queue->last_batch_ms = batch->enqueued_ms;
    queue->machine->apply_batch(queue, index, batch, records.bytes);
    replica_count_churn(queue, records.bytes.len, durable);
    /* The batch adds to the budget, so that it can be delivered in the same turn. */
    queue_refresh_budget(queue);
    queue->budget_bytes += (int64_t)records.bytes.len;
    return index;
}

static uint32_t store_new(struct queue *queue, struct sender sender, const struct mail *mail,
                          struct awaited *awaited) {
    bool durable = mail->enqueue.is_durable || queue_is_replicated(queue);
    bool is_moved = mail->enqueue.when_full == WHEN_FULL_REFUSE_MOVE;
    struct batch batch = {.flags = (durable ? BATCH_DURABLE : 0) |
                                   (mail->enqueue.has_ttl ? BATCH_HAS_TTL : 0),
                          .lane = mail->enqueue.lane,
                          .when_full = is_moved ? WHEN_FULL_REFUSE : mail->enqueue.when_full,
                          .is_chunk = mail->enqueue.is_chunk && queue_traits(queue->def)->is_log,
                          .count = mail->enqueue.count,
                          .body_bytes = mail->enqueue.body_bytes,
                          .enqueued_ms = queue_now_ms(queue),
                          .sender = sender};
    bool closed = removal_is_retired(queue) ||
                  (batch.when_full == WHEN_FULL_REFUSE && queue_refuses_moves(queue));
    uint32_t stored = 0, dropped = 0;
    if (!closed)
        stored = queue->settings.deduplication_window_ms > 0 && !is_moved
                     ? duplicates_enqueue(queue, &batch, mail->payload, &dropped)
                     : queue->machine->enqueue(queue, &batch, mail->payload);
    if (stored > 0 && durable && batch.when_full == WHEN_FULL_REFUSE)
        queue->moved_in_index = queue->last_batch_index;
    if (stored < mail->enqueue.count && !closed && batch.when_full == WHEN_FULL_OVERFLOW)
        accounting_refuse(queue, mail->enqueue.count - stored);
    if (stored < mail->enqueue.count)
        sender.refused_sequence = sender.sequence;
    senders_note(queue, sender);
    uint32_t messages = stored > 0 && batch.is_chunk ? batch.count : stored - dropped;
    queue_count(queue, COUNT_PUBLISH, messages);
    if (messages > 0 && durable && queue_hides_uncommitted(queue) && !confirms_unsynced(queue)) {
        awaited->hidden_count = messages;
        awaited->hidden_bytes = batch.body_bytes;
    }
    return stored;
}

/* Unsynced confirms may lead the disk by only two steps, since confirms are also the publishers'
 * flow control. */
static uint64_t index_to_await(struct queue *queue, size_t batch_bytes) {
    if (!confirms_unsynced(queue))
        return queue->last_batch_index;
    queue->unsynced.bytes += batch_bytes;
    if (queue->unsynced.bytes >= UNSYNCED_STEP_BYTES)
        queue->unsynced = (struct unsynced){.awaited_index = queue->unsynced.next_index,
                                            .next_index = queue->last_batch_index};
    return queue->unsynced.awaited_index;
}

void enqueue_batch(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct sender sender = sender_at(queue, origin);
    struct awaited awaited = {0};
    struct mail answer = {.kind = MAIL_STORED, .sequence = mail->sequence};
    if (mail->enqueue.producer != 0) {
        sender = (struct sender){.incarnation = mail->enqueue.producer,
                                 .sequence = mail->enqueue.serial};
        answer.stored.count = producers_have_stored(queue->producers, &sender)
                                  ? mail->enqueue.count
                                  : store_new(queue, sender, mail, &awaited);
    } else if (!sender_repeats(queue, origin, mail->sequence)) {
        sender.sequence = mail->sequence;
        answer.stored.count = store_new(queue, sender, mail, &awaited);
    } else {
        /* A repeat. If the original may have been refused, nack it: a nack is safe even for a
         * stored message. */
        answer.stored.count = mail->sequence > sender.refused_sequence ? mail->enqueue.count : 0;
    }
    awaited.index = index_to_await(queue, mail->payload.bytes.len);
    awaited.answer = origin_address(queue, origin, answer);
    queue->hidden_count += awaited.hidden_count;
    queue->hidden_bytes += awaited.hidden_bytes;
    *(struct awaited *)ring_push(&queue->awaited_batches, sizeof awaited) = awaited;
}

void answer_when_committed(struct queue *queue, const struct origin *origin, struct mail answer,
                           bool urgent) {
    if (urgent)
        replica_hurry(queue);
    else
        replica_flush(queue);
    if (queue->changes_index <= log_committed(queue->log)) {
        origin_post(queue, origin, answer);
        return;
    }
    *(struct awaited *)ring_push(&queue->awaited_changes, sizeof(struct awaited)) =
        (struct awaited){.index = queue->changes_index,
                         .answer = origin_address(queue, origin, answer)};
}

static void release_from(struct queue *queue, struct ring *ring) {
    for (; ring->count > 0; ring_drop_front(ring, 1)) {
        const struct awaited *awaited = ring_at(ring, 0, sizeof *awaited);
        if (awaited->index > log_committed(queue->log))
            return;
        queue->hidden_count -= awaited->hidden_count;
        queue->hidden_bytes -= awaited->hidden_bytes;
        queue->host->post(queue->host, &awaited->answer);
    }
    ring_free(ring);
}

void answers_release(struct queue *queue) {
    release_from(queue, &queue->awaited_batches);
    release_from(queue, &queue->awaited_changes);
}
