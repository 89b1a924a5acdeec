#include "bridge/uri.h"

#include "base/memory.h"
#include "base/percent.h"

#include <strings.h>

enum { PLAIN_PORT = 5672, TLS_PORT = 5671 };

static const struct option {
    const char *name;
    const char *choices; /* each between commas; NULL for any text */
    uint64_t most;       /* of a number; 0 for a text */
} options[URI_OPTIONS] = {
    [URI_CACERTFILE] = {.name = "cacertfile"},
    [URI_CERTFILE] = {.name = "certfile"},
    [URI_KEYFILE] = {.name = "keyfile"},
    [URI_KEY_PASSWORD] = {.name = "password"},
    [URI_VERIFY] = {"verify", .choices = ",verify_peer,verify_none,"},
    [URI_SERVER_NAME] = {.name = "server_name_indication"},
    [URI_DEPTH] = {"depth", .most = UINT8_MAX},
    [URI_VERSIONS] = {.name = "versions"},
    [URI_HEARTBEAT] = {"heartbeat", .most = UINT16_MAX},
    [URI_IDLE_TIME_OUT] = {"idle_time_out", .most = INT32_MAX},
    [URI_CONNECTION_TIMEOUT] = {"connection_timeout", .most = INT32_MAX},
    [URI_FRAME_MAX] = {"frame_max", .most = UINT32_MAX},
    [URI_AUTH_MECHANISM] = {"auth_mechanism", .choices = ",plain,amqplain,external,"},
    [URI_SASL] = {"sasl", .choices = ",plain,anon,external,"},
    [URI_HOSTNAME] = {.name = "hostname"},
};

/* Returns what lies before the first `mark`, and leaves what follows it. Without one it takes all,
 * and sets rest->data to NULL. */
static struct bytes take_until(struct bytes *rest, uint8_t mark) {
    struct bytes all = *rest;
    const uint8_t *at = all.len > 0 ? memchr(all.data, mark, all.len) : NULL;
    *rest = (struct bytes){0};
    if (at == NULL)
        return all;
    size_t len = (size_t)(at - all.data);
    *rest = (struct bytes){at + 1, all.len - len - 1};
    return (struct bytes){all.data, len};
}

static bool decode(struct bytes text, char **out, const char *what, struct error *err) {
    free(*out);
    *out = memory_zalloc(text.len + 1);
    for (char *at = *out; text.len > 0;) {
        int byte = percent_take(&text, false);
        if (byte <= 0)
            return error_set(err, REPLY_PLAIN, "its %s has a bad %% escape", what);
        *at++ = (char)byte;
    }
    return true;
}

static bool is_among(const char *value, const char *choices) {
    size_t len = strlen(value);
    for (const char *at = choices; at[1] != '\0'; at = strchr(at + 1, ','))
        if (strcspn(at + 1, ",") == len && strncasecmp(at + 1, value, len) == 0)
            return true;
    return false;
}

static bool check_option(const struct option *option, const char *value, struct error *err) {
    uint64_t number;
    if (option->choices != NULL && !is_among(value, option->choices))
        return error_set(err, REPLY_PLAIN, "its option '%s' must be one of %.*s", option->name,
                         (int)strlen(option->choices) - 2, option->choices + 1);
    return option->most == 0 ||
           (bytes_to_u64(bytes_of(value), &number) && number <= option->most) ||
           error_set(err, REPLY_PLAIN, "its option '%s' must be a number up to %u", option->name,
                     (unsigned)option->most);
}

/* As in RabbitMQ, unknown options are passed over, and the first of a repeated one counts. */
static bool parse_query(struct bytes query, struct uri *out, struct error *err) {
    while (query.len > 0) {
        struct bytes value = take_until(&query, '&'), name = take_until(&value, '=');
        if (name.len > 0 && memchr(name.data, '@', name.len) != NULL)
            return error_set(err, REPLY_PLAIN, "a ? in its password must be written %%3F");
        for (size_t i = 0; i < URI_OPTIONS; i++)
            if (bytes_is(name, options[i].name) && out->options[i] == NULL &&
                !(decode(value, &out->options[i], options[i].name, err) &&
                  check_option(&options[i], out->options[i], err)))
                return false;
    }
    return true;
}

