/* Each message takes a new mark from the catalog, and stamps it on the queues and exchanges that it
 * reaches, so that none is reached twice and nothing has to be cleared afterwards. */
#include "catalog/route.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/topic.h"
#include "catalog/binding_index.h"
#include "catalog/filter_index.h"
#include "catalog/hops.h"
#include "catalog/route_cache.h"
#include "catalog/route_cost.h"
#include "message/format.h"
#include "message/mqtt.h"

/* A step is one key lookup, pattern comparison or binding followed: about 20 ns. A key of few words
 * visits each binding only a few times, and needs no trial run. */
enum { MOST_STEPS = 2000000, FEW_WORDS = 16 };

struct stack {
    void **items;
    size_t count, capacity;
};

struct route_scratch {
    struct stack branches, next_branches, conditions;
    struct buffer text;
    struct route_cache *cache; /* from the second message on */
};

struct walk {
    struct route_result *route;
    struct route_scratch *scratch;
    struct catalog *catalog;
    const struct route_request *request;
    const struct message *message;
    struct bytes cc;
    uint64_t mark;
    int64_t steps_left;
    bool matched; /* in the exchange at hand */
};

/* The longest that a delayed exchange holds a message: ten years, like any other lifetime. */
#define MAX_DELAY_MS INT64_C(315360000000)

static inline void push(struct stack *stack, void *item) {
    stack->items = array_reserve(stack->items, &stack->capacity, stack->count + 1, sizeof item);
    stack->items[stack->count++] = item;
}

static inline void trace(const struct walk *walk, struct route_step step) {
    if (walk->route->trace != NULL)
        walk->route->trace(walk->route->trace_context, &step);
}

static inline void reach_queue(struct walk *walk, struct queue_def *queue) {
    struct route_result *route = walk->route;
    walk->matched = true;
    if (queue->route_mark == walk->mark)
        return;
    queue->route_mark = walk->mark;
    route->queues = array_reserve(route->queues, &route->capacity, route->count + 1,
                                  sizeof(struct queue_def *));
    route->queues[route->count++] = queue;
}

static void reach_exchange(struct walk *walk, struct exchange *exchange) {
    walk->matched = true;
    if (exchange->route_mark == walk->mark)
        return;
    exchange->route_mark = walk->mark;
    struct route_result *route = walk->route;
    route->hops =
        array_reserve(route->hops, &route->hop_capacity, route->hop_count + 1, sizeof *route->hops);
    route->hops[route->hop_count++] = (struct route_hop){.exchange = exchange};
}

static inline void follow(struct walk *walk, const struct binding *binding) {
    walk->steps_left--;
    trace(walk, (struct route_step){ROUTE_BINDING, binding->source, .binding = binding,
                                    .queue = binding->queue});
    if (binding->queue != NULL)
        reach_queue(walk, binding->queue);
    else
        reach_exchange(walk, binding->exchange);
}

static inline void follow_all(struct walk *walk, const struct branch *branch) {
    catalog_for_each_linked (struct placement, placement, &branch->placements, in_branch)
        follow(walk, placement->binding);
}

static void match_name(struct walk *walk, const struct exchange *exchange, struct bytes key) {
    struct route_result *route = walk->route;
    struct queue_def *queue = vhost_find_queue(exchange->vhost, key);
    if (queue != NULL) {
        trace(walk, (struct route_step){ROUTE_DEFAULT, exchange, .queue = queue});
        reach_queue(walk, queue);
        return;
    }
    route->unknown_keys = array_reserve(route->unknown_keys, &route->unknown_capacity,
                                        route->unknown_count + 1, sizeof key);
    route->unknown_keys[route->unknown_count++] = key;
}

static void match_direct(struct walk *walk, const struct exchange *exchange, struct bytes key) {
    struct branch *branch = (void *)name_map_find(&exchange->index->root.children, key);
    if (branch != NULL && branch->mark != walk->mark) {
        branch->mark = walk->mark;
        follow_all(walk, branch);
    }
}

