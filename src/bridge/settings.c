#include "bridge/settings.h"

#include "base/memory.h"
#include "base/spelling.h"
#include "bridge/rewrite.h"
#include "bridge/uri.h"

#include <inttypes.h>

enum kind { NAME, FLAG, NUMBER, CHOICE, TABLE, URIS, LIMIT };

/* The protocols of the end that a shovel's key belongs to. 0 stands for all. */
enum { AMQP091 = 1 << 0, AMQP10 = 1 << 1 };

struct key {
    const char *name;
    enum kind kind;
    unsigned protocols;
    int64_t least, most;
    const char *choices; /* each between commas */
    const char *older_name;
};

#define PROTOCOLS .choices = ",amqp091,amqp10,local,"
#define ACK_MODES .choices = ",on-confirm,on-publish,no-ack,"
#define SECONDS .most = 365 * 86400

// clang-format off
static const struct key shovel_keys[] = {
    {"ack-mode", .kind = CHOICE, ACK_MODES},
    {"reconnect-delay", .kind = NUMBER, SECONDS},
    {"src-protocol", .kind = CHOICE, PROTOCOLS},
    {"src-uri", .kind = URIS},
    {"src-queue", .kind = NAME, AMQP091, .least = 1},
    {"src-queue-args", .kind = TABLE, AMQP091},
    {"src-exchange", .kind = NAME, AMQP091, .least = 1},
    {"src-exchange-key", .kind = NAME, AMQP091},
    {"src-address", .kind = NAME, AMQP10, .least = 1},
    {"src-predeclared", .kind = FLAG},
    {"src-consumer-args", .kind = TABLE, AMQP091},
    {"src-consumer-name", .kind = NAME},
    {"src-prefetch-count", .kind = NUMBER, .most = UINT16_MAX, .older_name = "prefetch-count"},
    {"src-delete-after", .kind = LIMIT, .choices = ",never,queue-length,", .older_name = "delete-after"},
    {"src-delete-after-duration", .kind = NUMBER, .least = 1, SECONDS},
    {"dest-protocol", .kind = CHOICE, PROTOCOLS},
    {"dest-uri", .kind = URIS},
    {"dest-queue", .kind = NAME, AMQP091, .least = 1},
    {"dest-queue-args", .kind = TABLE, AMQP091},
    {"dest-exchange", .kind = NAME, AMQP091},
    {"dest-exchange-key", .kind = NAME, AMQP091},
    {"dest-address", .kind = NAME, AMQP10, .least = 1},
    {"dest-predeclared", .kind = FLAG},
    {"dest-add-forward-headers", .kind = FLAG, .older_name = "add-forward-headers"},
    {"dest-add-timestamp-header", .kind = FLAG, .older_name = "add-timestamp-header"},
    {"dest-publish-properties", .kind = TABLE, AMQP091, .older_name = "publish-properties"},
    {"dest-properties", .kind = TABLE, AMQP10},
    {"dest-application-properties", .kind = TABLE, AMQP10},
    {"dest-message-annotations", .kind = TABLE, AMQP10},
    {0},
};

/* An upstream has the first key, and a member of a set the last. */
static const struct key upstream_keys[] = {
    {"uri", .kind = URIS},
    {"exchange", .kind = NAME, .least = 1},
    {"queue", .kind = NAME, .least = 1},
    {"consumer-tag", .kind = NAME},
    {"prefetch-count", .kind = NUMBER, .most = UINT16_MAX},
    {"reconnect-delay", .kind = NUMBER, SECONDS},
    {"max-hops", .kind = NUMBER, .least = 1, .most = INT16_MAX},
    {"expires", .kind = NUMBER, .least = 1, .most = INT64_MAX},
    {"message-ttl", .kind = NUMBER, .most = INT64_MAX},
    {"trust-user-id", .kind = FLAG},
    {"ack-mode", .kind = CHOICE, ACK_MODES},
    {"resource-cleanup-mode", .kind = CHOICE, .choices = ",default,never,"},
    {"queue-type", .kind = CHOICE, .choices = ",classic,quorum,"},
    {"bind-nowait", .kind = FLAG},
    {"channel-use-mode", .kind = CHOICE, .choices = ",multiple,single,"},
    {"upstream", .kind = NAME, .least = 1},
    {0},
};
// clang-format on

struct field_value setting(struct bytes settings, const char *key) {
    struct field_value value = table_find(settings, key);
    for (const struct key *k = shovel_keys; k->name != NULL && value.type == FIELD_ABSENT; k++)
        if (k->older_name != NULL && strcmp(k->name, key) == 0)
            return table_find(settings, k->older_name);
    return value;
}

