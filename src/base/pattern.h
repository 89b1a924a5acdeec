/* pattern.h: regular expressions that users supply, in PCRE syntax, matched against bytes with a
 * bound on the work. The work is counted and not timed, so every node gets the same answer. A
 * pattern stays on the thread that compiled it. */
#pragma once

#include "base/bytes.h"

#include <stdbool.h>

struct error;
struct pattern;

enum { PATTERN_MAX_BYTES = 64 * 1024 };

/* NULL, with PRECONDITION_FAILED and the reason in `err`, if it does not compile. */
struct pattern *pattern_compile(struct bytes source, struct error *err);

/* For a source that was accepted before, perhaps by another version of PCRE2. If it does not
 * compile here, the pattern matches nothing. */
struct pattern *pattern_load(struct bytes source);
bool pattern_is_usable(const struct pattern *pattern); /* false if it did not compile */

/* Whether it compiles. The functions above are lenient: like the PCRE of Erlang 27, they take the
 * hyphen of [\w-.] for a hyphen, where PCRE2 sees a bad range. */
enum pattern_syntax { PATTERN_LENIENT, PATTERN_STRICT };
bool pattern_check(struct bytes source, enum pattern_syntax syntax, struct error *err);

void pattern_free(struct pattern **pattern);

/* Whether it matches anywhere in `subject`. A match that takes too many steps is no match. */
bool pattern_matches(const struct pattern *pattern, struct bytes subject);

/* The steps that many matches share, so that a slow pattern is not paid for once per name. */
struct pattern_budget {
    uint64_t steps_left;
    uint64_t steps_per_match; /* added before each */
    uint32_t most_per_match;
    bool is_spent; /* a match has given up, and no later one is tried */
};

struct pattern_budget pattern_budget_for_names(void);      /* of any number of objects */
struct pattern_budget pattern_budget_for_permission(void); /* for a name, or a message's keys */
bool pattern_matches_within(const struct pattern *pattern, struct bytes subject,
                            struct pattern_budget *budget);
/* PRECONDITION_FAILED if it is spent. */
bool pattern_budget_check(const struct pattern_budget *budget, struct error *err);
