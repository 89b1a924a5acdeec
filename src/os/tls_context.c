#include "base/buffer.h"
#include "base/memory.h"
#include "os/tls_private.h"

#include <openssl/err.h>
#include <stdio.h>

/* Only key exchanges after which a stolen private key does not open recorded traffic. */
#define DEFAULT_TLS_1_2_CIPHERS "DEFAULT:!kRSA:!PSK:!SRP"
/* The fastest on processors with AES instructions, which servers have. */
#define DEFAULT_PEER_CIPHER "TLS_AES_128_GCM_SHA256"

const char *tls_take_failure(void) {
    unsigned long code = ERR_peek_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason != NULL ? reason : "unknown TLS error";
}

static bool cannot_use(struct error *err, const char *what, const char *value) {
    return error_set(err, REPLY_PLAIN, "cannot use the TLS %s '%s': %s", what, value,
                     tls_take_failure());
}

/* OpenSSL's own callback would ask at the terminal when there is no password. */
static int give_password(char *out, int size, int is_writing, void *password) {
    (void)is_writing;
    int len = snprintf(out, (size_t)size, "%s", password != NULL ? (const char *)password : "");
    return len < size ? len : -1;
}

static bool load_identity(SSL_CTX *ssl, const struct tls_options *options, struct error *err) {
    if (options->certfile == NULL)
        return true;
    const char *keyfile = options->keyfile != NULL ? options->keyfile : options->certfile;
    SSL_CTX_set_default_passwd_cb(ssl, give_password);
    SSL_CTX_set_default_passwd_cb_userdata(ssl, (void *)options->password);
    if (SSL_CTX_use_certificate_chain_file(ssl, options->certfile) != 1)
        return cannot_use(err, "certificate", options->certfile);
    if (SSL_CTX_use_PrivateKey_file(ssl, keyfile, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(ssl) != 1)
        return cannot_use(err, "key", keyfile);
    return true;
}

static bool load_authorities(SSL_CTX *ssl, const struct tls_options *options, struct error *err) {
    if (options->cacertfile == NULL)
        return true;
    if (SSL_CTX_load_verify_file(ssl, options->cacertfile) != 1)
        return cannot_use(err, "CA certificate", options->cacertfile);
    /* Java's clients pick their certificate by these names. */
    SSL_CTX_set_client_CA_list(ssl, SSL_load_client_CA_file(options->cacertfile));
    return true;
}

/* OpenSSL keeps a list for each version. The one for TLS 1.2 takes only OpenSSL's own names, not
 * those of the standard, which for that version have "_WITH_" in them. */
static void sort_ciphers(const char *ciphers, struct buffer *older, struct buffer *newer) {
    char *copy = memory_strdup(ciphers);
    for (char *rest = copy, *name; (name = strsep(&rest, ":")) != NULL;) {
        if (strstr(name, "_WITH_") != NULL)
            buffer_printf(older, "%s:", OPENSSL_cipher_name(name));
        else if (name[0] != '\0')
            buffer_printf(strncmp(name, "TLS_", strlen("TLS_")) == 0 ? newer : older, "%s:", name);
    }
    free(copy);
}

/* A version for which no cipher is named keeps its defaults. Names that OpenSSL lacks are passed
 * over, as long as the version is left with one. */
static bool choose_ciphers(SSL_CTX *ssl, const struct tls_options *options, struct error *err) {
    const char *fallback = options->is_for_peers ? DEFAULT_PEER_CIPHER : "";
    const char *ciphers = options->ciphers != NULL ? options->ciphers : fallback;
    struct buffer older = {0}, newer = {0};
    sort_ciphers(ciphers, &older, &newer);
    const char *tls_1_2 = older.len > 0 ? (const char *)older.data : DEFAULT_TLS_1_2_CIPHERS;
    bool ok = SSL_CTX_set_cipher_list(ssl, tls_1_2) == 1 &&
              (newer.len == 0 || SSL_CTX_set_ciphersuites(ssl, (const char *)newer.data) == 1);
    buffer_free(&older);
    buffer_free(&newer);
    return ok || cannot_use(err, "ciphers", ciphers);
}

static void set_policy(SSL_CTX *ssl, const struct tls_options *options) {
    SSL_CTX_set_min_proto_version(ssl,
                                  options->versions == TLS_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION);
    SSL_CTX_set_max_proto_version(ssl,
                                  options->versions == TLS_1_2 ? TLS1_2_VERSION : TLS1_3_VERSION);
    if (options->chain_max > 0)
        SSL_CTX_set_verify_depth(ssl, (int)options->chain_max - 1);
    int verify = options->fail_if_no_peer_cert ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    SSL_CTX_set_verify(ssl, options->verify_peer ? SSL_VERIFY_PEER | verify : SSL_VERIFY_NONE,
                       NULL);
    if (options->honor_cipher_order)
        SSL_CTX_set_options(ssl, SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_dh_auto(ssl, 1);
    if (!options->is_for_peers) /* peers are few, and releasing allocates for each record */
        SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);

    /* Connections are long-lived, and a resumed one would skip the check of its certificate. */
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 0);
}

