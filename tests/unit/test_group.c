/* Replicated logs, one promise at a time. Times are the simulator's, so they are exact. */
#include "unit/replicas.h"

#include "base/buffer.h"
#include "os/file.h"

enum { A, B, C };

static void add_member(struct rig *rig, size_t node) {
    struct members next = rig->members;
    members_add(&next, rig->nodes[node].id);
    rig_change_members(rig, next);
}

static void remove_member(struct rig *rig, size_t node) {
    struct members next = rig->members;
    members_mark_leaving(&next, rig->nodes[node].id);
    rig_change_members(rig, next);
}

static void a_sole_voter_leads_at_once_and_in_a_new_term_after_each_start(void **state) {
    (void)state;
    struct rig *rig = rig_formed(1, 1);
    struct replica *node = &rig->nodes[A];
    rig_declare(rig, 1);
    assert_true(log_can_append(group_log(node->group)));
    rig_commit(rig, 100);
    uint64_t term = replica_status(node).term;
    replica_crash(node, SIM_POWER_LOSS);
    replica_start(node);
    assert_true(log_can_append(group_log(node->group)));
    assert_int_equal(replica_status(node).term, term + 1);
    rig_finish(&rig);
}

static void a_new_group_elects_its_first_founder_at_once(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        struct rig *rig = rig_formed(seed, 3);
        rig_declare(rig, 3);
        assert_ptr_equal(rig_await_leader(rig, 20), &rig->nodes[A]);
        rig_free(&rig);
    }
}

static void a_killed_leader_is_replaced_within_a_tenth_of_a_second(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 30; seed++) {
        struct rig *rig = rig_with_log(seed, seed % 2 == 0 ? 3 : 5, seed % 2 == 0 ? 3 : 5);
        replica_append(&rig->nodes[A], 20);
        sim_run_for(rig->sim, seed % 3);
        replica_crash(&rig->nodes[A], SIM_KILL);
        rig_await_leader(rig, 100);
        rig_finish(&rig);
    }
}

static bool is_led_by_another(void *ctx) {
    struct replica *old = ctx;
    return rig_leader(old->rig) != NULL && rig_leader(old->rig) != old;
}

static void a_frozen_leader_is_replaced_within_two_seconds_and_follows_when_it_thaws(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    sim_pause(rig->nodes[A].host, true);
    assert_true(sim_run_until(rig->sim, is_led_by_another, &rig->nodes[A], 1700));
    rig_commit(rig, 5);
    uint64_t term = replica_status(rig_leader(rig)).term;
    sim_pause(rig->nodes[A].host, false);
    rig_await_agreement(rig);
    assert_int_equal(replica_status(&rig->nodes[A]).term, term);
    rig_finish(&rig);
}

static void a_leader_that_is_cut_off_commits_nothing_and_steps_down(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *old = &rig->nodes[A];
    uint64_t committed = log_committed(group_log(old->group));
    replica_cut_off(old, true);
    replica_append(old, 10);
    sim_run_for(rig->sim, 2000);
    assert_false(log_can_append(group_log(old->group)));
    assert_int_equal(log_committed(group_log(old->group)), committed);
    rig_commit(rig, 3);
    replica_cut_off(old, false);
    rig_await_agreement(rig);
    assert_int_equal(rig->committed_count, 33);
    rig_finish(&rig);
}

static void a_follower_that_cannot_see_the_leader_does_not_depose_it(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    uint64_t term = replica_status(&rig->nodes[A]).term;
    sim_partition(rig->nodes[A].host, rig->nodes[C].host, true);
    sim_run_for(rig->sim, 10000);
    sim_partition(rig->nodes[A].host, rig->nodes[C].host, false);
    rig_commit(rig, 1);
    rig_await_agreement(rig);
    assert_int_equal(replica_status(&rig->nodes[A]).term, term);
    rig_free(&rig);
}

