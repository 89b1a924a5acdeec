#include "os/file.h"

#include "base/numbers.h"
#include "os/linux/machine.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

enum { DIRECT_ALIGNMENT = 4096, DIRECT_WRITE_BYTES = 512 * 1024 };

struct file {
    int fd;
    uint8_t *aligned; /* what a direct write is gathered in; NULL if writes are not direct */
};

static int outcome(int result) {
    return (int)negated_errno_if_failed(result);
}

int file_open(struct os *os, const char *path, unsigned mode, struct file **out) {
    (void)os;
    int flags = O_CLOEXEC | (mode & FILE_WRITE ? O_RDWR : O_RDONLY) |
                (mode & FILE_CREATE ? O_CREAT : 0) | (mode & FILE_EXCLUSIVE ? O_EXCL : 0) |
                (mode & FILE_TRUNCATE ? O_TRUNC : 0);
    *out = NULL;
    int fd = outcome(open(path, flags, S_IRUSR | S_IWUSR));
    if (fd < 0)
        return fd;
    *out = memory_alloc(sizeof **out);
    **out = (struct file){.fd = fd};
    if ((mode & FILE_DIRECT) && fcntl(fd, F_SETFL, O_DIRECT) == 0) {
        (*out)->aligned = aligned_alloc(DIRECT_ALIGNMENT, DIRECT_WRITE_BYTES);
        if ((*out)->aligned == NULL)
            abort();
    }
    return 0;
}

void file_close(struct file **file) {
    if (*file == NULL)
        return;
    close((*file)->fd);
    free((*file)->aligned);
    free(*file);
    *file = NULL;
}

ssize_t file_read(struct file *file, void *out, size_t len, uint64_t offset) {
    size_t done = 0;
    while (done < len) {
        ssize_t got = pread(file->fd, (uint8_t *)out + done, len - done, (off_t)(offset + done));
        if (got < 0)
            return -errno;
        if (got == 0)
            break;
        done += (size_t)got;
    }
    return (ssize_t)done;
}

static ssize_t write_cached(struct file *file, const struct bytes *parts, size_t count,
                            size_t skipped, uint64_t offset) {
    struct iovec vector[IOV_MAX];
    size_t used = min_u64(count, IOV_MAX);
    for (size_t i = 0; i < used; i++) {
        struct bytes part = bytes_skip(parts[i], i == 0 ? skipped : 0);
        vector[i] = (struct iovec){(void *)part.data, part.len};
    }
    return pwritev(file->fd, vector, (int)used, (off_t)offset);
}

static ssize_t write_direct(struct file *file, const struct bytes *parts, size_t count,
                            size_t skipped, uint64_t offset) {
    size_t len = 0;
    for (size_t i = 0; i < count && len < DIRECT_WRITE_BYTES; i++) {
        struct bytes part = bytes_skip(parts[i], i == 0 ? skipped : 0);
        part.len = min_u64(part.len, DIRECT_WRITE_BYTES - len);
        bytes_put(file->aligned + len, part);
        len += part.len;
    }
    ssize_t taken = pwrite(file->fd, file->aligned, len, (off_t)offset);
    if (taken >= 0 || errno != EINVAL)
        return taken;
    /* The device needs a larger alignment. */
    free(file->aligned);
    file->aligned = NULL;
    return fcntl(file->fd, F_SETFL, 0);
}

int file_write_parts(struct file *file, const struct bytes *parts, size_t count, uint64_t offset) {
    size_t written = 0; /* of parts[0] */
    for (;;) {
        for (; count > 0 && written >= parts->len; parts++, count--)
            written -= parts->len;
        if (count == 0)
            return 0;
        ssize_t taken = file->aligned != NULL ? write_direct(file, parts, count, written, offset)
                                              : write_cached(file, parts, count, written, offset);
        if (taken < 0)
            return -errno;
        written += (size_t)taken;
        offset += (uint64_t)taken;
    }
}

int file_sync(struct file *file) {
    return outcome(fdatasync(file->fd));
}

void file_start_writeback(struct file *file) {
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void file_drop_cache(struct file *file) {
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
}

int file_allocate(struct file *file, uint64_t offset, uint64_t len) {
    return len == 0 ? 0 : -posix_fallocate(file->fd, (off_t)offset, (off_t)len);
}

int file_truncate(struct file *file, uint64_t size) {
    return outcome(ftruncate(file->fd, (off_t)size));
}

int64_t file_size(struct file *file) {
    struct stat status;
    return fstat(file->fd, &status) < 0 ? -errno : status.st_size;
}

int file_lock(struct file *file) {
    return outcome(flock(file->fd, LOCK_EX | LOCK_NB));
}

static int read_to_end(int fd, size_t limit, struct buffer *out) {
    enum { STEP = 64 * KIB };
    for (size_t start = out->len; out->len - start <= limit;) {
        ssize_t got = read(fd, buffer_reserve(out, STEP), STEP);
        if (got <= 0)
            return outcome((int)got);
        out->len += (size_t)got;
    }
    return -EFBIG;
}

int file_load(struct os *os, const char *path, size_t limit, struct buffer *out) {
    struct file *file;
    int result = file_open(os, path, FILE_READ, &file);
    if (file != NULL)
        result = read_to_end(file->fd, limit, out);
    file_close(&file);
    return result;
}

int file_rename(struct os *os, const char *from, const char *to) {
    (void)os;
    return outcome(rename(from, to));
}

int file_remove(struct os *os, const char *path) {
    (void)os;
    return outcome(unlink(path));
}

int file_status(struct os *os, const char *path, struct file_status *out) {
    (void)os;
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    *out = (struct file_status){(uint64_t)status.st_size, status.st_mode & ACCESSPERMS,
                                S_ISDIR(status.st_mode), status.st_uid != geteuid()};
    return 0;
}

int directory_create(struct os *os, const char *path) {
    (void)os;
    return outcome(mkdir(path, S_IRWXU));
}

int directory_sync(struct os *os, const char *path) {
    struct file *directory;
    int result = file_open(os, path, FILE_READ, &directory);
    if (directory != NULL)
        result = outcome(fsync(directory->fd));
    file_close(&directory);
    return result;
}

int directory_list(struct os *os, const char *path, void (*visit)(void *ctx, const char *name),
                   void *ctx) {
    (void)os;
    DIR *directory = opendir(path);
    if (directory == NULL)
        return -errno;
    for (;;) {
        errno = 0; /* the only way to tell a failure from the end */
        const struct dirent *entry = readdir(directory);
        if (entry == NULL)
            break;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(ctx, entry->d_name);
    }
    int result = -errno;
    closedir(directory);
    return result;
}

int directory_space(struct os *os, const char *path, struct disk_space *out) {
    (void)os;
    struct statvfs space;
    if (statvfs(path, &space) < 0)
        return -errno;
    *out = (struct disk_space){.free_bytes = (uint64_t)space.f_bavail * space.f_frsize,
                               .total_bytes = (uint64_t)space.f_blocks * space.f_frsize,
                               .free_files = space.f_favail,
                               .total_files = space.f_files};
    return 0;
}
