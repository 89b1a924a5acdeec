#include "catalog/password.h"

#include "base/endian.h"

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/crypto.h>
#include <openssl/md5.h>
#include <openssl/sha.h>

/* These calls are deprecated in favour of EVP, whose providers take 2 MB of memory in a node that
 * has no other use for them. */

static void digest_sha256(const uint8_t *salt, struct bytes password, uint8_t *out) {
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, salt, PASSWORD_SALT_BYTES);
    SHA256_Update(&context, password.data, password.len);
    SHA256_Final(out, &context);
}

static void digest_sha512(const uint8_t *salt, struct bytes password, uint8_t *out) {
    SHA512_CTX context;
    SHA512_Init(&context);
    SHA512_Update(&context, salt, PASSWORD_SALT_BYTES);
    SHA512_Update(&context, password.data, password.len);
    SHA512_Final(out, &context);
}

static void digest_md5(const uint8_t *salt, struct bytes password, uint8_t *out) {
    MD5_CTX context;
    MD5_Init(&context);
    MD5_Update(&context, salt, PASSWORD_SALT_BYTES);
    MD5_Update(&context, password.data, password.len);
    MD5_Final(out, &context);
}

static const struct digest {
    size_t len;
    void (*make)(const uint8_t *salt, struct bytes password, uint8_t *out);
} digests[] = {
    [HASHING_SHA256] = {SHA256_DIGEST_LENGTH, digest_sha256},
    [HASHING_SHA512] = {SHA512_DIGEST_LENGTH, digest_sha512},
    [HASHING_MD5] = {MD5_DIGEST_LENGTH, digest_md5},
};

enum password_hashing password_hashing_of(struct bytes hash, enum password_hashing fallback) {
    for (enum password_hashing hashing = 0; hashing < ARRAY_LEN(digests); hashing++)
        if (hash.len == PASSWORD_SALT_BYTES + digests[hashing].len)
            return hashing;
    return fallback;
}

struct bytes password_hash(enum password_hashing hashing, uint32_t salt, struct bytes password,
                           uint8_t out[PASSWORD_HASH_MAX_BYTES]) {
    digests[hashing].make(out, password, store_u32(out, salt));
    return (struct bytes){out, PASSWORD_SALT_BYTES + digests[hashing].len};
}

bool password_is_usable(enum password_hashing hashing, struct bytes hash) {
    if (hash.len <= PASSWORD_SALT_BYTES)
        return false;
    uint8_t space[PASSWORD_HASH_MAX_BYTES];
    struct bytes of_nothing = password_hash(hashing, load_u32(hash.data), BYTES(""), space);
    return hash.len == of_nothing.len && !bytes_equal(hash, of_nothing);
}

struct user *password_check(const struct catalog *catalog, struct bytes name,
                            struct bytes password) {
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

static const struct tag {
    const char *name;
    unsigned roles;
} known_tags[] = {
    {"management", ROLE_MANAGEMENT},
    {"policymaker", ROLE_MANAGEMENT | ROLE_POLICYMAKER},
    {"monitoring", ROLE_MANAGEMENT | ROLE_MONITORING},
    {"administrator", ROLE_MANAGEMENT | ROLE_POLICYMAKER | ROLE_MONITORING | ROLE_ADMINISTRATOR},
    {"impersonator", ROLE_IMPERSONATOR},
};

unsigned roles_of_tags(struct bytes tags) {
    unsigned roles = 0;
    while (tags.len > 0) {
        const uint8_t *comma = memchr(tags.data, ',', tags.len);
        struct bytes tag = {tags.data, comma == NULL ? tags.len : (size_t)(comma - tags.data)};
        for (size_t i = 0; i < ARRAY_LEN(known_tags); i++)
            if (bytes_is(tag, known_tags[i].name))
                roles |= known_tags[i].roles;
        tags = bytes_skip(tags, tag.len + (comma != NULL));
    }
    return roles;
}