static void an_idle_group_writes_nothing_and_has_no_timer(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    sim_run_for(rig->sim, 60000);
    uint64_t writes = sim_disk_counts(rig->nodes[A].host).writes;
    sim_run_for(rig->sim, 60000);
    assert_int_equal(sim_disk_counts(rig->nodes[A].host).writes, writes);
    for (size_t i = 0; i < rig->size; i++)
        assert_int_equal(os_loop(rig->nodes[i].os)->timer_count, 1); /* the links' heartbeat */
    rig_finish(&rig);
}

static void a_replica_that_was_away_gets_a_copy_while_the_leader_goes_on(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    replica_stop(&rig->nodes[C]);
    for (int i = 0; i < 20; i++)
        rig_commit(rig, 30);
    sim_conditions(rig->nodes[C].host)->job_delay_us = 20000;
    replica_start(&rig->nodes[C]);
    for (int i = 0; i < 50; i++) {
        uint64_t before_us = sim_now_us(rig->sim);
        rig_commit(rig, 10);
        assert_in_range(sim_now_us(rig->sim) - before_us, 0, 15000);
    }
    rig_await_agreement(rig);
    assert_int_equal(rig->nodes[C].epoch, 1);
    rig_finish(&rig);
}

static void a_group_grows_from_one_voter_and_shrinks_back_to_another(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 1);
    rig_commit(rig, 200);
    add_member(rig, B);
    add_member(rig, C);
    rig_await_agreement(rig);
    remove_member(rig, A);
    remove_member(rig, B);
    rig_await_agreement(rig);
    assert_int_equal(rig->members.count, 1);
    replica_stop(&rig->nodes[A]);
    replica_stop(&rig->nodes[B]);
    rig_finish(&rig);
}

static bool has_an_entry(void *ctx) {
    return replica_status(ctx).synced_index > 0;
}

static void
a_founder_that_is_added_again_does_not_lead_on_the_strength_of_old_entries(void **state) {
    (void)state;
    struct rig *rig = rig_formed(1, 2);
    struct replica *founder = &rig->nodes[A];
    rig_declare(rig, 1);
    groups_set_window_bytes(rig->nodes[B].groups, 1);
    rig_commit(rig, 20);
    add_member(rig, B);
    remove_member(rig, A);
    rig_await_agreement(rig);
    add_member(rig, A);
    assert_true(sim_run_until(rig->sim, has_an_entry, founder, 5000));
    replica_stop(founder);
    replica_start(founder);
    assert_int_equal(replica_status(founder).member_count, 1);
    assert_int_equal(replica_status(founder).role, REPLICA_FOLLOWER);
    rig_finish(&rig);
}

static void a_draining_node_hands_over_and_is_not_chosen(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    groups_set_draining(rig->nodes[B].groups, true);
    sim_run_for(rig->sim, 10);
    assert_false(group_transfer(rig->nodes[A].group, rig->nodes[B].id));
    groups_set_draining(rig->nodes[A].groups, true);
    assert_true(sim_run_until(rig->sim, is_led_by_another, &rig->nodes[A], 20));
    assert_ptr_equal(rig_leader(rig), &rig->nodes[C]);
    assert_int_equal(groups_to_hand_over(rig->nodes[A].groups), 0);
    rig_finish(&rig);
}

static void forget_everywhere(struct rig *rig, uint32_t gone, uint32_t heir) {
    for (size_t i = 0; i < rig->size; i++) {
        if (rig->nodes[i].os != NULL)
            peers_forget(rig->nodes[i].peers, gone);
    }
    struct members next = rig->members;
    members_drop(&next, gone);
    if (heir != 0)
        members_add(&next, heir);
    rig_change_members(rig, next);
}

