/* readers.c: serves a stream's committed entries, on any replica. A subscriber of the stream
 * protocol gets each entry whole. All others get records, for which chunks are unpacked. */
#include "queue/stream/stream.h"

#include "base/numbers.h"
#include "codec/amqp091/table.h"
#include "message/chunk.h"
#include "message/format.h"
#include "message/selector.h"
#include "queue/core/page.h"
#include "queue/core/reports.h"

#include <inttypes.h>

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
    struct slice body;
    struct batch batch;
    struct chunk chunk; /* if the batch is one */
};

static bool holds_place(const struct log_entry *entry, const struct stream_place *place,
                        struct reading *reading) {
    const struct batch *batch = &reading->batch;
    struct cursor body = cursor_over(entry->body.bytes);
    return batch_decode(entry, &reading->batch) && batch->enqueued_ms >= place->since_ms &&
           batch->first_offset + batch->count > place->offset &&
           (!batch->is_chunk || read_chunk(&body, &reading->chunk));
}

/* Reads the committed batch that holds the place's message, and moves the place to its entry. On
 * LOG_FOUND, release the body. */
static enum log_read_result read_batch(struct queue *queue, struct stream_place *place,
                                       struct reading *reading) {
    const struct stream *stream = stream_of(queue);
    if (stream->spans.count == 0)
        return LOG_END;
    if (place->index < span_at(stream, 0)->first_index) /* new, or overtaken by retention */
        place->index = seek(stream, place);
    uint64_t last = min_u64(stream->last_index, log_committed(queue->log));
    for (struct log_entry entry; place->index <= last; place->index = entry.index + 1) {
        if (!queue_has_budget(queue))
            return LOG_LOADING;
        queue_spend(queue, 0);
        entry = (struct log_entry){0};
        enum log_read_result result = queue_read(queue, place->index, &entry);
        if (result == LOG_LOADING || result == LOG_END)
            return result;
        if (result == LOG_FOUND && entry.index <= last && holds_place(&entry, place, reading)) {
            place->index = entry.index;
            place->offset = max_u64(place->offset, reading->batch.first_offset);
            reading->body = entry.body;
            return LOG_FOUND;
        }
        slice_release(&entry.body);
        if (result == LOG_FOUND && entry.index > last)
            break;
    }
    return LOG_END;
}

static void unpack(struct queue *queue, struct stream_place *place, const struct reading *reading) {
    uint32_t position = (uint32_t)(place->offset - reading->batch.first_offset);
    struct unpacked unpacked = chunk_unpack(&reading->chunk, position, queue->def->name);
    queue_spend(queue, unpacked.cost_bytes);
    if (unpacked.lost > 0)
        logger_write(&queue->loop->logger, LEVEL_WARNING,
                     "a reader skips %" PRIu32 " messages at offset %" PRIu64
                     " of %s: their sub-entry does not unpack",
                     unpacked.lost, place->offset, queue_label(queue->def).text);
    place->offset += unpacked.lost;
    place->records = unpacked.records;
    place->filter_hash = unpacked.filter_hash;
    if (position + unpacked.lost + unpacked.count >= reading->batch.count)
        place->index++;
}

/* On LOG_FOUND, place->records start with the place's message, or are empty if some were lost.
 * Call leave_records after taking from them. */
static enum log_read_result read_records(struct queue *queue, struct stream_place *place) {
    if (place->records.bytes.len > 0)
        return LOG_FOUND;
    struct reading reading;
    enum log_read_result result = read_batch(queue, place, &reading);
    if (result != LOG_FOUND)
        return result;
    place->enqueued_ms = reading.batch.enqueued_ms;
    place->is_unpacked = reading.batch.is_chunk;
    if (place->is_unpacked) {
        unpack(queue, place, &reading);
        slice_release(&reading.body);
    } else {
        uint32_t skipped = (uint32_t)(place->offset - reading.batch.first_offset);
        place->records = reading.body;
        place->filter_hash = NO_FILTER_VALUE;
        records_take(&place->records.bytes, &skipped, UINT64_MAX);
    }
    return LOG_FOUND;
}

