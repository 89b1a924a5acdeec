/* tls_private.h: what the files that call OpenSSL share. */
#pragma once

#include "os/tls_session.h"

#include <openssl/ssl.h>

enum { TLS_KEY_SIZE = 32, TLS_KEY_ID_SIZE = 16 };

/* The pre-shared keys. Each session has a copy, whose last two fields its handshake sets. */
struct tls_keys {
    uint8_t keys[TLS_SECRETS_MAX][TLS_KEY_SIZE], ids[TLS_SECRETS_MAX][TLS_KEY_ID_SIZE];
    size_t count;
    size_t offered;           /* by a client */
    enum tls_refusal refusal; /* by a server */
};

void tls_keys_attach(SSL *ssl, struct tls_keys *keys); /* which must outlive `ssl` */

struct tls_context {
    struct tls_options options; /* owns its strings */
    SSL_CTX *ssl;
    struct tls_keys keys;
};

/* For a blocking connection to that server. Any thread may call it. */
SSL *tls_client_new(const struct tls_context *tls, const char *server_name);

/* The root cause among this thread's OpenSSL errors, which it clears. */
const char *tls_take_failure(void);

struct tls_certificate *tls_certificate_read(const X509 *x509);
void tls_certificate_free(struct tls_certificate *certificate); /* harmless if NULL */
int64_t tls_certificate_expiry_s(const X509 *x509);
