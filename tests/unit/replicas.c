#include "unit/replicas.h"

#include <stdio.h>

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/numbers.h"

/* Small enough that a few hundred entries fill segments, windows and snapshots. */
enum { SEGMENT_BYTES = 4096, WINDOW_BYTES = 8192, SNAPSHOT_EVERY = 40, TIMEOUT_MS = 30000 };
/* A snapshot keeps the log's first entries and its latest, with a hole between them. */
enum { KEPT_EARLY = 12, KEPT_LATE = 25 };

static void check_leadership(struct replica *node, const struct log *log) {
    if (log_leader(log) == 0)
        return;
    assert_in_range(log_term(log), 1, RIG_TERM_MAX - 1);
    uint32_t *leader = &node->rig->leaders[log_term(log)];
    if (*leader == 0)
        *leader = log_leader(log);
    assert_int_equal(*leader, log_leader(log));
}

static bool load_state(struct replica *node, struct log *log) {
    struct log_snapshot snapshot;
    enum log_read_result result = log_snapshot(log, &snapshot);
    assert_int_not_equal(result, LOG_DAMAGED);
    if (result != LOG_FOUND)
        return false;
    struct cursor state = cursor_over(snapshot.state.bytes);
    node->digest = read_u64(&state);
    node->count = read_u64(&state);
    node->applied = node->snapshot_index = snapshot.index;
    node->epoch = log_epoch(log);
    slice_release(&snapshot.state);
    assert_int_equal(node->digest, node->rig->digests[node->applied]);
    return true;
}

static void save_state(struct replica *node, struct log *log) {
    struct buffer state = {0};
    write_u64(&state, node->digest);
    write_u64(&state, node->count);
    struct log_snapshot snapshot = {node->applied, buffer_take(&state)};
    struct log_range keep[] = {{1, KEPT_EARLY}, {node->applied - KEPT_LATE, node->applied}};
    log_save_snapshot(log, snapshot, keep, ARRAY_LEN(keep));
    slice_release(&snapshot.state);
    node->snapshot_index = node->applied;
}

static void apply(struct replica *node, const struct log_entry *entry) {
    struct rig *rig = node->rig;
    uint64_t value = load_u64(entry->head);
    assert_int_equal(entry->body.bytes.len, value % 300);
    assert_in_range(entry->index, 1, RIG_INDEX_MAX - 1);
    node->applied = entry->index;
    node->digest = node->digest * 1000003 + value;
    if (++node->count > rig->committed_count) {
        rig->committed_count = node->count;
        rig->digests[entry->index] = node->digest;
        rig->values[entry->index] = value;
    }
    assert_int_equal(node->digest, rig->digests[entry->index]);
}

static void run_machine(struct task *task) {
    struct replica *node = container_of(task, struct replica, task);
    struct log *log = group_log(node->group);
    check_leadership(node, log);
    if (!node->has_state || node->epoch != log_epoch(log))
        node->has_state = load_state(node, log);
    struct log_entry entry;
    while (node->has_state && log_read(log, node->applied + 1, &entry) == LOG_FOUND) {
        bool is_committed = entry.index <= log_committed(log);
        if (is_committed)
            apply(node, &entry);
        slice_release(&entry.body);
        if (!is_committed)
            break;
    }
    if (node->has_state &&
        (node->applied >= node->snapshot_index + SNAPSHOT_EVERY || log_wants_snapshot(log)))
        save_state(node, log);
}

static void follow_members(struct replica *node) {
    const struct members *members = &node->rig->members;
    if (node->groups == NULL)
        return;
    if (!members_has(members, node->id)) {
        task_cancel(&node->task);
        group_destroy(&node->group);
        store_destroy_log(node->store, RIG_LOG_ID);
    } else if (node->group != NULL) {
        group_set_members(node->group, members);
    } else {
        node->group = group_open(node->groups, RIG_LOG_ID, members);
        node->has_state = false;
        log_watch(group_log(node->group), &node->task);
        log_notify(group_log(node->group));
    }
}

void rig_change_members(struct rig *rig, struct members next) {
    next.version = rig->members.count == 0 ? 0 : rig->members.version + 1;
    rig->members = next;
    for (size_t i = 0; i < rig->size; i++)
        follow_members(&rig->nodes[i]);
}

void rig_declare(struct rig *rig, size_t member_count) {
    struct members members = {0};
    for (size_t i = 0; i < member_count; i++)
        members_add(&members, rig->nodes[i].id);
    rig_change_members(rig, members);
}

static void on_released(void *ctx, uint64_t log_id, uint32_t node) {
    struct replica *leader = ctx;
    struct members next = leader->rig->members;
    assert_int_equal(log_id, RIG_LOG_ID);
    members_drop(&next, node);
    rig_change_members(leader->rig, next);
}

