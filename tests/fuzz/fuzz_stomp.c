/* A client speaks STOMP to a whole node on a simulated machine, over TCP or a WebSocket. The first
 * byte chooses how far the client gets by itself, and the rest is sent in pieces. Whatever that is,
 * the node answers in valid frames and forgets the client once it has left. */
#include "base/cursor.h"
#include "client/inspect.h"
#include "codec/stomp/frame.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { TCP_PORT = 61613, WEB_PORT = 15674 };

enum start { START_TCP, START_HTTP, START_WEBSOCKET, START_LOGGED_IN, START_LOGGED_IN_ON_WEB };

/* In the input: the end of a piece, and the ack header of the last MESSAGE. */
enum { MARK_PAUSE = 0xfe, MARK_ACK = 0xfd };

struct client {
    struct socket *socket;
    enum start start;
    struct stomp_reader reader;
    struct buffer ack;
};

static size_t check_answers(void *context, struct bytes data) {
    struct client *client = context;
    if (client->start != START_TCP && client->start != START_LOGGED_IN)
        return data.len;
    struct bytes rest = data;
    struct stomp_frame frame;
    struct error err;
    enum stomp_status status;
    while ((status = stomp_read(&client->reader, &rest, &frame, &err)) == STOMP_COMPLETE) {
        if (bytes_is(frame.command, "MESSAGE")) {
            client->ack.len = 0;
            write_bytes(&client->ack, stomp_header(&frame, "message-id"));
        }
    }
    assert(status == STOMP_INCOMPLETE);
    return data.len - rest.len;
}

static void hung_up(void *context, const char *reason) {
    (void)reason;
    socket_abort(&((struct client *)context)->socket);
}

static void send_piece(struct client *client, struct bytes piece) {
    enum { FINAL_BINARY = 0x82, MASKED_WITH_16_BITS = 0xfe, MASKED = 0x80, SHORT_MAX = 125 };
    struct buffer *out = socket_output(client->socket);
    if (client->start == START_LOGGED_IN_ON_WEB) {
        write_u8(out, FINAL_BINARY);
        write_u8(out, piece.len > SHORT_MAX ? MASKED_WITH_16_BITS : MASKED | (uint8_t)piece.len);
        if (piece.len > SHORT_MAX)
            write_u16(out, (uint16_t)piece.len);
        write_u32(out, 0);
    }
    write_bytes(out, piece);
}

static void dial(struct node_rig *rig, struct client *client) {
    static const struct socket_events events = {.received = check_answers, .closed = hung_up};
    bool is_tcp = client->start == START_TCP || client->start == START_LOGGED_IN;
    struct endpoint where = {.host = "localhost", .port = is_tcp ? TCP_PORT : WEB_PORT};
    client->socket = socket_connect(rig->os, where, NULL, &events, client);
    if (!is_tcp && client->start != START_HTTP)
        socket_send(client->socket, BYTES("GET /ws HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\n"
                                          "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                                          "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"));
    if (client->start >= START_LOGGED_IN)
        send_piece(client, BYTES("CONNECT\naccept-version:1.2\n\n\0"));
}

static bool has_no_clients(void *node) {
    struct client_server_facts facts = client_server_facts(node_parts(node)->clients);
    return facts.connections == 0 && facts.channels == 0 && facts.publishers == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("stomp.listeners.tcp.1 = 61613\nweb_stomp.tcp.port = 15674\n"
                                    "web_stomp.use_http_auth = true\nstomp.max_frame_size = 2000");
    struct node_rig rig = {0};
    node_rig_start_with(&rig, config);
    struct cursor script = cursor_over((struct bytes){data, size});
    struct client client = {.start = read_u8(&script) % (START_LOGGED_IN_ON_WEB + 1),
                            .reader.max_frame_bytes = SIZE_MAX};
    dial(&rig, &client);
    struct buffer piece = {0};
    while (cursor_has_more(&script) && client.socket != NULL) {
        uint8_t c = read_u8(&script);
        if (c == MARK_ACK)
            write_bytes(&piece, buffer_bytes(&client.ack));
        else if (c != MARK_PAUSE)
            write_u8(&piece, c);
        if (c == MARK_PAUSE || !cursor_has_more(&script)) {
            send_piece(&client, buffer_bytes(&piece));
            piece.len = 0;
            sim_run_for(rig.sim, read_u8(&script));
        }
    }
    socket_close(&client.socket, RIG_TIMEOUT_MS);
    sim_run_for(rig.sim, 100);
    bool is_forgotten = sim_run_until(rig.sim, has_no_clients, rig.node, RIG_TIMEOUT_MS);
    assert(is_forgotten);
    node_rig_stop(&rig);
    buffer_free(&piece);
    buffer_free(&client.ack);
    buffer_free(&client.reader.unescaped);
    return 0;
}
