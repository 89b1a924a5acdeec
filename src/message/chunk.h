/* chunk.h: what one publisher of the stream protocol sent in one go, as a stream stores it. Its
 * entries and their CRC-32 go to subscribers as they are.
 *
 *     u8 flags, u16 entries, u16 messages, u32 CRC-32, u32 size of the entries,
 *     [short string publisher's name, u64 last publishing id], the entries,
 *     [a u64 hash of each entry's filter value], [each entry's u64 publishing id]
 *
 * The ids rise strictly. They reach the stream's leader, which stores the chunk without them. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum { CHUNK_MAX_MESSAGES = UINT16_MAX, CHUNK_BYTES = 120 * 1024, NO_FILTER_VALUE = 0 };

/* Points into the chunk. */
struct chunk {
    uint32_t entry_count, message_count, crc;
    struct bytes publisher; /* empty if it has no name */
    uint64_t last_id;
    struct bytes entries, filter_hashes, ids;
};

/* Fails the cursor as cursor_refuse_unknown does at a flag of a newer release. */
bool read_chunk(struct cursor *in, struct chunk *chunk);

uint64_t chunk_hash_filter_value(struct bytes value); /* never NO_FILTER_VALUE */

static inline uint64_t chunk_filter_hash(const struct chunk *chunk, uint32_t entry) {
    return chunk->filter_hashes.len == 0 ? NO_FILTER_VALUE
                                         : load_u64(chunk->filter_hashes.data + (size_t)entry * 8);
}

/* Starts as {0}, and is empty again after chunk_finish. */
struct chunk_builder {
    struct buffer bytes, filter_hashes, ids;
    size_t head_bytes;
    uint32_t entry_count, message_count;
    uint64_t last_id;
    bool is_named;
};

void chunk_start(struct chunk_builder *builder, struct bytes publisher, size_t expected_bytes);
void chunk_note_filter(struct chunk_builder *builder, uint64_t filter_hash); /* for chunk_add */
struct slice chunk_finish(struct chunk_builder *builder);

/* An empty chunk has room for any entry. */
static inline bool chunk_has_room(const struct chunk_builder *builder, size_t bytes,
                                  uint32_t messages) {
    return builder->entry_count == 0 || (builder->bytes.len + bytes <= CHUNK_BYTES &&
                                         builder->message_count + messages <= CHUNK_MAX_MESSAGES);
}

static inline void chunk_add(struct chunk_builder *builder, struct bytes entry, uint32_t messages,
                             uint64_t id, uint64_t filter_hash) {
    write_bytes(&builder->bytes, entry);
    if (filter_hash != NO_FILTER_VALUE || builder->filter_hashes.len > 0)
        chunk_note_filter(builder, filter_hash);
    if (builder->is_named)
        write_u64(&builder->ids, id);
    builder->last_id = id;
    builder->entry_count++;
    builder->message_count += messages;
}

/* A new chunk of the entries whose publishing ids are above `id`. There must be one. */
struct slice chunk_after_id(const struct chunk *chunk, uint64_t id);

/* Between chunks and records: chunk_conversion.c */

/* Records for consecutive messages of one chunk, which have the same filter value. */
struct unpacked {
    struct slice records; /* the caller's to release */
    uint32_t count;
    uint32_t lost; /* in place of records: the messages of a sub-entry that does not unpack */
    uint64_t filter_hash;
    uint64_t cost_bytes; /* how much was passed or unpacked to get them */
};

/* Unpacks from the chunk's message at `position` to the end of its entry, and further entries up to
 * about CHUNK_BYTES. What is not an AMQP 1.0 message becomes the body of one. */
struct unpacked chunk_unpack(const struct chunk *chunk, uint32_t position, struct bytes stream);

/* Appends each record as an entry in AMQP 1.0's encoding. */
void records_to_entries(struct bytes records, struct buffer *out);
