#include "cluster/wire.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "cluster/peers.h"
#include "os/os.h"

#define MAGIC "CONEY\n"
enum { MAGIC_SIZE = sizeof MAGIC - 1, VERSION_END = MAGIC_SIZE + 2, LINGER_MS = 1000 };

enum end { DIALER, ACCEPTOR };
enum stage { AWAIT_GREETING, AWAIT_PROOF, AWAIT_HEADER, AWAIT_REST, FAILED };

struct wire {
    struct socket *socket; /* NULL once closed */
    const struct wire_events *events;
    void *ctx;
    struct bytes secret;
    enum end end;
    enum stage stage;
    bool is_receiving; /* so it is freed only when that is over */
    unsigned silent_ticks;
    uint8_t greetings[2][WIRE_GREETING_SIZE];
    /* A frame that comes in pieces. Its head and body share one block. */
    struct wire_frame partial;
    size_t filled;
};

static enum end other_end(const struct wire *wire) {
    return wire->end == DIALER ? ACCEPTOR : DIALER;
}

static void fail(struct wire *wire, const char *reason, bool refused) {
    if (wire->stage == FAILED)
        return;
    wire->stage = FAILED;
    wire->events->failed(wire->ctx, reason, refused);
}

/* The prover's end is part of what is signed, so that a proof cannot be sent back as the answer. */
static void compute_proof(const struct wire *wire, enum end prover, uint8_t out[WIRE_PROOF_SIZE]) {
    uint8_t text[1 + sizeof wire->greetings] = {(uint8_t)prover};
    memcpy(text + 1, wire->greetings, sizeof wire->greetings);
    if (HMAC(EVP_sha256(), wire->secret.data, (int)wire->secret.len, text, sizeof text, out,
             NULL) == NULL)
        abort(); /* out of memory */
}

static void send_proof(struct wire *wire) {
    compute_proof(wire, wire->end, buffer_extend(socket_output(wire->socket), WIRE_PROOF_SIZE));
}

static size_t take_greeting(struct wire *wire, struct bytes data) {
    if (data.len < WIRE_GREETING_SIZE)
        return 0;
    memcpy(wire->greetings[other_end(wire)], data.data, WIRE_GREETING_SIZE);
    wire->stage = AWAIT_PROOF;
    if (memcmp(data.data, MAGIC, MAGIC_SIZE) != 0)
        fail(wire, "it is not a Coney node, or only one of the two uses TLS", true);
    else if (wire->end == DIALER)
        send_proof(wire);
    return WIRE_GREETING_SIZE;
}

static size_t take_proof(struct wire *wire, struct bytes data) {
    if (data.len < WIRE_PROOF_SIZE)
        return 0;
    uint8_t expected[WIRE_PROOF_SIZE];
    compute_proof(wire, other_end(wire), expected);
    if (CRYPTO_memcmp(expected, data.data, WIRE_PROOF_SIZE) != 0) {
        fail(wire, "its cluster secret differs from this node's", true);
    } else if (load_u16(wire->greetings[other_end(wire)] + MAGIC_SIZE) != WIRE_VERSION) {
        fail(wire, "it speaks another version of the cluster protocol", true);
    } else {
        if (wire->end == ACCEPTOR)
            send_proof(wire);
        wire->stage = AWAIT_HEADER;
        wire->events->proven(wire->ctx);
    }
    return WIRE_PROOF_SIZE;
}

static void deliver(struct wire *wire, struct wire_frame frame) {
    wire->events->received(wire->ctx, &frame);
    slice_release(&frame.body);
}

static size_t take_header(struct wire *wire, struct bytes data) {
    if (data.len < WIRE_HEADER_SIZE)
        return 0;
    struct wire_frame frame = {.kind = data.data[0], .service = data.data[1]};
    size_t head_len = load_u32(data.data + 2);
    size_t body_len = load_u32(data.data + 6);
    if (head_len > PEER_HEAD_MAX || body_len > PEER_BODY_MAX) {
        fail(wire, "it sent a frame that is too large", true);
        return WIRE_HEADER_SIZE;
    }
    const uint8_t *rest = data.data + WIRE_HEADER_SIZE;
    if (data.len - WIRE_HEADER_SIZE >= head_len + body_len) {
        frame.head = (struct bytes){rest, head_len};
        if (body_len > 0)
            frame.body = slice_copy((struct bytes){rest + head_len, body_len});
        deliver(wire, frame);
        return WIRE_HEADER_SIZE + head_len + body_len;
    }
    struct block *block = block_new(head_len + body_len);
    frame.head = (struct bytes){block->data, head_len};
    frame.body = (struct slice){block, {block->data + head_len, body_len}};
    wire->partial = frame;
    wire->filled = 0;
    wire->stage = AWAIT_REST;
    return WIRE_HEADER_SIZE;
}

