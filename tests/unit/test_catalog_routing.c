/* The routing indexes, against a model that tries every binding in turn. */
#include "unit/catalog_rig.h"

#include "catalog/binding_index.h"
#include "catalog/route.h"

#include <stdio.h>

enum { QUEUES = 8, EXCHANGES = 6 };
static const char *const queue_names[QUEUES] = {"a", "b", "a.b", "q3", "q4", "q5", "q6", "q7"};
static const char *const exchange_names[EXCHANGES] = {"x0", "x1", "x2", "x3", "x4", "x5"};
static const struct bytes none = {0};

/* It recurses: the model is the definition, on keys of a few words */
static bool topic_matches(struct words pattern, struct words key) {
    struct bytes wanted, word;
    struct words pattern_rest = pattern, key_rest = key;
    bool has_word = words_next(&key_rest, &word);
    if (!words_next(&pattern_rest, &wanted))
        return !has_word;
    if (bytes_is(wanted, "#"))
        return topic_matches(pattern_rest, key) || (has_word && topic_matches(pattern, key_rest));
    return has_word && (bytes_is(wanted, "*") || bytes_equal(wanted, word)) &&
           topic_matches(pattern_rest, key_rest);
}

static bool headers_match(struct bytes arguments, struct bytes headers) {
    struct bytes rule = table_find(arguments, "x-match").data;
    bool any = bytes_starts_with(rule, BYTES("any")), with_x = rule.len > 3;
    struct field field;
    while (table_next(&arguments, &field)) {
        if (bytes_is(field.name, "x-match") ||
            (!with_x && bytes_starts_with(field.name, BYTES("x-"))))
            continue;
        struct field_value header = table_find_bytes(headers, field.name);
        bool holds = header.type != FIELD_ABSENT &&
                     (field.value.type == FIELD_VOID || field_equal(field.value, header));
        if (holds == any)
            return any;
    }
    return !any;
}

struct model {
    struct bytes keys[3], headers;
    size_t key_count;
    struct id_map reached;
};

static bool binding_matches(const struct model *model, const struct binding *binding) {
    enum exchange_type type = binding->source->type;
    if (type == EXCHANGE_FANOUT || type == EXCHANGE_HEADERS)
        return type == EXCHANGE_FANOUT || headers_match(binding->arguments, model->headers);
    for (size_t i = 0; i < model->key_count; i++)
        if (type == EXCHANGE_DIRECT
                ? bytes_equal(binding->key, model->keys[i])
                : topic_matches(words_of(binding->key), words_of(model->keys[i])))
            return true;
    return false;
}

/* It recurses: each exchange is entered once */
static void model_route(struct model *model, struct exchange *exchange) {
    if (exchange == NULL || id_map_get(&model->reached, exchange->id) != NULL)
        return;
    id_map_put(&model->reached, exchange->id, exchange);
    for (size_t i = 0; exchange->name.len == 0 && i < model->key_count; i++) {
        struct queue_def *queue = vhost_find_queue(exchange->vhost, model->keys[i]);
        if (queue != NULL)
            id_map_put(&model->reached, queue->id, queue);
    }
    bool matched = false;
    catalog_for_each (struct binding, binding, &exchange->bindings) {
        if (!binding_matches(model, binding))
            continue;
        matched = true;
        if (binding->queue != NULL)
            id_map_put(&model->reached, binding->queue->id, binding->queue);
        model_route(model, binding->exchange);
    }
    struct bytes alternate;
    if (!matched &&
        field_get_string(table_find(exchange->arguments, "alternate-exchange"), &alternate))
        model_route(model, vhost_find_exchange(exchange->vhost, alternate));
}

static struct bytes random_key(uint64_t *seed, struct buffer *out) {
    static const char *const words[] = {"a", "a", "b", "b", "", "*", "#"};
    out->len = 0;
    for (unsigned i = 0, count = draw(seed, 5); i < count; i++)
        buffer_printf(out, "%s%s", i > 0 ? "." : "", PICK(seed, words));
    return buffer_bytes(out);
}