static void a_node_that_lost_its_disk_has_no_say_until_it_replaces_its_old_self(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *node = &rig->nodes[B];
    uint32_t old_id = node->id;
    replica_crash(node, SIM_POWER_LOSS);
    node->disk++;
    replica_start(node);
    sim_run_for(rig->sim, 5000);
    assert_int_not_equal(node->id, old_id);
    assert_int_equal(log_leader(group_log(node->catalog)), 0);
    assert_int_equal(peers_heir(rig->nodes[A].peers, old_id), node->id);
    forget_everywhere(rig, old_id, node->id);
    rig_await_formed(rig);
    rig_await_agreement(rig);
    replica_crash(&rig->nodes[A], SIM_KILL);
    rig_finish(&rig);
}

static void the_last_of_two_voters_carries_on_once_the_other_is_forgotten(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 2, 2);
    replica_crash(&rig->nodes[A], SIM_KILL);
    sim_run_for(rig->sim, 5000);
    assert_null(rig_leader(rig));
    forget_everywhere(rig, rig->nodes[A].id, 0);
    rig_await_formed(rig);
    rig_finish(&rig);
}

enum { STALL_MS = 60000 };

static void stall_disk(struct replica *node) {
    sim_conditions(node->host)->job_delay_us = 1000 * (uint64_t)STALL_MS;
}

static void revive_disk(struct replica *node) {
    sim_conditions(node->host)->job_delay_us = 400;
    sim_run_for(node->rig->sim, STALL_MS);
}

static void a_leader_whose_disk_stalls_hands_over(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *stalled = rig_leader(rig);
    stall_disk(stalled);
    replica_append(stalled, 10);
    sim_run_for(rig->sim, 4000);
    assert_ptr_equal(rig_leader(rig), stalled);
    sim_run_for(rig->sim, 3000);
    assert_ptr_not_equal(rig_await_leader(rig, 100), stalled);
    rig_commit(rig, 10);
    revive_disk(stalled);
    rig_finish(&rig);
}

static void a_follower_whose_disk_stalls_does_not_fill_that_of_its_leader(void **state) {
    (void)state;
    enum { WINDOW_BYTES = 256 };
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *leader = rig_leader(rig);
    groups_set_window_bytes(leader->groups, WINDOW_BYTES);
    stall_disk(&rig->nodes[C]);
    for (int i = 0; i < 30; i++)
        rig_commit(rig, 100);
    assert_in_range(store_stats(leader->store).file_bytes, 1, 256 * WINDOW_BYTES);
    revive_disk(&rig->nodes[C]);
    rig_finish(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sole_voter_leads_at_once_and_in_a_new_term_after_each_start),
        cmocka_unit_test(a_new_group_elects_its_first_founder_at_once),
        cmocka_unit_test(a_killed_leader_is_replaced_within_a_tenth_of_a_second),
        cmocka_unit_test(a_frozen_leader_is_replaced_within_two_seconds_and_follows_when_it_thaws),
        cmocka_unit_test(a_leader_that_is_cut_off_commits_nothing_and_steps_down),
        cmocka_unit_test(a_follower_that_cannot_see_the_leader_does_not_depose_it),
        cmocka_unit_test(an_idle_group_writes_nothing_and_has_no_timer),
        cmocka_unit_test(a_replica_that_was_away_gets_a_copy_while_the_leader_goes_on),
        cmocka_unit_test(a_group_grows_from_one_voter_and_shrinks_back_to_another),
        cmocka_unit_test(
            a_founder_that_is_added_again_does_not_lead_on_the_strength_of_old_entries),
        cmocka_unit_test(a_draining_node_hands_over_and_is_not_chosen),
        cmocka_unit_test(a_node_that_lost_its_disk_has_no_say_until_it_replaces_its_old_self),
        cmocka_unit_test(the_last_of_two_voters_carries_on_once_the_other_is_forgotten),
        cmocka_unit_test(a_leader_whose_disk_stalls_hands_over),
        cmocka_unit_test(a_follower_whose_disk_stalls_does_not_fill_that_of_its_leader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
