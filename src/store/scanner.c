#include "store/scanner.h"

#include "base/numbers.h"
#include "os/file.h"

#include <errno.h>

void scanner_open(struct scanner *s, struct os *os, const char *directory, struct file_id id,
                  uint64_t offset, uint64_t end) {
    memset(s, 0, offsetof(struct scanner, window));
    s->os = os;
    s->directory = directory;
    s->file_number = id.number;
    s->reach_bytes = sizeof s->window;
    s->offset = max_u64(offset, FILE_HEADER_BYTES);
    int result = file_open(os, path_of_file(directory, id).text, FILE_READ, &s->file);
    int64_t size = result == 0 ? file_size(s->file) : result;
    if (size >= 0)
        s->end = min_u64(end, size);
    else if (size != -ENOENT)
        s->failure = (int)size;
}

void scanner_close(struct scanner *s) {
    file_close(&s->file);
}

static size_t read_at(struct scanner *s, uint8_t *out, size_t len, uint64_t offset) {
    ssize_t got = file_read(s->file, out, len, offset);
    if (got < 0) {
        s->failure = (int)got;
        return 0;
    }
    s->read_bytes += got;
    return got;
}

static struct bytes window_from(const struct scanner *s, uint64_t offset) {
    if (offset - s->window_offset >= s->window_len)
        return (struct bytes){0};
    return bytes_skip((struct bytes){s->window, s->window_len}, offset - s->window_offset);
}

/* At least a header's worth of the bytes at the offset, unless the file ends sooner. */
static struct bytes peek(struct scanner *s, uint64_t offset) {
    uint64_t left = s->end - offset;
    if (window_from(s, offset).len < min_u64(left, RECORD_HEADER_MAX)) {
        s->window_offset = offset;
        size_t len = min_u64(RECORD_HEADER_MAX + s->reach_bytes, sizeof s->window);
        s->window_len = read_at(s, s->window, min_u64(left, len), offset);
    }
    return window_from(s, offset);
}

bool scanner_next(struct scanner *s, struct scanned_record *found) {
    found->follows_damage = false;
    found->shared_file = 0;
    for (; s->failure == 0 && s->offset < s->end; s->offset++) {
        struct record *record = &found->record;
        if (record_decode(peek(s, s->offset), (struct record_place){s->file_number, s->offset},
                          record)) {
            found->offset = s->offset;
            s->offset += (uint64_t)record->header_bytes + record->body_bytes;
            return s->offset <= s->end;
        }
        found->follows_damage = true;
        s->reach_bytes = sizeof s->window;
    }
    return false;
}

static bool read_own_body(struct scanner *s, struct scanned_record *found) {
    struct record *record = &found->record;
    uint64_t offset = found->offset + record->header_bytes;
    struct block *block = block_new(record->body_bytes);

    /* What the window lacks goes straight to its place, so a large body is not copied. */
    struct bytes at_hand = window_from(s, offset);
    size_t len = at_hand.len = min_u64(at_hand.len, record->body_bytes);
    bytes_put(block->data, at_hand);
    if (len < record->body_bytes)
        len += read_at(s, block->data + len, record->body_bytes - len, offset + len);

    struct bytes body = {block->data, len};
    if (len < record->body_bytes || checksum(0, body) != record->body_checksum) {
        block_release(&block);
        return false;
    }
    record->entry.entry.body = (struct slice){block, body};
    return true;
}

static bool follow_reference(struct scanner *s, struct scanned_record *found) {
    struct disk_entry *entry = &found->record.entry;
    struct record_place place = reference_decode(entry->entry.body.bytes);
    slice_release(&entry->entry.body);
    entry->type = 0;
    found->shared_file = place.file_number;

    struct scanner shared;
    struct scanned_record target;
    scanner_open(&shared, s->os, s->directory,
                 (struct file_id){SHARED_LOG, place.file_number, KIND_SEGMENT, false}, place.offset,
                 UINT64_MAX);
    shared.reach_bytes = 0;
    bool is_intact =
        scanner_next(&shared, &target) && !target.follows_damage && read_own_body(&shared, &target);
    scanner_close(&shared);
    s->read_bytes += shared.read_bytes;
    s->failure = shared.failure;
    if (is_intact)
        entry->entry.body = target.record.entry.entry.body;
    return is_intact;
}

bool scanner_read_body(struct scanner *s, struct scanned_record *found) {
    return read_own_body(s, found) &&
           (found->record.entry.type != RECORD_TYPE_REFERENCE || follow_reference(s, found));
}

bool scanner_check_body(struct scanner *s, const struct scanned_record *found) {
    uint32_t sum = 0;
    for (uint64_t offset = found->offset + found->record.header_bytes; offset < s->offset;) {
        struct bytes part = peek(s, offset);
        if (part.len == 0)
            return false;
        part.len = min_u64(part.len, s->offset - offset);
        sum = checksum(sum, part);
        offset += part.len;
    }
    return sum == found->record.body_checksum;
}
