#include "unit/store_rig.h"

#include "base/numbers.h"

static int set_up(void **state) {
    struct rig *rig = *state = memory_alloc(sizeof *rig);
    rig_init(rig, 1);
    rig_boot(rig);
    return 0;
}

static int tear_down(void **state) {
    store_rig_free(*state);
    free(*state);
    return 0;
}

static struct log *open_log(struct rig *rig, uint64_t id) {
    return store_open_log(rig->store, id, LOG_DURABLE);
}

static size_t count_files(struct rig *rig) {
    sim_run_for(rig->sim, 1000); /* until the spares are gone */
    struct file_ids files = rig_list_files(rig);
    free(files.items);
    return files.count;
}

static void fill_in_steps(struct rig *rig, struct log *log, size_t steps,
                          enum log_durability durability) {
    for (; steps > 0; steps--) {
        rig_fill(log, 10, 1000, durability);
        rig_settle(rig);
    }
}

static void the_checksum_is_crc32c(void **state) {
    (void)state;
    assert_int_equal(checksum(0, BYTES("123456789")), 0xe3069283);
    assert_int_equal(checksum(checksum(0, BYTES("1234")), BYTES("56789")), 0xe3069283);
}

static void an_entry_is_committed_only_after_a_sync(void **state) {
    struct rig *rig = *state;
    struct log *log = open_log(rig, 1);
    rig_fill(log, 1, 10, LOG_VOLATILE);
    assert_int_equal(log_committed(log), 1);
    rig_fill(log, 1, 10, LOG_SYNC);
    rig_fill(log, 1, 10, LOG_VOLATILE);
    assert_int_equal(log_committed(log), 1);
    rig_settle(rig);
    assert_int_equal(log_committed(log), 3);
    rig_fill(log, 1, 10, LOG_LAZY);
    rig_settle(rig);
    assert_int_equal(log_committed(log), 4);

    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 1)).found, 4);
}

static void one_sync_serves_every_log(void **state) {
    struct rig *rig = *state;
    rig->options.journal_bytes = MIB;
    rig_restart(rig);
    uint64_t syncs = 0;
    for (int round = 0; round < 2; round++) { /* the first makes the journal grow */
        syncs = sim_disk_counts(rig->host).syncs;
        for (uint64_t id = 1; id <= 300; id++)
            rig_fill(open_log(rig, id), 1, 100, LOG_SYNC);
        rig_settle(rig);
    }
    assert_int_equal(sim_disk_counts(rig->host).syncs - syncs, 1);
    assert_int_equal(log_committed(open_log(rig, 300)), 2);
}

static void a_large_batch_is_written_once(void **state) {
    struct rig *rig = *state;
    uint64_t before = sim_disk_counts(rig->host).written_bytes;
    rig_fill(open_log(rig, 1), 1, 4 * MIB, LOG_SYNC);
    rig_settle(rig);
    assert_in_range(sim_disk_counts(rig->host).written_bytes - before, 4 * MIB, 4 * MIB + 64 * KIB);
}

static void unused_logs_and_volatile_traffic_never_touch_the_disk(void **state) {
    struct rig *rig = *state;
    struct sim_disk_counts before = sim_disk_counts(rig->host);
    for (uint64_t id = 2; id < 1000; id++)
        open_log(rig, id);
    struct log *log = store_open_log(rig->store, 1, LOG_TEMPORARY);
    rig_fill(log, 1, 1000, LOG_VOLATILE); /* one that is stuck */
    for (uint64_t index = 2; index < 5000; index++) {
        rig_fill(log, 1, 1000, LOG_VOLATILE);
        log_forget(log, index);
    }
    log_save_snapshot(log, (struct log_snapshot){.index = 4999}, &(struct log_range){1, 1}, 1);
    rig_settle(rig);
    assert_int_equal(rig_survey(rig, log).found, 1);
    assert_int_equal(sim_disk_counts(rig->host).writes, before.writes);
    assert_int_equal(sim_disk_counts(rig->host).syncs, before.syncs);
    assert_in_range(store_stats(rig->store).memory_bytes, 1000, 4000);
}

static void a_volatile_backlog_spills_without_a_sync_and_is_gone_after_a_restart(void **state) {
    struct rig *rig = *state;
    uint64_t syncs = sim_disk_counts(rig->host).syncs;
    struct log *log = store_open_log(rig->store, 1, LOG_TEMPORARY);
    fill_in_steps(rig, log, 100, LOG_VOLATILE);
    assert_in_range(store_stats(rig->store).memory_bytes, 0, 64 * KIB);
    assert_int_equal(rig_survey(rig, log).found, 1000);
    assert_in_range(store_stats(rig->store).memory_bytes, 0, 72 * KIB);
    assert_int_equal(sim_disk_counts(rig->host).syncs, syncs);

    rig_restart(rig);
    rig_settle(rig);
    assert_int_equal(store_stats(rig->store).logs, 0);
    assert_int_equal(count_files(rig), 0);
}

