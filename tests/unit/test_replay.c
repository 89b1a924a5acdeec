/* Following a log, and telling repeats, as the catalog and the queues both do. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/sequence.h"
#include "store/replay.h"

/* A log and its machine. The script has a letter for the snapshot, which is at index 1, and then
 * for each index from 2: '.' sound, '-' a hole, 'm' malformed, 'n' newer, 'x' damaged on disk,
 * 'l' loading, 'e' sound and allowed early. */
struct rig {
    struct log log;
    struct replay replay;
    const char *script;
    bool survives;
    char trace[32]; /* for each call a letter, and the index */
    size_t trace_len;
};

static enum log_read_result result_of(char letter) {
    return letter == 0     ? LOG_END
           : letter == 'x' ? LOG_DAMAGED
           : letter == 'l' ? LOG_LOADING
                           : LOG_FOUND;
}

static enum log_read_result read_entry(struct log *log, uint64_t index, struct log_entry *entry) {
    const char *script = container_of(log, struct rig, log)->script;
    for (entry->index = index < 2 ? 2 : index; script[entry->index - 1] == '-';)
        entry->index++;
    return result_of(script[entry->index - 1]);
}

static enum log_read_result read_snapshot(struct log *log, struct log_snapshot *snapshot) {
    snapshot->index = 1;
    return result_of(container_of(log, struct rig, log)->script[0]);
}

static struct rig *record(struct replay *replay, char call, uint64_t index) {
    struct rig *rig = container_of(replay, struct rig, replay);
    assert_true(rig->trace_len + 2 < sizeof rig->trace);
    rig->trace[rig->trace_len++] = call;
    rig->trace[rig->trace_len++] = (char)('0' + index);
    return rig;
}

static struct replay_fault fault_of(char letter) {
    return (struct replay_fault){.kind = letter == 'n'   ? REPLAY_NEWER
                                         : letter == 'm' ? REPLAY_DAMAGED
                                                         : REPLAY_SOUND};
}

static struct replay_fault restore(struct replay *replay, const struct log_snapshot *snapshot) {
    return fault_of(record(replay, 'r', snapshot->index)->script[0]);
}

static struct replay_fault apply(struct replay *replay, const struct log_entry *entry) {
    return fault_of(record(replay, 'a', entry->index)->script[entry->index - 1]);
}

static bool survives_damage(struct replay *replay, const struct replay_fault *fault) {
    return record(replay, fault->is_snapshot ? 'S' : 'D', fault->index)->survives;
}

static void refuse_newer(struct replay *replay, const struct replay_fault *fault) {
    record(replay, 'N', fault->index);
}

static bool may_apply_early(struct replay *replay, const struct log_entry *entry) {
    return container_of(replay, struct rig, replay)->script[entry->index - 1] == 'e';
}

static void expect(const char *script, uint64_t last, bool survives, const char *trace,
                   uint64_t position) {
    static const struct log_methods methods = {.read = read_entry, .snapshot = read_snapshot};
    static const struct replay_machine machine = {restore, apply, survives_damage, refuse_newer,
                                                  may_apply_early};
    struct rig rig = {.log.methods = &methods, .script = script, .survives = survives};
    replay_start(&rig.replay, &machine, &rig.log);
    if (replay_load(&rig.replay))
        while (replay_next(&rig.replay, last))
            continue;
    assert_string_equal(rig.trace, trace);
    assert_int_equal(rig.replay.position, position);
}

static void entries_are_applied_in_order_and_only_as_far_as_asked(void **state) {
    (void)state;
    expect("..-.-", 5, false, "r1a2a4", 5);
    expect("..-..", 3, false, "r1a2", 3);
    expect("..l.", 4, false, "r1a2", 2);
    expect("l..", 3, false, "", 0);
    expect("..e.e", 2, false, "r1a2a3", 3);
    expect("..n", 2, false, "r1a2", 2);
}

static void newer_data_stops_even_a_machine_that_survives_damage(void **state) {
    (void)state;
    expect("..n.", 4, true, "r1a2a3N3", 2);
    expect("n..", 3, true, "r1N1", 0);
}

static void damage_is_passed_only_if_the_machine_agrees(void **state) {
    (void)state;
    expect(".xm.", 4, true, "r1D2a3D3a4", 4);
    expect(".x.", 3, false, "r1D2", 1);
    expect(".m.", 3, false, "r1a2D2", 1);
    expect("x..", 3, true, "S1a2a3", 3);
    expect("m..", 3, false, "r1S1", 0);
}

static void only_what_its_incarnation_has_sent_before_is_a_repeat(void **state) {
    (void)state;
    const struct sequence_mark last = {.incarnation = 5, .sequence = 7};
    assert_int_equal(sequence_judge(last, (struct sequence_mark){5, 7}, 0), SEQUENCE_REPEAT);
    assert_int_equal(sequence_judge(last, (struct sequence_mark){5, 9}, 7), SEQUENCE_NEXT);
    assert_int_equal(sequence_judge(last, (struct sequence_mark){5, 9}, 8), SEQUENCE_GAP);
    assert_int_equal(sequence_judge(last, (struct sequence_mark){6, 1}, 0), SEQUENCE_NEXT);
    assert_int_equal(sequence_judge(last, (struct sequence_mark){6, 2}, 1), SEQUENCE_GAP);
    assert_int_equal(sequence_judge(last, (struct sequence_mark){4, 1}, 0),
                     SEQUENCE_EARLIER_INCARNATION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_applied_in_order_and_only_as_far_as_asked),
        cmocka_unit_test(newer_data_stops_even_a_machine_that_survives_damage),
        cmocka_unit_test(damage_is_passed_only_if_the_machine_agrees),
        cmocka_unit_test(only_what_its_incarnation_has_sent_before_is_a_repeat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
