#include "sim/ledger.h"

#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "sim/client.h"
#include "sim/run.h"

#include <inttypes.h>

enum { MAX_MESSAGES = 1 << 20 };

uint64_t ledger_add(struct ledger *ledger, struct ledger_entry entry) {
    ledger->entries =
        array_reserve(ledger->entries, &ledger->capacity, ledger->count + 1, sizeof entry);
    entry.routed = entry.queues;
    if ((entry.queues & queue_bit(Q_ORDERS)) && ledger_is_to_be_rejected(Q_ORDERS, ledger->count))
        entry.queues |= queue_bit(Q_PARKED);
    if (entry.queues == queue_bit(Q_WAITING) || entry.queues == queue_bit(Q_SHELF))
        entry.queues = queue_bit(Q_PARKED);
    ledger->entries[ledger->count] = entry;
    return ledger->count++;
}

/* The id, then words that no other message has in the same place. */
void ledger_write_body(const struct ledger *ledger, uint64_t id, struct buffer *out) {
    size_t end = out->len + ledger->entries[id].size;
    write_u64(out, id);
    while (out->len < end)
        write_u64(out, (id + 1) * 0x9e3779b97f4a7c15 + (end - out->len));
    out->len = end;
}

void ledger_answer(struct ledger *ledger, uint64_t id, enum answer answer) {
    ledger->entries[id].answer = answer;
    ledger->confirmed_count += answer == CONFIRMED;
}

static _Noreturn void accuse(const struct ledger *ledger, const struct witness *witness,
                             uint64_t id, const char *charge) {
    run_fail(ledger->run, "%s: %s got message %" PRIu64, charge, witness->name, id);
}

/* The return limit or an operator may send any of the orders to the parked queue. */
static bool may_be_parked(const struct ledger *ledger, const struct ledger_entry *entry) {
    return ledger->run->plan.return_limit != 0 && (entry->routed & queue_bit(Q_ORDERS));
}

static bool may_come_from(const struct ledger *ledger, const struct ledger_entry *entry,
                          enum queue_id queue) {
    return (entry->queues & queue_bit(queue)) ||
           (queue == Q_PARKED && may_be_parked(ledger, entry));
}

static uint64_t identify(const struct ledger *ledger, const struct witness *witness,
                         const struct delivery *delivery) {
    uint64_t id = delivery->body.len >= sizeof id ? load_u64(delivery->body.data) : UINT64_MAX;
    if (id >= ledger->count || !may_come_from(ledger, &ledger->entries[id], witness->queue))
        accuse(ledger, witness, id, "invented");
    if (ledger->entries[id].answer == ROLLED_BACK)
        accuse(ledger, witness, id, "rolled back");
    struct buffer expected = {0};
    ledger_write_body(ledger, id, &expected);
    if (!bytes_equal(buffer_bytes(&expected), delivery->body))
        accuse(ledger, witness, id, "corrupt");
    buffer_free(&expected);
    return id;
}

/* A message that comes for the first time comes before all that its channel published after it. */
static void check_order(const struct ledger *ledger, struct witness *witness, uint64_t id,
                        bool is_first_time) {
    const struct ledger_entry *entry = &ledger->entries[id];
    uint64_t lane = (entry->channel * RANKS) + (witness->queue == Q_RANKED ? entry->priority : 0);
    uint64_t latest = (uintptr_t)id_map_get(&witness->latest, lane);
    if (id >= latest)
        id_map_put(&witness->latest, lane, (void *)(uintptr_t)(id + 1)); // NOLINT(*-int-to-ptr)
    else if (is_first_time)
        accuse(ledger, witness, id, "out of order");
}

static void check_from_queue(struct ledger *ledger, struct witness *witness, uint64_t id,
                             bool redelivered) {
    if (ledger->is_closed)
        accuse(ledger, witness, id, "back from the dead");
    if (queue_kinds[witness->queue].is_fed_by_transfer)
        return;
    /* A first delivery through a node that froze or was cut off may be overtaken by the second. */
    struct ledger_entry *entry = &ledger->entries[id];
    queue_set earlier =
        ledger->run->plan.node_count == 1 ? entry->delivered : entry->delivered_unmarked;
    if (!redelivered && (earlier & queue_bit(witness->queue)))
        accuse(ledger, witness, id, "a repeat that is not marked as redelivered");
    if (redelivered && !(entry->delivered & queue_bit(witness->queue)) &&
        !(queue_bit(witness->queue) & CLASSIC_QUEUES) &&
        ledger->needless_marks_left[witness->queue]-- == 0)
        accuse(ledger, witness, id, "needlessly marked as redelivered");
    entry->delivered_unmarked |= redelivered ? 0 : queue_bit(witness->queue);
    check_order(ledger, witness, id, !redelivered);
}

