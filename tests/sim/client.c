#include "sim/client.h"

#include "codec/amqp091/frame.h"
#include "codec/amqp091/table.h"
#include "sim/run.h"

#include <stdio.h>

enum {
    CHANNEL = 1,
    FRAME_MAX = 8192,
    HEARTBEAT_S = 2,
    PULSE_MS = HEARTBEAT_S * 1000 / 2,
    SILENCE_MS = HEARTBEAT_S * 1000 * 2,
    MAX_RETRY_MS = 200,
};

static struct loop *loop_of(const struct client *client) {
    return os_loop(client->run->client_os);
}

void client_quit(struct client *client) {
    socket_abort(&client->socket);
    client->is_open = false;
    timer_stop(loop_of(client), &client->pulse);
}

void client_drop(struct client *client) {
    client_quit(client);
    timer_start(loop_of(client), &client->pulse, sim_random(client->run->sim, MAX_RETRY_MS));
}

static bool has_excuse(const struct client *client) {
    return !client->is_open || client->site->disturbances != client->disturbances ||
           client->site->is_frozen || client->site->is_stopping || client->site->was_drained ||
           site_parts(client->site) == NULL;
}

static void lose_connection(struct client *client, const char *reason) {
    if (!has_excuse(client))
        run_fail(client->run, "%s lost its connection to %s, which nothing had disturbed: %s",
                 client->name, client->site->host_name, reason);
    if (client->is_open)
        run_note(client->run, "%s: lost %s: %s", client->name, client->site->host_name, reason);
    client_drop(client);
}

void client_send(struct client *client, struct method method) {
    bool is_for_connection = method.id >> 16 == METHOD_CONNECTION_START >> 16;
    method_put(socket_output(client->socket), is_for_connection ? 0 : CHANNEL, &method);
}

void client_send_content(struct client *client, struct bytes properties, struct bytes body) {
    content_put(socket_output(client->socket), CHANNEL, FRAME_MAX, properties, body);
}

static void log_in(struct client *client) {
    struct buffer properties = {0};
    size_t capabilities = table_open(&properties, "capabilities", FIELD_TABLE);
    table_put_bool(&properties, "consumer_cancel_notify", true);
    table_close(&properties, capabilities);
    client_send(client, (struct method){.id = METHOD_CONNECTION_START_OK,
                                        .peer_properties = buffer_bytes(&properties),
                                        .mechanism = BYTES("PLAIN"),
                                        .response = BYTES("\0guest\0guest"),
                                        .locale = BYTES("en_US")});
    buffer_free(&properties);
}

static void on_refusal(struct client *client, const struct method *close) {
    bool is_isolated = bytes_starts_with(close->reply_text,
                                         BYTES("CONNECTION_FORCED - this node is out of touch"));
    bool is_shutdown = is_isolated
                           ? run_may_give_up_on_nodes(client->run)
                           : close->reply_code == REPLY_CONNECTION_FORCED && has_excuse(client);
    const struct client_role *role = client->role;
    if (!is_shutdown && (role->may_be_refused == NULL || !role->may_be_refused(client, close)))
        run_fail(client->run, "%s was refused by %s: %.*s", client->name, client->site->host_name,
                 BYTES_ARG(close->reply_text));
    run_note(client->run, "%s: refused: %.*s", client->name, BYTES_ARG(close->reply_text));
    client_drop(client);
}

