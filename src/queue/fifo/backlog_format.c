/* backlog_format.c: a backlog's changes and snapshots as bytes. See docs/internals/storage.md. */
#include "queue/fifo/backlog.h"

#include "queue/core/core.h"
#include "queue/fifo/annotated.h"

enum change {
    CHANGE_OPEN = 1,
    CHANGE_PASS,
    CHANGE_MARK
}; /* enum backlog_event goes on from here */

enum { STATE_BITS = 0x0f, BIT_REDELIVERED = 0x10, BIT_ACQUIRED = 0x20, BIT_FAILED = 0x40 };

static void write_entry(struct buffer *out, const struct open_entry *entry) {
    write_varint(out, entry->index);
    write_varint(out, entry->enqueued_ms);
    write_u8(out, entry->lane);
    write_u8(out, entry->flags);
    if (entry->flags & BATCH_HAS_QUEUE_TTL)
        write_varint(out, entry->queue_ttl_ms + 1); /* so that UNLIMITED takes one byte */
    write_varint(out, entry->record_bytes);
    write_varint(out, entry->count);
    /* Sizes in runs of equal ones. */
    for (uint32_t i = 0, run = 0; i < entry->count; i += run) {
        uint32_t size = entry->slots[i].body_bytes;
        for (run = 1; i + run < entry->count && entry->slots[i + run].body_bytes == size;)
            run++;
        write_varint(out, run);
        write_varint(out, size);
    }
}

/* The length of a run within `left` slots. */
static uint32_t read_run(struct cursor *in, uint32_t left) {
    uint64_t run = read_varint(in);
    in->failed |= run == 0 || run > left;
    return in->failed ? 0 : (uint32_t)run;
}

static struct open_entry *read_entry(const struct backlog *backlog, struct cursor *in) {
    struct batch batch;
    uint64_t index = read_varint(in);
    batch.enqueued_ms = read_varint(in);
    batch.lane = read_u8(in);
    batch.flags = read_u8(in);
    cursor_refuse_unknown(in, batch.flags & ~BATCH_KNOWN_FLAGS);
    batch.queue_ttl_ms = batch.flags & BATCH_HAS_QUEUE_TTL ? read_varint(in) - 1 : 0;
    uint64_t record_bytes = read_varint(in);
    batch.count = read_run(in, BATCH_MAX_MESSAGES);
    in->failed |= batch.lane >= backlog->lane_limit;
    if (in->failed)
        return NULL;
    struct open_entry *entry = open_entry_new(index, &batch, record_bytes);
    for (uint32_t i = 0; i < entry->count && !in->failed;) {
        uint32_t run = read_run(in, entry->count - i);
        uint32_t size = (uint32_t)read_varint(in);
        for (; run > 0; run--)
            entry->slots[i++].body_bytes = size;
    }
    if (!in->failed)
        return entry;
    free(entry);
    return NULL;
}

void record_open(struct buffer *out, const struct open_entry *entry) {
    write_u8(out, CHANGE_OPEN);
    write_entry(out, entry);
}

void record_pass(struct buffer *out, uint32_t lane, uint64_t index) {
    write_u8(out, CHANGE_PASS);
    write_u8(out, (uint8_t)lane);
    write_varint(out, index);
}

void record_mark(struct buffer *out, uint64_t index, uint32_t first, uint32_t count,
                 struct mark mark) {
    write_u8(out, CHANGE_MARK);
    write_varint(out, index);
    write_varint(out, first);
    write_varint(out, count);
    write_u8(out, mark.state | (mark.redelivered ? BIT_REDELIVERED : 0) |
                      (mark.acquired ? BIT_ACQUIRED : 0) | (mark.failed ? BIT_FAILED : 0));
    write_varint(out, mark.detail);
}

void record_event(struct buffer *out, enum backlog_event event) {
    write_u8(out, event);
}

void write_seat(struct buffer *out, struct seat seat) {
    write_u32(out, seat.node);
    write_u8(out, (uint8_t)seat.flags);
}

static void replay_seat(struct backlog *backlog, struct cursor *in) {
    struct seat seat = {.node = read_u32(in)};
    seat.flags = read_u8(in);
    cursor_refuse_unknown(in, seat.flags & ~(SEAT_CONSUMES | SEAT_ACTIVE | SEAT_EXCLUSIVE));
    if (!in->failed)
        backlog_set_seat(backlog, seat);
}

static struct mark read_mark(struct cursor *in) {
    uint8_t bits = read_u8(in);
    struct mark mark = {.state = bits & STATE_BITS,
                        .detail = read_varint(in),
                        .redelivered = bits & BIT_REDELIVERED,
                        .acquired = bits & BIT_ACQUIRED,
                        .failed = bits & BIT_FAILED};
    cursor_refuse_unknown(in, bits & ~(STATE_BITS | BIT_REDELIVERED | BIT_ACQUIRED | BIT_FAILED));
    cursor_refuse_unknown(in, mark.state >= SLOT_STATES);
    cursor_refuse_unknown(in, mark.state == SLOT_DEAD && mark.detail >= DEATH_CAUSES);
    cursor_refuse_unknown(in, mark.state == SLOT_SETTLED && mark.detail >= FATES);
    return mark;
}

