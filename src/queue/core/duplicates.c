#include "queue/core/duplicates.h"

#include "base/hash.h"
#include "codec/amqp091/table.h"
#include "message/format.h"
#include "queue/core/seen.h"

#include <inttypes.h>

enum {
    SAVED_DUPLICATES = 1,
    RECORD_EVERY_MS = 1000,
    EXPIRE_EVERY_MS = 1000,
    LOG_EVERY_MS = 60 * 1000,
    MANY_IDS = 64,
};

/* What every ENTRY_IDS and snapshot repeats. Replicas follow these, and not their own view of the
 * catalog, which may lag. */
struct terms {
    struct hash_key key;
    uint64_t window_ms, max_ids; /* both 0 once the queue has no window any more */
    uint64_t dropped, forgotten;
};

/* A message of the batch that is being enqueued. */
struct arrival {
    struct bytes record;
    uint32_t body_bytes;
    bool has_id, is_duplicate;
    struct fingerprint fingerprint;
};

struct duplicates {
    struct terms terms;
    /* The ids of transient messages end with those at a restart. */
    struct seen durable, transient;
    uint32_t saved_count; /* of the durable ones, in the last snapshot */

    struct announced { /* the last ENTRY_IDS, until the next batch */
        uint64_t enqueued_ms, sequence;
        struct bytes fingerprints; /* owned */
    } announced;

    /* The leader's. Times are on the loop's clock. */
    const struct arrival *arrivals; /* during duplicates_enqueue */
    uint32_t recorded_count;        /* of their ids, those whose messages were stored */
    bool has_unrecorded_counts;
    uint64_t record_at_ms, log_at_ms, overflowed_ms;
};

static void write_terms(struct buffer *out, const struct terms *terms) {
    write_u64(out, terms->key.k0);
    write_u64(out, terms->key.k1);
    write_varint(out, terms->window_ms);
    write_varint(out, terms->max_ids);
    write_varint(out, terms->dropped);
    write_varint(out, terms->forgotten);
}

static struct terms read_terms(struct cursor *in) {
    struct terms terms;
    terms.key.k0 = read_u64(in);
    terms.key.k1 = read_u64(in);
    terms.window_ms = read_varint(in);
    terms.max_ids = read_varint(in);
    terms.dropped = read_varint(in);
    terms.forgotten = read_varint(in);
    return terms;
}

static void write_ids(struct buffer *out, const struct terms *terms, struct announced ids) {
    write_terms(out, terms);
    write_varint(out, ids.enqueued_ms);
    write_varint(out, ids.sequence);
    write_long_string(out, ids.fingerprints);
}

static void append_ids(struct queue *queue, struct announced ids) {
    struct duplicates *state = queue->duplicates;
    state->has_unrecorded_counts = false;
    state->record_at_ms = queue->loop->now_ms + RECORD_EVERY_MS;
    if (!queue_outlives_restart(queue->def))
        return;
    struct buffer body = {0};
    write_ids(&body, &state->terms, ids);
    replica_append_entry(queue, ENTRY_IDS, &body, LOG_LAZY);
}

/* Returns how many it forgot within their window. */
static uint32_t trim(const struct queue *queue, struct seen *seen, uint64_t now_ms) {
    const struct terms *terms = &queue->duplicates->terms;
    seen_expire(seen, now_ms, terms->window_ms);
    uint32_t excess = (uint32_t)subtract_saturating(seen->count, terms->max_ids);
    seen_forget_oldest(seen, excess);
    return excess;
}

static void note_overflow(struct queue *queue, uint32_t count) {
    struct duplicates *state = queue->duplicates;
    state->terms.forgotten += count;
    state->has_unrecorded_counts = true;
    state->overflowed_ms = queue->loop->now_ms;
    if (queue->loop->now_ms < state->log_at_ms)
        return;
    state->log_at_ms = queue->loop->now_ms + LOG_EVERY_MS;
    logger_write(&queue->loop->logger, LEVEL_WARNING,
                 "%s has more than %" PRIu64 " ids in its deduplication window, and forgets the "
                 "oldest early: raise deduplication-max-ids",
                 queue_label(queue->def).text, state->terms.max_ids);
}

