/* journal_layout.h: how a commit lies in a journal file, for the code that writes and reads it.
 *
 * A commit is a header, its contents (the ledger records and the list of extents), and the extents'
 * bytes. Without the first two the rest means nothing. So a commit of more than one block has a
 * trailer, in blocks of its own: the header again, and the parity of the contents. With it, one
 * damaged block costs only the extents that have bytes in it. */
#pragma once

#include "base/numbers.h"
#include "store/journal.h"

enum { HEADER_BYTES = 41, EXTENT_BYTES = 28 };

enum header_kind {
    HEADER_COMMIT,
    HEADER_LAST_COMMIT,
    /* Says that the commit before this number was synced. Without it, damage to the last commit
     * would pass for a torn write. It is in a file of its own, which no commit has to sync, and at
     * the start of a journal file that has no commit yet. */
    HEADER_RECEIPT,
    /* Written with a commit, where the next will go, so that a start need not search for one. */
    HEADER_END,
};

struct header {
    uint64_t sequence;
    enum header_kind kind;
    bool has_trailer, is_trailer;
    uint32_t ledger_bytes, extent_count;
    uint64_t data_bytes;
    uint32_t contents_checksum; /* of the ledger and the list of extents */
};

static inline uint64_t whole_blocks(uint64_t bytes) {
    return (bytes + JOURNAL_BLOCK_BYTES - 1) / JOURNAL_BLOCK_BYTES * JOURNAL_BLOCK_BYTES;
}

static inline uint64_t contents_bytes(const struct header *header) {
    return header->ledger_bytes + (uint64_t)header->extent_count * EXTENT_BYTES;
}

static inline uint64_t commit_bytes(const struct header *header) {
    return HEADER_BYTES + contents_bytes(header) + header->data_bytes;
}

static inline uint64_t trailer_bytes(const struct header *header) {
    return header->has_trailer ? HEADER_BYTES + min_u64(contents_bytes(header), JOURNAL_BLOCK_BYTES)
                               : 0;
}

static inline uint64_t padded_bytes(const struct header *header) {
    return whole_blocks(commit_bytes(header)) + whole_blocks(trailer_bytes(header));
}

struct journal_position journal_position_after(struct journal_position at,
                                               const struct header *header);

void journal_header_encode(uint8_t *out, uint64_t salt, const struct header *header);
bool journal_header_decode(struct bytes from, uint64_t salt, struct header *header);

/* Appends the trailer and its padding. */
void journal_trailer_write(struct buffer *out, uint64_t salt, struct header header,
                           struct bytes contents);
/* Corrects the contents of `commit` in place. False if more than one block of them is damaged. */
bool journal_trailer_mend(struct bytes trailer, const struct header *header, uint8_t *commit);
