/* tls_session.h: one connection's TLS, as a filter between plain and encrypted bytes. No I/O.
 * Any thread may use a session, but only one at a time. */
#pragma once

#include "base/buffer.h"
#include "os/tls.h"

struct tls_session;

/* A client of `server_name`, or the server if that is NULL. Any of the calls below may append to
 * `ciphertext`, which is for the peer and must stay where it is. */
struct tls_session *tls_session_new(struct tls_context *tls, const char *server_name,
                                    struct buffer *ciphertext);
void tls_session_free(struct tls_session *session);
void tls_session_write_to(struct tls_session *session, struct buffer *ciphertext); /* from now on */
bool tls_session_is_for_peers(const struct tls_session *session);

void tls_session_greet(struct tls_session *session);          /* a client speaks first */
bool tls_session_is_ready(const struct tls_session *session); /* past the handshake, not failed */

enum tls_outcome { TLS_GOES_ON, TLS_ENDED, TLS_FAILED };

/* Takes all of `received`, and appends to `plain` what that has completed. */
enum tls_outcome tls_session_decrypt(struct tls_session *session, struct bytes received,
                                     struct buffer *plain, struct error *err);
bool tls_session_encrypt(struct tls_session *session, struct bytes plain, struct error *err);
void tls_session_end(struct tls_session *session); /* harmless to repeat */

const struct tls_session_info *tls_session_describe(struct tls_session *session);

/* The rest is for connections between peers. */

/* Why the session has failed. */
enum tls_refusal {
    TLS_NO_REFUSAL,   /* it has not */
    TLS_OTHER_SECRET, /* the server does not have the secret that the client offered */
    TLS_WILL_RETRY,   /* the same, but it has the one that the client will offer next */
    TLS_OTHER_MEANS,  /* we have only secrets, and the peer used none */
    TLS_OTHER_FAULT,
};
enum tls_refusal tls_session_refusal(const struct tls_session *session);

/* The first few bytes from the peer, which tell what it speaks if that is not TLS. */
struct bytes tls_session_opening(const struct tls_session *session);

/* A client offers the first secret, unless it is told otherwise before it greets. */
void tls_session_offer_secret(struct tls_session *session, size_t position);

/* A value that the two ends of this session share, and no other (RFC 9266). Once it is ready. */
enum { TLS_BINDING_SIZE = 32 };
void tls_session_binding(const struct tls_session *session, uint8_t out[TLS_BINDING_SIZE]);
