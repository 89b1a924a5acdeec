#include "protocol/mqtt/stored.h"

#include "base/numbers.h"
#include "base/topic.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "protocol/mqtt/queues.h"

enum row_kind { ROW_RECEIPT = 'i', ROW_SENT = 'o', ROW_SHARE = 'u' };

bool read_session_record(struct bytes value, struct session_record *record) {
    struct cursor in = cursor_over(value);
    record->token = read_u64(&in);
    record->node = read_u32(&in);
    record->incarnation = read_u64(&in);
    record->left_ms = read_u64(&in);
    record->due_ms = read_u64(&in);
    record->expiry_s = read_u32(&in);
    record->will_delay_s = read_u32(&in);
    record->last_id = read_u16(&in);
    record->queues = read_u8(&in);
    record->will = read_long_string(&in);
    record->was_taken_over = read_u8(&in);
    return !in.failed;
}

static void write_session_record(struct buffer *out, const struct session_record *record) {
    write_u64(out, record->token);
    write_u32(out, record->node);
    write_u64(out, record->incarnation);
    write_u64(out, record->left_ms);
    write_u64(out, record->due_ms);
    write_u32(out, record->expiry_s);
    write_u32(out, record->will_delay_s);
    write_u16(out, record->last_id);
    write_u8(out, record->queues);
    write_long_string(out, record->will);
    write_u8(out, record->was_taken_over);
}

bool stored_is_record(struct bytes key, struct bytes *client_id) {
    const uint8_t *end = memchr(key.data, 0, key.len);
    *client_id = (struct bytes){key.data + 1, key.len - min_u64(key.len, 2)};
    return end == key.data + key.len - 1;
}

bool stored_holder_is_gone(const struct peers *peers, const struct session_record *record) {
    struct peer_info holder;
    return !peers_info(peers, record->node, &holder) || peers_is_gone(peers, record->node) ||
           holder.incarnation > record->incarnation;
}

void stored_put_prefix(struct buffer *out, struct bytes client_id) {
    write_bytes(out, SESSION_ROWS);
    write_bytes(out, client_id);
    write_u8(out, 0);
}

void stored_put_due_key(struct buffer *out, uint64_t due_ms, struct bytes client_id) {
    write_bytes(out, DUE_ROWS);
    write_u64(out, due_ms);
    write_bytes(out, client_id);
}

void stored_put_group_prefix(struct buffer *out, struct bytes queue) {
    write_u8(out, 'g');
    write_bytes(out, queue);
    write_u8(out, 0);
}

static void write_options(struct buffer *out, struct subscription_options options) {
    write_u32(out, options.id);
    write_u8(out, options.bits);
}

static struct subscription_options read_options(struct cursor *in) {
    struct subscription_options options = {.id = read_u32(in)};
    options.bits = read_u8(in);
    return options;
}

static void load_receipt(struct flow *flow, uint16_t id, struct cursor *in) {
    struct receipt *receipt = memory_zalloc(sizeof *receipt);
    receipt->state = read_u8(in);
    receipt->identity.producer = read_u64(in);
    receipt->identity.serial = read_u64(in);
    receipt->identity.is_repeat = true;
    free(id_map_remove(&flow->receipts, id));
    id_map_put(&flow->receipts, id, receipt);
}

/* Rows come by identifier, which is nearly their order. */
static void load_sent(struct flow *flow, uint16_t id, struct cursor *in) {
    struct sent *sent = sent_add(flow, id);
    sent->has_row = true;
    sent->state = read_u8(in);
    sent->order = read_u64(in);
    sent->message_id = read_u64(in);
    sent->source.queue_id = read_u64(in);
    sent->source.kind = read_u8(in);
    sent->source.options = read_options(in);
    if (cursor_has_more(in))
        sent->record = slice_copy(in->rest);
    flow->last_order = max_u64(flow->last_order, sent->order);
    struct list_node *later = NULL;
    for (struct list_node *n = list_previous(&flow->sent, &sent->in_flow);
         n != NULL && container_of(n, struct sent, in_flow)->order > sent->order;
         n = list_previous(&flow->sent, n))
        later = n;
    if (later != NULL) {
        list_remove(&sent->in_flow);
        assert(later->previous != NULL);
        list_insert_before(later, &sent->in_flow);
    }
}

bool stored_read_share(struct bytes key, struct bytes value, struct bytes *whole,
                       struct subscription_options *options) {
    struct cursor name = cursor_over(key), in = cursor_over(value);
    bool is_share = read_u8(&name) == ROW_SHARE;
    *whole = name.rest;
    *options = read_options(&in);
    return is_share && topic_filter_is_valid(mqtt_split_filter(*whole, 0).filter);
}

static struct bytes without_prefix(const struct mqtt_session *session, struct bytes key) {
    return bytes_skip(key, SESSION_ROWS.len + session_client_id(session).len + 1);
}

void stored_load_share(struct mqtt_session *session, struct bytes key, struct bytes value) {
    struct bytes whole;
    struct subscription_options options;
    if (stored_read_share(without_prefix(session, key), value, &whole, &options))
        mqtt_subscription_add(session, whole, options);
}

void stored_load_message(struct mqtt_session *session, struct bytes key, struct bytes value) {
    struct cursor name = cursor_over(without_prefix(session, key)), in = cursor_over(value);
    enum row_kind kind = read_u8(&name);
    if (kind == ROW_RECEIPT)
        load_receipt(flow_of(session), read_u16(&name), &in);
    else if (kind == ROW_SENT)
        load_sent(flow_of(session), read_u16(&name), &in);
}

