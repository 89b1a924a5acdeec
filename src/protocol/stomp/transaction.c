/* Transactions. Each is a batch that waits for its COMMIT, and a crash may leave part of it. Its
 * acknowledgements wait for the confirms of its messages, so that a worker which takes a message
 * and sends its result in one transaction can never lose both. */
#include "base/numbers.h"
#include "message/admission.h"
#include "protocol/stomp/connection.h"

enum { TRANSACTION_MAX_BYTES = 128 * MIB, SLICE_BYTES = 512 * KIB };

struct stomp_transaction {
    struct name_node named; /* owns its name */
    struct stomp *stomp;
    struct buffer sends; /* each whether it has a receipt, that receipt, and its record */
    struct buffer acks;  /* each a consumer tag, a delivery tag and a settlement */
    uint64_t send_count, ack_count;
    size_t counted_bytes; /* for client_add_unrouted */

    /* During its commit. */
    struct cursor unsent;
    uint64_t numbered_before; /* the connection's last publish before it */
    bool is_partial;
    struct task next_slice;
};

static void drop(struct stomp_transaction *transaction) {
    struct stomp *stomp = transaction->stomp;
    if (stomp->committing == transaction)
        stomp->committing = NULL;
    task_cancel(&transaction->next_slice);
    client_drop_unrouted(&stomp->client, transaction->counted_bytes);
    name_map_remove(&stomp->transactions, &transaction->named);
    bytes_free(&transaction->named.name);
    buffer_free(&transaction->sends);
    buffer_free(&transaction->acks);
    free(transaction);
}

static struct stomp_transaction *transaction_at(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct stomp_transaction, named);
}

static bool read_name(struct stomp_call *call, struct bytes *name) {
    *name = stomp_header(call->frame, "transaction");
    if (name->data == NULL)
        stomp_refuse(call, "Missing transaction", "\"%.*s\" must include a 'transaction' header\n",
                     BYTES_ARG(call->frame->command));
    return name->data != NULL;
}

static struct stomp_transaction *named_by(struct stomp_call *call) {
    struct bytes name;
    if (!read_name(call, &name))
        return NULL;
    struct name_node *node = name_map_find(&call->stomp->transactions, name);
    if (node == NULL)
        stomp_refuse(call, "Bad transaction", "Invalid transaction identifier: \"%.*s\"\n",
                     BYTES_ARG(name));
    return transaction_at(node);
}

/* Counts what has been added to it. A refusal closes the connection, which drops the transaction.
 */
static enum stomp_outcome count_growth(struct stomp_call *call, struct stomp_transaction *t) {
    size_t bytes = t->named.name.len + t->sends.len + t->acks.len;
    if (bytes > TRANSACTION_MAX_BYTES) {
        error_set(&call->error, REPLY_PRECONDITION_FAILED,
                  "transaction is larger than %d bytes: commit more often", TRANSACTION_MAX_BYTES);
        return STOMP_REFUSED;
    }
    if (!client_add_unrouted(&call->stomp->client, bytes - t->counted_bytes, &call->error))
        return STOMP_REFUSED;
    t->counted_bytes = bytes;
    return STOMP_DONE;
}

enum stomp_outcome stomp_serve_begin(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    struct bytes name;
    if (!read_name(call, &name))
        return STOMP_REFUSED;
    if (name_map_find(&stomp->transactions, name) != NULL)
        return stomp_refuse(call, "Bad transaction", "Transaction \"%.*s\" has begun already",
                            BYTES_ARG(name));
    if (stomp->transactions.count == STOMP_MAX_TRANSACTIONS)
        return stomp_refuse(call, "Bad transaction", "A connection may have %d open transactions",
                            STOMP_MAX_TRANSACTIONS);
    struct stomp_transaction *transaction = memory_alloc(sizeof *transaction);
    *transaction = (struct stomp_transaction){.named.name = bytes_copy(name), .stomp = stomp};
    name_map_insert(&stomp->transactions, &transaction->named);
    return count_growth(call, transaction);
}

enum stomp_outcome stomp_serve_abort(struct stomp_call *call) {
    struct stomp_transaction *transaction = named_by(call);
    if (transaction == NULL)
        return STOMP_REFUSED;
    drop(transaction);
    return STOMP_DONE;
}

enum stomp_outcome stomp_defer_send(struct stomp_call *call, const struct message *message) {
    struct stomp_transaction *transaction = named_by(call);
    if (transaction == NULL)
        return STOMP_REFUSED;
    write_u8(&transaction->sends, call->receipt.data != NULL);
    write_long_string(&transaction->sends, call->receipt);
    write_message(&transaction->sends, message);
    transaction->send_count++;
    return count_growth(call, transaction);
}

