/* pattern.h: regular expressions that users supply, in PCRE syntax, matched against bytes with a
 * bound on the work. A pattern stays on the thread that compiled it. */
#pragma once

#include "base/bytes.h"

#include <stdbool.h>

struct error;
struct pattern;

enum { PATTERN_MAX_BYTES = 64 * 1024 };

/* NULL, with PRECONDITION_FAILED and the reason in `err`, if it does not compile. */
struct pattern *pattern_compile(struct bytes source, struct error *err);
void pattern_free(struct pattern **pattern);

/* Whether it matches anywhere in `subject`. A match that runs out of its budget is no match. */
bool pattern_matches(const struct pattern *pattern, struct bytes subject);
