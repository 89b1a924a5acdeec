#include "store/tail.h"

#include "store/commit.h"
#include "store/deferral.h"
#include "store/reader.h"
#include "store/room.h"
#include "store/segment.h"

enum {
    ENTRY_SIZE = sizeof(struct cached_entry),
    FEW_ENTRIES = 8,
    /* A spill is this fraction of the budget: large enough to write efficiently. */
    SPILLS_PER_BUDGET = 32,
};

static struct cached_entry *entry_at(const struct tail *tail, size_t position) {
    return ring_at(&tail->entries, position, ENTRY_SIZE);
}

static uint64_t index_at(const struct tail *tail, size_t position) {
    return entry_at(tail, position)->value.entry.index;
}

/* The position of the first entry at or after `index`, or the count. */
static size_t position_of(const struct tail *tail, uint64_t index) {
    size_t low = 0, high = tail->entries.count;
    if (high == 0 || index <= index_at(tail, 0))
        return 0;
    uint64_t without_holes = index - index_at(tail, 0);
    if (without_holes < high && index_at(tail, without_holes) == index)
        return without_holes;
    if (index > index_at(tail, high - 1))
        return high;
    without_holes = high - 1 - (index_at(tail, high - 1) - index); /* counting from the newest */
    if (without_holes < high && index_at(tail, without_holes) == index)
        return without_holes;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index_at(tail, middle) < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct cached_entry *tail_find(const struct disk_log *log, uint64_t index) {
    const struct tail *tail = &log->tail;
    for (size_t i = position_of(tail, index); i < tail->entries.count; i++)
        if (entry_at(tail, i)->state != ENTRY_GONE)
            return entry_at(tail, i);
    return NULL;
}

struct cached_entry *tail_find_deferred(const struct disk_log *log, uint64_t index) {
    const struct tail *tail = &log->tail;
    for (size_t i = position_of(tail, max_u64(index, log->filing + 1));
         tail->counts[ENTRY_DEFERRED] > 0 && i < tail->entries.count; i++)
        if (entry_at(tail, i)->state == ENTRY_DEFERRED)
            return entry_at(tail, i);
    return NULL;
}

uint64_t tail_last_index(const struct disk_log *log) {
    return log->tail.entries.count > 0 ? index_at(&log->tail, log->tail.entries.count - 1) : 0;
}

static void count_in(struct disk_log *log, const struct cached_entry *entry) {
    struct store *store = log->store;
    store->tail_bytes[entry->state] += entry_cost(entry);
    if (log->tail.counts[entry->state]++ > 0)
        return;
    if (entry->state == ENTRY_VOLATILE)
        list_push_back(&store->volatile_logs, &log->tail.in_volatile);
    else if (entry->state == ENTRY_DEFERRED)
        list_push_back(&store->deferring_logs, &log->tail.in_deferred);
    else if (entry->state == ENTRY_CLEAN)
        list_push_back(&store->clean_logs, &log->tail.in_clean);
}

static void count_out(struct disk_log *log, const struct cached_entry *entry) {
    assert(log->tail.counts[entry->state] > 0);
    assert(log->store->tail_bytes[entry->state] >= entry_cost(entry));
    log->store->tail_bytes[entry->state] -= entry_cost(entry);
    if (--log->tail.counts[entry->state] > 0)
        return;
    if (entry->state == ENTRY_VOLATILE)
        list_remove(&log->tail.in_volatile);
    else if (entry->state == ENTRY_DEFERRED)
        list_remove(&log->tail.in_deferred);
    else if (entry->state == ENTRY_CLEAN)
        list_remove(&log->tail.in_clean);
}

static void set_state(struct disk_log *log, struct cached_entry *entry, enum entry_state state) {
    assert(state >= entry->state); /* an entry only moves towards the disk, then out of memory */
    count_out(log, entry);
    entry->state = state;
    entry->is_shared = false;
    if (state == ENTRY_GONE)
        slice_release(&entry->value.entry.body);
    count_in(log, entry);
}

static void close_gaps(struct disk_log *log) {
    struct tail *tail = &log->tail;
    size_t count = 0;
    for (size_t i = 0; i < tail->entries.count; i++) {
        if (entry_at(tail, i)->state == ENTRY_GONE)
            count_out(log, entry_at(tail, i));
        else
            *entry_at(tail, count++) = *entry_at(tail, i);
    }
    tail->entries.count = count;
}

/* Frees the ring's slots of entries that are gone. */
static void compact(struct disk_log *log) {
    struct tail *tail = &log->tail;
    while (tail->entries.count > 0 && entry_at(tail, 0)->state == ENTRY_GONE) {
        count_out(log, entry_at(tail, 0));
        ring_drop_front(&tail->entries, 1);
    }
    if (tail->counts[ENTRY_GONE] > FEW_ENTRIES &&
        tail->counts[ENTRY_GONE] > tail->entries.count / 2)
        close_gaps(log);
    if (tail->entries.count == 0)
        ring_free(&tail->entries); /* an idle log costs nothing */
    else if (tail->entries.count <= tail->entries.capacity / 8)
        ring_trim(&tail->entries, ENTRY_SIZE);
}

void tail_flush(struct disk_log *log) {
    for (struct cached_entry *entry; (entry = tail_find_deferred(log, 0)) != NULL;) {
        commit_add_entry(log, &entry->value, LOG_LAZY);
        set_state(log, entry, ENTRY_WRITING);
    }
}

void tail_drop_body(struct disk_log *log, uint64_t index) {
    struct cached_entry *entry = index > log->filing ? tail_find_deferred(log, index) : NULL;
    if (entry == NULL || entry->value.entry.index != index)
        return;
    log->store->tail_bytes[ENTRY_DEFERRED] -= entry_cost(entry) - sizeof *entry;
    slice_release(&entry->value.entry.body);
}

void tail_drop_deferred(struct disk_log *log, struct log_range entries) {
    if (entries.last == UINT64_MAX) {
        tail_truncate(log, entries.first);
        return;
    }
    struct tail *tail = &log->tail;
    for (size_t i = position_of(tail, entries.first);
         i < tail->entries.count && index_at(tail, i) <= entries.last; i++)
        set_state(log, entry_at(tail, i), ENTRY_GONE);
    compact(log);
}

/* Hands volatile entries to the open commit, oldest first, until they come to `enough` bytes. */
static uint64_t write_volatile(struct disk_log *log, uint64_t enough) {
    struct tail *tail = &log->tail;
    uint64_t bytes = 0;
    tail_flush(log); /* a file holds its entries in order */
    for (size_t i = position_of(tail, log->batched + 1);
         tail->counts[ENTRY_VOLATILE] > 0 && bytes < enough; i++) {
        struct cached_entry *entry = entry_at(tail, i);
        if (entry->state != ENTRY_VOLATILE)
            continue;
        commit_add_entry(log, &entry->value, LOG_VOLATILE);
        set_state(log, entry, ENTRY_WRITING);
        bytes += entry_cost(entry);
    }
    return bytes;
}

static void spill(struct store *store) {
    /* On a full disk the reserve is for acks; publishers are blocked, so memory stops growing. */
    while (store->tail_bytes[ENTRY_VOLATILE] > store->options.volatile_bytes) {
        struct disk_log *log =
            container_of(list_first(&store->volatile_logs), struct disk_log, tail.in_volatile);
        if (!room_allows_spill(log))
            return;
        uint64_t enough = store->options.volatile_bytes / SPILLS_PER_BUDGET + 1;
        commit_note_spill(store, write_volatile(log, enough));
    }
}

void tail_push(struct disk_log *log, struct cached_entry entry) {
    assert(position_of(&log->tail, entry.value.entry.index) == log->tail.entries.count);
    entry.value.entry.body = slice_retain(entry.value.entry.body);
    *(struct cached_entry *)ring_push(&log->tail.entries, ENTRY_SIZE) = entry;
    count_in(log, &entry);
}

void tail_append(struct disk_log *log, const struct disk_entry *entry,
                 enum log_durability durability) {
    if (durability == LOG_VOLATILE) {
        tail_push(log, (struct cached_entry){*entry, .state = ENTRY_VOLATILE});
        spill(log->store);
    } else if (!deferral_take(log, entry, durability)) {
        write_volatile(log, UINT64_MAX);
        commit_add_entry(log, entry, durability);
        tail_push(log, (struct cached_entry){*entry, .state = ENTRY_WRITING});
    }
}

static void forget(struct disk_log *log, struct cached_entry *entry) {
    entry->forgotten = true;
    if (entry->state != ENTRY_WRITING && entry->state != ENTRY_DEFERRED)
        set_state(log, entry, ENTRY_GONE);
}

void tail_forget(struct disk_log *log, uint64_t index) {
    struct tail *tail = &log->tail;
    size_t position = position_of(tail, index);
    if (position < tail->entries.count && index_at(tail, position) == index) {
        forget(log, entry_at(tail, position));
        compact(log);
    }
}

static void note_dropped(struct disk_log *log, struct log_range *dropped) {
    if (dropped->first == 0)
        return;
    log->first = max_u64(log->first, dropped->last + 1);
    deferral_note_drop(log, *dropped);
    *dropped = (struct log_range){0};
}

void tail_release(struct disk_log *log, uint64_t index, const struct log_range *keep,
                  size_t keep_count) {
    struct tail *tail = &log->tail;
    struct range_walk kept = {keep, keep_count};
    struct log_range dropped = {0}; /* deferred entries, with none kept between them */
    for (size_t i = 0; i < tail->entries.count;) {
        uint64_t at = index_at(tail, i);
        if (at > index || at >= log->pin)
            break;
        if (range_walk_overlaps(&kept, (struct log_range){at, at})) {
            i = position_of(tail, min_u64(kept.ranges->last, index) + 1);
            note_dropped(log, &dropped);
        } else if (entry_at(tail, i)->state == ENTRY_DEFERRED) {
            dropped = (struct log_range){dropped.first != 0 ? dropped.first : at, at};
            set_state(log, entry_at(tail, i++), ENTRY_GONE);
        } else {
            forget(log, entry_at(tail, i++));
        }
    }
    note_dropped(log, &dropped);
    compact(log);
}

void tail_written(struct disk_log *log, uint64_t first, uint64_t last) {
    struct tail *tail = &log->tail;
    for (size_t i = position_of(tail, first); i < tail->entries.count && index_at(tail, i) <= last;
         i++) {
        struct cached_entry *entry = entry_at(tail, i);
        if (entry->state == ENTRY_WRITING)
            set_state(log, entry, entry->forgotten ? ENTRY_GONE : ENTRY_CLEAN);
    }
    compact(log);
}

void tail_truncate(struct disk_log *log, uint64_t index) {
    struct tail *tail = &log->tail;
    for (size_t count = position_of(tail, index); tail->entries.count > count;
         tail->entries.count--) {
        struct cached_entry *entry = entry_at(tail, tail->entries.count - 1);
        count_out(log, entry);
        slice_release(&entry->value.entry.body);
    }
    compact(log);
}

void tail_adopt(struct disk_log *log, struct disk_log *staged) {
    for (size_t i = 0; i < staged->tail.entries.count; i++) {
        struct cached_entry *entry = ring_push(&log->tail.entries, ENTRY_SIZE);
        *entry = *entry_at(&staged->tail, i);
        count_out(staged, entry);
        count_in(log, entry);
    }
    ring_free(&staged->tail.entries);
}

static void evict_one(struct store *store) {
    struct disk_log *log =
        container_of(list_first(&store->clean_logs), struct disk_log, tail.in_clean);
    size_t position = 0;
    while (entry_at(&log->tail, position)->state != ENTRY_CLEAN)
        position++;
    set_state(log, entry_at(&log->tail, position), ENTRY_GONE);
    compact(log);
}

void tails_trim(struct store *store) {
    spill(store);
    deferral_trim(store);
    /* Tails and runs share the cache, and each may hold on to half of it. */
    uint64_t budget = store->options.cache_bytes;
    reader_trim(store, budget - min_u64(store->tail_bytes[ENTRY_CLEAN], budget / 2));
    while (store->tail_bytes[ENTRY_CLEAN] > budget - min_u64(store->run_bytes, budget / 2))
        evict_one(store);
}
