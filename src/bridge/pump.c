#include "bridge/pump.h"

#include "base/numbers.h"

enum {
    MOST_HELD_BYTES = 64 << 20,
    MOST_PARCELS = 1 << 16,
    FIRST_RETRY_MS = 20,
    MOST_DOUBLINGS = 6,
};

static const uint64_t ANSWERED = UINT64_MAX;

static uint64_t *published_at(const struct pump *pump, size_t position) {
    return ring_at(&pump->published, position, sizeof(uint64_t));
}

static void send_waiting(struct pump *pump) {
    for (; pump->next < pump->parcels.count && pump->unanswered < pump->window &&
           !pump->has_refusal && !pump->is_stopping;
         pump->next++) {
        struct parcel *parcel = pump_parcel(pump, pump->next);
        if (parcel->state != PARCEL_WAITING)
            continue;
        enum send_result result = pump->events->send(pump, parcel);
        if (result == SEND_LATER)
            return;
        if (result == SEND_DROPPED) {
            parcel->state = PARCEL_DROPPED;
        } else if (pump->skips_confirms) {
            parcel->state = PARCEL_STORED;
        } else {
            parcel->state = PARCEL_SENT;
            *(uint64_t *)ring_push(&pump->published, sizeof(uint64_t)) =
                pump->first_sequence + pump->next;
            pump->unanswered++;
        }
    }
}

static bool is_finished(const struct pump *pump, size_t position) {
    return position < pump->parcels.count && pump_parcel(pump, position)->state >= PARCEL_STORED;
}

static void drop_first(struct pump *pump) {
    struct parcel *parcel = pump_parcel(pump, 0);
    pump->held_bytes -= parcel->record.bytes.len;
    slice_release(&parcel->record);
    ring_drop_front(&pump->parcels, 1);
    pump->first_sequence++;
    pump->next -= pump->next > 0;
}

static void step(struct task *task) {
    struct pump *pump = container_of(task, struct pump, task);
    send_waiting(pump);
    while (is_finished(pump, 0)) {
        pump->events->finished(pump, pump_parcel(pump, 0), !is_finished(pump, 1));
        drop_first(pump);
    }
    if (pump->has_refusal && pump->unanswered == 0 && !timer_is_running(&pump->retry))
        timer_start(pump->loop, &pump->retry,
                    (uint64_t)FIRST_RETRY_MS << min_u64(pump->refusals++, MOST_DOUBLINGS));
    pump->events->stepped(pump);
}

/* Starts again with one message at a time, so that a later one does not take the place that comes
 * free. */
static void retry(struct timer *timer) {
    struct pump *pump = container_of(timer, struct pump, retry);
    pump->has_refusal = false;
    pump->next = 0;
    pump->window = 1;
    pump_wake(pump);
}

void pump_init(struct pump *pump, struct loop *loop, const struct pump_events *events) {
    *pump = (struct pump){.loop = loop,
                          .events = events,
                          .first_number = 1,
                          .window = MOST_PARCELS,
                          .task = {.run = step, .phase = PHASE_CLIENT},
                          .retry.run = retry};
}

void pump_free(struct pump *pump) {
    while (pump->parcels.count > 0)
        drop_first(pump);
    ring_free(&pump->parcels);
    ring_free(&pump->published);
    task_cancel(&pump->task);
    timer_stop(pump->loop, &pump->retry);
    pump->unanswered = pump->refusals = 0;
}

void pump_take(struct pump *pump, const struct parcel *parcel) {
    *(struct parcel *)ring_push(&pump->parcels, sizeof *parcel) = *parcel;
    pump->held_bytes += parcel->record.bytes.len;
    pump_wake(pump);
}

void pump_confirm(struct pump *pump, uint64_t first, uint64_t last, bool is_stored) {
    for (uint64_t number = max_u64(first, pump->first_number);
         number <= last && number - pump->first_number < pump->published.count; number++) {
        uint64_t *sequence = published_at(pump, number - pump->first_number);
        if (*sequence == ANSWERED)
            continue;
        pump_parcel(pump, *sequence - pump->first_sequence)->state = is_stored ? PARCEL_STORED
                                                                     : pump->gives_up
                                                                         ? PARCEL_REFUSED
                                                                         : PARCEL_WAITING;
        *sequence = ANSWERED;
        pump->unanswered--;
        pump->has_refusal |= !is_stored && !pump->gives_up;
        if (is_stored) {
            pump->refusals = 0;
            pump->window++;
        }
    }
    for (; pump->published.count > 0 && *published_at(pump, 0) == ANSWERED; pump->first_number++)
        ring_drop_front(&pump->published, 1);
    pump_wake(pump);
}

void pump_wake(struct pump *pump) {
    task_schedule(pump->loop, &pump->task);
}

bool pump_is_full(const struct pump *pump) {
    return pump->held_bytes >= MOST_HELD_BYTES || pump->parcels.count >= MOST_PARCELS;
}