bool tls_context_reload(struct tls_context *tls, struct error *err) {
    ERR_clear_error();
    SSL_CTX *ssl = SSL_CTX_new(TLS_method());
    if (ssl == NULL)
        return error_set(err, REPLY_PLAIN, "cannot start OpenSSL: %s", tls_take_failure());
    set_policy(ssl, &tls->options);
    if (!choose_ciphers(ssl, &tls->options, err) || !load_identity(ssl, &tls->options, err) ||
        !load_authorities(ssl, &tls->options, err)) {
        SSL_CTX_free(ssl);
        return false;
    }
    SSL_CTX_free(tls->ssl);
    tls->ssl = ssl;
    return true;
}

static const char *copy_if_set(const char *text) {
    return text != NULL ? memory_strdup(text) : NULL;
}

struct tls_context *tls_context_new(const struct tls_options *options, struct error *err) {
    struct tls_context *tls = memory_zalloc(sizeof *tls);
    tls->options = *options;
    tls->options.cacertfile = copy_if_set(options->cacertfile);
    tls->options.certfile = copy_if_set(options->certfile);
    tls->options.keyfile = copy_if_set(options->keyfile);
    tls->options.password = copy_if_set(options->password);
    tls->options.ciphers = copy_if_set(options->ciphers);
    if (options->is_for_peers) {
        tls->options.versions = TLS_1_3;
        tls->options.verify_peer = tls->options.fail_if_no_peer_cert = true;
    }
    if (!tls_context_reload(tls, err))
        tls_context_free(&tls);
    return tls;
}

void tls_context_free(struct tls_context **tls) {
    if (*tls == NULL)
        return;
    const struct tls_options *options = &(*tls)->options;
    free((void *)options->cacertfile);
    free((void *)options->certfile);
    free((void *)options->keyfile);
    free((void *)options->password);
    free((void *)options->ciphers);
    SSL_CTX_free((*tls)->ssl);
    free(*tls);
    *tls = NULL;
}

static int64_t earlier_expiry_s(int64_t first_s, const X509 *x509) {
    int64_t expiry_s = x509 != NULL ? tls_certificate_expiry_s(x509) : INT64_MAX;
    return expiry_s < first_s ? expiry_s : first_s;
}

int64_t tls_context_expiry_s(const struct tls_context *tls) {
    int64_t first_s = earlier_expiry_s(INT64_MAX, SSL_CTX_get0_certificate(tls->ssl));
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(tls->ssl, &chain);
    for (int i = 0; i < sk_X509_num(chain); i++)
        first_s = earlier_expiry_s(first_s, sk_X509_value(chain, i));
    STACK_OF(X509_OBJECT) *trusted = X509_STORE_get0_objects(SSL_CTX_get_cert_store(tls->ssl));
    for (int i = 0; i < sk_X509_OBJECT_num(trusted); i++)
        first_s =
            earlier_expiry_s(first_s, X509_OBJECT_get0_X509(sk_X509_OBJECT_value(trusted, i)));
    return first_s;
}