/* A place keeps only what was dear to get. */
static void leave_records(struct stream_place *place) {
    bool is_spent = place->records.bytes.len == 0;
    place->index += is_spent && !place->is_unpacked;
    if (is_spent || !place->is_unpacked)
        slice_release(&place->records);
}

/* `hashes` are those of a chunk. */
static bool filter_has_any(const struct consumer_settings *settings, struct bytes hashes) {
    struct field_value value = {.data = settings->filter};
    struct bytes rest = settings->filter;
    for (bool more = !settings->filter_is_list || array_next(&rest, &value); more;
         more = settings->filter_is_list && array_next(&rest, &value)) {
        uint64_t wanted = chunk_hash_filter_value(value.data);
        for (size_t at = 0; at < hashes.len; at += sizeof wanted) {
            uint64_t hash = load_u64(hashes.data + at);
            if (hash == wanted || (hash == NO_FILTER_VALUE && settings->match_unfiltered))
                return true;
        }
    }
    return hashes.len == 0 && settings->match_unfiltered;
}

/* A filter value that came beside a message takes the place of the one in its headers. */
static bool is_wanted(const struct consumer *reader, struct bytes records,
                      struct message_view *view) {
    struct cursor in = cursor_over(records);
    struct message message;
    if (!read_message(&in, &message))
        return false;
    if (reader->settings.has_filter && reader->place.filter_hash != NO_FILTER_VALUE) {
        uint8_t hash[sizeof reader->place.filter_hash];
        store_u64(hash, reader->place.filter_hash);
        return filter_has_any(&reader->settings, (struct bytes){hash, sizeof hash});
    }
    return consumer_filter_matches(&reader->settings,
                                   view_read_headers(view, &message_formats, &message));
}

static bool is_selected(const struct queue *queue, const struct consumer *reader,
                        struct bytes records) {
    struct cursor in = cursor_over(records);
    struct message message;
    return reader->selector == NULL ||
           (read_message(&in, &message) &&
            selector_matches(reader->selector, &message, queue->loop->wall_ms));
}

static bool has_credit(const struct consumer *reader) {
    return reader->sent < reader->limit && reader->sent_bytes < reader->limit_bytes;
}

static enum log_read_result deliver_records(struct queue *queue, struct consumer *reader) {
    struct stream_place *place = &reader->place;
    enum log_read_result result = read_records(queue, place);
    if (result != LOG_FOUND)
        return result;
    struct bytes *rest = &place->records.bytes;
    struct message_view view = {0};
    while (rest->len > 0 && has_credit(reader) &&
           (!place->is_unpacked || queue_has_budget(queue))) {
        bool filters = reader->settings.has_filter || reader->selector != NULL;
        bool wanted = (!reader->settings.has_filter || is_wanted(reader, *rest, &view)) &&
                      is_selected(queue, reader, *rest);
        uint32_t count =
            filters ? 1 : (uint32_t)min_u64(reader->limit - reader->sent, BATCH_MAX_MESSAGES);
        struct bytes records = records_take(rest, &count, reader->limit_bytes - reader->sent_bytes);
        if (count == 0)
            rest->len = 0;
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
                                          .left = stream_of(queue)->next_offset - place->offset,
                                          .count = count},
                                  .payload = slice_of(place->records.block, records)});
    }
    view_free(&view);
    leave_records(place);
    return LOG_FOUND;
}

static bool has_any_wanted(const struct consumer *reader, const struct reading *reading) {
    if (reading->batch.is_chunk)
        return filter_has_any(&reader->settings, reading->chunk.filter_hashes);
    struct message_view view = {0};
    bool found = false;
    for (struct bytes rest = reading->body.bytes, record;
         !found && (record = record_take(&rest)).len > 0;)
        found = is_wanted(reader, record, &view);
    view_free(&view);
    return found;
}