static void trim_all(struct queue *queue) {
    struct duplicates *state = queue->duplicates;
    uint32_t excess = trim(queue, &state->durable, queue_now_ms(queue)) +
                      trim(queue, &state->transient, queue_now_ms(queue));
    if (excess > 0 && queue->stage == STAGE_LEADING)
        note_overflow(queue, excess);
}

static void adopt_settings(struct queue *queue) {
    struct terms *terms = &queue->duplicates->terms;
    uint64_t window_ms = (uint64_t)queue->settings.deduplication_window_ms;
    uint64_t max_ids = queue->settings.deduplication_max_ids;
    if (terms->window_ms == window_ms && terms->max_ids == max_ids)
        return;
    terms->window_ms = window_ms;
    terms->max_ids = max_ids;
    queue->duplicates->has_unrecorded_counts = true;
    queue->duplicates->record_at_ms = 0;
}

/* The key is secret, so that no client can choose ids that collide. */
static void create(struct queue *queue) {
    queue->duplicates = memory_zalloc(sizeof *queue->duplicates);
    uint8_t seed[2 * sizeof(uint64_t)];
    store_u64(store_u64(seed, queue->def->id), queue_now_ms(queue));
    queue->duplicates->terms.key = (struct hash_key){
        hash_bytes(&queue->loop->hash_key, (struct bytes){seed, sizeof seed}),
        hash_bytes(&queue->loop->hash_key, (struct bytes){seed, sizeof seed - 1})};
}

static bool is_id(struct field_value value) {
    return value.data.len > 0;
}

static struct field_value id_in(const struct message_view *view, uint8_t format) {
    struct bytes headers = view_bytes(view, VIEW_HEADERS);
    struct field_value id = {0};
    if (headers.len > 0)
        id = table_find(headers, "x-deduplication-header");
    if (!is_id(id))
        id = (struct field_value){FIELD_STRING, view_bytes(view, VIEW_MESSAGE_ID)};
    if (!is_id(id) && format == FORMAT_AMQP10) /* where a view has a long or binary message-id */
        id = table_find(headers, "x-message-id");
    return id;
}

/* Values of different kinds are different ids, but the width of an integer does not matter. */
static struct fingerprint fingerprint_of(struct hash_key key, struct field_value id) {
    uint8_t number_bytes[sizeof(int64_t)], halves[2 * sizeof(uint64_t)];
    int64_t number;
    if (id.type == FIELD_BINARY) {
        id.type = FIELD_STRING;
    } else if (id.type != FIELD_STRING && field_get_int(id, &number)) {
        store_u64(number_bytes, (uint64_t)number);
        id = (struct field_value){FIELD_I64, {number_bytes, sizeof number_bytes}};
    }
    key.k0 ^= id.type;
    store_u64(halves, hash_bytes(&key, id.data));
    key.k1 = ~key.k1;
    store_u64(halves + sizeof(uint64_t), hash_bytes(&key, id.data));
    struct fingerprint fingerprint;
    memcpy(fingerprint.bytes, halves, sizeof fingerprint.bytes);
    return fingerprint;
}

/* A dead letter has no id here: it may be on its way back to a queue that it has been in. */
static void read_arrivals(const struct duplicates *state, struct bytes records,
                          struct arrival *arrivals, uint32_t count) {
    struct message_view view = {0};
    struct cursor in = cursor_over(records);
    for (struct arrival *arrival = arrivals; arrival < arrivals + count; arrival++) {
        struct message message;
        *arrival = (struct arrival){.record = in.rest};
        bool is_read = read_message(&in, &message);
        arrival->record.len -= in.rest.len;
        arrival->body_bytes = (uint32_t)message.body.len;
        if (!is_read || message.has_died || message.format >= message_formats.count)
            continue;
        view_read(&view, &message_formats, &message);
        struct field_value id = id_in(&view, message.format);
        arrival->has_id = is_id(id);
        if (arrival->has_id) {
            arrival->fingerprint = fingerprint_of(state->terms.key, id);
            seen_prefetch(&state->durable, &arrival->fingerprint);
        }
    }
    view_free(&view);
}

