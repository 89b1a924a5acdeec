#include "cluster/raft/message.h"

#include "cluster/raft/membership.h"

/* Far beyond any real index or term, and leaves room to count on without overflow. */
#define NUMBER_MAX ((uint64_t)1 << 62)

void note_encode(const struct note *note, struct buffer *head) {
    write_u8(head, (uint8_t)note->type);
    write_u8(head, (uint8_t)note->flags);
    write_varint(head, note->log_id);
    write_varint(head, note->term);
    write_varint(head, note->index);
    write_varint(head, note->index_term);
    write_varint(head, note->rejected);
    write_varint(head, note->commit);
    write_varint(head, note->last);
    write_varint(head, note->successor);
    write_varint(head, note->entry_term);
    write_u8(head, (uint8_t)note->entry_type);
    write_bytes(head, note->extra);
}

static uint64_t read_number(struct cursor *in) {
    uint64_t value = read_varint(in);
    in->failed |= value > NUMBER_MAX;
    return value;
}

static bool has_sound_entry(const struct note *note) {
    struct membership membership;
    return note->entry_term != 0 && note->entry_term <= note->term &&
           note->entry_type < ENTRY_TYPE_END && note->extra.len <= LOG_HEAD_MAX &&
           (note->entry_type != ENTRY_MEMBERSHIP ||
            membership_decode(note->body.bytes, &membership));
}

static bool is_sound(const struct note *note) {
    bool has_position =
        (note->index == 0) == (note->index_term == 0) && note->index_term <= note->term;
    struct membership membership;
    switch (note->type) {
    case NOTE_APPEND:
        return has_position && note->term != 0 &&
               (note->entry_term == 0 ||
                (note->entry_term >= note->index_term && has_sound_entry(note)));
    case NOTE_COPY_BEGIN:
        return has_position && note->commit <= note->index &&
               (note->index == 0 || membership_decode(note->extra, &membership));
    case NOTE_BORROW:
        return note->index != 0 && note->index <= note->last;
    case NOTE_COPY_ENTRY:
    case NOTE_LOAN:
        return has_sound_entry(note);
    default:
        return note->type >= NOTE_PRESENT && note->type < NOTE_TYPE_END;
    }
}

bool note_decode(struct bytes head, struct slice body, struct note *out) {
    struct cursor in = cursor_over(head);
    out->type = read_u8(&in);
    out->flags = read_u8(&in);
    out->log_id = read_varint(&in);
    out->term = read_number(&in);
    out->index = read_number(&in);
    out->index_term = read_number(&in);
    out->rejected = read_number(&in);
    out->commit = read_number(&in);
    out->last = read_number(&in);
    out->successor = (uint32_t)read_varint(&in);
    out->entry_term = read_number(&in);
    out->entry_type = read_u8(&in);
    out->extra = in.rest;
    out->body = body;
    return !in.failed && is_sound(out);
}

struct disk_entry note_entry(const struct note *note, uint64_t index) {
    struct disk_entry entry = {
        .entry = {.index = index, .head_len = (uint8_t)note->extra.len, .body = note->body},
        .term = note->entry_term,
        .type = (uint8_t)note->entry_type};
    bytes_put(entry.entry.head, note->extra);
    return entry;
}

void note_set_entry(struct note *note, const struct disk_entry *entry) {
    note->entry_term = entry->term;
    note->entry_type = entry->type;
    note->extra = (struct bytes){entry->entry.head, entry->entry.head_len};
    note->body = entry->entry.body;
}