/* "#" may stand for no word, so reaching a branch is also reaching its "#". */
static void activate(struct stack *active, struct branch *branch, uint64_t mark) {
    for (; branch != NULL && branch->mark != mark; branch = branch->any_words) {
        branch->mark = mark;
        push(active, branch);
    }
}

/* Keeps the set of branches that match the words so far. Each is in it at most once, so a pattern
 * such as #.a.#.a.#.a costs its length for each word, where backtracking would explode. */
static void match_topic(struct walk *walk, const struct exchange *exchange, struct bytes key) {
    struct stack *active = &walk->scratch->branches, *next = &walk->scratch->next_branches;
    active->count = 0;
    activate(active, &exchange->index->root, ++walk->catalog->route_mark);
    struct bytes word;
    for (struct words words = words_of(key); active->count > 0 && words_next(&words, &word);) {
        uint64_t mark = ++walk->catalog->route_mark;
        next->count = 0;
        walk->steps_left -= (int64_t)active->count;
        if (walk->steps_left < 0)
            return;
        for (size_t i = 0; i < active->count; i++) {
            struct branch *branch = active->items[i];
            if (branch->parent != NULL && branch->parent->any_words == branch)
                activate(next, branch, mark);
            activate(next, branch->one_word, mark);
            activate(next, (void *)name_map_find(&branch->children, word), mark);
        }
        struct stack *spare = active;
        active = next;
        next = spare;
    }
    for (size_t i = 0; i < active->count; i++)
        follow_all(walk, active->items[i]);
}

static void reach_filter(void *context, struct filter_level *level) {
    struct walk *walk = context;
    struct route_result *route = walk->route;
    walk->steps_left--;
    if (level->mark == walk->mark)
        return;
    level->mark = walk->mark;
    catalog_for_each_linked (struct filter_entry, entry, &level->entries, in_level) {
        if (entry->binding != NULL) {
            follow(walk, entry->binding);
            continue;
        }
        walk->matched = true;
        route->taps = array_reserve(route->taps, &route->tap_capacity, route->tap_count + 1,
                                    sizeof(struct filter_entry *));
        route->taps[route->tap_count++] = entry;
    }
}

static void match_filters(struct walk *walk, const struct exchange *exchange, struct bytes key) {
    struct buffer *text = &walk->scratch->text;
    struct bytes topic;
    if (key.data == walk->message->routing_key.data) {
        topic = message_topic(walk->message, text);
    } else {
        text->len = 0;
        topic_put_from_key(text, key);
        topic = buffer_bytes(text);
    }
    filter_index_match(exchange->filters, topic, reach_filter, walk);
}

typedef void key_matcher(struct walk *walk, const struct exchange *exchange, struct bytes key);

static void match_keys_in(struct walk *walk, const struct exchange *exchange, key_matcher *match,
                          struct bytes array) {
    struct field_value key;
    while (array_next(&array, &key) && --walk->steps_left >= 0)
        if (key.type == FIELD_STRING)
            match(walk, exchange, key.data);
}

static inline void match_keys(struct walk *walk, const struct exchange *exchange,
                              key_matcher *match) {
    match(walk, exchange, walk->message->routing_key);
    if (walk->cc.len > 0)
        match_keys_in(walk, exchange, match, walk->cc);
    if (walk->message->hidden_keys.len > 0)
        match_keys_in(walk, exchange, match, walk->message->hidden_keys);
}

static void meet_condition(struct walk *walk, const struct binding_index *index,
                           struct bytes header, struct field_value value) {
    struct bytes name = condition_encode(&walk->scratch->text, header, value);
    struct condition *condition = (void *)name_map_find(&index->conditions, name);
    if (condition != NULL && condition->mark != walk->mark) {
        condition->mark = walk->mark;
        push(&walk->scratch->conditions, condition);
    }
}

/* Goes through the children or through the conditions that hold, whichever are fewer. */
static void push_satisfied_children(struct walk *walk, const struct branch *branch) {
    const struct stack *met = &walk->scratch->conditions;
    if (branch->children.count <= met->count) {
        catalog_for_each (struct branch, child, &branch->children)
            if (child->condition->mark == walk->mark)
                push(&walk->scratch->branches, child);
        return;
    }
    for (size_t i = 0; i < met->count; i++) {
        struct name_node *child = name_map_find(&branch->children, condition_step(met->items[i]));
        if (child != NULL)
            push(&walk->scratch->branches, child);
    }
}

