#include "catalog/access.h"

#include "base/endian.h"
#include "base/pattern.h"
#include "catalog/route_cost.h"
#include "codec/amqp091/table.h"
#include "message/message.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

static const char *const right_names[ACCESS_RIGHT_COUNT] = {"configure", "write", "read"};

static const EVP_MD *(*const digests[])(void) = {
    [HASHING_SHA256] = EVP_sha256, [HASHING_SHA512] = EVP_sha512, [HASHING_MD5] = EVP_md5};

enum password_hashing password_hashing_of(struct bytes hash, enum password_hashing fallback) {
    for (enum password_hashing hashing = 0; hashing < ARRAY_LEN(digests); hashing++)
        if (hash.len == PASSWORD_SALT_BYTES + (size_t)EVP_MD_get_size(digests[hashing]()))
            return hashing;
    return fallback;
}

struct bytes password_hash(enum password_hashing hashing, uint32_t salt, struct bytes password,
                           uint8_t out[PASSWORD_HASH_MAX_BYTES]) {
    uint8_t *digest = store_u32(out, salt);
    unsigned len = 0;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context != NULL && EVP_DigestInit_ex(context, digests[hashing](), NULL) &&
              EVP_DigestUpdate(context, out, PASSWORD_SALT_BYTES) &&
              EVP_DigestUpdate(context, password.data, password.len) &&
              EVP_DigestFinal_ex(context, digest, &len);
    EVP_MD_CTX_free(context);
    return (struct bytes){out, ok ? PASSWORD_SALT_BYTES + len : 0};
}

bool password_is_usable(enum password_hashing hashing, struct bytes hash) {
    if (hash.len <= PASSWORD_SALT_BYTES)
        return false;
    uint8_t space[PASSWORD_HASH_MAX_BYTES];
    struct bytes of_nothing = password_hash(hashing, load_u32(hash.data), BYTES(""), space);
    return hash.len == of_nothing.len && !bytes_equal(hash, of_nothing);
}

struct user *access_login(const struct catalog *catalog, struct bytes name, struct bytes password) {
    struct user *user = catalog_find_user(catalog, name);
    bool has_hash = user != NULL && user->password_hash.len > PASSWORD_SALT_BYTES;
    uint8_t space[PASSWORD_HASH_MAX_BYTES];
    struct bytes hash =
        password_hash(has_hash ? user->hashing : HASHING_SHA256,
                      has_hash ? load_u32(user->password_hash.data) : 0, password, space);
    bool is_right = has_hash && password.len > 0 && hash.len == user->password_hash.len &&
                    CRYPTO_memcmp(hash.data, user->password_hash.data, hash.len) == 0;
    return is_right ? user : NULL;
}

/* NULL unless the user has permissions in the vhost. */
static const struct grant *current_grant(struct access *access) {
    if (access->generation != access->catalog->access_generation) {
        const struct vhost *vhost = catalog_find_vhost(access->catalog, access->vhost);
        const struct grant *grant = vhost == NULL ? NULL : vhost_find_grant(vhost, access->user);
        access->grant = grant != NULL && grant->has_permissions ? grant : NULL;
        access->generation = access->catalog->access_generation;
    }
    return access->grant;
}

bool access_check_vhost(struct access *access, struct error *err) {
    if (catalog_find_vhost(access->catalog, access->vhost) == NULL)
        return error_set(err, REPLY_NOT_ALLOWED, "vhost %.*s not found", BYTES_ARG(access->vhost));
    return access->unrestricted || current_grant(access) != NULL ||
           error_set(err, REPLY_NOT_ALLOWED, "access to vhost '%.*s' refused for user '%.*s'",
                     BYTES_ARG(access->vhost), BYTES_ARG(access->user));
}

static const char *cause_of_refusal(const struct pattern_budget *budget) {
    return budget->is_spent ? ": the permission's regular expression takes too many steps" : "";
}

