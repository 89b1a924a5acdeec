#include "store/flaw.h"

#include "os/file.h"
#include "store/commit.h"
#include "store/reader.h"
#include "store/segment.h"

#include <errno.h>

static void note_flaw(struct segment *segment, bool *kind) {
    segment->log->flaw_count += !segment_is_flawed(segment);
    *kind = true;
    segment->closed = true; /* so that the range to repair does not grow */
    log_ask_for_snapshot(&segment->log->local);
}

void segment_report_damage(struct segment *segment, const char *finding) {
    struct store *store = segment->log->store;
    if (segment->damaged)
        return;
    store_report_damage(store, path_of_file(store->options.directory, segment->id).text, finding);
    note_flaw(segment, &segment->damaged);
}

void shared_file_report_damage(struct store *store, uint64_t number) {
    struct file_id id = {SHARED_LOG, number, KIND_SEGMENT, false};
    struct segment *file = segment_of_file(store, id);
    if (file != NULL)
        segment_report_damage(file, "holds records that are corrupt or missing");
    else
        store_report_damage(store, path_of_file(store->options.directory, id).text, "is missing");
}

bool segment_report_failed_read(struct segment *segment, int failure) {
    struct store *store = segment->log->store;
    logger_write(&store->loop->logger, LEVEL_ERROR, "cannot read %s, and will try again: %s",
                 path_of_file(store->options.directory, segment->id).text,
                 file_error_text(failure));
    bool is_passing = failure == -EMFILE || failure == -ENFILE || failure == -ENOMEM;
    if (!is_passing && !segment->unreadable)
        note_flaw(segment, &segment->unreadable);
    return !is_passing;
}

void segment_report_verdict(struct segment *segment, const struct verdict *verdict) {
    struct store *store = segment->log->store;
    if (verdict->mended.number != 0)
        logger_write(&store->loop->logger, LEVEL_WARNING,
                     "%s was damaged or missing, and has been made again from its twin, so nothing "
                     "is lost",
                     path_of_file(store->options.directory, verdict->mended).text);
    if (!verdict->is_intact)
        segment_report_damage(segment, "holds records that are corrupt or missing");
}

struct segment *segment_create_missing(struct disk_log *log, struct log_range entries) {
    struct file_id id = {log->id, log->store->next_file_number, KIND_SEGMENT, false};
    return segment_restore(log, id, entries.first,
                           (struct file_end){FILE_HEADER_BYTES, entries.last});
}

bool disk_log_is_flawed(const struct disk_log *log) {
    return log->flaw_count > 0;
}

bool disk_log_snapshot_is_flawed(const struct disk_log *log) {
    return log->snapshot != NULL && segment_is_flawed(log->snapshot);
}

static struct disk_stretch stretch_of(const struct segment *segment) {
    return (struct disk_stretch){segment->id.number, {segment->first, segment->appended.last}};
}

bool disk_log_find_flaw(const struct disk_log *log, uint64_t index, struct disk_stretch *stretch) {
    for (size_t i = segment_position(log, index); log->flaw_count > 0 && i < log->segment_count;
         i++) {
        if (segment_is_flawed(log->segments[i])) {
            *stretch = stretch_of(log->segments[i]);
            return true;
        }
    }
    return false;
}

bool disk_log_find_stretch(const struct disk_log *log, uint64_t index,
                           struct disk_stretch *stretch) {
    size_t position = segment_position(log, index);
    const struct segment *segment = position < log->segment_count ? log->segments[position] : NULL;
    struct log_range gap = {index, segment != NULL ? segment->first - 1 : log->local.last};
    if (log->has_forgotten && gap.first <= gap.last)
        *stretch = (struct disk_stretch){.entries = gap};
    else if (segment != NULL)
        *stretch = stretch_of(segment);
    else
        return false;
    return true;
}

enum log_read_result disk_log_try_read(struct disk_log *log, uint64_t index,
                                       struct disk_entry *entry) {
    enum log_read_result result = disk_log_read(log, index, entry);
    const struct segment *failing = result == LOG_LOADING ? reader_abandon(log, index) : NULL;
    if (failing == NULL)
        return result;
    entry->entry.index = failing->readable.last;
    return LOG_DAMAGED;
}

void disk_log_note_loss(struct disk_log *log, struct disk_log *staged, struct log_range entries) {
    assert(staged->role == ROLE_STAGED && entries.first > staged->local.last);
    if (entries.last <= log->label.index) {
        log->first = max_u64(log->first, entries.last + 1);
        commit_share(log, LOG_LAZY)->records_log = true;
        return;
    }
    struct segment *segment = segment_create_missing(staged, entries);
    segment->recorded = (struct file_end){0};
    note_flaw(segment, &segment->damaged);
}

void disk_log_mend(struct disk_log *log, struct disk_stretch stretch, struct disk_log **staged) {
    assert((*staged)->stored == (*staged)->local.last &&
           (*staged)->local.last <= stretch.entries.last);
    if (stretch.file != 0)
        segment_remove(id_map_get(&log->store->segments, stretch.file));
    segments_adopt(log, *staged);
    disk_log_discard(staged);
    log_notify(&log->local);
}
