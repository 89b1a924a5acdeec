#include "cluster/raft/message.h"

#include "cluster/raft/membership.h"

/* Far beyond any real index or term, and leaves room to count on without overflow. */
#define NUMBER_MAX ((uint64_t)1 << 62)

_Static_assert((int)ENTRY_TYPE_END == DISK_ENTRY_TYPES, "the store refuses the types beyond these");

void group_message_encode(const struct group_message *msg, struct buffer *head) {
    write_u8(head, (uint8_t)msg->type);
    write_u8(head, (uint8_t)msg->flags);
    write_varint(head, msg->log_id);
    write_varint(head, msg->term);
    write_varint(head, msg->index);
    write_varint(head, msg->index_term);
    write_varint(head, msg->rejected);
    write_varint(head, msg->commit);
    write_varint(head, msg->last);
    write_varint(head, msg->successor);
    write_varint(head, msg->entry_term);
    write_u8(head, (uint8_t)msg->entry_type);
    write_bytes(head, msg->extra);
}

static uint64_t read_number(struct cursor *in) {
    uint64_t value = read_varint(in);
    in->failed |= value > NUMBER_MAX;
    return value;
}

static bool has_sound_entry(const struct group_message *msg) {
    struct membership membership;
    return msg->entry_term != 0 && msg->entry_term <= msg->term &&
           msg->entry_type < ENTRY_TYPE_END && msg->extra.len <= LOG_HEAD_MAX &&
           (msg->entry_type != ENTRY_MEMBERSHIP || membership_decode(msg->body.bytes, &membership));
}

static bool is_sound(const struct group_message *msg) {
    bool has_position = (msg->index == 0) == (msg->index_term == 0) && msg->index_term <= msg->term;
    struct membership membership;
    switch (msg->type) {
    case GROUP_APPEND:
        return has_position && msg->term != 0 &&
               (msg->entry_term == 0 ||
                (msg->entry_term >= msg->index_term && has_sound_entry(msg)));
    case GROUP_COPY_BEGIN:
        return has_position && msg->commit <= msg->index &&
               (msg->index == 0 || membership_decode(msg->extra, &membership));
    case GROUP_FETCH:
        return msg->index != 0 && msg->index <= msg->last;
    case GROUP_COPY_ENTRY:
    case GROUP_FETCHED:
        return has_sound_entry(msg);
    default:
        return msg->type >= GROUP_PRESENT && msg->type < GROUP_TYPE_END;
    }
}

bool group_message_decode(struct bytes head, struct slice body, struct group_message *out) {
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

struct disk_entry group_message_entry(const struct group_message *msg, uint64_t index) {
    struct disk_entry entry = {
        .entry = {.index = index, .head_len = (uint8_t)msg->extra.len, .body = msg->body},
        .term = msg->entry_term,
        .type = (uint8_t)msg->entry_type};
    bytes_put(entry.entry.head, msg->extra);
    return entry;
}

void group_message_set_entry(struct group_message *msg, const struct disk_entry *entry) {
    msg->entry_term = entry->term;
    msg->entry_type = entry->type;
    msg->extra = (struct bytes){entry->entry.head, entry->entry.head_len};
    msg->body = entry->entry.body;
}
