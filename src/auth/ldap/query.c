#include "auth/ldap/query.h"

#include "base/memory.h"
#include "base/pattern.h"

#include <ctype.h>
#include <strings.h>

enum { MOST_GROUPS = 2000 }; /* that one search for a nested group passes through */

/* Patterns */

static const struct variable *variable_named(const struct variable *variables, struct bytes name) {
    for (; variables->name != NULL; variables++)
        if (bytes_is(name, variables->name))
            return variables;
    return NULL;
}

/* RFC 4514, section 2.4. */
static bool is_special_in_dn(struct bytes value, size_t at) {
    uint8_t c = value.data[at];
    return strchr("\"+,;<=>\\", c) != NULL || (c == '#' && at == 0) ||
           (c == ' ' && (at == 0 || at == value.len - 1));
}

static void put_value(struct buffer *out, struct bytes value, enum fill_mode mode) {
    for (size_t i = 0; i < value.len; i++) {
        uint8_t c = value.data[i];
        if (c == '\0') /* which would end the text */
            buffer_printf(out, mode == FILL_REGEX ? "\\x00" : "\\00");
        else if (mode == FILL_DN ? is_special_in_dn(value, i) : mode == FILL_REGEX && ispunct(c))
            buffer_printf(out, "\\%c", c);
        else
            write_u8(out, c);
    }
}

char *pattern_fill(const char *pattern, const struct variable *variables, enum fill_mode mode) {
    struct buffer out = {0};
    for (const char *at = pattern; *at != '\0';) {
        const char *end = at[0] == '$' && at[1] == '{' ? strchr(at, '}') : NULL;
        const struct variable *variable =
            end == NULL ? NULL
                        : variable_named(variables,
                                         (struct bytes){(uint8_t *)at + 2, (size_t)(end - at) - 2});
        if (variable == NULL) {
            write_u8(&out, (uint8_t)*at++);
            continue;
        }
        bool is_dn = strcmp(variable->name, "user_dn") == 0 ||
                     (strcmp(variable->name, "username") == 0 && at == pattern && end[1] == '\0');
        put_value(&out, variable->value, mode == FILL_DN && is_dn ? FILL_PLAIN : mode);
        at = end + 1;
    }
    char *text = memory_printf("%.*s", BYTES_ARG(buffer_bytes(&out)));
    buffer_free(&out);
    return text;
}

/* Evaluation. A list of texts is a buffer in which a NUL ends each. */

