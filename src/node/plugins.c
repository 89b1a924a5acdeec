#include "node/plugins.h"

#include "base/buffer.h"
#include "base/loop.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/os.h"

#include <ctype.h>
#include <libgen.h>

#define RABBITMQ_FILE "/etc/rabbitmq/enabled_plugins"
enum { FILE_MAX_BYTES = 64 * 1024 };

static bool is_listed(const char *list, const char *name) {
    char *copy = memory_strdup(list);
    bool found = false;
    for (char *rest = copy, *item; (item = strsep(&rest, ", ")) != NULL;)
        found |= strcmp(item, name) == 0;
    free(copy);
    return found;
}

/* The file is an Erlang list of atoms, "[one, 'two'].", with comments after '%'. This leaves
 * "[one,two]." in `out`, ended by a NUL. */
static void compact(struct bytes text, struct buffer *out) {
    struct bytes byte_order_mark = BYTES("\xef\xbb\xbf");
    bool in_comment = false;
    for (size_t i = bytes_starts_with(text, byte_order_mark) ? byte_order_mark.len : 0;
         i < text.len; i++) {
        uint8_t c = text.data[i];
        in_comment = c == '%' || (in_comment && c != '\n');
        if (!in_comment && !isspace(c) && c != '\'')
            write_u8(out, c);
    }
    write_u8(out, 0);
}

/* Returns the problem, or NULL. */
static const char *search_file(struct os *os, const char *path, const char *name, bool *found) {
    struct buffer text = {0}, term = {0};
    int failure = file_load(os, path, FILE_MAX_BYTES, &text);
    compact(buffer_bytes(&text), &term);
    char *list = (char *)term.data;
    char *end = strchr(list, ']');
    const char *problem = NULL;
    if (failure < 0) {
        problem = file_error_text(failure);
    } else if (list[0] == '[' && end != NULL && strcmp(end, "].") == 0) {
        *end = '\0';
        *found = is_listed(list + 1, name);
    } else if (list[0] != '\0') {
        problem = "expected a list such as [rabbitmq_management,rabbitmq_prometheus].";
    }
    buffer_free(&text);
    buffer_free(&term);
    return problem;
}

static bool exists(struct os *os, const char *path) {
    struct file_status status;
    return file_status(os, path, &status) == 0;
}

/* NULL if there is none. RabbitMQ keeps it beside rabbitmq.conf and conf.d. */
static char *find_file(struct os *os, const char *config_path) {
    const char *named = getenv("RABBITMQ_ENABLED_PLUGINS_FILE");
    if (named != NULL && named[0] != '\0')
        return exists(os, named) ? memory_strdup(named) : NULL;
    if (config_path != NULL) {
        char *copy = memory_strdup(config_path);
        char *beside = memory_printf("%s/enabled_plugins", dirname(copy));
        free(copy);
        if (exists(os, beside))
            return beside;
        free(beside);
    }
    return exists(os, RABBITMQ_FILE) ? memory_strdup(RABBITMQ_FILE) : NULL;
}

bool plugin_is_enabled(struct os *os, const char *config_path, const char *name) {
    const char *list = getenv("RABBITMQ_ENABLED_PLUGINS");
    if (list != NULL)
        return strcmp(list, "ALL") == 0 || is_listed(list, name);
    char *path = find_file(os, config_path);
    bool found = false;
    const char *problem = path != NULL ? search_file(os, path, name, &found) : NULL;
    if (problem != NULL)
        logger_write(&os_loop(os)->logger, LEVEL_WARNING, "%s enables no plugin: %s", path,
                     problem);
    free(path);
    return found;
}