/* Its credit counts chunks. */
static enum log_read_result deliver_chunk(struct queue *queue, struct consumer *reader) {
    struct stream_place *place = &reader->place;
    struct reading reading;
    enum log_read_result result = read_batch(queue, place, &reading);
    if (result != LOG_FOUND)
        return result;
    const struct batch *batch = &reading.batch;
    place->index++;
    place->offset = batch->first_offset + batch->count;
    queue_spend(queue, reading.body.bytes.len);
    if (reader->settings.has_filter && !has_any_wanted(reader, &reading)) {
        slice_release(&reading.body);
        return LOG_FOUND;
    }
    queue_count(queue, COUNT_DELIVER, batch->count);
    consumers_charge(&queue->consumers, reader, 1, reading.body.bytes.len);
    uint64_t left = subtract_saturating(stream_next_offset(queue), place->offset);
    origin_post(queue, reader->origin,
                (struct mail){.kind = MAIL_CHUNK,
                              .consumer = reader->id,
                              .chunk = {.first = batch->first_offset,
                                        .left = left,
                                        .last_committed = stream_last_batch_offset(queue),
                                        .enqueued_ms = batch->enqueued_ms,
                                        .count = batch->count,
                                        .holds_records = !batch->is_chunk},
                              .payload = reading.body});
    return LOG_FOUND;
}

static void wake_readers(struct consumers *readers, struct list *resting) {
    for (struct list_node *n; (n = list_pop_front(resting)) != NULL;)
        consumers_update(readers, container_of(n, struct consumer, in_turn));
}

/* The reader's node computes lag from deliveries, so it must be told of messages that were
 * skipped. */
static void tell_caught_up(struct queue *queue, const struct consumer *reader) {
    if (reader->settings.has_filter || reader->selector != NULL ||
        (reader->place.since_ms != 0 && reader->sent == 0))
        origin_post(queue, reader->origin,
                    (struct mail){.kind = MAIL_CAUGHT_UP,
                                  .consumer = reader->id,
                                  .caught_up.offset = stream_next_offset(queue)});
}

static uint64_t left_to_read(struct queue *queue, const struct consumer *reader) {
    if (reader->end_seen == stream_of(queue)->served_index + 1)
        return 0;
    return subtract_saturating(stream_next_offset(queue), reader->place.offset);
}

/* A reader gets one entry at a time and then goes to the back, so they share the budget. One that
 * has read everything costs nothing until there is more. */
void readers_serve(struct queue *queue) {
    struct stream *stream = stream_of(queue);
    struct consumers *readers = &queue->consumers;
    uint64_t readable = min_u64(stream->last_index, log_committed(queue->log));
    if (stream->served_index != readable)
        wake_readers(readers, &readers->caught_up);
    stream->served_index = readable;

    struct list loading = {0};
    for (struct consumer *reader;
         queue_has_budget(queue) && (reader = consumers_next(readers)) != NULL;) {
        enum log_read_result result =
            reader->reads_chunks ? deliver_chunk(queue, reader) : deliver_records(queue, reader);
        if (result == LOG_FOUND) {
            consumers_charge(readers, reader, 0, 0); /* its turn is over, even if nothing matched */
        } else {
            list_remove(&reader->in_turn);
            list_push_back(result == LOG_END ? &readers->caught_up : &loading, &reader->in_turn);
            if (result == LOG_END) {
                reader->end_seen = readable + 1;
                tell_caught_up(queue, reader);
            }
        }
    }
    wake_readers(readers, &loading);
    reports_answer_due(queue, false, left_to_read);
}

bool readers_browse(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct page page = page_start(mail);
    struct stream_place place = {.index = origin->browsed_index};
    if (mail->browse.by_time)
        place.since_ms = mail->browse.position;
    else
        place.offset = mail->browse.position;
    enum log_read_result result = LOG_FOUND;
    while (page_has_room(&page, queue) && (result = read_records(queue, &place)) == LOG_FOUND) {
        /* Unpacking may have spent the budget, so the first is added regardless. */
        for (bool has_room = true; place.records.bytes.len > 0 && has_room;
             has_room = page_has_room(&page, queue))
            page_add(&page, queue,
                     &(struct browsed){.id = place.offset++,
                                       .enqueued_ms = place.enqueued_ms,
                                       .record = record_take(&place.records.bytes)});
        leave_records(&place);
        if (page.bytes.len == 0) /* they were lost */
            page.next_position = place.offset;
    }
    slice_release(&place.records);
    page.is_at_end = result == LOG_END;
    bool is_answered = page_finish(&page, queue, origin, mail);
    /* A span may have more entries than one turn can pass. */
    origin->browsed_index = is_answered ? 0 : place.index;
    return is_answered;
}
