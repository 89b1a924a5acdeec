/* recent_records.c: a record that several queues share on the publisher's node arrives here once
 * for each of them. This shares it again, or a wide fan-out would hold a copy for each queue. */
#include "broker/state.h"

#include "base/checksum.h"

enum { KEPT_MS = 100 };

void recent_records_clear(struct broker *broker) {
    struct recent_records *recent = &broker->recent_records;
    for (size_t i = 0; i < ARRAY_LEN(recent->slots); i++)
        slice_release(&recent->slots[i]);
    timer_stop(broker->loop, &recent->expiry);
}

static void expire(struct timer *timer) {
    recent_records_clear(container_of(timer, struct broker, recent_records.expiry));
}

void recent_records_share(struct broker *broker, struct slice *record) {
    struct recent_records *recent = &broker->recent_records;
    struct slice *slot = &recent->slots[checksum(0, record->bytes) % ARRAY_LEN(recent->slots)];
    if (bytes_equal(slot->bytes, record->bytes)) {
        slice_release(record);
        *record = slice_retain(*slot);
        return;
    }
    slice_release(slot);
    *slot = slice_retain(*record);
    recent->expiry.run = expire;
    if (!timer_is_running(&recent->expiry))
        timer_start(broker->loop, &recent->expiry, KEPT_MS);
}
