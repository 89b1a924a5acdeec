/* Finding damage before a reader does, and mending the twinned log. */
#include "unit/store_damage.h"

#include <errno.h>

static void a_scrub_names_a_flipped_bit_in_any_file_and_nothing_else(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct rig rig;
        populate(&rig, seed);
        rig.options.scrub_interval_ms = 1000;
        rig_restart(&rig);
        sim_run_for(rig.sim, 1500);
        assert_int_equal(store_stats(rig.store).scrubs, 1);
        assert_int_equal(store_stats(rig.store).damaged_files, 0);
        struct file_ids files = rig_list_files(&rig);
        struct path path = path_of_file("/data", files.items[seed % files.count]);
        file_ids_free(&files);
        harm_file(&rig, path, FLIP);
        sim_run_for(rig.sim, 3000);
        assert_true(rig_logged(&rig, path.text));
        assert_int_equal(store_stats(rig.store).damaged_files, 1);
        store_rig_free(&rig);
    }
}

static bool is_checked(void *log) {
    return disk_log_is_checked(log);
}

static void a_check_on_a_slow_disk_gives_up_on_the_backlog_but_never_on_the_tail(void **state) {
    (void)state;
    for (size_t segment = 0; segment < 2; segment++) {
        struct rig rig;
        rig_init(&rig, 1);
        rig_boot(&rig);
        struct log *log = open_log(&rig, 0);
        rig_fill(log, 40 * ENTRIES_PER_SEGMENT, 1000, LOG_SYNC);
        log_save_snapshot(log, (struct log_snapshot){.index = 20 * ENTRIES_PER_SEGMENT},
                          &(struct log_range){1, log_last(log)}, 1);
        rig_stop(&rig);
        struct file_ids files = rig_list_files(&rig);
        harm_file(&rig, path_of_file("/data", files.items[20 * segment]), FLIP);
        file_ids_free(&files);
        rig_boot(&rig);
        sim_conditions(rig.host)->job_delay_us = 500000;
        disk_log_check(disk_of(&rig, 0));
        assert_true(sim_run_until(rig.sim, is_checked, disk_of(&rig, 0), 11000));
        assert_int_equal(disk_log_is_flawed(disk_of(&rig, 0)), segment == 1);
        store_rig_free(&rig);
    }
}

static void any_file_of_the_twinned_log_is_mended_at_a_start_or_by_a_scrub(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 48; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        rig.options.scrub_interval_ms = 1000;
        rig_boot(&rig);
        struct log *log = store_open_log(rig.store, STORE_TWINNED_LOG, LOG_DURABLE);
        rig_fill(log, ENTRIES, 1000, LOG_SYNC);
        log_save_snapshot(log, (struct log_snapshot){.index = 1}, &(struct log_range){1, 1}, 1);
        rig_restart(&rig);
        struct file_ids files = rig_list_files(&rig);
        struct file_id hit = files.items[sim_random(rig.sim, files.count)];
        file_ids_free(&files);
        for (int i = 0; i < 2; i++, hit = file_twin(hit)) {
            harm_file(&rig, path_of_file("/data", hit), seed % HARM_COUNT);
            if (seed % 2 == 0)
                rig_restart(&rig);
            else
                sim_run_for(rig.sim, 2500);
            assert_true(rig_logged(&rig, path_of_file("/data", hit).text));
        }
        rig_crash(&rig, SIM_POWER_LOSS);
        rig_boot(&rig);
        log = store_open_log(rig.store, STORE_TWINNED_LOG, LOG_DURABLE);
        assert_int_equal(rig_survey(&rig, log).found, ENTRIES);
        assert_false(rig_logged(&rig, "damaged file"));
        store_rig_free(&rig);
    }
}

static void a_read_of_the_twinned_log_mends_what_it_finds(void **state) {
    (void)state;
    for (enum harm harm = 0; harm < HARM_COUNT; harm++) {
        struct rig rig;
        rig_init(&rig, harm);
        rig_boot(&rig);
        rig_fill(store_open_log(rig.store, STORE_TWINNED_LOG, LOG_DURABLE), ENTRIES, 1000,
                 LOG_SYNC);
        rig_restart(&rig);
        harm_file(&rig, path_of_file("/data", (struct file_id){STORE_TWINNED_LOG, .number = 2}),
                  harm);
        struct log *log = store_open_log(rig.store, STORE_TWINNED_LOG, LOG_DURABLE);
        assert_int_equal(rig_survey(&rig, log).found, ENTRIES);
        assert_true(rig_logged(&rig, "made again from its twin"));
        store_rig_free(&rig);
    }
}

static void a_check_waits_for_descriptors_but_takes_any_other_failure_for_a_flaw(void **state) {
    (void)state;
    static const int failures[] = {EMFILE, EIO, EUCLEAN, EACCES};
    for (size_t i = 0; i < ARRAY_LEN(failures); i++) {
        struct rig rig;
        populate(&rig, i);
        rig_restart(&rig);
        sim_conditions(rig.host)->read_error = failures[i];
        disk_log_check(disk_of(&rig, 0));
        sim_run_for(rig.sim, 500);
        assert_int_equal(disk_log_is_checked(disk_of(&rig, 0)), failures[i] != EMFILE);
        sim_conditions(rig.host)->read_error = 0;
        assert_true(sim_run_until(rig.sim, is_checked, disk_of(&rig, 0), 500));
        assert_int_equal(disk_log_is_flawed(disk_of(&rig, 0)), failures[i] != EMFILE);
        store_rig_free(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scrub_names_a_flipped_bit_in_any_file_and_nothing_else),
        cmocka_unit_test(a_check_on_a_slow_disk_gives_up_on_the_backlog_but_never_on_the_tail),
        cmocka_unit_test(any_file_of_the_twinned_log_is_mended_at_a_start_or_by_a_scrub),
        cmocka_unit_test(a_read_of_the_twinned_log_mends_what_it_finds),
        cmocka_unit_test(a_check_waits_for_descriptors_but_takes_any_other_failure_for_a_flaw),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
