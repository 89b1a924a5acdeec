/* stream.c: the machine of streams. Messages stay until retention trims them, and every replica
 * serves readers from its committed entries. The state is an index of spans, so that a seek reads
 * at most one span's entries. */
#include "queue/stream/stream.h"

#include "base/numbers.h"
#include "message/chunk.h"

enum { SPAN_BYTES = 1024 * 1024 };

struct uncommitted_batch {
    uint64_t index, previous_batch_offset;
};

static struct span *last_span(const struct stream *stream) {
    return stream->spans.count == 0 ? NULL : span_at(stream, stream->spans.count - 1);
}

static uint64_t first_offset(const struct stream *stream) {
    return stream->spans.count == 0 ? stream->next_offset : span_at(stream, 0)->first_offset;
}

static void add_span(struct stream *stream, struct span span) {
    if (span.starts_segment) {
        stream->segment_bytes = 0;
        if (stream->first_segment_spans == 0)
            stream->first_segment_spans = stream->spans.count;
    }
    *(struct span *)ring_push(&stream->spans, sizeof span) = span;
    stream->segment_bytes += span.record_bytes;
    stream->record_bytes += span.record_bytes;
    stream->body_bytes += span.body_bytes;
}

static void create(struct queue *queue) {
    struct stream *stream = memory_zalloc(sizeof *stream);
    stream->offsets.key = stream->sequences.key = stream->groups.key = &queue->loop->hash_key;
    queue->state = stream;
}

static void destroy(struct queue *queue) {
    struct stream *stream = queue->state;
    ring_free(&stream->spans);
    ring_free(&stream->uncommitted);
    names_free(&stream->offsets);
    names_free(&stream->sequences);
    groups_clear(stream);
    free(stream);
}

static void save(struct queue *queue, struct buffer *state, struct keep *keep) {
    const struct stream *stream = queue->state;
    write_varint(state, stream->next_offset);
    write_varint(state, stream->last_batch_offset);
    write_varint(state, stream->last_index);
    write_varint(state, stream->spans.count);
    for (size_t i = 0; i < stream->spans.count; i++) {
        const struct span *span = span_at(stream, i);
        write_varint(state, span->first_index);
        write_varint(state, span->first_offset);
        write_varint(state, span->first_ms);
        write_varint(state, span->last_ms - span->first_ms);
        write_varint(state, span->record_bytes);
        write_varint(state, span->body_bytes);
        write_u8(state, span->starts_segment);
    }
    names_save(&stream->offsets, state);
    names_save(&stream->sequences, state);
    groups_save(stream, state);
    if (stream->spans.count > 0)
        keep_add(keep, span_at(stream, 0)->first_index, stream->last_index);
}

static void restore(struct queue *queue, struct cursor *state) {
    struct stream *stream = queue->state;
    stream->next_offset = read_varint(state);
    stream->last_batch_offset = read_varint(state);
    stream->last_index = read_varint(state);
    for (uint64_t left = read_varint(state); left > 0 && !state->failed; left--) {
        struct span span;
        span.first_index = read_varint(state);
        span.first_offset = read_varint(state);
        span.first_ms = read_varint(state);
        span.last_ms = span.first_ms + read_varint(state);
        span.record_bytes = read_varint(state);
        span.body_bytes = read_varint(state);
        span.starts_segment = read_u8(state);
        add_span(stream, span);
    }
    if (queue->snapshot_version >= 3) {
        names_restore(&stream->offsets, state);
        names_restore(&stream->sequences, state);
        groups_restore(stream, state);
    }
}

static void apply_batch(struct queue *queue, uint64_t index, const struct batch *batch,
                        struct bytes records) {
    struct stream *stream = queue->state;
    if ((batch->flags & BATCH_STARTS_SPAN) || stream->spans.count == 0)
        add_span(stream, (struct span){.first_index = index,
                                       .first_offset = batch->first_offset,
                                       .first_ms = batch->enqueued_ms,
                                       .starts_segment = batch->flags & BATCH_STARTS_SEGMENT});
    struct span *span = last_span(stream);
    span->last_ms = batch->enqueued_ms;
    span->record_bytes += records.len;
    span->body_bytes += batch->body_bytes;
    stream->segment_bytes += records.len;
    stream->record_bytes += records.len;
    stream->body_bytes += batch->body_bytes;
    stream->last_batch_offset = batch->first_offset;
    stream->next_offset = batch->first_offset + batch->count;
    stream->last_index = index;
    struct cursor in = cursor_over(records);
    struct chunk chunk;
    if (batch->is_chunk && read_chunk(&in, &chunk) && chunk.publisher.len > 0)
        names_set(&stream->sequences, (struct tracked){chunk.publisher, chunk.last_id});
}

