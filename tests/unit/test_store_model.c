/* Random work on local logs and replicas, with kills and power losses anywhere, against a model.
 * After a crash the store must be exactly as the model was after some step, and that step must be
 * no earlier than the last one that the store reported durable. SEEDS=n runs more; SEED=n one. */
#include "unit/store_rig.h"

#include "base/numbers.h"
#include "store/space.h"

#include <inttypes.h>
#include <stdio.h>

enum { LOGS = 4, LOCAL_LOGS = 2, STEPS = 250, INDEXES = 4 * STEPS };

struct model_entry {
    uint16_t stamp; /* the step that made it; 0 if there must be none */
    uint8_t term;
    bool is_volatile, is_released;
};

struct model_log {
    uint64_t last, snapshot_index, snapshot_stamp, term, voted_for;
    struct model_entry entries[INDEXES];
};

struct model {
    struct model_log logs[LOGS];
};

struct trial {
    struct rig rig;
    uint64_t seed;
    size_t step, durable_step;
    size_t vote_steps[LOGS];
    struct model history[STEPS + 1];
    struct disk_log *staged; /* for the last log */
    struct model_log staged_model;
};

static uint64_t pick(struct trial *t, uint64_t bound) {
    return sim_random(t->rig.sim, bound);
}

static struct model_log *model_of(struct trial *t, size_t log) {
    return &t->history[t->step].logs[log];
}

static struct log *local(struct trial *t, size_t log) {
    return store_open_log(t->rig.store, log, LOG_DURABLE);
}

static struct disk_log *replica(struct trial *t, size_t log) {
    return disk_log_open(t->rig.store, log);
}

static bool has_crashed(struct trial *t) {
    return sim_process(t->rig.host) == NULL;
}

static struct disk_entry random_entry(struct trial *t, uint64_t index, uint64_t term) {
    size_t size = pick(t, 40) == 0 ? 300 * KIB : pick(t, 4) == 0 ? pick(t, 20000) : pick(t, 900);
    struct disk_entry entry = stamped_entry(t->step, size);
    entry.entry.index = index;
    entry.term = term;
    return entry;
}

/* Steps */

static void append(struct trial *t, size_t log) {
    struct model_log *m = model_of(t, log);
    for (uint64_t n = 1 + pick(t, 3); n > 0; n--) {
        struct disk_entry made = random_entry(t, ++m->last, m->term);
        enum log_durability durability = pick(t, log < LOCAL_LOGS ? 4 : 2);
        durability = min_u64(durability, LOG_VOLATILE);
        m->entries[m->last] = (struct model_entry){t->step, m->term, durability == LOG_VOLATILE, 0};
        if (log < LOCAL_LOGS)
            assert_int_equal(log_append(local(t, log), (struct bytes){made.entry.head, 16},
                                        made.entry.body, durability),
                             m->last);
        else
            disk_log_append(replica(t, log), &made, durability);
        slice_release(&made.entry.body);
    }
}

/* One body, with as many holders as a wide fan-out gives it, for each local log twice. */
static void fan_out(struct trial *t) {
    enum { HOLDERS = 10 };
    struct disk_entry made = stamped_entry(t->step, 1024 + pick(t, 9000));
    made.entry.body.block->references += HOLDERS;
    for (size_t i = 0; i < 2 * (size_t)LOCAL_LOGS; i++) {
        struct model_log *m = model_of(t, i % LOCAL_LOGS);
        enum log_durability durability = pick(t, 3);
        m->entries[++m->last] = (struct model_entry){t->step, 0, durability == LOG_VOLATILE, 0};
        log_append(local(t, i % LOCAL_LOGS), (struct bytes){made.entry.head, 16}, made.entry.body,
                   durability);
    }
    made.entry.body.block->references -= HOLDERS;
    slice_release(&made.entry.body);
}

static void rewrite(struct trial *t, size_t log) {
    const struct model_log *m = model_of(t, log);
    struct log_file file;
    if (!log_find_file(local(t, log), pick(t, m->snapshot_index + 1), &file))
        return;
    struct log_entry kept[INDEXES];
    size_t count = 0;
    for (uint64_t i = file.entries.first; i <= file.entries.last; i++) {
        if (m->entries[i].stamp == 0 || m->entries[i].is_released)
            continue;
        kept[count] = stamped_entry(m->entries[i].stamp, pick(t, 2000)).entry;
        kept[count++].index = i;
    }
    log_rewrite_file(local(t, log), file, kept, count);
    while (count > 0)
        slice_release(&kept[--count].body);
}

