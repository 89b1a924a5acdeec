/* The rules that the driver adds to libraft, each of which random faults take thousands of runs to
 * need. Node A has a real replica; the test speaks for B and C. */
#include "unit/replicas.h"

#include "cluster/raft/membership.h"
#include "cluster/raft/message.h"

enum { A, B, C, SLOW_SYNC_US = 20000000, SLOW_SYNC_MS = SLOW_SYNC_US / 1000 };

struct puppet {
    struct replica *node;
    struct group_message last[GROUP_TYPE_END]; /* that it heard from A, without their bytes */
    unsigned memberships;                      /* entries that it was sent */
};

struct stage {
    struct rig *rig;
    struct replica *a;
    struct puppet b, c;
};

static void hear(void *ctx, uint32_t from, struct bytes head, struct slice body) {
    (void)from;
    struct puppet *puppet = ctx;
    struct group_message msg;
    assert_true(group_message_decode(head, body, &msg));
    if (msg.log_id != RIG_LOG_ID)
        return;
    puppet->last[msg.type] = msg;
    puppet->memberships += msg.entry_type == ENTRY_MEMBERSHIP;
}

static void take_over(struct puppet *puppet, struct replica *node) {
    puppet->node = node;
    node->catalog = NULL;
    groups_free(&node->groups);
    peers_serve(node->peers, PEER_RAFT_CONTROL, &(struct peer_events){.received = hear}, puppet);
    peers_serve(node->peers, PEER_RAFT_BULK, &(struct peer_events){.received = hear}, puppet);
}

static int set_up(void **state) {
    struct stage *s = memory_zalloc(sizeof *s);
    s->rig = rig_formed(1, 3);
    s->a = &s->rig->nodes[A];
    take_over(&s->b, &s->rig->nodes[B]);
    take_over(&s->c, &s->rig->nodes[C]);
    *state = s;
    return 0;
}

static int tear_down(void **state) {
    struct stage *s = *state;
    rig_free(&s->rig);
    free(s);
    return 0;
}

/* "ba" is B and then A. */
static struct members named(const struct stage *s, const char *letters) {
    struct members members = {0};
    for (; *letters != '\0'; letters++)
        members_add(&members, s->rig->nodes[*letters - 'a'].id);
    return members;
}

static void declare(struct stage *s, const char *founders) {
    rig_change_members(s->rig, named(s, founders));
    sim_run_for(s->rig->sim, 10);
}

static void say(struct puppet *puppet, struct group_message msg) {
    struct rig *rig = puppet->node->rig;
    struct buffer head = {0};
    msg.log_id = RIG_LOG_ID;
    group_message_encode(&msg, &head);
    assert_true(peers_send(puppet->node->peers, rig->nodes[A].id, PEER_RAFT_CONTROL,
                           buffer_bytes(&head), msg.body));
    buffer_free(&head);
    sim_run_for(rig->sim, 10);
}

static struct group_message append_after(uint64_t index, uint64_t index_term, uint64_t term) {
    return (struct group_message){.type = GROUP_APPEND,
                                  .term = term,
                                  .index = index,
                                  .index_term = index_term,
                                  .entry_term = term,
                                  .entry_type = ENTRY_BARRIER};
}

static void say_membership(struct puppet *puppet, struct group_message append,
                           struct membership membership) {
    struct buffer encoded = {0};
    membership_encode(&membership, &encoded);
    append.entry_type = ENTRY_MEMBERSHIP;
    append.body = buffer_take(&encoded);
    say(puppet, append);
    slice_release(&append.body);
}

static struct group_message ask(uint64_t term, unsigned flags) {
    return (struct group_message){
        .type = GROUP_ASK_VOTE, .flags = flags, .term = term, .index = 9, .index_term = 2};
}

static struct group_message grant(unsigned flags) {
    return (struct group_message){.type = GROUP_VOTE, .flags = flags | GROUP_GRANTED, .term = 2};
}

static void slow_down_disk(struct stage *s) {
    sim_conditions(s->a->host)->job_delay_us = SLOW_SYNC_US;
}