static void put_random_headers(uint64_t *seed, struct buffer *out) {
    static const char *const names[] = {"k", "l", "m", "x-n"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        unsigned choice = draw(seed, 9);
        if (choice == 0)
            table_put_i32(out, names[i], 1);
        else if (choice == 1)
            table_put_i64(out, names[i], 1);
        else if (choice == 2)
            table_put_text(out, names[i], "1");
        else if (choice == 3)
            table_put(out, names[i], (struct field_value){.type = FIELD_VOID});
    }
}

static void put_random_keys(uint64_t *seed, struct buffer *out, struct model *model,
                            struct buffer *space) {
    if (draw(seed, 4) > 0)
        return;
    model->keys[model->key_count] = random_key(seed, space);
    table_put_i32(out, NULL, 7); /* not a string, so not a key */
    table_put_string(out, NULL, model->keys[model->key_count++]);
}

static void check_random_message(uint64_t *seed, struct catalog *catalog,
                                 struct route_result *route, bool has_more_keys) {
    struct buffer keys[3] = {0}, headers = {0}, hidden = {0};
    struct model model = {.keys = {random_key(seed, &keys[0])}, .key_count = 1};
    put_random_headers(seed, &headers);
    if (has_more_keys) { /* without them its route may be cached */
        size_t opened = table_open(&headers, "CC", FIELD_ARRAY);
        put_random_keys(seed, &headers, &model, &keys[1]);
        table_close(&headers, opened);
        put_random_keys(seed, &hidden, &model, &keys[2]);
    }
    model.headers = buffer_bytes(&headers);
    struct exchange *exchange =
        vhost_find_exchange(root_of(catalog), bytes_of(PICK(seed, exchange_names)));
    if (exchange == NULL)
        exchange = root_of(catalog)->default_exchange;

    struct message message = {.routing_key = model.keys[0],
                              .headers = model.headers,
                              .hidden_keys = buffer_bytes(&hidden)};
    route_message(route, catalog, &(struct route_request){exchange, &message, false});
    model_route(&model, exchange);
    for (size_t i = 0; i < route->count; i++)
        assert_non_null(id_map_remove(&model.reached, route->queues[i]->id));
    catalog_for_each (struct queue_def, queue, &root_of(catalog)->queues)
        assert_null(id_map_get(&model.reached, queue->id));

    id_map_free(&model.reached);
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        buffer_free(&keys[i]);
    buffer_free(&headers);
    buffer_free(&hidden);
}

static void unbind_one(uint64_t *seed, struct catalog *catalog, const struct exchange *source) {
    unsigned skip = draw(seed, 4);
    catalog_for_each (struct binding, binding, &source->bindings) {
        if (skip-- > 0)
            continue;
        size_t before = catalog->binding_count;
        must_apply(catalog, COMMAND(CATALOG_UNBIND, ROOT,
                                    .binding = {.source = source->name,
                                                .key = binding->key,
                                                .destination = binding->queue != NULL
                                                                   ? binding->queue->name
                                                                   : binding->exchange->name,
                                                .to_exchange = binding->queue == NULL,
                                                .arguments = binding->arguments}));
        assert_int_equal(catalog->binding_count, before - 1);
        return;
    }
}

