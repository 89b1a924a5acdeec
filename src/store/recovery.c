/* Opens a data directory: reads the newer intact manifest, replays the commits after it, and checks
 * the size of each file. Only the twinned log's segments are read, unless commits have been
 * lost. */
#include "os/file.h"
#include "store/checkpoint.h"
#include "store/commit.h"
#include "store/deferral.h"
#include "store/disposal.h"
#include "store/flaw.h"
#include "store/ledger.h"
#include "store/reserve.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

#include <errno.h>
#include <libgen.h>

struct recovery {
    struct store *store;
    struct error *err;
    const char *directory;
    struct file_ids files; /* all that lie in logs/ */
    struct journal_extent *extents;
    size_t extent_count, extent_capacity;
    struct id_map bodies; /* struct block, by number: those of the commit that is being read */
    bool is_new, is_older, is_newer, has_manifest, manifests_differ, commits_lost;
    bool journal_reported[2];
};

static bool check(struct recovery *r, int64_t result, const char *action, const char *path) {
    return result >= 0 || error_set(r->err, REPLY_PLAIN, "cannot %s %s: %s", action, path,
                                    file_error_text(result));
}

static bool refuse_as_newer(struct recovery *r, const char *path) {
    return error_set(r->err, REPLY_PLAIN,
                     "a record in %s was written by a newer release: start that release on this "
                     "node",
                     path);
}

static void note_file(void *context, const char *name) {
    struct recovery *r = context;
    struct file_id id;
    if (!file_id_parse(name, &id))
        return;
    file_ids_add(&r->files, id);
    r->store->next_file_number = max_u64(r->store->next_file_number, id.number + 1);
}

static bool list_files(struct recovery *r) {
    struct path logs = path_of_logs(r->directory);
    int result = directory_list(r->store->os, logs.text, note_file, r);
    if (result == -ENOENT)
        result = directory_create(r->store->os, logs.text);
    /* A killed process may have made files here that it never synced the names of. */
    return check(r, result, "use", logs.text) &&
           check(r, directory_sync(r->store->os, r->directory), "sync", r->directory);
}

/* Manifests */

struct manifest_copy {
    struct path path;
    struct buffer file;
    struct manifest manifest;
    bool intact;
};

static bool load_manifest(struct recovery *r, unsigned number, struct manifest_copy *copy) {
    struct os *os = r->store->os;
    struct file *file = NULL;
    copy->path = path_of_copy(r->directory, KIND_MANIFEST, number);
    int result = file_open(os, copy->path.text, FILE_WRITE, &file);
    if (result == 0)
        result = file_sync(file); /* a killed process may have left it unsynced */
    file_close(&file);
    if (result == 0)
        result = file_load(os, copy->path.text, SIZE_MAX, &copy->file);
    if (result != -ENOENT && !check(r, result, "read", copy->path.text))
        return false;

    enum manifest_finding finding = manifest_decode(buffer_bytes(&copy->file), &copy->manifest);
    copy->intact = finding == MANIFEST_INTACT;
    return finding != MANIFEST_NEWER ||
           error_set(r->err, REPLY_PLAIN,
                     "%s has format version %u, but this release reads only up to version %d: "
                     "start the newer release that wrote it",
                     copy->path.text, copy->manifest.version, FORMAT_VERSION);
}

/* The ledger is then rebuilt from what the journal still holds, and from the files themselves. */
static bool do_without_manifests(struct recovery *r, const struct manifest_copy copies[2]) {
    struct journal *journal = &r->store->writer.journal;
    for (unsigned i = 0; i < 2; i++)
        store_report_damage(r->store, copies[i].path.text,
                            "is missing or corrupt, as is its copy; every file is read instead");
    r->commits_lost = true;
    journal->next = journal_first_position(r->store->os);
    return check(r, journal_find_oldest(journal), "read the journal in", r->directory);
}

