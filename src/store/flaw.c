#include "store/flaw.h"

#include "os/file.h"
#include "store/segment.h"

#include <errno.h>

static void note_flaw(struct segment *segment, bool *kind) {
    segment->log->flaw_count += !segment_is_flawed(segment);
    *kind = true;
    segment->closed = true; /* so that what has to be replaced stays the same */
    log_notify(&segment->log->face);
}

void segment_report_damage(struct segment *segment, const char *finding) {
    struct store *store = segment->log->store;
    if (segment->damaged)
        return;
    store_report_damage(store, path_of_file(store->options.directory, segment->id).text, finding);
    note_flaw(segment, &segment->damaged);
}

void segment_report_failed_read(struct segment *segment, int failure) {
    struct store *store = segment->log->store;
    logger_write(&store->loop->logger, LEVEL_ERROR, "cannot read %s, and will try again: %s",
                 path_of_file(store->options.directory, segment->id).text,
                 file_error_text(failure));
    bool is_passing = failure == -EMFILE || failure == -ENFILE || failure == -ENOMEM;
    if (!is_passing && !segment->unreadable)
        note_flaw(segment, &segment->unreadable);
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
    return segment_restore(log, id, entries.first, (struct reach){FILE_HEADER_BYTES, entries.last});
}

bool disk_log_is_flawed(const struct disk_log *log) {
    return log->flaw_count > 0;
}

bool disk_log_snapshot_is_flawed(const struct disk_log *log) {
    return log->snapshot != NULL && segment_is_flawed(log->snapshot);
}

bool disk_log_find_flaw(const struct disk_log *log, uint64_t index, struct disk_flaw *flaw) {
    for (size_t i = segment_position(log, index); i < log->segment_count; i++) {
        const struct segment *segment = log->segments[i];
        if (segment_is_flawed(segment)) {
            *flaw = (struct disk_flaw){
                segment->id.number, {segment->first, segment->appended.last}, segment->unreadable};
            return true;
        }
    }
    return false;
}

void disk_log_append_loss(struct disk_log *staged, struct log_range entries) {
    assert(staged->role == ROLE_STAGED && entries.first > staged->face.last);
    struct segment *segment = segment_create_missing(staged, entries);
    segment->recorded = (struct reach){0};
    note_flaw(segment, &segment->damaged);
}

void disk_log_mend(struct disk_log *log, struct disk_flaw flaw, struct disk_log **staged) {
    assert((*staged)->stored == (*staged)->face.last && (*staged)->face.last <= flaw.entries.last);
    segment_replace(id_map_get(&log->store->segments, flaw.file), *staged);
    disk_log_discard(staged);
    log_notify(&log->face);
}