static uint64_t *id_at(struct stream_record *stream, uint64_t offset) {
    stream->ids = array_reserve(stream->ids, &stream->capacity, offset + 1, sizeof *stream->ids);
    while (stream->count <= offset)
        stream->ids[stream->count++] = UINT64_MAX;
    return &stream->ids[offset];
}

static void check_from_stream(struct ledger *ledger, struct witness *witness, uint64_t id,
                              struct bytes properties) {
    int64_t offset = -1;
    field_get_int(table_find(properties_headers(properties), "x-stream-offset"), &offset);
    if (offset < (int64_t)witness->next_offset || offset > MAX_MESSAGES)
        accuse(ledger, witness, id, "an offset that is repeated or impossible");
    if (offset > (int64_t)witness->next_offset && witness->queue != Q_RECENT)
        accuse(ledger, witness, id, "a gap in the offsets");
    witness->next_offset = (uint64_t)offset + 1;

    uint64_t *known = id_at(&ledger->streams[witness->queue], (uint64_t)offset);
    if (*known != id && *known != UINT64_MAX)
        accuse(ledger, witness, id, "an offset that was another message's");
    if (*known != id && (ledger->entries[id].delivered & queue_bit(witness->queue)))
        accuse(ledger, witness, id, "stored twice");
    *known = id;
    check_order(ledger, witness, id, true);
    ledger_settle(ledger, witness->queue, id);
}

uint64_t ledger_witness(struct ledger *ledger, struct witness *witness,
                        const struct delivery *delivery) {
    uint64_t id = identify(ledger, witness, delivery);
    if (queue_kinds[witness->queue].is_stream)
        check_from_stream(ledger, witness, id, delivery->properties);
    else
        check_from_queue(ledger, witness, id, delivery->redelivered);
    ledger->entries[id].delivered |= queue_bit(witness->queue);
    return id;
}

void ledger_settle(struct ledger *ledger, enum queue_id queue, uint64_t id) {
    ledger->entries[id].settled |= queue_bit(queue);
}

static queue_set queues_that_owe(const struct ledger *ledger, const struct ledger_entry *entry) {
    if (entry->answer != CONFIRMED)
        return 0;
    queue_set excused = queue_bit(Q_RECENT) | (entry->is_persistent ? 0 : queue_bit(Q_CLASSIC));
    if (entry->may_be_deleted ||
        (may_be_parked(ledger, entry) && (entry->settled & queue_bit(Q_PARKED))))
        excused |= queue_bit(Q_ORDERS) | queue_bit(Q_PARKED);
    return entry->queues & ~entry->settled & ~excused;
}

const char *ledger_unsettled(struct run *run) {
    for (size_t id = 0; id < run->ledger.count; id++) {
        queue_set owing = queues_that_owe(&run->ledger, &run->ledger.entries[id]);
        if (owing != 0)
            return memory_printf("lost: confirmed message %zu has not come out of '%s'", id,
                                 queue_kinds[__builtin_ctz(owing)].name);
    }
    return NULL;
}

void ledger_close(struct ledger *ledger) {
    ledger->is_closed = true;
}

/* Retention cuts off the front, so from each channel all that follows a kept message is kept. */
void ledger_check_retained(const struct ledger *ledger, enum queue_id queue,
                           uint64_t first_offset) {
    const struct stream_record *stream = &ledger->streams[queue];
    bool *is_kept = memory_zalloc(ledger->count + ledger->channel_count + 1);
    bool *keeps_from_channel = is_kept + ledger->count;
    for (size_t offset = first_offset; offset < stream->count; offset++) {
        if (stream->ids[offset] == UINT64_MAX)
            run_fail(ledger->run, "lost: '%s' has a gap at offset %zu", queue_kinds[queue].name,
                     offset);
        is_kept[stream->ids[offset]] = true;
    }
    for (size_t id = 0; id < ledger->count; id++) {
        const struct ledger_entry *entry = &ledger->entries[id];
        bool is_owed = entry->answer == CONFIRMED && (entry->queues & queue_bit(queue)) &&
                       (first_offset == 0 || keeps_from_channel[entry->channel]);
        if (is_owed && !is_kept[id])
            run_fail(ledger->run, "lost: confirmed message %zu is not in '%s'", id,
                     queue_kinds[queue].name);
        keeps_from_channel[entry->channel] |= is_kept[id];
    }
    free(is_kept);
}
