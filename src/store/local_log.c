/* A log that is on this node's disk alone, where committed means synced. */
#include "store/commit.h"
#include "store/room.h"

enum { LABEL_STATE_BYTES = 1024 };

static struct disk_log *disk_log_of(struct log *local) {
    return container_of(local, struct disk_log, local);
}

static uint64_t append(struct log *local, struct bytes head, struct slice body,
                       enum log_durability durability) {
    struct disk_log *log = disk_log_of(local);
    assert(head.len <= LOG_HEAD_MAX);
    struct disk_entry entry = {
        .entry = {.index = local->last + 1, .head_len = (uint8_t)head.len, .body = body}};
    bytes_put(entry.entry.head, head);
    if (log->role == ROLE_TEMPORARY)
        durability = LOG_VOLATILE;

    bool all_committed = local->committed == local->last;
    disk_log_append(log, &entry, durability);
    if (durability != LOG_VOLATILE || commit_spilling_lags(log->store)) {
        struct share *share = commit_share(log, durability);
        if (share->first_awaited == 0)
            share->first_awaited = local->last;
    } else if (all_committed) {
        local->committed = local->last;
        log_notify(local);
    }
    return local->last;
}

static enum log_read_result read_entry(struct log *local, uint64_t index, struct log_entry *entry) {
    struct disk_entry found;
    enum log_read_result result = disk_log_read(disk_log_of(local), index, &found);
    if (result == LOG_FOUND || result == LOG_DAMAGED)
        *entry = found.entry;
    return result;
}

static void forget(struct log *local, uint64_t index) {
    disk_log_forget(disk_log_of(local), index);
}

/* It need not wait for its entries: they are in the same commit, or an earlier one. */
static void save_snapshot(struct log *local, struct log_snapshot snapshot,
                          const struct log_range *keep, size_t keep_count) {
    struct disk_log *log = disk_log_of(local);
    struct disk_label label = {.index = snapshot.index};
    /* The state of a drained queue goes in the ledger, so that a busy one needs no file at all. */
    if (log->defers && keep_count == 0 && snapshot.state.bytes.len <= LABEL_STATE_BYTES)
        label.metadata = snapshot.state.bytes;
    disk_log_save_snapshot(log, label, snapshot.state.bytes, keep, keep_count);
}

static enum log_read_result read_snapshot(struct log *local, struct log_snapshot *snapshot) {
    return disk_log_snapshot(disk_log_of(local), snapshot);
}

static bool has_room(struct log *local, uint64_t bytes, enum log_purpose purpose) {
    struct disk_log *log = disk_log_of(local);
    bool writes_nothing = purpose == FOR_SNAPSHOT && log->role == ROLE_TEMPORARY;
    return writes_nothing || disk_log_has_room(log, bytes, purpose);
}

static const struct log_methods methods = {
    .append = append,
    .read = read_entry,
    .forget = forget,
    .save_snapshot = save_snapshot,
    .snapshot = read_snapshot,
    .has_room = has_room,
};

void local_log_init(struct log *local, struct loop *loop) {
    *local = (struct log){.methods = &methods, .loop = loop, .term = 1, .leading = true};
}

struct log *store_open_log(struct store *store, uint64_t id, enum log_lifetime lifetime) {
    struct disk_log *log = id_map_get(&store->logs, id);
    if (log != NULL && log->role == ROLE_DURABLE && lifetime == LOG_TEMPORARY)
        store_destroy_log(store, id); /* a temporary log starts empty */
    log = store_require_log(store, id);
    if (lifetime == LOG_TEMPORARY)
        log->role = ROLE_TEMPORARY;
    return &log->local;
}
