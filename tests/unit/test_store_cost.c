/* The bytes that the store reads and writes, and what is safe although it was not written twice. */
#include "unit/store_damage.h"

#include "base/numbers.h"
#include "store/space.h"

enum { ENTRY_BYTES = 2000, WIDE = 50 };

static int set_up(void **state) {
    struct rig *rig = *state = memory_alloc(sizeof *rig);
    rig_init(rig, 1);
    rig->options.segment_bytes = MIB;
    rig->options.cache_bytes = MIB;
    rig_boot(rig);
    return 0;
}

static int tear_down(void **state) {
    store_rig_free(*state);
    free(*state);
    return 0;
}

static void read_entry(struct rig *rig, uint64_t log, uint64_t index) {
    struct log_entry entry;
    assert_int_equal(rig_read(rig, open_log(rig, log), index, &entry), LOG_FOUND);
    assert_int_equal(stamp_of(&entry), index);
    slice_release(&entry.body);
}

static size_t count_files(struct rig *rig) {
    struct file_ids files = rig_list_files(rig);
    free(files.items);
    return files.count;
}

static void scattered_reads_cost_little_more_than_their_entries(void **state) {
    enum { COUNT = 5003, STEP = 1237 }; /* a prime, so that each is read once */
    struct rig *rig = *state;
    rig_fill(open_log(rig, 0), COUNT, ENTRY_BYTES, LOG_SYNC);
    rig_restart(rig);
    for (uint64_t i = 0; i < COUNT; i++)
        read_entry(rig, 0, i * STEP % COUNT + 1);
    assert_in_range(store_stats(rig->store).read_bytes, 0, COUNT * ENTRY_BYTES * 3 / 2);
}

/* As when delayed messages have a few delays in turn. */
static void interleaved_readers_do_not_each_read_everything(void **state) {
    enum { COUNT = 4000, CLASSES = 4 };
    struct rig *rig = *state;
    rig_fill(open_log(rig, 0), COUNT, ENTRY_BYTES, LOG_SYNC);
    rig_restart(rig);
    for (uint64_t first = 1; first <= CLASSES; first++)
        for (uint64_t index = first; index <= COUNT; index += CLASSES)
            read_entry(rig, 0, index);
    assert_in_range(store_stats(rig->store).read_bytes, 0, 2 * COUNT * ENTRY_BYTES);
}

static void slow_readers_do_not_evict_each_others_entries(void **state) {
    enum { READERS = 100, COUNT = 4, BYTES = 40000, MESSAGES_EACH = 5 };
    struct rig *rig = *state;
    for (uint64_t log = 0; log < READERS; log++)
        rig_fill(open_log(rig, log), COUNT, BYTES, LOG_SYNC);
    rig_restart(rig);
    for (uint64_t message = 0; message < (uint64_t)COUNT * MESSAGES_EACH; message++)
        for (uint64_t log = 0; log < READERS; log++)
            read_entry(rig, log, message / MESSAGES_EACH + 1);
    assert_in_range(store_stats(rig->store).read_bytes, 0, READERS * COUNT * BYTES * 3 / 2);
    sim_run_for(rig->sim, 5000);
    assert_in_range(store_stats(rig->store).memory_bytes, 0, MIB);
}

static void a_deferred_entry_is_written_to_the_journal_alone_and_survives(void **state) {
    struct rig *rig = *state;
    for (uint64_t log = 0; log < WIDE; log++) {
        log_defer(open_log(rig, log), true);
        rig_fill(open_log(rig, log), 1, ENTRY_BYTES, LOG_SYNC);
    }
    rig_settle(rig);
    assert_int_equal(log_committed(open_log(rig, 0)), 1);
    assert_int_equal(count_files(rig), 0);
    for (int crashes = 0; crashes < 2; crashes++) {
        rig_crash(rig, SIM_POWER_LOSS);
        rig_boot(rig);
        for (uint64_t log = 0; log < WIDE; log++)
            read_entry(rig, log, 1);
        rig_settle(rig);
    }
}

static void a_segment_takes_only_the_bodies_that_were_not_dropped(void **state) {
    enum { COUNT = 1000, LASTING = 500 };
    struct rig *rig = *state;
    struct log *log = open_log(rig, 0);
    log_defer(log, true);
    for (uint64_t index = 1; index <= COUNT; index++) {
        rig_fill(log, 1, ENTRY_BYTES, LOG_SYNC);
        sim_run_for(rig->sim, 2);
        if (index != LASTING)
            log_drop_body(log, index);
    }
    assert_true(store_stats(rig->store).checkpoints > 2);
    assert_in_range(store_stats(rig->store).file_bytes, ENTRY_BYTES, COUNT * ENTRY_BYTES / 20);
    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);
    read_entry(rig, 0, LASTING);
}

static void a_quiet_node_flushes_its_entries_and_cuts_back_its_journal(void **state) {
    struct rig *rig = *state;
    log_defer(open_log(rig, 0), true);
    for (int i = 0; i < 30; i++) {
        rig_fill(open_log(rig, 0), 20, ENTRY_BYTES, LOG_SYNC);
        sim_run_for(rig->sim, i == 28 ? 2000 : 5);
    }
    sim_run_for(rig->sim, 25000);
    assert_false(log_is_deferring(open_log(rig, 0)));
    for (unsigned copy = 0; copy < 2; copy++) {
        struct buffer journal = rig_load_file(rig, path_of_copy("/data", KIND_JOURNAL, copy));
        assert_in_range(journal.len, 0, rig->options.journal_bytes / 4);
        buffer_free(&journal);
    }
    uint64_t writes = sim_disk_counts(rig->host).writes;
    sim_run_for(rig->sim, 60000);
    assert_int_equal(sim_disk_counts(rig->host).writes, writes);
    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 0)).found, 600);
}