/* Adds the new ids to the set at once, since the batch itself may repeat them, and returns their
 * number. A persistent message is no duplicate of a transient one, which a restart would lose. */
static uint32_t judge(struct duplicates *state, struct seen *seen, struct arrival *arrivals,
                      struct batch *batch) {
    uint32_t added = 0;
    for (struct arrival *arrival = arrivals, *end = arrivals + batch->count; arrival < end;
         arrival++) {
        if (!arrival->has_id)
            continue;
        arrival->is_duplicate = seen_has(&state->durable, &arrival->fingerprint) ||
                                (seen != &state->durable && seen_has(seen, &arrival->fingerprint));
        if (arrival->is_duplicate) {
            batch->count--;
            batch->body_bytes -= arrival->body_bytes;
        } else {
            seen_add(seen, &arrival->fingerprint, batch->enqueued_ms);
            added++;
        }
    }
    return added;
}

static struct slice new_records(const struct arrival *arrivals, uint32_t count) {
    struct buffer records = {0};
    for (uint32_t i = 0; i < count; i++)
        if (!arrivals[i].is_duplicate)
            write_bytes(&records, arrivals[i].record);
    return buffer_take(&records);
}

uint32_t duplicates_enqueue(struct queue *queue, struct batch *batch, struct slice records,
                            uint32_t *dropped) {
    if (queue->duplicates == NULL)
        create(queue);
    struct duplicates *state = queue->duplicates;
    adopt_settings(queue);
    trim_all(queue);
    uint32_t count = batch->count;
    struct seen *seen = batch->flags & BATCH_DURABLE ? &state->durable : &state->transient;
    struct arrival *arrivals = memory_alloc(count * sizeof *arrivals);
    read_arrivals(state, records.bytes, arrivals, count);
    uint32_t added = judge(state, seen, arrivals, batch);

    records = batch->count < count ? new_records(arrivals, count) : slice_retain(records);
    state->arrivals = arrivals;
    state->recorded_count = 0;
    uint32_t stored = batch->count > 0 ? queue->machine->enqueue(queue, batch, records) : 0;
    state->arrivals = NULL;
    slice_release(&records);
    seen_take_back(seen, added - state->recorded_count);

    uint32_t taken = 0;
    for (; taken < count && (arrivals[taken].is_duplicate || taken - *dropped < stored); taken++)
        *dropped += arrivals[taken].is_duplicate;
    free(arrivals);
    state->terms.dropped += *dropped;
    state->has_unrecorded_counts |= *dropped > 0;
    return taken;
}

void duplicates_record(struct queue *queue, const struct batch *batch) {
    struct duplicates *state = queue->duplicates;
    if (state->arrivals == NULL || (batch->flags & BATCH_REFUSED))
        return;
    struct fingerprint fingerprints[BATCH_MAX_MESSAGES];
    assert(batch->count <= ARRAY_LEN(fingerprints));
    uint32_t count = 0, left = batch->count;
    for (const struct arrival *arrival = state->arrivals; left > 0; arrival++) {
        left -= !arrival->is_duplicate;
        if (arrival->has_id && !arrival->is_duplicate)
            fingerprints[count++] = arrival->fingerprint;
    }
    state->recorded_count = count;
    struct bytes bytes = {(const uint8_t *)fingerprints, count * sizeof *fingerprints};
    if (count > 0 && (batch->flags & BATCH_DURABLE))
        append_ids(queue, (struct announced){batch->enqueued_ms, batch->sender.sequence, bytes});
}

void duplicates_apply(struct queue *queue, struct cursor *body) {
    struct terms terms = read_terms(body);
    struct announced ids = {.enqueued_ms = read_varint(body)};
    ids.sequence = read_varint(body);
    ids.fingerprints = read_long_string(body);
    body->failed |= ids.fingerprints.len % FINGERPRINT_BYTES != 0;
    if (body->failed)
        return;
    if (queue->duplicates == NULL)
        create(queue);
    struct duplicates *state = queue->duplicates;
    state->terms = terms;
    bytes_free(&state->announced.fingerprints);
    state->announced = ids;
    state->announced.fingerprints = bytes_copy(ids.fingerprints);
    if (terms.window_ms == 0)
        seen_free(&state->durable);
}

