#include "queue/core/reduced.h"

#include "store/space.h"

/* A record starts with the size of its body, which is never this. */
static const uint32_t REDUCED_MARK = UINT32_MAX;

/* A record whose sizes and flags are all zero. A real one has properties or names its format. */
static const uint8_t placeholder[11];

struct slice reduced_body(struct bytes records, const bool *is_needed, uint32_t count) {
    struct buffer body = {0};
    write_u32(&body, REDUCED_MARK);
    for (uint32_t place = 0; place < count; place++) {
        struct bytes record = record_take(&records);
        if (is_needed[place]) {
            write_u16(&body, (uint16_t)place);
            write_bytes(&body, record);
        }
    }
    return buffer_take(&body);
}

bool batch_is_reduced(const struct log_entry *entry) {
    struct cursor in = cursor_over(entry->body.bytes);
    return entry->head_len > 0 && entry->head[0] == ENTRY_BATCH &&
           (entry->body.bytes.len == 0 || read_u32(&in) == REDUCED_MARK);
}

void batch_expand(struct log_entry *entry) {
    struct batch batch;
    if (!batch_is_reduced(entry) || !batch_decode(entry, &batch))
        return;
    struct cursor in = cursor_over(entry->body.bytes);
    struct buffer records = {0};
    read_u32(&in);
    uint32_t next = read_u16(&in);
    for (uint32_t place = 0; place < batch.count; place++) {
        if (in.failed || place != next) {
            write_bytes(&records, (struct bytes){placeholder, sizeof placeholder});
        } else {
            write_bytes(&records, record_take(&in.rest));
            next = read_u16(&in);
        }
    }
    slice_release(&entry->body);
    entry->body = buffer_take(&records);
}

bool record_is_placeholder(struct bytes record) {
    return bytes_equal(record, (struct bytes){placeholder, sizeof placeholder});
}

void reduced_note_settled(struct queue *queue, uint64_t index) {
    if (queue->stage != STAGE_LEADING)
        log_drop_body(queue->log, index);
    else if (log_is_deferring(queue->log))
        *(uint64_t *)ring_push(&queue->settled.indexes, sizeof index) = index;
}

void reduced_drop_bodies(struct queue *queue) {
    struct settled_entries *settled = &queue->settled;
    if (settled->indexes.count == 0 || settled->changes_index > log_committed(queue->log))
        return;
    for (size_t i = 0; i < settled->recorded_count; i++)
        log_drop_body(queue->log, *(uint64_t *)ring_at(&settled->indexes, i, sizeof(uint64_t)));
    ring_drop_front(&settled->indexes, settled->recorded_count);
    settled->recorded_count = settled->indexes.count;
    settled->changes_index = queue->changes_index;
    if (settled->indexes.count == 0)
        ring_free(&settled->indexes);
}
