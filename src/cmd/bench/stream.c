/* stream.c: the stream protocol. A publisher's number is its route, and a message is an AMQP 1.0
 * data section. */
#include "base/checksum.h"
#include "base/numbers.h"
#include "cmd/bench/dialect.h"
#include "codec/stream/command.h"
#include "codec/stream/entry.h"
#include "os/socket.h"

enum { FRAME_MESSAGES = 100, FRAME_BYTES = 512 * 1024, CREDIT = 50, MOST_IDS = 256 };

#define DATA_SECTION BYTES("\x00\x53\x75\xb0")

struct state {
    unsigned awaited; /* the key of a frame, or 0 once it has come */
    bool is_tuned;
};

static size_t begin_request(struct peer *peer, enum stream_key key) {
    size_t opened = stream_frame_open(socket_output(peer->socket), key, 1);
    write_u32(socket_output(peer->socket), key);
    ((struct state *)peer->state)->awaited = key | KEY_RESPONSE;
    return opened;
}

static bool call(struct peer *peer, size_t opened) {
    const struct state *state = peer->state;
    stream_frame_close(socket_output(peer->socket), opened);
    while (state->awaited != 0)
        if (!driver_await(peer->driver, "an answer in the stream protocol"))
            return false;
    return true;
}

static bool log_in(struct peer *peer) {
    size_t opened = begin_request(peer, KEY_SASL_AUTHENTICATE);
    struct buffer plain = {0};
    buffer_printf(&plain, "%c%s%c%s", 0, peer->target->user, 0, peer->target->password);
    write_stream_string(socket_output(peer->socket), BYTES("PLAIN"));
    write_long_string(socket_output(peer->socket), buffer_bytes(&plain));
    buffer_free(&plain);
    bool ok = call(peer, opened);
    while (ok && !((struct state *)peer->state)->is_tuned)
        ok = driver_await(peer->driver, "tune");
    return ok;
}

static bool open_connection(struct peer *peer) {
    size_t opened = begin_request(peer, KEY_PEER_PROPERTIES);
    write_u32(socket_output(peer->socket), 1);
    write_stream_pair(socket_output(peer->socket), BYTES("product"), BYTES("coney-bench"));
    if (!call(peer, opened) || !call(peer, begin_request(peer, KEY_SASL_HANDSHAKE)) ||
        !log_in(peer))
        return false;
    opened = begin_request(peer, KEY_OPEN);
    write_stream_string(socket_output(peer->socket), bytes_of(peer->target->vhost));
    return call(peer, opened);
}

static void close_connection(struct peer *peer) {
    if (peer->driver->failed)
        return;
    size_t opened = begin_request(peer, KEY_CLOSE);
    write_u16(socket_output(peer->socket), CODE_OK);
    write_stream_string(socket_output(peer->socket), BYTES("done"));
    call(peer, opened);
}

static bool declare_publishers(struct peer *peer) {
    const struct topology *topology = &peer->load->topology;
    for (uint64_t route = 0; route < topology_routes(topology); route++) {
        size_t opened = begin_request(peer, KEY_DECLARE_PUBLISHER);
        struct buffer *out = socket_output(peer->socket);
        write_u8(out, (uint8_t)route);
        write_stream_string(out, BYTES(""));
        write_stream_string(out, bytes_of(topology_queue(topology, route).text));
        if (!call(peer, opened))
            return false;
    }
    return true;
}

/* Routes come in turn, so each one's messages lie a fixed distance apart. */
static void publish(struct peer *peer, const struct outgoing *messages, size_t count) {
    const struct load *load = peer->load;
    struct buffer *out = socket_output(peer->socket);
    size_t routes = topology_routes(&load->topology);
    uint32_t size = (uint32_t)load->body.len;
    uint32_t most = (uint32_t)min_u64(FRAME_MESSAGES, FRAME_BYTES / size + 1);
    for (size_t first = 0; first < min_u64(routes, count); first++) {
        for (size_t i = first; i < count;) {
            uint32_t now = (uint32_t)min_u64(most, (count - i + routes - 1) / routes);
            size_t opened = stream_frame_open(out, KEY_PUBLISH, 1);
            write_u8(out, (uint8_t)messages[i].route);
            write_u32(out, now);
            for (; now > 0; now--, i += routes) {
                uint8_t *to =
                    store_u32(store_u64(buffer_extend(out, 20), messages[i].number), 8 + size);
                store_u32(bytes_put(to, DATA_SECTION), size);
                dialect_put_body(out, load, messages[i].stamp);
            }
            stream_frame_close(out, opened);
        }
    }
}