static void a_flip_among_deferred_entries_is_reported_and_costs_one_commit_at_most(void **state) {
    (void)state;
    enum { COMMITS = 3 };
    for (uint64_t seed = 0; seed < 60; seed++) {
        struct rig rig;
        rig_init(&rig, seed);
        rig_boot(&rig);
        log_defer(open_log(&rig, 0), true);
        for (int i = 0; i < COMMITS; i++) {
            rig_fill(open_log(&rig, 0), 2, 200, LOG_SYNC);
            rig_settle(&rig);
        }
        rig_crash(&rig, SIM_KILL);
        uint64_t commit = seed % COMMITS;
        assert_true(sim_flip_bit(rig.host, "/data/journal-0", 4096 * (commit + 1) + seed * 8, 1));
        for (int start = 0; start < 2; start++) {
            rig_boot(&rig);
            assert_true(rig_logged(&rig, "damaged file: /data/journal-0"));
            struct survey survey = rig_survey(&rig, open_log(&rig, 0));
            assert_in_range(survey.found, 2 * COMMITS - 2, 2 * COMMITS - 1);
            if (commit < COMMITS - 1)
                assert_int_equal(survey.found + survey.damaged, 2 * COMMITS);
            assert_true(disk_log_has_forgotten(disk_of(&rig, 0)));
            rig_crash(&rig, SIM_POWER_LOSS);
        }
        store_rig_free(&rig);
    }
}

static void logs_without_files_can_be_drained_when_another_program_takes_the_inodes(void **state) {
    struct rig *rig = *state;
    for (uint64_t log = 0; log < WIDE; log++) {
        log_defer(open_log(rig, log), true);
        rig_fill(open_log(rig, log), 1, ENTRY_BYTES, LOG_SYNC);
    }
    rig_settle(rig);
    sim_conditions(rig->host)->disk_files = sim_used_files(rig->host);
    sim_run_for(rig->sim, 200);
    assert_false(log_has_room(open_log(rig, 0), MIB, FOR_MESSAGES));
    for (uint64_t log = 0; log < WIDE; log++) {
        rig_fill(open_log(rig, log), 1, 20, LOG_LAZY);
        sim_run_for(rig->sim, 500);
        assert_int_equal(log_committed(open_log(rig, log)), 2);
    }
    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 0)).found, 2);
}

static void fan_out(struct rig *rig, uint64_t count, size_t bytes) {
    for (uint64_t index = 1; index <= count; index++) {
        struct log_entry entry = stamped_entry(index, bytes).entry;
        struct slice held[WIDE];
        for (uint64_t log = 0; log < WIDE; log++)
            held[log] = slice_retain(entry.body);
        for (uint64_t log = 0; log < WIDE; log++)
            log_append(open_log(rig, log), (struct bytes){entry.head, entry.head_len}, held[log],
                       LOG_SYNC);
        for (uint64_t log = 0; log < WIDE; log++)
            slice_release(&held[log]);
        slice_release(&entry.body);
        rig_settle(rig);
    }
}

static void a_shared_body_stays_until_its_last_log_has_gone(void **state) {
    enum { COUNT = 30, BYTES = 50000 };
    struct rig *rig = *state;
    fan_out(rig, COUNT, BYTES);
    assert_in_range(store_stats(rig->store).file_bytes, 0, 3 * COUNT * BYTES);
    rig_crash(rig, SIM_KILL);
    for (unsigned copy = 0; copy < 2; copy++) /* so that the references are found by a scan */
        rig_remove_file(rig, path_of_copy("/data", KIND_MANIFEST, copy));
    for (uint64_t log = 0; log < WIDE; log++) {
        rig_restart(rig);
        assert_int_equal(rig_survey(rig, open_log(rig, log)).found, COUNT);
        store_destroy_log(rig->store, log + 1);
    }
    sim_run_for(rig->sim, 1000);
    assert_int_equal(count_files(rig), 0);
}

static void a_flip_in_a_shared_body_names_its_file_and_costs_one_entry(void **state) {
    struct rig *rig = *state;
    fan_out(rig, 3, ENTRY_BYTES);
    rig_stop(rig);
    struct file_ids files = rig_list_files(rig);
    size_t shared = 0;
    while (files.items[shared].log != SHARED_LOG)
        shared++;
    struct path path = path_of_file("/data", files.items[shared]);
    file_ids_free(&files);
    assert_true(sim_flip_bit(rig->host, path.text, ENTRY_BYTES * 3 / 2, 0));
    rig_boot(rig);
    struct survey survey = rig_survey(rig, open_log(rig, WIDE - 1));
    assert_int_equal(survey.found, 2);
    assert_int_equal(survey.damaged, 1);
    assert_true(rig_logged(rig, path.text));
}

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(scattered_reads_cost_little_more_than_their_entries),
        RIG_TEST(interleaved_readers_do_not_each_read_everything),
        RIG_TEST(slow_readers_do_not_evict_each_others_entries),
        RIG_TEST(a_deferred_entry_is_written_to_the_journal_alone_and_survives),
        RIG_TEST(a_segment_takes_only_the_bodies_that_were_not_dropped),
        RIG_TEST(a_quiet_node_flushes_its_entries_and_cuts_back_its_journal),
        cmocka_unit_test(a_flip_among_deferred_entries_is_reported_and_costs_one_commit_at_most),
        RIG_TEST(logs_without_files_can_be_drained_when_another_program_takes_the_inodes),
        RIG_TEST(a_shared_body_stays_until_its_last_log_has_gone),
        RIG_TEST(a_flip_in_a_shared_body_names_its_file_and_costs_one_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