static bool parse_host(struct bytes text, struct uri *out, struct error *err) {
    struct bytes port = text, host;
    if (bytes_starts_with(text, BYTES("["))) {
        port = bytes_skip(text, 1);
        host = take_until(&port, ']');
        if (port.data == NULL || take_until(&port, ':').len > 0)
            return error_set(err, REPLY_PLAIN, "its IPv6 address is malformed");
    } else {
        host = take_until(&port, ':');
    }
    uint64_t number = out->is_tls ? TLS_PORT : PLAIN_PORT;
    if (port.len > 0 && (!bytes_to_u64(port, &number) || number == 0 || number > UINT16_MAX))
        return error_set(err, REPLY_PLAIN,
                         "its port is not a number from 1 to 65535 (a password's /, ? and # must "
                         "be written %%2F, %%3F and %%23)");
    out->port = (uint16_t)number;
    if (host.len == 0 && port.len > 0)
        host = BYTES("localhost");
    return host.len == 0 || decode(host, &out->host, "host", err);
}

static bool parse(struct bytes text, struct uri *out, struct error *err) {
    out->is_tls = bytes_starts_with(text, BYTES("amqps://"));
    if (!out->is_tls && !bytes_starts_with(text, BYTES("amqp://")))
        return error_set(err, REPLY_PLAIN, "it must start with amqp:// or amqps://");
    if (text.len > URI_MAX_BYTES || !bytes_is_utf8(text))
        return error_set(err, REPLY_PLAIN, "it must be at most %d bytes of UTF-8", URI_MAX_BYTES);
    const char *scheme = out->is_tls ? "amqps://" : "amqp://";
    struct bytes query = bytes_skip(text, strlen(scheme));
    struct bytes path = take_until(&query, '?'), host = take_until(&path, '/');
    size_t login_len = host.len;
    while (login_len > 0 && host.data[login_len - 1] != '@')
        login_len--;
    if (login_len > 0) {
        struct bytes password = {host.data, login_len - 1}, user = take_until(&password, ':');
        if (!decode(user, &out->user, "user", err) ||
            !decode(password, &out->password, "password", err))
            return false;
    }
    host = bytes_skip(host, login_len);
    if (path.len > 0 && memchr(path.data, '/', path.len) != NULL)
        return error_set(err, REPLY_PLAIN, "a / in its virtual host must be written %%2F");
    /* Otherwise the end of a password with a / in it could be shown as the virtual host. */
    if (path.len > 0 && memchr(path.data, '@', path.len) != NULL)
        return error_set(err, REPLY_PLAIN,
                         "an @ in its virtual host must be written %%40, and a / in its password "
                         "%%2F");
    if (!parse_host(host, out, err) || !parse_query(query, out, err) ||
        (path.len > 0 && !decode(path, &out->vhost, "virtual host", err)))
        return false;
    if (uri_vhost(out).len > UINT8_MAX)
        return error_set(err, REPLY_PLAIN, "its virtual host is longer than 255 bytes");
    out->shown = memory_printf("%s%.*s%s%.*s", scheme, BYTES_ARG(host), path.len > 0 ? "/" : "",
                               BYTES_ARG(path));
    return true;
}

bool uri_parse(struct bytes text, struct uri *out, struct error *err) {
    *out = (struct uri){0};
    bool ok = parse(text, out, err);
    if (!ok)
        uri_free(out);
    return ok;
}

void uri_free(struct uri *uri) {
    free(uri->host);
    free(uri->user);
    free(uri->password);
    free(uri->vhost);
    free(uri->shown);
    for (size_t i = 0; i < URI_OPTIONS; i++)
        free(uri->options[i]);
    *uri = (struct uri){0};
}

uint64_t uri_number(const struct uri *uri, enum uri_option option, uint64_t otherwise) {
    uint64_t number;
    const char *text = uri->options[option];
    return text != NULL && bytes_to_u64(bytes_of(text), &number) ? number : otherwise;
}

bool uri_option_is(const struct uri *uri, enum uri_option option, const char *value) {
    return uri->options[option] != NULL && strcasecmp(uri->options[option], value) == 0;
}
