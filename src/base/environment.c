#include "base/environment.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define PREFIX "RABBITMQ_"
#define BLANKS " \t\r\n"

enum { LINE_MAX_BYTES = 8192, LINES_MAX = 4096 };

const char *environment_get(const char *name) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

char *environment_config_path(const char *file) {
    static const char bitnami[] = "/bitnami/rabbitmq/conf";
    const char *root = environment_get("SYS_PREFIX");
    if (root == NULL && access(bitnami, F_OK) == 0)
        return memory_printf("%s/%s", bitnami, file);
    return memory_printf("%s/etc/rabbitmq/%s", root != NULL ? root : "", file);
}

static size_t name_length(const char *text) {
    size_t len = 0;
    while (isalnum((unsigned char)text[len]) || text[len] == '_')
        len++;
    return len;
}

/* `text` follows a '$'. Returns what follows the NAME or {NAME}, or NULL if it is neither. */
static const char *expand_variable(const char *text, struct buffer *out) {
    size_t braces = text[0] == '{';
    size_t len = name_length(text + braces);
    if (len == 0 || (braces > 0 && text[1 + len] != '}'))
        return NULL;
    char *name = memory_printf("%.*s", (int)len, text + braces);
    const char *value = getenv(name);
    free(name);
    write_bytes(out, bytes_of(value != NULL ? value : ""));
    return text + len + 2 * braces;
}

/* Reads one word as a shell does. False if the line would make a shell do anything more. */
static bool read_word(const char *text, struct buffer *out) {
    char quote = '\0';
    while (text != NULL && *text != '\0' && (quote != '\0' || strchr(BLANKS, *text) == NULL)) {
        char c = *text++;
        bool is_literal = quote == '\'';
        if (c == quote)
            quote = '\0';
        else if (quote == '\0' && (c == '"' || c == '\''))
            quote = c;
        else if (!is_literal && c == '$')
            text = expand_variable(text, out);
        else if (!is_literal && c == '\\' && *text != '\0' && (!quote || strchr("$`\"\\", *text)))
            write_u8(out, (uint8_t)*text++);
        else if (!is_literal && strchr(quote != '\0' ? "`" : "`;&|<>()", c) != NULL)
            return false;
        else
            write_u8(out, (uint8_t)c);
    }
    if (text == NULL || quote != '\0' || out->len > LINE_MAX_BYTES)
        return false;
    text += strspn(text, BLANKS);
    return *text == '\0' || *text == '#';
}

static bool assign(const char *line) {
    line += strspn(line, BLANKS);
    if (*line == '\0' || *line == '#')
        return true;
    if (bytes_starts_with(bytes_of(line), BYTES("export ")))
        line += strlen("export ");
    size_t len = name_length(line);
    struct buffer value = {0};
    bool ok = len > 0 && line[len] == '=' && read_word(line + len + 1, &value);
    if (ok) {
        write_u8(&value, 0);
        bool has_prefix = bytes_starts_with(bytes_of(line), BYTES(PREFIX));
        char *name = memory_printf("%s%.*s", has_prefix ? "" : PREFIX, (int)len, line);
        if (!has_prefix) /* later lines may refer to it so */
            setenv(name + strlen(PREFIX), (const char *)value.data, 1);
        setenv(name, (const char *)value.data, 1);
        free(name);
    }
    buffer_free(&value);
    return ok;
}

static bool assign_all(FILE *file, const char *path, struct error *err) {
    char line[LINE_MAX_BYTES];
    for (unsigned number = 1; fgets(line, sizeof line, file) != NULL; number++) {
        if (number > LINES_MAX || strlen(line) == sizeof line - 1)
            return error_set(err, REPLY_PLAIN, "%s:%u: over %d lines, or %d bytes in one", path,
                             number, LINES_MAX, LINE_MAX_BYTES);
        const char *rest = line + strcspn(line, "\r");
        if (rest[strspn(rest, BLANKS)] != '\0')
            return error_set(err, REPLY_PLAIN, "%s:%u: lines must end in LF or CRLF, not CR alone",
                             path, number);
        bool has_byte_order_mark = bytes_starts_with(bytes_of(line), BYTES("\xef\xbb\xbf"));
        if (!assign(line + (has_byte_order_mark ? 3 : 0)))
            return error_set(err, REPLY_PLAIN,
                             "%s:%u: expected NAME=value: Coney runs no shell commands", path,
                             number);
    }
    return !ferror(file) ||
           error_set(err, REPLY_PLAIN, "cannot read %s: %s", path, strerror(errno));
}

/* The file's last assignment to a name counts, unless the process came with that variable. */
static bool assign_unset(FILE *file, const char *path, struct error *err) {
    struct buffer given = {0};
    for (char **entry = environ; *entry != NULL; entry++)
        if (bytes_starts_with(bytes_of(*entry), BYTES(PREFIX)))
            write_bytes(&given, (struct bytes){(const uint8_t *)*entry, strlen(*entry) + 1});
    bool ok = assign_all(file, path, err);
    for (size_t at = 0, len; at < given.len; at += len + 1) {
        char *value = (char *)given.data + at;
        len = strlen(value);
        const char *name = strsep(&value, "=");
        if (value != NULL && value[0] != '\0')
            setenv(name, value, 1);
    }
    buffer_free(&given);
    return ok;
}

bool environment_load_file(bool has_default, struct error *err) {
    const char *named = environment_get(PREFIX "CONF_ENV_FILE");
    if (named == NULL && !has_default)
        return true;
    char *path =
        named != NULL ? memory_strdup(named) : environment_config_path("rabbitmq-env.conf");
    FILE *file = fopen(path, "re");
    bool ok = file != NULL ? assign_unset(file, path, err)
                           : (named == NULL && errno == ENOENT) ||
                                 error_set(err, REPLY_PLAIN, "%scannot read %s: %s",
                                           named != NULL ? PREFIX "CONF_ENV_FILE: " : "", path,
                                           strerror(errno));
    if (file != NULL)
        (void)fclose(file);
    free(path);
    return ok;
}
