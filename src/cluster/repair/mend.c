/* Rebuilds a stretch of a log in a staged log, from its own intact entries and fetched ones, and
 * replaces it in one commit. The replicas are asked in turn, so each entry need be intact on only
 * one of them. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum { ANSWER_MS = 250, ANSWER_DOUBLINGS = 6, BETWEEN_ROUNDS_MS = 1000 };

void mend_discard(struct group *group) {
    struct mend *mend = group->mend;
    if (mend == NULL)
        return;
    disk_log_discard(&mend->staged);
    timer_stop(group->log.loop, &mend->timer);
    free(mend);
    group->mend = NULL;
}

/* The donor is silent, or all have been asked and it is time to ask again. */
static void time_out(struct timer *timer) {
    struct mend *mend = container_of(timer, struct mend, timer);
    if (mend->donor == 0) {
        mend->asked = (struct members){0};
        mend->gap_last = 0; /* our own file may have become readable */
    } else {
        mend->timeouts++;
    }
    mend->donor = 0;
    group_wake(mend->group);
}

static bool is_same(struct disk_stretch a, struct disk_stretch b) {
    return a.file == b.file && a.entries.last == b.entries.last;
}

static void move_on(struct mend *mend, uint64_t next) {
    mend->next = next;
    mend->asked = mend->refused = (struct members){0};
    mend->refused_last = UINT64_MAX;
    mend->timeouts = 0;
    mend->next_best_term = 0;
}

/* Meanwhile the segment may have been cut back or deleted. */
static struct mend *mend_of(struct group *group, struct disk_stretch stretch) {
    if (group->mend != NULL && is_same(group->mend->stretch, stretch))
        return group->mend;
    mend_discard(group);
    struct mend *mend = group->mend = memory_alloc(sizeof *mend);
    *mend = (struct mend){.group = group,
                          .stretch = stretch,
                          .staged = disk_log_stage(group->disk),
                          .timer.run = time_out};
    move_on(mend, stretch.entries.first);
    disk_log_watch(mend->staged, &group->task);
    return mend;
}

static void record_loss(struct mend *mend) {
    if (mend->lost_first != 0)
        disk_log_note_loss(mend->group->disk, mend->staged,
                           (struct log_range){mend->lost_first, mend->next - 1});
    mend->lost_first = 0;
}

static void take(struct mend *mend, const struct disk_entry *entry) {
    record_loss(mend);
    if (disk_log_has_forgotten(mend->group->disk))
        disk_log_correct_marks(mend->group->disk, entry);
    disk_log_append(mend->staged, entry, LOG_SYNC);
    move_on(mend, entry->entry.index + 1);
}

/* The last entry that may be given up. The catalog may lose none after its snapshot: skipping a
 * change could give a queue another's messages, or bring back a deleted user. */
static uint64_t last_dispensable(const struct group *group) {
    return group == group->groups->catalog ? disk_log_label(group->disk).index : UINT64_MAX;
}

/* When no donor's entry can be verified, accepts that of the donor with the most advanced log. */
static void settle_for_next_best(struct mend *mend) {
    mend->accepted_term = mend->next_best_term;
    mend->accepted_last = mend->refused_last;
    move_on(mend, mend->next);
}

static bool give_up_entries(struct mend *mend, enum mend_loss loss) {
    uint64_t last = min_u64(mend->gap_last, loss == LOSE_WHAT_IS_COVERED
                                                ? disk_log_label(mend->group->disk).index
                                                : last_dispensable(mend->group));
    if (loss == LOSE_NOTHING || mend->next > last ||
        (loss == LOSE_WHAT_ALL_REFUSE && !mend_is_refused_by_all(mend->group)))
        return false;
    if (mend->next_best_term != 0) {
        settle_for_next_best(mend);
        return false;
    }
    if (mend->lost_first == 0)
        mend->lost_first = mend->next;
    move_on(mend, min_u64(last, mend->refused_last) + 1);
    return true;
}

/* With nobody to fetch from, a file that cannot be read now is worth waiting for. */
static enum log_read_result read_own(const struct mend *mend, enum mend_loss loss,
                                     struct disk_entry *entry) {
    if (mend->stretch.file == 0) {
        entry->entry.index = mend->stretch.entries.last;
        return LOG_DAMAGED;
    }
    return loss == LOSE_WHAT_IS_COVERED ? disk_log_read(mend->group->disk, mend->next, entry)
                                        : disk_log_try_read(mend->group->disk, mend->next, entry);
}

