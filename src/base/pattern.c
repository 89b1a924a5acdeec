#include "base/pattern.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"

#include <pcre2.h>

/* A step is some 25 ns. A permission gets more than a policy, which is matched against every queue
 * at a start. */
enum {
    MATCH_STEPS = 250000,
    PERMISSION_STEPS = 1000000,
    NAMES_STEPS = 10000000,
    STEPS_PER_NAME = 1000,
    HEAP_LIMIT_KIB = 1024,
    /* What else costs about a step: passing over the subject, and saving the captured groups. */
    SCANNED_BYTES_PER_STEP = 16,
    FRAME_BYTES_PER_STEP = 512,
};

struct pattern {
    pcre2_code *code; /* NULL if it matches everything or, if it is unusable, nothing */
    bool is_unusable;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    uint32_t options;
    uint64_t steps_per_item;
};

struct step_count {
    uint64_t steps, most, steps_per_item;
    size_t position;
};

/* PCRE2's own match limit starts afresh at each place in the subject and does not tell what was
 * used, so steps are counted in callouts. Those take room: some 8,000 characters fill a pattern. */
static pcre2_code *compile(struct bytes source, int *problem, size_t *offset) {
    pcre2_code *code =
        pcre2_compile(source.data, source.len, PCRE2_AUTO_CALLOUT, problem, offset, NULL);
    if (code == NULL && *problem == PCRE2_ERROR_PATTERN_TOO_LARGE)
        return pcre2_compile(source.data, source.len, 0, problem, offset, NULL);
    return code;
}

static struct pattern *pattern_new(pcre2_code *code) {
    struct pattern *pattern = memory_alloc(sizeof *pattern);
    *pattern = (struct pattern){.code = code,
                                .match = pcre2_match_data_create(1, NULL),
                                .limits = pcre2_match_context_create(NULL)};
    size_t frame_bytes;
    pcre2_pattern_info(code, PCRE2_INFO_FRAMESIZE, &frame_bytes);
    pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &pattern->options);
    pattern->steps_per_item = 1 + frame_bytes / FRAME_BYTES_PER_STEP;
    pcre2_set_heap_limit(pattern->limits, HEAP_LIMIT_KIB);
    return pattern;
}

/* The length of the first item of `text`, and whether it is a class such as \w or [:alpha:]. */
static size_t item_length(struct bytes text, bool *is_class) {
    static const struct {
        const char *start, *end;
        bool is_class;
    } spans[] = {
        {"\\Q", "\\E", false}, {"\\p{", "}", true}, {"\\P{", "}", true}, {"[:", ":]", true}};
    for (size_t i = 0; i < ARRAY_LEN(spans); i++) {
        if (!bytes_starts_with(text, bytes_of(spans[i].start)))
            continue;
        const uint8_t *end = memmem(text.data, text.len, spans[i].end, strlen(spans[i].end));
        *is_class = spans[i].is_class;
        return end == NULL ? text.len : (size_t)(end - text.data) + strlen(spans[i].end);
    }
    bool is_escape = text.data[0] == '\\' && text.len > 1;
    *is_class = is_escape && text.data[1] != '\0' && strchr("dDhHsSvVwW", text.data[1]) != NULL;
    return is_escape ? 2 : 1;
}

static pcre2_code *compile_with_literal_hyphens(struct bytes source) {
    struct buffer escaped = {0};
    for (bool follows_class = false; source.len > 0;) {
        if (follows_class && source.data[0] == '-')
            write_u8(&escaped, '\\');
        size_t len = item_length(source, &follows_class);
        write_bytes(&escaped, (struct bytes){source.data, len});
        source = bytes_skip(source, len);
    }
    int problem;
    size_t offset;
    pcre2_code *code = compile(buffer_bytes(&escaped), &problem, &offset);
    buffer_free(&escaped);
    return code;
}

static struct pattern *compile_as(struct bytes source, enum pattern_syntax syntax,
                                  struct error *err) {
    if (source.len > PATTERN_MAX_BYTES) {
        error_set(err, REPLY_PRECONDITION_FAILED, "a regular expression may have at most %d bytes",
                  PATTERN_MAX_BYTES);
        return NULL;
    }
    if (source.len == 0 || bytes_is(source, ".*") || bytes_is(source, "^.*"))
        return memory_zalloc(sizeof(struct pattern));

    int problem;
    size_t offset;
    pcre2_code *code = compile(source, &problem, &offset);
    if (code == NULL && problem == PCRE2_ERROR_CLASS_INVALID_RANGE && syntax == PATTERN_LENIENT)
        code = compile_with_literal_hyphens(source);
    if (code == NULL) {
        uint8_t reason[128];
        pcre2_get_error_message(problem, reason, sizeof reason);
        error_set(err, REPLY_PRECONDITION_FAILED,
                  "invalid regular expression: %s at offset %zu of '%.*s'", (const char *)reason,
                  offset, BYTES_ARG(source));
        return NULL;
    }
    return pattern_new(code);
}

