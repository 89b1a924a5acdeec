#include "sim/os/disk.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "sim/os/sim.h"

#include <errno.h>

enum { SECTOR_BYTES = 512 };

size_t disk_add_inode(struct disk *disk, bool is_directory) {
    disk->inodes = array_reserve(disk->inodes, &disk->inode_capacity, disk->inode_count + 1,
                                 sizeof(struct inode));
    disk->inodes[disk->inode_count] =
        (struct inode){.is_directory = is_directory, .cut_to = UINT64_MAX};
    return disk->inode_count++;
}

struct disk *disk_new(void) {
    struct disk *disk = memory_zalloc(sizeof *disk);
    disk_add_inode(disk, false); /* NO_INODE */
    disk_add_inode(disk, true);
    return disk;
}

static void assign_entries(struct entries *to, const struct entries *from) {
    to->items = array_reserve(to->items, &to->capacity, from->count, sizeof(struct entry));
    for (to->count = 0; to->count < from->count; to->count++)
        to->items[to->count] = from->items[to->count];
}

static void add_unsynced(struct disk *disk, const struct operation *operation) {
    disk->unsynced = array_reserve(disk->unsynced, &disk->unsynced_capacity,
                                   disk->unsynced_count + 1, sizeof *operation);
    disk->unsynced[disk->unsynced_count++] = *operation;
}

struct disk *disk_copy(const struct disk *disk) {
    struct disk *copy = memory_zalloc(sizeof *copy);
    for (size_t i = 0; i < disk->inode_count; i++) {
        const struct inode *from = &disk->inodes[i];
        disk_add_inode(copy, from->is_directory);
        struct inode *to = &copy->inodes[i];
        to->cut_to = from->cut_to;
        to->lost_from = from->lost_from;
        to->lost_to = from->lost_to;
        to->links = from->links;
        for (int view = 0; view < VIEW_COUNT; view++) {
            content_assign(&to->content[view], &from->content[view]);
            assign_entries(&to->entries[view], &from->entries[view]);
        }
    }
    for (size_t i = 0; i < disk->unsynced_count; i++)
        add_unsynced(copy, &disk->unsynced[i]);
    return copy;
}

void disk_free(struct disk *disk) {
    for (size_t i = 0; i < disk->inode_count; i++) {
        for (int view = 0; view < VIEW_COUNT; view++) {
            content_free(&disk->inodes[i].content[view]);
            free(disk->inodes[i].entries[view].items);
        }
    }
    free(disk->inodes);
    free(disk->unsynced);
    free(disk);
}

static struct entry *find_entry(const struct entries *entries, const char *name) {
    for (size_t i = 0; i < entries->count; i++)
        if (strcmp(entries->items[i].name, name) == 0)
            return &entries->items[i];
    return NULL;
}

int disk_find(const struct disk *disk, const char *path, struct entry *found) {
    *found = (struct entry){.inode = ROOT_INODE};
    for (size_t len; *(path += strspn(path, "/")) != '\0'; path += len) {
        len = strcspn(path, "/");
        if (len > MAX_NAME_BYTES)
            return -ENAMETOOLONG;
        if (!disk->inodes[found->inode].is_directory)
            return found->inode == NO_INODE ? -ENOENT : -ENOTDIR;
        if (len == 1 && *path == '.')
            continue;
        *found = (struct entry){.directory = found->inode};
        memcpy(found->name, path, len);
        const struct entry *entry =
            find_entry(&disk->inodes[found->directory].entries[CACHED], found->name);
        found->inode = entry != NULL ? entry->inode : NO_INODE;
    }
    return 0;
}

static void apply_change(struct disk *disk, enum view view, const struct entry *change) {
    struct entries *entries = &disk->inodes[change->directory].entries[view];
    struct entry *old = find_entry(entries, change->name);
    if (old != NULL) {
        disk->inodes[old->inode].links -= view == CACHED;
        *old = entries->items[--entries->count];
    }
    if (change->inode != NO_INODE) {
        entries->items =
            array_reserve(entries->items, &entries->capacity, entries->count + 1, sizeof *change);
        entries->items[entries->count++] = *change;
        disk->inodes[change->inode].links += view == CACHED;
    }
}

static void apply(struct disk *disk, enum view view, const struct operation *operation) {
    for (size_t i = 0; i < ARRAY_LEN(operation->changes); i++)
        if (operation->changes[i].directory != NO_INODE)
            apply_change(disk, view, &operation->changes[i]);
}

void disk_change(struct disk *disk, struct operation operation) {
    apply(disk, CACHED, &operation);
    add_unsynced(disk, &operation);
}

uint64_t disk_used_bytes(const struct disk *disk) {
    uint64_t used = 0;
    for (size_t i = 0; i < disk->inode_count; i++)
        if (disk->inodes[i].links > 0 || disk->inodes[i].opens > 0)
            used += disk->inodes[i].content[CACHED].size;
    return used;
}

