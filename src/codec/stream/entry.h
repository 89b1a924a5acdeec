/* entry.h: the entries of the stream protocol, which are the same in a publish and in a chunk.
 *
 *     a message:    u32 size, with its top bit clear; the message
 *     a sub-entry:  u8 0x80 | compression << 4, u16 messages, u32 unpacked size, u32 size; the
 *                   messages, each after a u32 size, compressed together
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum compression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_SNAPPY,
    COMPRESSION_LZ4,
    COMPRESSION_ZSTD,
    COMPRESSION_END
};

enum { SUB_ENTRY_BIT = 0x80, UNPACKED_MAX_BYTES = 64 * 1024 * 1024 };

struct stream_entry {
    struct bytes encoded; /* all of it */
    struct bytes content;
    uint32_t messages, unpacked_bytes;
    enum compression compression;
    bool is_sub_entry;
};

static inline bool read_stream_entry(struct cursor *in, struct stream_entry *entry) {
    struct bytes start = in->rest;
    *entry = (struct stream_entry){.messages = 1};
    if (start.len > 0 && (start.data[0] & SUB_ENTRY_BIT)) {
        entry->is_sub_entry = true;
        entry->compression = read_u8(in) >> 4 & 7;
        entry->messages = read_u16(in);
        entry->unpacked_bytes = read_u32(in);
    }
    entry->content = read_long_string(in);
    entry->encoded = (struct bytes){start.data, start.len - in->rest.len};
    return !in->failed;
}

struct published_entry {
    uint64_t id;
    bool has_filter_value;
    struct bytes filter_value;
    struct stream_entry entry;
};

/* The next item of a publish frame of that version. */
static inline bool read_published(struct cursor *in, uint16_t version,
                                  struct published_entry *out) {
    out->id = read_u64(in);
    uint16_t len = version >= 2 ? read_u16(in) : UINT16_MAX;
    out->has_filter_value = len != UINT16_MAX;
    out->filter_value = read_bytes(in, out->has_filter_value ? len : 0);
    return read_stream_entry(in, &out->entry);
}

/* NULL, or what is wrong with a sub-entry. Compressed bytes are not looked at. */
const char *sub_entry_fault(const struct stream_entry *entry, uint64_t most_unpacked_bytes);

/* The messages of a sub-entry, each after its size. They lie in the entry or in `out`, which is
 * emptied first. False if they do not unpack to exactly the stated size. */
bool sub_entry_unpack(const struct stream_entry *entry, struct buffer *out, struct bytes *messages);
