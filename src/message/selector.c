#include "message/selector.h"

#include "base/memory.h"
#include "codec/amqp091/table.h"
#include "message/format.h"
#include "message/sql.h"

enum { MOST_FIELDS = 16 }; /* of one property filter */

struct condition {
    enum amqp10_property property; /* AMQP10_PROPERTY_COUNT for an application property */
    struct bytes name;
    enum { MATCH_WHOLE, MATCH_PREFIX, MATCH_SUFFIX, MATCH_ANY } match;
    struct sql_value wanted;
};

struct selector {
    struct condition *conditions;
    size_t condition_count, condition_capacity;
    struct sql_expression sql;
    struct conversion conversion;
};

/* A string may begin with &p: for a prefix, &s: for a suffix, or && for an ampersand. */
static bool read_wanted(const struct amqp10_value *value, struct condition *out) {
    out->wanted = sql_value_of(value);
    out->match = value->type == AMQP10_NULL ? MATCH_ANY : MATCH_WHOLE;
    struct bytes *text = &out->wanted.text;
    if (value->type != AMQP10_STRING || !bytes_starts_with(*text, BYTES("&")))
        return value->type == AMQP10_NULL || out->wanted.type != SQL_UNKNOWN;
    if (bytes_starts_with(*text, BYTES("&p:")))
        out->match = MATCH_PREFIX;
    else if (bytes_starts_with(*text, BYTES("&s:")))
        out->match = MATCH_SUFFIX;
    else if (!bytes_starts_with(*text, BYTES("&&")))
        return false;
    *text = bytes_skip(*text, out->match == MATCH_WHOLE ? 1 : 3);
    return true;
}

static bool add_conditions(struct selector *selector, struct bytes arguments, const char *name,
                           struct error *err) {
    struct field_value argument = table_find(arguments, name);
    if (argument.type == FIELD_ABSENT)
        return true;
    struct amqp10_value map = amqp10_decode(argument.data), key, value;
    if (argument.type != FIELD_BINARY || map.type != AMQP10_MAP || map.count == 0 ||
        map.count > 2 * MOST_FIELDS || amqp10_validate(argument.data) != NULL)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "a property filter is a map of 1 to %d fields", MOST_FIELDS);
    bool of_properties = strcmp(name, SELECTOR_PROPERTIES) == 0;
    for (struct amqp10_items items = amqp10_items_of(&map);
         amqp10_next_pair(&items, &key, &value);) {
        struct condition condition = {.property = of_properties ? sql_property_named(key.data, '-')
                                                                : AMQP10_PROPERTY_COUNT,
                                      .name = key.data};
        if (!amqp10_is_text(key.type) || !read_wanted(&value, &condition) ||
            (of_properties && condition.property == AMQP10_PROPERTY_COUNT))
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "a property filter has an unknown field or a bad value at '%.*s'",
                             BYTES_ARG(key.data));
        selector->conditions = array_reserve(selector->conditions, &selector->condition_capacity,
                                             selector->condition_count + 1, sizeof condition);
        selector->conditions[selector->condition_count++] = condition;
    }
    return true;
}

static bool compile(struct selector *selector, struct bytes arguments, struct error *err) {
    struct field_value sql = table_find(arguments, SELECTOR_SQL);
    return add_conditions(selector, arguments, SELECTOR_PROPERTIES, err) &&
           add_conditions(selector, arguments, SELECTOR_APPLICATION_PROPERTIES, err) &&
           (sql.type == FIELD_ABSENT || sql_parse(sql.data, &selector->sql, err));
}

bool selector_check(struct bytes arguments, struct error *err) {
    struct selector *selector = memory_zalloc(sizeof *selector);
    bool ok = compile(selector, arguments, err);
    selector_free(&selector);
    return ok;
}

struct selector *selector_new(struct bytes arguments) {
    struct selector *selector = memory_zalloc(sizeof *selector);
    struct error err;
    if (!compile(selector, arguments, &err) ||
        (selector->condition_count == 0 && selector->sql.root == NULL))
        selector_free(&selector);
    return selector;
}

static bool is_met(const struct condition *condition, const struct amqp10_sections *sections) {
    struct amqp10_value found;
    if (condition->property < AMQP10_PROPERTY_COUNT) {
        found = amqp10_property(sections, condition->property);
    } else {
        found = amqp10_decode(sections->application_properties);
        found = amqp10_find(&found, condition->name);
    }
    struct sql_value value = sql_value_of(&found);
    struct bytes part = condition->wanted.text;
    if (condition->match == MATCH_ANY)
        return found.encoded.len > 0;
    if (condition->match == MATCH_WHOLE)
        return sql_values_equal(&value, &condition->wanted);
    if (value.type != SQL_TEXT || value.text.len < part.len)
        return false;
    size_t skipped = condition->match == MATCH_SUFFIX ? value.text.len - part.len : 0;
    return bytes_starts_with(bytes_skip(value.text, skipped), part);
}

bool selector_matches(struct selector *selector, const struct message *message, uint64_t wall_ms) {
    struct message judged = *message;
    if (judged.format != FORMAT_AMQP10)
        message_convert(&judged, &message_formats, FORMAT_AMQP10, &selector->conversion);
    struct amqp10_sections sections;
    amqp10_scan(judged.properties, &sections);
    for (size_t i = 0; i < selector->condition_count; i++)
        if (!is_met(&selector->conditions[i], &sections))
            return false;
    return selector->sql.root == NULL || sql_is_true(&selector->sql, &sections, wall_ms);
}

void selector_free(struct selector **selector) {
    if (*selector == NULL)
        return;
    free((*selector)->conditions);
    sql_free(&(*selector)->sql);
    conversion_free(&(*selector)->conversion);
    free(*selector);
    *selector = NULL;
}
