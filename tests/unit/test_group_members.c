/* Changes of members that could leave a log without entries that some replica still has. */
#include "unit/replicas.h"

#include "unit/replica_damage.h"

enum { A, B, C, D, E, EARLY = 5 };

static void forget(struct rig *rig, struct replica *gone) {
    for (size_t i = 0; i < rig->size; i++) {
        if (rig->nodes[i].os != NULL)
            peers_forget(rig->nodes[i].peers, gone->id);
    }
    struct members next = rig->members;
    members_drop(&next, gone->id);
    rig_change_members(rig, next);
}

static void add(struct rig *rig, const struct replica *node) {
    struct members next = rig->members;
    members_add(&next, node->id);
    rig_change_members(rig, next);
}

static void remove_replica(struct rig *rig, const struct replica *node) {
    struct members next = rig->members;
    members_mark_leaving(&next, node->id);
    rig_change_members(rig, next);
}

static struct rig *rig_with_history(size_t size, size_t member_count) {
    struct rig *rig = rig_with_log(1, size, member_count);
    rig_commit(rig, 300);
    rig_await_agreement(rig);
    sim_run_for(rig->sim, 1000);
    return rig;
}

static void the_last_voter_gives_way_to_a_member_that_it_has_not_heard_of(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(5, 3);
    replica_stop(&rig->nodes[C]);
    add(rig, &rig->nodes[D]);
    rig_commit(rig, 50);
    rig_await_agreement(rig);
    replica_stop(&rig->nodes[A]);
    replica_stop(&rig->nodes[B]);
    replica_start(&rig->nodes[C]);
    forget(rig, &rig->nodes[A]);
    forget(rig, &rig->nodes[B]);
    assert_ptr_equal(rig_await_leader(rig, 5000), &rig->nodes[D]);
    rig_finish(&rig);
}

static void two_of_five_go_on_once_the_others_are_forgotten(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(5, 5);
    for (size_t i = A; i <= C; i++)
        replica_stop(&rig->nodes[i]);
    for (size_t i = A; i <= C; i++)
        forget(rig, &rig->nodes[i]);
    rig_finish(&rig);
}

static bool holds_the_log(void *node) {
    struct replica *standby = node;
    return standby->count == standby->rig->committed_count;
}

static void a_standby_leads_if_the_only_voter_is_forgotten(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(3, 1);
    add(rig, &rig->nodes[B]);
    assert_true(sim_run_until(rig->sim, holds_the_log, &rig->nodes[B], 5000));
    replica_crash(&rig->nodes[A], SIM_POWER_LOSS);
    add(rig, &rig->nodes[C]);
    forget(rig, &rig->nodes[A]);
    rig_finish(&rig);
}

static void a_replica_reads_its_files_before_it_becomes_the_only_one(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(3, 2);
    struct replica *last = rig_leader(rig);
    assert_true(flip_entry(last, EARLY));
    remove_replica(rig, &rig->nodes[last == &rig->nodes[A] ? B : A]);
    sim_run_for(rig->sim, 5000);
    assert_int_equal(rig->members.count, 1);
    replica_stop(last);
    replica_start(last);
    rig_await_agreement(rig);
    assert_int_equal(store_stats(last->store).damaged_files, 0);
    rig_finish(&rig);
}

static void a_replica_that_is_leaving_still_lends(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(3, 3);
    for (size_t i = A; i <= C; i++)
        groups_on_released(rig->nodes[i].groups, NULL, NULL);
    remove_replica(rig, &rig->nodes[C]);
    sim_run_for(rig->sim, 5000);
    for (size_t i = A; i <= B; i++) {
        replica_stop(&rig->nodes[i]);
        assert_true(flip_entry(&rig->nodes[i], EARLY));
    }
    for (size_t i = A; i <= B; i++)
        replica_start(&rig->nodes[i]);
    rig_await_leader(rig, 5000);
    sim_run_for(rig->sim, 5000);
    rig_finish(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_voter_gives_way_to_a_member_that_it_has_not_heard_of),
        cmocka_unit_test(two_of_five_go_on_once_the_others_are_forgotten),
        cmocka_unit_test(a_standby_leads_if_the_only_voter_is_forgotten),
        cmocka_unit_test(a_replica_reads_its_files_before_it_becomes_the_only_one),
        cmocka_unit_test(a_replica_that_is_leaving_still_lends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
