#include "auth/oauth2/scopes.h"

#include "base/memory.h"
#include "base/percent.h"
#include "catalog/password.h"

#include <ctype.h>

#define VHOST_VARIABLE BYTES("{vhost}")

/* Matching */

static bool take_prefix(struct bytes *text, struct bytes prefix) {
    bool has_it = bytes_starts_with(*text, prefix);
    if (has_it)
        *text = bytes_skip(*text, prefix.len);
    return has_it;
}

/* Takes what precedes the separator, or all if there is none. False once that has happened. */
static bool take_part(struct bytes *rest, char separator, struct bytes *part) {
    if (rest->data == NULL)
        return false;
    const uint8_t *end = memchr(rest->data, separator, rest->len);
    *part = (struct bytes){rest->data, end != NULL ? (size_t)(end - rest->data) : rest->len};
    *rest = end != NULL ? bytes_skip(*rest, part->len + 1) : (struct bytes){0};
    return true;
}

static bool take_literal(struct bytes *pattern, struct bytes vhost, struct bytes *text) {
    if (pattern->len > 0 && pattern->data[0] == '{' && take_prefix(pattern, VHOST_VARIABLE))
        return take_prefix(text, vhost);
    if (pattern->len == 0 || text->len == 0 || percent_take(pattern, true) != text->data[0])
        return false;
    *text = bytes_skip(*text, 1);
    return true;
}

/* After a mismatch only the latest star need take more, so the cost is the product of the lengths
 * at most. */
bool wildcard_matches(struct bytes pattern, struct bytes vhost, struct bytes text) {
    struct bytes after_star = {0}, untaken = {0};
    while (pattern.len > 0 || text.len > 0) {
        if (take_prefix(&pattern, BYTES("*"))) {
            if (pattern.len == 0)
                return true;
            after_star = pattern;
            untaken = text;
        } else if (!take_literal(&pattern, vhost, &text)) {
            if (untaken.len == 0)
                return false;
            pattern = after_star;
            text = untaken = bytes_skip(untaken, 1);
        }
    }
    return true;
}

static bool scope_allows(struct bytes scope, const struct permission *asked) {
    struct bytes right, vhost, name, key = {0};
    if (!take_part(&scope, ':', &right) ||
        (asked->scope != SCOPE_VHOST && !bytes_is(right, access_right_name(asked->right))) ||
        !take_part(&scope, '/', &vhost) || !take_part(&scope, '/', &name))
        return false;
    bool has_key = take_part(&scope, '/', &key);
    return scope.data == NULL && wildcard_matches(vhost, asked->vhost, asked->vhost) &&
           (asked->scope == SCOPE_VHOST || wildcard_matches(name, asked->vhost, asked->name)) &&
           (asked->scope != SCOPE_TOPIC ||
            (has_key && wildcard_matches(key, asked->vhost, asked->key)));
}

bool scopes_allow(struct bytes rights, const struct permission *permission) {
    for (struct bytes scope; take_part(&rights, '\n', &scope);)
        if (scope_allows(scope, permission))
            return true;
    return false;
}

/* Gathering */

struct gathering {
    const json_t *claims;
    const struct resource_server *server;
    struct buffer *rights, *tags;
    size_t count;
};

static struct bytes text_of(const json_t *string) {
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

static const json_t *member(const json_t *object, struct bytes name) {
    return json_object_getn(object, (const char *)name.data, name.len);
}

/* A claim's value is escaped, so that a '*' or a '/' in it is only that character. */
static void put_with_claims(struct gathering *g, struct bytes scope) {
    while (scope.len > 0 && g->rights->len <= SCOPES_MAX_BYTES) {
        struct bytes after = bytes_skip(scope, 1), name;
        if (scope.data[0] != '{' || bytes_starts_with(scope, VHOST_VARIABLE) ||
            !take_part(&after, '}', &name) || after.data == NULL) {
            if (iscntrl(scope.data[0]))
                percent_encode(g->rights, (struct bytes){scope.data, 1});
            else
                write_u8(g->rights, scope.data[0]);
            scope = bytes_skip(scope, 1);
            continue;
        }
        const json_t *value = member(g->claims, name);
        percent_encode(g->rights, json_is_string(value) ? text_of(value) : name);
        scope = after;
    }
    write_u8(g->rights, '\n');
}

static void add_unprefixed(struct gathering *g, struct bytes scope) {
    if (++g->count > SCOPES_MAX)
        return;
    if (take_prefix(&scope, BYTES("tag:"))) {
        if (scope.len > 0 && memchr(scope.data, ',', scope.len) == NULL)
            buffer_printf(g->tags, "%s%.*s", g->tags->len > 0 ? "," : "", BYTES_ARG(scope));
        return;
    }
    struct bytes rest = scope, right;
    for (int i = take_part(&rest, ':', &right) ? 0 : ACCESS_RIGHT_COUNT; i < ACCESS_RIGHT_COUNT;
         i++)
        if (bytes_is(right, access_right_name(i)))
            put_with_claims(g, scope);
}

static void add_if_prefixed(struct gathering *g, struct bytes scope) {
    const char *prefix = g->server->scope_prefix;
    if (prefix != NULL
            ? take_prefix(&scope, bytes_of(prefix))
            : take_prefix(&scope, bytes_of(g->server->id)) && take_prefix(&scope, BYTES(".")))
        add_unprefixed(g, scope);
}

static void add_with_aliases(struct gathering *g, struct bytes scope) {
    add_if_prefixed(g, scope);
    struct bytes meant = text_of(member(g->server->aliases, scope));
    while (take_part(&meant, ' ', &scope))
        add_if_prefixed(g, scope);
}

/* A list, or one text with spaces between its items. */
static void each_word(struct gathering *g, const json_t *value,
                      void (*add)(struct gathering *, struct bytes)) {
    struct bytes words = text_of(value), word;
    while (take_part(&words, ' ', &word))
        add(g, word);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_string(json_array_get(value, i)))
            add(g, text_of(json_array_get(value, i)));
}

