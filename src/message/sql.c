/* sql.c: evaluates an expression, in three-valued logic. */
#include "message/sql.h"

#include <math.h>

enum {
    DEFAULT_PRIORITY = 4,
    MOST_LIKE_STEPS = 1000000, /* for one message; after that no pattern matches */
};

struct evaluation {
    const struct amqp10_sections *sections;
    uint64_t wall_ms;
    size_t like_steps;
};

static const struct sql_value unknown = {SQL_UNKNOWN, 0, {0}};

static struct sql_value boolean(bool truth) {
    return (struct sql_value){.type = SQL_BOOLEAN, .number = truth};
}

static struct sql_value integer(long double number) {
    return (struct sql_value){.type = SQL_INTEGER, .number = number};
}

static bool is(const struct sql_value *value, bool truth) {
    return value->type == SQL_BOOLEAN && (value->number != 0) == truth;
}

static bool is_number(const struct sql_value *value) {
    return value->type == SQL_INTEGER || value->type == SQL_REAL;
}

struct sql_value sql_value_of(const struct amqp10_value *value) {
    enum amqp10_type type = value->type;
    if (type == AMQP10_BOOL)
        return boolean(value->number != 0);
    if (amqp10_is_unsigned(type) || type == AMQP10_CHAR)
        return integer(value->number);
    if (amqp10_is_signed(type) || type == AMQP10_TIMESTAMP)
        return integer((int64_t)value->number);
    if (type == AMQP10_FLOAT || type == AMQP10_DOUBLE)
        return (struct sql_value){.type = SQL_REAL, .number = amqp10_real(value)};
    if (type >= AMQP10_UUID && type <= AMQP10_SYMBOL)
        return (struct sql_value){.type = SQL_TEXT, .text = value->data};
    return unknown;
}

bool sql_values_equal(const struct sql_value *a, const struct sql_value *b) {
    if (a->type != b->type && !(is_number(a) && is_number(b)))
        return false;
    return a->type == SQL_TEXT ? bytes_equal(a->text, b->text) : a->number == b->number;
}

/* Values of different types are unequal, and neither is the lesser. */
static struct sql_value compare(enum sql_operation operation, const struct sql_value *a,
                                const struct sql_value *b) {
    if (a->type == SQL_UNKNOWN || b->type == SQL_UNKNOWN)
        return unknown;
    if (operation == SQL_EQUAL || operation == SQL_UNEQUAL)
        return boolean(sql_values_equal(a, b) == (operation == SQL_EQUAL));
    bool are_texts = a->type == SQL_TEXT && b->type == SQL_TEXT;
    if (!are_texts && !(is_number(a) && is_number(b)))
        return boolean(false);
    long double left = are_texts ? bytes_compare(a->text, b->text) : a->number;
    long double right = are_texts ? 0 : b->number;
    return boolean(operation == SQL_LESS            ? left < right
                   : operation == SQL_LESS_OR_EQUAL ? left <= right
                   : operation == SQL_GREATER       ? left > right
                                                    : left >= right);
}

static struct sql_value calculate(enum sql_operation operation, const struct sql_value *a,
                                  const struct sql_value *b) {
    bool are_integers = a->type == SQL_INTEGER && b->type == SQL_INTEGER;
    if (!is_number(a) || !is_number(b) || (operation >= SQL_DIVIDE && b->number == 0) ||
        (operation == SQL_REMAINDER && !are_integers))
        return unknown;
    long double result = operation == SQL_ADD        ? a->number + b->number
                         : operation == SQL_SUBTRACT ? a->number - b->number
                         : operation == SQL_MULTIPLY ? a->number * b->number
                         : operation == SQL_DIVIDE   ? a->number / b->number
                                                     : fmodl(a->number, b->number);
    if (are_integers && operation != SQL_DIVIDE)
        return integer(result);
    return (struct sql_value){.type = SQL_REAL, .number = (double)result};
}

static size_t after_character(struct bytes text, size_t at) {
    for (at++; at < text.len && (text.data[at] & 0xc0) == 0x80;)
        at++;
    return at;
}

