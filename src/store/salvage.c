/* When the journal has lost commits, the files hold more than the ledger says. Those entries are
 * recovered, though they may be uncommitted or incomplete. So every log is marked as having
 * forgotten, and a replica repairs itself from its peers. */
#include "os/file.h"
#include "store/checkpoint.h"
#include "store/commit.h"
#include "store/flaw.h"
#include "store/scanner.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

static struct segment *take_in(struct store *store, struct file_id id, uint64_t first,
                               struct file_end end) {
    struct disk_log *log = store_require_log(store, id.log);
    log->recorded = true;
    struct segment *segment = segment_restore(log, id, first, end);
    checkpoint_owes_sync(segment);
    return segment;
}

static bool is_plausible(uint64_t index) {
    return index < UINT64_MAX / 4;
}

static void salvage_snapshot(struct store *store, struct file_id id, struct scanner *scanner) {
    struct scanned_record found;
    if (!scanner_next(scanner, &found) || !scanner_read_body(scanner, &found))
        return;
    struct disk_log *log = store_require_log(store, id.log);
    struct slice *body = &found.record.entry.entry.body;
    struct disk_label label;
    struct bytes state;
    if (snapshot_decode(body->bytes, &label, &state) && is_plausible(label.index) &&
        (log->snapshot == NULL ? label.index >= log->label.index
                               : log->snapshot->id.number < id.number)) {
        take_in(store, id, SNAPSHOT_RECORD_INDEX,
                (struct file_end){scanner->offset, SNAPSHOT_RECORD_INDEX});
        disk_log_set_label(log, label);
    }
    slice_release(body);
}

static void note_entry(struct disk_log *log, const struct disk_entry *entry) {
    if (log->mark_count == 0 || log->marks[log->mark_count - 1].index < entry->entry.index)
        disk_log_mark(log, entry);
    if (entry->term > log->vote.term)
        log->vote = (struct disk_vote){.term = entry->term};
}

static bool is_on_disk(const struct segment *segment) {
    const struct store *store = segment->log->store;
    struct file_status status;
    return file_status(store->os, path_of_file(store->options.directory, segment->id).text,
                       &status) == 0;
}

/* A file that repeats entries of an older file is an unfinished repair or copy. Trims the older
 * file to the entries after `repeat`. False if the newer file cannot be used. */
static bool make_room_for_repeat(struct disk_log *log, struct log_range repeat) {
    for (size_t i = segment_position(log, repeat.first); i < log->segment_count; i++) {
        struct segment *older = log->segments[i];
        if (older->first > repeat.last || older->recorded.last <= repeat.last ||
            !is_on_disk(older)) /* the newer file is a finished rewrite */
            continue;
        if (older->first < repeat.first)
            return false;
        older->first = repeat.last + 1;
    }
    return true;
}

static void salvage_segment(struct store *store, struct file_id id, struct scanner *scanner) {
    struct segment *known = id_map_get(&store->segments, id.number);
    uint64_t first = known != NULL ? known->first : 0;
    struct file_end end = known != NULL ? known->recorded : (struct file_end){0};
    struct file_ids shared = {0};
    bool grew = false, agrees = known == NULL;
    for (struct scanned_record found; scanner_next(scanner, &found);) {
        struct disk_entry *entry = &found.record.entry;
        if (!is_plausible(entry->entry.index) || !scanner_read_body(scanner, &found))
            continue;
        struct disk_log *log = store_require_log(store, id.log);
        agrees &= entry->term != 0 && entry->term == disk_log_term_at(log, entry->entry.index);
        note_entry(log, entry);
        slice_release(&entry->entry.body);
        if (found.shared_file != 0)
            file_ids_add(&shared, (struct file_id){.number = found.shared_file});
        if (entry->entry.index <= end.last)
            continue;
        first = first != 0 ? first : entry->entry.index;
        end = (struct file_end){scanner->offset, entry->entry.index};
        grew = true;
    }
    if (grew && (!agrees || make_room_for_repeat(store_require_log(store, id.log),
                                                 (struct log_range){first, end.last})))
        known = take_in(store, id, first, end);
    for (size_t i = 0; known != NULL && i < shared.count; i++)
        sharing_add_file(known, shared.items[i].number);
    file_ids_free(&shared);
}

