#include "store/journal.h"

#include "os/file.h"
#include "os/os.h"
#include "store/journal_layout.h"

#include <errno.h>

enum {
    NEW_FILE_BYTES = 2 * JOURNAL_BLOCK_BYTES,
    GROWTH_STEPS = 16, /* up to its usual size */
};

static const uint8_t zeros[JOURNAL_BLOCK_BYTES];

struct journal_position journal_first_position(struct os *os) {
    return (struct journal_position){os_random_u64(os), 1, JOURNAL_BLOCK_BYTES, 0};
}

struct journal_position journal_position_after_turn(struct journal_position last_commit) {
    return (struct journal_position){last_commit.salt, last_commit.sequence + 1,
                                     JOURNAL_BLOCK_BYTES, !last_commit.copy};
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
    journal_header_encode(block, next.salt,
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
    header.has_trailer = commit_bytes(&header) > JOURNAL_BLOCK_BYTES;
    header.contents_checksum = checksum(0, bytes_skip(buffer_bytes(front), HEADER_BYTES));
    journal_header_encode(front->data, journal->next.salt, &header);
    return header;
}

static int write_blocks(struct journal *journal, const struct header *header, struct bytes front,
                        const struct journal_commit *commit) {
    struct buffer back = {0};
    if (header->has_trailer)
        journal_trailer_write(&back, journal->next.salt, *header, bytes_skip(front, HEADER_BYTES));
    journal_header_encode(buffer_extend(&back, HEADER_BYTES), journal->next.salt,
                          &(struct header){.sequence = header->sequence + 1, .kind = HEADER_END});
    size_t count = 0;
    struct bytes *parts = memory_alloc((commit->part_count + 4) * sizeof *parts);
    parts[count++] = front;
    for (size_t i = 0; i < commit->part_count; i++)
        parts[count++] = commit->parts[i];
    parts[count++] =
        (struct bytes){zeros, whole_blocks(commit_bytes(header)) - commit_bytes(header)};
    parts[count++] = buffer_bytes(&back);
    parts[count++] = (struct bytes){zeros, JOURNAL_BLOCK_BYTES - HEADER_BYTES};
    int result =
        file_write_parts(journal->direct[journal->next.copy], parts, count, journal->next.offset);
    free(parts);
    buffer_free(&back);
    return result;
}

int journal_write(struct journal *journal, const struct journal_commit *commit, bool *sync_failed) {
    assert(journal->next.offset % JOURNAL_BLOCK_BYTES == 0 && commit->ledger.len <= UINT32_MAX);
    struct buffer front = {0};
    struct header header = encode_front(&front, journal, commit);
    int result = make_room(journal, journal->next.offset + padded_bytes(&header), sync_failed);
    if (result == 0)
        result = write_blocks(journal, &header, buffer_bytes(&front), commit);
    if (result == 0)
        result = sync_file(journal->direct[journal->next.copy], sync_failed);
    buffer_free(&front);
    if (result != 0)
        return result;

    journal->next = journal_position_after(journal->next, &header);
    (void)write_receipt(journal); /* the commit is durable without its receipt */
    return 0;
}
