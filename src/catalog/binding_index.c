#include "catalog/binding_index.h"

#include "catalog/filter_index.h"
#include "catalog/state.h"

enum { MAX_WEIGHT = 10000 };

struct header_rule {
    bool any, with_x;
};

static bool parse_rule(struct bytes arguments, struct header_rule *rule, struct error *err) {
    struct field_value value = table_find(arguments, "x-match");
    struct bytes name = BYTES("all");
    *rule = (struct header_rule){0};
    if (value.type != FIELD_ABSENT && !field_get_string(value, &name))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "Invalid x-match field type %s (value %s); expected longstr",
                         field_type_name(value.type), field_format(value).text);
    rule->with_x = bytes_is(name, "all-with-x") || bytes_is(name, "any-with-x");
    rule->any = bytes_is(name, "any") || bytes_is(name, "any-with-x");
    return rule->with_x || rule->any || bytes_is(name, "all") ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "Invalid x-match field value <<\"%.*s\">>; expected all, any, all-with-x, or "
                     "any-with-x",
                     BYTES_ARG(name));
}

static bool check_weight(struct bytes key, struct error *err) {
    uint64_t weight;
    bool is_negative = bytes_starts_with(key, BYTES("-"));
    if (!bytes_to_u64(bytes_skip(key, is_negative), &weight))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "The binding key must be an integer: <<\"%.*s\">>", BYTES_ARG(key));
    if (is_negative || weight == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED, "The binding key must be greater than 0");
    return weight <= MAX_WEIGHT || error_set(err, REPLY_PRECONDITION_FAILED,
                                             "The binding key must not exceed %d", MAX_WEIGHT);
}

bool binding_check(enum exchange_type type, struct bytes key, struct bytes arguments,
                   struct error *err) {
    struct header_rule rule;
    if (key.len > NAME_MAX_BYTES)
        return error_set(err, REPLY_PRECONDITION_FAILED, "a binding key may have at most %d bytes",
                         NAME_MAX_BYTES);
    if (type == EXCHANGE_HEADERS)
        return parse_rule(arguments, &rule, err);
    if (type == EXCHANGE_LOCAL_RANDOM && key.len > 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "Non empty binding '%.*s' key not permitted", BYTES_ARG(key));
    return type != EXCHANGE_CONSISTENT_HASH || check_weight(key, err);
}

enum hashed_property hashed_property_parse(struct bytes name) {
    if (bytes_is(name, "correlation_id"))
        return HASH_CORRELATION_ID;
    if (bytes_is(name, "message_id"))
        return HASH_MESSAGE_ID;
    return bytes_is(name, "timestamp") ? HASH_TIMESTAMP : HASH_KEY;
}

void write_comparable(struct buffer *out, struct field_value value) {
    int64_t integer;
    double real;
    bool truth;
    if (field_get_int(value, &integer))
        table_put_i64(out, NULL, integer);
    else if (field_get_double(value, &real))
        table_put_double(out, NULL, real);
    else if (field_get_bool(value, &truth))
        table_put_bool(out, NULL, truth);
    else if (value.type == FIELD_BINARY)
        table_put_string(out, NULL, value.data);
    else if (value.type != FIELD_VOID && value.type != FIELD_ABSENT)
        table_put(out, NULL, value);
}

struct bytes condition_encode(struct buffer *out, struct bytes header, struct field_value value) {
    out->len = 0;
    write_short_string(out, header);
    write_comparable(out, value);
    return buffer_bytes(out);
}

static struct branch *descend(struct branch *parent, struct bytes step) {
    struct branch *child = (void *)name_map_find(&parent->children, step);
    if (child == NULL) {
        child = named_new(&parent->children, sizeof *child, step);
        child->children.key = parent->children.key;
        child->parent = parent;
    }
    return child;
}

static struct branch *descend_by_words(struct branch *branch, struct bytes key) {
    struct bytes word;
    for (struct words words = words_of(key); words_next(&words, &word);) {
        struct branch *child = descend(branch, word);
        if (bytes_is(word, "*"))
            branch->one_word = child;
        else if (bytes_is(word, "#"))
            branch->any_words = child;
        branch = child;
    }
    return branch;
}

static struct branch *descend_by_condition(struct branch *branch, struct condition *condition) {
    struct branch *child = descend(branch, condition_step(condition));
    if (child->condition == NULL) {
        child->condition = condition;
        condition->users++;
    }
    return child;
}

static void reserve_placements(struct binding *binding, size_t count) {
    binding->placements = count == 0 ? NULL : memory_zalloc(count * sizeof(struct placement));
}

static void place(struct binding *binding, struct branch *branch) {
    struct placement *placement = &binding->placements[binding->placement_count++];
    placement->binding = binding;
    placement->branch = branch;
    list_push_back(&branch->placements, &placement->in_branch);
}

static void place_once(struct binding *binding, struct branch *branch) {
    reserve_placements(binding, 1);
    place(binding, branch);
}

static int by_serial(const void *a, const void *b) {
    uint64_t left = (*(struct condition *const *)a)->serial;
    uint64_t right = (*(struct condition *const *)b)->serial;
    return (left > right) - (left < right);
}

/* The conditions are sorted oldest first, so that bindings with the same ones share a path. The
 * caller frees the array. */
