/* format.h: the names of the store's files, the header that each starts with, and the records that
 * segments and snapshots are made of. Any thread may use it. */
#pragma once

#include "base/checksum.h"
#include "store/disk_log.h"

#include <limits.h>

/* The version also covers the contents of entries and snapshots. Every earlier version is read
 * without conversion. */
enum { FORMAT_VERSION = 2 };

enum file_kind { KIND_SEGMENT, KIND_SNAPSHOT, KIND_JOURNAL, KIND_MANIFEST };

/* Holds the bodies that several logs refer to. Nobody outside the store sees it. */
#define SHARED_LOG (UINT64_MAX - 1)

/* A file of a log. No two share a number, whatever their logs, unless they are twins. */
struct file_id {
    uint64_t log, number;
    enum file_kind kind;
    bool is_twin;
};

static inline bool file_has_twin(struct file_id id) {
    return id.log == STORE_TWINNED_LOG && !id.is_twin;
}

static inline struct file_id file_twin(struct file_id id) {
    id.is_twin = !id.is_twin;
    return id;
}

struct file_ids {
    struct file_id *items;
    size_t count, capacity;
};

void file_ids_add(struct file_ids *ids, struct file_id id);
void file_ids_add_with_twin(struct file_ids *ids, struct file_id id); /* if it has one */
void file_ids_free(struct file_ids *ids); /* leaves it empty and usable */

/* Where a file ends: its length, and the index of its last valid entry. */
struct file_end {
    uint64_t bytes;
    uint64_t last; /* a truncation lowers this, but leaves the later records in the file */
};

struct path {
    char text[PATH_MAX];
};

enum { DIRECTORY_MAX = PATH_MAX - 64 };

struct path path_in(const char *directory, const char *name);
struct path path_of_logs(const char *directory);
struct path path_of_file(const char *directory, struct file_id id);
struct path path_of_copy(const char *directory, enum file_kind kind, unsigned copy);
bool file_id_parse(const char *name, struct file_id *id); /* of a name within path_of_logs */

enum { FILE_HEADER_BYTES = 16 };

void file_header_encode(uint8_t *out, enum file_kind kind);
uint32_t file_header_version(struct bytes file, enum file_kind kind); /* 0 if it is not intact */

/* A record is a header, which ends with the entry's head, and then the entry's body. */
enum { RECORD_FIXED_BYTES = 30, RECORD_HEADER_MAX = RECORD_FIXED_BYTES + LOG_HEAD_MAX };

/* A header's checksum covers its file and offset, so a copy of a record inside a message's body
 * never passes for a record. */
struct record_place {
    uint64_t file_number, offset;
};

struct record {
    struct disk_entry entry; /* without its body */
    uint32_t header_bytes, body_bytes, body_checksum;
};

/* Returns the header's length. The checksums are left to record_seal, which is for workers. */
size_t record_encode(uint8_t *header, const struct disk_entry *entry);
void record_seal(uint8_t *header, struct bytes body, struct record_place place);
bool record_decode(struct bytes from, struct record_place place, struct record *record);

/* The body of a record of this type is the place of a record in the shared log, whose body is the
 * entry's. */
enum { RECORD_TYPE_REFERENCE = 0x80 };

struct slice reference_encode(struct record_place place);
struct record_place reference_decode(struct bytes body); /* file number 0 if it is not one */

/* A snapshot file holds one record, at this index. */
enum { SNAPSHOT_RECORD_INDEX = 1 };

struct slice snapshot_encode(struct disk_label label, struct bytes state);
bool snapshot_decode(struct bytes body, struct disk_label *label, struct bytes *state);