static void await_disk(struct stage *s) {
    sim_conditions(s->a->host)->job_delay_us = 100;
    sim_run_for(s->rig->sim, SLOW_SYNC_MS);
}

static void a_refused_pre_vote_tells_the_candidate_of_a_higher_term(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    say(&s->b, append_after(1, 1, 5));
    say(&s->c, ask(3, GROUP_PRE_VOTE));
    assert_int_equal(s->c.last[GROUP_VOTE].term, 5);
}

static void a_standby_votes_when_asked_once_its_leader_is_down(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    say_membership(&s->b, append_after(1, 1, 2),
                   (struct membership){.voters = named(s, "bc"), .standbys = named(s, "a")});
    say(&s->c, ask(3, GROUP_PRE_VOTE));
    assert_false(group_message_has(&s->c.last[GROUP_VOTE], GROUP_GRANTED));
    replica_crash(s->b.node, SIM_KILL);
    sim_run_for(s->rig->sim, 10);
    say(&s->c, ask(3, GROUP_PRE_VOTE));
    assert_true(group_message_has(&s->c.last[GROUP_VOTE], GROUP_GRANTED));
}

static void a_vote_leaves_only_once_it_is_on_disk(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    slow_down_disk(s);
    say(&s->b, ask(3, 0));
    assert_false(group_message_has(&s->b.last[GROUP_VOTE], GROUP_GRANTED));
    await_disk(s);
    assert_true(group_message_has(&s->b.last[GROUP_VOTE], GROUP_GRANTED));
}

static void an_entry_is_acknowledged_only_once_it_is_on_disk(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    say(&s->b, append_after(1, 1, 2));
    slow_down_disk(s);
    say(&s->b, append_after(2, 2, 2));
    assert_int_equal(s->b.last[GROUP_ACK].index, 2);
    await_disk(s);
    assert_int_equal(s->b.last[GROUP_ACK].index, 3);
}

static void the_commit_index_never_moves_back(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    struct group_message append = append_after(1, 1, 2);
    append.commit = 2;
    say(&s->b, append);
    say(&s->c, (struct group_message){
                   .type = GROUP_APPEND, .term = 3, .index = 1, .index_term = 1, .commit = 5});
    assert_int_equal(replica_status(s->a).commit_index, 2);
}

static void a_membership_that_is_overwritten_gives_way_to_the_one_just_before_it(void **state) {
    struct stage *s = *state;
    declare(s, "bac");
    say_membership(&s->b, append_after(1, 1, 2), (struct membership){.voters = named(s, "ab")});
    say_membership(&s->b, append_after(2, 2, 2), (struct membership){.voters = named(s, "abc")});
    say(&s->b, append_after(2, 2, 3));
    say(&s->b, (struct group_message){.type = GROUP_RESIGN, .term = 3, .successor = s->a->id});
    assert_int_equal(s->b.last[GROUP_ASK_VOTE].term, 4);
    assert_int_equal(s->c.last[GROUP_ASK_VOTE].term, 0);
}

static void a_candidate_that_gets_no_answer_does_not_raise_its_term_again(void **state) {
    struct stage *s = *state;
    declare(s, "abc");
    say(&s->b, grant(GROUP_PRE_VOTE));
    sim_run_for(s->rig->sim, 10000);
    assert_int_equal(replica_status(s->a).term, 2);
}

static void the_vote_of_a_damaged_replica_counts_only_if_all_agree(void **state) {
    struct stage *s = *state;
    declare(s, "abc");
    say(&s->b, grant(GROUP_PRE_VOTE));
    say(&s->b, grant(GROUP_REPAIRING));
    assert_int_equal(replica_status(s->a).role, REPLICA_CANDIDATE);
    say(&s->c, grant(GROUP_REPAIRING));
    assert_int_equal(replica_status(s->a).role, REPLICA_LEADER);
}

static void a_leader_commits_in_its_own_term_before_it_changes_the_membership(void **state) {
    struct stage *s = *state;
    declare(s, "a");
    slow_down_disk(s);
    declare(s, "ab");
    assert_int_equal(replica_status(s->a).member_count, 1);
    await_disk(s);
    assert_int_equal(replica_status(s->a).member_count, 2);
}

