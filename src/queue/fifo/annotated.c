/* annotated.c: the annotations that consumers have added to messages as they returned them. They
 * are state of the backlog, since a record in the log never changes. */
#include "queue/fifo/annotated.h"

#include "message/annotations.h"
#include "queue/mail.h"

struct annotated {
    uint64_t id;
    struct bytes table; /* owned */
};

static void forget(struct annotated *annotated) {
    if (annotated != NULL)
        bytes_free(&annotated->table);
    free(annotated);
}

struct bytes annotated_find(const struct backlog *backlog, uint64_t id) {
    const struct annotated *annotated = id_map_get(&backlog->annotated, id);
    return annotated == NULL ? (struct bytes){0} : annotated->table;
}

static void set(struct backlog *backlog, uint64_t id, struct bytes table) {
    struct annotated *annotated = memory_alloc(sizeof *annotated);
    *annotated = (struct annotated){id, bytes_copy(table)};
    forget(id_map_get(&backlog->annotated, id));
    id_map_put(&backlog->annotated, id, annotated);
}

static void write_annotated(struct buffer *out, uint8_t tag, uint64_t id, struct bytes table) {
    write_u8(out, tag);
    write_varint(out, id);
    write_long_string(out, table);
}

void annotated_add(struct backlog *backlog, const struct open_entry *entry, uint32_t place,
                   struct bytes more) {
    uint64_t id = message_id(entry->index, place);
    struct buffer merged = {0};
    annotations_merge(annotated_find(backlog, id), more, &merged);
    struct bytes table = merged.len <= RETURN_ANNOTATIONS_MAX ? buffer_bytes(&merged) : more;
    if (backlog->changes != NULL && (entry->flags & BATCH_DURABLE))
        write_annotated(backlog->changes, EVENT_ANNOTATE, id, table);
    set(backlog, id, table);
    buffer_free(&merged);
}

void annotated_read(struct backlog *backlog, struct cursor *in) {
    uint64_t id = read_varint(in);
    struct bytes table = read_long_string(in);
    const struct open_entry *entry = backlog_find(backlog, message_index(id));
    /* The entry is missing only after damage. */
    if (!in->failed && entry != NULL && message_place(id) < entry->count &&
        entry->slots[message_place(id)].state != SLOT_SETTLED)
        set(backlog, id, table);
}

void annotated_save(const struct backlog *backlog, const struct open_entry *entry, uint8_t tag,
                    struct buffer *state) {
    for (uint32_t i = 0; backlog->annotated.count > 0 && i < entry->count; i++) {
        struct bytes table = annotated_find(backlog, message_id(entry->index, i));
        if (table.len > 0)
            write_annotated(state, tag, message_id(entry->index, i), table);
    }
}

void annotated_forget(struct backlog *backlog, uint64_t index, uint32_t first, uint32_t count) {
    for (uint32_t i = first; i < first + count; i++)
        forget(id_map_remove(&backlog->annotated, message_id(index, i)));
}

void annotated_free(struct backlog *backlog) {
    size_t position = 0;
    for (struct annotated *each; (each = id_map_next(&backlog->annotated, &position)) != NULL;)
        forget(each);
    id_map_free(&backlog->annotated);
}

struct slice annotated_record(const struct backlog *backlog, uint64_t id, struct slice record) {
    struct cursor in = cursor_over(record.bytes);
    struct message message;
    if (!annotated_has(backlog, id) || !read_message(&in, &message))
        return slice_retain(record);
    struct buffer merged = {0}, out = {0};
    annotations_merge(message.annotations, annotated_find(backlog, id), &merged);
    message.annotations = buffer_bytes(&merged);
    write_message(&out, &message);
    buffer_free(&merged);
    return buffer_take(&out);
}
