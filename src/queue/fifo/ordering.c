#include "queue/fifo/ordering.h"

#include "base/name_map.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

#include <inttypes.h>
#include <stdio.h>

/* What the allocator and a hash table add to each thing that is counted. */
enum { OVERHEAD_BYTES = 48 };

struct key {
    struct name_node named;
    struct list_node in_blocked; /* while it has more than one message */
    struct list turns;
    uint32_t count;
    /* Only the first is held, unless the queue had no ordering then or an operator moves others. */
    uint32_t held;
    uint64_t advanced_ms; /* when its first message became the first, on the loop's clock */
    uint8_t value[];
};

/* An unsettled message of a key. */
struct turn {
    struct list_node in_key;
    struct key *key;
    uint64_t id;
};

struct ordering {
    struct backlog_watcher watcher;
    const struct loop *loop;
    struct bytes header; /* owned */
    struct name_map keys;
    struct list blocked;
    struct id_map turns;    /* by message id */
    struct heap unexamined; /* the indexes of open entries */
    /* An entry up to here may have a held message, whose key must be known before any delivery. */
    uint64_t held_index;
    uint8_t top_lane; /* none of those entries is of a higher one */
    struct heap free; /* (inverted lane, id); may include messages that can no longer go */
    uint64_t memory_bytes;
};

static struct ordering *ordering_of(const struct backlog *backlog) {
    return container_of(backlog->watcher, struct ordering, watcher);
}

static struct turn *first_turn(const struct key *key) {
    return container_of(list_first(&key->turns), struct turn, in_key);
}

static uint64_t entry_bytes(const struct open_entry *entry) {
    return sizeof *entry + entry->count * sizeof(struct slot) + OVERHEAD_BYTES;
}

static bool is_full(const struct ordering *ordering) {
    return ordering->memory_bytes >= ORDERING_MEMORY_BYTES &&
           ordering->turns.count + ordering->free.count > 0;
}

static void offer(struct ordering *ordering, const struct open_entry *entry, uint32_t place) {
    if (entry->slots[place].state == SLOT_READY)
        heap_push(&ordering->free,
                  (struct heap_item){UINT8_MAX - entry->lane, message_id(entry->index, place)});
}

static void offer_first(struct backlog *backlog, const struct key *key) {
    uint64_t id = first_turn(key)->id;
    const struct open_entry *entry = backlog_find(backlog, message_index(id));
    if (key->held == 0 && entry != NULL)
        offer(ordering_of(backlog), entry, message_place(id));
}

static struct key *key_for(struct ordering *ordering, struct bytes value) {
    struct name_node *named = name_map_find(&ordering->keys, value);
    if (named != NULL)
        return container_of(named, struct key, named);
    struct key *key = memory_alloc(sizeof *key + value.len);
    *key =
        (struct key){.named.name = {key->value, value.len}, .advanced_ms = ordering->loop->now_ms};
    bytes_put(key->value, value);
    name_map_insert(&ordering->keys, &key->named);
    ordering->memory_bytes += sizeof *key + value.len + OVERHEAD_BYTES;
    return key;
}

static struct key *add_turn(struct ordering *ordering, struct bytes value, uint64_t id) {
    struct key *key = key_for(ordering, value);
    struct turn *turn = memory_alloc(sizeof *turn);
    *turn = (struct turn){.key = key, .id = id};
    list_push_back(&key->turns, &turn->in_key);
    id_map_put(&ordering->turns, id, turn);
    ordering->memory_bytes += sizeof *turn + OVERHEAD_BYTES;
    if (++key->count == 2)
        list_push_back(&ordering->blocked, &key->in_blocked);
    return key;
}

