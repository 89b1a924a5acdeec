#include "protocol/amqp091/login.h"

#include "codec/amqp091/table.h"

/* RFC 4616: an identity to act as, the user and the password, with a NUL between each. */
static bool parse_plain(struct connection *connection, struct bytes response,
                        struct credentials *out) {
    (void)connection;
    const uint8_t *first = memchr(response.data, 0, response.len);
    if (first == NULL)
        return false;
    struct bytes acting_as = {response.data, (size_t)(first - response.data)};
    struct bytes rest = bytes_skip(response, acting_as.len + 1);
    const uint8_t *second = memchr(rest.data, 0, rest.len);
    if (second == NULL)
        return false;
    out->user = (struct bytes){rest.data, (size_t)(second - rest.data)};
    out->password = bytes_skip(rest, out->user.len + 1);
    return acting_as.len == 0 || bytes_equal(acting_as, out->user);
}

static bool find_text(struct bytes table, const char *name, struct bytes *out) {
    struct field_value value = table_find(table, name);
    *out = value.data;
    return value.type == FIELD_STRING || value.type == FIELD_BINARY;
}

static bool parse_amqplain(struct connection *connection, struct bytes response,
                           struct credentials *out) {
    (void)connection;
    return find_text(response, "LOGIN", &out->user) &&
           find_text(response, "PASSWORD", &out->password);
}

static bool parse_external(struct connection *connection, struct bytes response,
                           struct credentials *out) {
    (void)response;
    return client_certificate_credentials(&connection->client, out);
}

static const struct mechanism {
    const char *name;
    enum auth_mechanism flag;
    bool (*parse)(struct connection *connection, struct bytes response, struct credentials *out);
} mechanisms[] = {
    {"PLAIN", AUTH_PLAIN, parse_plain},
    {"AMQPLAIN", AUTH_AMQPLAIN, parse_amqplain},
    {"EXTERNAL", AUTH_EXTERNAL, parse_external},
};

static bool is_offered(const struct mechanism *mechanism, struct connection *connection) {
    return (connection->client.server->options.auth_mechanisms & mechanism->flag) &&
           (mechanism->flag != AUTH_EXTERNAL ||
            client_certificate_credentials(&connection->client, &(struct credentials){0}));
}

void login_put_mechanisms(struct buffer *out, struct connection *connection) {
    size_t start = out->len;
    for (size_t i = 0; i < ARRAY_LEN(mechanisms); i++)
        if (is_offered(&mechanisms[i], connection))
            buffer_printf(out, "%s%s", out->len > start ? " " : "", mechanisms[i].name);
}

bool login(struct connection *connection, struct bytes name, struct bytes response,
           struct error *err) {
    const struct mechanism *mechanism = NULL;
    for (size_t i = 0; i < ARRAY_LEN(mechanisms); i++)
        if (bytes_is(name, mechanisms[i].name) && is_offered(&mechanisms[i], connection))
            mechanism = &mechanisms[i];
    if (mechanism == NULL)
        return error_set(err, REPLY_COMMAND_INVALID, "unknown authentication mechanism '%.*s'",
                         BYTES_ARG(name));

    struct credentials credentials = {0};
    if (!mechanism->parse(connection, response, &credentials))
        return error_set(err, REPLY_SYNTAX_ERROR, "malformed %s response", mechanism->name);
    if (!client_log_in(&connection->client, credentials, err)) {
        if (err->code == REPLY_UNDECIDED)
            return false;
        connection_log(connection, LEVEL_ERROR, "%s login refused: user '%.*s' - %s",
                       mechanism->name, BYTES_ARG(credentials.user), error_detail(err));
        return error_set(err, REPLY_ACCESS_REFUSED,
                         "Login was refused using authentication mechanism %s. For details see the "
                         "broker logfile.",
                         mechanism->name);
    }
    connection->client.mechanism = mechanism->name;
    return true;
}
