/* entry.c: checks and unpacks sub-entries. Each compression has the framing that RabbitMQ's clients
 * give it. Only a reader of another protocol needs a library here, so those that the broker has no
 * other use for are loaded on first use. */
#include "codec/stream/entry.h"

#include "base/checksum.h"
#include "base/library.h"

#include <isa-l/igzip_lib.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <stdlib.h>
#include <zstd.h>

#include "base/memory.h"

static bool holds_messages(struct bytes content, uint32_t count) {
    struct cursor in = cursor_over(content);
    for (; count > 0 && !in.failed; count--)
        read_long_string(&in);
    return cursor_is_done(&in);
}

const char *sub_entry_fault(const struct stream_entry *entry, uint64_t most_unpacked_bytes) {
    if (entry->compression >= COMPRESSION_END)
        return "its compression is unknown";
    if (entry->messages == 0)
        return "it has no messages";
    if (entry->unpacked_bytes > most_unpacked_bytes)
        return "it unpacks to more than stream.max_uncompressed_sub_entry_batch_size";
    bool is_whole = entry->compression == COMPRESSION_NONE
                        ? holds_messages(entry->content, entry->messages)
                        : entry->content.len > 0 && entry->messages * 4 <= entry->unpacked_bytes;
    return is_whole ? NULL : "its size does not fit its number of messages";
}

#define SNAPPY_FUNCTIONS(X) X(snappy_uncompress)
#define LZ4_FUNCTIONS(X)                                                                           \
    X(LZ4F_createDecompressionContext) X(LZ4F_decompress) X(LZ4F_freeDecompressionContext)
#define ZSTD_FUNCTIONS(X) X(ZSTD_decompress)

/* Declares `lib`, and returns from the function if the library is missing. */
#define LOAD(file, functions)                                                                      \
    struct {                                                                                       \
        functions(LIBRARY_MEMBER)                                                                  \
    } lib;                                                                                         \
    struct error missing;                                                                          \
    if (!library_load(file, LIBRARY_NAMES(functions), &lib, &missing))                             \
    return false

/* Each of these must fill `out` to `size`, for which it has room. */

static bool unpack_gzip(struct bytes in, struct buffer *out, size_t size) {
    struct inflate_state *state = memory_alloc(sizeof *state);
    isal_inflate_init(state);
    state->crc_flag = ISAL_GZIP;
    state->next_in = (uint8_t *)in.data;
    state->avail_in = (uint32_t)in.len;
    state->next_out = out->data;
    state->avail_out = (uint32_t)size;
    bool is_whole = isal_inflate(state) == ISAL_DECOMP_OK &&
                    state->block_state == ISAL_BLOCK_FINISH && state->avail_out == 0;
    checksum_clear_registers();
    free(state);
    return is_whole;
}

static bool unpack_snappy(struct bytes packed, struct buffer *out, size_t size) {
    enum { BLOCK_COMPRESSED, BLOCK_PLAIN, FIRST_SKIPPABLE = 0x80, CHECKSUM_BYTES = 4 };
    LOAD("libsnappy.so.1", SNAPPY_FUNCTIONS);
    size_t filled = 0;
    struct cursor in = cursor_over(packed);
    while (cursor_has_more(&in)) {
        uint32_t header = __builtin_bswap32(read_u32(&in));
        uint8_t type = (uint8_t)header;
        struct cursor block = cursor_over(read_bytes(&in, header >> 8));
        if (type >= FIRST_SKIPPABLE)
            continue;
        read_bytes(&block, CHECKSUM_BYTES);
        size_t len = size - filled;
        if (block.failed || type > BLOCK_PLAIN || (type == BLOCK_PLAIN && block.rest.len > len))
            return false;
        if (type == BLOCK_PLAIN) {
            len = block.rest.len;
            bytes_put(out->data + filled, block.rest);
        } else if (lib.snappy_uncompress((const char *)block.rest.data, block.rest.len,
                                         (char *)out->data + filled, &len) != SNAPPY_OK) {
            return false;
        }
        filled += len;
    }
    return cursor_is_done(&in) && filled == size;
}

static bool unpack_lz4(struct bytes in, struct buffer *out, size_t size) {
    LOAD("liblz4.so.1", LZ4_FUNCTIONS);
    LZ4F_dctx *context;
    if (lib.LZ4F_createDecompressionContext(&context, LZ4F_VERSION) != 0)
        return false;
    size_t filled = size;
    size_t wanted = lib.LZ4F_decompress(context, out->data, &filled, in.data, &in.len, NULL);
    lib.LZ4F_freeDecompressionContext(context);
    return wanted == 0 && filled == size;
}

static bool unpack_zstd(struct bytes in, struct buffer *out, size_t size) {
    LOAD("libzstd.so.1", ZSTD_FUNCTIONS);
    return lib.ZSTD_decompress(out->data, size, in.data, in.len) == size;
}

bool sub_entry_unpack(const struct stream_entry *entry, struct buffer *out,
                      struct bytes *messages) {
    static bool (*const unpackers[COMPRESSION_END])(struct bytes, struct buffer *, size_t) = {
        [COMPRESSION_GZIP] = unpack_gzip,
        [COMPRESSION_SNAPPY] = unpack_snappy,
        [COMPRESSION_LZ4] = unpack_lz4,
        [COMPRESSION_ZSTD] = unpack_zstd,
    };
    *messages = entry->content;
    if (entry->compression == COMPRESSION_NONE)
        return true;
    if (sub_entry_fault(entry, UNPACKED_MAX_BYTES) != NULL)
        return false;
    out->len = 0;
    buffer_extend(out, entry->unpacked_bytes);
    *messages = buffer_bytes(out);
    return unpackers[entry->compression](entry->content, out, entry->unpacked_bytes) &&
           holds_messages(*messages, entry->messages);
}
