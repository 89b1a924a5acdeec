#include "store/journal.h"

#include "base/cursor.h"
#include "base/numbers.h"
#include "os/file.h"
#include "os/os.h"

#include <errno.h>

enum {
    HEADER_BYTES = 41,
    EXTENT_BYTES = 28,
    NEW_FILE_BYTES = 2 * JOURNAL_BLOCK_BYTES,
    GROWTH_STEPS = 16, /* up to its usual size */
};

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
    uint32_t ledger_bytes, extent_count;
    uint64_t data_bytes;
    uint32_t contents_checksum; /* of the ledger and the list of extents */
};

static const uint8_t zeros[JOURNAL_BLOCK_BYTES];

static uint64_t whole_blocks(uint64_t bytes) {
    return (bytes + JOURNAL_BLOCK_BYTES - 1) / JOURNAL_BLOCK_BYTES * JOURNAL_BLOCK_BYTES;
}

static uint64_t contents_bytes(const struct header *header) {
    return header->ledger_bytes + (uint64_t)header->extent_count * EXTENT_BYTES;
}

static uint64_t commit_bytes(const struct header *header) {
    return HEADER_BYTES + contents_bytes(header) + header->data_bytes;
}

struct journal_position journal_first_position(struct os *os) {
    return (struct journal_position){os_random_u64(os), 1, JOURNAL_BLOCK_BYTES, 0};
}

struct journal_position journal_position_after_turn(struct journal_position last_commit) {
    return (struct journal_position){last_commit.salt, last_commit.sequence + 1,
                                     JOURNAL_BLOCK_BYTES, !last_commit.copy};
}

static struct journal_position position_after(struct journal_position at,
                                              const struct header *header) {
    if (header->kind == HEADER_LAST_COMMIT)
        return journal_position_after_turn(at);
    at.sequence++;
    at.offset += whole_blocks(commit_bytes(header));
    return at;
}

static void header_encode(uint8_t *out, uint64_t salt, const struct header *header) {
    uint8_t *at = store_u64(out, salt);
    at = store_u64(at, header->sequence);
    at = store_u8(at, header->kind);
    at = store_u32(at, header->ledger_bytes);
    at = store_u32(at, header->extent_count);
    at = store_u64(at, header->data_bytes);
    at = store_u32(at, header->contents_checksum);
    store_u32(at, checksum(0, (struct bytes){out, at - out}));
}

static bool header_decode(struct bytes from, uint64_t salt, struct header *header) {
    struct cursor c = cursor_over(from);
    uint64_t its_salt = read_u64(&c);
    header->sequence = read_u64(&c);
    header->kind = read_u8(&c);
    header->ledger_bytes = read_u32(&c);
    header->extent_count = read_u32(&c);
    header->data_bytes = read_u64(&c);
    header->contents_checksum = read_u32(&c);
    uint32_t expected = read_u32(&c);
    return !c.failed && its_salt == salt &&
           checksum(0, (struct bytes){from.data, HEADER_BYTES - 4}) == expected;
}

/* Opening and closing */

static struct path path_of(const struct journal *journal, unsigned copy) {
    return path_of_copy(journal->directory, KIND_JOURNAL, copy);
}

static int open_direct(struct journal *journal, unsigned copy) {
    return file_open(journal->os, path_of(journal, copy).text, FILE_WRITE | FILE_DIRECT,
                     &journal->direct[copy]);
}

/* Commits are durable without their receipts, so the node does without the file if it must. */
static void open_receipt(struct journal *journal) {
    (void)file_open(journal->os, path_in(journal->directory, "receipt").text,
                    FILE_WRITE | FILE_CREATE, &journal->receipt);
}

int journal_open(struct journal *journal) {
    open_receipt(journal);
    if (journal->receipt != NULL && file_size(journal->receipt) > 0)
        (void)file_sync(journal->receipt);
    for (unsigned copy = 0; copy < 2; copy++) {
        struct file **file = &journal->files[copy];
        int result = file_open(journal->os, path_of(journal, copy).text, FILE_WRITE, file);
        if (result == -ENOENT)
            continue;
        /* A killed process may have left unsynced bytes, which recovery is about to rely on. */
        if (result == 0)
            result = file_sync(*file);
        if (result == 0)
            result = open_direct(journal, copy);
        int64_t size = result == 0 ? file_size(*file) : result;
        if (size < 0)
            return (int)size;
        journal->sizes[copy] = size;
    }
    return 0;
}