void duplicates_apply_batch(struct queue *queue, const struct batch *batch) {
    struct duplicates *state = queue->duplicates;
    struct announced *ids = &state->announced;
    bool is_announced =
        ids->enqueued_ms == batch->enqueued_ms && ids->sequence == batch->sender.sequence;
    trim(queue, &state->durable, batch->enqueued_ms);
    for (size_t at = 0; is_announced && at < ids->fingerprints.len; at += FINGERPRINT_BYTES)
        seen_add(&state->durable, (const struct fingerprint *)(ids->fingerprints.data + at),
                 batch->enqueued_ms);
    bytes_free(&ids->fingerprints);
}

void duplicates_work(struct queue *queue) {
    struct duplicates *state = queue->duplicates;
    bool leads = queue->stage == STAGE_LEADING;
    if (leads) {
        bytes_free(&state->announced.fingerprints); /* its batch never made it into the log */
        adopt_settings(queue);
    } else if (queue->replay.position < log_committed(queue->log)) {
        return; /* a later entry may widen the window */
    }
    trim_all(queue);
    if (state->durable.count == 0 && state->saved_count > MANY_IDS)
        replica_request_snapshot(queue); /* to free the disk */
    const struct seen *sets[] = {&state->durable, &state->transient};
    for (size_t i = 0; i < ARRAY_LEN(sets); i++)
        if (sets[i]->count > 0)
            queue_wake_at(queue, queue_now_ms(queue) + state->terms.window_ms + EXPIRE_EVERY_MS -
                                     seen_oldest_age_ms(sets[i], queue_now_ms(queue)));
    if (!leads || !state->has_unrecorded_counts || log_is_full(queue->log))
        return;
    if (queue->loop->now_ms >= state->record_at_ms || queue->stopping)
        append_ids(queue, (struct announced){0});
    else
        queue_wake_at_loop_time(queue, state->record_at_ms);
}

void duplicates_report(const struct queue *queue, struct queue_report *report) {
    const struct duplicates *state = queue->duplicates;
    uint64_t now_ms = queue_now_ms(queue);
    report->deduplication = (struct deduplication_report){
        .ids = (uint64_t)state->durable.count + state->transient.count,
        .oldest_age_ms = max_u64(seen_oldest_age_ms(&state->durable, now_ms),
                                 seen_oldest_age_ms(&state->transient, now_ms)),
        .dropped = state->terms.dropped,
        .forgotten = state->terms.forgotten,
        .overflowed_ms = state->overflowed_ms};
    report->memory_bytes +=
        sizeof *state + seen_memory_bytes(&state->durable) + seen_memory_bytes(&state->transient);
}

bool duplicates_are_many(const struct queue *queue) {
    return queue->duplicates->durable.count > MANY_IDS;
}

void duplicates_free(struct queue *queue) {
    struct duplicates *state = queue->duplicates;
    seen_free(&state->durable);
    seen_free(&state->transient);
    bytes_free(&state->announced.fingerprints);
    free(state);
    queue->duplicates = NULL;
}

void duplicates_save(const struct queue *queue, struct buffer *state) {
    write_u8(state, SAVED_DUPLICATES);
    write_ids(state, &queue->duplicates->terms, queue->duplicates->announced);
    seen_save(&queue->duplicates->durable, state);
    queue->duplicates->saved_count = queue->duplicates->durable.count;
}

void duplicates_restore(struct queue *queue, struct cursor *state) {
    cursor_refuse_unknown(state, read_u8(state) != SAVED_DUPLICATES);
    duplicates_apply(queue, state);
    if (state->failed)
        return;
    seen_restore(&queue->duplicates->durable, state);
    queue->duplicates->saved_count = queue->duplicates->durable.count;
}

void duplicates_save_transient(const struct queue *queue, struct buffer *state) {
    seen_save(&queue->duplicates->transient, state);
}

void duplicates_restore_transient(struct queue *queue, struct cursor *state) {
    seen_restore(&queue->duplicates->transient, state);
}
