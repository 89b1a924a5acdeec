/* disk.h: a simulated file system. It keeps two views of everything: what a process sees, and what
 * is sure to outlast a power loss. It promises only what POSIX does, which is less than ext4. */
#pragma once

#include "sim/os/content.h"

struct sim;

enum view { CACHED, DURABLE, VIEW_COUNT };
enum { NO_INODE = 0, ROOT_INODE = 1, MAX_NAME_BYTES = 127 };

struct entry {
    size_t directory; /* NO_INODE in a change that is not used */
    char name[MAX_NAME_BYTES + 1];
    size_t inode; /* NO_INODE in a change that removes the entry */
};

struct entries {
    struct entry *items;
    size_t count, capacity;
};

struct inode {
    struct content content[VIEW_COUNT];
    struct entries entries[VIEW_COUNT];
    uint64_t cut_to; /* the shortest that it was truncated to since its sync, or UINT64_MAX */
    uint64_t lost_from, lost_to; /* cached, and taken for written although they were not */
    unsigned writeback_errors;
    unsigned links, opens; /* in the cached view */
    bool is_directory, is_locked;
};

/* A creation or a removal is one change; a rename is two, which outlast a power loss together. */
struct operation {
    struct entry changes[2];
};

struct disk {
    struct inode *inodes; /* by number */
    size_t inode_count, inode_capacity;
    struct operation *unsynced; /* oldest first */
    size_t unsynced_count, unsynced_capacity;
};

struct disk *disk_new(void);
struct disk *disk_copy(const struct disk *disk); /* in which no file is open */
void disk_free(struct disk *disk);

/* Fills in the directory, the name and the inode, which is NO_INODE if only the last part of the
 * path is missing. Returns 0 or a negative errno. */
int disk_find(const struct disk *disk, const char *path, struct entry *found);
size_t disk_add_inode(struct disk *disk, bool is_directory); /* moves the others */
void disk_change(struct disk *disk, struct operation operation);
uint64_t disk_used_bytes(const struct disk *disk);
uint64_t disk_used_files(const struct disk *disk);
uint64_t disk_open_files(const struct disk *disk);

void disk_sync_file(struct inode *file);
void disk_sync_directory(struct disk *disk, size_t directory);
void disk_lose_power(struct disk *disk, struct sim *sim);
