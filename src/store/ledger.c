#include "store/ledger.h"

#include "base/cursor.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

enum tag {
    TAG_LOG = 1,
    TAG_DETAILS,
    TAG_FILE,
    TAG_DELETION,
    TAG_DESTRUCTION,
    TAG_COMMIT,
    TAG_ENTRY,
    TAG_DROP,
    TAG_SHARED_FILE,
    TAG_END
};

/* Beyond any real index, offset or file number, and far from overflowing. */
static const uint64_t count_max = UINT64_MAX / 4;

static void write_tag(struct buffer *out, enum tag tag, uint64_t log) {
    write_u8(out, tag);
    write_varint(out, log);
}

void ledger_write_log(struct buffer *out, const struct disk_log *log) {
    write_tag(out, TAG_LOG, log->id);
    write_varint(out, log->first);
    write_varint(out, log->local.last);
    write_varint(out, log->vote.term);
    write_varint(out, log->vote.voted_for);
    write_u8(out, log->has_forgotten);
    if (log->commit == 0)
        return;
    write_tag(out, TAG_COMMIT, log->id);
    write_varint(out, log->commit);
}

void ledger_write_details(struct buffer *out, const struct disk_log *log) {
    write_tag(out, TAG_DETAILS, log->id);
    write_long_string(out, log->metadata);
    write_varint(out, log->label.index);
    write_varint(out, log->label.term);
    write_long_string(out, log->label.metadata);
    write_varint(out, log->mark_count);
    for (size_t i = 0; i < log->mark_count; i++) {
        write_varint(out, log->marks[i].index);
        write_varint(out, log->marks[i].term);
        write_u8(out, log->marks[i].type);
        write_long_string(out, log->marks[i].body.bytes);
    }
}

static void write_file(struct buffer *out, const struct segment *segment, size_t first_shared) {
    write_tag(out, TAG_FILE, segment->id.log);
    write_varint(out, segment->id.number);
    write_u8(out, segment->id.kind);
    write_varint(out, segment->first);
    write_varint(out, segment->recorded.last);
    write_varint(out, segment->recorded.bytes);
    for (size_t i = first_shared; i < segment->shared.count; i++) {
        write_tag(out, TAG_SHARED_FILE, segment->id.log);
        write_varint(out, segment->id.number);
        write_varint(out, segment->shared.numbers[i]);
    }
}

void ledger_write_file(struct buffer *out, struct segment *segment) {
    write_file(out, segment, segment->shared.recorded_count);
    segment->shared.recorded_count = segment->shared.count;
}

void ledger_write_entry(struct buffer *out, const struct disk_log *log,
                        const struct disk_entry *entry, uint64_t body_number) {
    write_tag(out, TAG_ENTRY, log->id);
    write_varint(out, entry->entry.index);
    write_varint(out, entry->term);
    write_u8(out, entry->type);
    write_short_string(out, (struct bytes){entry->entry.head, entry->entry.head_len});
    write_varint(out, body_number);
    if (body_number == 0)
        write_short_string(out, entry->entry.body.bytes);
}

void ledger_write_drop(struct buffer *out, const struct disk_log *log, struct log_range entries) {
    write_tag(out, TAG_DROP, log->id);
    write_varint(out, entries.first);
    write_varint(out, entries.last + 1); /* so that no limit takes one byte */
}

void ledger_write_deletion(struct buffer *out, const struct segment *segment) {
    write_tag(out, TAG_DELETION, segment->id.log);
    write_varint(out, segment->id.number);
}

void ledger_write_destruction(struct buffer *out, const struct disk_log *log) {
    write_tag(out, TAG_DESTRUCTION, log->id);
}

void ledger_write_all(struct buffer *out, const struct store *store) {
    size_t position = 0;
    for (const struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;) {
        if (!log->recorded)
            continue;
        ledger_write_log(out, log);
        ledger_write_details(out, log);
        for (size_t i = 0; i < log->segment_count; i++)
            if (log->segments[i]->recorded.bytes > 0)
                write_file(out, log->segments[i], 0);
        if (log->snapshot != NULL)
            write_file(out, log->snapshot, 0);
    }
}

static uint64_t read_count(struct cursor *c, uint64_t least) {
    uint64_t value = read_varint(c);
    c->failed |= value < least || value > count_max;
    return value;
}

static struct disk_log *recorded_log(struct store *store, uint64_t id) {
    struct disk_log *log = store_require_log(store, id);
    log->recorded = true;
    return log;
}

static bool apply_log(struct store *store, uint64_t id, struct cursor *c) {
    struct disk_vote vote;
    uint64_t first = read_count(c, 1);
    uint64_t last = read_count(c, 0);
    vote.term = read_varint(c);
    vote.voted_for = read_varint(c);
    bool has_forgotten = read_u8(c);
    if (c->failed)
        return false;
    struct disk_log *log = recorded_log(store, id);
    log->first = first;
    log->local.last = last;
    log->vote = vote;
    log->has_forgotten = has_forgotten;
    log->commit = 0;
    return true;
}

static bool apply_commit(struct store *store, uint64_t id, struct cursor *c) {
    uint64_t commit = read_count(c, 1);
    if (!c->failed)
        recorded_log(store, id)->commit = commit;
    return !c->failed;
}

