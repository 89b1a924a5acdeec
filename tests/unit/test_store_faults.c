/* Damaged files and failing disks. */
#include "unit/store_damage.h"

#include "base/numbers.h"

#include <errno.h>

static enum log_read_result read_snapshot(struct rig *rig, uint64_t id) {
    struct log_snapshot snapshot;
    enum log_read_result result = rig_snapshot(rig, open_log(rig, id), &snapshot);
    if (result == LOG_FOUND) {
        assert_int_equal(snapshot.index, SNAPSHOT_INDEX);
        assert_true(bytes_is(snapshot.state.bytes, "the machine's state"));
        slice_release(&snapshot.state);
    }
    return result;
}

static void assert_whole(struct rig *rig, uint64_t id) {
    assert_int_equal(rig_survey(rig, open_log(rig, id)).found, ENTRIES);
    assert_int_equal(read_snapshot(rig, id), LOG_FOUND);
}

static void assert_still_works(struct rig *rig) {
    struct log *log = open_log(rig, 0);
    size_t found = rig_survey(rig, log).found;
    for (int i = 0; i < 30; i++) { /* enough for the journal to turn */
        rig_fill(log, 1, 10000, LOG_SYNC);
        rig_settle(rig);
    }
    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 0)).found, found + 30);
}

static void damage_to_a_file_of_a_log_is_named_and_costs_only_what_was_hit(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 45; seed++) {
        struct rig rig;
        enum harm harm = seed % HARM_COUNT;
        populate(&rig, seed);
        rig_stop(&rig);
        struct file_ids files = rig_list_files(&rig);
        struct file_id hit = files.items[sim_random(rig.sim, files.count)];
        file_ids_free(&files);
        uint64_t number = hit.log - 1;
        harm_file(&rig, path_of_file("/data", hit), harm);

        rig_boot(&rig);
        assert_int_equal(disk_log_is_flawed(disk_of(&rig, number)), harm != FLIP);
        struct survey survey = rig_survey(&rig, open_log(&rig, number));
        assert_int_equal(survey.found + survey.damaged, ENTRIES);
        if (hit.kind == KIND_SEGMENT)
            assert_in_range(survey.damaged, 1, harm == FLIP ? 1 : ENTRIES_PER_SEGMENT);
        else
            assert_int_equal(read_snapshot(&rig, number), LOG_DAMAGED);
        assert_true(rig_logged(&rig, path_of_file("/data", hit).text));
        assert_whole(&rig, !number);

        assert_still_works(&rig);
        for (uint64_t i = 0; i < LOGS; i++) {
            disk_log_check(disk_of(&rig, i));
            rig_settle(&rig);
            assert_true(disk_log_is_checked(disk_of(&rig, i)));
            assert_int_equal(disk_log_is_flawed(disk_of(&rig, i)), i == number);
        }
        struct disk_stretch flaw = {0};
        assert_int_equal(disk_log_find_flaw(disk_of(&rig, number), 0, &flaw),
                         hit.kind == KIND_SEGMENT);
        assert_true(flaw.file == hit.number || disk_log_snapshot_is_flawed(disk_of(&rig, number)));
        store_rig_free(&rig);
    }
}

static void a_damaged_manifest_costs_nothing(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct rig rig;
        populate(&rig, seed);
        rig_crash(&rig, SIM_POWER_LOSS);
        struct path path = path_of_copy("/data", KIND_MANIFEST, seed % 2);
        harm_file(&rig, path, seed % HARM_COUNT);
        rig_boot(&rig);
        assert_true(rig_logged(&rig, path.text));
        assert_whole(&rig, 0);
        assert_false(disk_log_has_forgotten(disk_of(&rig, 0)));
        rig_stop(&rig);
        rig_remove_file(&rig,
                        path_of_copy("/data", KIND_MANIFEST, !(seed % 2))); /* it was mended */
        rig_boot(&rig);
        assert_whole(&rig, 1);
        store_rig_free(&rig);
    }
}

static void without_either_manifest_everything_is_taken_from_the_other_files(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 18; seed++) {
        struct rig rig;
        populate(&rig, seed);
        if (seed / HARM_COUNT % 3 == 0)
            rig_stop(&rig);
        else
            rig_crash(&rig, seed / HARM_COUNT % 3 == 1 ? SIM_KILL : SIM_POWER_LOSS);
        for (unsigned copy = 0; copy < 2; copy++)
            harm_file(&rig, path_of_copy("/data", KIND_MANIFEST, copy), seed % HARM_COUNT);
        rig_boot(&rig);
        assert_true(rig_logged(&rig, "damaged file: /data/manifest-1"));
        assert_true(disk_log_has_forgotten(disk_of(&rig, 0)));
        assert_whole(&rig, 0);
        assert_whole(&rig, 1);
        assert_still_works(&rig);
        store_rig_free(&rig);
    }
}

