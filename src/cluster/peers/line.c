#include "cluster/peers/line.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "os/tls_session.h"

#define MAGIC "CONEY\n"
#define OTHER_SECRET "its cluster secret differs from this node's"
enum { PROOFS_SIZE = TLS_SECRETS_MAX * LINE_PROOF_SIZE, FRAME_PROOFS = 0 };
enum { MAGIC_SIZE = sizeof MAGIC - 1, VERSION_END = MAGIC_SIZE + 2, LINGER_MS = 1000 };
/* A frame's buffer grows as bytes arrive, since the length in its header is not trusted. */
enum { FIRST_ROOM_BYTES = 2 * MIB };

enum end { DIALER, ACCEPTOR };
enum stage { AWAIT_GREETING, AWAIT_PROOF, AWAIT_HEADER, AWAIT_REST, FAILED };

struct peer_line {
    struct socket *socket; /* NULL once closed */
    const struct line_events *events;
    void *ctx;
    const struct line_secrets *secrets;
    enum end end;
    /* What a dialer needs to try again with its second secret. */
    struct os *os;
    struct endpoint where; /* owns its host */
    struct tls_context *tls;
    size_t secret_offered;

    enum stage stage;
    bool is_receiving; /* freeing is deferred while this is set */
    unsigned silent_ticks;
    bool has_refused; /* the refusal is still being sent */
    uint8_t greetings[2][LINE_GREETING_SIZE];
    uint8_t binding[TLS_BINDING_SIZE];
    uint8_t their_proofs[PROOFS_SIZE];
    /* A frame that comes in pieces: its kind and lengths, and what has come of its head and body.
     */
    struct line_frame partial;
    struct buffer arrived;
};

static enum end other_end(const struct peer_line *line) {
    return line->end == DIALER ? ACCEPTOR : DIALER;
}

static void fail(struct peer_line *line, const char *reason, bool refused) {
    if (line->stage == FAILED)
        return;
    line->stage = FAILED;
    line->events->failed(line->ctx, reason, refused);
}

/* The prover's end is part of what is signed, so that a proof cannot be sent back as the answer,
 * and the TLS session, so that it cannot be passed on to another node. */
static void compute_proofs(const struct peer_line *line, enum end prover,
                           uint8_t out[PROOFS_SIZE]) {
    uint8_t text[1 + sizeof line->greetings + sizeof line->binding] = {(uint8_t)prover};
    memcpy(text + 1, line->greetings, sizeof line->greetings);
    memcpy(text + 1 + sizeof line->greetings, line->binding, sizeof line->binding);
    memset(out, 0, PROOFS_SIZE);
    for (size_t i = 0; i < line->secrets->count; i++) {
        struct bytes secret = line->secrets->items[i];
        if (HMAC(EVP_sha256(), secret.data, (int)secret.len, text, sizeof text,
                 out + i * LINE_PROOF_SIZE, NULL) == NULL)
            abort(); /* out of memory */
    }
}

static bool shares_a_secret(const struct peer_line *line) {
    uint8_t expected[PROOFS_SIZE];
    compute_proofs(line, other_end(line), expected);
    for (size_t ours = 0; ours < line->secrets->count; ours++)
        for (size_t theirs = 0; theirs < TLS_SECRETS_MAX; theirs++)
            if (CRYPTO_memcmp(expected + ours * LINE_PROOF_SIZE,
                              line->their_proofs + theirs * LINE_PROOF_SIZE, LINE_PROOF_SIZE) == 0)
                return true;
    return false;
}

static void send_proofs(struct peer_line *line) {
    compute_proofs(line, line->end, buffer_extend(socket_output(line->socket), PROOFS_SIZE));
}

static bool is_greeting(struct bytes data) {
    return data.len >= VERSION_END && bytes_starts_with(data, BYTES(MAGIC));
}

static const char *other_version(struct bytes greeting) {
    if (load_u16(greeting.data + MAGIC_SIZE) == 1)
        return "it runs Coney 1.0.0, and the upgrade needs one full stop: stop every node, upgrade "
               "them all, and start them again";
    return "it speaks another version of the cluster protocol";
}

static void begin_proving(struct peer_line *line, const struct tls_session *session) {
    if (session != NULL)
        tls_session_binding(session, line->binding);
    if (line->end == DIALER)
        send_proofs(line);
}

static size_t take_greeting(struct peer_line *line, struct bytes data) {
    if (data.len < LINE_GREETING_SIZE)
        return 0;
    memcpy(line->greetings[other_end(line)], data.data, LINE_GREETING_SIZE);
    line->stage = AWAIT_PROOF;
    const struct tls_session *session = socket_tls_session(line->socket);
    if (session != NULL && !tls_session_is_ready(session))
        fail(line, "its TLS session broke", false);
    else if (!is_greeting(data))
        fail(line, "it is not a Coney node", true);
    else if (load_u16(data.data + MAGIC_SIZE) != LINE_VERSION)
        fail(line, other_version(data), true);
    else
        begin_proving(line, session);
    return LINE_GREETING_SIZE;
}

