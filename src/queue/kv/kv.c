/* kv.c: the machine of a key-value log. The body of each message in a batch is one write, and a
 * snapshot holds every row. */
#include "queue/kv/kv.h"

#include "base/numbers.h"
#include "message/message.h"
#include "queue/core/core.h"

/* Dropping expired rows visits every row, so it is done at most this often. */
enum { SWEEP_EVERY_MS = 10000 };

struct kv {
    struct kv_rows rows;
    uint64_t swept_ms; /* cluster time */
};

static struct kv_rows *rows_of(const struct queue *queue) {
    return &((struct kv *)queue->state)->rows;
}

static void create(struct queue *queue) {
    queue->state = memory_zalloc(sizeof(struct kv));
    rows_of(queue)->key = &queue->loop->hash_key;
}

static void destroy(struct queue *queue) {
    kv_rows_delete(rows_of(queue), (struct bytes){0}, true);
    free(queue->state);
}

static void save(struct queue *queue, struct buffer *state, struct keep *keep) {
    (void)keep;
    write_varint(state, rows_of(queue)->count);
    for (const struct kv_row *row = rows_of(queue)->first[0]; row != NULL; row = row->next[0])
        write_kv_write(state, &(struct kv_write){KV_PUT, row->key, row->value,
                                                 .expires_ms = row->expires_ms % UINT64_MAX});
}

static void apply(struct kv_rows *rows, const struct kv_write *write) {
    if (write->verb == KV_PUT)
        kv_rows_put(rows, write->key, write->value,
                    write->expires_ms != 0 ? write->expires_ms : UINT64_MAX);
    else
        kv_rows_delete(rows, write->key, write->verb == KV_DELETE_PREFIX);
}

static void restore(struct queue *queue, struct cursor *state) {
    struct kv_write write;
    for (uint64_t left = read_varint(state); left > 0 && read_kv_write(state, &write); left--)
        apply(rows_of(queue), &write);
}

static void tell_watchers(struct queue *queue) {
    catalog_for_each_linked (struct kv_watcher, watcher, &queue->host->kv_watchers, in_host)
        task_schedule(queue->loop, &watcher->task);
}

/* Takes the next record off *records. */
static struct cursor next_write(struct cursor *records, struct kv_write *write) {
    struct message message;
    read_message(records, &message);
    struct cursor body = cursor_over(message.body);
    read_kv_write(&body, write);
    return body;
}

static void apply_batch(struct queue *queue, uint64_t index, const struct batch *batch,
                        struct bytes records) {
    (void)batch;
    for (struct cursor in = cursor_over(records); cursor_has_more(&in);) {
        struct kv_write write;
        struct cursor body = next_write(&in, &write);
        if (body.is_unknown)
            queue_refuse_newer(queue, "an unknown write", index);
        if (!body.failed)
            apply(rows_of(queue), &write);
    }
    log_forget(queue->log, index);
    if (queue->stage == STAGE_LEADING)
        tell_watchers(queue);
}

static void apply_changes(struct queue *queue, struct cursor *changes) {
    (void)queue;
    cursor_refuse_unknown(changes, cursor_has_more(changes));
}

static bool passes_guard(const struct kv_rows *rows, const struct kv_write *write) {
    if (write->guard.len == 0)
        return true;
    const struct kv_row *row = kv_rows_find(rows, write->guard);
    return row != NULL && row->value.len >= sizeof write->token &&
           load_u64(row->value.data) == write->token;
}

static uint32_t enqueue(struct queue *queue, struct batch *batch, struct slice records) {
    uint32_t count = 0;
    size_t len = 0;
    for (struct cursor in = cursor_over(records.bytes); cursor_has_more(&in); count++) {
        struct kv_write write;
        if (next_write(&in, &write).failed || !passes_guard(rows_of(queue), &write)) {
            batch->sender.refused_sequence = batch->sender.sequence;
            break;
        }
        len = records.bytes.len - in.rest.len;
    }
    batch->count = count;
    records.bytes.len = len;
    if (count > 0)
        queue_store(queue, batch, records);
    return count;
}

static bool handle(struct queue *queue, struct origin *origin, const struct mail *mail) {
    if (mail->kind != MAIL_BROWSE)
        return true;
    struct cursor in = cursor_over(mail->payload.bytes);
    struct kv_query query;
    struct buffer page = {0};
    if (read_kv_query(&in, &query))
        kv_rows_put_page(rows_of(queue), &query, mail->browse.limit, queue_now_ms(queue), &page);
    queue_spend(queue, page.len);
    origin_answer(queue, origin, mail,
                  (struct mail){.kind = MAIL_PAGE,
                                .page.total = rows_of(queue)->count,
                                .payload = buffer_take(&page)});
    return true;
}

/* No replica shows an expired row, so each drops them in its own time. */
static void sweep(struct queue *queue) {
    struct kv *kv = queue->state;
    if (queue_now_ms(queue) >= max_u64(kv->swept_ms + SWEEP_EVERY_MS, kv->rows.next_expiry_ms) &&
        kv->rows.next_expiry_ms != 0) {
        kv->swept_ms = queue_now_ms(queue);
        kv_rows_drop_expired(&kv->rows, kv->swept_ms);
    }
}

static void report(struct queue *queue, struct queue_report *report) {
    const struct kv_rows *rows = rows_of(queue);
    report->persistent = rows->count;
    report->memory_bytes += rows->bytes + rows->count * (sizeof(struct kv_row) + 2 * sizeof rows);
}

struct kv_rows *queue_kv_rows(struct queue *queue) {
    if (queue->stage == STAGE_RESTORING)
        return NULL;
    sweep(queue);
    return rows_of(queue);
}

const struct machine kv_machine = {
    .create = create,
    .destroy = destroy,
    .save = save,
    .restore = restore,
    .apply_batch = apply_batch,
    .applies_records = true,
    .apply_changes = apply_changes,
    .take_over = tell_watchers,
    .enqueue = enqueue,
    .handle = handle,
    .work = sweep,
    .report = report,
};