static bool apply_better_manifest(struct recovery *r, const struct manifest_copy copies[2]) {
    struct store *store = r->store;
    unsigned better =
        !copies[0].intact ||
        (copies[1].intact && copies[1].manifest.next.sequence > copies[0].manifest.next.sequence);
    const struct manifest_copy *used = &copies[better], *other = &copies[!better];
    r->is_new = !used->intact && r->files.count == 0 && !journal_was_used(&store->writer.journal);
    if (r->is_new)
        return true;
    r->has_manifest = used->intact;
    if (!r->has_manifest)
        return do_without_manifests(r, copies);
    enum ledger_result result = ledger_apply(store, used->manifest.ledger, &r->bodies);
    if (result == LEDGER_NEWER)
        return refuse_as_newer(r, used->path.text);
    if (result == LEDGER_MALFORMED)
        return error_set(r->err, REPLY_PLAIN,
                         "%s makes no sense: restore the data directory from a backup, or empty it",
                         used->path.text);
    if (!other->intact)
        logger_write(
            &store->loop->logger, LEVEL_WARNING,
            "%s is damaged, missing or half written; its copy is intact, so nothing is lost",
            other->path.text);
    r->manifests_differ = !bytes_equal(buffer_bytes(&used->file), buffer_bytes(&other->file));
    r->is_older = used->manifest.version < FORMAT_VERSION;
    store->checkpoint.first_copy = !better;
    store->checkpoint.sequence = used->manifest.next.sequence;
    store->writer.journal.next = used->manifest.next;
    return true;
}

static bool read_manifests(struct recovery *r) {
    struct manifest_copy copies[2] = {0};
    bool ok =
        load_manifest(r, 0, &copies[0]) && load_manifest(r, 1, &copies[1]) &&
        check(r, journal_open(&r->store->writer.journal), "open the journal in", r->directory) &&
        apply_better_manifest(r, copies);
    buffer_free(&copies[0].file);
    buffer_free(&copies[1].file);
    return ok;
}

static bool checkpoint_now(struct recovery *r) {
    struct store *store = r->store;
    struct disk_failure failure;
    checkpoint_prepare(store, store->writer.journal.next);
    return checkpoint_run(store, &failure) || check(r, failure.code, "write", failure.path.text);
}

static bool create_journal(struct recovery *r) {
    return check(r, journal_create(&r->store->writer.journal), "create the journal in",
                 r->directory);
}

static bool start_anew(struct recovery *r) {
    struct path copy = path_in(r->directory, "");
    const char *parent = dirname(copy.text);
    r->store->writer.journal.next = journal_first_position(r->store->os);
    int result = directory_sync(r->store->os, parent);
    /* If the parent is unreadable, this process did not just create the directory, so it needs no
     * sync. */
    return (result == -EACCES || check(r, result, "sync", parent)) && create_journal(r) &&
           checkpoint_now(r);
}

/* The journal */

static bool visit_ledger(void *context, struct bytes ledger) {
    struct recovery *r = context;
    enum ledger_result result = ledger_apply(r->store, ledger, &r->bodies);
    size_t position = 0;
    for (struct block *body; (body = id_map_next(&r->bodies, &position)) != NULL;)
        block_release(&body);
    id_map_free(&r->bodies);
    r->is_newer |= result == LEDGER_NEWER;
    return result == LEDGER_APPLIED;
}

static void visit_extent(void *context, struct journal_extent extent, struct bytes bytes) {
    struct recovery *r = context;
    if (extent.file_number == JOURNAL_BODY_FILE) {
        if (bytes.len > 0 && id_map_get(&r->bodies, extent.offset) == NULL)
            id_map_put(&r->bodies, extent.offset, slice_copy(bytes).block);
        return;
    }
    r->extents = array_reserve(r->extents, &r->extent_capacity, r->extent_count + 1, sizeof extent);
    r->extents[r->extent_count++] = extent;
}

static void visit_damage(void *context, unsigned copy, bool commits_lost) {
    struct recovery *r = context;
    if (r->is_newer)
        return;
    if (!r->journal_reported[copy] || (commits_lost && !r->commits_lost))
        store_report_damage(r->store, path_of_copy(r->directory, KIND_JOURNAL, copy).text,
                            commits_lost ? "is missing, cut short or corrupt; recent messages that "
                                           "are in no queue's file and on no other replica are lost"
                                         : "holds a corrupt copy of some entries");
    r->journal_reported[copy] = true;
    r->commits_lost |= commits_lost;
}

