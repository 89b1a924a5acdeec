#include "broker/history.h"

#include "base/numbers.h"
#include "broker/proxy.h"
#include "broker/session_state.h"
#include "cluster/clock.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

enum {
    HISTORY_MAX_BYTES = 16 * 1024 * 1024, /* not counting the newest message */
    PEER_BACKLOG_BYTES = 8 * 1024 * 1024,
    RETRY_MS = 20,
    STAMPS_PER_MS = 1 << 16,
};

/* What a peer message's head holds. The record is its body. */
struct entry_head {
    uint64_t exchange_id;
    uint32_t length;        /* of the history, since the receiver may not have the exchange yet */
    uint64_t stamp;         /* cluster time, raised above every stamp that its node had seen */
    uint32_t node;          /* which routed it */
    uint64_t catalog_index; /* when it was routed: bindings up to this index have received it */
};

struct entry {
    struct entry_head head;
    struct slice record;
    struct members unsent_to;
    struct list_node in_unsent;
};

struct history {
    struct entry **entries; /* oldest first */
    size_t count, capacity, bytes;
};

static void drop_oldest(struct history *history) {
    struct entry *entry = history->entries[0];
    memmove(history->entries, history->entries + 1, --history->count * sizeof(struct entry *));
    history->bytes -= entry->record.bytes.len;
    list_remove(&entry->in_unsent);
    slice_release(&entry->record);
    free(entry);
}

static bool precedes(const struct entry_head *a, const struct entry_head *b) {
    return a->stamp != b->stamp ? a->stamp < b->stamp : a->node < b->node;
}

