/* Replicas with damaged files. The rig's snapshots keep the first dozen entries and the latest. */
#include "unit/replicas.h"

#include "os/file.h"
#include "unit/replica_damage.h"

#include <errno.h>

enum { A, B, C, EARLY = 5, LONG_MS = 20000 };

static struct rig *rig_with_history(uint64_t seed) {
    struct rig *rig = rig_with_log(seed, 3, 3);
    rig_commit(rig, 300);
    rig_await_agreement(rig);
    sim_run_for(rig->sim, 100);
    return rig;
}

static void stop_all(struct rig *rig) {
    for (size_t i = 0; i < rig->size; i++)
        replica_stop(&rig->nodes[i]);
}

static void start_all(struct rig *rig) {
    for (size_t i = 0; i < rig->size; i++)
        replica_start(&rig->nodes[i]);
}

static bool is_sound(void *node) {
    return !replica_status(node).is_repairing;
}

static bool is_repairing(void *node) {
    return !is_sound(node);
}

static void a_flipped_bit_is_mended_without_a_copy(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    struct replica *hurt = &rig->nodes[B];
    uint64_t last = replica_status(hurt).last_index;
    replica_stop(hurt);
    assert_true(flip_entry(hurt, EARLY));
    assert_true(flip_entry(hurt, last));
    replica_start(hurt);
    assert_true(sim_run_until(rig->sim, is_repairing, hurt, 1000));
    rig_commit(rig, 5);
    rig_await_agreement(rig);
    assert_int_equal(hurt->epoch, 0);

    replica_crash(hurt, SIM_POWER_LOSS);
    replica_start(hurt);
    rig_await_agreement(rig);
    assert_int_equal(store_stats(hurt->store).damaged_files, 0);
    rig_finish(&rig);
}

/* Nothing has read the entry, and only this replica is advanced enough to be elected. */
static void a_replica_with_a_hole_wins_no_election(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct rig *rig = rig_with_log(seed, 3, 3);
        replica_stop(&rig->nodes[C]);
        rig_commit(rig, 300);
        rig_await_agreement(rig);
        uint64_t term = replica_status(&rig->nodes[B]).term;
        uint64_t hole = replica_status(&rig->nodes[B]).last_index - 2 * seed;
        stop_all(rig);
        assert_true(flip_entry(&rig->nodes[B], hole));
        replica_start(&rig->nodes[B]);
        replica_start(&rig->nodes[C]);
        sim_run_for(rig->sim, LONG_MS);
        assert_int_equal(replica_status(&rig->nodes[B]).term, term);
        group_salvage(rig->nodes[B].group); /* which must wait for A's answer */
        assert_null(rig_leader(rig));
        replica_start(&rig->nodes[A]);
        rig_finish(&rig);
    }
}

static bool leads(void *node) {
    return replica_status(node).role == REPLICA_LEADER;
}

/* Its disk is so slow that an election would be over long before its oldest segment is read. */
static void a_replica_stands_only_once_it_has_checked_and_mended_its_files(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct rig *rig = rig_with_history(seed);
        struct replica *hurt = &rig->nodes[B];
        replica_cut_off(&rig->nodes[C], true);
        rig_commit(rig, 10);
        replica_stop(&rig->nodes[A]);
        replica_stop(hurt);
        assert_true(flip_entry(hurt, EARLY));
        replica_cut_off(&rig->nodes[C], false);
        sim_run_for(rig->sim, 3000);
        sim_conditions(hurt->host)->job_delay_us = 150000;
        replica_start(hurt);
        assert_true(sim_run_until(rig->sim, leads, hurt, LONG_MS));
        assert_int_equal(store_stats(hurt->store).damaged_files, 1);
        assert_true(is_sound(hurt));
        rig_finish(&rig);
    }
}

static void a_damaged_replica_and_a_whole_one_go_on_while_the_third_is_dead(void **state) {
    (void)state;
    for (int loses_files = 0; loses_files < 2; loses_files++) {
        struct rig *rig = rig_with_history(1);
        stop_all(rig);
        if (loses_files)
            lose_log_files(&rig->nodes[B]);
        else
            assert_true(flip_entry(&rig->nodes[B], EARLY));
        replica_start(&rig->nodes[B]);
        replica_start(&rig->nodes[C]);
        rig_finish(&rig);
    }
}

