#include "store/deferral.h"

#include "store/commit.h"
#include "store/ledger.h"
#include "store/room.h"
#include "store/sharing.h"
#include "store/tail.h"

enum {
    /* A body up to this size is written within its ledger record. */
    INLINE_BODY_BYTES = 128,
    /* A log whose consumers fall behind writes straight to its segments for this long. */
    PAUSE_MS = 1000,
    SMALL_ENTRY_BYTES = 1024,
};

static struct disk_log *oldest_log(const struct store *store) {
    struct list_node *node = list_first(&store->deferring_logs);
    return node == NULL ? NULL : container_of(node, struct disk_log, tail.in_deferred);
}

/* Returns whether the commit held the body already. */
static bool copy_to_journal(struct disk_log *log, const struct disk_entry *entry,
                            enum log_durability durability) {
    struct store *store = log->store;
    struct batch *batch = commit_open_batch(store, durability);
    struct slice body = entry->entry.body;
    struct sighting *seen = sharing_note_body(store, body);
    uint64_t number = seen != NULL ? seen->journal_number : 0;
    bool is_repeat = number != 0;
    if (!is_repeat && body.bytes.len > INLINE_BODY_BYTES)
        number = batch_add_body(batch, body);
    if (seen != NULL)
        seen->journal_number = number;
    ledger_write_entry(&batch->ledger, log, entry, number);
    room_count_copy(store, is_repeat ? 0 : body.bytes.len);
    commit_share(log, durability)->records_log = true;
    log->recorded = store->has_deferred = true;
    return is_repeat;
}

static bool should_defer(const struct disk_log *log, size_t bytes) {
    const struct store *store = log->store;
    if (log->role != ROLE_DURABLE || log->has_forgotten || log->tail.counts[ENTRY_VOLATILE] > 0)
        return false;
    /* A flush that does not fit would hold up the acknowledgements that make it needless. */
    if (store->stats.full)
        return log->tail.counts[ENTRY_DEFERRED] > 0 ||
               (log->defers && bytes <= SMALL_ENTRY_BYTES && commit_needs_new_segment(log));
    return log->defers && store->loop->now_ms >= log->defers_from_ms &&
           bytes <= store->options.journal_bytes && room_is_ample(store);
}

bool deferral_take(struct disk_log *log, const struct disk_entry *entry,
                   enum log_durability durability) {
    struct store *store = log->store;
    if (!should_defer(log, entry->entry.body.bytes.len))
        return false;
    /* A replica has a copy of its own in its segment. */
    bool is_shared = copy_to_journal(log, entry, durability) && entry->term == 0;
    tail_push(log, (struct cached_entry){*entry, ENTRY_DEFERRED, .is_shared = is_shared});
    log->batched = entry->entry.index;
    deferral_trim(store);
    return true;
}

void deferral_note_drop(struct disk_log *log, struct log_range entries) {
    ledger_write_drop(&commit_open_batch(log->store, LOG_LAZY)->ledger, log, entries);
}

void deferral_trim(struct store *store) {
    uint64_t budget = store->options.journal_bytes * (store->stats.full ? 2 : 1);
    while (store->tail_bytes[ENTRY_DEFERRED] > budget) {
        oldest_log(store)->defers_from_ms = store->loop->now_ms + PAUSE_MS;
        tail_flush(oldest_log(store));
    }
}

void deferral_flush_all(struct store *store) {
    while (oldest_log(store) != NULL)
        tail_flush(oldest_log(store));
}

/* `visit` may flush its log. */
static void visit_logs(struct store *store, void (*visit)(struct disk_log *log)) {
    for (struct list_node *n = list_first(&store->deferring_logs), *next; n != NULL; n = next) {
        next = list_next(&store->deferring_logs, n);
        visit(container_of(n, struct disk_log, tail.in_deferred));
    }
}

static void flush_if_old(struct disk_log *log) {
    struct cached_entry *oldest = tail_find_deferred(log, 0);
    if (oldest->is_old)
        tail_flush(log);
    else
        oldest->is_old = true;
}

void deferral_flush_old(struct store *store) {
    if (!store->stats.full)
        visit_logs(store, flush_if_old);
}

static void carry_over(struct disk_log *log) {
    struct cached_entry *entry = tail_find_deferred(log, 0);
    if (entry->is_carried && !log->store->stats.full) {
        tail_flush(log);
        return;
    }
    for (; entry != NULL; entry = tail_find_deferred(log, entry->value.entry.index + 1)) {
        entry->is_carried = true;
        copy_to_journal(log, &entry->value, LOG_LAZY);
    }
}

bool deferral_carry_over(struct store *store) {
    bool has_any = oldest_log(store) != NULL;
    store->has_deferred = false;
    visit_logs(store, carry_over);
    return has_any;
}
