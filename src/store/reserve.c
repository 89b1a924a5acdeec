#include "store/reserve.h"

#include "os/file.h"

#include <stdio.h>

enum { MOST_FILES = 64, INODES_PER_FILE = 8 };

/* File 0 holds the space. The others are empty, and hold an inode each. */
static struct path path_of(const struct store *store, unsigned number) {
    char name[32] = "reserve";
    if (number > 0)
        snprintf(name, sizeof name, "reserve-%u", number);
    return path_in(store->options.directory, name);
}

uint64_t reserve_file_count(const struct store *store) {
    return min_u64(max_u64(store->room.space.total_files / INODES_PER_FILE, 1), MOST_FILES);
}

void reserve_remove(struct store *store) {
    struct file_status status;
    for (unsigned i = 0; i < MOST_FILES; i++)
        if (file_status(store->os, path_of(store, i).text, &status) == 0)
            (void)file_remove(store->os, path_of(store, i).text);
}

bool reserve_take(struct store *store) {
    int result = 0;
    for (unsigned i = 0; result == 0 && i < reserve_file_count(store); i++) {
        struct file *file = NULL;
        result = file_open(store->os, path_of(store, i).text, FILE_WRITE | FILE_CREATE, &file);
        if (result == 0 && i == 0)
            result = file_allocate(file, 0, store->options.reserve_bytes);
        file_close(&file);
    }
    if (result != 0)
        reserve_remove(store);
    return result == 0;
}
