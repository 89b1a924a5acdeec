#include "cluster/line.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "cluster/peers.h"
#include "os/os.h"

#define MAGIC "CONEY\n"
enum { MAGIC_SIZE = sizeof MAGIC - 1, VERSION_END = MAGIC_SIZE + 2, LINGER_MS = 1000 };
/* Room for more of a frame is made as it arrives, not on the word of its header. */
enum { FIRST_ROOM_BYTES = 2 * MIB };

enum end { DIALER, ACCEPTOR };
enum stage { AWAIT_GREETING, AWAIT_PROOF, AWAIT_HEADER, AWAIT_REST, FAILED };

struct peer_line {
    struct socket *socket; /* NULL once closed */
    const struct line_events *events;
    void *ctx;
    struct bytes secret;
    enum end end;
    enum stage stage;
    bool is_receiving; /* so it is freed only when that is over */
    unsigned silent_ticks;
    uint8_t greetings[2][LINE_GREETING_SIZE];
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

/* The prover's end is part of what is signed, so that a proof cannot be sent back as the answer. */
static void compute_proof(const struct peer_line *line, enum end prover,
                          uint8_t out[LINE_PROOF_SIZE]) {
    uint8_t text[1 + sizeof line->greetings] = {(uint8_t)prover};
    memcpy(text + 1, line->greetings, sizeof line->greetings);
    if (HMAC(EVP_sha256(), line->secret.data, (int)line->secret.len, text, sizeof text, out,
             NULL) == NULL)
        abort(); /* out of memory */
}

static void send_proof(struct peer_line *line) {
    compute_proof(line, line->end, buffer_extend(socket_output(line->socket), LINE_PROOF_SIZE));
}

static size_t take_greeting(struct peer_line *line, struct bytes data) {
    if (data.len < LINE_GREETING_SIZE)
        return 0;
    memcpy(line->greetings[other_end(line)], data.data, LINE_GREETING_SIZE);
    line->stage = AWAIT_PROOF;
    if (memcmp(data.data, MAGIC, MAGIC_SIZE) != 0)
        fail(line, "it is not a Coney node, or only one of the two uses TLS", true);
    else if (line->end == DIALER)
        send_proof(line);
    return LINE_GREETING_SIZE;
}

static size_t take_proof(struct peer_line *line, struct bytes data) {
    if (data.len < LINE_PROOF_SIZE)
        return 0;
    uint8_t expected[LINE_PROOF_SIZE];
    compute_proof(line, other_end(line), expected);
    if (CRYPTO_memcmp(expected, data.data, LINE_PROOF_SIZE) != 0) {
        fail(line, "its cluster secret differs from this node's", true);
    } else if (load_u16(line->greetings[other_end(line)] + MAGIC_SIZE) != LINE_VERSION) {
        fail(line, "it speaks another version of the cluster protocol", true);
    } else {
        if (line->end == ACCEPTOR)
            send_proof(line);
        line->stage = AWAIT_HEADER;
        line->events->proven(line->ctx);
    }
    return LINE_PROOF_SIZE;
}

static void deliver(struct peer_line *line, struct line_frame frame) {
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
        return take_proof(line, data);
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

static void on_drained(void *ctx) {
    struct peer_line *line = ctx;
    if (line->events->drained != NULL)
        line->events->drained(line->ctx);
}

static void on_closed(void *ctx, const char *reason) {
    struct peer_line *line = ctx;
    if (line->end == DIALER && line->stage == AWAIT_PROOF)
        fail(line, "it did not accept this node's cluster secret", true);
    else
        fail(line, reason != NULL ? reason : "it closed the connection", false);
}

static const struct socket_events socket_events = {
    .received = on_received, .drained = on_drained, .closed = on_closed};

static struct peer_line *greet(struct os *os, struct peer_line *line, enum end end,
                               struct bytes secret) {
    line->end = end;
    line->secret = secret;
    uint8_t *greeting = line->greetings[end];
    uint8_t *nonce = store_u16(bytes_put(greeting, BYTES(MAGIC)), LINE_VERSION);
    os_random(os, nonce, LINE_GREETING_SIZE - VERSION_END);
    socket_send(line->socket, (struct bytes){greeting, LINE_GREETING_SIZE});
    return line;
}

struct peer_line *line_accept(struct os *os, struct socket *socket, struct bytes secret) {
    struct peer_line *line = memory_zalloc(sizeof *line);
    line->socket = socket;
    socket_start(socket, &socket_events, line);
    return greet(os, line, ACCEPTOR, secret);
}

struct peer_line *line_dial(struct os *os, struct endpoint where, struct tls_context *tls,
                            struct bytes secret) {
    struct peer_line *line = memory_zalloc(sizeof *line);
    line->socket = socket_connect(os, where, tls, &socket_events, line);
    return greet(os, line, DIALER, secret);
}

void line_watch(struct peer_line *line, const struct line_events *events, void *ctx) {
    line->events = events;
    line->ctx = ctx;
}

void line_close(struct peer_line **line) {
    if (*line == NULL)
        return;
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
