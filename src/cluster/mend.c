/* A flawed segment is made anew in a staged log, from its own intact entries and borrowed ones, and
 * then replaced in one commit. The replicas are asked in turn, so it is enough that each entry is
 * intact on one of them. */
#include "cluster/group_private.h"

#include "base/numbers.h"

#include <inttypes.h>

enum { ANSWER_MS = 250, ANSWER_DOUBLINGS = 6 };

void mend_discard(struct group *group) {
    struct mend *mend = group->mend;
    if (mend == NULL)
        return;
    disk_log_discard(&mend->staged);
    timer_stop(group->log.loop, &mend->timer);
    free(mend);
    group->mend = NULL;
}

/* The lender is silent, or all have been asked and it is time to ask again. */
static void time_out(struct timer *timer) {
    struct mend *mend = container_of(timer, struct mend, timer);
    if (mend->lender == 0)
        mend->asked = (struct members){0};
    mend->lender = 0;
    mend->timeouts++;
    group_wake(mend->group);
}

static void wait_a_while(struct mend *mend) {
    timer_start(mend->group->log.loop, &mend->timer,
                (uint64_t)ANSWER_MS << min_u64(mend->timeouts, ANSWER_DOUBLINGS));
}

static bool is_same(struct disk_flaw a, struct disk_flaw b) {
    return a.file == b.file && a.entries.last == b.entries.last &&
           a.is_unreadable == b.is_unreadable;
}

/* Meanwhile the segment may have been cut back or deleted. */
static struct mend *mend_of_first_flaw(struct group *group) {
    struct disk_flaw flaw = disk_log_first_flaw(group->disk);
    if (group->mend != NULL && is_same(group->mend->flaw, flaw))
        return group->mend;
    mend_discard(group);
    struct mend *mend = group->mend = memory_alloc(sizeof *mend);
    *mend = (struct mend){.group = group,
                          .flaw = flaw,
                          .staged = disk_log_stage(group->disk),
                          .next = flaw.entries.first,
                          .gap_last = flaw.is_unreadable ? flaw.entries.last : 0,
                          .timer.run = time_out};
    disk_log_watch(mend->staged, &group->task);
    return mend;
}

static void take(struct mend *mend, const struct disk_entry *entry) {
    disk_log_append(mend->staged, entry, LOG_SYNC);
    mend->next = entry->entry.index + 1;
    mend->asked = mend->refused = (struct members){0};
    mend->timeouts = 0;
}

static void take_own_entries(struct mend *mend) {
    uint64_t last = mend->flaw.entries.last;
    while (mend->next <= last && mend->next > mend->gap_last) {
        struct disk_entry entry = {0};
        enum log_read_result result = disk_log_read(mend->group->disk, mend->next, &entry);
        if (result == LOG_LOADING)
            return;
        if (result == LOG_DAMAGED)
            mend->gap_last = min_u64(entry.entry.index, last);
        else if (result == LOG_FOUND && entry.entry.index <= last)
            take(mend, &entry);
        else
            mend->next = last + 1;
        slice_release(&entry.entry.body);
    }
}

static uint32_t next_lender(const struct mend *mend) {
    const struct group *group = mend->group;
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = membership_list(&group->membership, nodes); i < count; i++) {
        if (nodes[i] != group->self && peers_is_up(group->groups->peers, nodes[i]) &&
            !members_has(&mend->asked, nodes[i]))
            return nodes[i];
    }
    /* A leader may have come with a membership that this replica has yet to learn of. */
    return group->leader != group->self && !members_has(&mend->asked, group->leader) ? group->leader
                                                                                     : 0;
}

static void borrow(struct mend *mend) {
    struct group *group = mend->group;
    mend->lender = next_lender(mend);
    if (mend->lender != 0 && members_add(&mend->asked, mend->lender))
        groups_send(
            group, mend->lender,
            (struct note){.type = NOTE_BORROW, .index = mend->next, .last = mend->gap_last});
    if (mend->lender != 0 || !timer_is_running(&mend->timer))
        wait_a_while(mend);
}

static void complain_if_stranded(struct mend *mend) {
    struct group *group = mend->group;
    if (mend->has_complained || mend->flaw.is_snapshot || !repair_is_stranded(group))
        return;
    mend->has_complained = true;
    logger_write(&group->log.loop->logger, LEVEL_ERROR,
                 "no replica of log %" PRIu64 " has entry %" PRIu64
                 " intact; if its queue stays without a leader, see 'coneyctl help salvage_queue'",
                 group->id, mend->next);
}

static bool is_stored(const struct mend *mend) {
    return disk_log_stored(mend->staged) == disk_log_last(mend->staged);
}

void mend_run(struct group *group) {
    while (disk_log_is_flawed(group->disk)) {
        struct mend *mend = mend_of_first_flaw(group);
        if (mend->flaw.is_snapshot || mend->lender != 0 || !is_stored(mend))
            return;
        take_own_entries(mend);
        if (mend->next <= mend->gap_last) {
            borrow(mend);
            complain_if_stranded(mend);
        }
        if (mend->next <= mend->flaw.entries.last || !is_stored(mend))
            return;
        disk_log_mend(group->disk, mend->flaw, &mend->staged);
        mend_discard(group);
    }
}

/* An index and a term name one entry. The terms of those that only a snapshot keeps are no longer
 * known, but those are committed, as is whatever the snapshot's own leader wrote before it. */
static bool is_ours(const struct disk_log *disk, const struct note *loan) {
    if (loan->index >= disk_log_first(disk))
        return loan->entry_term == disk_log_term_at(disk, loan->index);
    return loan->index <= loan->commit || loan->entry_term == disk_log_label(disk).term;
}

void mend_receive(struct group *group, uint32_t from, const struct note *note) {
    struct mend *mend = group->mend;
    if (mend == NULL)
        return;
    bool is_wanted = note->index == mend->next && mend->next <= mend->gap_last;
    if (note->type == NOTE_LOAN) {
        struct disk_entry entry = note_entry(note, note->index);
        if (is_wanted && is_ours(group->disk, note))
            take(mend, &entry);
        return;
    }
    if (is_wanted)
        members_add(&mend->refused, from);
    if (from == mend->lender) {
        mend->lender = 0;
        timer_stop(group->log.loop, &mend->timer);
    }
}

bool mend_is_refused_by(const struct group *group, uint32_t node) {
    const struct mend *mend = group->mend;
    /* Each replica takes its snapshots at other entries, so none can lend one. */
    return mend != NULL && (mend->flaw.is_snapshot || members_has(&mend->refused, node));
}
