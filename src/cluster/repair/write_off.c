/* A sole voter cannot fetch damaged entries. It asks its machine for a snapshot while the state is
 * still in memory. Before the group grows it also drops the lost entries, so that new replicas do
 * not wait for them. */
#include "cluster/raft/group_private.h"

enum { BETWEEN_SNAPSHOTS_MS = 250 };

/* True if the snapshot covers every machine entry up to `index`. Raft's own entries do not
 * count. */
static bool is_covered(const struct disk_log *disk, uint64_t index) {
    struct disk_entry entry;
    while (disk_log_find_typed(disk, index, &entry))
        index--;
    return index <= disk_log_label(disk).index;
}

static bool needs_new_snapshot(const struct disk_log *disk) {
    struct disk_stretch flaw;
    for (uint64_t next = disk_log_label(disk).index + 1; disk_log_find_flaw(disk, next, &flaw);
         next = flaw.entries.last + 1)
        if (!is_covered(disk, flaw.entries.last))
            return true;
    return disk_log_snapshot_is_flawed(disk);
}

bool write_off_is_pending(const struct group *group) {
    return group_is_sole_voter(group) && group->wanted.count > 1 && disk_log_is_flawed(group->disk);
}

static void time_out(struct timer *timer) {
    group_wake(container_of(timer, struct group, write_off_timer));
}

void write_off_init(struct group *group) {
    group->write_off_timer.run = time_out;
}

/* Rate-limited: while it waits for a sync, the machine may answer at once with too old a
 * snapshot. */
static void ask_for_snapshot(struct group *group) {
    if (group->snapshots[0] != NULL || timer_is_running(&group->write_off_timer))
        return;
    timer_start(group->log.loop, &group->write_off_timer, BETWEEN_SNAPSHOTS_MS);
    log_ask_for_snapshot(&group->log);
}

void write_off_run(struct group *group) {
    if (needs_new_snapshot(group->disk)) {
        ask_for_snapshot(group);
        return;
    }
    for (struct disk_stretch flaw;
         group->wanted.count > 1 && disk_log_find_flaw(group->disk, 0, &flaw);)
        if (!mend_run(group, flaw, LOSE_WHAT_IS_COVERED))
            return;
    mend_discard(group);
}