/* False if that was the last message of its key, which is then gone too. */
static bool remove_turn(struct ordering *ordering, struct turn *turn) {
    struct key *key = turn->key;
    if (turn == first_turn(key))
        key->advanced_ms = ordering->loop->now_ms;
    list_remove(&turn->in_key);
    id_map_remove(&ordering->turns, turn->id);
    free(turn);
    ordering->memory_bytes -= sizeof *turn + OVERHEAD_BYTES;
    if (--key->count == 1)
        list_remove(&key->in_blocked);
    if (key->count > 0)
        return true;
    ordering->memory_bytes -= sizeof *key + key->named.name.len + OVERHEAD_BYTES;
    name_map_remove(&ordering->keys, &key->named);
    free(key);
    return false;
}

static void on_opened(struct backlog *backlog, struct open_entry *entry) {
    struct ordering *ordering = ordering_of(backlog);
    entry->is_examined = false;
    ordering->top_lane = (uint8_t)max_u64(ordering->top_lane, entry->lane);
    heap_push(&ordering->unexamined, (struct heap_item){entry->index, 0});
}

static void follow_slot(struct backlog *backlog, const struct open_entry *entry, uint32_t place,
                        enum slot_state from) {
    struct ordering *ordering = ordering_of(backlog);
    enum slot_state to = entry->slots[place].state;
    struct turn *turn = id_map_get(&ordering->turns, message_id(entry->index, place));
    if (turn == NULL) {
        offer(ordering, entry, place);
        return;
    }
    struct key *key = turn->key;
    bool may_free = turn == first_turn(key) || from == SLOT_OUT;
    key->held += (to == SLOT_OUT) - (from == SLOT_OUT);
    bool has_left = to == SLOT_DEAD || to == SLOT_SETTLED;
    if ((!has_left || remove_turn(ordering, turn)) && may_free && to != SLOT_OUT)
        offer_first(backlog, key);
}

static bool may_go(struct backlog *backlog, uint64_t id, struct open_entry **entry) {
    *entry = backlog_find(backlog, message_index(id));
    return *entry != NULL && (*entry)->slots[message_place(id)].state == SLOT_READY &&
           ordering_allows(backlog, id);
}

/* Without consumers nothing else empties the heap, while messages expire or are dropped. */
static void weed(struct backlog *backlog) {
    struct heap *offered = &ordering_of(backlog)->free, kept = {0};
    struct open_entry *entry;
    for (uint64_t last_id = 0; offered->count > 0;) {
        struct heap_item item = heap_pop(offered);
        if (item.value != last_id && may_go(backlog, item.value, &entry))
            heap_push(&kept, item);
        last_id = item.value;
    }
    heap_free(offered);
    *offered = kept;
}

static void on_marked(struct backlog *backlog, const struct open_entry *entry, uint32_t first,
                      uint32_t count, enum slot_state from) {
    struct ordering *ordering = ordering_of(backlog);
    if (entry->is_examined)
        for (uint32_t place = first; place < first + count; place++)
            follow_slot(backlog, entry, place, from);
    else if (entry->slots[first].state == SLOT_OUT)
        ordering->held_index = max_u64(ordering->held_index, entry->index);
}

static void on_closed(struct backlog *backlog, const struct open_entry *entry) {
    struct ordering *ordering = ordering_of(backlog);
    if (entry->is_examined)
        ordering->memory_bytes -= entry_bytes(entry);
    if (ordering->free.count > 2 * backlog->slot_count + BATCH_MAX_MESSAGES)
        weed(backlog);
    if (ordering->unexamined.count <= 2 * backlog->open.count + BATCH_MAX_MESSAGES)
        return;
    struct heap kept = {0};
    for (size_t i = 0; i < ordering->unexamined.count; i++)
        if (backlog_find(backlog, ordering->unexamined.items[i].key) != NULL)
            heap_push(&kept, ordering->unexamined.items[i]);
    heap_free(&ordering->unexamined);
    ordering->unexamined = kept;
}

enum { NUMBER_TEXT_SIZE = 24 };

/* A number is its decimal text, which is all that some protocols can send. NULL data if the message
 * has no key. */
