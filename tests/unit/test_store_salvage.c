/* Rebuilding the ledger from the files, among which some were being written to replace others. */
#include "unit/store_damage.h"

#include "store/disk_log.h"

enum { ENTRY_BYTES = 1000 };

static void append(struct disk_log *log, struct log_range indexes, uint64_t term) {
    for (uint64_t index = indexes.first; index <= indexes.last; index++) {
        struct disk_entry entry = stamped_entry(index, ENTRY_BYTES);
        entry.entry.index = index;
        entry.term = term;
        disk_log_append(log, &entry, LOG_SYNC);
        slice_release(&entry.entry.body);
    }
}

static void an_unfinished_mend_or_copy_takes_no_entry_away(void **state) {
    (void)state;
    static const struct log_range repeats[] = {{1, 5}, {3, 7}, {1, 20}, {10, 25}, {49, 50}};
    for (size_t i = 0; i < ARRAY_LEN(repeats); i++) {
        struct rig rig;
        rig_init(&rig, i);
        rig_boot(&rig);
        append(disk_of(&rig, 0), (struct log_range){1, ENTRIES}, 1);
        rig_settle(&rig);
        struct disk_log *staged = disk_log_stage(disk_of(&rig, 0));
        append(staged, repeats[i], 1);
        rig_settle(&rig);
        sim_crash(rig.host, SIM_KILL);
        disk_log_discard(&staged);
        rig_stop(&rig);
        for (unsigned copy = 0; copy < 2; copy++)
            rig_remove_file(&rig, path_of_copy("/data", KIND_MANIFEST, copy));
        rig_boot(&rig);
        for (int start = 0; start < 2; start++) {
            struct survey survey = rig_survey(&rig, open_log(&rig, 0));
            assert_int_equal(survey.found, ENTRIES);
            assert_int_equal(survey.damaged, 0);
            rig_restart(&rig);
        }
        store_rig_free(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unfinished_mend_or_copy_takes_no_entry_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
