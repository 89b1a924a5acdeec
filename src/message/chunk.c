#include "message/chunk.h"

#include "base/checksum.h"
#include "base/hash.h"
#include "codec/stream/entry.h"

enum { CHUNK_NAMED = 1 << 0, CHUNK_FILTERED = 1 << 1, CHUNK_KNOWN_FLAGS = (1 << 2) - 1 };
enum { FIXED_BYTES = 1 + 2 + 2 + 4 + 4 };

bool read_chunk(struct cursor *in, struct chunk *chunk) {
    uint8_t flags = read_u8(in);
    cursor_refuse_unknown(in, flags & ~CHUNK_KNOWN_FLAGS);
    *chunk = (struct chunk){.entry_count = read_u16(in)};
    chunk->message_count = read_u16(in);
    chunk->crc = read_u32(in);
    uint32_t entry_bytes = read_u32(in);
    if (flags & CHUNK_NAMED) {
        chunk->publisher = read_short_string(in);
        chunk->last_id = read_u64(in);
    }
    chunk->entries = read_bytes(in, entry_bytes);
    size_t list_bytes = (size_t)chunk->entry_count * 8;
    chunk->filter_hashes = read_bytes(in, flags & CHUNK_FILTERED ? list_bytes : 0);
    chunk->ids = read_bytes(in, cursor_has_more(in) ? list_bytes : 0);
    in->failed |= chunk->entry_count == 0 || chunk->message_count < chunk->entry_count;
    return cursor_is_done(in);
}

uint64_t chunk_hash_filter_value(struct bytes value) {
    return hash_bytes(&(struct hash_key){0}, value) | 1;
}

void chunk_start(struct chunk_builder *builder, struct bytes publisher, size_t expected_bytes) {
    buffer_reserve(&builder->bytes, FIXED_BYTES + 1 + publisher.len + 8 + expected_bytes);
    buffer_extend(&builder->bytes, FIXED_BYTES);
    builder->is_named = publisher.len > 0;
    if (builder->is_named) {
        write_short_string(&builder->bytes, publisher);
        write_u64(&builder->bytes, 0);
    }
    builder->head_bytes = builder->bytes.len;
}

void chunk_note_filter(struct chunk_builder *builder, uint64_t filter_hash) {
    while (builder->filter_hashes.len / 8 < builder->entry_count)
        write_u64(&builder->filter_hashes, NO_FILTER_VALUE);
    write_u64(&builder->filter_hashes, filter_hash);
}

struct slice chunk_finish(struct chunk_builder *builder) {
    struct buffer *out = &builder->bytes;
    struct bytes entries = bytes_skip(buffer_bytes(out), builder->head_bytes);
    uint8_t *to = store_u8(out->data, (builder->is_named ? CHUNK_NAMED : 0) |
                                          (builder->filter_hashes.len > 0 ? CHUNK_FILTERED : 0));
    to = store_u16(to, (uint16_t)builder->entry_count);
    to = store_u16(to, (uint16_t)builder->message_count);
    store_u32(store_u32(to, checksum_zlib(entries)), (uint32_t)entries.len);
    if (builder->is_named)
        store_u64(out->data + builder->head_bytes - 8, builder->last_id);
    write_bytes(out, buffer_bytes(&builder->filter_hashes));
    write_bytes(out, buffer_bytes(&builder->ids));
    struct slice chunk = buffer_take(out);
    buffer_free(&builder->filter_hashes);
    buffer_free(&builder->ids);
    *builder = (struct chunk_builder){0};
    return chunk;
}

struct slice chunk_after_id(const struct chunk *chunk, uint64_t id) {
    struct chunk_builder builder = {0};
    chunk_start(&builder, chunk->publisher, chunk->entries.len);
    struct cursor entries = cursor_over(chunk->entries);
    struct cursor ids = cursor_over(chunk->ids);
    struct stream_entry entry;
    for (uint32_t i = 0; i < chunk->entry_count && read_stream_entry(&entries, &entry); i++) {
        uint64_t own_id = read_u64(&ids);
        if (own_id > id)
            chunk_add(&builder, entry.encoded, entry.messages, own_id, chunk_filter_hash(chunk, i));
    }
    return chunk_finish(&builder);
}