static int compare_extents(const void *a, const void *b) {
    const struct journal_extent *left = a, *right = b;
    if (left->file_number != right->file_number)
        return left->file_number < right->file_number ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* Copies a stretch of r->extents, all of one file. */
static bool replay_into(struct recovery *r, struct file_id id, size_t from, size_t to) {
    struct path path = path_of_file(r->directory, id);
    struct buffer bytes = {0};
    struct file *file = NULL;
    int64_t result = file_open(r->store->os, path.text, FILE_WRITE | FILE_CREATE, &file);
    for (; result >= 0 && from < to; from++) {
        const struct journal_extent *extent = &r->extents[from];
        unsynced_extents_add(&r->store->writer.unsynced,
                             (struct unsynced_extent){.file = id, .copy = *extent});
        uint8_t *room = buffer_reserve(&bytes, extent->len);
        result = file_read(r->store->writer.journal.files[extent->copy], room, extent->len,
                           extent->journal_offset);
        if (result >= 0)
            result = file_write(file, (struct bytes){room, result}, extent->offset);
    }
    file_close(&file);
    buffer_free(&bytes);
    return check(r, result, "replay the journal into", path.text);
}

/* The ledger is read to its end first, so that nothing is copied to files that were deleted. */
static bool replay_journal(struct recovery *r) {
    struct journal_visitor visitor = {visit_ledger, visit_extent, visit_damage, r};
    if (!check(r, journal_read(&r->store->writer.journal, &visitor), "read the journal in",
               r->directory))
        return false;
    if (r->is_newer)
        return refuse_as_newer(
            r, path_of_copy(r->directory, KIND_JOURNAL, r->store->writer.journal.next.copy).text);
    if (r->extent_count > 0)
        qsort(r->extents, r->extent_count, sizeof *r->extents, compare_extents);
    for (size_t from = 0, to = 0; from < r->extent_count; from = to) {
        uint64_t number = r->extents[from].file_number;
        while (to < r->extent_count && r->extents[to].file_number == number)
            to++;
        struct segment *segment = id_map_get(&r->store->segments, number);
        if (segment == NULL)
            continue;
        checkpoint_owes_sync(segment);
        if (!replay_into(r, segment->id, from, to) ||
            (file_has_twin(segment->id) && !replay_into(r, file_twin(segment->id), from, to)))
            return false;
    }
    return true;
}

static void position_logs(struct store *store) {
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;) {
        uint64_t filed =
            log->segment_count > 0 ? log->segments[log->segment_count - 1]->appended.last : 0;
        log->local.last = max_u64(max_u64(log->local.last, log->label.index),
                                  max_u64(filed, tail_last_index(log)));
        log->batched = log->stored = log->local.committed = log->local.last;
        log->filing = filed;
    }
}

static bool has_lost_entries(const struct store *store) {
    size_t position = 0;
    for (const struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;)
        for (const struct cached_entry *entry = tail_find_deferred(log, 0); entry != NULL;
             entry = tail_find_deferred(log, entry->value.entry.index + 1))
            if (entry->is_lost)
                return true;
    return false;
}

/* The manifests are written first: until then, the old journal is the only evidence of lost
 * commits. */
static bool replace_journal(struct recovery *r) {
    struct journal *journal = &r->store->writer.journal;
    struct disk_failure failure;
    position_logs(r->store);
    deferral_flush_all(r->store);
    if (!commit_write_segments(r->store, &failure))
        return check(r, failure.code, "write", failure.path.text);
    uint64_t sequence = journal->next.sequence;
    journal->next = journal_first_position(r->store->os);
    journal->next.sequence = sequence + 1;
    r->manifests_differ = false;
    return checkpoint_now(r) && create_journal(r);
}

