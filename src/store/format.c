#include "store/format.h"

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAGIC_BYTES = 8, ID_DIGITS = 16 };

static const char twin_suffix[] = ".twin";

static const struct {
    const char *name, *magic;
} kinds[] = {
    [KIND_SEGMENT] = {"segment", "CONEYSEG"},
    [KIND_SNAPSHOT] = {"snapshot", "CONEYSNP"},
    [KIND_JOURNAL] = {"journal", "CONEYJNL"},
    [KIND_MANIFEST] = {"manifest", "CONEYMAN"},
};

void file_ids_add(struct file_ids *ids, struct file_id id) {
    ids->items = array_reserve(ids->items, &ids->capacity, ids->count + 1, sizeof id);
    ids->items[ids->count++] = id;
}

void file_ids_add_with_twin(struct file_ids *ids, struct file_id id) {
    file_ids_add(ids, id);
    if (file_has_twin(id))
        file_ids_add(ids, file_twin(id));
}

void file_ids_free(struct file_ids *ids) {
    free(ids->items);
    *ids = (struct file_ids){0};
}

struct path path_in(const char *directory, const char *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", directory, name);
    return path;
}

struct path path_of_logs(const char *directory) {
    return path_in(directory, "logs");
}

struct path path_of_file(const char *directory, struct file_id id) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/logs/%016" PRIx64 "-%016" PRIx64 ".%s%s", directory,
             id.log, id.number, kinds[id.kind].name, id.is_twin ? twin_suffix : "");
    return path;
}

struct path path_of_copy(const char *directory, enum file_kind kind, unsigned copy) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s-%u", directory, kinds[kind].name, copy);
    return path;
}

static bool parse_id(const char **text, char separator, uint64_t *id) {
    if (strspn(*text, "0123456789abcdef") != ID_DIGITS || (*text)[ID_DIGITS] != separator)
        return false;
    *id = strtoull(*text, NULL, 16);
    *text += ID_DIGITS + 1;
    return true;
}

bool file_id_parse(const char *name, struct file_id *id) {
    if (!parse_id(&name, '-', &id->log) || !parse_id(&name, '.', &id->number))
        return false;
    bool is_segment = bytes_starts_with(bytes_of(name), bytes_of(kinds[KIND_SEGMENT].name));
    id->kind = is_segment ? KIND_SEGMENT : KIND_SNAPSHOT;
    size_t len = strlen(kinds[id->kind].name);
    if (strncmp(name, kinds[id->kind].name, len) != 0)
        return false;
    id->is_twin = id->log == STORE_TWINNED_LOG && strcmp(name + len, twin_suffix) == 0;
    return id->is_twin || name[len] == '\0';
}

void file_header_encode(uint8_t *out, enum file_kind kind) {
    uint8_t *at = bytes_put(out, bytes_of(kinds[kind].magic));
    at = store_u32(at, FORMAT_VERSION);
    store_u32(at, checksum(0, (struct bytes){out, at - out}));
}

uint32_t file_header_version(struct bytes file, enum file_kind kind) {
    struct cursor c = cursor_over(file);
    struct bytes magic = read_bytes(&c, MAGIC_BYTES);
    uint32_t version = read_u32(&c);
    uint32_t expected = read_u32(&c);
    if (c.failed || !bytes_is(magic, kinds[kind].magic))
        return 0;
    return checksum(0, (struct bytes){file.data, FILE_HEADER_BYTES - 4}) == expected ? version : 0;
}

size_t record_encode(uint8_t *header, const struct disk_entry *entry) {
    assert(entry->entry.body.bytes.len <= UINT32_MAX);
    uint8_t *at = store_u64(header, 0); /* the two checksums */
    at = store_u32(at, (uint32_t)entry->entry.body.bytes.len);
    at = store_u64(at, entry->entry.index);
    at = store_u64(at, entry->term);
    at = store_u8(at, entry->type);
    at = store_u8(at, entry->entry.head_len);
    return bytes_put(at, (struct bytes){entry->entry.head, entry->entry.head_len}) - header;
}

static uint32_t header_checksum(const uint8_t *header, struct record_place place) {
    uint8_t seed[16];
    store_u64(store_u64(seed, place.file_number), place.offset);
    size_t len = RECORD_FIXED_BYTES + header[RECORD_FIXED_BYTES - 1];
    return checksum(checksum(0, (struct bytes){seed, sizeof seed}),
                    (struct bytes){header + 4, len - 4});
}

void record_seal(uint8_t *header, struct bytes body, struct record_place place) {
    store_u32(header + 4, checksum(0, body));
    store_u32(header, header_checksum(header, place));
}

bool record_decode(struct bytes from, struct record_place place, struct record *record) {
    struct log_entry *entry = &record->entry.entry;
    struct cursor c = cursor_over(from);
    uint32_t expected = read_u32(&c);
    record->body_checksum = read_u32(&c);
    record->body_bytes = read_u32(&c);
    entry->index = read_u64(&c);
    record->entry.term = read_u64(&c);
    record->entry.type = read_u8(&c);
    struct bytes head = read_short_string(&c);
    if (c.failed || entry->index == 0 || head.len > LOG_HEAD_MAX ||
        header_checksum(from.data, place) != expected)
        return false;
    bytes_put(entry->head, head);
    entry->head_len = (uint8_t)head.len;
    entry->body = (struct slice){0};
    record->header_bytes = RECORD_FIXED_BYTES + entry->head_len;
    return true;
}

struct slice reference_encode(struct record_place place) {
    struct buffer body = {0};
    write_varint(&body, place.file_number);
    write_varint(&body, place.offset);
    return buffer_take(&body);
}

struct record_place reference_decode(struct bytes body) {
    struct cursor c = cursor_over(body);
    struct record_place place;
    place.file_number = read_varint(&c);
    place.offset = read_varint(&c);
    return cursor_is_done(&c) ? place : (struct record_place){0};
}

struct slice snapshot_encode(struct disk_label label, struct bytes state) {
    struct buffer body = {0};
    write_u64(&body, label.index);
    write_u64(&body, label.term);
    write_long_string(&body, label.metadata);
    write_bytes(&body, state);
    return buffer_take(&body);
}

bool snapshot_decode(struct bytes body, struct disk_label *label, struct bytes *state) {
    struct cursor c = cursor_over(body);
    label->index = read_u64(&c);
    label->term = read_u64(&c);
    label->metadata = read_long_string(&c);
    *state = c.rest;
    return !c.failed;
}
