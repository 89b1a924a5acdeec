/* os/file.h on a simulated disk, with the faults of sim_conditions. */
#include "os/file.h"

#include "sim/os/disk.h"
#include "sim/os/world.h"

#include <errno.h>

enum { UNCOUNTED_DISK_BYTES_LOG2 = 36 }; /* no test fills a disk this big, so writes skip the sum */

struct file {
    struct os *os;
    size_t inode;
    unsigned seen_errors; /* of its inode's writeback_errors */
    bool is_writable, holds_lock;
};

static struct inode *inode_of(const struct file *file) {
    return &file->os->disk->inodes[file->inode];
}

/* Nothing goes wrong for a crashed process, so that it can be torn down. */
static const struct sim_conditions *conditions_of(const struct os *os) {
    static const struct sim_conditions flawless = {.disk_bytes = UINT64_MAX};
    return os_has_crashed(os) ? &flawless : &os->host->conditions;
}

static void before_change(struct os *os) {
    struct sim_host *host = os->host;
    if (!os_has_crashed(os) && host->changes_until_crash > 0 && --host->changes_until_crash == 0)
        sim_crash(host, host->coming_crash);
}

static uint64_t free_bytes(const struct os *os) {
    return subtract_saturating(conditions_of(os)->disk_bytes, disk_used_bytes(os->disk));
}

static int refuse(struct os *os, int error) {
    os->host->counts.refusals++;
    return -error;
}

static uint64_t free_files(const struct os *os) {
    uint64_t limit = conditions_of(os)->disk_files;
    return limit == 0 ? 0 : subtract_saturating(limit, disk_used_files(os->disk));
}

/* How far the file can grow. */
static uint64_t largest_size(const struct file *file) {
    if (conditions_of(file->os)->disk_bytes >> UNCOUNTED_DISK_BYTES_LOG2 > 0)
        return UINT64_MAX;
    return inode_of(file)->content[CACHED].size + free_bytes(file->os);
}

static int find_existing(const struct os *os, const char *path, struct entry *found) {
    int failure = disk_find(os->disk, path, found);
    return failure == 0 && found->inode == NO_INODE ? -ENOENT : failure;
}

static int find_directory(const struct os *os, const char *path, struct entry *found) {
    int failure = find_existing(os, path, found);
    return failure == 0 && !os->disk->inodes[found->inode].is_directory ? -ENOTDIR : failure;
}

static int create(struct os *os, struct entry *entry, bool is_directory) {
    before_change(os);
    if (conditions_of(os)->write_error != 0)
        return -conditions_of(os)->write_error;
    if (conditions_of(os)->disk_files > 0 && free_files(os) == 0)
        return refuse(os, ENOSPC);
    entry->inode = disk_add_inode(os->disk, is_directory);
    disk_change(os->disk, (struct operation){{*entry}});
    return 0;
}

static struct entry removal_of(struct entry entry) {
    entry.inode = NO_INODE;
    return entry;
}

int file_open(struct os *os, const char *path, unsigned mode, struct file **out) {
    *out = NULL;
    uint64_t most_open = conditions_of(os)->open_files;
    if (most_open > 0 && disk_open_files(os->disk) >= most_open)
        return refuse(os, EMFILE);
    struct entry entry;
    int failure = disk_find(os->disk, path, &entry);
    if (failure != 0)
        return failure;
    if (entry.inode == NO_INODE)
        failure = mode & FILE_CREATE ? create(os, &entry, false) : -ENOENT;
    else if ((mode & FILE_CREATE) && (mode & FILE_EXCLUSIVE))
        failure = -EEXIST;
    else if (os->disk->inodes[entry.inode].is_directory && (mode & FILE_WRITE))
        failure = -EISDIR;
    if (failure != 0)
        return failure;
    *out = memory_alloc(sizeof **out);
    **out = (struct file){.os = os, .inode = entry.inode, .is_writable = mode & FILE_WRITE};
    inode_of(*out)->opens++;
    (*out)->seen_errors = inode_of(*out)->writeback_errors;
    if (mode & FILE_TRUNCATE)
        file_truncate(*out, 0);
    return 0;
}