/* Frees the key and the value. */
static void write_row(struct flow *flow, enum kv_verb verb, struct buffer *key,
                      struct buffer *value, bool is_guarded, struct action then) {
    struct mqtt_session *session = flow->session;
    struct queue_def *log = vhost_find_kv(session->vhost, SESSIONS_LOG);
    struct buffer guard = {0};
    if (is_guarded)
        stored_put_prefix(&guard, session_client_id(session));
    struct kv_write write = {verb, buffer_bytes(key), buffer_bytes(value),
                             .guard = buffer_bytes(&guard), .token = flow->token};
    if (log != NULL) {
        kv_write(flow->core, log, &write, flow_expect(flow, then));
    } else { /* it has gone with the last of its nodes */
        then.has_failed = true;
        flow_append(flow, then);
    }
    buffer_free(&guard);
    buffer_free(key);
    buffer_free(value);
}

static const struct action nothing = {.kind = ACTION_NONE};

static uint64_t due_ms_of(const struct mqtt_session *session, uint64_t left_ms) {
    uint32_t delay_s = session->will.bytes.len > 0
                           ? (uint32_t)min_u64(session->will_delay_s, session->expiry_s)
                           : session->expiry_s;
    return left_ms == 0 || delay_s == NEVER_EXPIRES ? 0 : left_ms + delay_s * UINT64_C(1000);
}

void stored_write_record(struct mqtt_session *session, uint64_t left_ms, struct action then) {
    struct flow *flow = flow_of(session);
    const struct client_server *server = session->service->server;
    while (flow->token == 0)
        os_random(server->os, &flow->token, sizeof flow->token);
    struct session_record record = {.token = flow->token,
                                    .node = peers_self(server->peers),
                                    .incarnation = peers_incarnation(server->peers),
                                    .left_ms = left_ms,
                                    .due_ms = due_ms_of(session, left_ms),
                                    .expiry_s = session->expiry_s,
                                    .will_delay_s = session->will_delay_s,
                                    .last_id = flow->last_id,
                                    .queues = left_ms != 0 ? (uint8_t)own_queues(session) : 0,
                                    .will = session->will.bytes,
                                    .was_taken_over = session->was_taken_over};
    struct buffer key = {0}, value = {0};
    if (record.due_ms != 0) {
        stored_put_due_key(&key, record.due_ms, session_client_id(session));
        write_row(flow, KV_PUT, &key, &value, true, nothing);
    }
    stored_put_prefix(&key, session_client_id(session));
    write_session_record(&value, &record);
    write_row(flow, KV_PUT, &key, &value, left_ms != 0, then);
}

static struct buffer key_of(const struct mqtt_session *session, enum row_kind kind) {
    struct buffer key = {0};
    stored_put_prefix(&key, session_client_id(session));
    write_u8(&key, kind);
    return key;
}

void stored_write_receipt(struct flow *flow, uint16_t id, const struct receipt *receipt,
                          struct action then) {
    struct buffer key = key_of(flow->session, ROW_RECEIPT), value = {0};
    write_u16(&key, id);
    if (receipt != NULL) {
        write_u8(&value, receipt->state);
        write_u64(&value, receipt->identity.producer);
        write_u64(&value, receipt->identity.serial);
    }
    write_row(flow, receipt != NULL ? KV_PUT : KV_DELETE, &key, &value, true, then);
}

void stored_write_sent(struct flow *flow, struct sent *sent, struct action then) {
    struct buffer key = key_of(flow->session, ROW_SENT), value = {0};
    write_u16(&key, sent->id);
    write_u8(&value, sent->state);
    write_u64(&value, sent->order);
    write_u64(&value, sent->message_id);
    write_u64(&value, sent->source.queue_id);
    write_u8(&value, sent->source.kind);
    write_options(&value, sent->source.options);
    write_bytes(&value, sent->record.bytes);
    sent->has_row = true;
    write_row(flow, KV_PUT, &key, &value, true, then);
}

void stored_delete_sent(struct flow *flow, struct sent *sent) {
    if (!sent->has_row)
        return;
    struct buffer key = key_of(flow->session, ROW_SENT), value = {0};
    write_u16(&key, sent->id);
    sent->has_row = false;
    write_row(flow, KV_DELETE, &key, &value, true, nothing);
}

void stored_write_share(struct mqtt_session *session, struct bytes whole, struct bytes queue,
                        const struct subscription_options *options, struct action then) {
    enum kv_verb verb = options != NULL ? KV_PUT : KV_DELETE;
    struct buffer key = {0}, value = {0};
    stored_put_group_prefix(&key, queue);
    write_bytes(&key, session_client_id(session));
    write_row(flow_of(session), verb, &key, &value, true, nothing);
    key = key_of(session, ROW_SHARE);
    write_bytes(&key, whole);
    if (options != NULL)
        write_options(&value, *options);
    write_row(session->flow, verb, &key, &value, true, then);
}

void stored_delete_key(struct mqtt_session *session, struct bytes key) {
    struct buffer copy = {0}, value = {0};
    write_bytes(&copy, key);
    write_row(flow_of(session), KV_DELETE, &copy, &value, false, nothing);
}

void stored_delete_all(struct mqtt_session *session, struct action then) {
    struct buffer key = {0}, value = {0};
    stored_put_prefix(&key, session_client_id(session));
    write_row(flow_of(session), KV_DELETE_PREFIX, &key, &value, true, then);
}
