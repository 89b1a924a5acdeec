/* sql_parser.c: from the text of an expression to its tree, by recursive descent. Keywords are in
 * capitals, and in other letters are neither keywords nor names. */
#include "base/memory.h"
#include "message/sql.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

struct parser {
    struct bytes rest;
    struct sql_expression *out;
    size_t node_count, tokens;
    uint8_t *texts_end;
    const char *fault; /* the first */
    size_t left_at_fault;
};

/* After a fault no token is found, so every loop ends. */
static void fail(struct parser *p, const char *fault) {
    if (p->fault == NULL) {
        p->fault = fault;
        p->left_at_fault = p->rest.len;
    }
    p->rest.len = 0;
}

static int peek(const struct parser *p, size_t ahead) {
    return ahead < p->rest.len ? p->rest.data[ahead] : 0;
}

static void skip_spaces(struct parser *p) {
    while (isspace(peek(p, 0)))
        p->rest = bytes_skip(p->rest, 1);
}

static void take_token(struct parser *p, size_t len) {
    p->rest = bytes_skip(p->rest, len);
    skip_spaces(p);
    if (++p->tokens > SQL_MAX_TOKENS)
        fail(p, "it has more than 200 tokens");
}

static bool is_in_word(int c) {
    return isalnum(c) || c == '_';
}

static bool accept_token(struct parser *p, const char *token) {
    size_t len = strlen(token);
    if (!bytes_starts_with(p->rest, bytes_of(token)) ||
        (isalpha(token[0]) && is_in_word(peek(p, len))))
        return false;
    take_token(p, len);
    return true;
}

static void expect(struct parser *p, const char *token, const char *fault) {
    if (!accept_token(p, token))
        fail(p, fault);
}

/* A token makes at most two nodes. The last one takes whatever comes after a fault. */
enum { MOST_NODES = 2 * SQL_MAX_TOKENS + 1 };

static struct sql_node *add(struct parser *p, enum sql_operation operation,
                            const struct sql_node *left, const struct sql_node *right) {
    struct sql_node *node = &p->out->nodes[p->node_count];
    p->node_count += p->fault == NULL && p->node_count + 1 < MOST_NODES;
    *node = (struct sql_node){.operation = operation, .left = left, .right = right};
    return node;
}

static struct sql_node *add_value(struct parser *p, enum sql_operation operation,
                                  struct sql_value value) {
    struct sql_node *node = add(p, operation, NULL, NULL);
    node->value = value;
    return node;
}

static struct sql_value text_since(const struct parser *p, const uint8_t *start) {
    return (struct sql_value){.type = SQL_TEXT, .text = {start, (size_t)(p->texts_end - start)}};
}

/* Between its delimiters, a doubled one stands for itself. */
static struct sql_value read_delimited(struct parser *p, int opening, int closing) {
    const uint8_t *start = p->texts_end;
    for (size_t at = 1; at < p->rest.len; at++) {
        int c = peek(p, at);
        bool is_doubled = (c == opening || c == closing) && peek(p, at + 1) == c;
        if (c == closing && !is_doubled) {
            take_token(p, at + 1);
            return text_since(p, start);
        }
        if ((c == opening && !is_doubled) || (opening == '[' && iscntrl(c)))
            break;
        at += is_doubled;
        *p->texts_end++ = (uint8_t)c;
    }
    fail(p, "a string or a name in brackets is not closed");
    return text_since(p, start);
}

static struct sql_value read_string(struct parser *p) {
    int quote = peek(p, 0);
    if (quote != '\'' && quote != '"')
        fail(p, "a string was expected");
    return read_delimited(p, quote, quote);
}

static size_t skip_digits(const struct parser *p, size_t at) {
    while (isdigit(peek(p, at)))
        at++;
    return at;
}