static struct bytes key_in(struct bytes headers, struct bytes name, char text[NUMBER_TEXT_SIZE]) {
    struct field_value value = table_find_bytes(headers, name);
    int64_t number;
    if (value.type == FIELD_ABSENT || value.type == FIELD_VOID)
        return (struct bytes){0};
    if (value.type == FIELD_STRING || !field_get_int(value, &number))
        return value.data;
    (void)snprintf(text, NUMBER_TEXT_SIZE, "%" PRId64, number);
    return bytes_of(text);
}

static void examine_loaded(struct fifo *fifo, struct open_entry *entry) {
    struct ordering *ordering = ordering_of(&fifo->backlog);
    struct message_view view = {0};
    for (uint32_t place = 0; place < entry->count; place++) {
        enum slot_state state = entry->slots[place].state;
        struct cursor record = cursor_over(fifo_records(fifo, entry, place, 1));
        struct message message;
        if (state == SLOT_DEAD || state == SLOT_SETTLED || !read_message(&record, &message))
            continue;
        char text[NUMBER_TEXT_SIZE];
        struct bytes value =
            key_in(view_read_headers(&view, &message_formats, &message), ordering->header, text);
        struct key *key =
            value.data != NULL ? add_turn(ordering, value, message_id(entry->index, place)) : NULL;
        if (key != NULL)
            key->held += state == SLOT_OUT;
        if (key == NULL || key->count == 1)
            offer(ordering, entry, place);
        queue_spend(fifo->queue, 0);
    }
    view_free(&view);
    entry->is_examined = true;
    ordering->memory_bytes += entry_bytes(entry);
}

/* One step towards examining the next entry of the log. FOUND_NOTHING if there is none. */
static enum finding look_further(struct fifo *fifo) {
    struct heap *unexamined = &ordering_of(&fifo->backlog)->unexamined;
    uint64_t index = unexamined->count > 0 ? unexamined->items[0].key : UINT64_MAX;
    uint64_t unpassed = fifo_next_unpassed(fifo, 1);
    if (unpassed == UINT64_MAX && index == UINT64_MAX)
        return FOUND_NOTHING;
    if (!queue_has_budget(fifo->queue))
        return FOUND_LATER;
    if (unpassed <= index)
        return fifo_advance_at(fifo, unpassed) ? FOUND : FOUND_LATER;
    struct open_entry *entry = backlog_find(&fifo->backlog, index);
    if (entry == NULL || entry->is_examined) {
        heap_pop(unexamined);
        return FOUND;
    }
    enum finding loaded = entry->unsettled > 0 ? fifo_load(fifo, entry) : FOUND_NOTHING;
    if (loaded == FOUND)
        examine_loaded(fifo, entry);
    if (loaded != FOUND_LATER && unexamined->count > 0 && unexamined->items[0].key == index)
        heap_pop(unexamined);
    return loaded == FOUND_LATER ? FOUND_LATER : FOUND;
}

/* Whether a message that has not been examined may forbid or outrank one of that lane. */
static bool must_look_further(struct backlog *backlog, uint32_t lane) {
    const struct ordering *ordering = ordering_of(backlog);
    if (ordering->unexamined.count > 0 &&
        (ordering->unexamined.items[0].key <= ordering->held_index || ordering->top_lane > lane))
        return true;
    while (++lane < backlog->lane_count)
        if (backlog->lanes[lane].stretches.count > 0)
            return true;
    return false;
}

enum finding ordering_next(struct fifo *fifo, struct open_entry **entry, uint32_t *place) {
    struct backlog *backlog = &fifo->backlog;
    struct ordering *ordering = ordering_of(backlog);
    for (;;) {
        while (ordering->free.count > 0 && !may_go(backlog, ordering->free.items[0].value, entry))
            heap_pop(&ordering->free);
        bool has_one = ordering->free.count > 0;
        if (has_one)
            *place = message_place(ordering->free.items[0].value);
        if (ordering->unexamined.count == 0)
            ordering->top_lane = 0;
        if (is_full(ordering) || (has_one && !must_look_further(backlog, (*entry)->lane)))
            return has_one ? FOUND : FOUND_NOTHING;
        enum finding further = look_further(fifo);
        if (further != FOUND)
            return further;
    }
}

