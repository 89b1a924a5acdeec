/* engine.c: the only file that calls libraft. Each workaround says what 0.22.1 does without it. */
#include "cluster/raft/group_private.h"

#include <raft.h>
#include <stdio.h>

#include "base/numbers.h"

_Static_assert(RAFT_VERSION_NUMBER == 2201, "see cmake/Libraft.cmake");

struct engine {
    struct raft raft;
    uint64_t clock; /* the library's, which only time_out moves */
};

enum { MESSAGE_VERSION = 2 }; /* the first version with a pre-vote flag in a vote */

#define NOBODY ((raft_id)UINT32_MAX + 1)

static const enum raft_entry_type raft_types[ENTRY_TYPE_END] = {[ENTRY_COMMAND] = RAFT_COMMAND,
                                                                [ENTRY_BARRIER] = RAFT_BARRIER,
                                                                [ENTRY_MEMBERSHIP] = RAFT_CHANGE};

/* The library fails only if memory runs out or it is misused. */
static void check(int result) {
    if (result != 0)
        abort();
}

/* By ascending id, since a leader's progress stays in the old order if only a role changes. */
static struct raft_configuration to_configuration(const struct membership *membership) {
    struct raft_configuration configuration;
    raft_configuration_init(&configuration);
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = membership_list(membership, nodes); i < count; i++) {
        char address[16]; /* unused, but it must be unique */
        (void)snprintf(address, sizeof address, "%u", nodes[i]);
        int role = members_has(&membership->voters, nodes[i]) ? RAFT_VOTER : RAFT_STANDBY;
        check(raft_configuration_add(&configuration, nodes[i], address, role));
    }
    return configuration;
}

/* The library reads no entry but a configuration. The caller frees `buf.base`. */
static struct raft_entry to_raft_entry(uint64_t term, uint8_t type, struct bytes body) {
    struct raft_entry entry = {.term = term, .type = raft_types[type]};
    struct membership membership;
    if (type == ENTRY_MEMBERSHIP && membership_decode(body, &membership)) {
        struct raft_configuration configuration = to_configuration(&membership);
        check(raft_configuration_encode(&configuration, &entry.buf));
        raft_configuration_close(&configuration);
    }
    return entry;
}

struct membership engine_membership_at(const struct disk_log *disk, uint64_t index) {
    struct disk_label label = disk_log_label(disk);
    struct membership membership;
    size_t count;
    const struct disk_mark *marks = disk_log_marks(disk, &count);
    while (count-- > 0 && marks[count].index > label.index) {
        if (marks[count].index <= index && marks[count].type == ENTRY_MEMBERSHIP &&
            membership_decode(marks[count].body.bytes, &membership)) {
            membership.index = marks[count].index;
            return membership;
        }
    }
    return membership_decode(label.metadata, &membership) ? membership : (struct membership){0};
}

void engine_set_vote(struct group *group, uint64_t term, uint32_t voted_for) {
    assert(term >= disk_log_vote(group->disk).term); /* a term never goes back */
    disk_log_set_vote(group->disk, (struct disk_vote){term, voted_for});
}

void engine_vote_if_unspent(struct group *group, uint32_t node) {
    struct raft *raft = &group->engine->raft;
    if (raft->voted_for != 0)
        return;
    raft->voted_for = node;
    engine_set_vote(group, raft->current_term, node);
}

uint64_t engine_term(const struct group *group) {
    return group->engine->raft.current_term;
}

bool engine_is_candidate(const struct group *group) {
    return group->engine->raft.state == RAFT_CANDIDATE;
}

bool engine_has_uncommitted_membership(const struct group *group) {
    return group->engine->raft.configuration_uncommitted_index != 0;
}