static void forget(struct trial *t, size_t log) {
    struct model_log *m = model_of(t, log);
    uint64_t index = m->last - pick(t, min_u64(m->last, 8) + 1);
    m->entries[index].is_released |= m->entries[index].is_volatile;
    disk_log_forget(replica(t, log), index);
}

static void save_snapshot(struct trial *t, size_t log) {
    struct model_log *m = model_of(t, log);
    uint64_t index = m->snapshot_index + pick(t, m->last - m->snapshot_index + 1);
    if (index == 0)
        return;
    struct log_range keep[INDEXES];
    size_t count = 0;
    for (uint64_t i = 1; i <= index; i++) {
        m->entries[i].is_released |= pick(t, 3) > 0;
        if (!m->entries[i].is_released && count > 0 && keep[count - 1].last == i - 1)
            keep[count - 1].last = i;
        else if (!m->entries[i].is_released)
            keep[count++] = (struct log_range){i, i};
    }
    m->snapshot_index = index;
    m->snapshot_stamp = t->step;
    struct bytes state = {(const uint8_t *)&m->snapshot_stamp, sizeof m->snapshot_stamp};
    disk_log_save_snapshot(replica(t, log), (struct disk_label){index, m->term, state}, state, keep,
                           count);
}

static void cut_model(struct model_log *m, uint64_t last) {
    for (; m->last > last; m->last--)
        m->entries[m->last] = (struct model_entry){0};
}

static void change_term(struct trial *t, size_t log) {
    struct model_log *m = model_of(t, log);
    m->term++;
    m->voted_for = t->step;
    t->vote_steps[log] = t->step;
    disk_log_set_vote(replica(t, log), (struct disk_vote){m->term, m->voted_for});
    assert_false(disk_log_vote_is_stored(replica(t, log)));
    cut_model(m, m->last - pick(t, min_u64(m->last - m->snapshot_index, 9) + 1));
    disk_log_truncate(replica(t, log), m->last + 1);
}

static void stage(struct trial *t) {
    struct model_log *staged = &t->staged_model;
    if (t->staged == NULL) {
        t->staged = disk_log_stage(replica(t, LOGS - 1));
        *staged = (struct model_log){.last = pick(t, model_of(t, LOGS - 1)->last + 1)};
        staged->snapshot_index = staged->last; /* what the install will keep */
    }
    staged->last += 1 + pick(t, 3);
    struct disk_entry made = random_entry(t, staged->last, 0);
    staged->entries[staged->last].stamp = t->step;
    disk_log_append(t->staged, &made, LOG_SYNC);
    slice_release(&made.entry.body);
}

static void install(struct trial *t) {
    struct model_log *m = model_of(t, LOGS - 1), *staged = &t->staged_model;
    uint64_t kept = min_u64(staged->snapshot_index, m->last);
    if (t->staged == NULL || pick(t, 4) == 0) {
        disk_log_discard(&t->staged);
        return;
    }
    cut_model(m, kept);
    for (uint64_t i = kept + 1; i <= staged->last; i++)
        m->entries[i] = staged->entries[i];
    m->last = m->snapshot_index = staged->last;
    m->snapshot_stamp = t->step;
    struct bytes state = {(const uint8_t *)&m->snapshot_stamp, sizeof m->snapshot_stamp};
    disk_log_install(replica(t, LOGS - 1), kept, &t->staged,
                     (struct disk_label){m->last, m->term, state}, state);
}

static void destroy(struct trial *t, size_t log) {
    disk_log_discard(&t->staged);
    store_destroy_log(t->rig.store, log);
    *model_of(t, log) = (struct model_log){0};
    t->vote_steps[log] = 0;
}

/* Checks */

/* Reads from `index`, and returns the index found; 0 at the end or after a crash. */
static uint64_t check_read(struct trial *t, size_t log, uint64_t index) {
    const struct model_log *m = model_of(t, log);
    struct log_entry entry = {.index = m->last + 1};
    enum log_read_result result = rig_read(&t->rig, local(t, log), index, &entry);
    if (result == LOG_LOADING)
        return 0;
    assert_int_not_equal(result, LOG_DAMAGED);
    for (; index < entry.index; index++) {
        assert_true(m->entries[index].stamp == 0 || m->entries[index].is_released);
        assert_true(log < LOCAL_LOGS || index < disk_log_first(replica(t, log)));
    }
    if (result == LOG_END)
        return 0;
    assert_int_equal(stamp_of(&entry), m->entries[entry.index].stamp);
    if (entry.index >= disk_log_first(replica(t, log)))
        assert_int_equal(disk_log_term_at(replica(t, log), entry.index),
                         m->entries[entry.index].term);
    slice_release(&entry.body);
    return entry.index;
}