static void change_at_random(uint64_t *seed, struct catalog *catalog) {
    static const char *const rules[] = {"all", "any", "all-with-x", "any-with-x"};
    struct buffer arguments = {0}, key = {0};
    const char *name = PICK(seed, exchange_names), *queue = PICK(seed, queue_names);
    const struct exchange *exchange = vhost_find_exchange(root_of(catalog), bytes_of(name));
    unsigned choice = draw(seed, 100);
    if (exchange == NULL) {
        if (draw(seed, 2))
            table_put_text(&arguments, "alternate-exchange",
                           draw(seed, 4) ? PICK(seed, exchange_names) : "");
        add_exchange(catalog, name, draw(seed, EXCHANGE_HEADERS + 1), buffer_bytes(&arguments));
    } else if (choice < 2) {
        must_apply(catalog, COMMAND(CATALOG_DELETE_EXCHANGE, ROOT,
                                    .delete_exchange = {.name = bytes_of(name)}));
    } else if (choice < 5) {
        must_apply(catalog, COMMAND(CATALOG_DELETE_QUEUE,
                                    .delete_queue = {.id = add_queue(catalog, queue)->id}));
    } else if (choice < 30) {
        unbind_one(seed, catalog, exchange);
    } else {
        bool to_exchange = draw(seed, 6) == 0;
        put_random_headers(seed, &arguments);
        if (draw(seed, 5) > 0)
            table_put_text(&arguments, "x-match", PICK(seed, rules));
        add_queue(catalog, queue);
        try_apply(catalog,
                  COMMAND(CATALOG_BIND, ROOT,
                          .binding = {.source = bytes_of(name),
                                      .to_exchange = to_exchange,
                                      .destination = bytes_of(
                                          to_exchange ? PICK(seed, exchange_names) : queue),
                                      .key = random_key(seed, &key),
                                      .arguments = buffer_bytes(&arguments)}));
    }
    buffer_free(&arguments);
    buffer_free(&key);
}

static void the_indexes_route_as_trying_every_binding_would(void **state) {
    (void)state;
    for (uint64_t first = 1; first <= 30; first++) {
        print_message("seed %d\n", (int)first);
        uint64_t seed = first;
        struct catalog *catalog = new_catalog();
        struct route_result route = {0};
        for (int i = 0; i < 300; i++) {
            change_at_random(&seed, catalog);
            for (int j = 0; j < 24; j++)
                check_random_message(&seed, catalog, &route, j < 4);
        }
        route_free(&route);
        state_free(&catalog);
    }
}

static void route_key(struct route_result *route, struct catalog *catalog,
                      struct exchange *exchange, const char *key, struct bytes headers) {
    struct message message = {.routing_key = bytes_of(key), .headers = headers};
    route_message(route, catalog, &(struct route_request){exchange, &message, false});
}

/* A matcher that backtracks would not finish this. */
static void a_pattern_full_of_hashes_is_matched_without_backtracking(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct exchange *exchange = add_exchange(catalog, "x", EXCHANGE_TOPIC, none);
    struct buffer pattern = {0}, key = {0};
    for (int i = 0; i < 62; i++) {
        buffer_printf(&pattern, "#.a.");
        buffer_printf(&key, "a.a.");
    }
    buffer_printf(&pattern, "z");
    add_queue(catalog, "q");
    bind_queue(catalog, "x", "q", (const char *)pattern.data, none);
    struct route_result route = {0};
    route_key(&route, catalog, exchange, (const char *)key.data, none);
    assert_int_equal(route.count, 0);
    buffer_printf(&key, "z");
    route_key(&route, catalog, exchange, (const char *)key.data, none);
    assert_int_equal(route.count, 1);
    route_free(&route);
    buffer_free(&pattern);
    buffer_free(&key);
    state_free(&catalog);
}

static void the_default_exchange_reports_keys_that_name_no_queue(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct route_result route = {0};
    route_key(&route, catalog, root_of(catalog)->default_exchange, "amq.rabbitmq.reply-to.x", none);
    assert_int_equal(route.count, 0);
    assert_int_equal(route.unknown_count, 1);
    assert_true(bytes_is(route.unknown_keys[0], "amq.rabbitmq.reply-to.x"));
    route_free(&route);
    state_free(&catalog);
}