static size_t position_of(const struct history *history, const struct entry_head *head) {
    size_t low = 0, high = history->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (precedes(&history->entries[middle]->head, head))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void send_later(struct broker *broker, struct entry *entry, uint32_t node) {
    members_add(&entry->unsent_to, node);
    if (!list_is_linked(&entry->in_unsent))
        list_push_back(&broker->histories.unsent, &entry->in_unsent);
    task_schedule(broker->loop, &broker->histories.send);
}

static void send_to_all(struct broker *broker, struct entry *entry) {
    struct peer_info peers[CLUSTER_NODES_MAX];
    for (size_t i = peers_list(broker->parts.peers, peers); i-- > 0;)
        if (peers[i].is_up && peers[i].id != broker->self)
            send_later(broker, entry, peers[i].id);
}

/* Takes the record. */
static void insert(struct broker *broker, struct entry_head head, struct slice record,
                   bool is_new) {
    struct histories *histories = &broker->histories;
    histories->last_stamp = max_u64(histories->last_stamp, head.stamp);
    struct history *history = id_map_get(&histories->by_exchange, head.exchange_id);
    if (history == NULL) {
        history = memory_zalloc(sizeof *history);
        id_map_put(&histories->by_exchange, head.exchange_id, history);
    }
    size_t at = position_of(history, &head);
    if (at < history->count && !precedes(&head, &history->entries[at]->head)) {
        slice_release(&record);
        return;
    }
    history->entries = array_reserve(history->entries, &history->capacity, history->count + 1,
                                     sizeof(struct entry *));
    memmove(history->entries + at + 1, history->entries + at,
            (history->count++ - at) * sizeof(struct entry *));
    struct entry *entry = history->entries[at] = memory_alloc(sizeof *entry);
    *entry = (struct entry){.head = head, .record = record};
    history->bytes += record.bytes.len;
    if (is_new)
        send_to_all(broker, entry);
    while (history->count > 1 &&
           (history->count > head.length || history->bytes > HISTORY_MAX_BYTES))
        drop_oldest(history);
}

static void record_in(struct broker *broker, const struct exchange *exchange,
                      const struct message *message, bool released) {
    bool is_left_out = false;
    if (exchange->routes_as != EXCHANGE_RECENT_HISTORY ||
        (exchange->delay_queue != NULL && !released && route_delay_ms(message->headers) > 0) ||
        (field_get_bool(table_find(message->headers, "x-recent-history-no-store"), &is_left_out) &&
         is_left_out))
        return;
    struct entry_head head = {
        .exchange_id = exchange->id,
        .length = exchange_history_length(exchange->arguments),
        .stamp = max_u64(broker->histories.last_stamp + 1,
                         clock_ms(broker->parts.clock) * STAMPS_PER_MS),
        .node = broker->self,
        .catalog_index = broker->parts.catalog->applied,
    };
    struct buffer record = {0};
    write_message(&record, message);
    insert(broker, head, buffer_take(&record), true);
}

void history_record(struct broker *broker, const struct exchange *first,
                    const struct message *message, bool released) {
    record_in(broker, first, message, released);
    for (size_t i = 0; i < broker->route.hop_count; i++)
        record_in(broker, broker->route.hops[i].exchange, message, released);
}

void history_replay(struct broker *broker, const struct binding *binding) {
    struct catalog *catalog = broker->parts.catalog;
    const struct history *history = id_map_get(&broker->histories.by_exchange, binding->source->id);
    struct message_view view = {0};
    for (size_t i = 0; history != NULL && i < history->count; i++) {
        const struct entry *entry = history->entries[i];
        struct message message = {0};
        struct cursor in = cursor_over(entry->record.bytes);
        if (entry->head.catalog_index >= catalog->applied || !read_message(&in, &message))
            continue;
        message_complete(&message, &message_formats, &view);
        message.record = entry->record;
        struct queue_def *const *queues = &binding->queue;
        size_t count = 1;
        if (binding->queue == NULL) {
            route_published(broker, binding->exchange, &message, false);
            queues = broker->route.queues;
            count = broker->route.count;
        }
        struct bytes record = {.len = entry->record.bytes.len};
        for (size_t j = 0; j < count; j++)
            proxy_publish(proxy_for(broker, queues[j], PROXY_WRITER), &message, &record,
                          &(struct publisher){0}, 0);
    }
    view_free(&view);
}

static void history_free(struct history *history) {
    while (history->count > 0)
        drop_oldest(history);
    free(history->entries);
    free(history);
}

void history_forget(struct broker *broker, uint64_t exchange_id) {
    struct history *history = id_map_remove(&broker->histories.by_exchange, exchange_id);
    if (history != NULL)
        history_free(history);
}

static void send_entry(struct peers *peers, struct entry *entry) {
    struct buffer head = {0};
    write_u64(&head, entry->head.exchange_id);
    write_u32(&head, entry->head.length);
    write_u64(&head, entry->head.stamp);
    write_u32(&head, entry->head.node);
    write_u64(&head, entry->head.catalog_index);
    for (size_t i = entry->unsent_to.count; i-- > 0;) {
        uint32_t node = entry->unsent_to.nodes[i];
        if (peers_backlog(peers, node, PEER_HISTORY) > PEER_BACKLOG_BYTES)
            continue;
        peers_send(peers, node, PEER_HISTORY, buffer_bytes(&head), entry->record);
        members_drop(&entry->unsent_to, node);
    }
    buffer_free(&head);
}

/* Runs once a turn, so messages that a burst has already evicted are never sent. */
static void send_unsent(struct task *task) {
    struct broker *broker = container_of(task, struct broker, histories.send);
    struct list *unsent = &broker->histories.unsent;
    for (struct list_node *node = list_first(unsent), *next; node != NULL; node = next) {
        next = list_next(unsent, node);
        struct entry *entry = container_of(node, struct entry, in_unsent);
        send_entry(broker->parts.peers, entry);
        if (entry->unsent_to.count == 0)
            list_remove(node);
    }
    if (!list_is_empty(unsent))
        timer_start(broker->loop, &broker->histories.retry, RETRY_MS);
}

static void retry_sending(struct timer *timer) {
    struct broker *broker = container_of(timer, struct broker, histories.retry);
    task_schedule(broker->loop, &broker->histories.send);
}

static bool has_exchange(const struct catalog *catalog, uint64_t id) {
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        catalog_for_each (struct exchange, exchange, &vhost->exchanges)
            if (exchange->id == id)
                return true;
    return false;
}

/* The sender's catalog may be ahead of this node's, or behind it. */
static bool is_deleted(const struct broker *broker, const struct entry_head *head) {
    const struct catalog *catalog = broker->parts.catalog;
    return id_map_get(&broker->histories.by_exchange, head->exchange_id) == NULL &&
           head->catalog_index <= catalog->applied && !has_exchange(catalog, head->exchange_id);
}

static void on_received(void *context, uint32_t from, struct bytes bytes, struct slice body) {
    (void)from;
    struct cursor in = cursor_over(bytes);
    struct entry_head head;
    head.exchange_id = read_u64(&in);
    head.length = read_u32(&in);
    head.stamp = read_u64(&in);
    head.node = read_u32(&in);
    head.catalog_index = read_u64(&in);
    /* A copy, or a small message would keep alive the whole block that it arrived in. */
    if (!in.failed && !is_deleted(context, &head))
        insert(context, head, slice_copy(body.bytes), false);
}

static void on_up(void *context, uint32_t node) {
    struct broker *broker = context;
    const struct history *history;
    for (size_t at = 0; (history = id_map_next(&broker->histories.by_exchange, &at)) != NULL;)
        for (size_t i = 0; i < history->count; i++)
            send_later(broker, history->entries[i], node);
}

void histories_start(struct broker *broker) {
    broker->histories.send = (struct task){.run = send_unsent, .phase = PHASE_MAIL};
    broker->histories.retry.run = retry_sending;
    peers_serve(broker->parts.peers, PEER_HISTORY,
                &(struct peer_events){.received = on_received, .up = on_up}, broker);
}

void histories_free(struct broker *broker) {
    struct histories *histories = &broker->histories;
    peers_serve(broker->parts.peers, PEER_HISTORY, NULL, NULL);
    task_cancel(&histories->send);
    timer_stop(broker->loop, &histories->retry);
    struct history *history;
    for (size_t at = 0; (history = id_map_next(&histories->by_exchange, &at)) != NULL;)
        history_free(history);
    id_map_free(&histories->by_exchange);
}
