/* TLS 1.3 between nodes that have no certificates: an external pre-shared key, made from the
 * cluster's secret, with a fresh key exchange in each handshake (RFC 8446, psk_dhe_ke).
 *
 * OpenSSL offers one such key in a handshake. Its identity is that key's id followed by the ids of
 * the client's other keys, so a server can tell a wrong secret from a second try to come. */
#include "base/memory.h"
#include "os/tls_private.h"

#include <assert.h>

/* A recorded handshake lets guesses be checked offline, so each is made to cost some 10 ms. */
enum { STRETCH_ROUNDS = 20000 };

static const unsigned char salt[] = "Coney peer link";
static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};

void tls_context_set_secrets(struct tls_context *tls, const struct bytes *secrets, size_t count) {
    assert(count <= TLS_SECRETS_MAX);
    tls->keys = (struct tls_keys){.count = tls->options.certfile == NULL ? count : 0};
    for (size_t i = 0; i < tls->keys.count; i++) {
        uint8_t digest[SHA512_DIGEST_LENGTH];
        if (PKCS5_PBKDF2_HMAC((const char *)secrets[i].data, (int)secrets[i].len, salt, sizeof salt,
                              STRETCH_ROUNDS, EVP_sha512(), sizeof digest, digest) != 1)
            abort(); /* out of memory */
        memcpy(tls->keys.keys[i], digest, TLS_KEY_SIZE);
        memcpy(tls->keys.ids[i], digest + TLS_KEY_SIZE, TLS_KEY_ID_SIZE);
    }
}

static SSL_SESSION *session_for(SSL *ssl, const uint8_t key[TLS_KEY_SIZE]) {
    SSL_SESSION *session = SSL_SESSION_new();
    if (session == NULL || SSL_SESSION_set1_master_key(session, key, TLS_KEY_SIZE) != 1)
        abort(); /* out of memory */
    SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256));
    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION);
    SSL_SESSION_set1_id_context(session, salt, sizeof salt);
    return session;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *len,
                     SSL_SESSION **session) {
    (void)digest; /* only one cipher is on offer */
    const struct tls_keys *keys = SSL_get_app_data(ssl);
    *identity = keys->ids[keys->offered];
    *len = (keys->count - keys->offered) * TLS_KEY_ID_SIZE;
    *session = session_for(ssl, keys->keys[keys->offered]);
    return 1;
}

/* Without a session the handshake fails, as there is no certificate to go on with. */
static int find_key(SSL *ssl, const unsigned char *identity, size_t len, SSL_SESSION **session) {
    struct tls_keys *keys = SSL_get_app_data(ssl);
    *session = NULL;
    keys->refusal = TLS_OTHER_SECRET;
    for (size_t at = 0; at + TLS_KEY_ID_SIZE <= len; at += TLS_KEY_ID_SIZE) {
        for (size_t i = 0; i < keys->count; i++) {
            if (CRYPTO_memcmp(identity + at, keys->ids[i], TLS_KEY_ID_SIZE) != 0)
                continue;
            keys->refusal = at == 0 ? TLS_NO_REFUSAL : TLS_WILL_RETRY;
            *session = at == 0 ? session_for(ssl, keys->keys[i]) : NULL;
            return 1;
        }
    }
    return 1;
}

void tls_keys_attach(SSL *ssl, struct tls_keys *keys) {
    SSL_set_app_data(ssl, keys);
    SSL_set_psk_use_session_callback(ssl, offer_key);
    SSL_set_psk_find_session_callback(ssl, find_key);
    /* OpenSSL wants this of a server that verifies. No authority is trusted, so a peer that shows
     * a certificate in place of the key is refused. */
    SSL_set_session_id_context(ssl, salt, sizeof salt);
}