static void trim_before(struct queue *queue, uint64_t index) {
    struct stream *stream = queue->state;
    for (; stream->spans.count > 0 && span_at(stream, 0)->first_index < index;
         ring_drop_front(&stream->spans, 1)) {
        stream->record_bytes -= span_at(stream, 0)->record_bytes;
        stream->body_bytes -= span_at(stream, 0)->body_bytes;
        replica_count_freed(queue, span_at(stream, 0)->first_index,
                            span_at(stream, 0)->record_bytes, true);
    }
    size_t spans = 1;
    while (spans < stream->spans.count && !span_at(stream, spans)->starts_segment)
        spans++;
    stream->first_segment_spans = spans < stream->spans.count ? spans : 0;
}

static void apply_changes(struct queue *queue, struct cursor *changes) {
    while (cursor_has_more(changes)) {
        enum stream_change change = read_u8(changes);
        struct tracked stored;
        if (change == CHANGE_TRIM) {
            uint64_t index = read_varint(changes);
            if (!changes->failed)
                trim_before(queue, index);
        } else if (change == CHANGE_OFFSET) {
            if (read_tracked(changes, &stored))
                names_set(&stream_of(queue)->offsets, stored);
        } else if (change == CHANGE_GROUPS) {
            groups_restore(queue->state, changes);
        } else {
            cursor_refuse_unknown(changes, change != CHANGE_NOTHING);
        }
    }
}

static void store(struct queue *queue, struct batch *batch, struct slice body) {
    struct stream *stream = queue->state;
    const struct span *span = last_span(stream);
    if (span == NULL || stream->segment_bytes >= (uint64_t)queue->settings.segment_size_bytes)
        batch->flags |= BATCH_STARTS_SEGMENT | BATCH_STARTS_SPAN;
    else if (span->record_bytes >= SPAN_BYTES)
        batch->flags |= BATCH_STARTS_SPAN;
    if (span != NULL) /* a seek by time relies on their order, whatever the clocks do */
        batch->enqueued_ms = max_u64(batch->enqueued_ms, span->last_ms);
    batch->first_offset = stream->next_offset;
    struct uncommitted_batch noted = {.previous_batch_offset = stream->last_batch_offset};
    stream_last_batch_offset(queue); /* which forgets those that are committed */
    noted.index = queue_store(queue, batch, body);
    *(struct uncommitted_batch *)ring_push(&stream->uncommitted, sizeof noted) = noted;
}

/* Stores the entries that are not repeats, and sets the batch's count to their messages. */
static bool enqueue_chunk(struct queue *queue, struct batch *batch, struct slice body) {
    struct cursor in = cursor_over(body.bytes);
    struct chunk chunk;
    uint64_t sequence = 0;
    batch->count = 0;
    if (!read_chunk(&in, &chunk) || (chunk.publisher.len > 0) != (chunk.ids.len > 0))
        return false;
    bool is_known = names_find(&stream_of(queue)->sequences, chunk.publisher, &sequence);
    if (is_known && chunk.last_id <= sequence)
        return true;
    bool starts_with_repeats = is_known && load_u64(chunk.ids.data) <= sequence;
    struct slice fresh =
        starts_with_repeats ? chunk_after_id(&chunk, sequence) : slice_retain(body);
    in = cursor_over(fresh.bytes);
    bool is_whole = read_chunk(&in, &chunk);
    if (is_whole) {
        fresh.bytes.len -= chunk.ids.len;
        batch->count = chunk.message_count;
        batch->body_bytes = (uint32_t)chunk.entries.len;
        store(queue, batch, fresh);
    }
    slice_release(&fresh);
    return is_whole;
}

