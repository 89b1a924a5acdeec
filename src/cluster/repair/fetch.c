/* Any replica lends entries to one that is mending a segment. The borrower judges them. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum { LOAN_BYTES = 128 * 1024, ENTRY_OVERHEAD_BYTES = 64 }; /* the borrower then asks again */

struct loan {
    uint32_t node;
    struct log_range asked;
    uint64_t next, bytes;
};

static struct loan *loan_at(const struct group *group, size_t position) {
    return ring_at(&group->loans, position, sizeof(struct loan));
}

void loan_ask(struct group *group, uint32_t from, const struct note *note) {
    size_t position = 0;
    while (position < group->loans.count && loan_at(group, position)->node != from)
        position++;
    if (position == group->loans.count)
        ring_push(&group->loans, sizeof(struct loan));
    *loan_at(group, position) = (struct loan){from, {note->index, note->last}, note->index, 0};
}

static uint64_t known_commit(const struct group *group) {
    return disk_log_has_forgotten(group->disk)
               ? 0
               : max_u64(group->log.committed, disk_log_label(group->disk).index);
}

static void lend(struct group *group, struct loan *loan, const struct disk_entry *entry) {
    struct note note = {.type = NOTE_LOAN,
                        .term = group->raft.current_term,
                        .index = loan->next++,
                        .index_term = disk_log_term_at(group->disk, disk_log_last(group->disk)),
                        .commit = known_commit(group)};
    note_set_entry(&note, entry);
    groups_send(group, loan->node, note);
    loan->bytes += entry->entry.body.bytes.len + ENTRY_OVERHEAD_BYTES;
}

/* False while it waits for a read. */
static bool serve(struct group *group, struct loan *loan) {
    uint64_t lacking_last = 0;
    while (lacking_last == 0 && loan->next <= loan->asked.last && loan->bytes < LOAN_BYTES) {
        struct disk_entry entry = {0};
        enum log_read_result result = disk_log_try_read(group->disk, loan->next, &entry);
        if (result == LOG_LOADING)
            return false;
        if (result == LOG_END)
            lacking_last = loan->asked.last;
        else if (result == LOG_DAMAGED)
            lacking_last = entry.entry.index;
        else if (entry.entry.index > loan->next)
            lacking_last = entry.entry.index - 1;
        else
            lend(group, loan, &entry);
        slice_release(&entry.entry.body);
    }
    groups_send(group, loan->node,
                (struct note){.type = NOTE_LOAN_END,
                              .index = loan->asked.first,
                              .last = loan->bytes > 0 ? loan->next - 1 : lacking_last});
    return true;
}

void loans_run(struct group *group) {
    size_t waiting = 0;
    for (size_t i = 0; i < group->loans.count; i++) {
        if (!serve(group, loan_at(group, i)))
            *loan_at(group, waiting++) = *loan_at(group, i);
    }
    group->loans.count = waiting;
}