static struct sql_value read_number(struct parser *p) {
    const uint8_t *start = p->texts_end;
    size_t len = 2;
    if (peek(p, 0) == '0' && peek(p, 1) == 'x') {
        for (; isxdigit(peek(p, len)) && isxdigit(peek(p, len + 1)); len += 2) {
            char pair[] = {(char)peek(p, len), (char)peek(p, len + 1), 0};
            *p->texts_end++ = (uint8_t)strtoul(pair, NULL, 16);
        }
        take_token(p, len == 2 ? 1 : len);
        return text_since(p, start);
    }
    size_t whole = len = skip_digits(p, 0);
    if (peek(p, len) == '.' && isdigit(peek(p, len + 1)))
        len = skip_digits(p, len + 1);
    size_t exponent = len + 1 + (peek(p, len + 1) == '+' || peek(p, len + 1) == '-');
    if (len > whole && peek(p, len) == 'E' && isdigit(peek(p, exponent)))
        len = skip_digits(p, exponent);
    struct bytes digits = bytes_copy((struct bytes){p->rest.data, len});
    const char *text = (const char *)digits.data;
    struct sql_value value = {.type = len > whole ? SQL_REAL : SQL_INTEGER,
                              .number = len > whole ? strtod(text, NULL) : strtold(text, NULL)};
    bytes_free(&digits);
    if (!isfinite(value.number))
        fail(p, "a number is too large");
    else
        take_token(p, len);
    return value;
}

enum amqp10_property sql_property_named(struct bytes name, char separator) {
    static const char *const names[AMQP10_PROPERTY_COUNT] = {
        "message id",       "user id",          "to",
        "subject",          "reply to",         "correlation id",
        "content type",     "content encoding", "absolute expiry time",
        "creation time",    "group id",         "group sequence",
        "reply to group id"};
    for (enum amqp10_property property = 0; property < AMQP10_PROPERTY_COUNT; property++) {
        const char *known = names[property];
        size_t i = 0;
        while (i < name.len && known[i] != '\0' &&
               name.data[i] == (known[i] == ' ' ? separator : known[i]))
            i++;
        if (i == name.len && known[i] == '\0')
            return property;
    }
    return AMQP10_PROPERTY_COUNT;
}

