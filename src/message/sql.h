/* sql.h: the SQL of AMQP 1.0's filter expressions, as far as RabbitMQ has it. */
#pragma once

#include "base/error.h"
#include "codec/amqp10/sections.h"

enum { SQL_MAX_CHARACTERS = 4096, SQL_MAX_TOKENS = 200 };

/* What a field or an expression comes to. A long double holds every integer of 64 bits. */
struct sql_value {
    enum { SQL_UNKNOWN, SQL_BOOLEAN, SQL_INTEGER, SQL_REAL, SQL_TEXT } type;
    long double number;
    struct bytes text;
};

struct sql_value sql_value_of(const struct amqp10_value *value);
bool sql_values_equal(const struct sql_value *a, const struct sql_value *b);

enum sql_operation {
    SQL_CONSTANT,
    SQL_APPLICATION_PROPERTY, /* named by its value */
    SQL_PROPERTY,             /* numbered by it */
    SQL_PRIORITY,
    SQL_UTC,
    SQL_OR,
    SQL_AND,
    SQL_NOT,
    SQL_EQUAL,
    SQL_UNEQUAL,
    SQL_LESS,
    SQL_LESS_OR_EQUAL,
    SQL_GREATER,
    SQL_GREATER_OR_EQUAL,
    SQL_ADD,
    SQL_SUBTRACT,
    SQL_MULTIPLY,
    SQL_DIVIDE,
    SQL_REMAINDER,
    SQL_IS_NULL,
    SQL_LIKE, /* its value is the pattern */
    SQL_IN,   /* `right` is the first candidate, and each names the `next` */
};

/* In a pattern, in place of the wildcards. A pattern holds no other control characters. */
enum { SQL_ANY_CHARACTER = 1, SQL_ANY_TEXT = 2 };

struct sql_node {
    enum sql_operation operation;
    const struct sql_node *left, *right, *next;
    struct sql_value value;
};

struct sql_expression {
    const struct sql_node *root;
    struct sql_node *nodes;
    uint8_t *texts;
};

/* sql_parser.c */

/* PRECONDITION_FAILED, naming the fault. Call sql_free either way. */
bool sql_parse(struct bytes text, struct sql_expression *out, struct error *err);
void sql_free(struct sql_expression *expression);

/* The property of that name, whose words have `separator` between them; or AMQP10_PROPERTY_COUNT.
 */
enum amqp10_property sql_property_named(struct bytes name, char separator);

/* sql.c */

bool sql_is_true(const struct sql_expression *expression, const struct amqp10_sections *sections,
                 uint64_t wall_ms);
