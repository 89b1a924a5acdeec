/* The internal database: the catalog's users and their permissions. It always answers at once. */
#include "auth/state.h"
#include "catalog/password.h"

static void log_in(struct auth_query *query) {
    const struct catalog *catalog = query->auth->catalog;
    const struct credentials *given = &query->credentials;
    const struct user *user = given->is_certified || given->is_vouched
                                  ? catalog_find_user(catalog, given->user)
                                  : password_check(catalog, given->user, given->password);
    if (user == NULL)
        auth_refuse(query, VERDICT_DENY,
                    given->is_vouched     ? "there is no such user"
                    : given->is_certified ? "the certificate names a user who does not exist"
                                          : "invalid credentials");
    else
        auth_accept(query, &(struct accepted_login){user->name, user->tags,
                                                    .login_epoch = user->login_epoch});
}

static bool refresh(struct principal *principal) {
    const struct user *user = catalog_find_user(principal->auth->catalog, principal->name);
    struct bytes tags = user != NULL ? user->tags : BYTES("");
    if (!bytes_equal(tags, principal->tags))
        principal_set_tags(principal, tags);
    return user != NULL && user->login_epoch == principal->login_epoch;
}

/* NULL unless the user has permissions in the vhost. */
static const struct grant *current_grant(struct access *access) {
    if (access->generation != access->catalog->access_generation) {
        const struct vhost *vhost = catalog_find_vhost(access->catalog, access->vhost);
        const struct grant *grant =
            vhost == NULL ? NULL : vhost_find_grant(vhost, access->principal->name);
        access->grant = grant != NULL && grant->has_permissions ? grant : NULL;
        access->generation = access->catalog->access_generation;
    }
    return access->grant;
}

/* NULL if nothing limits the user's keys on this exchange. */
static const struct topic_permission *find_topic(struct access *access, struct bytes exchange) {
    const struct grant *grant = current_grant(access);
    return grant == NULL ? NULL : grant_find_topic(grant, exchange);
}

static bool allows_every_key(struct access *access, struct bytes exchange) {
    return find_topic(access, exchange) == NULL;
}

static enum verdict match(const struct access *access, struct pattern *pattern, struct bytes text,
                          const char **cause) {
    struct pattern_budget own = pattern_budget_for_permission();
    struct pattern_budget *budget = access->budget != NULL ? access->budget : &own;
    if (pattern_matches_within(pattern, text, budget))
        return VERDICT_ALLOW;
    if (budget->is_spent)
        *cause = ": the permission's regular expression takes too many steps";
    return VERDICT_DENY;
}

static struct pattern *pattern_of(struct access *access, const struct topic_permission *topic,
                                  enum access_right right) {
    struct access_client *client = access->client;
    if (client == NULL)
        return topic->patterns[right];
    if (client->made_from != topic->patterns[right] || client->generation != access->generation) {
        pattern_free(&client->pattern);
        if (topic_permission_names_client(topic, right))
            client->pattern = topic_permission_for_client(access->grant, topic, right, client->id);
        client->made_from = topic->patterns[right];
        client->generation = access->generation;
    }
    return client->pattern != NULL ? client->pattern : topic->patterns[right];
}

static enum verdict decide(struct access *access, const struct permission *permission,
                           const char **cause) {
    if (permission->scope == SCOPE_TOPIC) {
        const struct topic_permission *topic = find_topic(access, permission->name);
        return topic == NULL ? VERDICT_ALLOW
                             : match(access, pattern_of(access, topic, permission->right),
                                     permission->key, cause);
    }
    const struct grant *grant = current_grant(access);
    if (grant == NULL)
        return VERDICT_DENY;
    return permission->scope == SCOPE_VHOST
               ? VERDICT_ALLOW
               : match(access, grant->patterns[permission->right], permission->name, cause);
}

static void describe(const struct principal *principal, struct buffer *lines) {
    catalog_for_each (struct vhost, vhost, &principal->auth->catalog->vhosts) {
        const struct grant *grant = vhost_find_grant(vhost, principal->name);
        if (grant != NULL && grant->has_permissions)
            buffer_printf(lines, "in vhost '%.*s': configure '%.*s', write '%.*s', read '%.*s'\n",
                          BYTES_ARG(vhost->name), BYTES_ARG(grant->sources[ACCESS_CONFIGURE]),
                          BYTES_ARG(grant->sources[ACCESS_WRITE]),
                          BYTES_ARG(grant->sources[ACCESS_READ]));
    }
}

static void log_in_locally(struct auth_query *query) {
    if (query->credentials.is_local)
        log_in(query);
    else
        auth_refuse(query, VERDICT_DENY, "it serves only clients on this machine");
}

#define CHECKS                                                                                     \
    .decide = decide, .allows_every_key = allows_every_key, .refresh = refresh, .describe = describe

const struct auth_backend internal_backend = {"internal", .log_in = log_in, CHECKS};
const struct auth_backend loopback_backend = {"internal_loopback", .log_in = log_in_locally,
                                              CHECKS};

void auth_end_internal_user(struct auth *auth, struct bytes name) {
    auth_revoke(auth, &internal_backend, name);
    auth_revoke(auth, &loopback_backend, name);
}
