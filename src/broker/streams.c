#include "broker/streams.h"

#include "base/numbers.h"
#include "broker/session_state.h"
#include "cluster/clock.h"

enum {
    OFFSET_COST_BYTES = 512, /* what the proxy and the queue keep of a stored offset */
    /* Offsets of clients that have left would otherwise pile up while a stream has no leader. */
    MOST_WAITING_REQUESTS = 65536,
};

struct chunk_request {
    struct publisher_run run; /* first, as in the context of any MAIL_ENQUEUE */
    struct chunk_receipt receipt;
};

static void on_chunk_stored(struct proxy *proxy, const struct request *request,
                            const struct mail *answer, const struct error *failure) {
    (void)failure;
    struct chunk_request *chunk = request->context;
    bool is_stored = answer != NULL && answer->stored.count > 0;
    stalls_note_ended(proxy, chunk->run.record_bytes, answer != NULL);
    proxy->broker->unstored_bytes -= chunk->run.record_bytes;
    struct session *session = session_find(proxy->broker, chunk->run.session);
    if (session != NULL) {
        session_count(session, COUNT_CONFIRM, is_stored ? chunk->receipt.messages : 0);
        session_note_stored(session,
                            &(struct publisher_run){.record_bytes = chunk->run.record_bytes}, 0);
        session->handler->chunk_stored(session->context, &chunk->receipt, is_stored);
    }
    slice_release(&chunk->receipt.bytes);
    free(chunk);
}

void session_publish_chunk(struct session *session, struct queue_def *stream, struct slice chunk,
                           struct chunk_receipt receipt) {
    struct proxy *proxy = proxy_for(session->broker, stream, PROXY_WRITER);
    struct chunk_request *request = memory_alloc(sizeof *request);
    *request = (struct chunk_request){
        .run = {.session = session->id, .count = 1, .record_bytes = (uint32_t)chunk.bytes.len},
        .receipt = receipt};
    session_use_exchange(session, stream->vhost->default_exchange);
    session_count(session, COUNT_PUBLISH, receipt.messages);
    session_count(session, COUNT_ROUTED, receipt.messages);
    session_count(session, COUNT_PUBLISH_CONFIRMING, receipt.messages);
    struct flow *flow = flow_of_publishes(&session->publisher, proxy);
    flow_add(flow, session->broker->loop, COUNT_PUBLISH, receipt.messages);
    flow_release(&flow);
    session->unstored_bytes += chunk.bytes.len;
    session->broker->unstored_bytes += chunk.bytes.len;
    session->feeds_stalled_queue |= proxy->is_stalled;
    stalls_note_sent(proxy, chunk.bytes.len);
    proxy_request(proxy,
                  (struct mail){.kind = MAIL_ENQUEUE,
                                .enqueue = {.count = 1, .is_durable = true, .is_chunk = true},
                                .payload = chunk},
                  on_chunk_stored, request);
}

void reader_deliver_chunk(struct subscription *reader, const struct mail *mail) {
    struct session *session = reader->session;
    const struct mail_chunk *chunk = &mail->chunk;
    reader->by_time = false;
    reader->position = chunk->first + chunk->count;
    reader->lag = chunk->left;
    subscription_count(reader, COUNT_DELIVER_NO_ACK, chunk->count);
    credit_received(reader, 1, mail->payload.bytes.len);
    session->handler->chunk_delivered(
        session->context, reader->named.name,
        &(struct chunk_delivery){
            .body = mail->payload,
            .holds_records = chunk->holds_records,
            .messages = chunk->count,
            .first_offset = chunk->first,
            .timestamp_ms = clock_to_date_ms(session->broker->parts.clock, chunk->enqueued_ms),
            .last_committed = max_u64(chunk->last_committed, chunk->first)});
}

void reader_stop(struct subscription *reader) {
    subscription_abandon(reader);
}

void reader_grant(struct subscription *reader, uint32_t chunks, bool is_active) {
    reader->active = is_active;
    session_grant(reader, &(struct grant_of_credit){.credit = chunks});
}

bool stream_highest_lag(const struct queue_def *stream, uint64_t *lag) {
    const struct resident *resident = stream->attachment;
    const struct proxy *proxy = resident != NULL ? resident->proxies[PROXY_READER] : NULL;
    bool has_any = false;
    *lag = 0;
    if (proxy == NULL)
        return false;
    catalog_for_each_linked (struct subscription, reader, &proxy->subscriptions, in_proxy) {
        has_any |= reader->reads_chunks;
        if (reader->reads_chunks && reader->active)
            *lag = max_u64(*lag, subscription_facts(reader).offset_lag);
    }
    return has_any;
}

bool stream_next_stored_offset(const struct queue_def *stream, struct tracked *tracked) {
    const struct resident *resident = stream->attachment;
    return queue_next_stored_offset(resident->queue, tracked);
}

static void on_offset_stored(struct proxy *proxy, const struct request *request,
                             const struct mail *answer, const struct error *failure) {
    (void)answer, (void)failure;
    struct session *session = session_find(proxy->broker, request->mail.flush.session);
    if (session != NULL)
        session_note_stored(session, &(struct publisher_run){.record_bytes = OFFSET_COST_BYTES}, 0);
}

void stream_store_offset(struct broker *broker, struct session *session, struct queue_def *stream,
                         struct tracked offset) {
    struct proxy *proxy = proxy_for(broker, stream, PROXY_WRITER);
    if (proxy->state != PROXY_ATTACHED && proxy->requests.count >= MOST_WAITING_REQUESTS)
        return;
    struct buffer payload = {0};
    write_tracked(&payload, offset);
    if (session != NULL)
        session->unstored_bytes += OFFSET_COST_BYTES;
    proxy_request(proxy,
                  (struct mail){.kind = MAIL_SETTLE,
                                .flush.session = session != NULL ? session->id : 0,
                                .payload = buffer_take(&payload)},
                  on_offset_stored, NULL);
}