static void replicas_that_are_all_damaged_in_different_entries_lose_nothing(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct rig *rig = rig_with_history(seed);
        uint64_t last = replica_status(&rig->nodes[A]).last_index;
        stop_all(rig);
        for (uint64_t i = 0; i < rig->size; i++) {
            assert_true(flip_entry(&rig->nodes[i], EARLY + i));
            assert_true(flip_entry(&rig->nodes[i], last - seed - i));
        }
        start_all(rig);
        rig_finish(&rig);
    }
}

static void an_entry_that_all_have_lost_stops_the_log_until_it_is_salvaged(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    stop_all(rig);
    for (size_t i = 0; i < rig->size; i++)
        assert_true(flip_entry(&rig->nodes[i], EARLY));
    assert_true(flip_entry(&rig->nodes[B], EARLY + 3)); /* which the others have, and keep */
    start_all(rig);
    sim_run_for(rig->sim, LONG_MS);
    assert_null(rig_leader(rig));
    rig->lost_index = EARLY;
    group_salvage(rig->nodes[B].group);
    rig_commit(rig, 5);
    rig_await_agreement(rig);
    assert_true(flip_entry(&rig->nodes[B], EARLY + 1)); /* and later damage is repaired as ever */
    rig_commit(rig, 300);
    rig_await_agreement(rig);
    replica_stop(&rig->nodes[B]);
    rig_commit(rig, 5);
    replica_start(&rig->nodes[B]);
    rig_finish(&rig);
}

static void an_entry_of_an_old_term_is_borrowed_from_a_replica_that_is_behind(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    replica_stop(&rig->nodes[C]);
    replica_stop(&rig->nodes[A]);
    replica_start(&rig->nodes[A]);
    rig_commit(rig, 300);
    rig_await_agreement(rig);
    stop_all(rig);
    assert_true(flip_entry(&rig->nodes[B], EARLY));
    replica_start(&rig->nodes[B]);
    replica_start(&rig->nodes[C]);
    rig_finish(&rig);
}

static void a_replica_that_has_forgotten_still_lends(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    replica_stop(&rig->nodes[C]);
    rig_commit(rig, 3);
    rig_await_agreement(rig);
    uint64_t last = replica_status(&rig->nodes[A]).last_index;
    stop_all(rig);
    assert_true(flip_entry(&rig->nodes[A], last));
    lose_ledger(&rig->nodes[B]);
    start_all(rig);
    rig_finish(&rig);
}

/* B needs a copy, and has the only intact one of an entry that comes after the leader's snapshot.
 */
static void a_copy_takes_no_entry_away_that_its_leader_cannot_give_back(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    struct replica *leader = &rig->nodes[A], *hurt = &rig->nodes[B], *behind = &rig->nodes[C];
    replica_stop(behind);
    rig_commit(rig, 45);
    rig_await_agreement(rig);
    rig_commit(rig, 32);
    rig_await_agreement(rig);
    uint64_t hole = replica_status(leader).snapshot_index + 1;

    replica_start(behind); /* to keep the quorum while B restarts; its disk takes nothing */
    sim_conditions(behind->host)->job_delay_us = 3000000000;
    sim_run_for(rig->sim, 300);
    rig->scrub_interval_ms = 1000;
    replica_stop(hurt);
    replica_start(hurt);
    sim_run_for(rig->sim, 500);
    replica_crash(behind, SIM_POWER_LOSS);
    sim_conditions(behind->host)->job_delay_us = 400;
    assert_ptr_equal(rig_leader(rig), leader);

    assert_true(flip_entry(leader, hole) && flip_snapshot(hurt));
    sim_run_for(rig->sim, 5000);
    replica_start(behind);
    rig_finish(&rig);
}