static bool subscribe(struct peer *peer, size_t subscription, uint64_t queue) {
    const char *start = peer->load->options->stream_offset;
    size_t opened = begin_request(peer, KEY_SUBSCRIBE);
    struct buffer *out = socket_output(peer->socket);
    write_u8(out, (uint8_t)subscription);
    write_stream_string(out, bytes_of(topology_queue(&peer->load->topology, queue).text));
    write_u16(out, strcmp(start, "first") == 0 ? OFFSET_FIRST : OFFSET_NEXT);
    write_u16(out, CREDIT);
    write_u32(out, 0);
    return call(peer, opened);
}

static void take_chunk(struct peer *peer, struct cursor *in) {
    uint8_t subscription = read_u8(in);
    read_bytes(in, 1 + 1 + 2 + 4 + 8 + 8 + 8);
    uint32_t crc = read_u32(in);
    uint32_t size = read_u32(in);
    read_bytes(in, 8);
    struct cursor entries = cursor_over(read_bytes(in, size));
    if (checksum_zlib(entries.rest) != crc)
        peer_fail(peer, "delivered a chunk with a wrong checksum", (struct bytes){0});
    for (struct stream_entry entry;
         cursor_has_more(&entries) && read_stream_entry(&entries, &entry);)
        peer_delivered(peer, subscription,
                       bytes_skip(entry.content, min_u64(entry.content.len, DATA_SECTION.len + 4)));
    struct buffer *out = socket_output(peer->socket);
    size_t opened = stream_frame_open(out, KEY_CREDIT, 1);
    write_u8(out, subscription);
    write_u16(out, 1);
    stream_frame_close(out, opened);
}

static void take_frame(struct peer *peer, struct cursor *in) {
    struct state *state = peer->state;
    unsigned key = read_u16(in);
    read_u16(in);
    if (key == KEY_DELIVER) {
        take_chunk(peer, in);
    } else if (key == KEY_PUBLISH_CONFIRM) {
        read_bytes(in, 1 + 4);
        while (cursor_has_more(in) && peer->load->options->confirms > 0)
            peer_confirmed(peer, read_u64(in), false);
    } else if (key == KEY_TUNE) {
        struct buffer *out = socket_output(peer->socket);
        size_t opened = stream_frame_open(out, KEY_TUNE | KEY_RESPONSE, 1);
        write_u32(out, read_u32(in));
        write_u32(out, 0);
        stream_frame_close(out, opened);
        state->is_tuned = true;
        driver_wake(peer->driver);
    } else if (key == state->awaited) {
        read_u32(in);
        unsigned code = read_u16(in);
        if (code != CODE_OK)
            driver_fail(peer->driver, "the broker refused stream command %#x with code %#x",
                        key - KEY_RESPONSE, code);
        peer->closed_well = key == (KEY_CLOSE | KEY_RESPONSE);
        state->awaited = 0;
        driver_wake(peer->driver);
    } else if (key != KEY_HEARTBEAT) {
        driver_fail(peer->driver, "the broker sent stream command %#x", key);
    }
}

static size_t received(struct peer *peer, struct bytes data) {
    for (struct cursor in = cursor_over(data);;) {
        size_t used = data.len - in.rest.len;
        struct cursor frame = cursor_over(read_long_string(&in));
        if (in.failed)
            return used;
        take_frame(peer, &frame);
    }
}

static const char *contradiction(const struct bench_options *options) {
    if (!bench_uses_streams(options) || !bench_uses_exchange(options, "default") ||
        options->queues > MOST_IDS)
        return "--protocol stream needs --queue-type stream, no --exchange and at most 256 "
               "--queues";
    const char *start = options->stream_offset;
    if (start != NULL && strcmp(start, "first") != 0 && strcmp(start, "next") != 0)
        return "--protocol stream reads only from --stream-offset first or next";
    return NULL;
}

const struct dialect stream_dialect = {
    .name = "stream",
    .port = 5552,
    .state_size = sizeof(struct state),
    .contradiction = contradiction,
    .open = open_connection,
    .received = received,
    .close = close_connection,
    .prepare_to_publish = declare_publishers,
    .publish = publish,
    .subscribe = subscribe,
};