void replica_start(struct replica *node) {
    struct rig *rig = node->rig;
    const char *seeds[RIG_NODES_MAX];
    for (size_t i = 0; i < rig->seed_count; i++)
        seeds[i] = rig->nodes[i].name;
    char directory[16];
    (void)snprintf(directory, sizeof directory, "/data%u", node->disk);
    struct error err;
    node->os = sim_boot(node->host);
    struct store_options store = {.directory = directory,
                                  .segment_bytes = SEGMENT_BYTES,
                                  .journal_bytes = 16 * (uint64_t)SEGMENT_BYTES,
                                  .cache_bytes = SEGMENT_BYTES,
                                  .reserve_bytes = SEGMENT_BYTES,
                                  .scrub_interval_ms = rig->scrub_interval_ms};
    node->store = store_open(node->os, &store, &err);
    if (node->store == NULL)
        fail_msg("%s", err.text);
    struct peers_options peers = {.data_dir = directory,
                                  .name = node->name,
                                  .seeds = seeds,
                                  .seed_count = rig->seed_count,
                                  .secret = bytes_of(node->secret)};
    node->peers = peers_new(node->os, &peers, &err);
    if (node->peers == NULL)
        fail_msg("%s", err.text);
    node->groups = groups_new(node->os, node->store, node->peers);
    groups_set_window_bytes(node->groups, WINDOW_BYTES);
    groups_on_released(node->groups, on_released, node);
    node->catalog = group_open_catalog(node->groups, 0);
    node->id = peers_self(node->peers);
    node->task = (struct task){.run = run_machine, .phase = PHASE_QUEUE};
    follow_members(node);
}

void replica_stop(struct replica *node) {
    if (node->os == NULL)
        return;
    task_cancel(&node->task);
    node->group = node->catalog = NULL;
    groups_free(&node->groups);
    peers_free(&node->peers);
    store_close(&node->store);
    os_free(&node->os);
}

void replica_crash(struct replica *node, enum sim_crash kind) {
    sim_crash(node->host, kind);
    replica_stop(node);
}

void replica_cut_off(struct replica *node, bool is_cut) {
    for (size_t i = 0; i < node->rig->size; i++) {
        if (&node->rig->nodes[i] != node)
            sim_partition(node->host, node->rig->nodes[i].host, is_cut);
    }
}

struct group_status replica_status(const struct replica *node) {
    struct group_status status;
    group_status(node->group, &status);
    return status;
}

struct rig *rig_new(uint64_t seed, size_t size) {
    struct rig *rig = memory_zalloc(sizeof *rig);
    rig->sim = sim_new(seed);
    rig->size = rig->seed_count = size;
    for (size_t i = 0; i < size; i++) {
        struct replica *node = &rig->nodes[i];
        *node = (struct replica){.rig = rig, .name = {'n', '@', (char)('a' + i)}, .secret = "hush"};
        node->host = sim_add_host(rig->sim, node->name + 2);
    }
    return rig;
}

struct rig *rig_formed(uint64_t seed, size_t size) {
    struct rig *rig = rig_new(seed, size);
    for (size_t i = 0; i < size; i++)
        replica_start(&rig->nodes[i]);
    rig_await_formed(rig);
    return rig;
}

void rig_free(struct rig **rig) {
    for (size_t i = 0; i < (*rig)->size; i++)
        replica_stop(&(*rig)->nodes[i]);
    sim_free(&(*rig)->sim);
    free(*rig);
    *rig = NULL;
}

struct replica *rig_leader(struct rig *rig) {
    struct replica *leader = NULL;
    for (struct replica *node = rig->nodes; node < rig->nodes + rig->size; node++) {
        if (node->group != NULL && log_can_append(group_log(node->group)) &&
            (leader == NULL ||
             log_term(group_log(node->group)) > log_term(group_log(leader->group))))
            leader = node;
    }
    return leader;
}

void replica_append(struct replica *node, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        uint64_t value = ++node->rig->proposed;
        uint8_t head[sizeof value];
        store_u64(head, value);
        struct buffer filling = {0};
        memset(buffer_extend(&filling, value % 300), 'x', value % 300);
        struct slice body = buffer_take(&filling);
        log_append(group_log(node->group), (struct bytes){head, sizeof head}, body,
                   value % 4 == 0 ? LOG_LAZY : LOG_SYNC);
        slice_release(&body);
    }
}

static void describe(const char *what, const struct replica *node, struct group *group) {
    struct group_status s;
    group_status(group, &s);
    print_error("%s on %s (%u): role %d, leader %u, term %lu, last %lu, synced %lu, commit %lu, "
                "snapshot %lu, repairing %d, settled %d, members %zu\n",
                what, node->name, node->id, s.role, s.leader, s.term, s.last_index, s.synced_index,
                s.commit_index, s.snapshot_index, s.is_repairing, s.is_settled, s.member_count);
}