static void match_headers(struct walk *walk, struct binding_index *index) {
    struct stack *branches = &walk->scratch->branches;
    struct field header;
    walk->scratch->conditions.count = 0;
    for (struct bytes rest = walk->message->headers; table_next(&rest, &header);) {
        meet_condition(walk, index, header.name, (struct field_value){.type = FIELD_VOID});
        meet_condition(walk, index, header.name, header.value);
    }
    branches->count = 0;
    push(branches, &index->root);
    while (branches->count > 0) {
        const struct branch *branch = branches->items[--branches->count];
        follow_all(walk, branch);
        push_satisfied_children(walk, branch);
    }
}

static struct bytes hashed_value(struct walk *walk, const struct exchange *exchange) {
    const struct message *message = walk->message;
    struct buffer *text = &walk->scratch->text;
    struct bytes name;
    text->len = 0;
    if (field_get_string(table_find(exchange->arguments, "hash-header"), &name)) {
        write_comparable(text, table_find_bytes(message->headers, name));
        return buffer_bytes(text);
    }
    if (!field_get_string(table_find(exchange->arguments, "hash-property"), &name))
        return message->routing_key;
    struct message_view view = {0};
    view_read(&view, &message_formats, message);
    switch (hashed_property_parse(name)) {
    case HASH_CORRELATION_ID:
        write_bytes(text, view_bytes(&view, VIEW_CORRELATION_ID));
        break;
    case HASH_MESSAGE_ID:
        write_bytes(text, view_bytes(&view, VIEW_MESSAGE_ID));
        break;
    default:
        write_u64(text, view_number(&view, VIEW_TIMESTAMP));
    }
    view_free(&view);
    return buffer_bytes(text);
}

/* Lamping and Veach, "A Fast, Minimal Memory, Consistent Hash Algorithm". */
static uint64_t jump_hash(uint64_t key, uint64_t bucket_count) {
    uint64_t bucket = 0;
    for (uint64_t next = 0; next < bucket_count;) {
        bucket = next;
        key = key * UINT64_C(2862933555777941757) + 1;
        next = (uint64_t)((double)(bucket + 1) * (0x1p31 / (double)((key >> 33) + 1)));
    }
    return bucket;
}

static size_t share_of_bucket(const struct binding_index *index, uint64_t bucket) {
    size_t low = 0, high = index->share_count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bucket < index->shares[middle].end)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static const struct binding_index *with_shares(const struct exchange *exchange) {
    if (exchange->index->shares == NULL)
        binding_index_make_shares(exchange);
    assert(exchange->index->shares != NULL);
    return exchange->index;
}

/* The catalog's key is random and a mark is never used again, so their hash is a random number. */
static size_t random_below(struct walk *walk, size_t count) {
    uint64_t mark = ++walk->catalog->route_mark;
    return hash_bytes(walk->catalog->hash_key, (struct bytes){(uint8_t *)&mark, sizeof mark}) %
           count;
}

static void match_random(struct walk *walk, const struct exchange *exchange) {
    const struct binding_index *index = with_shares(exchange);
    follow(walk, index->shares[random_below(walk, index->share_count)].binding);
}

static void match_local_random(struct walk *walk, const struct exchange *exchange) {
    struct stack *local = &walk->scratch->branches;
    local->count = 0;
    walk->steps_left -= (int64_t)exchange->bindings.count;
    catalog_for_each (struct binding, binding, &exchange->bindings)
        if (binding->queue->home == walk->catalog->self)
            push(local, binding);
    if (local->count > 0)
        follow(walk, local->items[random_below(walk, local->count)]);
}

