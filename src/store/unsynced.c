#include "store/unsynced.h"

#include "base/id_map.h"
#include "os/file.h"

#include <errno.h>

static uint64_t key_of(struct file_id id) {
    return id.number * 2 + id.is_twin;
}

void sync_plan_take(struct sync_plan *plan, struct writer *writer, const struct file_ids *files) {
    struct id_map wanted = {0}, open = {0};
    for (size_t i = 0; i < files->count; i++)
        id_map_put(&wanted, key_of(files->items[i]), plan);
    for (size_t i = 0; i < writer->open_limit; i++) {
        struct open_file *slot = &writer->open_files[i];
        if (slot->file == NULL || id_map_get(&wanted, key_of(slot->id)) == NULL)
            continue;
        plan->open_files[plan->open_count] = *slot;
        id_map_put(&open, key_of(slot->id), &plan->open_files[plan->open_count++]);
        *slot = (struct open_file){0};
    }
    for (size_t i = 0; i < writer->unsynced.count; i++) {
        const struct unsynced_extent *extent = &writer->unsynced.items[i];
        const struct open_file *slot = id_map_get(&open, key_of(extent->file));
        if (id_map_get(&wanted, key_of(extent->file)) != NULL &&
            (slot == NULL || slot->opening != extent->opening))
            unsynced_extents_add(&plan->rewrites, *extent);
    }
    /* A salvaged file needs its sync although the journal has nothing of it. */
    for (size_t i = 0; i < files->count; i++)
        if (id_map_get(&open, key_of(files->items[i])) == NULL)
            unsynced_extents_add(&plan->rewrites,
                                 (struct unsynced_extent){.file = files->items[i]});
    unsynced_extents_free(&writer->unsynced);
    id_map_free(&wanted);
    id_map_free(&open);
}

static void close_files(struct sync_plan *plan) {
    while (plan->open_count > 0)
        file_close(&plan->open_files[--plan->open_count].file);
}

/* With all writes under way before the first sync, the file system commits them together. */
static bool sync_and_close_files(struct sync_plan *plan, const struct journal *journal,
                                 struct disk_failure *failure) {
    for (size_t i = 0; i < plan->open_count; i++)
        file_start_writeback(plan->open_files[i].file);
    bool ok = true;
    for (size_t i = 0; ok && i < plan->open_count; i++) {
        const struct open_file *slot = &plan->open_files[i];
        int result = file_sync(slot->file);
        ok = result == 0 ||
             disk_failure_set(failure, result, true, path_of_file(journal->directory, slot->id));
    }
    close_files(plan);
    return ok;
}

static int compare_extents(const void *a, const void *b) {
    const struct unsynced_extent *left = a, *right = b;
    if (key_of(left->file) != key_of(right->file))
        return key_of(left->file) < key_of(right->file) ? -1 : 1;
    return (left->copy.offset > right->copy.offset) - (left->copy.offset < right->copy.offset);
}

/* A copy that cannot be read, or has been damaged since, must not replace the original. */
static int rewrite(struct file *file, const struct journal *journal,
                   const struct journal_extent *copy, struct buffer *scratch) {
    struct bytes bytes = {buffer_reserve(scratch, copy->len), copy->len};
    ssize_t got =
        file_read(journal->files[copy->copy], scratch->data, copy->len, copy->journal_offset);
    bool is_intact = got == (ssize_t)copy->len && checksum(0, bytes) == copy->checksum;
    return is_intact ? file_write(file, bytes, copy->offset) : 0;
}

/* Takes the extents of one file, from *position on, and leaves the file open. */
static bool rewrite_file(struct sync_plan *plan, const struct journal *journal, size_t *position,
                         struct disk_failure *failure) {
    const struct unsynced_extent *extents = plan->rewrites.items;
    struct file_id id = extents[*position].file;
    struct path path = path_of_file(journal->directory, id);
    struct buffer scratch = {0};
    struct file *file = NULL;
    int result = file_open(journal->os, path.text, FILE_WRITE, &file);
    if (result == 0)
        plan->open_files[plan->open_count++] = (struct open_file){.file = file, .id = id};
    for (; *position < plan->rewrites.count && key_of(extents[*position].file) == key_of(id);
         ++*position)
        if (result == 0 && extents[*position].copy.len > 0)
            result = rewrite(file, journal, &extents[*position].copy, &scratch);
    buffer_free(&scratch);
    /* If it is missing, a later commit has deleted it. */
    return result == 0 || result == -ENOENT || disk_failure_set(failure, result, false, path);
}

bool sync_plan_run(struct sync_plan *plan, const struct journal *journal, size_t most_open,
                   struct disk_failure *failure) {
    struct unsynced_extents *rewrites = &plan->rewrites;
    if (rewrites->count > 0)
        qsort(rewrites->items, rewrites->count, sizeof *rewrites->items, compare_extents);
    bool ok = sync_and_close_files(plan, journal, failure);
    for (size_t position = 0; ok && position < rewrites->count;) {
        ok = rewrite_file(plan, journal, &position, failure);
        if (ok && (plan->open_count == most_open || position == rewrites->count))
            ok = sync_and_close_files(plan, journal, failure);
    }
    close_files(plan);
    return ok;
}

void sync_plan_free(struct sync_plan *plan) {
    close_files(plan);
    unsynced_extents_free(&plan->rewrites);
}