static void check_everything(struct trial *t, size_t log) {
    struct log_snapshot snapshot;
    enum log_read_result result = rig_snapshot(&t->rig, local(t, log), &snapshot);
    if (result == LOG_LOADING)
        return;
    assert_int_equal(result, LOG_FOUND);
    assert_int_equal(snapshot.index, model_of(t, log)->snapshot_index);
    if (snapshot.index > 0)
        assert_memory_equal(snapshot.state.bytes.data, &model_of(t, log)->snapshot_stamp, 8);
    slice_release(&snapshot.state);
    for (uint64_t index = check_read(t, log, 1); index > 0;)
        index = check_read(t, log, index + 1);
}

static void note_what_is_durable(struct trial *t) {
    for (size_t log = 0; log < LOGS; log++) {
        const struct model_log *m = model_of(t, log);
        uint64_t through =
            log < LOCAL_LOGS ? log_committed(local(t, log)) : disk_log_stored(replica(t, log));
        assert_in_range(through, 0, m->last);
        for (uint64_t i = 1; i <= through; i++)
            if (!m->entries[i].is_volatile)
                t->durable_step = max_u64(t->durable_step, m->entries[i].stamp);
        if (disk_log_vote_is_stored(replica(t, log)))
            t->durable_step = max_u64(t->durable_step, t->vote_steps[log]);
    }
}

/* What a restart found. */
static void observe(struct trial *t, size_t log, struct model_log *seen) {
    struct disk_label label = disk_log_label(replica(t, log));
    *seen = (struct model_log){.last = log_last(local(t, log)), .snapshot_index = label.index};
    bytes_put((uint8_t *)&seen->snapshot_stamp, label.metadata);
    seen->voted_for = disk_log_vote(replica(t, log)).voted_for;
    struct log_entry entry = {0};
    while (rig_read(&t->rig, local(t, log), entry.index + 1, &entry) == LOG_FOUND) {
        seen->entries[entry.index].stamp = stamp_of(&entry);
        slice_release(&entry.body);
    }
}

static bool explains(const struct model_log *m, const struct model_log *seen) {
    if (m->snapshot_stamp != seen->snapshot_stamp || m->voted_for != seen->voted_for ||
        seen->last > m->last)
        return false;
    for (uint64_t i = 1; i <= m->last; i++) {
        const struct model_entry *entry = &m->entries[i];
        bool may_be_missing = entry->is_volatile || entry->is_released;
        if (seen->entries[i].stamp != entry->stamp &&
            (seen->entries[i].stamp > 0 || !may_be_missing))
            return false;
    }
    return true;
}

static size_t step_that_explains(struct trial *t, const struct model *seen) {
    for (size_t step = t->step + 1; step-- > t->durable_step;) {
        size_t log = 0;
        while (log < LOGS && explains(&t->history[step].logs[log], &seen->logs[log]))
            log++;
        if (log == LOGS)
            return step;
    }
    fail_msg("no step from %zu to %zu explains what was recovered", t->durable_step, t->step);
    return 0;
}

static void arm_crash(struct trial *t, unsigned within_changes) {
    sim_crash_at_change(t->rig.host, 1 + pick(t, within_changes), pick(t, 2));
}

/* Recovery may crash too. */
static void boot_until_it_holds(struct trial *t, struct model *seen) {
    do {
        rig_stop(&t->rig);
        sim_crash_at_change(t->rig.host, 0, SIM_KILL);
        if (pick(t, 3) == 0)
            arm_crash(t, 30);
        rig_boot(&t->rig);
        for (size_t log = 0; log < LOGS && !has_crashed(t); log++)
            observe(t, log, &seen->logs[log]);
    } while (has_crashed(t));
    sim_crash_at_change(t->rig.host, 0, SIM_KILL);
}