static void replay_open(struct backlog *backlog, struct cursor *in) {
    struct open_entry *entry = read_entry(backlog, in);
    if (entry != NULL && backlog_find(backlog, entry->index) == NULL)
        backlog_open(backlog, entry);
    else
        free(entry);
}

static void replay_pass(struct backlog *backlog, struct cursor *in, bool damage) {
    uint8_t lane = read_u8(in);
    uint64_t index = read_varint(in);
    in->failed |= lane >= backlog->lane_limit;
    if (in->failed)
        return;
    struct open_entry *entry = backlog_find(backlog, index);
    if (!damage)
        backlog_pass(backlog, lane, index, false);
    else if (entry != NULL && lane_next_index(backlog_lane(backlog, lane), index) != index)
        entry->ahead = false; /* its batch was lost, so the lane will never pass it */
}

static void replay_mark(struct backlog *backlog, struct cursor *in) {
    struct open_entry *entry = backlog_find(backlog, read_varint(in));
    uint64_t first = read_varint(in);
    uint32_t count = read_run(in, BATCH_MAX_MESSAGES);
    struct mark mark = read_mark(in);
    if (in->failed || entry == NULL) /* it is missing only after damage */
        return;
    in->failed |= first >= entry->count || count > entry->count - first;
    for (uint32_t i = 0; i < count && !in->failed; i++)
        in->failed |= entry->slots[first + i].state == SLOT_SETTLED;
    if (!in->failed)
        backlog_mark(backlog, entry, (uint32_t)first, count, mark);
}

void backlog_replay(struct backlog *backlog, struct cursor *changes, bool damage) {
    while (cursor_has_more(changes)) {
        uint8_t change = read_u8(changes);
        if (change == CHANGE_OPEN)
            replay_open(backlog, changes);
        else if (change == CHANGE_PASS)
            replay_pass(backlog, changes, damage);
        else if (change == CHANGE_MARK)
            replay_mark(backlog, changes);
        else if (change == EVENT_PURGE)
            backlog_purge(backlog);
        else if (change == EVENT_DELIVERING || change == EVENT_NOT_DELIVERING)
            backlog_set_delivering(backlog, change == EVENT_DELIVERING);
        else if (change == EVENT_SEAT)
            replay_seat(backlog, changes);
        else if (change == EVENT_ANNOTATE)
            annotated_read(backlog, changes);
        else if (change == EVENT_SUSPECT)
            backlog_suspect(backlog);
        else if (change == EVENT_OLD_TTL)
            backlog_set_old_ttl(backlog, read_u64(changes));
        else
            cursor_refuse_unknown(changes, true);
    }
}

static bool stand_alike(const struct slot *a, const struct slot *b) {
    if (a->state != b->state)
        return false;
    return a->state == SLOT_SETTLED ||
           (a->detail == b->detail && a->redelivered == b->redelivered &&
            a->acquired == b->acquired && a->failures == b->failures);
}

/* The items of a snapshot's list of open entries. */
enum { SAVED_END, SAVED_ENTRY, SAVED_ANNOTATIONS };

static void save_entry(struct buffer *out, const struct backlog *backlog,
                       const struct open_entry *entry) {
    write_u8(out, SAVED_ENTRY);
    write_entry(out, entry);
    write_u8(out, entry->ahead);
    for (uint32_t i = 0, run = 0; i < entry->count; i += run) {
        const struct slot *slot = &entry->slots[i];
        for (run = 1; i + run < entry->count && stand_alike(slot, &entry->slots[i + run]);)
            run++;
        write_varint(out, run);
        write_u8(out, (uint8_t)(slot->state | (slot->redelivered ? BIT_REDELIVERED : 0)));
        write_varint(out, slot->detail);
        write_varint(out, slot->acquired);
        write_varint(out, slot->failures);
    }
    annotated_save(backlog, entry, SAVED_ANNOTATIONS, out);
}

static void restore_entry(struct backlog *backlog, struct cursor *in) {
    struct open_entry *entry = read_entry(backlog, in);
    if (entry == NULL)
        return;
    entry->ahead = read_u8(in);
    for (uint32_t i = 0; i < entry->count && !in->failed;) {
        uint32_t run = read_run(in, entry->count - i);
        struct mark mark = read_mark(in);
        struct slot slot = {.detail = mark.detail, .state = mark.state};
        slot.redelivered = mark.redelivered;
        slot.acquired = (uint32_t)read_varint(in);
        slot.failures = (uint32_t)read_varint(in);
        for (; run > 0; run--) {
            slot.body_bytes = entry->slots[i].body_bytes;
            entry->slots[i++] = slot;
        }
    }
    in->failed |= backlog_find(backlog, entry->index) != NULL;
    if (in->failed)
        free(entry);
    else
        backlog_adopt(backlog, entry);
}