static size_t take_proofs(struct peer_line *line, struct bytes data) {
    if (data.len < PROOFS_SIZE)
        return 0;
    memcpy(line->their_proofs, data.data, PROOFS_SIZE);
    if (!shares_a_secret(line)) {
        line->has_refused = line->end == ACCEPTOR;
        if (line->has_refused)
            memset(buffer_extend(socket_output(line->socket), PROOFS_SIZE), 0, PROOFS_SIZE);
        fail(line, OTHER_SECRET, true);
        return PROOFS_SIZE;
    }
    if (line->end == ACCEPTOR)
        send_proofs(line);
    line->stage = AWAIT_HEADER;
    line->events->proven(line->ctx);
    return PROOFS_SIZE;
}

static void take_proofs_again(struct peer_line *line, struct bytes proofs) {
    if (proofs.len == PROOFS_SIZE)
        bytes_put(line->their_proofs, proofs);
    if (proofs.len != PROOFS_SIZE || !shares_a_secret(line))
        fail(line, OTHER_SECRET, true);
}

static void deliver(struct peer_line *line, struct line_frame frame) {
    if (frame.kind == FRAME_PROOFS)
        take_proofs_again(line, frame.head);
    else
        line->events->received(line->ctx, &frame);
    slice_release(&frame.body);
}

static size_t take_header(struct peer_line *line, struct bytes data) {
    if (data.len < LINE_HEADER_SIZE)
        return 0;
    struct line_frame frame = {.kind = data.data[0], .service = data.data[1]};
    size_t head_len = load_u32(data.data + 2);
    size_t body_len = load_u32(data.data + 6);
    if (head_len > PEER_HEAD_MAX || body_len > PEER_BODY_MAX) {
        fail(line, "it sent a frame that is too large", true);
        return LINE_HEADER_SIZE;
    }
    const uint8_t *rest = data.data + LINE_HEADER_SIZE;
    if (data.len - LINE_HEADER_SIZE >= head_len + body_len) {
        frame.head = (struct bytes){rest, head_len};
        if (body_len > 0)
            frame.body = slice_copy((struct bytes){rest + head_len, body_len});
        deliver(line, frame);
        return LINE_HEADER_SIZE + head_len + body_len;
    }
    frame.head.len = head_len;
    frame.body.bytes.len = body_len;
    line->partial = frame;
    buffer_reserve(&line->arrived, min_u64(head_len + body_len, FIRST_ROOM_BYTES));
    line->stage = AWAIT_REST;
    return LINE_HEADER_SIZE;
}

static size_t take_rest(struct peer_line *line, struct bytes data) {
    struct line_frame frame = line->partial;
    size_t missing = frame.head.len + frame.body.bytes.len - line->arrived.len;
    size_t taken = min_u64(missing, data.len);
    write_bytes(&line->arrived, (struct bytes){data.data, taken});
    if (taken == missing) {
        frame.body = buffer_take(&line->arrived);
        frame.head.data = frame.body.bytes.data;
        frame.body.bytes = bytes_skip(frame.body.bytes, frame.head.len);
        line->stage = AWAIT_HEADER;
        deliver(line, frame);
    }
    return taken;
}

static size_t take(struct peer_line *line, struct bytes data) {
    switch (line->stage) {
    case AWAIT_GREETING:
        return take_greeting(line, data);
    case AWAIT_PROOF:
        return take_proofs(line, data);
    case AWAIT_HEADER:
        return take_header(line, data);
    case AWAIT_REST:
        return take_rest(line, data);
    case FAILED:
        break;
    }
    return data.len;
}

static void free_if_unused(struct peer_line *line) {
    if (line->socket != NULL || line->is_receiving)
        return;
    buffer_free(&line->arrived);
    free((void *)line->where.host);
    free(line);
}

static size_t on_received(void *ctx, struct bytes data) {
    struct peer_line *line = ctx;
    size_t used = 0;
    line->silent_ticks = 0;
    line->is_receiving = true;
    while (line->socket != NULL && used < data.len) {
        size_t taken = take(line, bytes_skip(data, used));
        if (taken == 0)
            break;
        used += taken;
    }
    line->is_receiving = false;
    free_if_unused(line);
    return used;
}

static void dial(struct peer_line *line);

