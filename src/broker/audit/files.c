#include "broker/audit/files.h"

#include "base/memory.h"
#include "os/file.h"

#include <errno.h>

static char *path_of(const struct audit_files *files, bool is_older) {
    return memory_printf("%s/%s%s", files->directory, files->name, is_older ? ".old" : "");
}

static bool is_due(const struct audit_files *files, struct file *file, size_t coming,
                   uint64_t now_ms) {
    int64_t size = file_size(file);
    if (size <= 0 || coming == 0)
        return false;
    uint8_t start[AUDIT_RECORD_MAX_BYTES];
    ssize_t got = file_read(file, start, sizeof start, 0);
    struct audit_record first;
    return (uint64_t)size + coming > files->file_max_bytes ||
           (got > 0 && audit_record_next(&(struct bytes){start, (size_t)got}, &first) &&
            first.time_ms + files->max_age_ms < now_ms);
}

/* The older file is removed first, since ext4 writes out a file that is renamed over another. */
static int rotate(const struct audit_files *files, const char *path, struct file **file) {
    char *older = path_of(files, true);
    file_close(file);
    file_remove(files->os, older);
    int result = file_rename(files->os, path, older);
    free(older);
    return result < 0 ? result : file_open(files->os, path, FILE_WRITE | FILE_CREATE, file);
}

static int open_newer(const struct audit_files *files, const char *path, struct file **file) {
    int result = file_open(files->os, path, FILE_WRITE | FILE_CREATE, file);
    if (result == -ENOENT && (result = directory_create(files->os, files->directory)) == 0)
        result = file_open(files->os, path, FILE_WRITE | FILE_CREATE, file);
    return result;
}

/* A reader skips a torn record, so an append needs no recovery before it. */
int audit_files_append(const struct audit_files *files, struct bytes records, uint64_t now_ms,
                       bool syncs) {
    char *path = path_of(files, false);
    struct file *file = NULL;
    int result = open_newer(files, path, &file);
    if (result == 0 && is_due(files, file, records.len, now_ms))
        result = rotate(files, path, &file);
    int64_t size = result == 0 ? file_size(file) : result;
    result = size < 0 ? (int)size : file_write(file, records, (uint64_t)size);
    if (result == 0 && syncs && (result = file_sync(file)) == 0)
        result = directory_sync(files->os, files->directory);
    file_close(&file);
    free(path);
    return result;
}

static int select_from(const struct audit_files *files, bool is_older,
                       const struct audit_query *query, struct buffer *out) {
    char *path = path_of(files, is_older);
    struct buffer contents = {0};
    int result = file_load(files->os, path, INT32_MAX, &contents);
    audit_records_select(out, buffer_bytes(&contents), query);
    buffer_free(&contents);
    free(path);
    return result == -ENOENT ? 0 : result;
}

int audit_files_select(const struct audit_files *files, const struct audit_query *query,
                       struct buffer *out) {
    int older = select_from(files, true, query, out), newer = select_from(files, false, query, out);
    return older < 0 ? older : newer;
}
