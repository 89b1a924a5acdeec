/* stream.c: the machine of streams. Messages stay until retention trims them, and every replica
 * serves readers from its committed entries. The state is an index of spans, so that a seek reads
 * at most one span's entries. */
#include "queue/core/page.h"

#include "base/numbers.h"
#include "message/format.h"

enum { SPAN_BYTES = 1024 * 1024, CHANGE_TRIM = 1 };

struct span {
    uint64_t first_index, first_offset;
    uint64_t first_ms, last_ms;
    uint64_t record_bytes, body_bytes;
    bool starts_segment; /* retention removes whole segments */
};

struct stream {
    struct ring spans;
    uint64_t next_offset, last_batch_offset, last_index;
    uint64_t served_index; /* what readers could see when they were last served */
    uint64_t record_bytes, body_bytes;
    uint64_t segment_bytes;     /* of the last segment */
    size_t first_segment_spans; /* 0 while it is the only one */
};

static struct span *span_at(const struct stream *stream, size_t position) {
    return ring_at(&stream->spans, position, sizeof(struct span));
}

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
    queue->state = memory_zalloc(sizeof(struct stream));
}

static void destroy(struct queue *queue) {
    struct stream *stream = queue->state;
    ring_free(&stream->spans);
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
        cursor_refuse_unknown(changes, read_u8(changes) != CHANGE_TRIM);
        uint64_t index = read_varint(changes);
        if (!changes->failed)
            trim_before(queue, index);
    }
}