static bool apply_details(struct store *store, uint64_t id, struct cursor *c) {
    struct disk_label label;
    struct bytes metadata = read_long_string(c);
    label.index = read_count(c, 0);
    label.term = read_varint(c);
    label.metadata = read_long_string(c);
    uint64_t mark_count = read_varint(c);
    if (c->failed)
        return false;
    struct disk_log *log = recorded_log(store, id);
    bytes_free(&log->metadata);
    if (metadata.len > 0)
        log->metadata = bytes_copy(metadata);
    disk_log_set_label(log, label);

    disk_log_drop_marks_from(log, 0);
    for (struct disk_mark mark = {0}; mark_count > 0; mark_count--) {
        mark.index = read_count(c, mark.index + 1);
        mark.term = read_varint(c);
        mark.type = read_u8(c);
        cursor_refuse_unknown(c, mark.type >= DISK_ENTRY_TYPES);
        mark.body.bytes = read_long_string(c);
        if (c->failed)
            return false;
        disk_log_add_mark(log, mark);
    }
    return true;
}

static bool apply_file(struct store *store, uint64_t log, struct cursor *c) {
    struct file_id id = {.log = log};
    struct file_end end;
    id.number = read_count(c, 1);
    id.kind = read_u8(c);
    cursor_refuse_unknown(c, id.kind > KIND_SNAPSHOT);
    uint64_t first = read_count(c, 1);
    end.last = read_count(c, first);
    end.bytes = read_count(c, FILE_HEADER_BYTES);
    if (c->failed)
        return false;
    struct segment *segment = segment_restore(recorded_log(store, log), id, first, end);
    if (id.kind == KIND_SEGMENT)
        tail_drop_deferred(segment->log, (struct log_range){0, end.last});
    return true;
}

static bool apply_shared_file(struct store *store, struct cursor *c) {
    struct segment *segment = id_map_get(&store->segments, read_count(c, 1));
    uint64_t number = read_count(c, 1);
    if (!c->failed && segment != NULL)
        sharing_add_file(segment, number);
    return !c->failed;
}

static bool apply_entry(struct store *store, uint64_t id, struct cursor *c,
                        const struct id_map *bodies) {
    struct cached_entry cached = {.state = ENTRY_DEFERRED};
    struct log_entry *entry = &cached.value.entry;
    entry->index = read_count(c, 1);
    cached.value.term = read_varint(c);
    cached.value.type = read_u8(c);
    cursor_refuse_unknown(c, cached.value.type >= DISK_ENTRY_TYPES);
    struct bytes head = read_short_string(c);
    uint64_t body_number = read_varint(c);
    struct bytes small_body = body_number == 0 ? read_short_string(c) : (struct bytes){0};
    if (c->failed || head.len > LOG_HEAD_MAX)
        return false;
    entry->head_len = (uint8_t)(bytes_put(entry->head, head) - entry->head);
    struct block *block = id_map_get(bodies, body_number);
    entry->body = block != NULL ? slice_of(block, (struct bytes){block->data, block->capacity})
                                : slice_copy(small_body);
    cached.is_lost = body_number != 0 && block == NULL;
    cached.is_shared = block != NULL && block->references > 2;
    struct disk_log *log = recorded_log(store, id);
    tail_truncate(log, entry->index); /* it may have been carried over */
    tail_push(log, cached);
    slice_release(&entry->body);
    return true;
}

static bool apply_drop(struct store *store, uint64_t id, struct cursor *c) {
    struct log_range entries;
    entries.first = read_count(c, 1);
    entries.last = read_varint(c) - 1;
    if (!c->failed)
        tail_drop_deferred(recorded_log(store, id), entries);
    return !c->failed;
}

static bool apply_deletion(struct store *store, struct cursor *c) {
    struct segment *segment = id_map_get(&store->segments, read_count(c, 1));
    if (!c->failed && segment != NULL)
        segment_forget(segment);
    return !c->failed;
}

static bool apply_record(struct store *store, struct cursor *c, const struct id_map *bodies) {
    enum tag tag = read_u8(c);
    cursor_refuse_unknown(c, tag >= TAG_END);
    uint64_t id = read_varint(c);
    if (c->failed)
        return false;
    switch (tag) {
    case TAG_LOG:
        return apply_log(store, id, c);
    case TAG_COMMIT:
        return apply_commit(store, id, c);
    case TAG_DETAILS:
        return apply_details(store, id, c);
    case TAG_FILE:
        return apply_file(store, id, c);
    case TAG_SHARED_FILE:
        return apply_shared_file(store, c);
    case TAG_ENTRY:
        return apply_entry(store, id, c, bodies);
    case TAG_DROP:
        return apply_drop(store, id, c);
    case TAG_DELETION:
        return apply_deletion(store, c);
    case TAG_DESTRUCTION:
        disk_log_free(id_map_remove(&store->logs, id));
        return true;
    case TAG_END:
        break;
    }
    return false;
}

enum ledger_result ledger_apply(struct store *store, struct bytes records,
                                const struct id_map *bodies) {
    for (struct cursor c = cursor_over(records); cursor_has_more(&c);)
        if (!apply_record(store, &c, bodies))
            return c.is_unknown ? LEDGER_NEWER : LEDGER_MALFORMED;
    return LEDGER_APPLIED;
}
