#include "os/tls_session.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "os/tls_private.h"

#include <assert.h>
#include <openssl/err.h>

/* AES-GCM is good for 2^24 records on one key (RFC 8446, 5.5). A connection between peers can
 * exceed that, and OpenSSL does not count. */
enum { WRITES_PER_KEY = 1 << 16, OPENING_SIZE = 8 };

struct tls_session {
    SSL *ssl;
    BIO_METHOD *method;
    struct bytes received; /* what OpenSSL has yet to take, during tls_session_decrypt */
    struct buffer *ciphertext;
    bool is_ready;
    struct tls_certificate *peer;
    struct tls_session_info info;

    bool is_for_peers;
    struct tls_keys *keys; /* NULL with certificates */
    enum tls_refusal refusal;
    uint32_t writes;
    uint8_t opening[OPENING_SIZE];
    size_t opening_len;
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
    if (tls->options.cacertfile == NULL && !tls->options.is_for_peers) {
        /* On this session alone: a public authority must never vouch for a client. */
        X509_STORE *system = allocated(X509_STORE_new());
        X509_STORE_set_default_paths(system);
        SSL_set0_verify_cert_store(ssl, system);
    }
}

SSL *tls_client_new(const struct tls_context *tls, const char *server_name) {
    SSL *ssl = allocated(SSL_new(tls->ssl));
    become_client(ssl, tls, server_name);
    return ssl;
}

struct tls_session *tls_session_new(struct tls_context *tls, const char *server_name,
                                    struct buffer *ciphertext) {
    struct tls_session *session = memory_zalloc(sizeof *session);
    session->ssl = allocated(SSL_new(tls->ssl));
    session->ciphertext = ciphertext;
    session->is_for_peers = tls->options.is_for_peers;
    attach_bio(session);
    if (session->is_for_peers && tls->options.certfile == NULL) {
        assert(tls->keys.count > 0);
        session->keys = memory_alloc(sizeof *session->keys);
        *session->keys = tls->keys;
        tls_keys_attach(session->ssl, session->keys);
    }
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
    free(session->keys);
    free(session);
}

void tls_session_write_to(struct tls_session *session, struct buffer *ciphertext) {
    session->ciphertext = ciphertext;
}

bool tls_session_is_for_peers(const struct tls_session *session) {
    return session->is_for_peers;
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

static enum tls_refusal find_refusal(const struct tls_session *session) {
    if (session->keys == NULL)
        return TLS_OTHER_FAULT;
    if (session->keys->refusal != TLS_NO_REFUSAL)
        return session->keys->refusal;
    switch (ERR_GET_REASON(ERR_peek_error())) {
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
        return TLS_OTHER_SECRET;
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
    case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
        return TLS_OTHER_MEANS;
    default:
        return TLS_OTHER_FAULT;
    }
}

static bool fail(struct tls_session *session, struct error *err) {
    session->is_ready = false;
    if (session->refusal == TLS_NO_REFUSAL)
        session->refusal = find_refusal(session);
    const char *reason = tls_take_failure();
    long verdict = SSL_get_verify_result(session->ssl);
    if (session->keys == NULL && verifies_peer(session->ssl) && verdict != X509_V_OK)
        return error_set(err, REPLY_PLAIN, "TLS: the peer's certificate is refused: %s",
                         X509_verify_cert_error_string(verdict));
    return error_set(err, REPLY_PLAIN, "TLS: %s", reason);
}

enum tls_outcome tls_session_decrypt(struct tls_session *session, struct bytes received,
                                     struct buffer *plain, struct error *err) {
    for (size_t i = 0; i < received.len && session->opening_len < OPENING_SIZE; i++)
        session->opening[session->opening_len++] = received.data[i];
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
    if (session->is_for_peers && ++session->writes % WRITES_PER_KEY == 0)
        SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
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

enum tls_refusal tls_session_refusal(const struct tls_session *session) {
    return session->refusal;
}

struct bytes tls_session_opening(const struct tls_session *session) {
    return (struct bytes){session->opening, session->opening_len};
}

void tls_session_offer_secret(struct tls_session *session, size_t position) {
    session->keys->offered = min_u64(position, session->keys->count - 1);
}

void tls_session_binding(const struct tls_session *session, uint8_t out[TLS_BINDING_SIZE]) {
    static const char label[] = "EXPORTER-Channel-Binding";
    if (SSL_export_keying_material(session->ssl, out, TLS_BINDING_SIZE, label, strlen(label), NULL,
                                   0, 0) != 1)
        abort(); /* out of memory */
}