static void match_hash(struct walk *walk, const struct exchange *exchange) {
    /* Fixed for good: a key must reach the same queue from every node and every release. */
    static const struct hash_key key = {0, 0};
    const struct binding_index *index = with_shares(exchange);
    size_t share;
    if (exchange->routes_as == EXCHANGE_MODULUS_HASH)
        share = hash_bytes(&key, walk->message->routing_key) % index->share_count;
    else
        share = share_of_bucket(index, jump_hash(hash_bytes(&key, hashed_value(walk, exchange)),
                                                 index->shares[index->share_count - 1].end));
    follow(walk, index->shares[share].binding);
}

static void match_downstream(struct walk *walk, const struct exchange *exchange) {
    int64_t max_hops = 1;
    field_get_int(table_find(exchange->arguments, "x-max-hops"), &max_hops);
    if (hops_allow(walk->message->headers, max_hops,
                   table_find(exchange->arguments, "x-downstream-name").data,
                   table_find(exchange->arguments, "x-downstream-vhost").data))
        follow_all(walk, &exchange->index->root);
}

static inline void match_bindings(struct walk *walk, const struct exchange *exchange) {
    switch (exchange->routes_as) {
    case EXCHANGE_DIRECT:
        match_keys(walk, exchange, match_direct);
        break;
    case EXCHANGE_FANOUT:
    case EXCHANGE_RECENT_HISTORY:
        follow_all(walk, &exchange->index->root);
        break;
    case EXCHANGE_FEDERATION_UPSTREAM:
        match_downstream(walk, exchange);
        break;
    case EXCHANGE_TOPIC:
        match_keys(walk, exchange, match_topic);
        break;
    case EXCHANGE_HEADERS:
        match_headers(walk, exchange->index);
        break;
    case EXCHANGE_RANDOM:
        match_random(walk, exchange);
        break;
    case EXCHANGE_LOCAL_RANDOM:
        match_local_random(walk, exchange);
        break;
    default:
        match_hash(walk, exchange);
    }
}

static void fall_back(struct walk *walk, const struct exchange *exchange) {
    if (!exchange->has_alternate) {
        trace(walk, (struct route_step){ROUTE_DEAD_END, .exchange = exchange});
        return;
    }
    struct exchange *alternate = vhost_find_exchange(exchange->vhost, exchange->alternate);
    trace(walk, (struct route_step){ROUTE_ALTERNATE, exchange, .alternate = alternate});
    if (alternate != NULL)
        reach_exchange(walk, alternate);
}

static inline void pass_through(struct walk *walk, const struct exchange *exchange) {
    walk->matched = false;
    if (exchange->name.len == 0) {
        match_keys(walk, exchange, match_name);
    } else if (exchange->delay_queue != NULL && !walk->request->released &&
               route_delay_ms(walk->message->headers) > 0) {
        trace(walk, (struct route_step){ROUTE_DELAYED, exchange, .queue = exchange->delay_queue});
        reach_queue(walk, exchange->delay_queue);
    } else {
        if (exchange->index != NULL)
            match_bindings(walk, exchange);
        if (exchange->filters != NULL)
            match_keys(walk, exchange, match_filters);
    }
    if (!walk->matched)
        fall_back(walk, exchange);
}

static inline struct bytes cc_of(const struct message *message) {
    if (message->headers.len == 0 || message->lacks_cc)
        return (struct bytes){0};
    struct field_value cc = table_find(message->headers, "CC");
    return cc.type == FIELD_ARRAY ? cc.data : (struct bytes){0};
}

/* False, with the route unfinished, if the steps ran out. */
static inline bool route_within(struct route_result *route, struct catalog *catalog,
                                const struct route_request *request, int64_t steps) {
    if (route->scratch == NULL)
        route->scratch = memory_zalloc(sizeof *route->scratch);
    struct walk walk = {route,
                        route->scratch,
                        catalog,
                        request,
                        request->message,
                        .cc = cc_of(request->message),
                        .mark = ++catalog->route_mark,
                        .steps_left = steps};
    route->count = route->tap_count = route->hop_count = route->unknown_count = 0;
    request->exchange->route_mark = walk.mark;
    const struct exchange *exchange = request->exchange;
    for (size_t next = 0; exchange != NULL; next++) {
        size_t before = route->count + route->hop_count;
        pass_through(&walk, exchange);
        if (next >
            0) /* a destination that another exchange had reached adds nothing to the route */
            route->hops[next - 1].passed_to =
                max_u64(route->count + route->hop_count - before, walk.matched);
        exchange = next < route->hop_count ? route->hops[next].exchange : NULL;
    }
    return walk.steps_left >= 0;
}