static void volatile_entries_wait_while_spilling_lags(void **state) {
    struct rig *rig = *state;
    struct log *log = open_log(rig, 1);
    rig_fill(log, 200, 1000, LOG_VOLATILE);
    assert_in_range(log_committed(log), 25, 45);
    rig_settle(rig);
    assert_int_equal(log_committed(log), 200);
}

static void settled_segments_are_deleted_wherever_they_lie(void **state) {
    struct rig *rig = *state;
    struct log *log = open_log(rig, 1);
    fill_in_steps(rig, log, 20, LOG_SYNC);
    assert_int_equal(count_files(rig), 13);
    const struct log_range keep[] = {{3, 3}, {100, 101}};
    log_save_snapshot(log, (struct log_snapshot){.index = 200}, keep, 2);
    rig_settle(rig);
    assert_int_equal(count_files(rig), 2 + 1);

    rig_restart(rig);
    log = open_log(rig, 1);
    assert_int_equal(rig_survey(rig, log).found, 2 * 16);
    log_save_snapshot(log, (struct log_snapshot){.index = 200}, NULL, 0);
    rig_settle(rig);
    assert_int_equal(count_files(rig), 1);
    assert_int_equal(log_last(log), 200);
}

static void a_busy_log_writes_over_a_spare_and_shows_nothing_of_it(void **state) {
    struct rig *rig = *state;
    fill_in_steps(rig, open_log(rig, 1), 2, LOG_SYNC);
    store_destroy_log(rig->store, 1);
    rig_settle(rig);
    rig_fill(open_log(rig, 2), 17, 1000, LOG_SYNC);
    rig_settle(rig);
    struct file_ids files = rig_list_files(rig);
    assert_int_equal(files.count, 2);
    struct buffer second = rig_load_file(rig, path_of_file("/data", files.items[1]));
    assert_true(second.len > rig->options.segment_bytes);
    buffer_free(&second);
    file_ids_free(&files);

    rig_crash(rig, SIM_KILL);
    rig_remove_file(rig, path_of_copy("/data", KIND_JOURNAL, 0)); /* so that all of it is scanned */
    rig_boot(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 2)).found, 17);
    assert_int_equal(log_last(open_log(rig, 2)), 17);
}

static void a_pin_holds_segments_until_it_moves(void **state) {
    struct rig *rig = *state;
    fill_in_steps(rig, open_log(rig, 1), 10, LOG_SYNC);
    struct disk_log *log = disk_log_open(rig->store, 1);
    disk_log_pin(log, 40);
    disk_log_save_snapshot(log, (struct disk_label){.index = 100}, BYTES("state"), NULL, 0);
    assert_int_equal(disk_log_first(log), 33);
    disk_log_pin(log, DISK_LOG_UNPINNED);
    assert_int_equal(disk_log_first(log), 101);
    rig_settle(rig);
    assert_int_equal(count_files(rig), 1);
}

static void a_restart_reads_no_backlog(void **state) {
    struct rig *rig = *state;
    for (int i = 0; i < 30; i++) {
        rig_fill(open_log(rig, 1), 1, 300 * KIB, LOG_SYNC);
        rig_settle(rig);
    }
    rig_crash(rig, SIM_KILL);
    uint64_t before = sim_disk_counts(rig->host).read_bytes;
    rig_boot(rig);
    rig_settle(rig);
    assert_in_range(sim_disk_counts(rig->host).read_bytes - before, 0, 256 * KIB);
    assert_int_equal(log_committed(open_log(rig, 1)), 30);
}

static void a_backlog_is_read_once_and_a_seek_reads_part_of_a_segment(void **state) {
    struct rig *rig = *state;
    rig->options.segment_bytes = 8 * MIB;
    rig->options.cache_bytes = 2 * MIB;
    rig_restart(rig);
    struct log *log = open_log(rig, 1);
    rig_fill(log, 8000, 1000, LOG_SYNC);
    rig_settle(rig);
    struct log_entry entry;
    assert_int_equal(rig_read(rig, log, 5000, &entry), LOG_FOUND);
    slice_release(&entry.body);
    assert_in_range(store_stats(rig->store).read_bytes, 1000, MIB + 64 * KIB);

    rig_restart(rig);
    assert_int_equal(rig_survey(rig, open_log(rig, 1)).found, 8000);
    assert_in_range(store_stats(rig->store).read_bytes, 8000000, 11000000);
}