/* Salvage takes marks from the segments, and writes nothing. */
static bool check_salvaged_marks(struct recovery *r) {
    size_t position = 0;
    for (const struct disk_log *log; (log = id_map_next(&r->store->logs, &position)) != NULL;)
        for (size_t i = 0; i < log->mark_count; i++)
            if (log->marks[i].type >= DISK_ENTRY_TYPES)
                return refuse_as_newer(r, path_of_logs(r->directory).text);
    return true;
}

static bool repair_journal(struct recovery *r) {
    struct journal *journal = &r->store->writer.journal;
    if (!r->commits_lost && has_lost_entries(r->store))
        visit_damage(r, r->journal_reported[1], true);
    if (r->commits_lost)
        return check(r, store_salvage(r->store, &r->files, r->has_manifest), "salvage the files in",
                     r->directory) &&
               check_salvaged_marks(r) && replace_journal(r);
    unsigned idle = !journal->next.copy;
    if (journal_is_whole(journal, idle))
        return true;
    logger_write(&r->store->loop->logger, LEVEL_WARNING,
                 "%s is missing or cut short; it was not in use, so nothing is lost",
                 path_of_copy(r->directory, KIND_JOURNAL, idle).text);
    return replace_journal(r);
}

/* The files */

static bool check_size(struct recovery *r, struct segment *segment) {
    struct path path = path_of_file(r->directory, segment->id);
    struct file_status status;
    int result = file_status(r->store->os, path.text, &status);
    if (result == -ENOENT)
        segment_report_damage(segment, "is missing");
    else if (!check(r, result, "use", path.text))
        return false;
    else if (status.size < segment->recorded.bytes)
        segment_report_damage(segment, "is cut short");
    return true;
}

static bool check_twins(struct recovery *r, struct segment *segment) {
    struct verdict verdict =
        file_verify(r->store->os, r->directory, segment->id, segment->recorded);
    if (verdict.failure == 0)
        segment_report_verdict(segment, &verdict);
    return check(r, verdict.failure, "use", path_of_file(r->directory, segment->id).text);
}

static bool check_files(struct recovery *r) {
    size_t position = 0;
    for (struct segment *s; (s = id_map_next(&r->store->segments, &position)) != NULL;)
        if (!(file_has_twin(s->id) ? check_twins(r, s) : check_size(r, s)))
            return false;
    return true;
}

/* Removes the files that the ledger does not list: spilled, staged, half made or half deleted. */
static void unlink_strays(struct recovery *r) {
    struct store *store = r->store;
    size_t count = 0;
    for (size_t i = 0; i < r->files.count; i++) {
        struct file_id id = r->files.items[i];
        if (segment_of_file(store, id) == NULL)
            r->files.items[count++] = id;
    }
    r->files.count = count;
    disposal_unlink(store, &r->files);
}

static bool resume(struct recovery *r) {
    struct store *store = r->store;
    position_logs(store);
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;) {
        log->filed = log->filing;
        if (log->id != STORE_TWINNED_LOG) {
            log->unchecked_last = log->filed;
            log->is_snapshot_unchecked = log->snapshot != NULL;
        }
    }
    unlink_strays(r);
    sharing_count_users(store);
    /* An earlier release must refuse the directory before it holds anything new. */
    if (r->is_older && !checkpoint_now(r))
        return false;
    if ((r->manifests_differ && !r->is_older) ||
        store->checkpoint.sequence != store->writer.journal.next.sequence) {
        checkpoint_prepare(store, store->writer.journal.next);
        checkpoint_start(store);
    }
    return true;
}

bool store_recover(struct store *store, struct error *err) {
    struct recovery r = {.store = store, .err = err, .directory = store->options.directory};
    bool ok = list_files(&r) && read_manifests(&r);
    if (ok) {
        reserve_remove(store); /* recovery may need the room */
        ok =
            r.is_new ? start_anew(&r) : replay_journal(&r) && repair_journal(&r) && check_files(&r);
    }
    ok = ok && resume(&r);
    file_ids_free(&r.files);
    free(r.extents);
    return ok;
}