static void restore_entries(struct backlog *backlog, struct cursor *in) {
    for (uint8_t item; (item = read_u8(in)) != SAVED_END;) {
        if (item == SAVED_ENTRY)
            restore_entry(backlog, in);
        else if (item == SAVED_ANNOTATIONS)
            annotated_read(backlog, in);
        else
            cursor_refuse_unknown(in, true);
    }
}

static const struct lane *lane_or_empty(const struct backlog *backlog, uint32_t number) {
    static const struct lane empty;
    return number < backlog->lane_count ? &backlog->lanes[number] : &empty;
}

static void save_lane(struct buffer *out, const struct lane *lane, struct keep *keep) {
    write_varint(out, lane->durable.count);
    write_varint(out, lane->durable.bytes);
    write_varint(out, lane->suspects);
    write_varint(out, lane->stretches.count);
    for (size_t i = 0; i < lane->stretches.count; i++) {
        const struct stretch *stretch = ring_at(&lane->stretches, i, sizeof *stretch);
        keep_add(keep, stretch->first, stretch->last);
        write_varint(out, stretch->first);
        write_varint(out, stretch->last - stretch->first);
    }
}

static void restore_lane(struct backlog *backlog, struct lane *lane, struct cursor *in) {
    lane->durable.count = read_varint(in);
    lane->durable.bytes = read_varint(in);
    lane->unopened = lane->durable;
    backlog->unopened.count += lane->durable.count;
    backlog->unopened.bytes += lane->durable.bytes;
    backlog->durable.count += lane->durable.count;
    backlog->durable.bytes += lane->durable.bytes;
    lane->suspects = read_varint(in);
    for (uint64_t left = read_varint(in); left > 0 && !in->failed; left--) {
        struct stretch *stretch = ring_push(&lane->stretches, sizeof *stretch);
        stretch->first = read_varint(in);
        stretch->last = stretch->first + read_varint(in);
    }
}

void backlog_save(const struct backlog *backlog, struct buffer *state, struct keep *keep) {
    write_u8(state, backlog->delivering);
    write_u8(state, backlog->old_ttl);
    write_u64(state, backlog->old_ttl_ms);
    write_varint(state, backlog->seat_count);
    for (size_t i = 0; i < backlog->seat_count; i++)
        write_seat(state, backlog->seats[i]);
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;) {
        keep_add(keep, entry->index, entry->index);
        if (entry->flags & BATCH_DURABLE)
            save_entry(state, backlog, entry);
    }
    write_u8(state, SAVED_END);
    write_varint(state, backlog->lane_limit);
    for (uint32_t i = 0; i < backlog->lane_limit; i++)
        save_lane(state, lane_or_empty(backlog, i), keep);
}

void backlog_restore(struct backlog *backlog, struct cursor *state, unsigned version) {
    backlog->delivering = read_u8(state);
    backlog->old_ttl = version == 1 ? OLD_TTL_NEEDED : read_u8(state);
    backlog->old_ttl_ms = version == 1 ? UINT64_MAX : read_u64(state);
    for (uint64_t left = version == 1 ? 0 : read_varint(state); left > 0 && !state->failed; left--)
        replay_seat(backlog, state);
    backlog->ever_durable = true;
    restore_entries(backlog, state);
    state->failed |= read_varint(state) != backlog->lane_limit;
    for (uint32_t i = 0; i < backlog->lane_limit && !state->failed; i++) {
        struct lane lane = {0};
        restore_lane(backlog, &lane, state);
        if (lane.stretches.count > 0 || lane.durable.count > 0 || lane.suspects > 0)
            *backlog_lane(backlog, i) = lane;
    }
}

void backlog_save_transient(const struct backlog *backlog, struct buffer *state) {
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;) {
        if (!(entry->flags & BATCH_DURABLE))
            save_entry(state, backlog, entry);
    }
    write_u8(state, SAVED_END);
    write_varint(state, backlog->lane_count);
    for (uint32_t i = 0; i < backlog->lane_count; i++) {
        struct amount transient = backlog->lanes[i].unopened;
        amount_take(&transient, backlog->lanes[i].durable);
        write_varint(state, transient.count);
        write_varint(state, transient.bytes);
    }
}

void backlog_restore_transient(struct backlog *backlog, struct cursor *state) {
    restore_entries(backlog, state);
    uint64_t lane_count = read_varint(state);
    state->failed |= lane_count > backlog->lane_limit;
    for (uint32_t i = 0; i < lane_count && !state->failed; i++) {
        struct amount transient = {.count = read_varint(state)};
        transient.bytes = read_varint(state);
        amount_add(&backlog_lane(backlog, i)->unopened, transient);
        amount_add(&backlog->unopened, transient);
    }
}
