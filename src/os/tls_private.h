/* tls_private.h: what the files that call OpenSSL share. */
#pragma once

#include "os/tls.h"

#include <openssl/ssl.h>

struct tls_context {
    struct tls_options options; /* owns its strings */
    SSL_CTX *ssl;
};

/* The root cause among this thread's OpenSSL errors, which it clears. */
const char *tls_take_failure(void);

struct tls_certificate *tls_certificate_read(const X509 *x509);
void tls_certificate_free(struct tls_certificate *certificate); /* harmless if NULL */
int64_t tls_certificate_expiry_s(const X509 *x509);
