/* unroutable.c: the recent exchanges and keys whose messages reached no queue. */
#include "broker/state.h"

#include "base/cursor.h"

enum { NEWEST_KEPT = UNROUTABLE_KEPT / 2, STALE_MS = 60 * 60 * 1000, HEADERS_KEPT_BYTES = 4096 };

struct unroutable_entry {
    struct name_node named; /* by the vhost's id, and the three names as short strings */
    struct unroutable facts;
    struct buffer headers;
};

static struct unroutable_entry *entry_of(struct name_node *node) {
    return container_of(node, struct unroutable_entry, named);
}

static void forget(struct broker *broker, struct name_node *node) {
    name_map_remove(&broker->unroutable, node);
    bytes_free(&node->name);
    buffer_free(&entry_of(node)->headers);
    free(entry_of(node));
}

/* The older entry with the lowest count. So a flood of keys that each occur once, such as late
 * replies, does not evict a key that loses many messages. */
static struct name_node *least_worth_keeping(const struct broker *broker) {
    struct name_node *node = name_map_first(&broker->unroutable), *least = node;
    if (broker->loop->now_ms - entry_of(node)->facts.last_loop_ms > STALE_MS)
        return node;
    for (size_t i = NEWEST_KEPT; i < UNROUTABLE_KEPT && entry_of(least)->facts.count > 1; i++) {
        if (entry_of(node)->facts.count < entry_of(least)->facts.count)
            least = node;
        node = name_map_next(&broker->unroutable, node);
    }
    return least;
}

static struct name_node *entry_new(struct bytes name) {
    struct unroutable_entry *entry = memory_zalloc(sizeof *entry);
    entry->named.name = bytes_copy(name);
    struct cursor in = cursor_over(entry->named.name);
    entry->facts.vhost_id = read_u64(&in);
    entry->facts.vhost = read_short_string(&in);
    entry->facts.exchange = read_short_string(&in);
    entry->facts.routing_key = read_short_string(&in);
    return &entry->named;
}

void unroutable_note(struct broker *broker, const struct exchange *exchange,
                     const struct message *message) {
    const struct bytes names[] = {exchange->vhost->name, exchange->name, message->routing_key};
    uint8_t room[sizeof(uint64_t) + ARRAY_LEN(names) * (1 + NAME_MAX_BYTES)];
    uint8_t *end = store_u64(room, exchange->vhost->id);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        end = bytes_put(store_u8(end, (uint8_t)names[i].len), names[i]);
    struct bytes name = {room, (size_t)(end - room)};

    struct name_node *node = name_map_find(&broker->unroutable, name);
    if (node != NULL) {
        name_map_remove(&broker->unroutable, node); /* reinserted below as the newest */
    } else {
        if (broker->unroutable.count == UNROUTABLE_KEPT)
            forget(broker, least_worth_keeping(broker));
        node = entry_new(name);
    }
    name_map_insert(&broker->unroutable, node);

    struct unroutable_entry *entry = entry_of(node);
    entry->facts.count++;
    entry->facts.last_ms = broker->loop->wall_ms;
    entry->facts.last_loop_ms = broker->loop->now_ms;
    entry->facts.has_headers = message->headers.len <= HEADERS_KEPT_BYTES;
    entry->headers.len = 0;
    if (entry->facts.has_headers)
        write_bytes(&entry->headers, message->headers);
    entry->facts.headers = buffer_bytes(&entry->headers);
}

void unroutable_free(struct broker *broker) {
    while (broker->unroutable.count > 0)
        forget(broker, name_map_first(&broker->unroutable));
}

static bool is_of_deleted_vhost(const struct broker *broker, const struct unroutable *facts) {
    const struct vhost *vhost = catalog_find_vhost(broker->parts.catalog, facts->vhost);
    return vhost == NULL || vhost->id != facts->vhost_id;
}

const struct unroutable *broker_next_unroutable(const struct broker *broker,
                                                const struct unroutable *previous) {
    struct name_node *next =
        previous == NULL
            ? name_map_first(&broker->unroutable)
            : name_map_next(&broker->unroutable,
                            &container_of(previous, struct unroutable_entry, facts)->named);
    while (next != NULL && is_of_deleted_vhost(broker, &entry_of(next)->facts))
        next = name_map_next(&broker->unroutable, next);
    return next == NULL ? NULL : &entry_of(next)->facts;
}