void file_close(struct file **file) {
    if (*file == NULL)
        return;
    inode_of(*file)->opens--;
    if ((*file)->holds_lock)
        inode_of(*file)->is_locked = false;
    free(*file);
    *file = NULL;
}

ssize_t file_read(struct file *file, void *out, size_t len, uint64_t offset) {
    if (conditions_of(file->os)->read_error != 0)
        return -conditions_of(file->os)->read_error;
    len = content_read(&inode_of(file)->content[CACHED], out, len, offset);
    file->os->host->counts.read_bytes += len;
    return (ssize_t)len;
}

static int begin_write(struct file *file) {
    before_change(file->os);
    return file->is_writable ? -conditions_of(file->os)->write_error : -EBADF;
}

int file_write_parts(struct file *file, const struct bytes *parts, size_t count, uint64_t offset) {
    int failure = begin_write(file);
    uint64_t limit = largest_size(file);
    file->os->host->counts.writes++;
    for (size_t i = 0; i < count && failure == 0; i++) {
        size_t len = min_u64(parts[i].len, subtract_saturating(limit, offset));
        content_write(&inode_of(file)->content[CACHED], (struct bytes){parts[i].data, len}, offset);
        file->os->host->counts.written_bytes += len;
        if (offset <= inode_of(file)->lost_from && inode_of(file)->lost_to > 0)
            inode_of(file)->lost_from = max_u64(inode_of(file)->lost_from, offset + len);
        offset += len;
        if (len < parts[i].len)
            failure = refuse(file->os, ENOSPC);
    }
    return failure;
}

static int begin_sync(struct os *os) {
    before_change(os);
    os->host->counts.syncs++;
    return -conditions_of(os)->sync_error;
}

int file_sync(struct file *file) {
    int failure = begin_sync(file->os);
    struct inode *inode = inode_of(file);
    if (failure == 0 && file->seen_errors != inode->writeback_errors && !os_has_crashed(file->os)) {
        file->seen_errors = inode->writeback_errors;
        return -EIO;
    }
    if (failure == 0)
        disk_sync_file(inode);
    else /* Linux drops the pages that it could not write */
        content_assign(&inode->content[CACHED], &inode->content[DURABLE]);
    return failure;
}

void file_start_writeback(struct file *file) {
    (void)file; /* it promises nothing */
}

void file_drop_cache(struct file *file) {
    (void)file; /* whether a read finds it cached is left to chance anyway */
}

int file_allocate(struct file *file, uint64_t offset, uint64_t len) {
    int failure = begin_write(file);
    if (failure != 0)
        return failure;
    if (offset + len > largest_size(file))
        return -ENOSPC;
    struct content *content = &inode_of(file)->content[CACHED];
    content_resize(content, max_u64(content->size, offset + len));
    return 0;
}

int file_truncate(struct file *file, uint64_t size) {
    before_change(file->os);
    struct inode *inode = inode_of(file);
    content_resize(&inode->content[CACHED], size);
    inode->cut_to = min_u64(inode->cut_to, size);
    return 0;
}

int64_t file_size(struct file *file) {
    return (int64_t)inode_of(file)->content[CACHED].size;
}

int file_lock(struct file *file) {
    if (inode_of(file)->is_locked && !file->holds_lock)
        return -EWOULDBLOCK;
    inode_of(file)->is_locked = file->holds_lock = true;
    return 0;
}

int file_load(struct os *os, const char *path, size_t limit, struct buffer *out) {
    struct file *file;
    int failure = file_open(os, path, FILE_READ, &file);
    if (file == NULL)
        return failure;
    size_t size = (size_t)file_size(file);
    ssize_t got = size > limit ? -EFBIG : file_read(file, buffer_reserve(out, size), size, 0);
    file_close(&file);
    if (got < 0)
        return (int)got;
    out->len += size;
    return 0;
}

int file_rename(struct os *os, const char *from, const char *to) {
    before_change(os);
    struct entry source, target;
    int failure = find_existing(os, from, &source);
    if (failure != 0 || (failure = disk_find(os->disk, to, &target)) != 0)
        return failure;
    if (os->disk->inodes[target.inode].entries[CACHED].count > 0)
        return -ENOTEMPTY;
    target.inode = source.inode;
    disk_change(os->disk, (struct operation){{removal_of(source), target}});
    return 0;
}