bool ordering_allows(const struct backlog *backlog, uint64_t id) {
    const struct turn *turn = id_map_get(&ordering_of(backlog)->turns, id);
    return turn == NULL || (turn->key->held == 0 && turn == first_turn(turn->key));
}

static void start(struct backlog *backlog, struct queue *queue) {
    struct ordering *ordering = memory_alloc(sizeof *ordering);
    *ordering = (struct ordering){.watcher = {on_opened, on_marked, on_closed},
                                  .loop = queue->loop,
                                  .header = bytes_copy(queue->settings.ordering_header),
                                  .keys = {.key = &queue->loop->hash_key}};
    backlog->watcher = &ordering->watcher;
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;) {
        on_opened(backlog, entry);
        if (entry->unsettled > entry->ready)
            ordering->held_index = max_u64(ordering->held_index, entry->index);
    }
}

void ordering_adopt_settings(struct fifo *fifo) {
    struct backlog *backlog = &fifo->backlog;
    struct bytes header = fifo->queue->settings.ordering_header;
    if (backlog->watcher != NULL && !bytes_equal(ordering_of(backlog)->header, header))
        ordering_free(backlog);
    if (backlog->watcher == NULL && header.len > 0)
        start(backlog, fifo->queue);
}

void ordering_free(struct backlog *backlog) {
    struct ordering *ordering = ordering_of(backlog);
    for (struct name_node *named; (named = name_map_first(&ordering->keys)) != NULL;)
        remove_turn(ordering, first_turn(container_of(named, struct key, named)));
    name_map_free(&ordering->keys);
    id_map_free(&ordering->turns);
    heap_free(&ordering->unexamined);
    heap_free(&ordering->free);
    bytes_free(&ordering->header);
    free(ordering);
    backlog->watcher = NULL;
}

void ordering_report(const struct backlog *backlog, struct queue_report *report) {
    const struct ordering *ordering = ordering_of(backlog);
    report->ordering =
        (struct ordering_report){.keys = ordering->keys.count,
                                 .waiting = ordering->turns.count - ordering->keys.count,
                                 .is_full = is_full(ordering)};
    report->memory_bytes += sizeof *ordering + ordering->keys.count * sizeof(struct key) +
                            ordering->turns.count * (sizeof(struct turn) + OVERHEAD_BYTES) +
                            ordering->free.capacity * sizeof(struct heap_item);
}

static struct blocked_key describe(struct queue *queue, const struct key *key) {
    uint64_t id = first_turn(key)->id;
    const struct open_entry *entry = backlog_find(&fifo_of(queue)->backlog, message_index(id));
    const struct slot *slot = &entry->slots[message_place(id)];
    return (struct blocked_key){.value = key->named.name,
                                .waiting = key->count - 1,
                                .first_id = id,
                                .blocked_ms = queue->loop->now_ms - key->advanced_ms,
                                .returns = slot->acquired,
                                .holder = slot->state == SLOT_OUT ? (uint32_t)slot->detail : 0,
                                .due_ms = slot->state == SLOT_DELAYED
                                              ? clock_to_date_ms(queue->host->clock, slot->detail)
                                              : 0};
}

size_t fifo_blocked_keys(struct queue *queue, struct blocked_key *keys, size_t most) {
    const struct backlog *backlog = &fifo_of(queue)->backlog;
    if (backlog->watcher == NULL)
        return 0;
    const struct list *blocked = &ordering_of(backlog)->blocked;
    size_t count = 0;
    for (struct list_node *n = list_first(blocked); n != NULL; n = list_next(blocked, n)) {
        const struct key *key = container_of(n, struct key, in_blocked);
        size_t at = count;
        while (at > 0 && keys[at - 1].waiting < key->count - 1)
            at--;
        if (at == most)
            continue;
        count += count < most;
        memmove(&keys[at + 1], &keys[at], (count - at - 1) * sizeof *keys);
        keys[at] = describe(queue, key);
    }
    return count;
}