static void send_message(struct group *group, const struct raft_message *message) {
    uint32_t to = (uint32_t)message->server_id;
    if (message->type == RAFT_REQUEST_VOTE) {
        const struct raft_request_vote *ask = &message->request_vote;
        group_send_when_durable(group, to,
                                (struct group_message){.type = GROUP_ASK_VOTE,
                                                       .flags = ask->pre_vote ? GROUP_PRE_VOTE : 0,
                                                       .term = ask->term,
                                                       .index = ask->last_log_index,
                                                       .index_term = ask->last_log_term});
    } else if (message->type == RAFT_REQUEST_VOTE_RESULT) {
        const struct raft_request_vote_result *vote = &message->request_vote_result;
        /* A pre-vote's answer echoes the request's term. If ours is higher the candidate must learn
         * it, or two survivors can refuse each other for good. */
        election_answered(
            group,
            (struct group_message){.type = GROUP_VOTE,
                                   .flags = (vote->pre_vote ? GROUP_PRE_VOTE : 0) |
                                            (vote->vote_granted ? GROUP_GRANTED : 0),
                                   .term = max_u64(vote->term, group->engine->raft.current_term)},
            to);
    } else if (message->type == RAFT_APPEND_ENTRIES_RESULT) {
        const struct raft_append_entries_result *ack = &message->append_entries_result;
        follower_ack(group, to,
                     (struct group_message){.type = GROUP_ACK,
                                            .term = ack->term,
                                            .index = ack->last_log_index,
                                            .rejected = ack->rejected});
    }
    /* The library also suggests what a leader should send. It limits only the number of entries,
     * and repeats itself on a timer, so replication.c paces the sending instead. */
}

static void store_entry(struct group *group, uint64_t index, struct disk_entry entry,
                        enum log_durability durability) {
    assert(index > group->log.committed); /* what the machine has applied is never replaced */
    if (index <= disk_log_last(group->disk))
        disk_log_truncate(group->disk, index);
    entry.entry.index = index;
    disk_log_append(group->disk, &entry, durability);
    if (entry.type == ENTRY_MEMBERSHIP || index <= group->membership.index)
        group->membership = engine_membership_at(group->disk, index);
}

/* What a step may have to store, and whether it did. */
struct offer {
    struct disk_entry entry;
    enum log_durability durability;
    bool was_taken;
};

static int step(struct group *group, struct raft_event event, struct offer *offer) {
    struct raft *raft = &group->engine->raft;
    struct raft_update update;
    uint64_t term = raft->current_term;
    event.time = group->engine->clock;
    int result = raft_step(raft, &event, &update);

    if (update.flags & (RAFT_UPDATE_CURRENT_TERM | RAFT_UPDATE_VOTED_FOR))
        engine_set_vote(group, raft->current_term, (uint32_t)raft->voted_for);
    if ((update.flags & RAFT_UPDATE_ENTRIES) && offer != NULL) {
        store_entry(group, update.entries.index, offer->entry, offer->durability);
        offer->was_taken = true;
    } else if (update.flags & RAFT_UPDATE_ENTRIES) { /* a new leader's own barrier */
        struct disk_entry barrier = divergence_new_barrier(group);
        store_entry(group, update.entries.index, barrier, LOG_SYNC);
        slice_release(&barrier.entry.body);
        raft_free(update.entries.batch[0].buf.base);
    }
    /* The library's commit index can move backwards. */
    group->commit = max_u64(group->commit, raft->commit_index);

    if (group->leadership != NULL && raft->state != RAFT_LEADER)
        leader_end(group);
    if (raft->current_term != term || raft->state == RAFT_CANDIDATE)
        group_set_leader(group, 0);
    for (unsigned i = 0; i < update.messages.n; i++)
        send_message(group, &update.messages.batch[i]);
    if (group->leadership == NULL && raft->state == RAFT_LEADER)
        leader_begin(group);
    return result;
}

/* The entries after the snapshot, as terms and types. */
static struct raft_entry *list_tail(const struct disk_log *disk, uint64_t first, size_t count) {
    struct raft_entry *entries = memory_zalloc((count + 1) * sizeof *entries);
    for (size_t i = 0; i < count; i++)
        entries[i] =
            to_raft_entry(disk_log_term_at(disk, first + i), ENTRY_COMMAND, (struct bytes){0});
    size_t mark_count;
    const struct disk_mark *marks = disk_log_marks(disk, &mark_count);
    for (size_t i = 0; i < mark_count; i++) {
        if (marks[i].index >= first && marks[i].index - first < count)
            entries[marks[i].index - first] =
                to_raft_entry(marks[i].term, marks[i].type, marks[i].body.bytes);
    }
    return entries;
}

static struct raft_snapshot_metadata describe_snapshot(const struct group *group,
                                                       const struct membership *membership) {
    struct disk_label label = disk_log_label(group->disk);
    return (struct raft_snapshot_metadata){label.index, label.term, to_configuration(membership),
                                           membership->index};
}