static void on_method(struct client *client, const struct method *method) {
    switch (method->id) {
    case METHOD_CONNECTION_START:
        log_in(client);
        break;
    case METHOD_CONNECTION_TUNE:
        client_send(client, (struct method){.id = METHOD_CONNECTION_TUNE_OK,
                                            .channel_max = CHANNEL,
                                            .frame_max = FRAME_MAX,
                                            .heartbeat = HEARTBEAT_S});
        client_send(client,
                    (struct method){.id = METHOD_CONNECTION_OPEN, .virtual_host = BYTES("/")});
        break;
    case METHOD_CONNECTION_OPEN_OK:
        client_send(client, (struct method){.id = METHOD_CHANNEL_OPEN});
        break;
    case METHOD_CHANNEL_OPEN_OK:
        run_note(client->run, "%s: connected to %s", client->name, client->site->host_name);
        client->is_open = true;
        client->boots = client->site->boots;
        client->role->opened(client);
        break;
    case METHOD_CONNECTION_CLOSE:
    case METHOD_CHANNEL_CLOSE:
        on_refusal(client, method);
        break;
    case METHOD_BASIC_DELIVER:
    case METHOD_BASIC_GET_OK:
        client->delivery =
            (struct delivery){.tag = method->delivery_tag, .redelivered = method->redelivered};
        break;
    default:
        if (client->role->method != NULL)
            client->role->method(client, method);
    }
}

static void on_content(struct client *client, const struct frame *frame) {
    struct content_header header;
    if (frame->type == FRAME_BODY) {
        write_bytes(&client->body, frame->payload);
    } else if (content_header_decode(frame->payload, &header)) {
        client->body_size = header.body_size;
        client->body.len = client->properties.len = 0;
        write_bytes(&client->properties, header.properties);
    }
    if (client->body.len < client->body_size)
        return;
    client->delivery.properties = buffer_bytes(&client->properties);
    client->delivery.body = buffer_bytes(&client->body);
    client->role->delivered(client, &client->delivery);
}

static void on_frame(struct client *client, const struct frame *frame) {
    struct method method;
    struct error err;
    if (frame->type == FRAME_HEADER || frame->type == FRAME_BODY)
        on_content(client, frame);
    else if (frame->type == FRAME_METHOD && method_decode(frame->payload, &method, &err))
        on_method(client, &method);
    else if (frame->type != FRAME_HEARTBEAT)
        run_fail(client->run, "%s got a frame that it cannot decode", client->name);
}

static size_t on_received(void *ctx, struct bytes data) {
    struct client *client = ctx;
    client->heard_ms = loop_of(client)->now_ms;
    struct bytes rest = data;
    while (client->socket != NULL) {
        struct frame frame;
        enum frame_status status = frame_next(&rest, FRAME_MAX - FRAME_OVERHEAD, &frame);
        if (status == FRAME_INCOMPLETE)
            break;
        if (status != FRAME_COMPLETE)
            run_fail(client->run, "%s got a malformed frame", client->name);
        on_frame(client, &frame);
    }
    return data.len - rest.len;
}

static void on_closed(void *ctx, const char *reason) {
    lose_connection(ctx, reason != NULL ? reason : "closed");
}

static void dial(struct client *client) {
    static const struct socket_events events = {.received = on_received, .closed = on_closed};
    client->site = client->only_site != NULL ? client->only_site : run_any_site(client->run);
    client->disturbances = client->site->disturbances;
    client->heard_ms = loop_of(client)->now_ms;
    struct endpoint where = {.host = client->site->host_name, .port = AMQP_PORT};
    client->socket = socket_connect(client->run->client_os, where, NULL, &events, client);
    socket_send(client->socket, BYTES(PROTOCOL_HEADER));
}

static void on_pulse(struct timer *timer) {
    struct client *client = container_of(timer, struct client, pulse);
    timer_start(loop_of(client), timer, PULSE_MS);
    if (client->socket == NULL)
        dial(client);
    else if (!client->is_open || loop_of(client)->now_ms - client->heard_ms > SILENCE_MS)
        lose_connection(client, "no heartbeat");
    else
        frame_put(socket_output(client->socket), FRAME_HEARTBEAT, 0, (struct bytes){0});
}

void client_start(struct client *client, struct run *run, const struct client_role *role,
                  const char *name_format, ...) {
    client->run = run;
    client->role = role;
    client->pulse.run = on_pulse;
    va_list arguments;
    va_start(arguments, name_format);
    (void)vsnprintf(client->name, sizeof client->name, name_format, arguments);
    va_end(arguments);
    timer_start(loop_of(client), &client->pulse, 0);
}