static void a_leader_that_reads_a_flipped_bit_steps_down_and_is_repaired(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    struct replica *leader = rig_leader(rig);
    uint64_t term = replica_status(leader).term;
    assert_true(flip_entry(leader, EARLY));
    rig_commit(rig, 300); /* which pushes it out of the cache */
    rig_await_agreement(rig);
    assert_int_equal(store_stats(leader->store).damaged_files, 1);
    assert_true(replica_status(leader).term > term);
    rig_finish(&rig);
}

static void a_scrub_finds_and_mends_what_nobody_reads(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    struct replica *hurt = &rig->nodes[B];
    rig->scrub_interval_ms = 1000;
    replica_stop(hurt);
    replica_start(hurt);
    sim_run_for(rig->sim, 500);
    assert_true(flip_entry(hurt, EARLY));
    assert_true(sim_run_until(rig->sim, is_repairing, hurt, 2000));
    assert_true(sim_run_until(rig->sim, is_sound, hurt, 100));
    sim_run_for(rig->sim, 5000);
    assert_int_equal(store_stats(hurt->store).damaged_files, 1);
    rig_finish(&rig);
}

static void a_segment_that_cannot_be_read_is_made_anew_from_the_peers(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    struct replica *leader = rig_leader(rig);
    struct log_entry entry;
    rig_commit(rig, 300);
    sim_conditions(leader->host)->read_error = EIO;
    assert_int_equal(log_read(group_log(leader->group), EARLY, &entry), LOG_LOADING);
    assert_true(sim_run_until(rig->sim, is_repairing, leader, 1000));
    assert_true(sim_run_until(rig->sim, is_sound, leader, 1000));
    assert_int_equal(leader->epoch, 0);
    sim_conditions(leader->host)->read_error = 0;
    rig_finish(&rig);
}

static void a_replica_that_lost_every_file_gets_a_copy(void **state) {
    (void)state;
    struct rig *rig = rig_with_history(1);
    lose_log_files(&rig->nodes[A]);
    replica_start(&rig->nodes[A]);
    assert_true(is_repairing(&rig->nodes[A]));
    rig_await_agreement(rig);
    assert_int_equal(rig->nodes[A].epoch, 1);
    replica_crash(&rig->nodes[B], SIM_KILL);
    rig_finish(&rig);
}

static void a_damaged_replica_helps_elect_nobody_who_might_lack_what_it_lost(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    replica_stop(&rig->nodes[C]);
    rig_commit(rig, 300);
    replica_stop(&rig->nodes[A]);
    lose_log_files(&rig->nodes[B]);
    replica_start(&rig->nodes[B]);
    replica_start(&rig->nodes[C]);
    sim_run_for(rig->sim, 20000);
    assert_null(rig_leader(rig));
    replica_start(&rig->nodes[A]);
    rig_finish(&rig);
}

static void one_intact_replica_repairs_the_other_two(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    rig_commit(rig, 300);
    rig_await_agreement(rig);
    lose_log_files(&rig->nodes[A]);
    lose_log_files(&rig->nodes[B]);
    replica_start(&rig->nodes[A]);
    replica_start(&rig->nodes[B]);
    rig_finish(&rig);
}

static void a_node_takes_its_id_back_from_the_catalog_if_its_identity_file_is_lost(void **state) {
    (void)state;
    for (size_t size = 1; size <= 3; size += 2) {
        struct rig *rig = rig_with_log(1, size, size);
        struct replica *node = &rig->nodes[A];
        uint32_t id = node->id;
        assert_int_equal(file_remove(node->os, "/data0/identity"), 0);
        replica_stop(node);
        replica_start(node);
        assert_int_equal(node->id, id);
        rig_await_formed(rig);
        rig_finish(&rig);
    }
}