static void a_segment_that_is_lost_with_the_ledger_is_still_missed_by_a_replica(void **state) {
    (void)state;
    struct rig rig;
    rig_init(&rig, 1);
    rig_boot(&rig);
    for (uint64_t index = 1; index <= ENTRIES; index++) {
        struct disk_entry entry = stamped_entry(index, 1000);
        entry.entry.index = index;
        entry.term = 1;
        disk_log_append(disk_of(&rig, 0), &entry, LOG_SYNC);
        slice_release(&entry.entry.body);
    }
    rig_stop(&rig);
    struct file_ids files = rig_list_files(&rig);
    rig_remove_file(&rig, path_of_file("/data", files.items[1]));
    file_ids_free(&files);
    for (unsigned copy = 0; copy < 2; copy++) {
        rig_remove_file(&rig, path_of_copy("/data", KIND_MANIFEST, copy));
        rig_remove_file(&rig, path_of_copy("/data", KIND_JOURNAL, copy));
    }
    rig_boot(&rig);
    struct survey survey = rig_survey(&rig, open_log(&rig, 0));
    assert_int_equal(survey.damaged, ENTRIES_PER_SEGMENT);
    assert_int_equal(survey.found, ENTRIES - ENTRIES_PER_SEGMENT);
    store_rig_free(&rig);
}

/* After a kill the segments hold everything, so nothing at all may be lost. After a power loss,
 * what only the journal held may be; but then the log must know. */
static void damage_to_the_journal_is_never_taken_for_a_torn_write(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 96; seed++) {
        struct rig rig;
        enum sim_crash crash = seed / 6 % 2;
        populate(&rig, seed);
        rig_crash(&rig, SIM_KILL);
        if (crash == SIM_POWER_LOSS) { /* once the receipt of the last commit has been flushed */
            rig_boot(&rig);
            rig_crash(&rig, SIM_POWER_LOSS);
        }
        struct path path = path_of_copy("/data", KIND_JOURNAL, seed % 2);
        harm_file(&rig, path, seed % HARM_COUNT);
        rig_boot(&rig);
        if (crash == SIM_KILL)
            assert_whole(&rig, 0);
        if (rig_survey(&rig, open_log(&rig, 0)).found < ENTRIES) {
            assert_true(rig_logged(&rig, path.text));
            assert_true(log_last(open_log(&rig, 0)) == 0 ||
                        disk_log_has_forgotten(disk_of(&rig, 0)) ||
                        disk_log_is_flawed(disk_of(&rig, 0)));
        }
        assert_still_works(&rig);
        store_rig_free(&rig);
    }
}

static void a_flip_anywhere_in_the_last_commit_is_reported(void **state) {
    (void)state;
    for (uint64_t offset = 0; offset < 200; offset += 7) {
        struct rig rig;
        rig_init(&rig, offset);
        rig_boot(&rig);
        rig_fill(open_log(&rig, 0), 1, 100, LOG_SYNC);
        rig_settle(&rig);
        rig_crash(&rig, SIM_KILL);
        assert_true(sim_flip_bit(rig.host, "/data/journal-0", 4096 + offset, offset % 8));
        rig_boot(&rig);
        assert_true(rig_logged(&rig, "damaged file: /data/journal-0"));
        assert_int_equal(rig_survey(&rig, open_log(&rig, 0)).found, 1);
        store_rig_free(&rig);
    }
}

static bool is_committed(void *log) {
    return log_committed(log) == log_last(log);
}

static void a_first_start_may_be_killed_anywhere(void **state) {
    (void)state;
    for (unsigned seed = 0; seed < 120; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        sim_crash_at_change(rig.host, 1 + seed / 4, SIM_KILL);
        rig_boot(&rig);
        sim_crash_at_change(rig.host, 0, SIM_KILL);
        sim_conditions(rig.host)->job_delay_us = 1000;
        rig_restart(&rig);
        rig_fill(open_log(&rig, 0), 1, 10, LOG_SYNC);
        assert_true(sim_run_until(rig.sim, is_committed, open_log(&rig, 0), 1000));
        rig_crash(&rig, SIM_POWER_LOSS);
        rig_boot(&rig);
        assert_int_equal(rig_survey(&rig, open_log(&rig, 0)).found, 1);
        store_rig_free(&rig);
    }
}