bool access_check(struct access *access, enum access_right right, enum resource_kind kind,
                  struct bytes name, struct error *err) {
    if (access->unrestricted)
        return true;
    if (kind == RESOURCE_EXCHANGE && name.len == 0)
        name = BYTES("amq.default");
    const struct grant *grant = current_grant(access);
    struct pattern_budget budget = pattern_budget_for_permission();
    if (grant != NULL && pattern_matches_within(grant->patterns[right], name, &budget))
        return true;
    return error_set(err, REPLY_ACCESS_REFUSED, "%s access to %s refused for user '%.*s'%s",
                     right_names[right], resource_label(kind, name, access->vhost).text,
                     BYTES_ARG(access->user), cause_of_refusal(&budget));
}

bool access_check_any(struct access *access, enum resource_kind kind, struct bytes name,
                      struct error *err) {
    struct error unused;
    return access_check(access, ACCESS_READ, kind, name, &unused) ||
           access_check(access, ACCESS_WRITE, kind, name, &unused) ||
           access_check(access, ACCESS_CONFIGURE, kind, name, err);
}

/* NULL if nothing limits the user's keys on this exchange. */
static const struct topic_permission *find_topic(struct access *access,
                                                 const struct exchange *exchange) {
    if (exchange->routes_as != EXCHANGE_TOPIC || access->unrestricted)
        return NULL;
    const struct grant *grant = current_grant(access);
    return grant == NULL ? NULL : grant_find_topic(grant, exchange->name);
}

static bool check_key(struct access *access, enum access_right right,
                      const struct exchange *exchange, struct bytes key,
                      struct pattern_budget *budget, struct error *err) {
    const struct topic_permission *topic = find_topic(access, exchange);
    if (topic == NULL || pattern_matches_within(topic->patterns[right], key, budget))
        return true;
    return error_set(err, REPLY_ACCESS_REFUSED,
                     "%s access to topic '%.*s' in %s refused for user '%.*s'%s",
                     right_names[right], BYTES_ARG(key), exchange_label(exchange).text,
                     BYTES_ARG(access->user), cause_of_refusal(budget));
}

bool access_check_topic(struct access *access, enum access_right right,
                        const struct exchange *exchange, struct bytes key, struct error *err) {
    struct pattern_budget budget = pattern_budget_for_permission();
    return check_key(access, right, exchange, key, &budget, err);
}

static bool check_further_keys(struct access *access, const struct exchange *exchange,
                               struct bytes keys, struct pattern_budget *budget,
                               struct error *err) {
    for (struct field_value key; array_next(&keys, &key);)
        if (key.type == FIELD_STRING &&
            !check_key(access, ACCESS_WRITE, exchange, key.data, budget, err))
            return false;
    return true;
}

static bool check_keys(struct access *access, const struct exchange *exchange,
                       const struct message *message, struct error *err) {
    struct pattern_budget budget = pattern_budget_for_permission();
    struct bytes cc = table_find(message->headers, "CC").data;
    return check_key(access, ACCESS_WRITE, exchange, message->routing_key, &budget, err) &&
           check_further_keys(access, exchange, cc, &budget, err) &&
           check_further_keys(access, exchange, message->hidden_keys, &budget, err);
}

bool access_check_publish(struct access *access, const struct exchange *exchange,
                          const struct message *message, struct error *err) {
    return (find_topic(access, exchange) == NULL || check_keys(access, exchange, message, err)) &&
           route_check_cost(access->catalog, exchange, message, err);
}

bool access_check_user_id(struct access *access, struct bytes user_id, struct error *err) {
    if (access->unrestricted || bytes_equal(user_id, access->user))
        return true;
    const struct user *user = catalog_find_user(access->catalog, access->user);
    return (user != NULL && (user->roles & ROLE_IMPERSONATOR)) ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "user_id property set to '%.*s' but authenticated user was '%.*s'",
                     BYTES_ARG(user_id), BYTES_ARG(access->user));
}