static bool is_reserved(struct bytes word) {
    static const char *const words[] = {
        "and",    "or",  "not", "like",  "in",    "is",   "null",  "escape",    "true", "false",
        "exists", "nan", "inf", "lower", "upper", "left", "right", "substring", "utc",  "date"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (word.len == strlen(words[i]) &&
            strncasecmp((const char *)word.data, words[i], word.len) == 0)
            return true;
    return false;
}

static struct bytes word_at(const struct parser *p, size_t at) {
    size_t end = at;
    while (isalpha(peek(p, at)) && is_in_word(peek(p, end)))
        end++;
    return (struct bytes){bytes_skip(p->rest, at).data, end - at};
}

static struct sql_node *read_name(struct parser *p) {
    struct bytes name = word_at(p, 0), section = {0};
    if (peek(p, name.len) == '.') {
        section = name;
        name = word_at(p, section.len + 1);
    }
    enum amqp10_property property = sql_property_named(name, '_');
    struct sql_node *node = add_value(p, SQL_CONSTANT, (struct sql_value){.number = property});
    if (section.len == 0 ? !is_reserved(name)
                         : bytes_is(section, "application_properties") || bytes_is(section, "a")) {
        node->operation = SQL_APPLICATION_PROPERTY;
        node->value.text = (struct bytes){p->texts_end, name.len};
        p->texts_end = bytes_put(p->texts_end, name);
    } else if (bytes_is(section, "properties") || bytes_is(section, "p")) {
        node->operation = property < AMQP10_PROPERTY_COUNT ? SQL_PROPERTY : SQL_CONSTANT;
    } else if ((bytes_is(section, "header") || bytes_is(section, "h")) &&
               bytes_is(name, "priority")) {
        node->operation = SQL_PRIORITY;
    }
    if (node->operation == SQL_CONSTANT || name.len == 0)
        fail(p, "a name is reserved, or is not that of a field");
    else
        take_token(p, section.len + (section.len > 0) + name.len);
    return node;
}

/* NOLINTBEGIN(misc-no-recursion): each level takes a token */
static struct sql_node *read_disjunction(struct parser *p);

static struct sql_node *read_primary(struct parser *p) {
    int c = peek(p, 0);
    if (accept_token(p, "(")) {
        struct sql_node *inner = read_disjunction(p);
        expect(p, ")", "a ) was expected");
        return inner;
    }
    bool is_true = accept_token(p, "TRUE");
    if (is_true || accept_token(p, "FALSE"))
        return add_value(p, SQL_CONSTANT, (struct sql_value){SQL_BOOLEAN, is_true, {0}});
    if (accept_token(p, "UTC")) {
        expect(p, "(", "UTC() was expected");
        expect(p, ")", "UTC() was expected");
        return add(p, SQL_UTC, NULL, NULL);
    }
    if (c == '[')
        return add_value(p, SQL_APPLICATION_PROPERTY, read_delimited(p, '[', ']'));
    if (c == '\'' || c == '"')
        return add_value(p, SQL_CONSTANT, read_string(p));
    if (isdigit(c))
        return add_value(p, SQL_CONSTANT, read_number(p));
    if (isalpha(c))
        return read_name(p);
    fail(p, "a value was expected");
    return add(p, SQL_CONSTANT, NULL, NULL);
}

static struct sql_node *read_signed(struct parser *p) {
    bool is_negative = accept_token(p, "-");
    if (!is_negative && !accept_token(p, "+"))
        return read_primary(p);
    const struct sql_node *zero =
        add_value(p, SQL_CONSTANT, (struct sql_value){.type = SQL_INTEGER});
    return add(p, is_negative ? SQL_SUBTRACT : SQL_ADD, zero, read_primary(p));
}

struct operator_token {
    const char *token;
    enum sql_operation operation;
};

static const struct operator_token *accept_operator(struct parser *p,
                                                    const struct operator_token *operators) {
    while (operators->token != NULL && !accept_token(p, operators->token))
        operators++;
    return operators->token != NULL ? operators : NULL;
}

static struct sql_node *read_chain(struct parser *p, const struct operator_token *operators,
                                   struct sql_node *(*read_operand)(struct parser *p)) {
    struct sql_node *left = read_operand(p);
    for (const struct operator_token *found; (found = accept_operator(p, operators)) != NULL;)
        left = add(p, found->operation, left, read_operand(p));
    return left;
}

static struct sql_node *read_product(struct parser *p) {
    static const struct operator_token operators[] = {
        {"*", SQL_MULTIPLY}, {"/", SQL_DIVIDE}, {"%", SQL_REMAINDER}, {0}};
    return read_chain(p, operators, read_signed);
}

static struct sql_node *read_sum(struct parser *p) {
    static const struct operator_token operators[] = {{"+", SQL_ADD}, {"-", SQL_SUBTRACT}, {0}};
    return read_chain(p, operators, read_product);
}

static size_t count_characters(struct bytes text) {
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

static struct sql_node *read_like(struct parser *p, const struct sql_node *subject) {
    uint8_t *start = p->texts_end, *end = start; /* the pattern is rewritten where it lies */
    struct bytes rest = read_string(p).text, escape = {0};
    if (accept_token(p, "ESCAPE") && count_characters(escape = read_string(p).text) != 1)
        fail(p, "ESCAPE takes one character");
    for (; rest.len > 0; rest = bytes_skip(rest, 1)) {
        bool is_escaped = escape.len > 0 && bytes_starts_with(rest, escape);
        rest = bytes_skip(rest, is_escaped ? escape.len : 0);
        if (rest.len == 0 || iscntrl(rest.data[0])) {
            fail(p, "a pattern ends with its escape, or holds a control character");
            break;
        }
        uint8_t c = rest.data[0];
        *end++ = is_escaped ? c : c == '_' ? SQL_ANY_CHARACTER : c == '%' ? SQL_ANY_TEXT : c;
    }
    struct sql_node *node = add(p, SQL_LIKE, subject, NULL);
    node->value.text = (struct bytes){start, (size_t)(end - start)};
    return node;
}

static struct sql_node *read_in(struct parser *p, const struct sql_node *subject) {
    expect(p, "(", "a ( was expected");
    struct sql_node *first = read_sum(p);
    for (struct sql_node *last = first, *next; accept_token(p, ","); last = next)
        last->next = next = read_sum(p);
    expect(p, ")", "a ) was expected");
    return add(p, SQL_IN, subject, first);
}

static struct sql_node *read_comparison(struct parser *p) {
    static const struct operator_token operators[] = {{"=", SQL_EQUAL},
                                                      {"<>", SQL_UNEQUAL},
                                                      {"!=", SQL_UNEQUAL},
                                                      {"<=", SQL_LESS_OR_EQUAL},
                                                      {">=", SQL_GREATER_OR_EQUAL},
                                                      {"<", SQL_LESS},
                                                      {">", SQL_GREATER},
                                                      {0}};
    struct sql_node *node = read_sum(p);
    const struct operator_token *found = accept_operator(p, operators);
    if (found != NULL)
        return add(p, found->operation, node, read_sum(p));
    bool asks_for_null = accept_token(p, "IS");
    bool is_negated = accept_token(p, "NOT");
    if (asks_for_null) {
        expect(p, "NULL", "NULL was expected");
        node = add(p, SQL_IS_NULL, node, NULL);
    } else if (accept_token(p, "LIKE")) {
        node = read_like(p, node);
    } else if (accept_token(p, "IN")) {
        node = read_in(p, node);
    } else if (is_negated) {
        fail(p, "LIKE or IN was expected");
    }
    return is_negated ? add(p, SQL_NOT, node, NULL) : node;
}

static struct sql_node *read_negation(struct parser *p) {
    return accept_token(p, "NOT") ? add(p, SQL_NOT, read_negation(p), NULL) : read_comparison(p);
}

static struct sql_node *read_conjunction(struct parser *p) {
    return read_chain(p, (const struct operator_token[]){{"AND", SQL_AND}, {0}}, read_negation);
}

static struct sql_node *read_disjunction(struct parser *p) {
    return read_chain(p, (const struct operator_token[]){{"OR", SQL_OR}, {0}}, read_conjunction);
}
/* NOLINTEND(misc-no-recursion) */

bool sql_parse(struct bytes text, struct sql_expression *out, struct error *err) {
    *out = (struct sql_expression){0};
    if (!bytes_is_utf8(text) || count_characters(text) > SQL_MAX_CHARACTERS)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "an SQL filter is UTF-8, of at most %d characters", SQL_MAX_CHARACTERS);
    size_t most_nodes = 2 * text.len + 1 < MOST_NODES ? 2 * text.len + 1 : MOST_NODES;
    out->nodes = memory_alloc(most_nodes * sizeof *out->nodes);
    out->texts = memory_alloc(text.len + 1);
    struct parser p = {.rest = text, .out = out, .texts_end = out->texts};
    skip_spaces(&p);
    out->root = read_disjunction(&p);
    if (p.rest.len > 0)
        fail(&p, "an operator was expected");
    return p.fault == NULL ||
           error_set(err, REPLY_PRECONDITION_FAILED, "invalid SQL filter at byte %zu: %s",
                     text.len - p.left_at_fault, p.fault);
}

void sql_free(struct sql_expression *expression) {
    free(expression->nodes);
    free(expression->texts);
    *expression = (struct sql_expression){0};
}
