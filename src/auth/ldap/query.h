/* query.h: RabbitMQ's queries of a directory, which are Erlang terms, and their patterns. */
#pragma once

#include "base/buffer.h"
#include "base/term.h"
#include "os/ldap_link.h"

struct variable {
    const char *name; /* NULL ends the list */
    struct bytes value;
};

/* A variable's value stays text wherever it goes. */
enum fill_mode { FILL_PLAIN, FILL_DN, FILL_REGEX };

/* Replaces each ${name} that is a variable. The caller frees the result. */
char *pattern_fill(const char *pattern, const struct variable *variables, enum fill_mode mode);

bool query_check(const struct term *query, struct error *err);
bool tag_queries_check(const struct term *list, struct error *err); /* of {tag, query} */

bool query_is_constant(const struct term *query, bool *value);

struct evaluation {
    const struct variable *variables;
    const char *user_dn, *group_base;
    /* False if the directory could not tell. An entry that is missing gives no results. */
    bool (*search)(void *context, const struct ldap_search *search, struct buffer *out);
    void *context;
    bool has_failed; /* so the result means nothing */
    struct error *err;
};

/* For a query that has passed query_check. It may run on any thread. */
bool query_holds(const struct term *query, struct evaluation *evaluation);
