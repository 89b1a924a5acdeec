/* Receipts. Each follows the confirms of the publishes before it, so that it vouches for them too.
 */
#include "protocol/stomp/connection.h"

enum publish_outcome { PUBLISH_PENDING, PUBLISH_STORED, PUBLISH_REFUSED };

void stomp_put_receipt(struct buffer *out, enum stomp_version version, struct bytes receipt) {
    write_bytes(out, BYTES("RECEIPT\nreceipt-id:"));
    stomp_put_escaped(out, version, receipt);
    write_bytes(out, BYTES("\n\n"));
    stomp_end_frame(out);
}

static void send_now(struct stomp *stomp, struct bytes receipt) {
    struct buffer *out = socket_output(stomp->client.socket);
    size_t start = out->len;
    stomp_put_receipt(out, stomp->reader.version, receipt);
    stomp_sent(stomp, start);
    stomp->receipts.has_told_refusal = false;
}

/* A record is the number of the last publish so far, whether the receipt is that publish's own, and
 * the receipt. */
static void enqueue(struct stomp_receipts *receipts, struct bytes receipt, bool is_own) {
    write_u64(&receipts->queued, receipts->decided + receipts->outcomes.count);
    write_u8(&receipts->queued, is_own);
    write_long_string(&receipts->queued, receipt);
}

uint64_t stomp_number_publish(struct stomp *stomp, struct bytes receipt) {
    struct stomp_receipts *receipts = &stomp->receipts;
    *(uint8_t *)ring_push(&receipts->outcomes, sizeof(uint8_t)) = PUBLISH_PENDING;
    if (receipt.data != NULL)
        enqueue(receipts, receipt, true);
    stomp_throttle(stomp);
    return receipts->decided + receipts->outcomes.count;
}

void stomp_send_receipt(struct stomp *stomp, struct bytes receipt) {
    if (!stomp_awaits_confirms(stomp)) {
        send_now(stomp, receipt);
        return;
    }
    enqueue(&stomp->receipts, receipt, false);
    stomp_throttle(stomp);
}

void stomp_throttle(struct stomp *stomp) {
    enum { QUEUED_MAX_BYTES = 4 << 20, UNANSWERED_MAX = 1 << 20 };
    const struct stomp_receipts *receipts = &stomp->receipts;
    bool is_congested = stomp->is_congested || receipts->outcomes.count > UNANSWERED_MAX ||
                        receipts->queued.len - receipts->sent_bytes > QUEUED_MAX_BYTES;
    if (is_congested != stomp->client.is_congested)
        client_set_congested(&stomp->client, is_congested);
}

/* Takes the next receipt, if it follows the publish that was decided last and is of that kind. */
static struct bytes take_due(struct stomp_receipts *receipts, bool is_own) {
    struct cursor c =
        cursor_over(bytes_skip(buffer_bytes(&receipts->queued), receipts->sent_bytes));
    if (read_u64(&c) != receipts->decided || read_u8(&c) != is_own || c.failed)
        return (struct bytes){0};
    struct bytes receipt = read_long_string(&c);
    receipts->sent_bytes = receipts->queued.len - c.rest.len;
    return receipt;
}

static void report_refusal(struct stomp *stomp, struct bytes receipt) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "A queue is full or unavailable, and did not confirm a message");
    stomp_send_error(
        stomp, (struct stomp_error){"Message not stored", &err, {BYTES("receipt-id"), receipt}});
}

/* Refusals of messages without a receipt share one ERROR until a receipt has come between them. */
static void answer_next(struct stomp *stomp, bool stored) {
    struct stomp_receipts *receipts = &stomp->receipts;
    ring_drop_front(&receipts->outcomes, 1);
    receipts->decided++;
    struct bytes receipt = take_due(receipts, true);
    if (!stored && (receipt.data != NULL || !receipts->has_told_refusal))
        report_refusal(stomp, receipt);
    receipts->has_told_refusal |= !stored;
    if (!stored || receipt.data == NULL)
        receipt = take_due(receipts, false);
    for (; receipt.data != NULL; receipt = take_due(receipts, false))
        send_now(stomp, receipt);
}

static uint8_t *outcome_at(const struct stomp_receipts *receipts, size_t position) {
    return ring_at(&receipts->outcomes, position, sizeof(uint8_t));
}

void stomp_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct stomp *stomp = context;
    struct stomp_receipts *receipts = &stomp->receipts;
    size_t last = number - receipts->decided - 1;
    for (size_t i = multiple ? 0 : last; i <= last; i++)
        if (*outcome_at(receipts, i) == PUBLISH_PENDING)
            *outcome_at(receipts, i) = stored ? PUBLISH_STORED : PUBLISH_REFUSED;
    while (receipts->outcomes.count > 0 && *outcome_at(receipts, 0) != PUBLISH_PENDING)
        answer_next(stomp, *outcome_at(receipts, 0) == PUBLISH_STORED);
    if (receipts->sent_bytes > receipts->queued.len / 2) {
        buffer_drop_front(&receipts->queued, receipts->sent_bytes);
        receipts->sent_bytes = 0;
    }
    stomp_throttle(stomp);
    stomp_advance_commit(stomp, stored ? 0 : number);
    if (stomp_awaits_confirms(stomp))
        return;
    ring_trim(&receipts->outcomes, sizeof(uint8_t));
    buffer_free(&receipts->queued);
    stomp_receipts_are_sent(stomp);
}
