/* term.h: Erlang terms as people write them in RabbitMQ's files: tuples, lists, atoms, strings and
 * numbers, with comments after '%'. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

enum { TERM_MAX_DEPTH = 32 };

struct term {
    enum term_kind { TERM_ATOM, TERM_STRING, TERM_NUMBER, TERM_TUPLE, TERM_LIST } kind;
    char *text; /* of an atom, a string, a <<"binary">> or a number */
    struct term *items;
    size_t count;
    struct bytes source; /* where it stands in what was parsed */
};

/* One term, with or without a final full stop. An error gives a line, and quotes nothing. */
bool term_parse(struct bytes source, struct term *out, struct error *err);
void term_free(struct term *term); /* leaves it zeroed */

bool term_is_blank(struct bytes source); /* nothing but white space and comments */

static inline bool term_is_atom(const struct term *term, const char *name) {
    return term->kind == TERM_ATOM && term->text != NULL && strcmp(term->text, name) == 0;
}

/* Whether it is {atom, anything}, like an item of a property list. */
static inline bool term_is_pair(const struct term *term) {
    return term->kind == TERM_TUPLE && term->count == 2 && term->items[0].kind == TERM_ATOM;
}
