/* replica.c: keeps a queue's state and its log in step: restoring, following, taking over,
 * appending the leader's changes, and snapshots. */
#include "queue/core/core.h"

#include "base/numbers.h"
#include "queue/core/compaction.h"
#include "queue/core/duplicates.h"
#include "store/space.h"

enum {
    SNAPSHOT_VERSION = 4,
    IDLE_CHURN_DIVISOR = 32, /* an idle queue snapshots after this fraction of the usual churn */
    IDLE_SNAPSHOT_DELAY_MS = 2000,
    ENTRIES_WORTH_A_SNAPSHOT = 4,
    /* Keeps the snapshots of a large state from costing more writes than the messages do. */
    CHURN_PER_SNAPSHOT_BYTE = 4,
    /* A window's ids make every snapshot large, so a busy queue with one takes fewer still. */
    BUSY_IDS_FACTOR = 4,
    /* Most transient messages never reach the disk. */
    TRANSIENT_CHURN_DIVISOR = 16,
};

void keep_add(struct keep *keep, uint64_t first, uint64_t last) {
    keep->ranges =
        array_reserve(keep->ranges, &keep->capacity, keep->count + 1, sizeof *keep->ranges);
    keep->ranges[keep->count++] = (struct log_range){first, last};
}

static int compare_ranges(const void *left, const void *right) {
    const struct log_range *a = left;
    const struct log_range *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

void keep_merge(struct keep *keep) {
    if (keep->count == 0)
        return;
    qsort(keep->ranges, keep->count, sizeof *keep->ranges, compare_ranges);
    struct log_range *merged = keep->ranges;
    for (size_t i = 1; i < keep->count; i++) {
        if (keep->ranges[i].first <= merged->last + 1)
            merged->last = max_u64(merged->last, keep->ranges[i].last);
        else
            *++merged = keep->ranges[i];
    }
    keep->count = (size_t)(merged - keep->ranges) + 1;
}

bool replica_is_current(const struct queue *queue) {
    if (replay_is_outdated(&queue->replay))
        return false;
    return queue->stage != STAGE_LEADING ||
           (log_can_append(queue->log) && queue->term == log_term(queue->log));
}

static const struct replay_machine queue_machine;

void replica_reset(struct queue *queue) {
    origins_dismiss(queue);
    meter_clear_levels(&queue->meter, queue->loop); /* the next leader counts them from now on */
    if (queue->state != NULL)
        queue->machine->destroy(queue);
    queue->stage = STAGE_RESTORING;
    queue->damaged = queue->had_transient = false;
    queue->account = (struct account){0};
    accounting_forget_losses(queue);
    replay_start(&queue->replay, &queue_machine, queue->log);
    queue->changes_index = queue->last_batch_index = 0;
    queue->hidden_count = queue->hidden_bytes = 0;
    queue->churn_bytes = queue->unused_before_ms = queue->last_batch_ms = 0;
    queue->held_until_ms = queue->retired_mark = queue->keep_asked_ms = 0;
    queue->snapshot_index = queue->snapshot_bytes = 0;
    queue->retired_empty = false;
    queue->unsynced = (struct unsynced){0};
    compaction_stop(queue);
    ring_free(&queue->settled.indexes);
    queue->settled = (struct settled_entries){0};
    buffer_free(&queue->changes);
    ring_free(&queue->awaited_batches);
    ring_free(&queue->awaited_changes);
    producers_free(&queue->producers);
    if (queue->duplicates != NULL)
        duplicates_free(queue);
    free(queue->senders);
    queue->senders = NULL;
    queue->sender_count = 0;
    queue->machine->create(queue);
}

static void note_damage(struct queue *queue) {
    if (!queue->damaged)
        logger_write(&queue->loop->logger, LEVEL_ERROR,
                     "part of the stored state of %s is damaged: messages may come again, and "
                     "counts may be off until it has drained",
                     queue_label(queue->def).text);
    queue->damaged = true;
}

static struct queue *queue_of(struct replay *replay) {
    return container_of(replay, struct queue, replay);
}

static struct replay_fault fault_of(const struct cursor *in, const char *if_unknown) {
    if (in->is_unknown)
        return (struct replay_fault){.kind = REPLAY_NEWER, .what = if_unknown};
    return (struct replay_fault){.kind = in->failed ? REPLAY_DAMAGED : REPLAY_SOUND};
}

static struct replay_fault restore(struct replay *replay, const struct log_snapshot *snapshot) {
    struct queue *queue = queue_of(replay);
    struct cursor in = cursor_over(snapshot->state.bytes);
    queue->snapshot_version = read_u8(&in);
    cursor_refuse_unknown(&in, queue->snapshot_version > SNAPSHOT_VERSION);
    in.failed |= queue->snapshot_version == 0;
    if (in.failed)
        return fault_of(&in, "a snapshot of an unknown version");
    queue->unused_before_ms = read_u64(&in);
    if (queue->snapshot_version == 1) {
        queue->unused_before_ms = 0; /* that was a date, as in ENTRY_UNUSED_SINCE */
    } else {
        queue->last_batch_ms = read_u64(&in);
        queue->retired_mark = read_u64(&in);
    }
    for (uint64_t left = read_varint(&in); left > 0 && !in.failed; left--)
        senders_note(queue, read_sender(&in));
    if (queue->snapshot_version == 3) {
        queue->account = read_account(&in);
    } else if (queue->snapshot_version > 3) {
        struct cursor accounts = cursor_over(read_long_string(&in));
        accounting_restore(queue, &accounts);
        cursor_refuse_unknown(&in, accounts.is_unknown);
        in.failed |= !cursor_is_done(&accounts);
    }
    queue->machine->restore(queue, &in);
    if (cursor_has_more(&in))
        duplicates_restore(queue, &in);
    in.failed = !cursor_is_done(&in);
    if (!in.failed && queue->snapshot_version < 3)
        accounting_balance(queue);
    if (!in.failed) {
        queue->snapshot_index = snapshot->index;
        queue->snapshot_bytes = snapshot->state.bytes.len;
        compaction_note_change(queue);
    }
    return fault_of(&in, "a snapshot with an unknown value");
}

static struct replay_fault apply(struct replay *replay, const struct log_entry *entry) {
    struct queue *queue = queue_of(replay);
    const char *unknown = entry_name_unknown(entry);
    if (unknown != NULL)
        return (struct replay_fault){.kind = REPLAY_NEWER, .what = unknown};
    struct batch batch;
    struct cursor body = cursor_over(entry->body.bytes);
    uint8_t kind = entry->head_len > 0 ? entry->head[0] : 0;
    if (batch_decode(entry, &batch)) {
        queue->last_batch_ms = batch.enqueued_ms;
        /* Transient batches do not survive a restart, even if they were spilled to disk. */
        if (batch.flags & BATCH_DURABLE) {
            senders_note(queue, batch.sender);
            if (queue->duplicates != NULL)
                duplicates_apply_batch(queue, &batch);
            queue->machine->apply_batch(queue, entry->index, &batch, entry->body.bytes);
        }
    } else if (kind == ENTRY_CHANGES) {
        struct cursor head = cursor_over((struct bytes){entry->head + 1, entry->head_len - 1U});
        if (cursor_has_more(&head))
            senders_note(queue, read_sender(&head));
        queue->machine->apply_changes(queue, &body);
    } else if (kind == ENTRY_UNUSED) {
        queue->unused_before_ms = read_u64(&body);
    } else if (kind == ENTRY_RETIRED) {
        queue->retired_mark = read_u64(&body);
    } else if (kind == ENTRY_ACCOUNT) {
        accounting_restore(queue, &body);
    } else if (kind == ENTRY_IDS) {
        duplicates_apply(queue, &body);
    } else if (kind != ENTRY_UNUSED_SINCE) {
        body.failed = true;
    }
    replica_count_churn(queue, entry->body.bytes.len, true);
    queue->active_ms = queue->loop->now_ms;
    queue_spend(queue, entry->body.bytes.len / 8); /* applying hardly looks at a body */
    return fault_of(&body, "an unknown change");
}

/* A queue skips damage, and rebuilds its state from the entries that are left. */
static bool survives_damage(struct replay *replay, const struct replay_fault *fault) {
    struct queue *queue = queue_of(replay);
    if (fault->is_snapshot)
        replica_reset(queue);
    note_damage(queue);
    queue_spend(queue, 0);
    return true;
}

static void refuse_newer(struct replay *replay, const struct replay_fault *fault) {
    queue_refuse_newer(queue_of(replay), fault->what, fault->index);
}

static const struct replay_machine queue_machine = {
    .restore = restore,
    .apply = apply,
    .survives_damage = survives_damage,
    .refuse_newer = refuse_newer,
};

static void take_over(struct queue *queue) {
    queue->stage = STAGE_LEADING;
    queue->inherited_index = queue->replay.position;
    queue->term = log_term(queue->log);
    handover_restore(queue);
    if (queue->machine->take_over != NULL)
        queue->machine->take_over(queue);
    lifetime_take_over(queue);
    if (queue->damaged) {
        accounting_balance(queue);
        replica_request_snapshot(queue);
    }
    queue->damaged = false;
    /* Consumers on other nodes may still hold messages, whose keys must wait for them. */
    bool inherits_keys = queue->settings.ordering_header.len > 0 && queue->inherited_index > 0;
    if (queue_is_replicated(queue) || queue->handover.is_continued || inherits_keys)
        absence_gather(queue);
}

void replica_follow(struct queue *queue) {
    enum queue_stage before = queue->stage;
    if (queue->stage == STAGE_RESTORING && replay_load(&queue->replay))
        queue->stage = STAGE_FOLLOWING;
    while (queue->stage != STAGE_RESTORING && queue_has_budget(queue) &&
           replay_next(&queue->replay, log_committed(queue->log)))
        continue;
    if (queue->stage != STAGE_RESTORING && log_can_append(queue->log) &&
        queue->replay.position >= log_last(queue->log))
        take_over(queue);
    if (queue->stage != before || queue->known_leader != log_leader(queue->log)) {
        queue->known_leader = log_leader(queue->log);
        queue_post(queue, queue->host->node,
                   (struct mail){.kind = MAIL_LEADER, .leader.node = queue->known_leader});
    }
}

void replica_flush(struct queue *queue) {
    replica_flush_settled(queue, NULL);
}

static void append_changes(struct queue *queue, const struct sender *sender) {
    enum log_durability durability = queue->changes_awaited ? LOG_SYNC : LOG_LAZY;
    queue->are_changes_lazy = !queue->changes_awaited;
    queue->changes_awaited = false;
    struct slice changes = buffer_take(&queue->changes);
    uint8_t head[LOG_HEAD_MAX];
    queue->changes_index =
        log_append(queue->log, changes_encode(sender, head), changes, durability);
    replica_count_churn(queue, changes.bytes.len, true);
    slice_release(&changes);
}

void replica_flush_settled(struct queue *queue, const struct sender *sender) {
    if (queue->changes.len > 0)
        append_changes(queue, sender);
}

/* An empty entry will do: it takes the lazy ones before it along, on every replica. */
void replica_hurry(struct queue *queue) {
    if (queue->changes.len == 0 &&
        (!queue->are_changes_lazy || queue->changes_index <= log_committed(queue->log)))
        return;
    queue->changes_awaited = true;
    append_changes(queue, NULL);
}

uint64_t replica_append_entry(struct queue *queue, enum entry_kind kind, struct buffer *body,
                              enum log_durability durability) {
    struct slice slice = buffer_take(body);
    const uint8_t head = kind;
    uint64_t index = log_append(queue->log, (struct bytes){&head, 1}, slice, durability);
    replica_count_churn(queue, slice.bytes.len, true);
    slice_release(&slice);
    return index;
}

uint64_t replica_append_number(struct queue *queue, enum entry_kind kind, uint64_t number,
                               enum log_durability durability) {
    struct buffer body = {0};
    write_u64(&body, number);
    return replica_append_entry(queue, kind, &body, durability);
}

void replica_count_churn(struct queue *queue, uint64_t bytes, bool durable) {
    compaction_note_change(queue);
    bytes += STEP_COST_BYTES;
    queue->churn_bytes =
        add_saturating(queue->churn_bytes, durable ? bytes : bytes / TRANSIENT_CHURN_DIVISOR);
}

void replica_count_freed(struct queue *queue, uint64_t index, uint64_t bytes, bool durable) {
    replica_count_churn(queue, bytes, durable);
    /* A queue whose messages expire or fall due is not idle, or each would cost it a snapshot. */
    queue->active_ms = queue->loop->now_ms;
    /* Even a small entry may be the only reason why the last snapshot keeps a whole segment. */
    if (index <= queue->snapshot_index)
        queue->churn_bytes =
            max_u64(queue->churn_bytes, queue->host->snapshot_every_bytes / IDLE_CHURN_DIVISOR);
}

void replica_request_snapshot(struct queue *queue) {
    queue->churn_bytes = UINT64_MAX;
}

void replica_save(struct queue *queue, struct buffer *state, struct keep *keep) {
    write_u8(state, SNAPSHOT_VERSION);
    write_u64(state, queue->unused_before_ms);
    write_u64(state, queue->last_batch_ms);
    write_u64(state, queue->retired_mark);
    write_varint(state, queue->sender_count + producers_count(queue->producers));
    producers_save(queue->producers, state);
    for (size_t i = 0; i < queue->sender_count; i++)
        write_sender(state, &queue->senders[i]);
    struct buffer accounts = {0};
    accounting_save(queue, &accounts);
    write_long_string(state, buffer_bytes(&accounts));
    buffer_free(&accounts);
    queue->machine->save(queue, state, keep);
    if (queue->duplicates != NULL)
        duplicates_save(queue, state);
    keep_merge(keep);
}

static void save_snapshot(struct queue *queue, bool only_if_drained) {
    struct buffer state = {0};
    struct keep keep = {0};
    replica_save(queue, &state, &keep);
    struct log_snapshot snapshot = {.index = queue->stage == STAGE_LEADING ? log_last(queue->log)
                                                                           : queue->replay.position,
                                    .state = buffer_take(&state)};
    if ((keep.count == 0 || !only_if_drained) &&
        log_has_room(queue->log, snapshot.state.bytes.len, FOR_SNAPSHOT)) {
        if (snapshot.index > 0)
            log_save_snapshot(queue->log, snapshot, keep.ranges, keep.count);
        queue->snapshot_index = snapshot.index;
        queue->snapshot_bytes = snapshot.state.bytes.len;
        queue->churn_bytes = 0;
        compaction_note_change(queue);
    }
    slice_release(&snapshot.state);
    free(keep.ranges);
}

/* A busy queue that keeps draining then never has a file, which matters when there are many. */
static void snapshot_if_drained(struct queue *queue) {
    const uint64_t *levels = queue->meter.counts;
    size_t spared = log_spared_by_snapshot(queue->log);
    if (spared == 0 || levels[LEVEL_READY] + levels[LEVEL_UNACKED] + levels[LEVEL_WAITING] > 0)
        return;
    if (queue->duplicates != NULL && duplicates_are_many(queue))
        return;
    uint64_t idle_at_ms = queue->active_ms + IDLE_SNAPSHOT_DELAY_MS;
    if (spared >= ENTRIES_WORTH_A_SNAPSHOT || queue->loop->now_ms >= idle_at_ms)
        save_snapshot(queue, true);
    else
        queue_wake_at_loop_time(queue, idle_at_ms);
}

void replica_maybe_snapshot(struct queue *queue) {
    if (queue->stage != STAGE_LEADING && queue->replay.position < log_committed(queue->log))
        return; /* one snapshot at the end of the replay is enough */
    if (log_wants_snapshot(queue->log))
        replica_request_snapshot(queue);
    if (queue->stage == STAGE_LEADING)
        snapshot_if_drained(queue);
    uint64_t every = queue->host->snapshot_every_bytes;
    uint64_t worthwhile = queue->snapshot_bytes * CHURN_PER_SNAPSHOT_BYTE;
    bool is_due = queue->churn_bytes >= max_u64(worthwhile, every / IDLE_CHURN_DIVISOR);
    /* When disk space is low, snapshot for any churn: many small queues can fill a disk. */
    if (!is_due && !(log_is_low(queue->log) && queue->churn_bytes > 0 && worthwhile < every))
        return;
    uint64_t idle_at_ms = queue->active_ms + IDLE_SNAPSHOT_DELAY_MS;
    if (queue->duplicates != NULL && duplicates_are_many(queue) && !log_is_low(queue->log))
        every = max_u64(every, worthwhile * BUSY_IDS_FACTOR);
    if (queue->churn_bytes >= every || queue->loop->now_ms >= idle_at_ms || log_is_full(queue->log))
        save_snapshot(queue, !is_due);
    else
        queue_wake_at_loop_time(queue, idle_at_ms);
}