static size_t take_rest(struct wire *wire, struct bytes data) {
    struct wire_frame frame = wire->partial;
    size_t missing = frame.head.len + frame.body.bytes.len - wire->filled;
    size_t taken = min_u64(missing, data.len);
    memcpy(frame.body.block->data + wire->filled, data.data, taken);
    wire->filled += taken;
    if (taken == missing) {
        wire->partial = (struct wire_frame){0};
        wire->stage = AWAIT_HEADER;
        deliver(wire, frame);
    }
    return taken;
}

static size_t take(struct wire *wire, struct bytes data) {
    switch (wire->stage) {
    case AWAIT_GREETING:
        return take_greeting(wire, data);
    case AWAIT_PROOF:
        return take_proof(wire, data);
    case AWAIT_HEADER:
        return take_header(wire, data);
    case AWAIT_REST:
        return take_rest(wire, data);
    case FAILED:
        break;
    }
    return data.len;
}

static void free_if_unused(struct wire *wire) {
    if (wire->socket != NULL || wire->is_receiving)
        return;
    slice_release(&wire->partial.body);
    free(wire);
}

static size_t on_received(void *ctx, struct bytes data) {
    struct wire *wire = ctx;
    size_t used = 0;
    wire->silent_ticks = 0;
    wire->is_receiving = true;
    while (wire->socket != NULL && used < data.len) {
        size_t taken = take(wire, bytes_skip(data, used));
        if (taken == 0)
            break;
        used += taken;
    }
    wire->is_receiving = false;
    free_if_unused(wire);
    return used;
}

static void on_drained(void *ctx) {
    struct wire *wire = ctx;
    if (wire->events->drained != NULL)
        wire->events->drained(wire->ctx);
}

static void on_closed(void *ctx, const char *reason) {
    struct wire *wire = ctx;
    if (wire->end == DIALER && wire->stage == AWAIT_PROOF)
        fail(wire, "it did not accept this node's cluster secret", true);
    else
        fail(wire, reason != NULL ? reason : "it closed the connection", false);
}

static const struct socket_events socket_events = {
    .received = on_received, .drained = on_drained, .closed = on_closed};

static struct wire *greet(struct os *os, struct wire *wire, enum end end, struct bytes secret) {
    wire->end = end;
    wire->secret = secret;
    uint8_t *greeting = wire->greetings[end];
    uint8_t *nonce = store_u16(bytes_put(greeting, BYTES(MAGIC)), WIRE_VERSION);
    os_random(os, nonce, WIRE_GREETING_SIZE - VERSION_END);
    socket_send(wire->socket, (struct bytes){greeting, WIRE_GREETING_SIZE});
    return wire;
}

struct wire *wire_accept(struct os *os, struct socket *socket, struct bytes secret) {
    struct wire *wire = memory_zalloc(sizeof *wire);
    wire->socket = socket;
    socket_start(socket, &socket_events, wire);
    return greet(os, wire, ACCEPTOR, secret);
}

struct wire *wire_dial(struct os *os, struct endpoint where, struct tls_context *tls,
                       struct bytes secret) {
    struct wire *wire = memory_zalloc(sizeof *wire);
    wire->socket = socket_connect(os, where, tls, &socket_events, wire);
    return greet(os, wire, DIALER, secret);
}

void wire_watch(struct wire *wire, const struct wire_events *events, void *ctx) {
    wire->events = events;
    wire->ctx = ctx;
}

void wire_close(struct wire **wire) {
    if (*wire == NULL)
        return;
    socket_abort(&(*wire)->socket);
    free_if_unused(*wire);
    *wire = NULL;
}

void wire_close_after_sending(struct wire **wire) {
    if (*wire == NULL)
        return;
    socket_close(&(*wire)->socket, LINGER_MS);
    free_if_unused(*wire);
    *wire = NULL;
}

void wire_send(struct wire *wire, struct wire_frame frame) {
    assert(frame.head.len <= PEER_HEAD_MAX && frame.body.bytes.len <= PEER_BODY_MAX);
    uint8_t *out = buffer_extend(socket_output(wire->socket), WIRE_HEADER_SIZE + frame.head.len);
    out = store_u8(out, frame.kind);
    out = store_u8(out, frame.service);
    out = store_u32(out, (uint32_t)frame.head.len);
    out = store_u32(out, (uint32_t)frame.body.bytes.len);
    bytes_put(out, frame.head);
    if (frame.body.block != NULL)
        socket_send_slice(wire->socket, frame.body);
    else if (frame.body.bytes.len > 0)
        socket_send(wire->socket, frame.body.bytes);
}

struct socket *wire_socket(const struct wire *wire) {
    return wire->socket;
}

unsigned wire_tick(struct wire *wire) {
    return ++wire->silent_ticks;
}
