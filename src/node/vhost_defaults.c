#include "node/vhost_defaults.h"

#include "base/pattern.h"
#include "base/quantity.h"
#include "node/settings.h"

static json_t *read_text(const char *text) {
    return json_string(text);
}

static json_t *read_pattern(const char *text) {
    struct error unused;
    return pattern_check(bytes_of(text), PATTERN_LENIENT, &unused) ? json_string(text) : NULL;
}

static json_t *read_targets(const char *text) {
    return any_word_matches("all queues classic_queues quorum_queues streams", text, 0)
               ? json_string(text)
               : NULL;
}

static json_t *read_count(const char *text) {
    uint64_t count;
    bool is_negative = text[0] == '-';
    if (!bytes_to_u64(bytes_of(text + is_negative), &count) || count > INT64_MAX)
        return NULL;
    return json_integer(is_negative ? -(json_int_t)count : (json_int_t)count);
}

static json_t *read_size(const char *text) {
    uint64_t size;
    return quantity_parse_bytes(bytes_of(text), &size) && size <= INT64_MAX
               ? json_integer((json_int_t)size)
               : NULL;
}

/* Milliseconds, of which a number alone is a count. */
static json_t *read_duration(const char *text) {
    static const struct {
        const char *suffix;
        uint64_t ms;
    } units[] = {{"ms", 1},       {"s", 1000},      {"m", 60000}, {"h", 3600000},
                 {"d", 86400000}, {"w", 604800000}, {"", 1}};
    uint64_t total = 0;
    do {
        struct bytes digits = {(const uint8_t *)text, strspn(text, "0123456789")};
        size_t unit = 0;
        text += digits.len;
        while (!bytes_starts_with(bytes_of(text), bytes_of(units[unit].suffix)))
            unit++;
        text += strlen(units[unit].suffix);
        uint64_t count;
        if (!bytes_to_u64(digits, &count) || count > (INT64_MAX - total) / units[unit].ms)
            return NULL;
        total += count * units[unit].ms;
    } while (*text != '\0');
    return json_integer((json_int_t)total);
}

#define PATTERN read_pattern, "a regular expression"
#define COUNT read_count, "a whole number"
#define DURATION read_duration, "a time such as 30s or 1h30m"

/* A key is a prefix, a name and a field. It sets `member` of the name's object in `section`, or of
 * the object `within` that. */
static const struct field {
    const char *section, *name, *within, *member;
    json_t *(*read)(const char *text);
    const char *expected;
} fields[] = {
    // clang-format off
    {"users",    "vhost_pattern",    NULL,         "vhost_pattern",    PATTERN},
    {"users",    "password",         NULL,         "password",         read_text, "text"},
    {"users",    "tags",             NULL,         "tags",             read_text, "text"},
    {"users",    "configure",        NULL,         "configure",        PATTERN},
    {"users",    "write",            NULL,         "write",            PATTERN},
    {"users",    "read",             NULL,         "read",             PATTERN},
    {"policies", "vhost_pattern",    NULL,         "vhost_pattern",    PATTERN},
    {"policies", "queue_pattern",    NULL,         "pattern",          PATTERN},
    {"policies", "apply_to",         NULL,         "apply-to",         read_targets, "all, queues, classic_queues, quorum_queues or streams"},
    {"policies", "expires",          "definition", "expires",          DURATION},
    {"policies", "message_ttl",      "definition", "message-ttl",      DURATION},
    {"policies", "max_length",       "definition", "max-length",       COUNT},
    {"policies", "max_length_bytes", "definition", "max-length-bytes", read_size, "a size such as 500MB"},
    {"policies", "delivery_limit",   "definition", "delivery-limit",   COUNT},
    {"limits",   "pattern",          NULL,         "vhost_pattern",    PATTERN},
    {"limits",   "max_connections",  "limits",     "max-connections",  COUNT},
    {"limits",   "max_queues",       "limits",     "max-queues",       COUNT},
    // clang-format on
};

static const char *section_of(const struct config_entry *entry) {
    switch (entry->setting != NULL ? entry->offset : 0) {
    case offsetof(struct config, seed.any_user):
        return "users";
    case offsetof(struct config, seed.any_policy):
        return "policies";
    case offsetof(struct config, seed.any_limit):
        return "limits";
    default:
        return NULL;
    }
}

static json_t *object_at(json_t *parent, const char *key) {
    if (json_object_get(parent, key) == NULL)
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

/* RabbitMQ has a dot in a name written as "\.". */
static char *unescaped(const char *start, const char *end) {
    char *name = memory_zalloc((size_t)(end - start) + 1);
    for (char *to = name; start < end; start++)
        if (start[0] != '\\' || start[1] != '.')
            *to++ = *start;
    return name;
}

static void read_entry(struct config *config, const struct config_entry *entry, const char *section,
                       json_t *defaults) {
    const char *dot = strrchr(entry->name, '.');
    const struct field *field = NULL;
    for (size_t i = 0; dot != NULL && dot > entry->name && i < ARRAY_LEN(fields); i++)
        if (strcmp(fields[i].section, section) == 0 && strcmp(fields[i].name, dot + 1) == 0)
            field = &fields[i];
    if (field == NULL) {
        config_complain(config,
                        "%s: %s is not supported, and not safe to ignore: a new vhost has no such "
                        "setting",
                        entry->place, entry->key);
        return;
    }
    json_t *value = field->read(entry->value);
    if (value == NULL) {
        config_complain(config, "%s: %s is not %s", entry->place, entry->key, field->expected);
        return;
    }
    char *name = unescaped(entry->name, dot);
    json_t *object = object_at(object_at(defaults, section), name);
    json_object_set_new(field->within != NULL ? object_at(object, field->within) : object,
                        field->member, value);
    free(name);
}

json_t *vhost_defaults_read(struct config *config) {
    json_t *defaults = json_object();
    for (size_t i = 0; i < config->entry_count; i++)
        if (section_of(&config->entries[i]) != NULL)
            read_entry(config, &config->entries[i], section_of(&config->entries[i]), defaults);
    return defaults;
}
