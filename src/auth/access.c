#include "auth/access.h"

#include "auth/state.h"
#include "catalog/route_cost.h"
#include "codec/amqp091/table.h"
#include "message/message.h"

const char *access_right_name(enum access_right right) {
    static const char *const names[ACCESS_RIGHT_COUNT] = {"configure", "write", "read"};
    return names[right];
}

const char *permission_scope_name(enum permission_scope scope) {
    static const char *const names[] = {"vhost", "queue", "exchange", "topic"};
    return names[scope];
}

static struct bytes user_of(const struct access *access) {
    return access->principal != NULL ? access->principal->name : BYTES("");
}

static bool refuse(const struct access *access, const struct permission *permission,
                   const char *cause, struct error *err) {
    struct bytes user = user_of(access);
    if (permission->scope == SCOPE_VHOST)
        return error_set(err, REPLY_NOT_ALLOWED, "access to vhost '%.*s' refused for user '%.*s'%s",
                         BYTES_ARG(access->vhost), BYTES_ARG(user), cause);
    const char *right = access_right_name(permission->right);
    struct label label =
        resource_label(permission->scope == SCOPE_QUEUE ? RESOURCE_QUEUE : RESOURCE_EXCHANGE,
                       permission->name, access->vhost);
    if (permission->scope == SCOPE_TOPIC)
        return error_set(err, REPLY_ACCESS_REFUSED,
                         "%s access to topic '%.*s' in %s refused for user '%.*s'%s", right,
                         BYTES_ARG(permission->key), label.text, BYTES_ARG(user), cause);
    return error_set(err, REPLY_ACCESS_REFUSED, "%s access to %s refused for user '%.*s'%s", right,
                     label.text, BYTES_ARG(user), cause);
}

static bool check(struct access *access, struct permission permission, struct error *err) {
    struct principal *principal = access->principal;
    if (access->unrestricted)
        return true;
    if (principal == NULL || principal->ended != NULL)
        return refuse(access, &permission, ": the login has ended", err);
    const struct auth_backend *backend = principal->backend;
    const char *cause = "";
    permission.vhost = access->vhost;
    enum verdict verdict =
        backend->decide != NULL ? backend->decide(access, &permission, &cause) : VERDICT_UNKNOWN;
    if (verdict == VERDICT_UNKNOWN)
        verdict = answers_check(access->answers, principal, &permission);
    if (verdict == VERDICT_UNKNOWN)
        return refuse_as_undecided(err);
    if (verdict == VERDICT_FAILED)
        return error_set(err, REPLY_INTERNAL_ERROR,
                         "back end '%s' failed to check the permissions of user '%.*s'",
                         backend->name, BYTES_ARG(principal->name));
    return verdict == VERDICT_ALLOW || refuse(access, &permission, cause, err);
}

bool access_may_wait(const struct access *access) {
    return access->principal != NULL && access->principal->backend->ask != NULL;
}

bool access_check_vhost(struct access *access, struct error *err) {
    if (catalog_find_vhost(access->catalog, access->vhost) == NULL)
        return error_set(err, REPLY_NOT_ALLOWED, "vhost %.*s not found", BYTES_ARG(access->vhost));
    return check(access, (struct permission){.scope = SCOPE_VHOST}, err);
}

bool access_check(struct access *access, enum access_right right, enum resource_kind kind,
                  struct bytes name, struct error *err) {
    if (kind == RESOURCE_EXCHANGE && name.len == 0)
        name = BYTES("amq.default");
    enum permission_scope scope = kind == RESOURCE_QUEUE ? SCOPE_QUEUE : SCOPE_EXCHANGE;
    return check(access, (struct permission){scope, right, .name = name}, err);
}

bool access_check_any(struct access *access, enum resource_kind kind, struct bytes name,
                      struct error *err) {
    static const enum access_right rights[] = {ACCESS_READ, ACCESS_WRITE, ACCESS_CONFIGURE};
    for (size_t i = 0; i < ARRAY_LEN(rights); i++) {
        if (access_check(access, rights[i], kind, name, err))
            return true;
        if (err->code != REPLY_ACCESS_REFUSED)
            break;
    }
    return false;
}

struct queue_def *access_readable_queue(struct access *access, const struct vhost *vhost,
                                        struct bytes name, struct queue_owner asker,
                                        struct error *err) {
    if (!access_check(access, ACCESS_READ, RESOURCE_QUEUE, name, err))
        return NULL;
    struct queue_def *queue = vhost_require_queue(vhost, name, err);
    return queue != NULL && (access->unrestricted || queue_check_owner(queue, asker, err)) ? queue
                                                                                           : NULL;
}

struct exchange *access_writable_exchange(struct access *access, const struct vhost *vhost,
                                          struct bytes name, enum reply_code if_internal,
                                          struct error *err) {
    if (!access_check(access, ACCESS_WRITE, RESOURCE_EXCHANGE, name, err))
        return NULL;
    struct exchange *exchange = vhost_require_exchange(vhost, name, err);
    if (exchange == NULL || !exchange->internal)
        return exchange;
    error_set(err, if_internal, "cannot publish to internal %s", exchange_label(exchange).text);
    return NULL;
}

static inline bool allows_every_key(struct access *access, const struct exchange *exchange) {
    if (exchange->routes_as != EXCHANGE_TOPIC || access->unrestricted)
        return true;
    const struct principal *principal = access->principal;
    return principal != NULL && principal->backend->allows_every_key != NULL &&
           principal->backend->allows_every_key(access, exchange->name);
}

static bool check_key(struct access *access, enum access_right right,
                      const struct exchange *exchange, struct bytes key, struct error *err) {
    return check(access,
                 (struct permission){SCOPE_TOPIC, right, .name = exchange->name, .key = key}, err);
}

bool access_check_topic(struct access *access, enum access_right right,
                        const struct exchange *exchange, struct bytes key, struct error *err) {
    return allows_every_key(access, exchange) || check_key(access, right, exchange, key, err);
}

/* Continues past an undecided key, so that the back end gets all the questions at once. */
static bool check_keys(struct access *access, const struct exchange *exchange,
                       const struct message *message, struct error *err) {
    struct pattern_budget budget = pattern_budget_for_permission();
    access->budget = &budget;
    bool ok = check_key(access, ACCESS_WRITE, exchange, message->routing_key, err);
    struct bytes lists[] = {table_find(message->headers, "CC").data, message->hidden_keys};
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        for (struct field_value key;
             (ok || err->code == REPLY_UNDECIDED) && array_next(&lists[i], &key);)
            if (key.type == FIELD_STRING)
                ok &= check_key(access, ACCESS_WRITE, exchange, key.data, err);
    access->budget = NULL;
    return ok;
}

bool access_check_publish(struct access *access, const struct exchange *exchange,
                          const struct message *message, struct error *err) {
    return (allows_every_key(access, exchange) || check_keys(access, exchange, message, err)) &&
           route_check_cost(access->catalog, exchange, message, err);
}

bool access_check_user_id(struct access *access, struct bytes user_id, struct error *err) {
    struct principal *principal = access->principal;
    if (access->unrestricted || bytes_equal(user_id, user_of(access)))
        return true;
    if (principal != NULL)
        principal_refresh(principal);
    return (principal != NULL && (principal->roles & ROLE_IMPERSONATOR)) ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "user_id property set to '%.*s' but authenticated user was '%.*s'",
                     BYTES_ARG(user_id), BYTES_ARG(user_of(access)));
}
