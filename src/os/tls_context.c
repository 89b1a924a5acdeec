#include "base/bytes.h"
#include "base/memory.h"
#include "os/tls_private.h"

#include <openssl/err.h>
#include <stdio.h>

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

/* OpenSSL keeps a list for each version, and each setter passes over the other's names. A version
 * for which no cipher is named keeps its defaults. */
static bool choose_ciphers(SSL_CTX *ssl, const char *ciphers, struct error *err) {
    if (ciphers == NULL)
        return true;
    bool has_new = strstr(ciphers, "TLS_") != NULL && SSL_CTX_set_ciphersuites(ssl, ciphers) == 1;
    bool has_old = SSL_CTX_set_cipher_list(ssl, ciphers) == 1;
    if (!has_new && !has_old)
        return cannot_use(err, "ciphers", ciphers);
    ERR_clear_error();
    return true;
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
    if (!choose_ciphers(ssl, tls->options.ciphers, err) ||
        !load_identity(ssl, &tls->options, err) || !load_authorities(ssl, &tls->options, err)) {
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

int64_t tls_context_expiry_s(const struct tls_context *tls) {
    const X509 *own = SSL_CTX_get0_certificate(tls->ssl);
    int64_t first_s = own != NULL ? tls_certificate_expiry_s(own) : INT64_MAX;
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(tls->ssl, &chain);
    for (int i = 0; i < sk_X509_num(chain); i++) {
        int64_t expiry_s = tls_certificate_expiry_s(sk_X509_value(chain, i));
        first_s = expiry_s < first_s ? expiry_s : first_s;
    }
    return first_s;
}