static void take_own_entries(struct mend *mend, enum mend_loss loss) {
    uint64_t last = mend->stretch.entries.last;
    while (mend->next <= last && mend->next > mend->gap_last) {
        struct disk_entry entry = {0};
        enum log_read_result result = read_own(mend, loss, &entry);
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

/* Raft's own entries are kept in memory as marks, so they need no fetch. */
static bool take_remembered_entry(struct mend *mend) {
    const struct disk_log *disk = mend->group->disk;
    struct disk_entry entry;
    if (mend->next > mend->gap_last || disk_log_has_forgotten(disk) ||
        !disk_log_find_typed(disk, mend->next, &entry))
        return false;
    take(mend, &entry);
    return true;
}

/* Every node on the list has a replica, even one that the group has let go of. The membership in a
 * log that has forgotten may be an old one. */
static size_t list_replicas(const struct group *group, uint32_t nodes[MEMBERSHIP_MAX]) {
    struct membership all = {.voters = group->wanted};
    size_t count =
        disk_log_has_forgotten(group->disk) ? 0 : membership_list(&group->membership, nodes);
    for (size_t i = 0; i < count; i++) {
        if (!members_has(&all.voters, nodes[i]))
            members_add(&all.standbys, nodes[i]);
    }
    return membership_list(&all, nodes);
}

static uint32_t next_donor(const struct mend *mend) {
    const struct group *group = mend->group;
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = list_replicas(group, nodes); i < count; i++) {
        if (nodes[i] != group->self && peers_is_up(group->groups->peers, nodes[i]) &&
            !members_has(&mend->asked, nodes[i]))
            return nodes[i];
    }
    /* A leader may have come with a membership that this replica has yet to learn of. */
    return group->leader != group->self && !members_has(&mend->asked, group->leader) ? group->leader
                                                                                     : 0;
}

static void fetch(struct mend *mend) {
    struct group *group = mend->group;
    mend->donor = next_donor(mend);
    if (mend->donor != 0 && members_add(&mend->asked, mend->donor)) {
        groups_send(group, mend->donor,
                    (struct group_message){
                        .type = GROUP_FETCH, .index = mend->next, .last = mend->gap_last});
        timer_start(group->log.loop, &mend->timer,
                    (uint64_t)ANSWER_MS << min_u64(mend->timeouts, ANSWER_DOUBLINGS));
    } else if (!timer_is_running(&mend->timer)) {
        timer_start(group->log.loop, &mend->timer, BETWEEN_ROUNDS_MS);
    }
}

static bool is_stored(const struct mend *mend) {
    return disk_log_stored(mend->staged) == disk_log_last(mend->staged);
}

/* True once the staged log is complete. */
static bool fill(struct mend *mend, enum mend_loss loss) {
    if (mend->donor != 0 || !is_stored(mend))
        return false;
    do {
        take_own_entries(mend, loss);
    } while (take_remembered_entry(mend) || give_up_entries(mend, loss));
    if (mend->next <= mend->gap_last)
        fetch(mend);
    return mend->next > mend->stretch.entries.last && is_stored(mend);
}

bool mend_run(struct group *group, struct disk_stretch stretch, enum mend_loss loss) {
    struct mend *mend = mend_of(group, stretch);
    if (!fill(mend, loss))
        return false;
    record_loss(mend);
    disk_log_mend(group->disk, stretch, &mend->staged);
    mend_discard(group);
    return true;
}

/* An index and a term name one entry. So does an index alone, where both logs have committed it. */
static bool is_ours(const struct disk_log *disk, const struct group_message *fetched) {
    return fetched->entry_term == disk_log_term_at(disk, fetched->index) ||
           (fetched->index < disk_log_first(disk) && fetched->index <= fetched->commit);
}

static uint64_t term_after_gap(const struct mend *mend) {
    const struct disk_log *disk = mend->group->disk;
    uint64_t index = max_u64(mend->gap_last + 1, disk_log_label(disk).index);
    return disk_log_term_at(disk, min_u64(index, disk_log_last(disk)));
}

/* A log that has forgotten does not know the terms in its gaps. But it holds all that a term's
 * leader wrote before any entry of that term, and two logs that end in the same term agree wherever
 * they overlap. */
static bool fills_gap(const struct mend *mend, const struct group_message *fetched) {
    const struct disk_log *disk = mend->group->disk;
    return fetched->index <= fetched->commit || fetched->entry_term == term_after_gap(mend) ||
           fetched->index_term == disk_log_term_at(disk, disk_log_last(disk));
}

static bool may_fill_gap(const struct mend *mend, const struct group_message *fetched) {
    return fetched->entry_term >= disk_log_term_at(mend->group->disk, fetched->index) &&
           fetched->entry_term < term_after_gap(mend);
}

static void judge_fetched(struct mend *mend, const struct group_message *fetched) {
    const struct disk_log *disk = mend->group->disk;
    bool is_taken =
        disk_log_has_forgotten(disk) ? fills_gap(mend, fetched) : is_ours(disk, fetched);
    if (!is_taken && disk_log_has_forgotten(disk) && may_fill_gap(mend, fetched)) {
        is_taken =
            fetched->index <= mend->accepted_last && fetched->index_term >= mend->accepted_term;
        mend->next_best_term = max_u64(mend->next_best_term, fetched->index_term);
    }
    struct disk_entry entry = group_message_entry(fetched, fetched->index);
    if (is_taken)
        take(mend, &entry);
}

void mend_receive(struct group *group, uint32_t from, const struct group_message *msg) {
    struct mend *mend = group->mend;
    if (mend == NULL)
        return;
    bool is_wanted = msg->index == mend->next && mend->next <= mend->gap_last;
    if (msg->type == GROUP_FETCHED) {
        if (is_wanted)
            judge_fetched(mend, msg);
        return;
    }
    if (is_wanted) {
        members_add(&mend->refused, from);
        mend->refused_last = min_u64(mend->refused_last, max_u64(msg->last, msg->index));
    }
    if (from == mend->donor) {
        mend->donor = 0;
        timer_stop(group->log.loop, &mend->timer);
    }
}

bool mend_is_refused_by(const struct group *group, uint32_t node) {
    return group->mend != NULL && members_has(&group->mend->refused, node);
}

bool mend_is_refused_by_all(const struct group *group) {
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = list_replicas(group, nodes); i < count; i++) {
        if (nodes[i] != group->self && !peers_has_forgotten(group->groups->peers, nodes[i]) &&
            !mend_is_refused_by(group, nodes[i]))
            return false;
    }
    return true;
}

bool mend_lacks_vital_entry(const struct group *group) {
    const struct mend *mend = group->mend;
    return mend != NULL && mend->next > last_dispensable(group) && mend->next <= mend->gap_last &&
           mend_is_refused_by_all(group);
}