static void a_full_disk_can_be_drained_and_then_takes_writes_again(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        sim_conditions(rig.host)->disk_bytes = 1500 * KIB + sim_random(rig.sim, 500 * KIB);
        rig_boot(&rig);
        struct log *log = open_log(&rig, 0);
        while (!log_is_full(log)) {
            rig_fill(log, 10, 1000, LOG_SYNC);
            rig_settle(&rig);
        }
        assert_true(store_is_full(rig.store));
        for (int acks = 0; acks < 200; acks++) {
            rig_fill(log, 1, 20, LOG_LAZY);
            rig_settle(&rig);
        }
        assert_int_equal(log_committed(log), log_last(log));

        rig_crash(&rig, SIM_POWER_LOSS);
        rig_boot(&rig);
        log = open_log(&rig, 0);
        assert_true(log_is_full(log));
        assert_int_equal(rig_survey(&rig, log).found, log_last(log));
        log_save_snapshot(log, (struct log_snapshot){.index = log_last(log)}, NULL, 0);
        sim_run_for(rig.sim, 2000);
        assert_false(log_is_full(log));
        assert_still_works(&rig);
        store_rig_free(&rig);
    }
}

static void a_failed_write_or_sync_halts_the_node_and_commits_nothing(void **state) {
    (void)state;
    for (int in_sync = 0; in_sync < 2; in_sync++) {
        struct rig rig;
        populate(&rig, 1);
        struct sim_conditions *conditions = sim_conditions(rig.host);
        int *error = in_sync ? &conditions->sync_error : &conditions->write_error;
        *error = EIO;
        rig_fill(open_log(&rig, 0), 1, 10, LOG_SYNC);
        rig_settle(&rig);
        assert_true(sim_has_halted(rig.host));
        assert_true(rig_logged(&rig, in_sync ? "cannot sync /data/" : "cannot write /data/"));
        assert_int_equal(log_committed(open_log(&rig, 0)), ENTRIES);
        sim_abandon(&rig.os, rig.store);

        *error = 0;
        rig_boot(&rig);
        assert_whole(&rig, 0);
        store_rig_free(&rig);
    }
}

static void a_lack_of_descriptors_only_delays_a_commit(void **state) {
    (void)state;
    struct rig rig;
    populate(&rig, 1);
    sim_conditions(rig.host)->write_error = EMFILE;
    rig_fill(open_log(&rig, 0), 1, 10, LOG_SYNC);
    sim_run_for(rig.sim, 500);
    assert_int_equal(log_committed(open_log(&rig, 0)), ENTRIES);
    sim_conditions(rig.host)->write_error = 0;
    sim_run_for(rig.sim, 500);
    assert_int_equal(log_committed(open_log(&rig, 0)), ENTRIES + 1);
    store_rig_free(&rig);
}

static void a_failed_read_is_tried_again_and_not_taken_for_damage(void **state) {
    (void)state;
    struct rig rig;
    struct log_entry entry;
    populate(&rig, 1);
    rig_restart(&rig);
    sim_conditions(rig.host)->read_error = EIO;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(log_read(open_log(&rig, 0), 1, &entry), LOG_LOADING);
        sim_run_for(rig.sim, 500);
    }
    assert_true(rig_logged(&rig, "cannot read /data/logs/"));
    sim_conditions(rig.host)->read_error = 0;
    assert_whole(&rig, 0);
    assert_int_equal(store_stats(rig.store).damaged_files, 0);
    store_rig_free(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_to_a_file_of_a_log_is_named_and_costs_only_what_was_hit),
        cmocka_unit_test(a_damaged_manifest_costs_nothing),
        cmocka_unit_test(without_either_manifest_everything_is_taken_from_the_other_files),
        cmocka_unit_test(a_segment_that_is_lost_with_the_ledger_is_still_missed_by_a_replica),
        cmocka_unit_test(damage_to_the_journal_is_never_taken_for_a_torn_write),
        cmocka_unit_test(a_flip_anywhere_in_the_last_commit_is_reported),
        cmocka_unit_test(a_first_start_may_be_killed_anywhere),
        cmocka_unit_test(a_full_disk_can_be_drained_and_then_takes_writes_again),
        cmocka_unit_test(a_failed_write_or_sync_halts_the_node_and_commits_nothing),
        cmocka_unit_test(a_lack_of_descriptors_only_delays_a_commit),
        cmocka_unit_test(a_failed_read_is_tried_again_and_not_taken_for_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
