#include "os/tls_session.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "os/tls_private.h"

#include <openssl/err.h>

struct tls_session {
    SSL *ssl;
    BIO_METHOD *method;
    struct bytes received; /* what OpenSSL has yet to take, during tls_session_decrypt */
    struct buffer *ciphertext;
    bool is_ready;
    struct tls_certificate *peer;
    struct tls_session_info info;
};

/* A BIO of our own, because a memory BIO would copy each byte once more and keep its buffer. */
static int bio_read(BIO *bio, char *out, size_t capacity, size_t *len) {
    struct tls_session *session = BIO_get_data(bio);
    *len = min_u64(capacity, session->received.len);
    BIO_clear_retry_flags(bio);
    if (*len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, session->received.data, *len);
    session->received = bytes_skip(session->received, *len);
    return 1;
}

static int bio_write(BIO *bio, const char *data, size_t len, size_t *written) {
    struct tls_session *session = BIO_get_data(bio);
    write_bytes(session->ciphertext, (struct bytes){(const uint8_t *)data, len});
    *written = len;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void *allocated(void *object) {
    if (object == NULL)
        abort(); /* out of memory, as in base/memory.h */
    return object;
}

static void attach_bio(struct tls_session *session) {
    session->method = allocated(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket"));
    BIO_meth_set_read_ex(session->method, bio_read);
    BIO_meth_set_write_ex(session->method, bio_write);
    BIO_meth_set_ctrl(session->method, bio_control);
    BIO *bio = allocated(BIO_new(session->method));
    BIO_set_data(bio, session);
    BIO_set_init(bio, 1);
    SSL_set_bio(session->ssl, bio, bio);
}

static void become_client(SSL *ssl, const struct tls_context *tls, const char *server_name) {
    SSL_set_connect_state(ssl);
    SSL_set_tlsext_host_name(ssl, server_name);
    if (!tls->options.verify_peer)
        return;
    if (!tls->options.skip_name_check)
        SSL_set1_host(ssl, server_name); /* which takes an address too */
    if (tls->options.cacertfile == NULL) {
        /* On this session alone: a public authority must never vouch for a client. */
        X509_STORE *system = allocated(X509_STORE_new());
        X509_STORE_set_default_paths(system);
        SSL_set0_verify_cert_store(ssl, system);
    }
}

struct tls_session *tls_session_new(struct tls_context *tls, const char *server_name,
                                    struct buffer *ciphertext) {
    struct tls_session *session = memory_zalloc(sizeof *session);
    session->ssl = allocated(SSL_new(tls->ssl));
    session->ciphertext = ciphertext;
    attach_bio(session);
    if (server_name != NULL)
        become_client(session->ssl, tls, server_name);
    else
        SSL_set_accept_state(session->ssl);
    return session;
}

void tls_session_free(struct tls_session *session) {
    SSL_free(session->ssl);
    BIO_meth_free(session->method);
    tls_certificate_free(session->peer);
    free(session);
}

void tls_session_greet(struct tls_session *session) {
    SSL_do_handshake(session->ssl);
}

bool tls_session_is_ready(const struct tls_session *session) {
    return session->is_ready;
}

static bool verifies_peer(const SSL *ssl) {
    return SSL_get_verify_mode(ssl) & SSL_VERIFY_PEER;
}

static bool fail(struct tls_session *session, struct error *err) {
    session->is_ready = false;
    const char *reason = tls_take_failure();
    long verdict = SSL_get_verify_result(session->ssl);
    if (verifies_peer(session->ssl) && verdict != X509_V_OK)
        return error_set(err, REPLY_PLAIN, "TLS: the peer's certificate is refused: %s",
                         X509_verify_cert_error_string(verdict));
    return error_set(err, REPLY_PLAIN, "TLS: %s", reason);
}

enum tls_outcome tls_session_decrypt(struct tls_session *session, struct bytes received,
                                     struct buffer *plain, struct error *err) {
    session->received = received;
    ERR_clear_error(); /* or SSL_get_error would blame this session for another's */
    size_t len;
    while (SSL_read_ex(session->ssl, buffer_reserve(plain, SSL3_RT_MAX_PLAIN_LENGTH),
                       SSL3_RT_MAX_PLAIN_LENGTH, &len) == 1)
        plain->len += len;
    session->received = (struct bytes){0};
    session->is_ready |= SSL_is_init_finished(session->ssl);
    switch (SSL_get_error(session->ssl, 0)) {
    case SSL_ERROR_WANT_READ:
        return TLS_GOES_ON;
    case SSL_ERROR_ZERO_RETURN:
        return TLS_ENDED;
    default:
        fail(session, err);
        return TLS_FAILED;
    }
}

bool tls_session_encrypt(struct tls_session *session, struct bytes plain, struct error *err) {
    size_t written;
    return SSL_write_ex(session->ssl, plain.data, plain.len, &written) == 1 || fail(session, err);
}

void tls_session_end(struct tls_session *session) {
    if (session->is_ready && !(SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(session->ssl);
}

const struct tls_session_info *tls_session_describe(struct tls_session *session) {
    if (session->info.protocol != NULL)
        return &session->info;
    if (!session->is_ready)
        return NULL;
    const SSL *ssl = session->ssl;
    const X509 *peer = SSL_get0_peer_certificate(ssl);
    if (peer != NULL && verifies_peer(ssl) && SSL_get_verify_result(ssl) == X509_V_OK)
        session->peer = tls_certificate_read(peer);
    session->info = (struct tls_session_info){
        .protocol = SSL_version(ssl) == TLS1_3_VERSION ? "tlsv1.3" : "tlsv1.2",
        .cipher = SSL_CIPHER_standard_name(SSL_get_current_cipher(ssl)),
        .peer = session->peer,
    };
    return &session->info;
}
