/* The old home's part. It copies the log in rounds, each of what came during the last, so that the
 * queue is frozen only for a short one. */
#include "broker/relocation/state.h"

#include "base/numbers.h"

enum {
    SHORT_ROUND_BYTES = 1 << 20,
    MOST_ROUNDS = 8, /* for publishers that are as fast as the copy */
    TURN_BYTES = 512 << 10,
    FREEZE_RETRY_MS = 50,
    FROZEN_TIMEOUT_MS = 10000, /* without an ack */
};

static void on_timer(struct timer *timer) {
    struct relocation *relocation = container_of(timer, struct relocation, timer);
    if (relocation->departure.is_frozen)
        relocation_end(relocation, RELOCATION_STALLED);
    else
        task_schedule(relocation->broker->loop, &relocation->task);
}

static void send_image(struct relocation *relocation) {
    const struct queue_image *image = &relocation->image;
    uint8_t sizes[2 * sizeof(uint64_t)];
    store_u64(sizes, image->snapshot.bytes.len);
    store_u64(sizes + sizeof(uint64_t), relocation->departure.sent_bytes);
    struct buffer both = {0};
    write_bytes(&both, image->snapshot.bytes);
    write_bytes(&both, image->live.bytes);
    struct slice body = buffer_take(&both);
    relocation_send(relocation, RELOCATION_IMAGE, image->index, (struct bytes){sizes, sizeof sizes},
                    body);
    slice_release(&body);
    relocation->departure.has_sent_image = true;
}

/* False if it has to wait, or there is none. */
static bool begin_round(struct relocation *relocation) {
    struct departure *departure = &relocation->departure;
    struct queue *queue = relocation->resident->queue;
    if (departure->is_frozen) {
        send_image(relocation);
        return false;
    }
    if (departure->acked_bytes < departure->sent_bytes)
        return false;
    bool was_short = departure->sent_bytes - departure->bytes_before_round <= SHORT_ROUND_BYTES;
    if (departure->rounds >= (was_short ? 1 : MOST_ROUNDS)) {
        departure->is_frozen = queue_freeze(queue, &relocation->image);
        timer_start(relocation->broker->loop, &relocation->timer,
                    departure->is_frozen ? FROZEN_TIMEOUT_MS : FREEZE_RETRY_MS);
        if (!departure->is_frozen)
            return false;
    }
    struct log_range *ranges;
    if (!queue_needed_entries(queue, &ranges, &departure->range_count))
        return false;
    free(departure->ranges);
    departure->ranges = ranges;
    departure->next_range = 0;
    departure->rounds++;
    departure->bytes_before_round = departure->sent_bytes;
    return true;
}

/* Sends the next entry of the current range, or passes the range. False if it has to wait. */
static bool advance(struct relocation *relocation) {
    struct departure *departure = &relocation->departure;
    struct log_range range = departure->ranges[departure->next_range];
    uint64_t index = max_u64(departure->next_index, range.first);
    struct log_entry entry = {0};
    enum log_read_result result =
        index <= range.last ? log_read(relocation->resident->log, index, &entry) : LOG_END;
    if (result == LOG_DAMAGED)
        relocation_end(relocation, RELOCATION_UNREADABLE);
    if (result == LOG_DAMAGED || result == LOG_LOADING)
        return false;
    if (result == LOG_FOUND && entry.index <= range.last) {
        relocation_send(relocation, RELOCATION_ENTRY, entry.index,
                        (struct bytes){entry.head, entry.head_len}, entry.body);
        departure->sent_bytes += relocation_cost(entry.body);
        departure->next_index = entry.index + 1;
    } else {
        departure->next_range++;
    }
    slice_release(&entry.body);
    return true;
}

static void run(struct task *task) {
    struct relocation *relocation = container_of(task, struct relocation, task);
    struct departure *departure = &relocation->departure;
    uint64_t turn_ends = departure->sent_bytes + TURN_BYTES;
    while (departure->is_accepted && !departure->has_sent_image && !relocation->is_ending &&
           departure->sent_bytes - departure->acked_bytes < RELOCATION_WINDOW_BYTES) {
        if (departure->sent_bytes >= turn_ends) {
            task_postpone(relocation->broker->loop, task);
            return;
        }
        bool is_in_round = departure->next_range < departure->range_count;
        if (!(is_in_round ? advance(relocation) : begin_round(relocation)))
            return;
    }
}

void departure_begin(struct relocation *relocation) {
    relocation->task = (struct task){.run = run, .phase = PHASE_QUEUE};
    relocation->timer.run = on_timer;
    queue_watch(relocation->resident->queue, &relocation->task);
    relocation_send(relocation, RELOCATION_OFFER, 0, (struct bytes){0}, (struct slice){0});
}

void departure_take_ack(struct relocation *relocation, uint64_t bytes) {
    struct departure *departure = &relocation->departure;
    departure->is_accepted = true;
    departure->acked_bytes = min_u64(bytes, departure->sent_bytes);
    if (departure->is_frozen)
        timer_start(relocation->broker->loop, &relocation->timer, FROZEN_TIMEOUT_MS);
    task_schedule(relocation->broker->loop, &relocation->task);
}

void departure_free(struct relocation *relocation) {
    queue_watch(relocation->resident->queue, NULL);
    free(relocation->departure.ranges);
}