static void start_from_disk(struct group *group, struct raft_event event) {
    uint64_t snapshot_index = disk_log_label(group->disk).index;
    struct raft_snapshot_metadata snapshot;
    if (snapshot_index > 0) {
        struct membership membership = engine_membership_at(group->disk, snapshot_index);
        snapshot = describe_snapshot(group, &membership);
        event.start.metadata = &snapshot;
    }
    size_t count = disk_log_last(group->disk) - snapshot_index;
    event.start.start_index = snapshot_index + 1;
    event.start.entries = list_tail(group->disk, snapshot_index + 1, count);
    event.start.n_entries = (unsigned)count;
    check(step(group, event, NULL));
    for (size_t i = 0; i < count; i++)
        raft_free(event.start.entries[i].buf.base);
    free(event.start.entries);
}

void engine_start(struct group *group) {
    struct raft *raft = &group->engine->raft;
    *raft = (struct raft){0};
    check(raft_init(raft, NULL, NULL, group->self, ""));
    raft->tracer = NULL; /* the default doubles the cost of an entry, and has static buffers */
    raft_set_pre_vote(raft, true);

    uint64_t last = disk_log_last(group->disk);
    struct disk_vote vote = disk_log_vote(group->disk);
    struct raft_event event = {.type = RAFT_START, .start.start_index = 1};
    event.start.term = max_u64(vote.term, disk_log_term_at(group->disk, last));
    event.start.voted_for = (uint32_t)vote.voted_for;
    group->membership = engine_membership_at(group->disk, last);
    bool is_sole = membership_is_sole(&group->membership, group->self);
    if (is_sole && !group_is_trusted(group)) {
        /* The log ends at an old configuration with this node as sole voter. The library would lead
         * at once if it recognised its id. */
        raft->id = NOBODY;
    } else if (is_sole) {
        /* The library would lead on in the old term, in which a standby may hold other entries. */
        event.start.term++;
        event.start.voted_for = group->self;
        engine_set_vote(group, event.start.term, group->self);
    }
    start_from_disk(group, event);
    raft->id = group->self;
}

struct engine *engine_new(void) {
    return memory_zalloc(sizeof(struct engine));
}

void engine_stop(struct group *group) {
    raft_close(&group->engine->raft, NULL);
    free(group->engine);
    group->engine = NULL;
}

void engine_restart(struct group *group) {
    assert(group->leadership == NULL);
    raft_close(&group->engine->raft, NULL);
    engine_start(group);
}

static void commit_membership(struct group *group) {
    if (!engine_has_uncommitted_membership(group))
        return;
    struct raft_event event = {.type = RAFT_CONFIGURATION};
    event.configuration.index = group->membership.index;
    event.configuration.conf = to_configuration(&group->membership);
    check(step(group, event, NULL));
}

void engine_sync(struct group *group) {
    uint64_t stored = min_u64(disk_log_stored(group->disk), raft_last_index(&group->engine->raft));
    if (stored > group->engine->raft.last_stored)
        check(step(
            group,
            (struct raft_event){.type = RAFT_PERSISTED_ENTRIES, .persisted_entries.index = stored},
            NULL));
    if (group->commit >= group->membership.index)
        commit_membership(group);
}

void engine_submit(struct group *group, struct disk_entry entry, enum log_durability durability) {
    assert(group->engine->raft.state == RAFT_LEADER);
    entry.term = group->engine->raft.current_term;
    struct offer offer = {entry, durability, false};
    struct raft_entry submitted = to_raft_entry(entry.term, entry.type, entry.entry.body.bytes);
    submitted.batch = &submitted;
    check(step(group, (struct raft_event){.type = RAFT_SUBMIT, .submit = {&submitted, 1}}, &offer));
    raft_free(submitted.buf.base);
    assert(offer.was_taken);
    leader_appended(group, entry.entry.body.bytes.len, durability);
}

static int receive(struct group *group, uint32_t from, struct raft_message message,
                   struct offer *offer) {
    message.server_id = from;
    message.server_address = "";
    return step(group, (struct raft_event){.type = RAFT_RECEIVE, .receive.message = &message},
                offer);
}

/* One entry at a time, since the library takes a batch's first index for that of any configuration
 * in it, and the change then never commits. */