static void append_at_term(struct disk_log *log, uint64_t term, uint8_t type) {
    struct disk_entry entry = stamped_entry(disk_log_last(log) + 1, 20);
    entry.entry.index = disk_log_last(log) + 1;
    entry.term = term;
    entry.type = type;
    disk_log_append(log, &entry, LOG_SYNC);
    slice_release(&entry.entry.body);
}

static void a_replica_starts_without_a_read(void **state) {
    struct rig *rig = *state;
    struct disk_log *log = disk_log_open(rig->store, UINT64_MAX);
    append_at_term(log, 1, 2);
    append_at_term(log, 1, 0);
    append_at_term(log, 2, 0);
    disk_log_truncate(log, 3);
    append_at_term(log, 4, 0);
    disk_log_set_vote(log, (struct disk_vote){5, 77});
    disk_log_set_metadata(log, BYTES("note"));
    rig_settle(rig);
    assert_true(disk_log_vote_is_stored(log));
    rig_crash(rig, SIM_POWER_LOSS);
    rig_boot(rig);

    size_t count;
    log = disk_log_open(rig->store, UINT64_MAX);
    const struct disk_mark *marks = disk_log_marks(log, &count);
    assert_int_equal(count, 2);
    assert_int_equal(marks[0].type, 2);
    assert_int_equal(marks[0].body.bytes.len, 20);
    assert_int_equal(disk_log_term_at(log, 2), 1);
    assert_int_equal(disk_log_term_at(log, 3), 4);
    assert_int_equal(disk_log_vote(log).voted_for, 77);
    assert_true(bytes_is(disk_log_metadata(log), "note"));
    assert_int_equal(store_stats(rig->store).read_bytes, 0);
}

static void a_wiped_replica_keeps_its_vote(void **state) {
    struct rig *rig = *state;
    struct disk_log *log = disk_log_open(rig->store, 1);
    append_at_term(log, 1, 0);
    disk_log_save_snapshot(log, (struct disk_label){.index = 1, .term = 1}, BYTES("s"), NULL, 0);
    append_at_term(log, 1, 0);
    disk_log_set_vote(log, (struct disk_vote){5, 77});
    rig_settle(rig);
    struct disk_log *nothing = disk_log_stage(log);
    disk_log_install(log, 0, &nothing, (struct disk_label){0}, BYTES(""));
    rig_restart(rig);
    log = disk_log_open(rig->store, 1);
    assert_int_equal(disk_log_last(log), 0);
    assert_int_equal(disk_log_vote(log).term, 5);
    assert_int_equal(count_files(rig), 0);
}

static void a_second_store_is_refused_the_directory(void **state) {
    struct rig *rig = *state;
    struct error err;
    assert_null(store_open(rig->os, &rig->options, &err));
    assert_string_equal(err.text, "the data directory /data is in use by another broker");
}

static void a_newer_format_is_refused(void **state) {
    struct rig *rig = *state;
    rig_stop(rig);
    struct path path = path_of_copy("/data", KIND_MANIFEST, 1);
    struct buffer manifest = rig_load_file(rig, path);
    store_u32(manifest.data + 8, FORMAT_VERSION + 1);
    store_u32(manifest.data + 12, checksum(0, (struct bytes){manifest.data, 12}));
    rig_replace_file(rig, path, buffer_bytes(&manifest));
    buffer_free(&manifest);
    assert_false(rig_try_boot(rig));
    assert_non_null(strstr(rig->error.text, "/data/manifest-1 has format version 3"));
}

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checksum_is_crc32c),
        RIG_TEST(an_entry_is_committed_only_after_a_sync),
        RIG_TEST(one_sync_serves_every_log),
        RIG_TEST(a_large_batch_is_written_once),
        RIG_TEST(unused_logs_and_volatile_traffic_never_touch_the_disk),
        RIG_TEST(a_volatile_backlog_spills_without_a_sync_and_is_gone_after_a_restart),
        RIG_TEST(volatile_entries_wait_while_spilling_lags),
        RIG_TEST(settled_segments_are_deleted_wherever_they_lie),
        RIG_TEST(a_busy_log_writes_over_a_spare_and_shows_nothing_of_it),
        RIG_TEST(a_pin_holds_segments_until_it_moves),
        RIG_TEST(a_restart_reads_no_backlog),
        RIG_TEST(a_backlog_is_read_once_and_a_seek_reads_part_of_a_segment),
        RIG_TEST(a_replica_starts_without_a_read),
        RIG_TEST(a_wiped_replica_keeps_its_vote),
        RIG_TEST(a_second_store_is_refused_the_directory),
        RIG_TEST(a_newer_format_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