static int write_receipt(struct journal *journal) {
    uint8_t block[JOURNAL_BLOCK_BYTES] = {0};
    struct journal_position next = journal->next;
    header_encode(block, next.salt,
                  &(struct header){.sequence = next.sequence, .kind = HEADER_RECEIPT});
    if (next.offset == JOURNAL_BLOCK_BYTES)
        return file_write(journal->direct[next.copy], (struct bytes){block, sizeof block},
                          next.offset);
    return journal->receipt == NULL
               ? 0
               : file_write(journal->receipt, (struct bytes){block, HEADER_BYTES}, 0);
}

int journal_create(struct journal *journal) {
    uint8_t blank[NEW_FILE_BYTES] = {0};
    file_header_encode(blank, KIND_JOURNAL);
    journal_close(journal);
    for (unsigned copy = 0; copy < 2; copy++) {
        struct file **file = &journal->files[copy];
        int result = file_open(journal->os, path_of(journal, copy).text,
                               FILE_WRITE | FILE_CREATE | FILE_TRUNCATE, file);
        if (result == 0)
            result = file_write(*file, (struct bytes){blank, sizeof blank}, 0);
        if (result == 0)
            result = file_sync(*file);
        if (result == 0)
            result = open_direct(journal, copy);
        if (result != 0)
            return result;
        journal->sizes[copy] = sizeof blank;
    }
    open_receipt(journal);
    int result = directory_sync(journal->os, journal->directory);
    return result == 0 ? write_receipt(journal) : result;
}

bool journal_was_used(const struct journal *journal) {
    return max_u64(journal->sizes[0], journal->sizes[1]) > NEW_FILE_BYTES;
}

bool journal_is_whole(const struct journal *journal, unsigned copy) {
    return journal->sizes[copy] >= NEW_FILE_BYTES;
}

void journal_close(struct journal *journal) {
    for (unsigned copy = 0; copy < 2; copy++) {
        file_close(&journal->files[copy]);
        file_close(&journal->direct[copy]);
    }
    file_close(&journal->receipt);
}

/* Writing */

static int sync_file(struct file *file, bool *sync_failed) {
    int result = file_sync(file);
    *sync_failed = result != 0;
    return result;
}

/* A file is grown and synced before a commit needs the room, so one that ends within a commit, or
 * right after it, has been damaged and not torn. */
static int make_room(struct journal *journal, uint64_t end, bool *sync_failed) {
    struct file *file = journal->direct[journal->next.copy];
    uint64_t *size = &journal->sizes[journal->next.copy];
    end += JOURNAL_BLOCK_BYTES;
    if (end <= *size)
        return 0;

    uint64_t from = *size / JOURNAL_BLOCK_BYTES * JOURNAL_BLOCK_BYTES;
    uint64_t to = end + min_u64(end, whole_blocks(journal->usual_bytes / GROWTH_STEPS));
    size_t count = (to - from) / sizeof zeros;
    struct bytes *blocks = memory_alloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = (struct bytes){zeros, sizeof zeros};
    int result = file_write_parts(file, blocks, count, from);
    free(blocks);
    if (result == 0)
        result = sync_file(file, sync_failed);
    if (result == 0)
        *size = to;
    return result;
}

uint64_t journal_shrunk_bytes(const struct journal *journal) {
    return whole_blocks(journal->usual_bytes / GROWTH_STEPS) + NEW_FILE_BYTES;
}

/* Its first commit is wiped, or a recovery without manifests would start from half a file. */
void journal_shrink(struct journal *journal, unsigned copy) {
    uint64_t bytes = journal_shrunk_bytes(journal);
    struct file *file = journal->direct[copy];
    if (journal->sizes[copy] > bytes &&
        file_write(file, (struct bytes){zeros, sizeof zeros}, JOURNAL_BLOCK_BYTES) == 0 &&
        file_truncate(file, bytes) == 0)
        journal->sizes[copy] = bytes;
}

static struct header encode_front(struct buffer *front, const struct journal *journal,
                                  const struct journal_commit *commit) {
    struct header header = {
        .sequence = journal->next.sequence,
        .kind = commit->ends_file ? HEADER_LAST_COMMIT : HEADER_COMMIT,
        .ledger_bytes = (uint32_t)commit->ledger.len,
        .extent_count = (uint32_t)commit->extent_count,
    };
    buffer_extend(front, HEADER_BYTES);
    write_bytes(front, commit->ledger);
    for (size_t i = 0; i < commit->extent_count; i++) {
        struct journal_extent *extent = &commit->extents[i];
        extent->copy = journal->next.copy;
        extent->journal_offset = journal->next.offset + commit_bytes(&header);
        write_u64(front, extent->file_number);
        write_u64(front, extent->offset);
        write_u64(front, extent->len);
        write_u32(front, extent->checksum);
        header.data_bytes += extent->len;
    }
    header.contents_checksum = checksum(0, bytes_skip(buffer_bytes(front), HEADER_BYTES));
    header_encode(front->data, journal->next.salt, &header);
    return header;
}