/* Where two segments hold the same index, a truncation was lost: the younger file is right. */
static void resolve_overlaps(struct disk_log *log) {
    for (size_t i = 1; i < log->segment_count;) {
        struct segment *lower = log->segments[i - 1], *higher = log->segments[i];
        if (lower->recorded.last < higher->first) {
            i++;
        } else if (lower->id.number > higher->id.number) {
            segment_forget(higher);
        } else if (lower->first == higher->first) {
            segment_forget(lower);
        } else {
            segment_restore(log, lower->id, lower->first,
                            (struct file_end){lower->recorded.bytes, higher->first - 1});
        }
    }
}

/* Hands the deferred entries that no segment holds to the open commit. Where some are missing, a
 * reader must find damage. */
static void file_deferred_entries(struct disk_log *log) {
    uint64_t last =
        log->segment_count > 0 ? log->segments[log->segment_count - 1]->recorded.last : 0;
    for (const struct cached_entry *cached = tail_find_deferred(log, last + 1); cached != NULL;
         cached = tail_find_deferred(log, cached->value.entry.index + 1)) {
        uint64_t next = max_u64(last, log->label.index) + 1;
        if (cached->value.entry.index > next || cached->is_lost) {
            last = cached->value.entry.index - !cached->is_lost;
            segment_create_missing(log, (struct log_range){min_u64(next, last), last});
        }
        if (!cached->is_lost) {
            note_entry(log, &cached->value);
            commit_add_entry(log, &cached->value, LOG_LAZY);
        }
        last = cached->value.entry.index;
    }
    tail_truncate(log, 0);
}

/* The lost commits may have deleted segments that the snapshot covers, and the marks with them. */
static void start_from_snapshot(struct disk_log *log) {
    struct disk_label label = log->label;
    log->first = max_u64(log->first, label.index + 1);
    if (disk_log_term_at(log, label.index) == label.term)
        return;
    struct disk_mark *marks = log->marks;
    size_t count = log->mark_count;
    log->marks = NULL;
    log->mark_count = log->mark_capacity = 0;
    disk_log_add_mark(log, (struct disk_mark){.index = label.index, .term = label.term});
    for (size_t i = 0; i < count; i++) {
        if (marks[i].index > label.index)
            disk_log_add_mark(log, marks[i]);
        slice_release(&marks[i].body);
    }
    free(marks);
}

/* A replica has every entry after its snapshot, so a reader must not step over a gap there. */
static void account_for_gaps(struct disk_log *log) {
    uint64_t next = log->first;
    for (size_t i = 0; i < log->segment_count; i++) {
        if (log->segments[i]->first > next)
            segment_create_missing(log, (struct log_range){next, log->segments[i]->first - 1});
        next = max_u64(next, log->segments[i]->appended.last + 1);
    }
    if (next <= log->local.last)
        segment_create_missing(log, (struct log_range){next, log->local.last});
}

static int compare_numbers(const void *a, const void *b) {
    const struct file_id *left = a, *right = b;
    return (left->number > right->number) - (left->number < right->number);
}

int store_salvage(struct store *store, const struct file_ids *files, bool has_manifest) {
    if (files->count > 0)
        qsort(files->items, files->count, sizeof *files->items, compare_numbers);
    for (size_t i = 0; i < files->count; i++) {
        struct file_id id = files->items[i];
        id.is_twin = false; /* what either of two twins holds counts for both */
        const struct segment *known = id_map_get(&store->segments, id.number);
        if (known != segment_of_file(store, id))
            continue;
        struct scanner scanner;
        scanner_open(&scanner, store->os, store->options.directory, files->items[i],
                     known != NULL && has_manifest ? known->recorded.bytes : 0, UINT64_MAX);
        if (id.kind == KIND_SNAPSHOT)
            salvage_snapshot(store, id, &scanner);
        else
            salvage_segment(store, id, &scanner);
        scanner_close(&scanner);
        if (scanner.failure != 0)
            return scanner.failure;
    }
    store_require_log(store, SHARED_LOG); /* so that the map does not change below */
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;) {
        if (log->id == SHARED_LOG) /* its records are found by their place, not their index */
            continue;
        resolve_overlaps(log);
        file_deferred_entries(log);
        start_from_snapshot(log);
        if (log->vote.term > 0)
            account_for_gaps(log);
        log->has_forgotten = true;
        log->commit = 0; /* its marks may be wrong now */
    }
    return 0;
}
