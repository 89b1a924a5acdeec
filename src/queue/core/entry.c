#include "queue/core/entry.h"

#include "message/chunk.h"
#include "message/message.h"
#include "queue/mail.h"

void write_sender(struct buffer *out, const struct sender *sender) {
    write_u32(out, sender->node);
    write_u64(out, sender->incarnation);
    write_u64(out, sender->sequence);
    write_u64(out, sender->refused_sequence);
    write_u64(out, sender->settled_sequence);
}

struct sender read_sender(struct cursor *in) {
    struct sender sender;
    sender.node = read_u32(in);
    sender.incarnation = read_u64(in);
    sender.sequence = read_u64(in);
    sender.refused_sequence = read_u64(in);
    sender.settled_sequence = read_u64(in);
    return sender;
}

enum { BATCH_HEAD_BYTES = 61 };

/* A batch has the longest head, so this buffer never tries to grow. */
static struct buffer head_in(uint8_t room[LOG_HEAD_MAX]) {
    return (struct buffer){.data = room, .capacity = LOG_HEAD_MAX};
}

struct bytes changes_encode(const struct sender *sender, uint8_t room[LOG_HEAD_MAX]) {
    struct buffer out = head_in(room);
    write_u8(&out, ENTRY_CHANGES);
    if (sender != NULL)
        write_sender(&out, sender);
    return buffer_bytes(&out);
}

struct bytes batch_encode(const struct batch *batch, uint8_t room[LOG_HEAD_MAX]) {
    struct buffer out = head_in(room);
    write_u8(&out, batch->is_chunk ? ENTRY_CHUNK : ENTRY_BATCH);
    write_u8(&out, batch->flags);
    write_u8(&out, batch->lane);
    write_u16(&out, (uint16_t)batch->count);
    write_u32(&out, batch->body_bytes);
    write_u64(&out, batch->enqueued_ms);
    write_u64(&out, batch->first_offset);
    write_sender(&out, &batch->sender);
    return buffer_bytes(&out);
}

static bool is_batch(uint8_t kind) {
    return kind == ENTRY_BATCH || kind == ENTRY_CHUNK;
}

bool batch_decode(const struct log_entry *entry, struct batch *batch) {
    struct cursor in = cursor_over((struct bytes){entry->head, entry->head_len});
    uint8_t kind = read_u8(&in);
    if (!is_batch(kind))
        return false;
    batch->is_chunk = kind == ENTRY_CHUNK;
    batch->flags = read_u8(&in);
    batch->lane = read_u8(&in);
    batch->count = read_u16(&in);
    batch->body_bytes = read_u32(&in);
    batch->enqueued_ms = read_u64(&in);
    batch->first_offset = read_u64(&in);
    batch->sender = read_sender(&in);
    return !in.failed && batch->count > 0 &&
           (batch->is_chunk || batch->count <= BATCH_MAX_MESSAGES);
}

const char *entry_name_unknown(const struct log_entry *entry) {
    uint8_t kind = entry->head_len > 0 ? entry->head[0] : 0;
    if (kind >= ENTRY_KIND_END)
        return "an entry of an unknown kind";
    struct cursor body = cursor_over(entry->body.bytes);
    struct chunk chunk;
    if (kind == ENTRY_CHUNK && !read_chunk(&body, &chunk) && body.is_unknown)
        return "a chunk with unknown flags";
    if (is_batch(kind) && entry->head_len > 1 && (entry->head[1] & ~BATCH_KNOWN_FLAGS))
        return "a batch with unknown flags";
    return entry->head_len > BATCH_HEAD_BYTES ? "an entry with unknown fields" : NULL;
}

struct bytes records_take(struct bytes *rest, uint32_t *count, uint64_t max_bytes) {
    struct cursor in = cursor_over(*rest);
    struct bytes taken = {rest->data, 0};
    struct message message;
    uint32_t wanted = *count;
    for (*count = 0; *count < wanted && taken.len < max_bytes && read_message(&in, &message);) {
        taken.len = rest->len - in.rest.len;
        ++*count;
    }
    *rest = bytes_skip(*rest, taken.len);
    return taken;
}
