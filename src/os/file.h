/* file.h: files and directories. These calls block, and any thread may make them, also on one file
 * at once. A failure is a negative errno, which file_error_text puts into words.
 *
 * After a power loss, bytes and sizes are only sure to be there if file_sync has returned since,
 * and a file's creation, renaming or removal only if directory_sync has. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/bytes.h"

struct file;
struct os;

enum file_mode {
    FILE_READ = 0,
    FILE_WRITE = 1 << 0,     /* as well as read */
    FILE_CREATE = 1 << 1,    /* if it is missing, for its owner alone */
    FILE_EXCLUSIVE = 1 << 2, /* with FILE_CREATE: -EEXIST if it is there */
    FILE_TRUNCATE = 1 << 3,
    /* Writes bypass the kernel's cache where the file system allows it, and still need a sync. They
     * must start and end at multiples of 4,096 bytes, one at a time. Not for reading. */
    FILE_DIRECT = 1 << 4,
};

int file_open(struct os *os, const char *path, unsigned mode, struct file **out);
void file_close(struct file **file); /* clears *file; harmless if already NULL */

/* Returns how many bytes it read, which is less than `len` only at the end of the file. */
ssize_t file_read(struct file *file, void *out, size_t len, uint64_t offset);

/* Writes all of it and returns 0. After a failure, any leading part may have been written. */
int file_write(struct file *file, struct bytes data, uint64_t offset);
int file_write_parts(struct file *file, const struct bytes *parts, size_t count, uint64_t offset);

/* fdatasync. After a failure the unsynced bytes may be gone even if a later sync succeeds. */
int file_sync(struct file *file);

/* Starts writing the file out without waiting, so that syncing many files costs one commit. */
void file_start_writeback(struct file *file);

/* Lets the kernel have back the memory that caches the file. */
void file_drop_cache(struct file *file);

/* Reserves disk space for the range, growing the file with zeros if it is shorter. */
int file_allocate(struct file *file, uint64_t offset, uint64_t len);
int file_truncate(struct file *file, uint64_t size);
int64_t file_size(struct file *file);

/* Holds an exclusive lock until the file is closed; -EWOULDBLOCK if another holds it. */
int file_lock(struct file *file);

/* Appends the whole of a file, which may be a pipe, to `out`; -EFBIG beyond `limit` bytes. */
int file_load(struct os *os, const char *path, size_t limit, struct buffer *out);

int file_rename(struct os *os, const char *from, const char *to); /* replaces `to` atomically */
int file_remove(struct os *os, const char *path);

struct file_status {
    uint64_t size;
    unsigned permissions; /* the low nine bits of st_mode */
    bool is_directory;
    bool is_foreign; /* its owner is not the user that the process runs as */
};
int file_status(struct os *os, const char *path, struct file_status *out);

int directory_create(struct os *os, const char *path); /* for its owner alone; -EEXIST if there */
int directory_sync(struct os *os, const char *path);

/* Visits each entry but "." and "..", in no order. `visit` may remove the entry it is given. */
int directory_list(struct os *os, const char *path, void (*visit)(void *ctx, const char *name),
                   void *ctx);

/* Of the file system that holds `path`. */
struct disk_space {
    uint64_t free_bytes, total_bytes;
    uint64_t free_files, total_files; /* inodes; both 0 where their number has no limit */
};
int directory_space(struct os *os, const char *path, struct disk_space *out);

const char *file_error_text(int64_t failure);
