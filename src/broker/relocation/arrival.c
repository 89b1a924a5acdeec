/* The new home's part. The entries go to a staged log, which a crash discards, and become the
 * queue's log in one commit with its snapshot. */
#include "broker/relocation/state.h"

#include "store/disk_log.h"
#include "store/room.h"

static void acknowledge(struct relocation *relocation) {
    struct arrival *arrival = &relocation->arrival;
    if (arrival->owes_ack && disk_log_stored(arrival->staged) >= arrival->ack_index &&
        disk_log_has_room(arrival->staged, RELOCATION_WINDOW_BYTES, FOR_MESSAGES)) {
        relocation_send(relocation, RELOCATION_ACK, arrival->ack_bytes, (struct bytes){0},
                        (struct slice){0});
        arrival->owes_ack = false;
    }
    if (!arrival->owes_ack && arrival->received_bytes > arrival->ack_bytes) {
        arrival->owes_ack = true;
        arrival->ack_index = arrival->last_index;
        arrival->ack_bytes = arrival->received_bytes;
        task_schedule(relocation->broker->loop, &relocation->task);
    }
}

static void run(struct task *task) {
    struct relocation *relocation = container_of(task, struct relocation, task);
    if (relocation->is_ending)
        return;
    if (relocation->broker->stopping)
        relocation_end(relocation, RELOCATION_NODE_LOST);
    else if (relocation->arrival.staged != NULL)
        acknowledge(relocation);
    else if (disk_log_stored(relocation->arrival.log) >= relocation->image.index)
        relocation_end(relocation, RELOCATION_DONE);
}

void arrival_begin(struct relocation *relocation) {
    struct arrival *arrival = &relocation->arrival;
    relocation->task = (struct task){.run = run, .phase = PHASE_QUEUE};
    arrival->log =
        disk_log_open(relocation->broker->parts.store, relocation->resident->def->log_id);
    arrival->staged = disk_log_stage(arrival->log);
    disk_log_watch(arrival->staged, &relocation->task);
    disk_log_watch(arrival->log,
                   &relocation->task); /* only this one hears that a full disk has room */
    arrival_take_offer(relocation);
}

void arrival_take_offer(struct relocation *relocation) {
    relocation->arrival.owes_ack = true;
    task_schedule(relocation->broker->loop, &relocation->task);
}

bool arrival_take_entry(struct relocation *relocation, uint64_t index, struct bytes head,
                        struct slice body) {
    struct arrival *arrival = &relocation->arrival;
    if (arrival->staged == NULL || index <= arrival->last_index || head.len > LOG_HEAD_MAX)
        return false;
    struct disk_entry entry = {
        .entry = {.index = index, .head_len = (uint8_t)head.len, .body = body}};
    bytes_put(entry.entry.head, head);
    disk_log_append(arrival->staged, &entry, LOG_SYNC);
    arrival->last_index = index;
    arrival->received_bytes += relocation_cost(body);
    task_schedule(relocation->broker->loop, &relocation->task);
    return true;
}

bool arrival_take_image(struct relocation *relocation, uint64_t index, struct bytes sizes,
                        struct slice body) {
    struct arrival *arrival = &relocation->arrival;
    struct cursor in = cursor_over(sizes);
    uint64_t snapshot_bytes = read_u64(&in);
    bool has_all_entries = read_u64(&in) == arrival->received_bytes;
    if (!cursor_is_done(&in) || !has_all_entries || arrival->staged == NULL ||
        index < arrival->last_index || snapshot_bytes >= body.bytes.len)
        return false;
    relocation->image = (struct queue_image){
        .index = index, .live = slice_copy(bytes_skip(body.bytes, snapshot_bytes))};
    disk_log_install(arrival->log, 0, &arrival->staged, (struct disk_label){.index = index},
                     (struct bytes){body.bytes.data, snapshot_bytes});
    task_schedule(relocation->broker->loop, &relocation->task);
    return true;
}

void arrival_free(struct relocation *relocation, bool keeps_log) {
    disk_log_discard(&relocation->arrival.staged);
    disk_log_watch(relocation->arrival.log, NULL);
    if (!keeps_log)
        store_destroy_log(relocation->broker->parts.store, relocation->resident->def->log_id);
}
