#include "base/term.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <ctype.h>

struct parser {
    struct bytes rest;
    const char *expected; /* after a failure */
};

static bool fail(struct parser *p, const char *expected) {
    p->expected = expected;
    return false;
}

static void skip_blanks(struct bytes *text) {
    if (bytes_starts_with(*text, BYTES("\xef\xbb\xbf"))) /* a byte-order mark */
        *text = bytes_skip(*text, 3);
    for (bool in_comment = false; text->len > 0; *text = bytes_skip(*text, 1)) {
        uint8_t c = text->data[0];
        in_comment = c == '%' || (in_comment && c != '\n' && c != '\r');
        if (!in_comment && !isspace(c))
            return;
    }
}

static bool take(struct parser *p, const char *token) {
    skip_blanks(&p->rest);
    if (!bytes_starts_with(p->rest, bytes_of(token)))
        return false;
    p->rest = bytes_skip(p->rest, strlen(token));
    return true;
}

static uint8_t escaped(uint8_t c) {
    static const char letters[] = "bdefnrstv", meanings[] = "\b\x7f\x1b\f\n\r \t\v";
    const char *letter = strchr(letters, c);
    return letter != NULL ? (uint8_t)meanings[letter - letters] : c;
}

/* The opening quote has been taken. */
static bool take_quoted(struct parser *p, uint8_t quote, struct buffer *out) {
    for (size_t i = 0; i < p->rest.len && p->rest.data[i] != '\0'; i++) {
        uint8_t c = p->rest.data[i];
        if (c == quote) {
            p->rest = bytes_skip(p->rest, i + 1);
            return true;
        }
        if (c == '\\' && i + 1 < p->rest.len) {
            c = p->rest.data[++i];
            if (isdigit(c) || c == 'x' || c == '^' || c == '\0')
                return fail(p, "a character in place of its code");
            c = escaped(c);
        }
        write_u8(out, c);
    }
    return fail(p, "a closing quote");
}

static bool take_word(struct parser *p, struct term *term, struct buffer *out) {
    const uint8_t *at = p->rest.data;
    if (p->rest.len == 0 || !(islower(at[0]) || isdigit(at[0])))
        return fail(p, "a tuple, a list, an atom, a string or a number");
    term->kind = isdigit(at[0]) ? TERM_NUMBER : TERM_ATOM;
    size_t len = 0;
    while (len < p->rest.len && (isalnum(at[len]) || at[len] == '_' || at[len] == '@'))
        len++;
    write_bytes(out, (struct bytes){at, len});
    p->rest = bytes_skip(p->rest, len);
    return true;
}

static bool take_text(struct parser *p, struct term *term, struct buffer *out) {
    if (take(p, "'"))
        return take_quoted(p, '\'', out);
    bool is_binary = take(p, "<<");
    if (!take(p, "\""))
        return is_binary ? fail(p, "a string") : take_word(p, term, out);
    term->kind = TERM_STRING;
    for (struct parser ahead;; *p = ahead) { /* strings that follow each other are one */
        if (!take_quoted(p, '"', out))
            return false;
        ahead = *p;
        if (!take(&ahead, "\""))
            return !is_binary || take(p, ">>") || fail(p, "'>>'");
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than TERM_MAX_DEPTH */
static bool take_term(struct parser *p, struct term *term, unsigned depth) {
    skip_blanks(&p->rest);
    *term = (struct term){.source = p->rest};
    const char *closer = take(p, "{") ? "}" : take(p, "[") ? "]" : NULL;
    bool ok = depth <= TERM_MAX_DEPTH || fail(p, "less nesting");
    if (ok && closer == NULL) {
        struct buffer text = {0};
        ok = take_text(p, term, &text);
        term->text = memory_printf("%.*s", BYTES_ARG(buffer_bytes(&text)));
        buffer_free(&text);
    } else if (ok) {
        term->kind = *closer == '}' ? TERM_TUPLE : TERM_LIST;
        for (size_t capacity = 0; ok && !take(p, closer);) {
            if (term->count > 0 && !take(p, ","))
                return fail(p, *closer == '}' ? "',' or '}'" : "',' or ']'");
            term->items = array_reserve(term->items, &capacity, term->count + 1, sizeof *term);
            ok = take_term(p, &term->items[term->count++], depth + 1);
        }
    }
    term->source.len -= p->rest.len;
    return ok;
}

bool term_parse(struct bytes source, struct term *out, struct error *err) {
    struct parser p = {.rest = source};
    if (take_term(&p, out, 1)) {
        take(&p, ".");
        if (term_is_blank(p.rest))
            return true;
        p.expected = "the end";
    }
    term_free(out);
    unsigned line = 1;
    for (size_t i = 0; i < source.len - p.rest.len; i++)
        line += source.data[i] == '\n';
    return error_set(err, REPLY_PLAIN, "expected %s in line %u", p.expected, line);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than TERM_MAX_DEPTH */
void term_free(struct term *term) {
    for (size_t i = 0; i < term->count; i++)
        term_free(&term->items[i]);
    free(term->items);
    free(term->text);
    *term = (struct term){0};
}

bool term_is_blank(struct bytes source) {
    skip_blanks(&source);
    return source.len == 0;
}