uint64_t setting_number(struct bytes settings, const char *key, uint64_t otherwise) {
    int64_t number;
    return field_get_int(setting(settings, key), &number) ? (uint64_t)number : otherwise;
}

bool setting_is_true(struct bytes settings, const char *key) {
    bool is_true = false;
    field_get_bool(setting(settings, key), &is_true);
    return is_true;
}

size_t uris_count(struct field_value uris) {
    size_t count = uris.type == FIELD_STRING;
    for (struct field_value uri; uris.type == FIELD_ARRAY && array_next(&uris.data, &uri);)
        count++;
    return count;
}

struct bytes uris_at(struct field_value uris, size_t index) {
    struct field_value uri = uris;
    for (size_t i = 0; uris.type == FIELD_ARRAY && i <= index; i++)
        array_next(&uris.data, &uri);
    return uri.type == FIELD_STRING ? uri.data : (struct bytes){0};
}

static bool refuse(const char *key, const char *expected, struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED, "'%s' must be %s", key, expected);
}

static bool check_uris(const char *key, struct field_value uris, bool needs_host,
                       struct error *err) {
    size_t count = uris_count(uris);
    for (size_t i = 0; i < count; i++) {
        struct uri uri;
        struct error why;
        if (!uri_parse(uris_at(uris, i), &uri, &why))
            return error_set(err, REPLY_PRECONDITION_FAILED, "'%s' is not a valid URI: %s", key,
                             why.text);
        bool has_host = uri.host != NULL;
        uri_free(&uri);
        if (needs_host && !has_host)
            return refuse(key, "a URI with a host, for AMQP 1.0", err);
    }
    return count > 0 || refuse(key, "a URI, or a list of them", err);
}

static bool is_choice(const struct key *key, struct field_value value) {
    for (const char *at = key->choices; at[1] != '\0'; at = strchr(at + 1, ','))
        if (value.type == FIELD_STRING &&
            bytes_equal(value.data, (struct bytes){(const uint8_t *)at + 1, strcspn(at + 1, ",")}))
            return true;
    return false;
}

static bool check_value(const struct key *key, struct field_value value, struct error *err) {
    int64_t number = -1;
    field_get_int(value, &number);
    switch (key->kind) {
    case NAME:
        return (value.type == FIELD_STRING && value.data.len <= UINT8_MAX &&
                value.data.len >= (size_t)key->least) ||
               refuse(key->name,
                      key->least > 0 ? "a string of 1 to 255 bytes" : "a string of up to 255 bytes",
                      err);
    case FLAG:
        return value.type == FIELD_BOOL || refuse(key->name, "true or false", err);
    case NUMBER:
        return (number >= key->least && number <= key->most) ||
               error_set(err, REPLY_PRECONDITION_FAILED,
                         "'%s' must be a whole number from %" PRId64 " to %" PRId64, key->name,
                         key->least, key->most);
    case CHOICE:
        return is_choice(key, value) ||
               error_set(err, REPLY_PRECONDITION_FAILED, "'%s' must be one of %.*s", key->name,
                         (int)strlen(key->choices) - 2, key->choices + 1);
    case TABLE: /* Erlang writes an empty object as [] */
        return value.type == FIELD_TABLE || (value.type == FIELD_ARRAY && value.data.len == 0) ||
               refuse(key->name, "an object", err);
    case LIMIT:
        return number >= 0 || is_choice(key, value) ||
               refuse(key->name, "never, queue-length or a number of messages", err);
    case URIS:
        break;
    }
    return check_uris(key->name, value, false, err);
}

static const struct key *require_key(const struct key *keys, struct bytes name, struct error *err) {
    struct spelling spelling = {.typed = name};
    for (const struct key *key = keys; key->name != NULL; key++) {
        if (bytes_is(name, key->name) ||
            (key->older_name != NULL && bytes_is(name, key->older_name)))
            return key;
        spelling_offer(&spelling, key->name);
    }
    bool is_close = spelling_is_close(&spelling);
    error_set(err, REPLY_PRECONDITION_FAILED, "'%.*s' is not a recognised key%s%s%s",
              BYTES_ARG(name), is_close ? "; did you mean '" : "", is_close ? spelling.nearest : "",
              is_close ? "'?" : "");
    return NULL;
}

