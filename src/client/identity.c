/* Who a client is: its login, its vhost, and what becomes of it when its principal changes. */
#include "client/client.h"

#include "os/tls.h"

static bool await_if_undecided(struct client *client, const struct error *err) {
    if (err->code == REPLY_UNDECIDED)
        client_await_answers(client);
    return false;
}

static void principal_changed(void *context) {
    struct client *client = context;
    if (client->principal->ended == NULL) {
        client->protocol->permissions_changed(client);
        return;
    }
    struct error err;
    if (strcmp(client->principal->ended, "has expired") == 0)
        error_set(&err, REPLY_CONNECTION_FORCED, "credential expired"); /* RabbitMQ's words */
    else
        error_set(&err, REPLY_CONNECTION_FORCED, "the login of user '%.*s' %s",
                  BYTES_ARG(client->user), client->principal->ended);
    client->protocol->close(client, &err);
}

static struct principal *log_in(struct client *client, struct credentials credentials,
                                struct error *err) {
    struct address peer = socket_peer_address(client->socket);
    credentials.origin.address = bytes_of(peer.host);
    credentials.is_local = peer.is_loopback && websocket_trust(client->websocket).is_local;
    return auth_log_in(client->server->options.auth, &client->answers, &credentials, err);
}

bool client_log_in(struct client *client, struct credentials credentials, struct error *err) {
    assert(client->principal == NULL);
    client->principal = log_in(client, credentials, err);
    if (client->principal != NULL || err->code != REPLY_UNDECIDED) {
        struct bytes user = client->principal != NULL ? client->principal->name : credentials.user;
        tally_login(client, user, client->principal != NULL);
        client_note_login(client, user, client->principal != NULL ? NULL : err);
    }
    if (client->principal == NULL)
        return await_if_undecided(client, err);
    answers_clear(&client->answers); /* which hold the password */
    client->user = client->principal->name;
    client->principal->changed = principal_changed;
    client->principal->context = client;
    return true;
}

bool client_log_in_anonymously(struct client *client, struct login_origin origin,
                               struct error *err) {
    const struct client_options *options = &client->server->options;
    if (options->anonymous_user == NULL)
        return error_set(err, REPLY_ACCESS_REFUSED, "anonymous_login_user is none");
    return client_log_in(client,
                         (struct credentials){.user = bytes_of(options->anonymous_user),
                                              .password = bytes_of(options->anonymous_password),
                                              .origin = origin},
                         err);
}

static const char *certified_name(const struct tls_certificate *certificate,
                                  const struct client_options *options) {
    static const enum tls_name_kind kinds[] = {
        [CERT_LOGIN_SAN_DNS] = TLS_NAME_DNS,
        [CERT_LOGIN_SAN_IP] = TLS_NAME_IP,
        [CERT_LOGIN_SAN_EMAIL] = TLS_NAME_EMAIL,
        [CERT_LOGIN_SAN_URI] = TLS_NAME_URI,
    };
    if (options->cert_login_from == CERT_LOGIN_DISTINGUISHED_NAME)
        return certificate->subject;
    if (options->cert_login_from == CERT_LOGIN_COMMON_NAME)
        return certificate->common_name;
    uint32_t index = 0;
    for (size_t i = 0; i < certificate->alt_name_count; i++)
        if (certificate->alt_names[i].kind == kinds[options->cert_login_from] &&
            index++ == options->cert_login_san_index)
            return certificate->alt_names[i].value;
    return NULL;
}

bool client_certificate_credentials(const struct client *client, struct credentials *out) {
    const struct tls_session_info *tls = socket_tls(client->socket);
    if (tls == NULL || tls->peer == NULL || !websocket_trust(client->websocket).may_use_logins)
        return false;
    const char *name = certified_name(tls->peer, &client->server->options);
    *out = (struct credentials){.user = bytes_of(name == NULL ? "" : name), .is_certified = true};
    return true;
}

struct access client_access(const struct client *client, struct answers *answers) {
    return (struct access){.catalog = client->server->catalog,
                           .principal = client->principal,
                           .vhost = client->vhost_name,
                           .answers = answers};
}

struct vhost *client_choose_vhost(struct client *client, struct bytes name, struct error *err) {
    bytes_free(&client->vhost_name);
    client->vhost_name = bytes_copy(name);
    struct access access = client_access(client, &client->answers);
    if (access_check_vhost(&access, err))
        return catalog_find_vhost(access.catalog, name);
    await_if_undecided(client, err);
    return NULL;
}

bool client_log_in_again(struct client *client, struct credentials credentials, struct error *err) {
    struct principal *later = log_in(client, credentials, err);
    if (later == NULL)
        return await_if_undecided(client, err);
    struct access access = client_access(client, &client->answers);
    access.principal = later;
    bool ok = principal_can_renew(client->principal, later)
                  ? access_check_vhost(&access, err) || await_if_undecided(client, err)
                  : error_set(err, REPLY_PRECONDITION_FAILED, "the new secret is another user's");
    if (ok)
        answers_clear(&client->answers);
    if (ok && principal_takes_renewal(client->principal))
        principal_renew(client->principal, &later);
    principal_release(&later);
    return ok;
}

bool client_update_secret(struct client *client, struct bytes secret, struct error *err) {
    struct access access = client_access(client, &client->answers);
    if (!principal_takes_renewal(client->principal))
        return access_check_vhost(&access, err) || await_if_undecided(client, err);
    if (client_log_in_again(client, (struct credentials){.user = client->user, secret}, err))
        return true;
    bool is_refused = err->code == REPLY_ACCESS_REFUSED || err->code == REPLY_PRECONDITION_FAILED;
    if (is_refused)
        client_log(client, LEVEL_WARNING, "the new secret of user '%.*s' was refused: %s",
                   BYTES_ARG(client->user), error_detail(err));
    return is_refused &&
           error_set(err, REPLY_NOT_ALLOWED, "New secret was refused by one of the backends");
}
