/* Reads the journal at a start, and tells a write that a crash cut short from one that was damaged
 * later. */
#include "store/journal_layout.h"

#include "base/cursor.h"
#include "os/file.h"

struct reading {
    struct journal *journal;
    const struct journal_visitor *visitor;
    struct buffer commit;
    int failure;
};

static struct bytes read_at(struct reading *r, struct journal_position at, uint64_t len) {
    if (add_saturating(at.offset, len) > r->journal->sizes[at.copy])
        return (struct bytes){0};
    uint8_t *room = buffer_reserve(&r->commit, len);
    ssize_t got = file_read(r->journal->files[at.copy], room, len, at.offset);
    if (got < 0)
        r->failure = (int)got;
    return (struct bytes){room, got < 0 ? 0 : got};
}

static bool read_header(struct reading *r, struct journal_position at, struct header *header) {
    return journal_header_decode(read_at(r, at, HEADER_BYTES), at.salt, header);
}

static bool has_receipt(const struct journal *journal, struct journal_position at) {
    uint8_t bytes[HEADER_BYTES];
    struct header header;
    return journal->receipt != NULL &&
           file_read(journal->receipt, bytes, sizeof bytes, 0) == sizeof bytes &&
           journal_header_decode((struct bytes){bytes, sizeof bytes}, at.salt, &header) &&
           header.sequence > at.sequence;
}

/* Commits are synced one by one, so a header from a later write proves that the one at `at` was
 * whole. */
static bool find_later(struct reading *r, struct journal_position at,
                       struct journal_position *later) {
    *later = at;
    for (unsigned turns = 0; turns < 2; turns++) {
        for (; later->offset < r->journal->sizes[later->copy];
             later->offset += JOURNAL_BLOCK_BYTES) {
            struct header header;
            if (read_header(r, *later, &header) && !header.is_trailer &&
                header.sequence > at.sequence + (header.kind == HEADER_END)) {
                later->sequence = header.sequence;
                return true;
            }
        }
        *later = journal_position_after_turn(*later);
    }
    return false;
}

static bool was_synced(struct reading *r, struct journal_position at) {
    struct reading probe = {.journal = r->journal};
    struct journal_position later;
    bool is_proven = has_receipt(r->journal, at) || find_later(&probe, at, &later);
    buffer_free(&probe.commit);
    if (probe.failure != 0)
        r->failure = probe.failure;
    return is_proven;
}

/* No other header lies between a commit's own and its trailer. */
static bool find_trailer(struct reading *r, struct journal_position at, struct header *header) {
    struct journal_position place = at;
    while ((place.offset += JOURNAL_BLOCK_BYTES) < r->journal->sizes[at.copy])
        if (read_header(r, place, header))
            return header->is_trailer && header->sequence == at.sequence &&
                   place.offset - at.offset == whole_blocks(commit_bytes(header));
    return false;
}

/* Returns whether all of them are intact. With no visitor it only checks. */
static bool visit_extents(struct bytes commit, const struct header *header,
                          struct journal_position at, const struct journal_visitor *visitor) {
    struct cursor list = cursor_over(bytes_skip(commit, HEADER_BYTES + header->ledger_bytes));
    struct cursor data = cursor_over(bytes_skip(commit, HEADER_BYTES + contents_bytes(header)));
    bool all_intact = true;
    for (uint32_t i = 0; i < header->extent_count; i++) {
        struct journal_extent extent = {.copy = at.copy};
        extent.file_number = read_u64(&list);
        extent.offset = read_u64(&list);
        extent.len = read_u64(&list);
        extent.checksum = read_u32(&list);
        extent.journal_offset = at.offset + commit.len - data.rest.len;
        struct bytes bytes = read_bytes(&data, extent.len);
        if (data.failed || checksum(0, bytes) != extent.checksum)
            all_intact = false;
        else if (visitor != NULL)
            visitor->extent(visitor->context, extent, bytes);
    }
    return all_intact;
}

enum finding { FOUND_COMMIT, FOUND_END, FOUND_GARBAGE, FOUND_LOSS };

static enum finding visit_commit(struct reading *r) {
    const struct journal_visitor *visitor = r->visitor;
    struct journal_position at = r->journal->next;
    uint64_t room = subtract_saturating(r->journal->sizes[at.copy], at.offset);
    struct header header;
    if (room < JOURNAL_BLOCK_BYTES)
        return FOUND_LOSS;
    bool has_header =
        read_header(r, at, &header) && header.sequence == at.sequence && !header.is_trailer;
    if (has_header && (header.kind == HEADER_RECEIPT || header.kind == HEADER_END)) {
        if (!has_receipt(r->journal, at))
            return FOUND_END;
        has_header = false; /* the disk has lost the write that replaced this block */
    }
    if (!has_header && !find_trailer(r, at, &header))
        return FOUND_GARBAGE;
    if (header.data_bytes > room || padded_bytes(&header) > room)
        return FOUND_LOSS;

    struct bytes blocks = read_at(r, at, padded_bytes(&header));
    if (blocks.len < padded_bytes(&header))
        return FOUND_LOSS;
    struct bytes commit = {blocks.data, commit_bytes(&header)};
    struct bytes contents = {commit.data + HEADER_BYTES, contents_bytes(&header)};
    struct bytes trailer = {blocks.data + whole_blocks(commit.len), trailer_bytes(&header)};
    bool has_contents = checksum(0, contents) == header.contents_checksum;
    if (!has_contents &&
        !(header.has_trailer && journal_trailer_mend(trailer, &header, r->commit.data)))
        return FOUND_GARBAGE;
    if (!has_header || !has_contents || !visit_extents(commit, &header, at, NULL)) {
        if (!was_synced(r, at))
            return FOUND_END;
        visitor->damage(visitor->context, at.copy, false);
    }
    visit_extents(commit, &header, at, visitor);
    if (!visitor->ledger(visitor->context, (struct bytes){contents.data, header.ledger_bytes}))
        return FOUND_LOSS;
    r->journal->next = journal_position_after(at, &header);
    return FOUND_COMMIT;
}

int journal_find_oldest(struct journal *journal) {
    struct reading r = {.journal = journal};
    bool has_found = false;
    for (unsigned copy = 0; copy < 2; copy++) {
        struct journal_position at = {.offset = JOURNAL_BLOCK_BYTES, .copy = copy};
        struct cursor first = cursor_over(read_at(&r, at, HEADER_BYTES));
        struct header header;
        at.salt = read_u64(&first);
        if (!read_header(&r, at, &header) ||
            (has_found && header.sequence > journal->next.sequence))
            continue;
        at.sequence = header.sequence;
        journal->next = at;
        has_found = true;
    }
    buffer_free(&r.commit);
    return r.failure;
}

int journal_read(struct journal *journal, const struct journal_visitor *visitor) {
    struct reading r = {.journal = journal, .visitor = visitor};
    for (bool more = true; more && r.failure == 0;) {
        enum finding finding = visit_commit(&r);
        if (finding == FOUND_COMMIT)
            continue;
        if (finding == FOUND_GARBAGE && has_receipt(journal, journal->next))
            finding = FOUND_LOSS;
        struct journal_position later;
        more = finding != FOUND_END && find_later(&r, journal->next, &later);
        if (r.failure == 0 && (more || finding == FOUND_LOSS))
            visitor->damage(visitor->context, journal->next.copy, true);
        if (more)
            journal->next = later;
    }
    buffer_free(&r.commit);
    return r.failure;
}
