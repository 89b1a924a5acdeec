/* What a log keeps in memory of its entries: where each term begins, and those that have a type. */
#include "store/commit.h"
#include "store/disk_log.h"

enum { OLD_MARKS_KEPT = 16 };

static size_t count_up_to(const struct disk_log *log, uint64_t index) {
    size_t low = 0, high = log->mark_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (log->marks[middle].index <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void remove_marks(struct disk_log *log, size_t from, size_t to) {
    if (from == to)
        return;
    for (size_t i = from; i < to; i++)
        slice_release(&log->marks[i].body);
    memmove(&log->marks[from], &log->marks[to], (log->mark_count - to) * sizeof *log->marks);
    log->mark_count -= to - from;
}

const struct disk_mark *disk_log_marks(const struct disk_log *log, size_t *count) {
    *count = log->mark_count;
    return log->marks;
}

uint64_t disk_log_term_at(const struct disk_log *log, uint64_t index) {
    size_t count = count_up_to(log, index);
    return count == 0 ? 0 : log->marks[count - 1].term;
}

bool disk_log_find_typed(const struct disk_log *log, uint64_t index, struct disk_entry *entry) {
    size_t count = count_up_to(log, index);
    const struct disk_mark *mark = count == 0 ? NULL : &log->marks[count - 1];
    if (mark == NULL || mark->index != index || mark->type == 0)
        return false;
    *entry = (struct disk_entry){{.index = index, .body = mark->body}, mark->term, mark->type};
    return true;
}

void disk_log_add_mark(struct disk_log *log, struct disk_mark mark) {
    size_t position = count_up_to(log, mark.index);
    mark.body = mark.type == 0 ? (struct slice){0} : slice_copy(mark.body.bytes);
    log->marks = array_reserve(log->marks, &log->mark_capacity, log->mark_count + 1, sizeof mark);
    memmove(&log->marks[position + 1], &log->marks[position],
            (log->mark_count++ - position) * sizeof mark);
    log->marks[position] = mark;
}

bool disk_log_mark(struct disk_log *log, const struct disk_entry *entry) {
    uint64_t index = entry->entry.index;
    if (entry->type == 0 && entry->term == disk_log_term_at(log, index))
        return false;
    disk_log_add_mark(log, (struct disk_mark){index, entry->term, entry->type, entry->entry.body});
    return true;
}

void disk_log_correct_marks(struct disk_log *log, const struct disk_entry *entry) {
    size_t from = count_up_to(log, entry->entry.index - 1);
    size_t to = count_up_to(log, entry->entry.index);
    while (from > 0 && log->marks[from - 1].term > entry->term)
        from--;
    while (to < log->mark_count && log->marks[to].term < entry->term)
        to++;
    remove_marks(log, from, to);
    if (disk_log_mark(log, entry) || from < to)
        commit_share(log, LOG_LAZY)->records_details = true;
}

void disk_log_drop_marks_from(struct disk_log *log, uint64_t index) {
    remove_marks(log, index == 0 ? 0 : count_up_to(log, index - 1), log->mark_count);
}

void disk_log_drop_old_marks(struct disk_log *log) {
    uint64_t oldest = log->first - 1;
    if (log->segment_count > 0)
        oldest = min_u64(oldest, log->segments[0]->first);
    size_t old = subtract_saturating(count_up_to(log, oldest), 1);
    /* The latest terms are kept for comparison with those of a replica that was away. */
    remove_marks(log, 0, subtract_saturating(old, OLD_MARKS_KEPT));
}
