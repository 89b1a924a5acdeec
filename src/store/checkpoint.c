#include "store/checkpoint.h"

#include "base/cursor.h"
#include "os/file.h"
#include "store/commit.h"
#include "store/deferral.h"
#include "store/disk_job.h"
#include "store/ledger.h"
#include "store/room.h"

enum {
    /* A journal may grow to this many times its size while the other is not free yet. */
    MOST_OVERRUN = 8,
    /* While entries are deferred, a longer journal lets more of them be settled in time. */
    DEFERRAL_OVERRUN = 4,
    /* On a quiet node, a journal file beyond this fraction of its size is cut back. */
    USUAL_PER_QUIET_JOURNAL = 4,
    /* On a full disk the journal stays small, to leave most of the reserve to segments. */
    RESERVE_PER_FULL_JOURNAL = 16,
};

static void manifest_encode(struct buffer *out, const struct store *store,
                            struct journal_position next) {
    file_header_encode(buffer_extend(out, FILE_HEADER_BYTES), KIND_MANIFEST);
    write_u64(out, next.salt);
    write_u64(out, next.sequence);
    write_u8(out, (uint8_t)next.copy);
    write_u64(out, next.offset);
    size_t length_at = out->len;
    write_u64(out, 0);
    ledger_write_all(out, store);
    store_u64(out->data + length_at, out->len - length_at - 8);
    write_u32(out, checksum(0, buffer_bytes(out)));
}

enum manifest_finding manifest_decode(struct bytes file, struct manifest *manifest) {
    manifest->version = file_header_version(file, KIND_MANIFEST);
    if (manifest->version == 0 || manifest->version > FORMAT_VERSION)
        return manifest->version == 0 ? MANIFEST_DAMAGED : MANIFEST_NEWER;
    struct cursor c = cursor_over(bytes_skip(file, FILE_HEADER_BYTES));
    manifest->next.salt = read_u64(&c);
    manifest->next.sequence = read_u64(&c);
    manifest->next.copy = read_u8(&c);
    manifest->next.offset = read_u64(&c);
    manifest->ledger = read_bytes(&c, read_u64(&c));
    struct bytes covered = {file.data, file.len - c.rest.len};
    bool intact = read_u32(&c) == checksum(0, covered) && !c.failed && manifest->next.copy < 2;
    return intact ? MANIFEST_INTACT : MANIFEST_DAMAGED;
}

/* On a worker */

/* In place, so that it seldom needs space. The other copy is intact meanwhile. */
static bool write_manifest(struct store *store, unsigned copy, struct disk_failure *failure) {
    struct path path = path_of_copy(store->options.directory, KIND_MANIFEST, copy);
    struct bytes manifest = buffer_bytes(&store->checkpoint.manifest);
    struct file *file = NULL;
    int result = file_open(store->os, path.text, FILE_WRITE | FILE_CREATE, &file);
    if (result == 0)
        result = file_write(file, manifest, 0);
    if (result == 0)
        result = file_truncate(file, manifest.len);
    bool syncs = result == 0;
    if (syncs)
        result = file_sync(file);
    file_close(&file);
    if (result != 0)
        return disk_failure_set(failure, result, syncs, path);
    return sync_directory(store->os, path_in(store->options.directory, ""), failure);
}

static bool write_checkpoint(struct store *store, struct disk_failure *failure) {
    struct checkpoint *checkpoint = &store->checkpoint;
    struct journal *journal = &store->writer.journal;
    unsigned first = checkpoint->first_copy;
    bool ok = sync_plan_run(&checkpoint->plan, journal, store->writer.open_limit, failure) &&
              sync_directory(store->os, path_of_logs(store->options.directory), failure) &&
              write_manifest(store, first, failure) && write_manifest(store, !first, failure);
    if (ok && (checkpoint->shrinks_journal ||
               journal->sizes[checkpoint->idle_journal] >= MOST_OVERRUN * journal->usual_bytes))
        journal_shrink(journal, checkpoint->idle_journal);
    return ok;
}

/* On the loop */

static void finish_checkpoint(struct store *store) {
    buffer_free(&store->checkpoint.manifest);
    file_ids_free(&store->checkpoint.files);
    sync_plan_free(&store->checkpoint.plan);
    store->stats.checkpoints++;
    commit_poll(store);
}

void checkpoint_init(struct store *store) {
    disk_job_init(&store->checkpointing, store, JOB_DISK, write_checkpoint, finish_checkpoint);
}

void checkpoint_owes_sync(struct segment *segment) {
    if (!list_is_linked(&segment->in_journaled))
        list_push_back(&segment->log->store->journaled, &segment->in_journaled);
}

bool checkpoint_is_due(const struct store *store, uint64_t coming_bytes) {
    const struct journal *journal = &store->writer.journal;
    if (store->checkpoint.manifest.len > 0) /* the last one has not finished */
        return false;
    uint64_t limit = store->options.journal_bytes;
    uint64_t quiet_limit = max_u64(limit / USUAL_PER_QUIET_JOURNAL, journal_shrunk_bytes(journal));
    if (store->wants_small_journal && max_u64(journal->sizes[0], journal->sizes[1]) > quiet_limit)
        return true;
    if (store->has_deferred && room_is_ample(store))
        limit *= DEFERRAL_OVERRUN;
    if (store->stats.full)
        limit = min_u64(limit, store->options.reserve_bytes / RESERVE_PER_FULL_JOURNAL) +
                store->tail_bytes[ENTRY_DEFERRED];
    return coming_bytes > 0 && journal->next.offset + coming_bytes >= limit;
}

bool checkpoint_lags(const struct store *store) {
    /* Never on a full disk: a failed checkpoint may need the space that a commit would free. */
    return store->checkpointing.busy && !store->stats.full &&
           store->writer.journal.next.offset >= MOST_OVERRUN * store->options.journal_bytes;
}

void checkpoint_prepare(struct store *store, struct journal_position next) {
    struct checkpoint *checkpoint = &store->checkpoint;
    assert(!store->checkpointing.busy && checkpoint->manifest.len == 0);
    manifest_encode(&checkpoint->manifest, store, next);
    checkpoint->sequence = next.sequence;
    checkpoint->idle_journal = !next.copy;
    checkpoint->shrinks_journal = store->wants_small_journal;
    for (struct list_node *n; (n = list_pop_front(&store->journaled)) != NULL;)
        file_ids_add_with_twin(&checkpoint->files,
                               container_of(n, struct segment, in_journaled)->id);
    checkpoint->awaits_commit = deferral_carry_over(store);
}

void checkpoint_start(struct store *store) {
    assert(!store->checkpointing.busy && store->checkpoint.manifest.len > 0);
    sync_plan_take(&store->checkpoint.plan, &store->writer, &store->checkpoint.files);
    if (!store->checkpoint.awaits_commit)
        disk_job_start(&store->checkpointing);
}

void checkpoint_note_commit(struct store *store) {
    if (store->checkpoint.awaits_commit)
        disk_job_start(&store->checkpointing);
    store->checkpoint.awaits_commit = false;
}

bool checkpoint_run(struct store *store, struct disk_failure *failure) {
    assert(!store->checkpoint.awaits_commit);
    sync_plan_take(&store->checkpoint.plan, &store->writer, &store->checkpoint.files);
    if (!write_checkpoint(store, failure))
        return false;
    finish_checkpoint(store);
    return true;
}