static void a_change_of_membership_leaves_only_once_the_leader_has_it_on_disk(void **state) {
    struct stage *s = *state;
    declare(s, "abc");
    say(&s->b, grant(GROUP_PRE_VOTE));
    say(&s->b, grant(0));
    say(&s->b, (struct group_message){.type = GROUP_ACK, .term = 2, .index = 2});
    slow_down_disk(s);
    declare(s, "ab");
    assert_int_equal(replica_status(s->a).member_count, 2);
    assert_int_equal(s->b.memberships, 0);
    await_disk(s);
    assert_int_equal(s->b.memberships, 1);
}

static void a_promotion_leaves_the_order_in_which_the_library_sees_the_members(void **state) {
    (void)state;
    struct members wanted = {.count = 3, .nodes = {5, 9, 2}};
    struct membership membership = {.voters = {.count = 1, .nodes = {5}},
                                    .standbys = {.count = 2, .nodes = {9, 2}}};
    struct follower_status followers = {
        .leader = 5, .up = wanted, .caught_up = {.count = 2, .nodes = {5, 2}}};
    uint32_t before[MEMBERSHIP_MAX];
    uint32_t after[MEMBERSHIP_MAX];
    membership_list(&membership, before);
    assert_true(membership_advance(&membership, &wanted, &followers));
    assert_true(members_has(&membership.voters, 2));
    size_t count = membership_list(&membership, after);
    assert_memory_equal(before, after, count * sizeof *after);
}

static void a_leader_with_an_older_list_of_members_changes_nothing(void **state) {
    (void)state;
    struct members wanted = {.version = 1, .count = 1, .nodes = {5}};
    struct membership membership = {.voters = {.version = 2, .count = 2, .nodes = {5, 9}}};
    struct follower_status followers = {5, membership.voters, membership.voters};
    assert_false(membership_advance(&membership, &wanted, &followers));
}

/* Written later, it would delete entries that the machine has yet to apply again. */
static void a_snapshot_that_waits_is_dropped_when_the_machine_starts_again(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *leader = rig_await_leader(rig, 5000);
    struct log *log = group_log(leader->group);
    replica_append(leader, 3);
    struct log_snapshot ahead = {log_last(log), slice_copy(BYTES("state"))}, stored;
    log_save_snapshot(log, ahead, NULL, 0);
    slice_release(&ahead.state);
    assert_int_equal(log_snapshot(log, &stored), LOG_FOUND);
    assert_int_equal(stored.index, 0);

    sim_run_for(rig->sim, 100);
    assert_true(log_committed(log) >= ahead.index);
    assert_int_equal(log_snapshot(log, &stored), LOG_FOUND);
    assert_int_equal(stored.index, 0);
    rig_finish(&rig);
}

#define STAGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        STAGED(a_refused_pre_vote_tells_the_candidate_of_a_higher_term),
        STAGED(a_standby_votes_when_asked_once_its_leader_is_down),
        STAGED(a_vote_leaves_only_once_it_is_on_disk),
        STAGED(an_entry_is_acknowledged_only_once_it_is_on_disk),
        STAGED(the_commit_index_never_moves_back),
        STAGED(a_membership_that_is_overwritten_gives_way_to_the_one_just_before_it),
        STAGED(a_candidate_that_gets_no_answer_does_not_raise_its_term_again),
        STAGED(the_vote_of_a_damaged_replica_counts_only_if_all_agree),
        STAGED(a_leader_commits_in_its_own_term_before_it_changes_the_membership),
        STAGED(a_change_of_membership_leaves_only_once_the_leader_has_it_on_disk),
        cmocka_unit_test(a_promotion_leaves_the_order_in_which_the_library_sees_the_members),
        cmocka_unit_test(a_leader_with_an_older_list_of_members_changes_nothing),
        cmocka_unit_test(a_snapshot_that_waits_is_dropped_when_the_machine_starts_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