static void add_for_this_server(struct gathering *g, struct bytes scope) {
    char *whole = memory_printf("%s.%.*s", g->server->id, BYTES_ARG(scope));
    add_with_aliases(g, bytes_of(whole));
    free(whole);
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson bounds the depth of the claims */
static void add_at(struct gathering *g, const json_t *value, struct bytes path) {
    struct bytes step;
    if (path.data == NULL) {
        each_word(g, value, add_with_aliases);
        each_word(g, json_object_get(value, g->server->id), add_for_this_server);
    } else if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            add_at(g, json_array_get(value, i), path);
    } else if (member(value, path) != NULL) { /* a claim's name may be a URL, with dots in it */
        add_at(g, member(value, path), (struct bytes){0});
    } else if (json_is_object(value) && take_part(&path, '.', &step)) {
        add_at(g, member(value, step), path);
    }
}

/* Rich authorization requests (RFC 9396). A location is "cluster:ID/vhost:V/queue:Q", in which all
 * parts but the first may be left out. */

static struct bytes location_part(struct bytes location, const char *name, struct bytes otherwise) {
    for (struct bytes part; take_part(&location, '/', &part);)
        if (take_prefix(&part, bytes_of(name)))
            return part;
    return otherwise;
}

static void add_action(struct gathering *g, struct bytes action, struct bytes location) {
    struct bytes cluster = location_part(location, "cluster:", (struct bytes){0});
    struct bytes queue = location_part(location, "queue:", (struct bytes){0});
    struct bytes name = location_part(location, "exchange:", queue);
    if (cluster.len == 0 || !wildcard_matches(cluster, BYTES(""), bytes_of(g->server->id)) ||
        (queue.data != NULL && !bytes_equal(queue, name)))
        return;
    struct buffer scope = {0};
    if (roles_of_tags(action) & ROLE_MANAGEMENT)
        buffer_printf(&scope, "tag:%.*s", BYTES_ARG(action));
    else if (!bytes_is(action, "tag"))
        buffer_printf(&scope, "%.*s:%.*s/%.*s/%.*s", BYTES_ARG(action),
                      BYTES_ARG(location_part(location, "vhost:", BYTES("*"))),
                      BYTES_ARG(name.data != NULL ? name : BYTES("*")),
                      BYTES_ARG(location_part(location, "routing-key:", BYTES("*"))));
    if (memchr(action.data, ':', action.len) == NULL)
        add_unprefixed(g, buffer_bytes(&scope));
    buffer_free(&scope);
}

/* Item `index` of a list, or a lone text for index 0. */
static const json_t *item(const json_t *list, size_t index) {
    return json_is_string(list) && index == 0 ? list : json_array_get(list, index);
}

static void add_details(struct gathering *g, const json_t *details) {
    if (!bytes_is(text_of(json_object_get(details, "type")), g->server->type))
        return;
    const json_t *actions = json_object_get(details, "actions"), *action;
    const json_t *locations = json_object_get(details, "locations"), *location;
    for (size_t i = 0; json_is_string(action = item(actions, i)); i++)
        for (size_t j = 0; g->count <= SCOPES_MAX && (location = item(locations, j)) != NULL; j++)
            add_action(g, text_of(action), text_of(location));
}

bool scopes_gather(const json_t *claims, const struct resource_server *server,
                   struct buffer *rights, struct buffer *tags, struct error *err) {
    struct gathering g = {claims, server, rights, .tags = tags};
    add_at(&g, claims, BYTES("scope"));
    add_at(&g, claims, BYTES("authorization.permissions.scopes")); /* Keycloak's */
    struct bytes paths = bytes_of(server->scope_claims != NULL ? server->scope_claims : ""), path;
    while (take_part(&paths, ' ', &path))
        if (path.len > 0)
            add_at(&g, claims, path);
    const json_t *details = json_object_get(claims, "authorization_details");
    for (size_t i = 0; server->type != NULL && i < json_array_size(details); i++)
        add_details(&g, json_array_get(details, i));
    return (g.count <= SCOPES_MAX && rights->len <= SCOPES_MAX_BYTES) ||
           error_set(err, REPLY_PLAIN, "the token has over %d scopes, or %d KiB of them",
                     SCOPES_MAX, SCOPES_MAX_BYTES / 1024);
}