static uint32_t enqueue(struct queue *queue, struct batch *batch, struct slice records) {
    const struct stream *stream = queue->state;
    const struct span *span = last_span(stream);
    if (batch->when_full == WHEN_FULL_REFUSE &&
        stream->record_bytes + records.bytes.len > (uint64_t)queue->settings.max_length_bytes)
        return 0;
    if (span == NULL || stream->segment_bytes >= (uint64_t)queue->settings.segment_size_bytes)
        batch->flags |= BATCH_STARTS_SEGMENT | BATCH_STARTS_SPAN;
    else if (span->record_bytes >= SPAN_BYTES)
        batch->flags |= BATCH_STARTS_SPAN;
    if (span != NULL) /* a seek by time relies on their order, whatever the clocks do */
        batch->enqueued_ms = max_u64(batch->enqueued_ms, span->last_ms);
    batch->first_offset = stream->next_offset;
    queue_store(queue, batch, records);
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

/* The first entry of the first span that can hold something for that place. */
static uint64_t seek(const struct stream *stream, const struct stream_place *place) {
    size_t low = 0;
    size_t high = stream->spans.count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (span_at(stream, middle + 1)->first_offset <= place->offset ||
            span_at(stream, middle)->last_ms < place->since_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return span_at(stream, low)->first_index;
}

struct reading {
    struct log_entry entry;
    struct batch batch;
    struct bytes rest; /* its records from the place on */
};

/* Reads the committed batch that holds the place's message. On LOG_FOUND, release the entry. */
static enum log_read_result read_at(struct queue *queue, struct stream_place *place,
                                    struct reading *reading) {
    const struct stream *stream = queue->state;
    if (stream->spans.count == 0)
        return LOG_END;
    if (place->index < span_at(stream, 0)->first_index) /* new, or overtaken by retention */
        place->index = seek(stream, place);
    uint64_t last = min_u64(stream->last_index, log_committed(queue->log));
    for (; place->index <= last; place->index = reading->entry.index + 1) {
        if (!queue_has_budget(queue))
            return LOG_LOADING;
        queue_spend(queue, 0);
        reading->entry = (struct log_entry){0};
        enum log_read_result result = queue_read(queue, place->index, &reading->entry);
        if (result == LOG_LOADING || result == LOG_END)
            return result;
        struct batch *batch = &reading->batch;
        if (result == LOG_FOUND && reading->entry.index <= last &&
            batch_decode(&reading->entry, batch) && batch->enqueued_ms >= place->since_ms &&
            batch->first_offset + batch->count > place->offset) {
            place->offset = max_u64(place->offset, batch->first_offset);
            uint32_t skipped = (uint32_t)(place->offset - batch->first_offset);
            reading->rest = reading->entry.body.bytes;
            records_take(&reading->rest, &skipped, UINT64_MAX);
            return LOG_FOUND;
        }
        slice_release(&reading->entry.body);
        if (result == LOG_FOUND && reading->entry.index > last)
            break;
    }
    return LOG_END;
}

static bool is_wanted(const struct consumer *reader, struct bytes records,
                      struct message_view *view) {
    struct cursor in = cursor_over(records);
    struct message message;
    return read_message(&in, &message) &&
           consumer_filter_matches(&reader->settings,
                                   view_read_headers(view, &message_formats, &message));
}

static bool has_credit(const struct consumer *reader) {
    return reader->sent < reader->limit && reader->sent_bytes < reader->limit_bytes;
}

static void deliver_from(struct queue *queue, struct consumer *reader, struct reading *reading) {
    const struct stream *stream = queue->state;
    struct stream_place *place = &reader->place;
    struct message_view view = {0};
    while (reading->rest.len > 0 && has_credit(reader)) {
        bool filters = reader->settings.has_filter;
        bool wanted = !filters || is_wanted(reader, reading->rest, &view);
        uint32_t count =
            filters ? 1 : (uint32_t)min_u64(reader->limit - reader->sent, BATCH_MAX_MESSAGES);
        struct bytes records =
            records_take(&reading->rest, &count, reader->limit_bytes - reader->sent_bytes);
        if (count == 0)
            reading->rest.len = 0;
        place->offset += count;
        queue_spend(queue, records.len);
        if (!wanted || count == 0)
            continue;
        queue_count(queue, COUNT_DELIVER, count);
        consumers_charge(&queue->consumers, reader, count, records.len);
        origin_post(queue, reader->origin,
                    (struct mail){.kind = MAIL_DELIVER,
                                  .consumer = reader->id,
                                  .run = {.first = place->offset - count,
                                          .left = stream->next_offset - place->offset,
                                          .count = count},
                                  .payload = slice_of(reading->entry.body.block, records)});
    }
    view_free(&view);
    if (reading->rest.len == 0)
        place->index = reading->entry.index + 1;
}

static void wake_readers(struct consumers *readers, struct list *resting) {
    for (struct list_node *n; (n = list_pop_front(resting)) != NULL;)
        consumers_update(readers, container_of(n, struct consumer, in_turn));
}

/* Not counting uncommitted batches, whose offsets the next leader may give to others. */
static uint64_t next_offset(struct queue *queue) {
    return ((const struct stream *)queue->state)->next_offset - queue->hidden_count;
}

/* The reader's node computes lag from deliveries, so it must be told of messages that were
 * skipped. */
static void tell_caught_up(struct queue *queue, const struct consumer *reader) {
    if (reader->settings.has_filter || (reader->place.since_ms != 0 && reader->sent == 0))
        origin_post(queue, reader->origin,
                    (struct mail){.kind = MAIL_CAUGHT_UP,
                                  .consumer = reader->id,
                                  .caught_up.offset = next_offset(queue)});
}

/* A reader gets one entry at a time and then goes to the back, so they share the budget. One that
 * has read everything costs nothing until there is more. */
static void serve_readers(struct queue *queue) {
    struct stream *stream = queue->state;
    struct consumers *readers = &queue->consumers;
    uint64_t readable = min_u64(stream->last_index, log_committed(queue->log));
    if (stream->served_index != readable)
        wake_readers(readers, &readers->caught_up);
    stream->served_index = readable;

    struct list loading = {0};
    for (struct consumer *reader;
         queue_has_budget(queue) && (reader = consumers_next(readers)) != NULL;) {
        struct reading reading;
        enum log_read_result result = read_at(queue, &reader->place, &reading);
        if (result == LOG_FOUND) {
            deliver_from(queue, reader, &reading);
            slice_release(&reading.entry.body);
            consumers_charge(readers, reader, 0, 0); /* its turn is over, even if nothing matched */
        } else {
            list_remove(&reader->in_turn);
            list_push_back(result == LOG_END ? &readers->caught_up : &loading, &reader->in_turn);
            if (result == LOG_END)
                tell_caught_up(queue, reader);
        }
    }
    wake_readers(readers, &loading);
}

static void work(struct queue *queue) {
    const struct stream *stream = queue->state;
    if (queue->stage == STAGE_LEADING) {
        enforce_retention(queue);
        queue_set_levels(queue, stream->next_offset - first_offset(stream), 0, 0);
    }
    if (!queue->def->paused)
        serve_readers(queue);
}

static bool browse(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct page page = page_start(mail);
    struct stream_place place = {.index = origin->browsed_index};
    if (mail->browse.by_time)
        place.since_ms = mail->browse.position;
    else
        place.offset = mail->browse.position;
    enum log_read_result result = LOG_FOUND;
    struct reading reading;
    while (page_has_room(&page, queue) &&
           (result = read_at(queue, &place, &reading)) == LOG_FOUND) {
        while (reading.rest.len > 0 && page_has_room(&page, queue))
            page_add(&page, queue,
                     &(struct browsed){.id = place.offset++,
                                       .enqueued_ms = reading.batch.enqueued_ms,
                                       .record = record_take(&reading.rest)});
        place.index = reading.entry.index + 1;
        slice_release(&reading.entry.body);
    }
    page.is_at_end = result == LOG_END;
    bool is_answered = page_finish(&page, queue, origin, mail);
    /* A span may have more entries than one turn can pass. */
    origin->browsed_index = is_answered ? 0 : place.index;
    return is_answered;
}

static bool handle(struct queue *queue, struct origin *origin, const struct mail *mail) {
    const struct stream *stream = queue->state;
    if (mail->kind == MAIL_BROWSE)
        return browse(queue, origin, mail);
    if (mail->kind == MAIL_FIND_END) {
        uint64_t end = next_offset(queue);
        uint64_t last = min_u64(stream->last_batch_offset, subtract_saturating(end, 1));
        origin_answer(queue, origin, mail, (struct mail){.kind = MAIL_END, .end = {end, last}});
    }
    return true;
}

static void report(struct queue *queue, struct queue_report *report) {
    const struct stream *stream = queue->state;
    report->next_offset = next_offset(queue);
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
    .next_offset = next_offset,
};