static int write_blocks(struct journal *journal, struct bytes front,
                        const struct journal_commit *commit, size_t padding) {
    size_t count = 0;
    struct bytes *parts = memory_alloc((commit->part_count + 3) * sizeof *parts);
    parts[count++] = front;
    for (size_t i = 0; i < commit->part_count; i++)
        parts[count++] = commit->parts[i];
    parts[count++] = (struct bytes){zeros, padding};
    uint8_t end[JOURNAL_BLOCK_BYTES] = {0};
    header_encode(end, journal->next.salt,
                  &(struct header){.sequence = journal->next.sequence + 1, .kind = HEADER_END});
    if (!commit->ends_file)
        parts[count++] = (struct bytes){end, sizeof end};
    int result =
        file_write_parts(journal->direct[journal->next.copy], parts, count, journal->next.offset);
    free(parts);
    return result;
}

int journal_write(struct journal *journal, const struct journal_commit *commit, bool *sync_failed) {
    assert(journal->next.offset % JOURNAL_BLOCK_BYTES == 0 && commit->ledger.len <= UINT32_MAX);
    struct buffer front = {0};
    struct header header = encode_front(&front, journal, commit);
    uint64_t len = commit_bytes(&header);
    int result = make_room(journal, journal->next.offset + whole_blocks(len), sync_failed);
    if (result == 0)
        result = write_blocks(journal, buffer_bytes(&front), commit, whole_blocks(len) - len);
    if (result == 0)
        result = sync_file(journal->direct[journal->next.copy], sync_failed);
    buffer_free(&front);
    if (result != 0)
        return result;

    journal->next = position_after(journal->next, &header);
    (void)write_receipt(journal); /* the commit is durable without its receipt */
    return 0;
}

/* Reading */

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
    return header_decode(read_at(r, at, HEADER_BYTES), at.salt, header);
}

static bool has_receipt(const struct journal *journal, struct journal_position at) {
    uint8_t bytes[HEADER_BYTES];
    struct header header;
    return journal->receipt != NULL &&
           file_read(journal->receipt, bytes, sizeof bytes, 0) == sizeof bytes &&
           header_decode((struct bytes){bytes, sizeof bytes}, at.salt, &header) &&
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
            if (read_header(r, *later, &header) &&
                header.sequence > at.sequence + (header.kind == HEADER_END)) {
                later->sequence = header.sequence;
                return true;
            }
        }
        *later = journal_position_after_turn(*later);
    }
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
    struct journal_position at = r->journal->next, later;
    uint64_t room = subtract_saturating(r->journal->sizes[at.copy], at.offset);
    struct header header;
    if (room < JOURNAL_BLOCK_BYTES)
        return FOUND_LOSS;
    if (!read_header(r, at, &header) || header.sequence != at.sequence)
        return FOUND_GARBAGE;
    if (header.kind == HEADER_RECEIPT || header.kind == HEADER_END)
        return FOUND_END;
    if (header.data_bytes > room || commit_bytes(&header) > room)
        return FOUND_LOSS;

    struct bytes commit = read_at(r, at, commit_bytes(&header));
    if (commit.len < commit_bytes(&header))
        return FOUND_LOSS;
    struct bytes contents = {commit.data + HEADER_BYTES, contents_bytes(&header)};
    if (checksum(0, contents) != header.contents_checksum)
        return FOUND_GARBAGE;
    if (!visit_extents(commit, &header, at, NULL)) {
        struct reading probe = {.journal = r->journal};
        bool was_synced = has_receipt(r->journal, at) || find_later(&probe, at, &later);
        buffer_free(&probe.commit);
        r->failure = probe.failure;
        if (!was_synced)
            return FOUND_END;
        visitor->damage(visitor->context, at.copy, false);
    }
    visit_extents(commit, &header, at, visitor);
    if (!visitor->ledger(visitor->context, (struct bytes){contents.data, header.ledger_bytes}))
        return FOUND_LOSS;
    r->journal->next = position_after(at, &header);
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