/* After a mismatch, the latest SQL_ANY_TEXT takes one more character. */
static bool is_like(struct bytes text, struct bytes pattern, size_t *steps) {
    size_t t = 0, p = 0, retry_t = 0, retry_p = 0;
    while (t < text.len) {
        int wanted = p < pattern.len ? pattern.data[p] : -1;
        if (++*steps > MOST_LIKE_STEPS)
            return false;
        if (wanted == SQL_ANY_TEXT) {
            retry_p = ++p;
            retry_t = t;
            if (p == pattern.len)
                return true;
        } else if (wanted == SQL_ANY_CHARACTER || wanted == text.data[t]) {
            t = wanted == SQL_ANY_CHARACTER ? after_character(text, t) : t + 1;
            p++;
        } else if (retry_p > 0) {
            t = retry_t = after_character(text, retry_t);
            p = retry_p;
        } else {
            return false;
        }
    }
    while (p < pattern.len && pattern.data[p] == SQL_ANY_TEXT)
        p++;
    return p == pattern.len;
}

static struct sql_value read_field(const struct sql_node *node, const struct evaluation *e) {
    struct amqp10_value value;
    if (node->operation == SQL_PRIORITY)
        return integer(amqp10_or(e->sections->header.priority, DEFAULT_PRIORITY));
    if (node->operation == SQL_PROPERTY) {
        value = amqp10_property(e->sections, (enum amqp10_property)node->value.number);
    } else {
        value = amqp10_decode(e->sections->application_properties);
        value = amqp10_find(&value, node->value.text);
    }
    return sql_value_of(&value);
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than SQL_MAX_TOKENS */
static struct sql_value evaluate(const struct sql_node *node, struct evaluation *e);

static struct sql_value combine(const struct sql_node *node, const struct sql_value *left,
                                struct evaluation *e) {
    bool decisive = node->operation == SQL_OR;
    if (is(left, decisive))
        return *left;
    struct sql_value right = evaluate(node->right, e);
    return is(&right, decisive) || (is(&right, !decisive) && is(left, !decisive)) ? right : unknown;
}

static struct sql_value is_among(const struct sql_value *value, const struct sql_node *candidate,
                                 struct evaluation *e) {
    if (value->type == SQL_UNKNOWN)
        return unknown;
    for (; candidate != NULL; candidate = candidate->next) {
        struct sql_value other = evaluate(candidate, e);
        if (sql_values_equal(value, &other))
            return boolean(true);
    }
    return boolean(false);
}

static struct sql_value evaluate(const struct sql_node *node, struct evaluation *e) {
    enum sql_operation operation = node->operation;
    if (operation == SQL_CONSTANT)
        return node->value;
    if (operation == SQL_UTC)
        return integer(e->wall_ms);
    if (operation < SQL_UTC)
        return read_field(node, e);
    struct sql_value left = evaluate(node->left, e);
    switch (operation) {
    case SQL_OR:
    case SQL_AND:
        return combine(node, &left, e);
    case SQL_NOT:
        return left.type == SQL_BOOLEAN ? boolean(left.number == 0) : unknown;
    case SQL_IS_NULL:
        return boolean(left.type == SQL_UNKNOWN);
    case SQL_LIKE:
        return left.type == SQL_TEXT ? boolean(is_like(left.text, node->value.text, &e->like_steps))
                                     : unknown;
    case SQL_IN:
        return is_among(&left, node->right, e);
    default: {
        struct sql_value right = evaluate(node->right, e);
        return operation < SQL_ADD ? compare(operation, &left, &right)
                                   : calculate(operation, &left, &right);
    }
    }
}
/* NOLINTEND(misc-no-recursion) */

bool sql_is_true(const struct sql_expression *expression, const struct amqp10_sections *sections,
                 uint64_t wall_ms) {
    struct sql_value result =
        evaluate(expression->root, &(struct evaluation){.sections = sections, .wall_ms = wall_ms});
    return is(&result, true);
}