static void a_node_that_lost_all_but_its_identity_helps_elect_nobody_until_repaired(void **state) {
    (void)state;
    struct rig *rig = rig_with_log(1, 3, 3);
    struct replica *wiped = &rig->nodes[B];
    replica_stop(&rig->nodes[C]);
    rig_commit(rig, 300);
    replica_stop(&rig->nodes[A]);
    lose_log_files(wiped);
    lose_ledger(wiped);
    replica_start(&rig->nodes[C]);
    for (int start = 0; start < 2; start++) {
        replica_stop(wiped);
        replica_start(wiped);
        groups_note_all_open(wiped->groups);
        sim_run_for(rig->sim, 10000);
        assert_null(rig_leader(rig));
        assert_int_equal(log_leader(group_log(wiped->catalog)), 0);
    }
    replica_start(&rig->nodes[A]);
    rig_await_formed(rig);
    rig_await_agreement(rig);
    replica_stop(wiped);
    replica_start(wiped);
    assert_false(replica_status(wiped).is_repairing);
    rig_finish(&rig);
}

/* As after a power loss that also ruins the journal: the node never heard of the log. */
static void a_replica_that_went_with_lost_commits_is_not_taken_for_a_new_one(void **state) {
    (void)state;
    struct rig *rig = rig_formed(1, 3);
    struct replica *hurt = &rig->nodes[B];
    struct buffer manifest = {0};
    replica_stop(hurt);
    replica_start(hurt);
    assert_int_equal(file_load(hurt->os, "/data0/manifest-0", SIZE_MAX, &manifest), 0);
    rig_declare(rig, 3);
    rig_commit(rig, 5);
    rig_await_agreement(rig);
    replica_stop(&rig->nodes[C]);
    rig_commit(rig, 5);
    stop_all(rig);

    lose_ledger(hurt);
    lose_files_of_log(hurt, RIG_LOG_ID);
    struct os *os = sim_boot(hurt->host);
    struct file *file;
    assert_int_equal(file_open(os, "/data0/manifest-0", FILE_WRITE | FILE_CREATE, &file), 0);
    assert_int_equal(file_write(file, buffer_bytes(&manifest), 0), 0);
    file_close(&file);
    buffer_free(&manifest);
    /* A start that ends just after recovery must not be the only one to know. */
    struct store *store =
        store_open(os, &(struct store_options){.directory = "/data0"}, &(struct error){0});
    store_close(&store);
    os_free(&os);

    replica_start(hurt);
    replica_start(&rig->nodes[C]);
    sim_run_for(rig->sim, LONG_MS);
    assert_null(rig_leader(rig));
    replica_start(&rig->nodes[A]);
    rig_finish(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flipped_bit_is_mended_without_a_copy),
        cmocka_unit_test(a_replica_with_a_hole_wins_no_election),
        cmocka_unit_test(a_replica_stands_only_once_it_has_checked_and_mended_its_files),
        cmocka_unit_test(a_damaged_replica_and_a_whole_one_go_on_while_the_third_is_dead),
        cmocka_unit_test(replicas_that_are_all_damaged_in_different_entries_lose_nothing),
        cmocka_unit_test(an_entry_that_all_have_lost_stops_the_log_until_it_is_salvaged),
        cmocka_unit_test(an_entry_of_an_old_term_is_borrowed_from_a_replica_that_is_behind),
        cmocka_unit_test(a_replica_that_has_forgotten_still_lends),
        cmocka_unit_test(a_copy_takes_no_entry_away_that_its_leader_cannot_give_back),
        cmocka_unit_test(a_leader_that_reads_a_flipped_bit_steps_down_and_is_repaired),
        cmocka_unit_test(a_scrub_finds_and_mends_what_nobody_reads),
        cmocka_unit_test(a_segment_that_cannot_be_read_is_made_anew_from_the_peers),
        cmocka_unit_test(a_replica_that_lost_every_file_gets_a_copy),
        cmocka_unit_test(a_damaged_replica_helps_elect_nobody_who_might_lack_what_it_lost),
        cmocka_unit_test(one_intact_replica_repairs_the_other_two),
        cmocka_unit_test(a_node_takes_its_id_back_from_the_catalog_if_its_identity_file_is_lost),
        cmocka_unit_test(a_node_that_lost_all_but_its_identity_helps_elect_nobody_until_repaired),
        cmocka_unit_test(a_replica_that_went_with_lost_commits_is_not_taken_for_a_new_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
