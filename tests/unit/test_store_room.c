/* The store within the limits of its disk and its descriptors. */
#include "unit/store_rig.h"

#include "base/numbers.h"
#include "os/file.h"
#include "os/process.h"

#include <stdio.h>

enum { LOGS = 60 };

static struct log *open_log(struct rig *rig, uint64_t number) {
    return store_open_log(rig->store, number + 1, LOG_DURABLE);
}

static void assert_all_committed(struct rig *rig) {
    for (uint64_t i = 0; i < LOGS; i++)
        assert_int_equal(log_committed(open_log(rig, i)), log_last(open_log(rig, i)));
}

/* One entry for every log at once, again and again, as far as the store admits them. */
static void fan_out_until_full(struct rig *rig, size_t size) {
    for (int round = 0; !store_is_full(rig->store); round++) {
        assert_in_range(round, 0, 1000);
        for (uint64_t i = 0; i < LOGS; i++)
            if (log_has_room(open_log(rig, i), size, FOR_MESSAGES))
                rig_fill(open_log(rig, i), 1, size, LOG_SYNC);
        rig_settle(rig);
    }
}

/* As queues do when they are purged together. */
static void drain_all(struct rig *rig) {
    for (uint64_t i = 0; i < LOGS; i++)
        if (log_last(open_log(rig, i)) > 0)
            rig_fill(open_log(rig, i), 1, 20, LOG_LAZY);
    for (uint64_t i = 0; i < LOGS; i++) {
        struct log *log = open_log(rig, i);
        for (int tries = 0; !log_has_room(log, 0, FOR_SNAPSHOT); tries++) {
            assert_in_range(tries, 0, 10);
            rig_settle(rig);
        }
        log_save_snapshot(log, (struct log_snapshot){.index = log_last(log)}, NULL, 0);
    }
    sim_run_for(rig->sim, 2000);
}

static void a_disk_that_a_fan_out_has_filled_can_be_drained(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        if (seed % 2 == 0)
            sim_conditions(rig.host)->disk_bytes = 1500 * KIB + sim_random(rig.sim, 1000 * KIB);
        else
            sim_conditions(rig.host)->disk_files = 40 + sim_random(rig.sim, 150);
        rig_boot(&rig);
        fan_out_until_full(&rig, 1000 << sim_random(rig.sim, 7));
        assert_all_committed(&rig);
        if (seed / 2 % 2 == 0) {
            rig_crash(&rig, SIM_POWER_LOSS);
            rig_boot(&rig);
        }
        drain_all(&rig);
        assert_all_committed(&rig);
        assert_false(store_is_full(rig.store));
        assert_false(rig_logged(&rig, "trying again"));
        store_rig_free(&rig);
    }
}

static void inodes_that_another_program_takes_leave_enough_to_drain_and_restart(void **state) {
    (void)state;
    struct rig rig;
    rig_init(&rig, 1);
    sim_conditions(rig.host)->disk_files = 1000;
    rig_boot(&rig);
    for (uint64_t i = 0; i < 20; i++)
        rig_fill(open_log(&rig, i), 3, 100, LOG_SYNC);
    rig_settle(&rig);
    for (int number = 0, result = 0; result == 0; number++) {
        char path[32];
        snprintf(path, sizeof path, "/other-%d", number);
        result = directory_create(rig.os, path);
    }
    rig_stop(&rig);
    rig_boot(&rig);
    assert_true(rig_logged(&rig, "short of inodes"));
    assert_false(log_has_room(open_log(&rig, 0), 100, FOR_MESSAGES));
    drain_all(&rig);
    assert_all_committed(&rig);
    store_rig_free(&rig);
}

static void many_logs_need_no_more_descriptors_than_are_kept_for_them(void **state) {
    (void)state;
    struct rig rig;
    rig_init(&rig, 1);
    rig_boot(&rig);
    sim_conditions(rig.host)->open_files = process_file_limit(rig.os);
    while (store_stats(rig.store).checkpoints < 4) {
        for (uint64_t i = 0; i < LOGS; i++)
            rig_fill(open_log(&rig, i), 1, 500, LOG_SYNC);
        rig_settle(&rig);
        assert_all_committed(&rig);
    }
    assert_false(rig_logged(&rig, "cannot"));
    store_rig_free(&rig);
}

static void a_failed_writeback_loses_nothing_even_if_its_file_was_closed(void **state) {
    (void)state;
    unsigned halts = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        rig.options.segment_bytes = MIB;
        rig_boot(&rig);
        uint64_t logs = seed % 3 == 0 ? 2 : LOGS; /* two stay open */
        for (uint64_t i = 0; i < logs; i++)
            rig_fill(open_log(&rig, i), 2, 100, LOG_SYNC);
        rig_settle(&rig);
        if (seed % 2 == 0) { /* while the journal is replayed */
            rig_crash(&rig, SIM_KILL);
            rig_boot(&rig);
        }
        assert_true(sim_fail_writeback(rig.host));
        uint64_t checkpoints = store_stats(rig.store).checkpoints;
        while (!sim_has_halted(rig.host) && store_stats(rig.store).checkpoints < checkpoints + 2) {
            rig_fill(open_log(&rig, LOGS), 10, 1000, LOG_SYNC);
            rig_settle(&rig);
        }
        if (sim_has_halted(rig.host)) {
            halts++;
            assert_true(rig_logged(&rig, "cannot sync /data/logs/"));
            sim_abandon(&rig.os, rig.store);
            rig_boot(&rig);
            rig_settle(&rig);
        }
        rig_crash(&rig, SIM_POWER_LOSS);
        rig_boot(&rig);
        for (uint64_t i = 0; i < logs; i++)
            assert_int_equal(rig_survey(&rig, open_log(&rig, i)).found, 2);
        store_rig_free(&rig);
    }
    assert_in_range(halts, 1, 59);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_disk_that_a_fan_out_has_filled_can_be_drained),
        cmocka_unit_test(inodes_that_another_program_takes_leave_enough_to_drain_and_restart),
        cmocka_unit_test(many_logs_need_no_more_descriptors_than_are_kept_for_them),
        cmocka_unit_test(a_failed_writeback_loses_nothing_even_if_its_file_was_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
