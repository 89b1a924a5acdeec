#include "store/journal_layout.h"

#include "base/cursor.h"

enum { HAS_TRAILER = 0x80, IS_TRAILER = 0x40 }; /* in the byte of the header's kind */

struct journal_position journal_position_after(struct journal_position at,
                                               const struct header *header) {
    if (header->kind == HEADER_LAST_COMMIT)
        return journal_position_after_turn(at);
    at.sequence++;
    at.offset += padded_bytes(header);
    return at;
}

void journal_header_encode(uint8_t *out, uint64_t salt, const struct header *header) {
    uint8_t *at = store_u64(out, salt);
    at = store_u64(at, header->sequence);
    at = store_u8(at, header->kind | (header->has_trailer ? HAS_TRAILER : 0) |
                          (header->is_trailer ? IS_TRAILER : 0));
    at = store_u32(at, header->ledger_bytes);
    at = store_u32(at, header->extent_count);
    at = store_u64(at, header->data_bytes);
    at = store_u32(at, header->contents_checksum);
    store_u32(at, checksum(0, (struct bytes){out, at - out}));
}

bool journal_header_decode(struct bytes from, uint64_t salt, struct header *header) {
    struct cursor c = cursor_over(from);
    uint64_t its_salt = read_u64(&c);
    header->sequence = read_u64(&c);
    uint8_t kind = read_u8(&c);
    header->kind = kind & ~(HAS_TRAILER | IS_TRAILER);
    header->has_trailer = kind & HAS_TRAILER;
    header->is_trailer = kind & IS_TRAILER;
    header->ledger_bytes = read_u32(&c);
    header->extent_count = read_u32(&c);
    header->data_bytes = read_u64(&c);
    header->contents_checksum = read_u32(&c);
    uint32_t expected = read_u32(&c);
    return !c.failed && its_salt == salt &&
           checksum(0, (struct bytes){from.data, HEADER_BYTES - 4}) == expected;
}

static void add_to_parity(uint8_t *restrict parity, struct bytes contents) {
    for (; contents.len >= JOURNAL_BLOCK_BYTES;
         contents = bytes_skip(contents, JOURNAL_BLOCK_BYTES))
        for (size_t i = 0; i < JOURNAL_BLOCK_BYTES; i++) /* a fixed count is vectorised */
            parity[i] ^= contents.data[i];
    for (size_t i = 0; i < contents.len; i++)
        parity[i] ^= contents.data[i];
}

void journal_trailer_write(struct buffer *out, uint64_t salt, struct header header,
                           struct bytes contents) {
    size_t len = whole_blocks(trailer_bytes(&header));
    uint8_t *trailer = memset(buffer_extend(out, len), 0, len);
    header.is_trailer = true;
    journal_header_encode(trailer, salt, &header);
    add_to_parity(trailer + HEADER_BYTES, contents);
}

/* A second call undoes the first. */
static void flip_block(uint8_t *commit, uint64_t start, uint64_t end, const uint8_t *errors) {
    for (uint64_t i = max_u64(start, HEADER_BYTES); i < min_u64(start + JOURNAL_BLOCK_BYTES, end);
         i++)
        commit[i] ^= errors[(i - HEADER_BYTES) % JOURNAL_BLOCK_BYTES];
}

/* The parity says which bits are wrong, and the checksum in which block. */
bool journal_trailer_mend(struct bytes trailer, const struct header *header, uint8_t *commit) {
    struct bytes contents = {commit + HEADER_BYTES, contents_bytes(header)};
    uint8_t errors[JOURNAL_BLOCK_BYTES] = {0};
    add_to_parity(errors, bytes_skip(trailer, HEADER_BYTES));
    add_to_parity(errors, contents);
    uint64_t end = HEADER_BYTES + contents.len;
    for (uint64_t start = 0; start < end; start += JOURNAL_BLOCK_BYTES) {
        flip_block(commit, start, end, errors);
        if (checksum(0, contents) == header->contents_checksum)
            return true;
        flip_block(commit, start, end, errors);
    }
    return false;
}