static struct condition **intern_conditions(struct binding_index *index, struct bytes arguments,
                                            bool with_x, size_t *count) {
    struct condition **conditions = NULL;
    size_t capacity = 0;
    struct buffer scratch = {0};
    struct field field;
    for (*count = 0; table_next(&arguments, &field);) {
        if (with_x ? bytes_is(field.name, "x-match") : bytes_starts_with(field.name, BYTES("x-")))
            continue;
        struct bytes name = condition_encode(&scratch, field.name, field.value);
        struct condition *condition = (void *)name_map_find(&index->conditions, name);
        if (condition == NULL) {
            condition = named_new(&index->conditions, sizeof *condition, name);
            condition->serial = ++index->last_serial;
        }
        conditions = array_reserve(conditions, &capacity, *count + 1, sizeof(struct condition *));
        conditions[(*count)++] = condition;
    }
    buffer_free(&scratch);
    if (*count > 1)
        qsort(conditions, *count, sizeof(struct condition *), by_serial);
    return conditions;
}

static void place_by_headers(struct binding_index *index, struct binding *binding) {
    struct header_rule rule;
    struct error impossible;
    parse_rule(binding->arguments, &rule, &impossible);
    size_t count;
    struct condition **conditions =
        intern_conditions(index, binding->arguments, rule.with_x, &count);
    if (rule.any) {
        reserve_placements(binding, count);
        for (size_t i = 0; i < count; i++)
            place(binding, descend_by_condition(&index->root, conditions[i]));
    } else {
        struct branch *branch = &index->root;
        for (size_t i = 0; i < count; i++)
            branch = descend_by_condition(branch, conditions[i]);
        place_once(binding, branch);
    }
    free(conditions);
}

static void forget_shares(struct binding_index *index) {
    free(index->shares);
    index->shares = NULL;
}

void binding_index_add(struct binding *binding) {
    struct exchange *exchange = binding->source;
    if (exchange->index == NULL) {
        exchange->index = memory_zalloc(sizeof *exchange->index);
        exchange->index->root.children.key = exchange->bindings.key;
        exchange->index->conditions.key = exchange->bindings.key;
    }
    struct binding_index *index = exchange->index;
    switch (exchange->routes_as) {
    case EXCHANGE_FANOUT:
    case EXCHANGE_RECENT_HISTORY:
    case EXCHANGE_FEDERATION_UPSTREAM:
        place_once(binding, &index->root);
        break;
    case EXCHANGE_DIRECT:
        place_once(binding, descend(&index->root, binding->key));
        break;
    case EXCHANGE_TOPIC:
        if (!filter_index_add_binding(binding))
            place_once(binding, descend_by_words(&index->root, binding->key));
        break;
    case EXCHANGE_HEADERS:
        place_by_headers(index, binding);
        break;
    default:
        forget_shares(index);
    }
}

static void prune(struct binding_index *index, struct branch *branch) {
    while (branch->parent != NULL && list_is_empty(&branch->placements) &&
           branch->children.count == 0) {
        struct branch *parent = branch->parent;
        if (parent->one_word == branch)
            parent->one_word = NULL;
        if (parent->any_words == branch)
            parent->any_words = NULL;
        if (branch->condition != NULL && --branch->condition->users == 0)
            named_delete(&index->conditions, &branch->condition->named);
        named_delete(&parent->children, &branch->named);
        branch = parent;
    }
}

void binding_index_remove(struct binding *binding) {
    struct exchange *exchange = binding->source;
    filter_index_remove_binding(binding);
    for (size_t i = 0; i < binding->placement_count; i++) {
        list_remove(&binding->placements[i].in_branch);
        prune(exchange->index, binding->placements[i].branch);
    }
    free(binding->placements);
    forget_shares(exchange->index);
    if (exchange->bindings.count == 1) {
        free(exchange->index);
        exchange->index = NULL;
    }
}

static int by_destination(const void *a, const void *b) {
    const struct binding *left = ((const struct share *)a)->binding;
    const struct binding *right = ((const struct share *)b)->binding;
    if ((left->queue == NULL) != (right->queue == NULL))
        return left->queue == NULL ? -1 : 1;
    return left->queue != NULL ? bytes_compare(left->queue->name, right->queue->name)
                               : bytes_compare(left->exchange->name, right->exchange->name);
}

/* Consistent hashing goes by age, so that a new binding takes keys from the others and moves none
 * between them; only a destination's first binding counts. Modulus hashing goes by name, so that
 * the same set of queues always gives the same result. */
void binding_index_make_shares(const struct exchange *exchange) {
    struct binding_index *index = exchange->index;
    bool is_weighted = exchange->routes_as == EXCHANGE_CONSISTENT_HASH;
    struct id_map seen = {0};
    uint64_t end = 0;
    index->shares = memory_alloc(exchange->bindings.count * sizeof(struct share));
    index->share_count = 0;
    catalog_for_each (struct binding, binding, &exchange->bindings) {
        uint64_t weight = 0;
        uint64_t id = binding->queue != NULL ? binding->queue->id : binding->exchange->id;
        if (is_weighted && (id_map_get(&seen, id) != NULL || !bytes_to_u64(binding->key, &weight)))
            continue;
        id_map_put(&seen, id, binding);
        end += weight;
        index->shares[index->share_count++] = (struct share){binding, end};
    }
    id_map_free(&seen);
    if (!is_weighted)
        qsort(index->shares, index->share_count, sizeof(struct share), by_destination);
}