static void a_delayed_exchange_holds_a_message_until_it_is_released(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct buffer arguments = {0}, later = {0}, past = {0};
    table_put_text(&arguments, "x-delayed-type", "topic");
    table_put_i32(&later, "x-delay", 5);
    table_put_i32(&past, "x-delay", -5);
    struct exchange *exchange =
        add_exchange(catalog, "x", EXCHANGE_DELAYED, buffer_bytes(&arguments));
    struct queue_def *queue = add_queue(catalog, "q");
    bind_queue(catalog, "x", "q", "a.*", none);
    struct route_result route = {0};
    route_key(&route, catalog, exchange, "a.b", buffer_bytes(&later));
    assert_true(route.count == 1 && route.queues[0] == exchange->delay_queue);
    route_key(&route, catalog, exchange, "a.b", buffer_bytes(&past));
    assert_true(route.count == 1 && route.queues[0] == queue);
    struct message due = {.routing_key = BYTES("a.b"), .headers = buffer_bytes(&later)};
    route_message(&route, catalog, &(struct route_request){exchange, &due, .released = true});
    assert_true(route.count == 1 && route.queues[0] == queue);
    route_free(&route);
    buffer_free(&arguments);
    buffer_free(&later);
    buffer_free(&past);
    state_free(&catalog);
}

enum { KEYS = 4000 };

static void spread(struct catalog *catalog, struct exchange *exchange, char out[KEYS + 1]) {
    struct route_result route = {0};
    for (int i = 0; i < KEYS; i++) {
        char key[16];
        (void)snprintf(key, sizeof key, "key-%d", i);
        route_key(&route, catalog, exchange, key, none);
        assert_int_equal(route.count, 1);
        out[i] = (char)route.queues[0]->name.data[0];
    }
    out[KEYS] = '\0';
    route_free(&route);
}

static int count_of(const char *text, char letter) {
    int count = 0;
    for (; *text != '\0'; text++)
        count += *text == letter;
    return count;
}

static void consistent_hashing_follows_weights_and_moves_keys_only_to_a_new_queue(void **state) {
    (void)state;
    struct catalog *catalog = new_catalog();
    struct exchange *exchange = add_exchange(catalog, "x", EXCHANGE_CONSISTENT_HASH, none);
    char before[KEYS + 1], after[KEYS + 1];
    add_queue(catalog, "a");
    add_queue(catalog, "b");
    add_queue(catalog, "c");
    bind_queue(catalog, "x", "a", "10", none);
    bind_queue(catalog, "x", "b", "30", none);
    bind_queue(catalog, "x", "a", "1000", none);
    spread(catalog, exchange, before);
    assert_in_range(count_of(before, 'a'), 900, 1100);
    bind_queue(catalog, "x", "c", "40", none);
    spread(catalog, exchange, after);
    assert_in_range(count_of(after, 'c'), 1900, 2100);
    for (int i = 0; i < KEYS; i++)
        assert_true(after[i] == before[i] || after[i] == 'c');
    state_free(&catalog);
}

static void modulus_hashing_does_not_depend_on_the_order_of_binding(void **state) {
    (void)state;
    static const char *const orders[2][3] = {{"a", "b", "c"}, {"c", "a", "b"}};
    char spreads[2][KEYS + 1];
    for (int i = 0; i < 2; i++) {
        struct catalog *catalog = new_catalog();
        struct exchange *exchange = add_exchange(catalog, "x", EXCHANGE_MODULUS_HASH, none);
        for (int j = 0; j < 3; j++) {
            add_queue(catalog, orders[i][j]);
            bind_queue(catalog, "x", orders[i][j], "", none);
        }
        spread(catalog, exchange, spreads[i]);
        state_free(&catalog);
    }
    assert_string_equal(spreads[0], spreads[1]);
    assert_in_range(count_of(spreads[0], 'b'), 1200, 1470);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_indexes_route_as_trying_every_binding_would),
        cmocka_unit_test(a_pattern_full_of_hashes_is_matched_without_backtracking),
        cmocka_unit_test(the_default_exchange_reports_keys_that_name_no_queue),
        cmocka_unit_test(a_delayed_exchange_holds_a_message_until_it_is_released),
        cmocka_unit_test(consistent_hashing_follows_weights_and_moves_keys_only_to_a_new_queue),
        cmocka_unit_test(modulus_hashing_does_not_depend_on_the_order_of_binding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