enum stomp_outcome stomp_defer_ack(struct stomp_call *call, struct stomp_ack ack) {
    struct stomp_transaction *transaction = named_by(call);
    if (transaction == NULL)
        return STOMP_REFUSED;
    write_long_string(&transaction->acks, ack.consumer_tag);
    write_u64(&transaction->acks, ack.delivery_tag);
    write_u8(&transaction->acks, ack.how);
    transaction->ack_count++;
    return count_growth(call, transaction);
}

/* Commits */

static void publish_next(struct stomp_transaction *transaction) {
    struct stomp *stomp = transaction->stomp;
    bool has_receipt = read_u8(&transaction->unsent);
    struct bytes receipt = read_long_string(&transaction->unsent);
    struct message message = {0};
    read_message(&transaction->unsent, &message);
    message_rescan(&message);
    struct exchange *exchange = vhost_find_exchange(stomp->client.vhost, message.exchange);
    if (exchange == NULL)
        transaction->is_partial = true;
    else
        stomp_publish(stomp, exchange, &message, has_receipt ? receipt : (struct bytes){0}, true);
}

static void go_on(struct task *task) {
    struct stomp_transaction *transaction =
        container_of(task, struct stomp_transaction, next_slice);
    struct stomp *stomp = transaction->stomp;
    struct cursor *unsent = &transaction->unsent;
    for (size_t end = subtract_saturating(unsent->rest.len, SLICE_BYTES);
         unsent->rest.len > end && !stomp->is_congested;)
        publish_next(transaction);
    if (cursor_has_more(unsent)) {
        if (!stomp->is_congested)
            task_postpone(stomp_loop(stomp), task);
        return;
    }
    if (stomp_awaits_confirms(stomp))
        return;
    struct error err;
    error_set(&err, REPLY_PRECONDITION_FAILED, "partial tx completion");
    if (!transaction->is_partial)
        session_commit_staged(stomp->session);
    stomp_step_done(stomp, transaction->is_partial ? &err : NULL);
    drop(transaction);
}

void stomp_advance_commit(struct stomp *stomp, uint64_t refused) {
    struct stomp_transaction *transaction = stomp->committing;
    if (transaction == NULL)
        return;
    transaction->is_partial |= refused > transaction->numbered_before;
    task_schedule(stomp_loop(stomp), &transaction->next_slice);
}

static bool stage_acks(struct stomp_transaction *transaction, struct error *err) {
    for (struct cursor c = cursor_over(buffer_bytes(&transaction->acks)); cursor_has_more(&c);) {
        struct stomp_ack ack;
        ack.consumer_tag = read_long_string(&c);
        ack.delivery_tag = read_u64(&c);
        ack.how = read_u8(&c);
        if (!stomp_settle(transaction->stomp, ack, true, err))
            return false;
    }
    return true;
}

enum stomp_outcome stomp_serve_commit(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    if (stomp_has_made(stomp, STEP_COMMIT))
        return STOMP_DONE;
    struct stomp_transaction *transaction = named_by(call);
    if (transaction == NULL || !stage_acks(transaction, &call->error))
        return STOMP_REFUSED;
    transaction->unsent = cursor_over(buffer_bytes(&transaction->sends));
    transaction->numbered_before = stomp->receipts.decided + stomp->receipts.outcomes.count;
    transaction->next_slice = (struct task){.run = go_on, .phase = PHASE_CLIENT};
    stomp->committing = transaction;
    stomp_advance_commit(stomp, 0);
    return stomp_await(stomp, STEP_COMMIT, NULL);
}

void stomp_end_transactions(struct stomp *stomp) {
    while (stomp->committing != NULL && cursor_has_more(&stomp->committing->unsent))
        publish_next(stomp->committing);
    while (stomp->transactions.count > 0)
        drop(transaction_at(name_map_first(&stomp->transactions)));
    name_map_free(&stomp->transactions);
}

void stomp_count_uncommitted(const struct stomp *stomp, struct channel_facts *facts) {
    const struct name_map *all = &stomp->transactions;
    for (struct name_node *node = name_map_first(all); node != NULL;
         node = name_map_next(all, node)) {
        facts->transactional = true;
        facts->messages_uncommitted += transaction_at(node)->send_count;
        facts->acks_uncommitted += transaction_at(node)->ack_count;
    }
}