static uint32_t enqueue(struct queue *queue, struct batch *batch, struct slice records) {
    if (batch->is_chunk)
        return enqueue_chunk(queue, batch, records);
    if (batch->when_full == WHEN_FULL_REFUSE && stream_of(queue)->record_bytes + records.bytes.len >
                                                    (uint64_t)queue->settings.max_length_bytes)
        return 0;
    store(queue, batch, records);
    return batch->count;
}

/* The segment that is being written always stays, as in RabbitMQ. */
static void enforce_retention(struct queue *queue) {
    struct stream *stream = queue->state;
    while (stream->first_segment_spans > 0) {
        uint64_t ends_ms = add_saturating(span_at(stream, stream->first_segment_spans - 1)->last_ms,
                                          (uint64_t)queue->settings.max_age_ms);
        if (stream->record_bytes <= (uint64_t)queue->settings.max_length_bytes &&
            queue_now_ms(queue) < ends_ms) {
            queue_wake_at(queue, ends_ms);
            return;
        }
        uint64_t index = span_at(stream, stream->first_segment_spans)->first_index;
        write_u8(&queue->changes, CHANGE_TRIM);
        write_varint(&queue->changes, index);
        trim_before(queue, index);
    }
}

uint64_t stream_next_offset(struct queue *queue) {
    return stream_of(queue)->next_offset - queue->hidden_count;
}

uint64_t stream_last_batch_offset(struct queue *queue) {
    struct stream *stream = queue->state;
    for (; stream->uncommitted.count > 0; ring_drop_front(&stream->uncommitted, 1)) {
        const struct uncommitted_batch *batch = ring_at(&stream->uncommitted, 0, sizeof *batch);
        if (batch->index > log_committed(queue->log) && queue->hidden_count > 0)
            return batch->previous_batch_offset;
    }
    return stream->last_batch_offset;
}

static void work(struct queue *queue) {
    const struct stream *stream = queue->state;
    if (queue->stage == STAGE_LEADING) {
        enforce_retention(queue);
        groups_work(queue);
        queue_set_levels(queue, stream->next_offset - first_offset(stream), 0, 0);
    }
    if (!queue->def->paused)
        readers_serve(queue);
}

static bool handle(struct queue *queue, struct origin *origin, const struct mail *mail) {
    if (mail->kind == MAIL_BROWSE)
        return readers_browse(queue, origin, mail);
    if (mail->kind == MAIL_SETTLE) {
        names_store_offsets(queue, origin, mail);
    } else if (mail->kind == MAIL_TRACKING) {
        names_answer(queue, origin, mail);
    } else if (mail->kind == MAIL_RECLAIM) {
        groups_node_attached(queue, origin->node);
    } else if (mail->kind == MAIL_SEATS) {
        groups_take_listing(queue, origin, mail->payload.bytes);
    } else if (mail->kind == MAIL_FIND_END) {
        uint64_t end = stream_next_offset(queue);
        origin_answer(queue, origin, mail,
                      (struct mail){.kind = MAIL_END,
                                    .end = {end, stream_last_batch_offset(queue),
                                            min_u64(first_offset(queue->state), end)}});
    }
    return true;
}

static void report(struct queue *queue, struct queue_report *report) {
    const struct stream *stream = queue->state;
    report->next_offset = stream_next_offset(queue);
    report->first_offset = min_u64(first_offset(stream), report->next_offset);
    report->ready = report->persistent = report->next_offset - report->first_offset;
    report->ready_bytes = report->persistent_bytes =
        subtract_saturating(stream->body_bytes, queue->hidden_bytes);
    report->oldest_enqueued_ms = stream->spans.count > 0 ? span_at(stream, 0)->first_ms : 0;
    report->memory_bytes += sizeof *stream + stream->spans.capacity * sizeof(struct span);
}

const struct machine stream_machine = {
    .create = create,
    .destroy = destroy,
    .save = save,
    .restore = restore,
    .apply_batch = apply_batch,
    .apply_changes = apply_changes,
    .enqueue = enqueue,
    .handle = handle,
    .work = work,
    .report = report,
    .take_over = groups_take_over,
    .node_left = groups_node_left,
    .next_offset = stream_next_offset,
};
