#include "queue/fifo/backlog.h"

#include "queue/fifo/annotated.h"

#include "base/numbers.h"
#include "queue/mail.h"

/* A lane reads through other entries between its own, up to this much at a time. */
enum { STRETCH_GAP_BYTES = 1024 * 1024 };

static bool is_durable(const struct open_entry *entry) {
    return entry->flags & BATCH_DURABLE;
}

static struct stretch *stretch_at(const struct lane *lane, size_t position) {
    return ring_at(&lane->stretches, position, sizeof(struct stretch));
}

void backlog_init(struct backlog *backlog, uint32_t lane_limit, struct account *account) {
    *backlog =
        (struct backlog){.account = account, .lane_limit = lane_limit, .old_ttl_ms = UINT64_MAX};
}

struct lane *backlog_lane(struct backlog *backlog, uint32_t number) {
    assert(number < backlog->lane_limit);
    if (number >= backlog->lane_count)
        backlog->lanes = memory_realloc(backlog->lanes, (number + 1) * sizeof(struct lane));
    while (number >= backlog->lane_count)
        backlog->lanes[backlog->lane_count++] = (struct lane){0};
    return &backlog->lanes[number];
}

void backlog_free(struct backlog *backlog) {
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;)
        free(entry);
    id_map_free(&backlog->open);
    annotated_free(backlog);
    for (uint32_t i = 0; i < backlog->lane_count; i++) {
        ring_free(&backlog->lanes[i].stretches);
        heap_free(&backlog->lanes[i].reached);
    }
    free(backlog->lanes);
    free(backlog->seats);
}

struct open_entry *backlog_find(struct backlog *backlog, uint64_t index) {
    if (backlog->recent == NULL || backlog->recent->index != index)
        backlog->recent = id_map_get(&backlog->open, index);
    return backlog->recent;
}

bool backlog_offers(struct backlog *backlog, uint64_t id) {
    const struct open_entry *entry = backlog_find(backlog, message_index(id));
    return entry != NULL && entry->slots[message_place(id)].state != SLOT_DEAD &&
           entry->slots[message_place(id)].state != SLOT_SETTLED;
}

static void offer(struct backlog *backlog, struct open_entry *entry) {
    if (backlog->leading && entry->ready > 0 && !entry->in_heap) {
        entry->in_heap = true;
        heap_push(&backlog->lanes[entry->lane].reached, (struct heap_item){entry->index, 0});
    }
}

void backlog_lead(struct backlog *backlog, struct buffer *changes) {
    backlog->leading = true;
    backlog->changes = changes;
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;)
        offer(backlog, entry);
}

struct open_entry *backlog_reached(struct backlog *backlog, uint32_t lane_number) {
    struct lane *lane = &backlog->lanes[lane_number];
    while (lane->reached.count > 0) {
        struct open_entry *entry = backlog_find(backlog, lane->reached.items[0].key);
        if (entry != NULL && entry->ready > 0) {
            while (entry->slots[entry->first_ready].state != SLOT_READY)
                entry->first_ready++;
            assert(entry->first_ready + entry->ready <= entry->count);
            return entry->ahead ? NULL : entry;
        }
        if (entry != NULL)
            entry->in_heap = false;
        heap_pop(&lane->reached);
    }
    return NULL;
}