static void await(struct rig *rig, bool (*is_done)(void *), uint64_t limit_ms, const char *what) {
    if (sim_run_until(rig->sim, is_done, rig, limit_ms))
        return;
    for (struct replica *node = rig->nodes; node < rig->nodes + rig->size; node++) {
        if (node->catalog != NULL)
            describe("catalog", node, node->catalog);
        if (node->group == NULL)
            continue;
        describe("log", node, node->group);
        print_error("  applied %lu (%lu of %lu), read back %lu\n", node->applied, node->count,
                    rig->committed_count, node->verified);
    }
    fail_msg("no %s within %lu ms", what, limit_ms);
}

static bool has_leader(void *rig) {
    return rig_leader(rig) != NULL;
}

struct replica *rig_await_leader(struct rig *rig, uint64_t limit_ms) {
    await(rig, has_leader, limit_ms, "leader");
    return rig_leader(rig);
}

static bool has_applied_all(void *ctx) {
    struct replica *leader = rig_leader(ctx);
    if (leader == NULL || !leader->has_state)
        return false;
    struct log *log = group_log(leader->group);
    struct log_entry entry;
    enum log_read_result next = log_read(log, leader->applied + 1, &entry);
    if (next == LOG_FOUND)
        slice_release(&entry.body);
    return next == LOG_END && leader->count == leader->rig->committed_count &&
           log_committed(log) == log_last(log);
}

void rig_commit(struct rig *rig, unsigned count) {
    uint64_t before = rig->committed_count;
    replica_append(rig_await_leader(rig, TIMEOUT_MS), count);
    await(rig, has_applied_all, TIMEOUT_MS, "commit");
    assert_true(rig->committed_count >= before + count);
}

static bool is_voter(const struct group_status *status, uint32_t node) {
    for (size_t i = 0; i < status->member_count; i++) {
        if (status->members[i].node == node)
            return status->members[i].is_voter && status->members[i].is_up;
    }
    return false;
}

static bool is_formed(void *ctx) {
    struct rig *rig = ctx;
    for (struct replica *node = rig->nodes; node < rig->nodes + rig->size; node++) {
        if (node->os == NULL)
            continue;
        struct group_status status;
        group_status(node->catalog, &status);
        if (status.leader == 0 || !status.is_settled || status.is_repairing)
            return false;
        for (size_t i = 0; i < rig->size; i++) {
            if (rig->nodes[i].os != NULL && !is_voter(&status, rig->nodes[i].id))
                return false;
        }
    }
    return true;
}

void rig_await_formed(struct rig *rig) {
    await(rig, is_formed, TIMEOUT_MS, "cluster");
}

static bool holds(struct replica *node, uint64_t first, uint64_t last) {
    for (uint64_t index = max_u64(first, node->verified + 1); index <= last; index++) {
        struct log_entry entry;
        if (node->rig->values[index] == 0 || index == node->rig->lost_index)
            continue;
        if (log_read(group_log(node->group), index, &entry) != LOG_FOUND)
            return false;
        assert_int_equal(entry.index, index);
        assert_int_equal(load_u64(entry.head), node->rig->values[index]);
        slice_release(&entry.body);
        node->verified = index;
    }
    return true;
}

static bool agrees(struct replica *node) {
    struct group_status status = replica_status(node);
    return node->has_state && node->epoch == log_epoch(group_log(node->group)) &&
           node->count == node->rig->committed_count && !status.is_repairing &&
           is_voter(&status, node->id) && holds(node, 1, KEPT_EARLY) &&
           holds(node, node->applied > KEPT_LATE ? node->applied - KEPT_LATE : 1, node->applied);
}

static bool all_agree(void *ctx) {
    struct rig *rig = ctx;
    if (!has_applied_all(rig) || rig->members.leaving != 0)
        return false;
    for (struct replica *node = rig->nodes; node < rig->nodes + rig->size; node++) {
        if (node->group != NULL && !agrees(node))
            return false;
    }
    return true;
}

void rig_await_agreement(struct rig *rig) {
    for (size_t i = 0; i < rig->size; i++)
        rig->nodes[i].verified = 0;
    await(rig, all_agree, TIMEOUT_MS, "agreement");
}

struct rig *rig_with_log(uint64_t seed, size_t size, size_t member_count) {
    struct rig *rig = rig_formed(seed, size);
    rig_declare(rig, member_count);
    rig_commit(rig, 30);
    rig_await_agreement(rig);
    return rig;
}

void rig_finish(struct rig **rig) {
    rig_commit(*rig, 5);
    rig_await_agreement(*rig);
    rig_free(rig);
}