static void on_handshake_failed(struct peer_line *line, const struct tls_session *session,
                                const char *reason) {
    enum tls_refusal refusal = tls_session_refusal(session);
    if (is_greeting(tls_session_opening(session))) {
        fail(line, other_version(tls_session_opening(session)), true);
    } else if (refusal == TLS_OTHER_SECRET && line->end == DIALER &&
               ++line->secret_offered < line->secrets->count) {
        socket_abort(&line->socket);
        dial(line);
        tls_session_offer_secret(socket_tls_session(line->socket), line->secret_offered);
    } else if (refusal == TLS_OTHER_SECRET) {
        fail(line, OTHER_SECRET, true);
    } else if (refusal == TLS_OTHER_MEANS) {
        fail(line, "it uses certificates, and this node has no cluster.ssl_options", true);
    } else {
        fail(line, reason, refusal == TLS_OTHER_FAULT);
    }
}

static void on_closed(void *ctx, const char *reason) {
    struct peer_line *line = ctx;
    const struct tls_session *session = socket_tls_session(line->socket);
    if (reason == NULL)
        reason = "it closed the connection";
    if (session != NULL && line->stage == AWAIT_GREETING)
        on_handshake_failed(line, session, reason);
    else
        fail(line, reason, false);
}

static const struct socket_events socket_events = {.received = on_received, .closed = on_closed};

static void greet(struct peer_line *line) {
    uint8_t *greeting = line->greetings[line->end];
    uint8_t *nonce = store_u16(bytes_put(greeting, BYTES(MAGIC)), LINE_VERSION);
    os_random(line->os, nonce, LINE_GREETING_SIZE - VERSION_END);
    socket_send(line->socket, (struct bytes){greeting, LINE_GREETING_SIZE});
}

static void dial(struct peer_line *line) {
    line->socket = socket_connect(line->os, line->where, line->tls, &socket_events, line);
    greet(line);
}

struct peer_line *line_accept(struct os *os, struct socket *socket,
                              const struct line_secrets *secrets) {
    struct peer_line *line = memory_alloc(sizeof *line);
    *line = (struct peer_line){.socket = socket, .secrets = secrets, .end = ACCEPTOR, .os = os};
    socket_start(socket, &socket_events, line);
    greet(line);
    return line;
}

struct peer_line *line_dial(struct os *os, struct endpoint where, struct tls_context *tls,
                            const struct line_secrets *secrets) {
    struct peer_line *line = memory_alloc(sizeof *line);
    where.host = memory_strdup(where.host);
    *line =
        (struct peer_line){.secrets = secrets, .end = DIALER, .os = os, .where = where, .tls = tls};
    dial(line);
    return line;
}

void line_watch(struct peer_line *line, const struct line_events *events, void *ctx) {
    line->events = events;
    line->ctx = ctx;
}

void line_close(struct peer_line **line) {
    if (*line == NULL)
        return;
    if ((*line)->has_refused)
        socket_close(&(*line)->socket, LINGER_MS);
    else
        socket_abort(&(*line)->socket);
    free_if_unused(*line);
    *line = NULL;
}

void line_close_after_sending(struct peer_line **line) {
    if (*line == NULL)
        return;
    socket_close(&(*line)->socket, LINGER_MS);
    free_if_unused(*line);
    *line = NULL;
}

bool line_prove_again(struct peer_line *line) {
    bool is_proven = line->stage == AWAIT_HEADER || line->stage == AWAIT_REST;
    if (is_proven && !shares_a_secret(line))
        return false;
    if (is_proven || (line->stage == AWAIT_PROOF && line->end == DIALER)) {
        uint8_t proofs[PROOFS_SIZE];
        compute_proofs(line, line->end, proofs);
        line_send(line, (struct line_frame){.kind = FRAME_PROOFS, .head = {proofs, sizeof proofs}});
    }
    return true;
}

void line_send(struct peer_line *line, struct line_frame frame) {
    assert(frame.head.len <= PEER_HEAD_MAX && frame.body.bytes.len <= PEER_BODY_MAX);
    uint8_t *out = buffer_extend(socket_output(line->socket), LINE_HEADER_SIZE + frame.head.len);
    out = store_u8(out, frame.kind);
    out = store_u8(out, frame.service);
    out = store_u32(out, (uint32_t)frame.head.len);
    out = store_u32(out, (uint32_t)frame.body.bytes.len);
    bytes_put(out, frame.head);
    if (frame.body.block != NULL)
        socket_send_slice(line->socket, frame.body);
    else if (frame.body.bytes.len > 0)
        socket_send(line->socket, frame.body.bytes);
}

struct socket *line_socket(const struct peer_line *line) {
    return line->socket;
}

unsigned line_tick(struct peer_line *line) {
    return ++line->silent_ticks;
}
