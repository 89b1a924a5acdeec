#include "client/websocket.h"

#include "base/numbers.h"
#include "client/client.h"

#include <wslay/wslay.h>

/* Pings go unanswered while the client leaves this much unread. RFC 6455 lets pongs be skipped. */
static const size_t PONG_BACKLOG_LIMIT = 16 * MIB, PONG_BACKLOG_LIMIT_BEFORE_LOGIN = 64 * KIB;

struct websocket {
    struct client *client;
    wslay_event_context_ptr frames; /* NULL until the upgrade */
    struct upgrade_outcome upgrade;

    struct bytes unread;   /* of the socket's input, during a call */
    struct buffer payload; /* that the protocol has not used yet */
    uint64_t message_bytes;
    bool is_data;        /* the frame being read is no control frame */
    bool holds_one_byte; /* see websocket_received */
    bool skips_pongs, has_ended;
    const char *failure;
};

struct websocket *websocket_new(struct client *client) {
    struct websocket *ws = memory_alloc(sizeof *ws);
    *ws = (struct websocket){.client = client};
    return ws;
}

static ssize_t give_input(wslay_event_context_ptr frames, uint8_t *to, size_t room, int flags,
                          void *context) {
    (void)flags;
    struct websocket *ws = context;
    size_t len = min_u64(room, ws->unread.len);
    if (len == 0) {
        wslay_event_set_error(frames, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(to, ws->unread.data, len);
    ws->unread = bytes_skip(ws->unread, len);
    return (ssize_t)len;
}

static ssize_t take_output(wslay_event_context_ptr frames, const uint8_t *data, size_t len,
                           int flags, void *context) {
    (void)frames, (void)flags;
    struct websocket *ws = context;
    if (!ws->skips_pongs)
        socket_send(ws->client->socket, (struct bytes){data, len});
    return (ssize_t)len;
}

static void on_frame(wslay_event_context_ptr frames,
                     const struct wslay_event_on_frame_recv_start_arg *frame, void *context) {
    struct websocket *ws = context;
    ws->is_data = !wslay_is_ctrl_frame(frame->opcode);
    if (!ws->is_data)
        return;
    if (frame->opcode != WSLAY_CONTINUATION_FRAME)
        ws->message_bytes = 0;
    ws->message_bytes += frame->payload_length;
    if (ws->message_bytes <= ws->client->service->websocket->message_max)
        return;
    ws->is_data = false;
    ws->failure = "a WebSocket message is larger than ws_opts.max_frame_size";
    wslay_event_queue_close(frames, WSLAY_CODE_MESSAGE_TOO_BIG, NULL, 0);
    wslay_event_shutdown_read(frames);
}

static void on_chunk(wslay_event_context_ptr frames,
                     const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *context) {
    (void)frames;
    struct websocket *ws = context;
    if (ws->is_data)
        write_bytes(&ws->payload, (struct bytes){chunk->data, chunk->data_length});
}

static void end(struct websocket *ws, const char *reason) {
    ws->has_ended = true;
    buffer_free(&ws->payload);
    ws->client->protocol->disconnected(ws->client, reason);
    client_drained(ws->client);
}

static size_t upgrade(struct websocket *ws, struct bytes data) {
    static const struct wslay_event_callbacks callbacks = {.recv_callback = give_input,
                                                           .send_callback = take_output,
                                                           .on_frame_recv_start_callback = on_frame,
                                                           .on_frame_recv_chunk_callback =
                                                               on_chunk};
    struct client *client = ws->client;
    size_t used = upgrade_answer(data, client->service->websocket, client->protocol,
                                 socket_output(client->socket), &ws->upgrade);
    if (ws->upgrade.refusal != NULL) {
        end(ws, ws->upgrade.refusal);
    } else if (used > 0) {
        if (wslay_event_context_server_init(&ws->frames, &callbacks, ws) != 0)
            abort(); /* out of memory */
        wslay_event_config_set_no_buffering(ws->frames, true);
    }
    return used;
}

/* The answer to a closing frame waits for websocket_close, so that it follows the protocol's last
 * words. */
static void read_frames(struct websocket *ws, struct bytes data) {
    ws->unread = data;
    if (wslay_event_recv(ws->frames) != 0)
        wslay_event_shutdown_read(ws->frames);
    if (wslay_event_want_read(ws->frames)) {
        ws->skips_pongs =
            socket_backlog(ws->client->socket) >
            (ws->client->is_running ? PONG_BACKLOG_LIMIT : PONG_BACKLOG_LIMIT_BEFORE_LOGIN);
        wslay_event_send(ws->frames);
        ws->skips_pongs = false;
    } else if (ws->failure == NULL && !wslay_event_get_close_received(ws->frames)) {
        ws->failure = "a WebSocket frame is malformed, or its text is not UTF-8";
    }
}

/* While the protocol is paused, the last byte is left with the socket. The socket then calls again
 * when it is resumed, and reports the peer's end only after that, as it does without a WebSocket.
 */
size_t websocket_received(struct websocket *ws, struct bytes data) {
    struct client *client = ws->client;
    size_t used = ws->frames == NULL && !ws->has_ended ? upgrade(ws, data) : ws->holds_one_byte;
    if (ws->has_ended)
        return data.len;
    if (ws->frames == NULL)
        return 0;
    read_frames(ws, bytes_skip(data, used));
    if (ws->payload.len > 0)
        buffer_drop_front(&ws->payload, client_present(client, buffer_bytes(&ws->payload)));
    if (ws->payload.len == 0)
        buffer_free(&ws->payload);
    ws->holds_one_byte = client->is_paused;
    if (!client->is_paused && !wslay_event_want_read(ws->frames))
        end(ws, ws->failure);
    return data.len - ws->holds_one_byte;
}

bool websocket_has_ended(const struct websocket *ws) {
    return ws->has_ended;
}

void websocket_frame_output(struct websocket *ws, size_t start, enum websocket_kind kind) {
    enum { FINAL = 0x80, LENGTH_IN_16_BITS = 126, LENGTH_IN_64_BITS = 127 };
    struct buffer *out = socket_output(ws->client->socket);
    size_t len = out->len - start;
    if (ws->frames == NULL || len == 0) { /* a protocol may close a client before its upgrade */
        out->len = start;
        return;
    }
    bool is_text = kind == WEBSOCKET_TEXT && bytes_is_utf8((struct bytes){out->data + start, len});
    uint8_t header[2 + sizeof(uint64_t)];
    uint8_t *end = store_u8(header, FINAL | (is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME));
    if (len < LENGTH_IN_16_BITS)
        end = store_u8(end, (uint8_t)len);
    else if (len <= UINT16_MAX)
        end = store_u16(store_u8(end, LENGTH_IN_16_BITS), (uint16_t)len);
    else
        end = store_u64(store_u8(end, LENGTH_IN_64_BITS), len);
    size_t header_len = (size_t)(end - header);
    buffer_extend(out, header_len);
    memmove(out->data + start + header_len, out->data + start, len);
    memcpy(out->data + start, header, header_len);
}

struct page_trust websocket_trust(const struct websocket *ws) {
    return ws != NULL ? ws->upgrade.trust : (struct page_trust){true, true};
}

bool websocket_credentials(const struct websocket *ws, struct credentials *out) {
    struct bytes login = ws != NULL ? ws->upgrade.login : (struct bytes){0};
    const uint8_t *colon = login.len > 0 ? memchr(login.data, ':', login.len) : NULL;
    if (colon == NULL)
        return false;
    struct bytes user = {login.data, (size_t)(colon - login.data)};
    *out = (struct credentials){.user = user, .password = bytes_skip(login, user.len + 1)};
    return true;
}

void websocket_close(struct websocket **handle) {
    struct websocket *ws = *handle;
    if (ws == NULL)
        return;
    if (ws->frames != NULL) {
        /* This does nothing if a closing frame is queued already. */
        wslay_event_queue_close(ws->frames, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0);
        wslay_event_send(ws->frames);
        wslay_event_context_free(ws->frames);
    }
    buffer_free(&ws->payload);
    bytes_free(&ws->upgrade.login);
    free(ws);
    *handle = NULL;
}