#define each_text(text, buffer)                                                                    \
    for (size_t text##_at = 0;                                                                     \
         text##_at < (buffer)->len && ((text) = (const char *)(buffer)->data + text##_at) != NULL; \
         text##_at += strlen((const char *)(buffer)->data + text##_at) + 1)

static void add_text(struct buffer *list, const char *text) {
    write_bytes(list, (struct bytes){(const uint8_t *)text, strlen(text) + 1});
}

static void search(struct evaluation *e, struct ldap_search what, struct buffer *out) {
    e->has_failed = e->has_failed || !e->search(e->context, &what, out);
}

static void search_entry(struct evaluation *e, const struct term *dn, struct ldap_search what,
                         struct buffer *out) {
    char *base = pattern_fill(dn->text, e->variables, FILL_DN);
    what.base = base;
    search(e, what, out);
    free(base);
}

static bool finds_entry(struct evaluation *e, const struct term *dn, struct ldap_search what) {
    struct buffer found = {0};
    search_entry(e, dn, what, &found);
    bool exists = found.len > 0;
    buffer_free(&found);
    return exists;
}

static bool constant(const struct term *q, struct evaluation *e) {
    (void)e;
    return term_is_atom(&q->items[1], "true");
}

static bool exists(const struct term *q, struct evaluation *e) {
    return finds_entry(e, &q->items[1], (struct ldap_search){0});
}

static const char *member_attribute(const struct term *q) {
    return q->count > 2 ? q->items[2].text : "member";
}

static bool in_group(const struct term *q, struct evaluation *e) {
    return finds_entry(
        e, &q->items[1],
        (struct ldap_search){.attribute = member_attribute(q), .value = bytes_of(e->user_dn)});
}

static bool has_dn(const struct buffer *list, const char *dn) {
    const char *known;
    each_text(known, list) {
        if (strcasecmp(known, dn) == 0)
            return true;
    }
    return false;
}

/* Breadth first, and each group once, so that a circle ends. */
static bool in_group_nested(const struct term *q, struct evaluation *e) {
    struct ldap_search what = {
        e->group_base,
        q->count < 4 || term_is_atom(&q->items[3], "subtree") ? REACH_SUBTREE : REACH_ONE_LEVEL,
        .attribute = member_attribute(q)};
    char *wanted = pattern_fill(q->items[1].text, e->variables, FILL_DN);
    struct buffer seen = {0}, groups = {0};
    add_text(&seen, e->user_dn);
    bool is_found = false;
    size_t count = 0;
    const char *member, *group;
    each_text(member, &seen) {
        what.value = bytes_of(member);
        groups.len = 0;
        search(e, what, &groups);
        is_found = has_dn(&groups, wanted);
        if (is_found || e->has_failed)
            break;
        each_text(group, &groups) {
            if (count <= MOST_GROUPS && !has_dn(&seen, group)) {
                add_text(&seen, group);
                count++;
            }
        }
        if (count > MOST_GROUPS)
            e->has_failed =
                !error_set(e->err, REPLY_PLAIN, "the user is in over %d groups", MOST_GROUPS);
    }
    buffer_free(&seen);
    buffer_free(&groups);
    free(wanted);
    return is_found;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than TERM_MAX_DEPTH */

static bool choose(const struct term *q, struct evaluation *e) {
    for (size_t i = 0; i < q->items[1].count; i++) {
        const struct term *branch = q->items[1].items[i].items;
        const struct variable *variable = variable_named(e->variables, bytes_of(branch[0].text));
        if (variable != NULL && bytes_is(variable->value, branch[1].text))
            return query_holds(&branch[2], e);
    }
    return false;
}

static bool negation(const struct term *q, struct evaluation *e) {
    return !query_holds(&q->items[1], e);
}

static bool some_is(bool wanted, const struct term *list, struct evaluation *e) {
    for (size_t i = 0; i < list->count; i++)
        if (query_holds(&list->items[i], e) == wanted)
            return true;
    return false;
}

static bool conjunction(const struct term *q, struct evaluation *e) {
    return !some_is(false, &q->items[1], e);
}

static bool disjunction(const struct term *q, struct evaluation *e) {
    return some_is(true, &q->items[1], e);
}

/* Of "pattern", {string, "pattern"} or {attribute, "DN", "name"}. */
static void put_values(const struct term *q, struct evaluation *e, enum fill_mode mode,
                       struct buffer *out) {
    if (q->count == 3) {
        search_entry(e, &q->items[1], (struct ldap_search){.wanted = q->items[2].text}, out);
        return;
    }
    char *text =
        pattern_fill(q->kind == TERM_STRING ? q->text : q->items[1].text, e->variables, mode);
    add_text(out, text);
    free(text);
}

static bool is_matched(const char *text, const char *regex, struct evaluation *e) {
    struct pattern *pattern = pattern_compile(bytes_of(regex), e->err);
    struct pattern_budget budget = pattern_budget_for_permission();
    bool matches = pattern != NULL && pattern_matches_within(pattern, bytes_of(text), &budget);
    /* Under a 'not', taking these for a mismatch would let the user in. */
    e->has_failed |= pattern == NULL || !pattern_budget_check(&budget, e->err);
    pattern_free(&pattern);
    return matches;
}

static bool compare(const struct term *q, struct evaluation *e) {
    bool is_match = term_is_atom(&q->items[0], "match"), holds = false;
    struct buffer lefts = {0}, rights = {0};
    put_values(&q->items[1], e, FILL_PLAIN, &lefts);
    put_values(&q->items[2], e, is_match ? FILL_REGEX : FILL_PLAIN, &rights);
    const char *left, *right;
    each_text(left, &lefts) {
        each_text(right, &rights) {
            holds = holds || (is_match ? is_matched(left, right, e) : strcmp(left, right) == 0);
        }
    }
    buffer_free(&lefts);
    buffer_free(&rights);
    return holds;
}

/* In `arguments`: b a boolean, s a string, n an attribute's name, r a scope, v values, q a query,
 * l a list of queries, and c a list of cases. */
static const struct form {
    const char *name, *arguments;
    size_t least;
    bool (*holds)(const struct term *query, struct evaluation *evaluation);
} forms[] = {
    {"constant", "b", 1, constant},  {"exists", "s", 1, exists},
    {"in_group", "sn", 1, in_group}, {"in_group_nested", "snr", 1, in_group_nested},
    {"for", "c", 1, choose},         {"not", "q", 1, negation},
    {"and", "l", 1, conjunction},    {"or", "l", 1, disjunction},
    {"equals", "vv", 2, compare},    {"match", "vv", 2, compare},
};

static const struct form *form_of(const struct term *query) {
    for (size_t i = 0; query->kind == TERM_TUPLE && query->count > 0 && i < ARRAY_LEN(forms); i++)
        if (term_is_atom(&query->items[0], forms[i].name))
            return &forms[i];
    return NULL;
}

bool query_holds(const struct term *query, struct evaluation *evaluation) {
    return !evaluation->has_failed && form_of(query)->holds(query, evaluation);
}

/* Checking */

static bool expect(bool is_so, const char *what, const struct term *term, struct error *err) {
    return is_so || error_set(err, REPLY_PLAIN, "expected %s in place of %.*s", what,
                              BYTES_ARG(term->source));
}

static bool is_attribute_name(const struct term *t) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-.;:_";
    return t->kind == TERM_STRING && *t->text != '\0' && t->text[strspn(t->text, allowed)] == '\0';
}

static bool is_values(const struct term *t) {
    if (t->kind != TERM_TUPLE || t->count < 2 || t->items[1].kind != TERM_STRING)
        return t->kind == TERM_STRING;
    return t->count == 2 ? term_is_atom(&t->items[0], "string")
                         : t->count == 3 && term_is_atom(&t->items[0], "attribute") &&
                               is_attribute_name(&t->items[2]);
}

static bool is_scope(const struct term *t) {
    static const char *const names[] = {"subtree", "singlelevel", "single_level", "onelevel",
                                        "one_level"};
    bool is_known = false;
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        is_known |= term_is_atom(t, names[i]);
    return is_known;
}

static bool case_check(const struct term *t, struct error *err) {
    return expect(t->kind == TERM_TUPLE && t->count == 3 && t->items[0].kind == TERM_ATOM &&
                      t->items[1].text != NULL,
                  "{variable, value, query}", t, err) &&
           query_check(&t->items[2], err);
}

static bool each_passes(const struct term *list, bool (*check)(const struct term *, struct error *),
                        struct error *err) {
    bool ok = expect(list->kind == TERM_LIST, "a list", list, err);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = check(&list->items[i], err);
    return ok;
}

static bool argument_check(char kind, const struct term *t, struct error *err) {
    switch (kind) {
    case 'b':
        return expect(term_is_atom(t, "true") || term_is_atom(t, "false"), "true or false", t, err);
    case 's':
        return expect(t->kind == TERM_STRING, "a string", t, err);
    case 'n':
        return expect(is_attribute_name(t), "an attribute's name", t, err);
    case 'r':
        return expect(is_scope(t), "subtree or onelevel", t, err);
    case 'v':
        return expect(is_values(t), "a string, {string, ...} or {attribute, ...}", t, err);
    case 'q':
        return query_check(t, err);
    default:
        return each_passes(t, kind == 'c' ? case_check : query_check, err);
    }
}

bool query_check(const struct term *query, struct error *err) {
    const struct form *form = form_of(query);
    if (form == NULL || query->count <= form->least || query->count > strlen(form->arguments) + 1)
        return expect(false, "a query such as {in_group, \"...\"}", query, err);
    bool ok = true;
    for (size_t i = 1; ok && i < query->count; i++)
        ok = argument_check(form->arguments[i - 1], &query->items[i], err);
    return ok;
}

/* NOLINTEND(misc-no-recursion) */

static bool tag_query_check(const struct term *t, struct error *err) {
    return expect(term_is_pair(t), "{tag, query}", t, err) && query_check(&t->items[1], err);
}

bool tag_queries_check(const struct term *list, struct error *err) {
    return each_passes(list, tag_query_check, err);
}

bool query_is_constant(const struct term *query, bool *value) {
    if (form_of(query)->holds != constant)
        return false;
    *value = constant(query, NULL);
    return true;
}