uint64_t lane_next_index(const struct lane *lane, uint64_t index) {
    size_t low = 0;
    size_t high = lane->stretches.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (stretch_at(lane, middle)->last < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low == lane->stretches.count ? 0 : max_u64(index, stretch_at(lane, low)->first);
}

void backlog_add(struct backlog *backlog, uint64_t index, const struct batch *batch,
                 size_t record_bytes) {
    bool durable = batch->flags & BATCH_DURABLE;
    if (durable) {
        backlog->delivering = batch->flags & BATCH_DELIVERING;
        backlog->ever_durable = true;
    }
    if (!(batch->flags & BATCH_HAS_QUEUE_TTL) && backlog->old_ttl == OLD_TTL_UNNEEDED)
        backlog->old_ttl = OLD_TTL_NEEDED;
    if ((batch->flags & BATCH_REFUSED) || batch->lane >= backlog->lane_limit)
        return;
    struct lane *lane = backlog_lane(backlog, batch->lane);
    if (lane->stretches.count > 0 && backlog->log_bytes - lane->log_bytes < STRETCH_GAP_BYTES)
        stretch_at(lane, lane->stretches.count - 1)->last = index;
    else
        *(struct stretch *)ring_push(&lane->stretches, sizeof(struct stretch)) =
            (struct stretch){index, index};
    lane->log_bytes = backlog->log_bytes += record_bytes;

    struct amount added = {batch->count, batch->body_bytes};
    backlog->account->entered += added.count;
    amount_add(&lane->unopened, added);
    amount_add(&backlog->unopened, added);
    if (durable) {
        amount_add(&lane->durable, added);
        amount_add(&backlog->durable, added);
    }
}

static void take_from_lane(struct backlog *backlog, struct lane *lane, struct amount taken,
                           struct amount durable) {
    taken = (struct amount){min_u64(taken.count, lane->unopened.count),
                            min_u64(taken.bytes, lane->unopened.bytes)};
    durable = (struct amount){min_u64(durable.count, lane->durable.count),
                              min_u64(durable.bytes, lane->durable.bytes)};
    amount_take(&lane->unopened, taken);
    amount_take(&backlog->unopened, taken);
    amount_take(&lane->durable, durable);
    amount_take(&backlog->durable, durable);
    backlog->opened_count += durable.count;
}

struct open_entry *open_entry_new(uint64_t index, const struct batch *batch, size_t record_bytes) {
    struct open_entry *entry = memory_zalloc(sizeof *entry + batch->count * sizeof(struct slot));
    entry->index = index;
    entry->enqueued_ms = batch->enqueued_ms;
    entry->queue_ttl_ms = batch->queue_ttl_ms;
    entry->count = batch->count;
    entry->record_bytes = (uint32_t)record_bytes;
    entry->lane = batch->lane;
    entry->flags = batch->flags;
    return entry;
}

void backlog_adopt(struct backlog *backlog, struct open_entry *entry) {
    for (const struct slot *slot = entry->slots, *end = slot + entry->count; slot < end;) {
        enum slot_state state = slot->state;
        struct amount alike = {0};
        for (; slot < end && slot->state == state; slot++)
            amount_add(&alike, (struct amount){1, slot->body_bytes});
        amount_add(&backlog->slots[state], alike);
        entry->ready += state == SLOT_READY ? (uint32_t)alike.count : 0;
        entry->unsettled += state != SLOT_SETTLED ? (uint32_t)alike.count : 0;
        if (state != SLOT_SETTLED && is_durable(entry))
            amount_add(&backlog->durable, alike);
    }
    backlog_lane(backlog, entry->lane);
    assert(id_map_get(&backlog->open, entry->index) == NULL);
    backlog->slot_count += entry->count;
    id_map_put(&backlog->open, entry->index, entry);
    offer(backlog, entry);
    if (backlog->watcher != NULL)
        backlog->watcher->opened(backlog, entry);
}

void backlog_open(struct backlog *backlog, struct open_entry *entry) {
    if (backlog->changes != NULL && is_durable(entry))
        record_open(backlog->changes, entry);
    struct amount before = backlog->slots[SLOT_READY];
    backlog_adopt(backlog, entry);
    if (entry->flags & BATCH_REFUSED) {
        backlog->account->entered += entry->count;
        return;
    }
    struct lane *lane = &backlog->lanes[entry->lane];
    /* After damage, messages may come back that the lane does not count. */
    backlog->account->entered += subtract_saturating(entry->count, lane->unopened.count);
    struct amount opened = {entry->count, backlog->slots[SLOT_READY].bytes - before.bytes};
    take_from_lane(backlog, lane, opened, is_durable(entry) ? opened : (struct amount){0});
    entry->ahead = true;
    for (uint32_t i = 0; i < entry->count && is_durable(entry) && lane->suspects > 0; i++)
        entry->slots[i].redelivered = true;
}

static struct open_entry *close_if_done(struct backlog *backlog, struct open_entry *entry) {
    if (entry->unsettled > 0 || entry->ahead)
        return entry;
    assert(entry->ready == 0 && backlog->slot_count >= entry->count);
    id_map_remove(&backlog->open, entry->index);
    backlog->recent = NULL;
    backlog->slot_count -= entry->count;
    if (backlog->released != NULL)
        backlog->released(backlog, entry);
    if (backlog->watcher != NULL)
        backlog->watcher->closed(backlog, entry);
    free(entry);
    return NULL;
}

static void empty_lane(struct backlog *backlog, struct lane *lane, enum fate fate) {
    account_leave(backlog->account, fate, lane->unopened.count);
    ring_drop_front(&lane->stretches, lane->stretches.count);
    ring_trim(&lane->stretches, sizeof(struct stretch));
    take_from_lane(backlog, lane, lane->unopened, lane->durable);
    lane->suspects = 0;
}

void backlog_pass(struct backlog *backlog, uint32_t lane_number, uint64_t index, bool record) {
    if (backlog->changes != NULL && record)
        record_pass(backlog->changes, lane_number, index);
    struct lane *lane = backlog_lane(backlog, lane_number);
    while (lane->stretches.count > 0 && stretch_at(lane, 0)->last <= index)
        ring_drop_front(&lane->stretches, 1);
    if (lane->stretches.count > 0)
        stretch_at(lane, 0)->first = max_u64(stretch_at(lane, 0)->first, index + 1);
    else /* any messages that it still counts were in damaged entries */
        empty_lane(backlog, lane, FATE_DAMAGED);

    struct open_entry *entry = backlog_find(backlog, index);
    if (entry != NULL && entry->lane == lane_number && entry->ahead) {
        entry->ahead = false;
        if (is_durable(entry))
            lane->suspects = subtract_saturating(lane->suspects, entry->count);
        close_if_done(backlog, entry);
    }
}

/* Marks the slots from `first` on that are in the same state, and returns how many they are. */
static uint32_t mark_alike(struct backlog *backlog, struct open_entry *entry, uint32_t first,
                           uint32_t most, struct mark mark) {
    struct slot *slots = &entry->slots[first];
    enum slot_state from = slots[0].state;
    assert(from != SLOT_SETTLED && first + most <= entry->count); /* settling is final */
    struct amount moved = {0};
    for (struct slot *slot = slots; moved.count < most && slot->state == from; slot++) {
        amount_add(&moved, (struct amount){1, slot->body_bytes});
        slot->state = mark.state;
        slot->detail = mark.detail;
        slot->redelivered |= mark.redelivered;
        if (mark.acquired) {
            slot->acquired += slot->acquired < UINT32_MAX;
            slot->failures += mark.failed && slot->failures < UINT32_MAX;
        }
    }
    amount_take(&backlog->slots[from], moved);
    amount_add(&backlog->slots[mark.state], moved);

    uint32_t count = (uint32_t)moved.count;
    entry->ready -= from == SLOT_READY ? count : 0;
    if (mark.state == SLOT_READY) {
        entry->ready += count;
        entry->first_ready = (uint32_t)min_u64(entry->first_ready, first);
        offer(backlog, entry);
    } else if (entry->first_ready == first) {
        entry->first_ready += count;
    }
    if (mark.state == SLOT_SETTLED) {
        entry->unsettled -= count;
        if (backlog->annotated.count > 0)
            annotated_forget(backlog, entry->index, first, count);
        account_leave(backlog->account, mark.detail, count);
        if (is_durable(entry))
            amount_take(&backlog->durable, moved);
    }
    assert(entry->ready <= entry->unsettled && entry->unsettled <= entry->count);
    if (backlog->watcher != NULL)
        backlog->watcher->marked(backlog, entry, first, count, from);
    return count;
}

struct open_entry *backlog_mark(struct backlog *backlog, struct open_entry *entry, uint32_t first,
                                uint32_t count, struct mark mark) {
    if (backlog->changes != NULL && is_durable(entry))
        record_mark(backlog->changes, entry->index, first, count, mark);
    for (uint32_t end = first + count; first < end;)
        first += mark_alike(backlog, entry, first, end - first, mark);
    return close_if_done(backlog, entry);
}

void backlog_purge(struct backlog *backlog) {
    if (backlog->changes != NULL && backlog->ever_durable)
        record_event(backlog->changes, EVENT_PURGE);
    for (uint32_t i = 0; i < backlog->lane_count; i++)
        empty_lane(backlog, &backlog->lanes[i], FATE_PURGED);
    size_t count = backlog->open.count;
    void **entries = id_map_values(&backlog->open);
    for (size_t e = 0; e < count; e++) {
        struct open_entry *entry = entries[e];
        for (uint32_t i = 0; i < entry->count; i++)
            if (entry->slots[i].state == SLOT_READY || entry->slots[i].state == SLOT_DELAYED)
                mark_alike(backlog, entry, i, entry->count - i, mark_settled(FATE_PURGED));
        entry->ahead = false;
        close_if_done(backlog, entry);
    }
    free(entries);
}

void backlog_set_old_ttl(struct backlog *backlog, uint64_t ttl_ms) {
    if (backlog->changes != NULL) {
        record_event(backlog->changes, EVENT_OLD_TTL);
        write_u64(backlog->changes, ttl_ms);
    }
    backlog->old_ttl = OLD_TTL_KNOWN;
    backlog->old_ttl_ms = ttl_ms;
}

void backlog_set_seat(struct backlog *backlog, struct seat seat) {
    size_t at = 0;
    while (at < backlog->seat_count && backlog->seats[at].node != seat.node)
        at++;
    if (seat.flags == (at < backlog->seat_count ? backlog->seats[at].flags : 0))
        return;
    if (backlog->changes != NULL) {
        record_event(backlog->changes, EVENT_SEAT);
        write_seat(backlog->changes, seat);
    }
    if (at == backlog->seat_count)
        backlog->seats = memory_realloc(backlog->seats, ++backlog->seat_count * sizeof seat);
    backlog->seats[at] = seat.flags != 0 ? seat : backlog->seats[--backlog->seat_count];
}

void backlog_set_delivering(struct backlog *backlog, bool delivering) {
    /* If the queue has no durable message, the next durable batch records this in its flags. */
    if (backlog->changes != NULL && backlog->durable.count > 0)
        record_event(backlog->changes, delivering ? EVENT_DELIVERING : EVENT_NOT_DELIVERING);
    backlog->delivering = delivering;
}

void backlog_suspect(struct backlog *backlog) {
    if (backlog->changes != NULL && backlog->durable.count > 0)
        record_event(backlog->changes, EVENT_SUSPECT);
    for (uint32_t i = 0; i < backlog->lane_count; i++)
        backlog->lanes[i].suspects = min_u64(backlog->lanes[i].durable.count, DELIVERY_WINDOW);
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;)
        for (uint32_t i = 0; i < entry->count; i++)
            entry->slots[i].redelivered = true;
}
