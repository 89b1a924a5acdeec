/* A sole voter cannot borrow what is damaged. It has its machine save a snapshot while that still
 * knows the state. Before it takes on replicas it also lets go of what it has lost, so that it is
 * as sound as they will be; until then its damaged files stay as they are. */
#include "cluster/group_private.h"

/* A machine's snapshot need reach no further than its own entries. */
static uint64_t last_command(const struct disk_log *disk) {
    size_t count;
    const struct disk_mark *marks = disk_log_marks(disk, &count);
    uint64_t last = disk_log_last(disk);
    for (; count > 0 && marks[count - 1].index == last && marks[count - 1].type != ENTRY_COMMAND;
         count--)
        last--;
    return last;
}

static bool needs_new_snapshot(const struct disk_log *disk) {
    uint64_t covered = disk_log_label(disk).index;
    struct disk_stretch flaw;
    return disk_log_snapshot_is_flawed(disk) ||
           (disk_log_find_flaw(disk, covered + 1, &flaw) && covered < last_command(disk));
}

/* What cannot be read now may be readable later, and is not given up. */
static bool find_loss(const struct disk_log *disk, struct disk_stretch *flaw) {
    for (uint64_t next = 0; disk_log_find_flaw(disk, next, flaw); next = flaw->entries.last + 1)
        if (!flaw->is_unreadable)
            return flaw->entries.last <= disk_log_label(disk).index;
    return false;
}

bool write_off_is_pending(const struct group *group) {
    struct disk_stretch flaw;
    return group_is_sole_voter(group) && group->wanted.count > 1 &&
           (needs_new_snapshot(group->disk) || find_loss(group->disk, &flaw));
}

void write_off_run(struct group *group) {
    if (needs_new_snapshot(group->disk)) {
        if (group->snapshots[0] == NULL && !log_wants_snapshot(&group->log))
            log_ask_for_snapshot(&group->log);
        return;
    }
    for (struct disk_stretch flaw; group->wanted.count > 1 && find_loss(group->disk, &flaw);)
        if (!mend_run(group, flaw, LOSE_WITHOUT_ASKING))
            return;
    mend_discard(group);
}