static void receive_append(struct group *group, uint32_t from, const struct group_message *msg) {
    struct raft_message message = {.type = RAFT_APPEND_ENTRIES};
    struct raft_append_entries *append = &message.append_entries;
    *append = (struct raft_append_entries){.term = msg->term,
                                           .prev_log_index = msg->index,
                                           .prev_log_term = msg->index_term,
                                           .leader_commit = msg->commit};
    struct raft_entry entry = {0};
    struct offer offer = {.durability = group_message_has(msg, GROUP_LAZY) ? LOG_LAZY : LOG_SYNC};
    if (msg->entry_term != 0) {
        entry = to_raft_entry(msg->entry_term, msg->entry_type, msg->body.bytes);
        entry.batch = raft_malloc(1); /* the library frees it unless it takes the entry */
        append->entries = &entry;
        append->n_entries = 1;
        offer.entry = group_message_entry(msg, msg->index + 1);
    }
    /* A new configuration proves the one before it committed. The library must know, because that
     * is the one to which it rolls back. */
    if (entry.type == RAFT_CHANGE && msg->index >= group->membership.index &&
        msg->index <= disk_log_last(group->disk) &&
        disk_log_term_at(group->disk, msg->index) == msg->index_term)
        commit_membership(group);
    int result = receive(group, from, message, &offer);
    if (offer.was_taken)
        raft_free(entry.batch);
    raft_free(entry.buf.base);
    if (result == RAFT_SHUTDOWN) /* an entry committed here conflicts with the leader's */
        repair_distrust(group);
    else
        check(result);
}

/* A node that has not heard of its promotion would not vote, and a growing group could deadlock. So
 * whoever is asked counts as a voter. The library also refuses while it remembers any leader. */
static void receive_ask(struct group *group, uint32_t from, const struct group_message *msg) {
    struct raft_message message = {.type = RAFT_REQUEST_VOTE};
    message.request_vote =
        (struct raft_request_vote){.version = MESSAGE_VERSION,
                                   .term = msg->term,
                                   .candidate_id = from,
                                   .last_log_index = msg->index,
                                   .last_log_term = msg->index_term,
                                   .disrupt_leader = group->leader == 0,
                                   .pre_vote = group_message_has(msg, GROUP_PRE_VOTE)};
    struct raft_configuration real = group->engine->raft.configuration;
    struct raft_server self = {.id = group->self, .role = RAFT_VOTER};
    group->engine->raft.configuration = (struct raft_configuration){&self, 1};
    check(receive(group, from, message, NULL));
    group->engine->raft.configuration = real;
}

void engine_receive(struct group *group, uint32_t from, const struct group_message *msg) {
    struct raft_message message = {0};
    if (msg->type == GROUP_APPEND) {
        receive_append(group, from, msg);
    } else if (msg->type == GROUP_ASK_VOTE) {
        receive_ask(group, from, msg);
    } else if (msg->type == GROUP_VOTE) {
        assert(engine_is_candidate(group)); /* it reads a candidate's state unchecked */
        message.type = RAFT_REQUEST_VOTE_RESULT;
        message.request_vote_result =
            (struct raft_request_vote_result){.version = MESSAGE_VERSION,
                                              .term = msg->term,
                                              .vote_granted = group_message_has(msg, GROUP_GRANTED),
                                              .pre_vote = group_message_has(msg, GROUP_PRE_VOTE)};
        check(receive(group, from, message, NULL));
    } else {
        /* replication.c handles rejections. They say nothing about what the follower has stored. */
        message.type = RAFT_APPEND_ENTRIES_RESULT;
        message.append_entries_result = (struct raft_append_entries_result){
            .term = msg->term, .last_log_index = msg->rejected == 0 ? msg->index : 0};
        check(receive(group, from, message, NULL));
    }
}

static void time_out(struct group *group) {
    group->engine->clock += 2 * (uint64_t)group->engine->raft.election_timeout;
    check(step(group, (struct raft_event){.type = RAFT_TIMEOUT}, NULL));
}

bool engine_is_in_pre_vote(const struct group *group) {
    return engine_is_candidate(group) && group->engine->raft.candidate_state.in_pre_vote;
}

void engine_campaign(struct group *group) {
    /* After a split vote the library would raise the term at every try, with no pre-vote. */
    if (engine_is_candidate(group))
        group->engine->raft.candidate_state.in_pre_vote = true;
    time_out(group);
}

/* The library steps down after a whole timeout without an ack, which takes at most two timeouts. */
void engine_step_down(struct group *group) {
    assert(group->membership.voters.count > 1);
    while (group->engine->raft.state == RAFT_LEADER)
        time_out(group);
}

void engine_note_snapshot(struct group *group, const struct membership *membership) {
    struct raft_event event = {.type = RAFT_SNAPSHOT};
    event.snapshot.metadata = describe_snapshot(group, membership);
    check(step(group, event, NULL));
}