uint64_t disk_used_files(const struct disk *disk) {
    uint64_t used = 0;
    for (size_t i = 0; i < disk->inode_count; i++)
        used += disk->inodes[i].links > 0 || disk->inodes[i].opens > 0;
    return used;
}

uint64_t disk_open_files(const struct disk *disk) {
    uint64_t open = 0;
    for (size_t i = 0; i < disk->inode_count; i++)
        open += disk->inodes[i].opens;
    return open;
}

void disk_sync_file(struct inode *file) {
    struct content *durable = &file->content[DURABLE];
    content_assign(durable, &file->content[CACHED]);
    for (uint64_t at = file->lost_from; at < min_u64(file->lost_to, durable->size); at++)
        content_write(durable, (struct bytes){&(uint8_t){0}, 1}, at);
    file->cut_to = UINT64_MAX;
}

static bool touches_any(const struct operation *operation, const bool *directories) {
    return directories[operation->changes[0].directory] ||
           directories[operation->changes[1].directory];
}

/* A rename between directories takes the earlier operations of the other one along. */
void disk_sync_directory(struct disk *disk, size_t directory) {
    bool *is_synced = memory_zalloc(disk->inode_count + disk->unsynced_count);
    bool *is_due = is_synced + disk->inode_count;
    is_synced[directory] = true;
    for (size_t i = disk->unsynced_count; i-- > 0;) {
        const struct operation *operation = &disk->unsynced[i];
        is_due[i] = touches_any(operation, is_synced);
        if (is_due[i] && operation->changes[1].directory != NO_INODE)
            is_synced[operation->changes[0].directory] =
                is_synced[operation->changes[1].directory] = true;
    }
    size_t kept = 0;
    for (size_t i = 0; i < disk->unsynced_count; i++) {
        if (is_due[i])
            apply(disk, DURABLE, &disk->unsynced[i]);
        else
            disk->unsynced[kept++] = disk->unsynced[i];
    }
    disk->unsynced_count = kept;
    free(is_synced);
}

/* Each unsynced sector reaches the disk or not, and now and then only its start does. */
static void write_back_some(struct inode *file, struct sim *sim, unsigned percent) {
    const struct content *cached = &file->content[CACHED];
    struct content *durable = &file->content[DURABLE];
    uint64_t end = min_u64(cached->size, durable->size);
    for (uint64_t at = 0; at < end; at += SECTOR_BYTES) {
        struct bytes sector = {content_page(cached, at / PAGE_BYTES) + at % PAGE_BYTES,
                               min_u64(SECTOR_BYTES, end - at)};
        const uint8_t *old = content_page(durable, at / PAGE_BYTES) + at % PAGE_BYTES;
        if (old == sector.data || memcmp(old, sector.data, sector.len) == 0 ||
            !sim_chance(sim, percent))
            continue;
        if (sim_chance(sim, 5))
            sector.len = sim_random(sim, sector.len);
        content_write(durable, sector, at);
    }
}

static void interrupt_file(struct inode *file, struct sim *sim) {
    static const unsigned written_percents[] = {0, 0, 50, 90, 100};
    struct content *durable = &file->content[DURABLE];
    if (file->cut_to < durable->size) {
        if (sim_chance(sim, 50)) /* the truncation is lost, and with it all that came after */
            return;
        content_resize(durable, file->cut_to);
    }
    uint64_t growth = subtract_saturating(file->content[CACHED].size, durable->size);
    if (growth > 0 && sim_chance(sim, 70))
        content_resize(durable,
                       durable->size + (sim_chance(sim, 50) ? growth : sim_random(sim, growth)));
    write_back_some(file, sim, written_percents[sim_random(sim, ARRAY_LEN(written_percents))]);
}

static void count_links(struct disk *disk) {
    for (size_t i = 0; i < disk->inode_count; i++) {
        const struct entries *entries = &disk->inodes[i].entries[CACHED];
        for (size_t j = 0; j < entries->count; j++)
            disk->inodes[entries->items[j].inode].links++;
    }
}

void disk_lose_power(struct disk *disk, struct sim *sim) {
    unsigned kept_percent = (unsigned)sim_random(sim, 3) * 50;
    for (size_t i = 0; i < disk->unsynced_count; i++)
        if (sim_chance(sim, kept_percent))
            apply(disk, DURABLE, &disk->unsynced[i]);
    disk->unsynced_count = 0;
    for (size_t i = 0; i < disk->inode_count; i++) {
        struct inode *inode = &disk->inodes[i];
        interrupt_file(inode, sim);
        content_assign(&inode->content[CACHED], &inode->content[DURABLE]);
        assign_entries(&inode->entries[CACHED], &inode->entries[DURABLE]);
        inode->cut_to = UINT64_MAX;
        inode->lost_from = inode->lost_to = 0;
        inode->links = 0;
    }
    count_links(disk);
}
