/* What one damaged block of the journal costs, when it holds the only copy of deferred entries. */
#include "unit/store_damage.h"

#include "base/numbers.h"
#include "store/journal.h"
#include "store/space.h"

enum { COMMITS = 3, BLOCK = JOURNAL_BLOCK_BYTES };

struct shape {
    size_t count, bytes; /* of the entries of each commit */
    size_t most_lost;
};

static struct path journal_path(void) {
    return path_of_copy("/data", KIND_JOURNAL, 0);
}

/* `before` receives the journal as it was before the middle commit. */
static void fill_and_kill(struct rig *rig, struct shape shape, struct buffer *before) {
    rig_init(rig, 1);
    rig->options.journal_bytes = MIB;
    rig_boot(rig);
    log_defer(open_log(rig, 0), true);
    for (int i = 0; i < COMMITS; i++) {
        if (i == COMMITS / 2)
            *before = rig_load_file(rig, journal_path());
        rig_fill(open_log(rig, 0), shape.count, shape.bytes, LOG_SYNC);
        rig_settle(rig);
    }
    assert_true(log_is_deferring(open_log(rig, 0)));
    rig_crash(rig, SIM_KILL);
}

/* The block gets garbage, or what it held earlier, as if the disk had lost a write. False once it
 * lies beyond the commits. */
static bool damage_block(struct shape shape, size_t block, bool is_stale) {
    static const uint8_t zeros[BLOCK];
    struct rig rig;
    struct buffer before;
    fill_and_kill(&rig, shape, &before);
    struct buffer journal = rig_load_file(&rig, journal_path());
    uint8_t *hit = journal.data + block * BLOCK;
    bool is_used = memcmp(hit, zeros, BLOCK) != 0;
    for (size_t i = 0; i < BLOCK; i++) {
        size_t offset = block * BLOCK + i;
        hit[i] = !is_stale             ? (uint8_t)sim_random(rig.sim, 256)
                 : offset < before.len ? before.data[offset]
                                       : 0;
    }
    rig_replace_file(&rig, journal_path(), buffer_bytes(&journal));
    for (int start = 0; start < 2; start++) {
        rig_boot(&rig);
        size_t lost = COMMITS * shape.count - rig_survey(&rig, open_log(&rig, 0)).found;
        assert_in_range(lost, 0, shape.most_lost);
        assert_true(lost == 0 || rig_logged(&rig, "damaged file: /data/journal-0"));
        assert_int_equal(disk_log_has_forgotten(disk_of(&rig, 0)), lost > 0);
        rig_crash(&rig, SIM_POWER_LOSS);
    }
    buffer_free(&journal);
    buffer_free(&before);
    store_rig_free(&rig);
    return is_used;
}

static void damage_each_block(struct shape shape) {
    for (int is_stale = 0; is_stale < 2; is_stale++) {
        size_t block = 1;
        while (damage_block(shape, block, is_stale))
            block++;
        assert_true(block > COMMITS * shape.count * shape.bytes / BLOCK);
    }
}

static void a_block_costs_only_the_bodies_that_have_bytes_in_it(void **state) {
    (void)state;
    damage_each_block((struct shape){10, 3000, .most_lost = 3});
}

static void a_block_of_ledger_records_costs_nothing(void **state) {
    (void)state;
    damage_each_block((struct shape){100, 100, .most_lost = 0});
}

static void a_commit_of_one_block_is_missed_and_takes_no_later_one_along(void **state) {
    (void)state;
    damage_each_block((struct shape){2, 500, .most_lost = 2});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_costs_only_the_bodies_that_have_bytes_in_it),
        cmocka_unit_test(a_block_of_ledger_records_costs_nothing),
        cmocka_unit_test(a_commit_of_one_block_is_missed_and_takes_no_later_one_along),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
