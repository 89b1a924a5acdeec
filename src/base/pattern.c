#include "base/pattern.h"

#include "base/error.h"
#include "base/memory.h"

#include <pcre2.h>

/* Ample for names of 255 bytes, and a millisecond or two for a pattern that backtracks. */
enum { MATCH_LIMIT = 100000, HEAP_LIMIT_KIB = 1024 };

struct pattern {
    pcre2_code *code; /* NULL if it matches everything */
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

struct pattern *pattern_compile(struct bytes source, struct error *err) {
    if (source.len > PATTERN_MAX_BYTES) {
        error_set(err, REPLY_PRECONDITION_FAILED, "a regular expression may have at most %d bytes",
                  PATTERN_MAX_BYTES);
        return NULL;
    }
    if (source.len == 0 || bytes_is(source, ".*") || bytes_is(source, "^.*"))
        return memory_zalloc(sizeof(struct pattern));

    int problem;
    size_t offset;
    pcre2_code *code = pcre2_compile(source.data, source.len, 0, &problem, &offset, NULL);
    if (code == NULL) {
        uint8_t reason[128];
        pcre2_get_error_message(problem, reason, sizeof reason);
        error_set(err, REPLY_PRECONDITION_FAILED,
                  "invalid regular expression: %s at offset %zu of '%.*s'", (const char *)reason,
                  offset, BYTES_ARG(source));
        return NULL;
    }
    struct pattern *pattern = memory_alloc(sizeof *pattern);
    *pattern =
        (struct pattern){code, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL)};
    pcre2_set_match_limit(pattern->limits, MATCH_LIMIT);
    pcre2_set_heap_limit(pattern->limits, HEAP_LIMIT_KIB);
    return pattern;
}

void pattern_free(struct pattern **pattern) {
    if (*pattern == NULL)
        return;
    pcre2_code_free((*pattern)->code);
    pcre2_match_data_free((*pattern)->match);
    pcre2_match_context_free((*pattern)->limits);
    free(*pattern);
    *pattern = NULL;
}

bool pattern_matches(const struct pattern *pattern, struct bytes subject) {
    if (pattern->code == NULL)
        return true;
    const uint8_t *text = subject.len > 0 ? subject.data : (const uint8_t *)"";
    return pcre2_match(pattern->code, text, subject.len, 0, 0, pattern->match, pattern->limits) >=
           0;
}