/* Whether the exchange chooses among its bindings by the message's one key and nothing else. */
static bool goes_by_key(const struct exchange *exchange, const struct message *message) {
    return (exchange->routes_as == EXCHANGE_DIRECT || exchange->routes_as == EXCHANGE_TOPIC) &&
           exchange->delay_queue == NULL && exchange->filters == NULL &&
           message->hidden_keys.len == 0 && cc_of(message).len == 0;
}

static struct route_cache *cache_of(struct route_scratch *scratch) {
    if (scratch->cache == NULL)
        scratch->cache = memory_zalloc(sizeof *scratch->cache);
    return scratch->cache;
}

void route_message(struct route_result *route, struct catalog *catalog,
                   const struct route_request *request) {
    const struct exchange *exchange = request->exchange;
    struct bytes key = request->message->routing_key;
    struct cached_route *slot = NULL;
    if (route->scratch != NULL && route->trace == NULL && key.len <= CACHED_KEY_BYTES &&
        goes_by_key(exchange, request->message))
        slot = route_cache_slot(cache_of(route->scratch), exchange, key);
    if (slot != NULL && cached_route_is(slot, exchange, key, catalog->routes_version)) {
        for (size_t i = 0; i < slot->count; i++) /* there was room when the slot was filled */
            route->queues[i] = slot->queues[i];
        route->count = slot->count;
        route->tap_count = route->hop_count = route->unknown_count = 0;
        return;
    }
    route_within(route, catalog, request, INT64_MAX);
    if (slot != NULL && route->count > 0 && route->count <= CACHED_QUEUES && route->hop_count == 0)
        cached_route_set(slot, exchange, key, catalog->routes_version, route->queues, route->count);
}

static bool has_many_words(struct bytes key) {
    if (key.len < FEW_WORDS)
        return false;
    size_t dots = 0;
    for (size_t i = 0; i < key.len; i++)
        dots += key.data[i] == '.';
    return dots >= FEW_WORDS;
}

bool route_check_cost(struct catalog *catalog, const struct exchange *exchange,
                      const struct message *message, struct error *err) {
    if (message->hidden_keys.len == 0 && cc_of(message).len == 0 &&
        !has_many_words(message->routing_key))
        return true;
    /* Route as if released: a delayed exchange only postpones the cost. */
    struct route_request request = {vhost_find_exchange(exchange->vhost, exchange->name), message,
                                    .released = true};
    struct route_result trial = {0};
    bool is_affordable = route_within(&trial, catalog, &request, MOST_STEPS);
    route_free(&trial);
    return is_affordable ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "routing this message through %s takes over %d steps: use fewer or shorter "
                     "keys, or fewer wildcards in the bindings",
                     exchange_label(exchange).text, MOST_STEPS);
}

void route_free(struct route_result *route) {
    struct route_scratch *scratch = route->scratch;
    if (scratch != NULL) {
        free(scratch->branches.items);
        free(scratch->next_branches.items);
        free(scratch->conditions.items);
        buffer_free(&scratch->text);
        free(scratch->cache);
        free(scratch);
    }
    free(route->queues);
    free(route->taps);
    free(route->hops);
    free(route->unknown_keys);
    *route = (struct route_result){0};
}

int64_t route_delay_ms(struct bytes headers) {
    struct field_value value = table_find(headers, "x-delay");
    int64_t integer;
    uint64_t digits;
    double delay = 0;
    if (field_get_int(value, &integer))
        delay = (double)integer;
    else if (value.type == FIELD_STRING && bytes_to_u64(value.data, &digits))
        delay = (double)digits;
    else
        field_get_double(value, &delay);
    if (delay > (double)MAX_DELAY_MS)
        return MAX_DELAY_MS;
    return delay > 0 ? (int64_t)delay : 0;
}