static bool check_keys(const struct key *keys, struct bytes settings, struct error *err) {
    struct field field;
    for (struct bytes rest = settings; table_next(&rest, &field);) {
        const struct key *key = require_key(keys, field.name, err);
        if (key == NULL || !check_value(key, field.value, err))
            return false;
        bool is_source = bytes_starts_with(bytes_of(key->name), BYTES("src-"));
        bool is_amqp10 =
            setting_is(settings, is_source ? "src-protocol" : "dest-protocol", "amqp10");
        if (key->protocols == (is_amqp10 ? AMQP091 : AMQP10))
            return error_set(err, REPLY_PRECONDITION_FAILED, "'%s' %s the protocol amqp10",
                             key->name, is_amqp10 ? "has no meaning with" : "needs");
    }
    return true;
}

static bool require(struct bytes settings, const char *key, struct error *err) {
    return setting_is_given(settings, key) || refuse(key, "given", err);
}

static bool exclude(struct bytes settings, const char *key, const char *other, struct error *err) {
    return !setting_is_given(settings, key) || !setting_is_given(settings, other) ||
           error_set(err, REPLY_PRECONDITION_FAILED, "'%s' and '%s' cannot both be given", key,
                     other);
}

static bool check_source(struct bytes settings, struct error *err) {
    bool is_amqp10 = setting_is(settings, "src-protocol", "amqp10");
    if (!check_uris("src-uri", setting(settings, "src-uri"), is_amqp10, err))
        return false;
    if (is_amqp10 && setting_is(settings, "src-delete-after", "queue-length"))
        return refuse("src-delete-after", "never or a number, for AMQP 1.0", err);
    if (is_amqp10)
        return require(settings, "src-address", err);
    return exclude(settings, "src-queue", "src-exchange", err) &&
           (setting_is_given(settings, "src-exchange") || setting_is_given(settings, "src-queue") ||
            refuse("src-queue", "given, or else 'src-exchange'", err));
}

static bool check_shovel(struct bytes settings, struct error *err) {
    bool is_amqp10 = setting_is(settings, "dest-protocol", "amqp10");
    if (!check_keys(shovel_keys, settings, err) || !check_source(settings, err))
        return false;
    if (setting_is(settings, "ack-mode", "no-ack") &&
        setting_number(settings, "src-delete-after", UINT64_MAX) != UINT64_MAX)
        return refuse("src-delete-after", "never or queue-length if 'ack-mode' is no-ack", err);
    return check_uris("dest-uri", setting(settings, "dest-uri"), is_amqp10, err) &&
           (!is_amqp10 || require(settings, "dest-address", err)) &&
           exclude(settings, "dest-queue", "dest-exchange", err) &&
           rewrite_check_properties(setting(settings, "dest-publish-properties").data, err) &&
           rewrite10_check_properties(setting(settings, "dest-properties").data, err);
}

static bool check_set(struct bytes settings, struct error *err) {
    struct field_value members = setting(settings, UPSTREAM_SET_KEY), member;
    if (members.type != FIELD_ARRAY)
        return refuse("value", "a list of objects", err);
    while (array_next(&members.data, &member))
        if (!(member.type == FIELD_TABLE || refuse("value", "a list of objects", err)) ||
            !check_keys(upstream_keys + 1, member.data, err) ||
            !require(member.data, "upstream", err))
            return false;
    return true;
}

bool component_is_links(struct bytes component) {
    return bytes_is(component, COMPONENT_SHOVEL) || bytes_is(component, COMPONENT_UPSTREAM) ||
           bytes_is(component, COMPONENT_UPSTREAM_SET);
}

bool settings_check(struct bytes component, struct bytes settings, struct error *err) {
    if (settings.len > SETTINGS_MAX_BYTES)
        return refuse("value", "at most 64 KiB", err);
    if (bytes_is(component, COMPONENT_UPSTREAM_SET))
        return check_set(settings, err);
    if (!bytes_is(component, COMPONENT_UPSTREAM))
        return check_shovel(settings, err);
    return check_keys(upstream_keys, settings, err) && require(settings, "uri", err) &&
           exclude(settings, "uri", "upstream", err);
}

bool settings_each_local_vhost(struct bytes settings, bool (*visit)(void *ctx, struct bytes vhost),
                               void *ctx) {
    static const char *const keys[][2] = {
        {"uri", ""}, {"src-uri", "src-protocol"}, {"dest-uri", "dest-protocol"}};
    bool ok = true;
    for (size_t k = 0; k < ARRAY_LEN(keys); k++) {
        struct field_value uris = setting(settings, keys[k][0]);
        struct uri uri;
        struct error err;
        for (size_t i = 0; ok && i < uris_count(uris) && uri_parse(uris_at(uris, i), &uri, &err);
             i++) {
            if (uri.user == NULL && (uri.host == NULL || setting_is(settings, keys[k][1], "local")))
                ok = visit(ctx, uri_vhost(&uri));
            uri_free(&uri);
        }
    }
    return ok;
}
