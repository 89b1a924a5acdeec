/* tls.h: certificates and settings for the sockets that use TLS. OpenSSL's TLS library is first
 * touched when a context is made. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

struct tls_context;

enum tls_version { TLS_1_2 = 1 << 0, TLS_1_3 = 1 << 1 };

/* RabbitMQ's ssl_options. Strings may be NULL, and are copied. */
struct tls_options {
    const char *cacertfile; /* NULL trusts the system's authorities, for outgoing sockets only */
    const char *certfile;   /* may hold the chain, and the key too if there is no keyfile */
    const char *keyfile;
    const char *password; /* of the key */
    const char *ciphers;  /* OpenSSL's names, of either version, joined by ':' */
    unsigned versions;    /* a set of tls_version; 0 is all */
    unsigned chain_max;   /* a peer's certificate and its intermediates; 0 is OpenSSL's limit */
    bool verify_peer;     /* an outgoing socket also checks the name it connected to... */
    bool skip_name_check; /* ...unless this is set */
    bool fail_if_no_peer_cert; /* with verify_peer, on incoming sockets */
    bool honor_cipher_order;
    /* Between the nodes of a cluster: TLS 1.3 alone, and each end verifies the other, by its
     * certificate or, without a certfile, by the secrets of tls_context_set_secrets. */
    bool is_for_peers;
};

/* One context serves both directions. NULL on failure, with the file and the cause in `err`. */
struct tls_context *tls_context_new(const struct tls_options *options, struct error *err);

/* Reads the files again, for new connections. On failure the old ones stay in use. */
bool tls_context_reload(struct tls_context *tls, struct error *err);
void tls_context_free(struct tls_context **tls); /* its sockets live on; harmless if NULL */

/* For new connections between peers, which then need one secret in common. Takes 10 ms for each. */
enum { TLS_SECRETS_MAX = 2 };
void tls_context_set_secrets(struct tls_context *tls, const struct bytes *secrets, size_t count);

/* When the first certificate of certfile and cacertfile expires, as Unix time; INT64_MAX if there
 * is none. */
int64_t tls_context_expiry_s(const struct tls_context *tls);

enum tls_name_kind { TLS_NAME_DNS, TLS_NAME_IP, TLS_NAME_EMAIL, TLS_NAME_URI };

struct tls_alt_name {
    enum tls_name_kind kind;
    char *value;
};

/* A certificate that was verified. A name with a NUL in it is left out. */
struct tls_certificate {
    char *subject, *issuer; /* as RabbitMQ writes them: "CN=alice,O=Acme" */
    char *common_name;      /* several are joined by ','; NULL if there is none */
    char *validity;         /* "2024-01-01T00:00:00Z - 2025-01-01T00:00:00Z" */
    struct tls_alt_name *alt_names;
    size_t alt_name_count;
};

struct tls_session_info {
    const char *protocol;               /* "tlsv1.3" */
    const char *cipher;                 /* "TLS_AES_256_GCM_SHA384" */
    const struct tls_certificate *peer; /* NULL if the peer showed none, or it was not verified */
};