struct pattern *pattern_compile(struct bytes source, struct error *err) {
    return compile_as(source, PATTERN_LENIENT, err);
}

struct pattern *pattern_load(struct bytes source) {
    struct error unused;
    struct pattern *pattern = pattern_compile(source, &unused);
    if (pattern == NULL) {
        pattern = memory_zalloc(sizeof *pattern);
        pattern->is_unusable = true;
    }
    return pattern;
}

bool pattern_is_usable(const struct pattern *pattern) {
    return !pattern->is_unusable;
}

bool pattern_check(struct bytes source, enum pattern_syntax syntax, struct error *err) {
    struct pattern *pattern = compile_as(source, syntax, err);
    bool compiles = pattern != NULL;
    pattern_free(&pattern);
    return compiles;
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

static int count_item(pcre2_callout_block *item, void *context) {
    struct step_count *step_count = context;
    size_t scanned = subtract_saturating(item->current_position, step_count->position);
    step_count->position = item->current_position;
    step_count->steps += step_count->steps_per_item + scanned / SCANNED_BYTES_PER_STEP;
    return step_count->steps > step_count->most ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static int search(const struct pattern *pattern, struct bytes subject, uint32_t limit_per_start) {
    const uint8_t *text = subject.len > 0 ? subject.data : (const uint8_t *)"";
    pcre2_set_match_limit(pattern->limits, limit_per_start);
    return pcre2_match(pattern->code, text, subject.len, 0, 0, pattern->match, pattern->limits);
}

/* A pattern too large for callouts pays in advance for the most that it may use, doubling that
 * until it is enough. */
static int search_uncounted(const struct pattern *pattern, struct bytes subject,
                            struct step_count *step_count) {
    uint64_t starts = pattern->options & PCRE2_ANCHORED ? 1 : subject.len + 1;
    int result = PCRE2_ERROR_MATCHLIMIT;
    for (uint32_t limit = 16; result == PCRE2_ERROR_MATCHLIMIT; limit *= 2) {
        step_count->steps = limit * starts * step_count->steps_per_item;
        if (step_count->steps > step_count->most)
            break;
        result = search(pattern, subject, limit);
    }
    return result;
}

bool pattern_matches_within(const struct pattern *pattern, struct bytes subject,
                            struct pattern_budget *budget) {
    if (pattern->code == NULL)
        return !pattern->is_unusable;
    if (budget->is_spent)
        return false;
    budget->steps_left += budget->steps_per_match;
    struct step_count step_count = {.most = min_u64(budget->steps_left, budget->most_per_match),
                                    .steps_per_item = pattern->steps_per_item};
    pcre2_set_callout(pattern->limits, count_item, &step_count);
    int result = pattern->options & PCRE2_AUTO_CALLOUT
                     ? search(pattern, subject, budget->most_per_match)
                     : search_uncounted(pattern, subject, &step_count);
    budget->steps_left = subtract_saturating(budget->steps_left, step_count.steps);
    budget->is_spent = result == PCRE2_ERROR_MATCHLIMIT || result == PCRE2_ERROR_HEAPLIMIT;
    return result >= 0;
}

bool pattern_matches(const struct pattern *pattern, struct bytes subject) {
    struct pattern_budget budget = pattern_budget_for_names();
    return pattern_matches_within(pattern, subject, &budget);
}

struct pattern_budget pattern_budget_for_names(void) {
    return (struct pattern_budget){.steps_left = NAMES_STEPS,
                                   .steps_per_match = STEPS_PER_NAME,
                                   .most_per_match = MATCH_STEPS};
}

struct pattern_budget pattern_budget_for_permission(void) {
    return (struct pattern_budget){.steps_left = PERMISSION_STEPS,
                                   .most_per_match = PERMISSION_STEPS};
}

bool pattern_budget_check(const struct pattern_budget *budget, struct error *err) {
    return !budget->is_spent ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "the regular expression takes too many steps on these names: anchor it with "
                     "^, and avoid a repeat inside a repeat");
}
