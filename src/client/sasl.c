#include "client/sasl.h"

#include "codec/amqp091/table.h"

/* RFC 4616: an identity to act as, the user and the password, with a NUL between each. */
static bool parse_plain(const struct client *client, struct bytes response,
                        struct credentials *out) {
    (void)client;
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

static bool parse_amqplain(const struct client *client, struct bytes response,
                           struct credentials *out) {
    (void)client;
    return find_text(response, "LOGIN", &out->user) &&
           find_text(response, "PASSWORD", &out->password);
}

static bool parse_external(const struct client *client, struct bytes response,
                           struct credentials *out) {
    (void)response;
    return client_certificate_credentials(client, out);
}

static bool parse_anonymous(const struct client *client, struct bytes response,
                            struct credentials *out) {
    (void)response;
    const struct client_options *options = &client->server->options;
    if (options->anonymous_user == NULL)
        return false;
    *out = (struct credentials){.user = bytes_of(options->anonymous_user),
                                .password = bytes_of(options->anonymous_password)};
    return true;
}

static const struct mechanism {
    const char *name;
    enum auth_mechanism flag;
    bool (*parse)(const struct client *client, struct bytes response, struct credentials *out);
} mechanisms[SASL_MECHANISM_COUNT] = {
    {"PLAIN", AUTH_PLAIN, parse_plain},
    {"AMQPLAIN", AUTH_AMQPLAIN, parse_amqplain},
    {"EXTERNAL", AUTH_EXTERNAL, parse_external},
    {"ANONYMOUS", AUTH_ANONYMOUS, parse_anonymous},
};

static bool is_offered(const struct mechanism *mechanism, const struct client *client) {
    bool takes_response = mechanism->flag == AUTH_PLAIN || mechanism->flag == AUTH_AMQPLAIN;
    return (client->server->options.auth_mechanisms & mechanism->flag) &&
           (takes_response ||
            mechanism->parse(client, (struct bytes){0}, &(struct credentials){0}));
}

size_t sasl_offered(const struct client *client, const char *names[SASL_MECHANISM_COUNT]) {
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(mechanisms); i++)
        if (is_offered(&mechanisms[i], client))
            names[count++] = mechanisms[i].name;
    return count;
}

bool sasl_log_in(struct client *client, struct bytes name, struct bytes response,
                 struct error *err) {
    const struct mechanism *mechanism = NULL;
    for (size_t i = 0; i < ARRAY_LEN(mechanisms); i++)
        if (bytes_is(name, mechanisms[i].name) && is_offered(&mechanisms[i], client))
            mechanism = &mechanisms[i];
    client->mechanism = mechanism != NULL ? mechanism->name : NULL;
    struct credentials credentials = {0};
    if (mechanism == NULL || !mechanism->parse(client, response, &credentials)) {
        tally_login(client, BYTES(""), false);
        return mechanism == NULL
                   ? error_set(err, REPLY_COMMAND_INVALID,
                               "unknown authentication mechanism '%.*s'", BYTES_ARG(name))
                   : error_set(err, REPLY_SYNTAX_ERROR, "malformed %s response", mechanism->name);
    }
    if (!client_log_in(client, credentials, err)) {
        if (err->code == REPLY_UNDECIDED)
            return false;
        client_log(client, LEVEL_ERROR, "%s login refused: user '%.*s' - %s", mechanism->name,
                   BYTES_ARG(credentials.user), error_detail(err));
        return error_set(err, REPLY_ACCESS_REFUSED,
                         "Login was refused using authentication mechanism %s. For details see the "
                         "broker logfile.",
                         mechanism->name);
    }
    return true;
}

bool sasl_log_in_again(struct client *client, struct bytes name, struct bytes response,
                       struct error *err) {
    if (!bytes_is(name, client->mechanism))
        return error_set(err, REPLY_COMMAND_INVALID, "the mechanism cannot change from %s",
                         client->mechanism);
    const struct mechanism *mechanism = mechanisms;
    while (!bytes_is(name, mechanism->name))
        mechanism++;
    struct credentials credentials = {0};
    if (!mechanism->parse(client, response, &credentials))
        return error_set(err, REPLY_SYNTAX_ERROR, "malformed %s response", mechanism->name);
    return client_log_in_again(client, credentials, err);
}
