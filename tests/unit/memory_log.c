#include "unit/memory_log.h"

struct memory_entry {
    struct log_entry entry; /* its index is 0 once it is gone */
    bool is_volatile;
};

static struct memory_log *memory_of(struct log *log) {
    return container_of(log, struct memory_log, log);
}

static void drop(struct memory_log *memory, uint64_t index) {
    slice_release(&memory->entries[index].entry.body);
    memory->entries[index].entry.index = 0;
}

static void commit(struct task *task) {
    struct log *log = &container_of(task, struct memory_log, committing)->log;
    log->committed = log->last;
    log_notify(log);
}

static uint64_t append(struct log *log, struct bytes head, struct slice body,
                       enum log_durability durability) {
    struct memory_log *memory = memory_of(log);
    uint64_t index = ++log->last;
    memory->entries =
        array_reserve(memory->entries, &memory->capacity, index + 1, sizeof *memory->entries);
    memory->entries[index] = (struct memory_entry){
        .entry = {.index = index, .head_len = (uint8_t)head.len, .body = slice_retain(body)},
        .is_volatile = durability == LOG_VOLATILE};
    bytes_put(memory->entries[index].entry.head, head);
    task_postpone(log->loop, &memory->committing);
    return index;
}

static enum log_read_result read_entry(struct log *log, uint64_t index, struct log_entry *entry) {
    struct memory_log *memory = memory_of(log);
    if (index != memory->loaded_index && random_below(&memory->random, 4) == 0) {
        memory->loaded_index = index;
        task_postpone(log->loop, &memory->committing);
        return LOG_LOADING;
    }
    while (index <= log->last && memory->entries[index].entry.index == 0)
        index++;
    if (index > log->last)
        return LOG_END;
    *entry = memory->entries[index].entry;
    entry->body = slice_retain(entry->body);
    return LOG_FOUND;
}

static void forget(struct log *log, uint64_t index) {
    if (memory_of(log)->entries[index].is_volatile)
        drop(memory_of(log), index);
}

static void save_snapshot(struct log *log, struct log_snapshot snapshot,
                          const struct log_range *keep, size_t keep_count) {
    struct memory_log *memory = memory_of(log);
    slice_release(&memory->snapshot.state);
    memory->snapshot = (struct log_snapshot){snapshot.index, slice_retain(snapshot.state)};
    size_t range = 0;
    for (uint64_t index = 1; index <= snapshot.index; index++) {
        while (range < keep_count && keep[range].last < index)
            range++;
        if (range == keep_count || index < keep[range].first)
            drop(memory, index);
    }
}

static enum log_read_result read_snapshot(struct log *log, struct log_snapshot *snapshot) {
    *snapshot = memory_of(log)->snapshot;
    snapshot->state = slice_retain(snapshot->state);
    return LOG_FOUND;
}

static bool has_room(struct log *log, uint64_t bytes, enum log_purpose purpose) {
    (void)bytes;
    return purpose != FOR_MESSAGES || !log->full;
}

void memory_log_init(struct memory_log *memory, struct loop *loop, uint64_t seed) {
    static const struct log_methods methods = {append,        read_entry,    forget,
                                               save_snapshot, read_snapshot, has_room};
    *memory = (struct memory_log){.log = {.methods = &methods, .loop = loop, .leading = true},
                                  .committing = {.run = commit, .phase = PHASE_STORE},
                                  .random = seed};
}

void memory_log_free(struct memory_log *memory) {
    for (uint64_t index = 1; index <= memory->log.last; index++)
        drop(memory, index);
    free(memory->entries);
    slice_release(&memory->snapshot.state);
    task_cancel(&memory->committing);
}

void memory_log_restart(struct memory_log *memory) {
    for (uint64_t index = 1; index <= memory->log.last; index++)
        if (memory->entries[index].is_volatile && random_below(&memory->random, 2) == 0)
            drop(memory, index);
    memory->log.term++;
}
