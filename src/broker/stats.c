#include "broker/state.h"

#include "store/disk_log.h"

bool broker_queue_report(struct broker *broker, const struct queue_def *queue,
                         struct queue_report *report) {
    static const struct meter unused;
    (void)broker;
    const struct resident *resident = queue->attachment;
    if (resident != NULL && resident->is_dormant) {
        *report = (struct queue_report){.memory_bytes = sizeof *resident, .meter = &unused};
        return true;
    }
    return resident != NULL && resident->queue != NULL && queue_report(resident->queue, report);
}

struct head_report broker_head_report(const struct queue_def *queue) {
    const struct resident *resident = queue->attachment;
    return resident->is_dormant ? (struct head_report){.timestamp_s = NO_TIMESTAMP}
                                : queue_report_head(resident->queue);
}

size_t broker_blocked_keys(const struct queue_def *queue, struct blocked_key *keys, size_t most) {
    const struct resident *resident = queue->attachment;
    return resident->is_dormant ? 0 : queue_blocked_keys(resident->queue, keys, most);
}

uint64_t broker_disk_bytes(const struct broker *broker, const struct queue_def *queue) {
    return disk_log_file_bytes(disk_log_open(broker->parts.store, queue->log_id));
}

bool broker_readers_report(const struct queue_def *queue, struct queue_report *report) {
    const struct resident *resident = queue->attachment;
    return resident != NULL && resident->queue != NULL &&
           queue_readers_report(resident->queue, report);
}

const struct meter *broker_queue_meter(const struct queue_def *queue) {
    const struct resident *resident = queue->attachment;
    return resident != NULL && resident->queue != NULL ? queue_meter(resident->queue) : NULL;
}

static struct meter *meter_attach(void **attachment) {
    if (*attachment == NULL)
        *attachment = memory_zalloc(sizeof(struct meter));
    return *attachment;
}

void meter_detach(void **attachment) {
    if (*attachment != NULL)
        meter_free(*attachment);
    free(*attachment);
    *attachment = NULL;
}

struct meter *vhost_meter(struct broker *broker, struct vhost *vhost) {
    struct meter *meter = meter_attach(&vhost->attachment);
    meter->parent = &broker->meter;
    return meter;
}

struct meter *exchange_meter(struct exchange *exchange) {
    return meter_attach(&exchange->attachment);
}

const struct meter *broker_meter(const struct broker *broker) {
    return &broker->meter;
}

const struct meter *broker_vhost_meter(const struct broker *broker, const struct vhost *vhost) {
    (void)broker;
    return vhost->attachment;
}

const struct meter *broker_exchange_meter(const struct exchange *exchange) {
    return exchange->attachment;
}

struct broker_totals broker_totals(const struct broker *broker) {
    struct broker_totals totals = broker->totals;
    totals.deaths = broker->host.deaths;
    return totals;
}

bool broker_stream_end(const struct queue_def *stream, uint64_t *offset) {
    const struct resident *resident = stream->attachment;
    if (resident == NULL || resident->queue == NULL)
        return false;
    *offset = queue_next_offset(resident->queue);
    return true;
}