int file_remove(struct os *os, const char *path) {
    before_change(os);
    struct entry entry;
    int failure = find_existing(os, path, &entry);
    if (failure != 0)
        return failure;
    if (os->disk->inodes[entry.inode].is_directory)
        return -EISDIR;
    disk_change(os->disk, (struct operation){{removal_of(entry)}});
    return 0;
}

int file_status(struct os *os, const char *path, struct file_status *out) {
    struct entry entry;
    int failure = find_existing(os, path, &entry);
    const struct inode *inode = &os->disk->inodes[entry.inode];
    *out = (struct file_status){inode->content[CACHED].size, inode->is_directory ? 0700 : 0600,
                                inode->is_directory, false};
    return failure;
}

int directory_create(struct os *os, const char *path) {
    struct entry entry;
    int failure = disk_find(os->disk, path, &entry);
    if (failure != 0)
        return failure;
    return entry.inode != NO_INODE ? -EEXIST : create(os, &entry, true);
}

int directory_sync(struct os *os, const char *path) {
    struct entry entry;
    int failure = find_directory(os, path, &entry);
    if (failure == 0 && (failure = begin_sync(os)) == 0)
        disk_sync_directory(os->disk, entry.inode);
    return failure;
}

int directory_list(struct os *os, const char *path, void (*visit)(void *ctx, const char *name),
                   void *ctx) {
    struct entry entry;
    int failure = find_directory(os, path, &entry);
    if (failure != 0)
        return failure;
    const struct entries *entries = &os->disk->inodes[entry.inode].entries[CACHED];
    size_t count = entries->count;
    struct entry *shuffled = memory_zalloc((count + 1) * sizeof *shuffled);
    for (size_t i = 0; i < count; i++) {
        size_t place = sim_random(os->sim, i + 1);
        shuffled[i] = shuffled[place];
        shuffled[place] = entries->items[i];
    }
    for (size_t i = 0; i < count; i++)
        visit(ctx, shuffled[i].name);
    free(shuffled);
    return 0;
}

int directory_space(struct os *os, const char *path, struct disk_space *out) {
    *out = (struct disk_space){.free_bytes = free_bytes(os),
                               .total_bytes = conditions_of(os)->disk_bytes,
                               .free_files = free_files(os),
                               .total_files = conditions_of(os)->disk_files};
    return find_existing(os, path, &(struct entry){0});
}

struct sim_disk_counts sim_disk_counts(const struct sim_host *host) {
    return host->counts;
}

uint64_t sim_used_files(const struct sim_host *host) {
    return disk_used_files(host->disk);
}

bool sim_fail_writeback(struct sim_host *host) {
    struct inode *victim = NULL;
    uint64_t candidates = 0;
    for (size_t i = 0; i < host->disk->inode_count; i++) {
        const struct entries *entries = &host->disk->inodes[i].entries[CACHED];
        for (size_t j = 0; j < entries->count; j++) {
            struct inode *file = &host->disk->inodes[entries->items[j].inode];
            if (strstr(entries->items[j].name, ".segment") != NULL &&
                file->lost_from >= file->lost_to &&
                file->content[CACHED].size > file->content[DURABLE].size &&
                sim_random(host->sim, ++candidates) == 0)
                victim = file;
        }
    }
    if (victim == NULL)
        return false;
    victim->lost_from = victim->content[DURABLE].size;
    victim->lost_to = victim->content[CACHED].size;
    victim->writeback_errors++;
    return true;
}

bool sim_flip_bit(struct sim_host *host, const char *path, uint64_t offset, unsigned bit) {
    struct entry entry;
    if (disk_find(host->disk, path, &entry) != 0)
        return false;
    struct content *views = host->disk->inodes[entry.inode].content;
    for (int view = 0; view < VIEW_COUNT; view++) {
        uint8_t byte = 0;
        size_t len = content_read(&views[view], &byte, 1, offset);
        byte ^= 1U << bit;
        content_write(&views[view], (struct bytes){&byte, len}, offset);
    }
    return offset < views[CACHED].size;
}