static void restart(struct trial *t) {
    disk_log_discard(&t->staged);
    if (!has_crashed(t)) {
        sim_crash_at_change(t->rig.host, 0, SIM_KILL);
        t->durable_step = t->step; /* a clean stop loses nothing */
    }
    struct model seen = {0};
    boot_until_it_holds(t, &seen);
    assert_false(rig_logged(&t->rig, "damaged file"));

    t->history[t->step] = t->history[step_that_explains(t, &seen)];
    t->durable_step = t->step;
    for (size_t log = 0; log < LOGS; log++) {
        struct model_log *m = model_of(t, log);
        cut_model(m, seen.logs[log].last);
        for (uint64_t i = 1; i <= m->last; i++)
            m->entries[i].stamp = seen.logs[log].entries[i].stamp;
        t->vote_steps[log] = 0;
    }
}

static void change_something(struct trial *t) {
    size_t log = pick(t, LOGS);
    uint64_t choice = pick(t, 100);
    if (t->seed % 4 > 0)
        log_defer(local(t, log), pick(t, 10) > 0);
    if (choice < 48)
        append(t, log);
    else if (choice < 54)
        fan_out(t);
    else if (choice < 60)
        rewrite(t, log);
    else if (choice < 67)
        forget(t, log);
    else if (choice < 77)
        save_snapshot(t, log);
    else if (choice < 85)
        change_term(t, LOCAL_LOGS + pick(t, LOGS - LOCAL_LOGS));
    else if (choice < 92)
        stage(t);
    else if (choice < 95)
        install(t);
    else if (choice < 99)
        disk_log_pin(replica(t, log), pick(t, 2) ? DISK_LOG_UNPINNED : pick(t, 100));
    else
        destroy(t, log);
}

static void let_time_pass(struct trial *t) {
    size_t log = pick(t, LOGS);
    uint64_t choice = pick(t, 100);
    struct disk_entry entry;
    if (choice < 30)
        sim_run_for(t->rig.sim, 1);
    else if (choice < 45)
        check_read(t, log, 1 + pick(t, model_of(t, log)->last + 1));
    else if (choice < 55 && disk_log_read(replica(t, log), 1 + pick(t, 60), &entry) == LOG_FOUND)
        slice_release(&entry.entry.body); /* or else a load is left running */
    else if (choice == 55)
        check_everything(t, log);
    else if (choice == 56)
        sim_crash(t->rig.host, pick(t, 2));
    else if (choice == 57)
        restart(t);
    else if (choice < 62)
        arm_crash(t, 25);
}

static void run_trial(struct trial *t) {
    rig_init(&t->rig, t->seed);
    t->rig.options.journal_bytes = 16 * KIB << pick(t, 5);
    t->rig.options.volatile_bytes = 256 << pick(t, 8);
    sim_conditions(t->rig.host)->job_delay_us = 200 << pick(t, 5);
    struct model empty;
    boot_until_it_holds(t, &empty);
    while (t->step < STEPS) {
        t->step++;
        t->history[t->step] = t->history[t->step - 1];
        change_something(t);
        let_time_pass(t);
        if (has_crashed(t))
            restart(t);
        note_what_is_durable(t);
    }
    sim_crash_at_change(t->rig.host, 0, SIM_KILL);
    for (size_t log = 0; log < LOGS; log++) {
        check_everything(t, log);
        destroy(t, log);
    }
    sim_run_for(t->rig.sim, 1000);
    assert_int_equal(rig_list_files(&t->rig).count, 0);
    struct store_stats stats = store_stats(t->rig.store);
    assert_int_equal(stats.memory_bytes + stats.file_bytes + stats.files, 0);
    assert_in_range(stats.logs, 0, 1); /* the shared log */
    store_rig_free(&t->rig);
}

static uint64_t from_environment(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

static void a_restart_finds_every_log_as_it_was_at_one_moment(void **state) {
    uint64_t first = from_environment("SEED", 1);
    uint64_t count = from_environment("SEEDS", getenv("SEED") != NULL ? 1 : 40);
    struct trial *t = *state = memory_alloc(sizeof *t);
    for (uint64_t seed = first; seed < first + count; seed++) {
        memset(t, 0, sizeof *t);
        t->seed = seed;
        run_trial(t);
    }
    free(t);
    *state = NULL;
}

static int name_the_failed_seed(void **state) {
    const struct trial *t = *state;
    if (t != NULL)
        print_error("SEED=%" PRIu64 " failed at step %zu\n%.*s", t->seed, t->step,
                    BYTES_ARG(buffer_bytes(&t->rig.lines)));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_restart_finds_every_log_as_it_was_at_one_moment,
                                  name_the_failed_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
