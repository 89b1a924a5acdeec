/* CONNECT: the version, the login, the vhost and heart-beats. */
#include "base/numbers.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "protocol/stomp/connection.h"

enum { SHORTEST_BEAT_MS = 1000, MISSED_BEATS = 2 };

const char *stomp_version_name(enum stomp_version version) {
    static const char *const names[STOMP_VERSIONS] = {"1.0", "1.1", "1.2"};
    return names[version];
}

static bool choose_version(struct bytes offers, enum stomp_version *chosen) {
    bool found = offers.data == NULL;
    *chosen = STOMP_1_0;
    while (offers.len > 0) {
        struct bytes offer = stomp_trim(stomp_take_item(&offers));
        for (enum stomp_version version = *chosen; version < STOMP_VERSIONS; version++) {
            if (bytes_is(offer, stomp_version_name(version))) {
                *chosen = version;
                found = true;
            }
        }
    }
    return found;
}

struct beats {
    uint64_t from_client_ms, to_client_ms;
};

static bool read_beat(struct bytes text, uint64_t *ms) {
    if (!bytes_to_u64(text, ms) || *ms > INT32_MAX)
        return false;
    *ms = *ms == 0 ? 0 : max_u64(*ms, SHORTEST_BEAT_MS);
    return true;
}

static bool read_beats(struct bytes text, struct beats *out) {
    *out = (struct beats){0};
    return text.data == NULL ||
           (read_beat(stomp_trim(stomp_take_item(&text)), &out->from_client_ms) &&
            read_beat(stomp_trim(text), &out->to_client_ms));
}

static void send_beat(struct client *client) {
    struct buffer *out = socket_output(client->socket);
    write_u8(out, '\n');
    client_frame_output(client, out->len - 1, stomp_websocket_kind(stomp_of(client)));
}

static void beats_missed(struct client *client) {
    client->protocol->disconnected(client, "closed: missed heart-beats from the client");
    client_drained(client);
}

/* False for a client that gives no login, if anonymous_login_user applies. */
static bool find_credentials(const struct stomp *stomp, const struct stomp_frame *frame,
                             struct credentials *out) {
    const struct stomp_settings *settings = stomp->settings;
    const struct client *client = &stomp->client;
    if (client->websocket != NULL && settings->uses_http_login) {
        if (websocket_credentials(client->websocket, out))
            return true;
    } else {
        *out = (struct credentials){.user = stomp_header(frame, "login"),
                                    .password = stomp_header(frame, "passcode")};
        if (out->user.data != NULL ||
            (settings->logs_in_by_certificate && client_certificate_credentials(client, out)))
            return true;
    }
    if (settings->default_user == NULL)
        return false;
    *out = (struct credentials){.user = bytes_of(settings->default_user),
                                .password = bytes_of(settings->default_password)};
    return true;
}

static enum stomp_outcome log_in(struct stomp_call *call, const struct stomp_frame *frame) {
    struct client *client = &call->stomp->client;
    struct credentials credentials = {0};
    bool is_named = find_credentials(call->stomp, frame, &credentials);
    client->mechanism = credentials.is_certified ? "EXTERNAL" : is_named ? "PLAIN" : "ANONYMOUS";
    if (is_named ? client_log_in(client, credentials, &call->error)
                 : client_log_in_anonymously(client, (struct login_origin){0}, &call->error))
        return STOMP_DONE;
    if (call->error.code == REPLY_UNDECIDED)
        return STOMP_WAITING;
    client_log(client, LEVEL_ERROR, "%s login refused: user '%.*s' - %s", client->mechanism,
               BYTES_ARG(credentials.user), error_detail(&call->error));
    if (call->error.code == REPLY_NOT_ALLOWED)
        return stomp_refuse(call, "Bad CONNECT", "non-loopback access denied");
    return is_named ? stomp_refuse(call, "Bad CONNECT", "Access refused for user '%.*s'",
                                   BYTES_ARG(credentials.user))
                    : stomp_refuse(call, "Bad CONNECT", "Missing login or passcode header(s)");
}

static void start(struct stomp *stomp) {
    struct client *client = &stomp->client;
    stomp->state = STOMP_RUNNING;
    stomp->access = client_access(client, &client->answers);
    stomp->subscriptions.key = stomp->transactions.key = stomp->declared.key =
        &stomp_loop(stomp)->hash_key;
    uint8_t random[16];
    os_random(client->server->os, random, sizeof random);
    struct buffer id = {0};
    stomp_put_name(&id, "session-", random);
    bytes_put((uint8_t *)stomp->session_id, buffer_bytes(&id));
    buffer_free(&id);
    struct buffer properties = {0};
    table_put_text(&properties, "product", "STOMP client");
    table_put_text(&properties, "session_id", stomp->session_id);
    table_put_bool(&properties, "implicit_connect", stomp->settings->connects_implicitly);
    stomp->client_properties = bytes_copy(buffer_bytes(&properties));
    buffer_free(&properties);
}

static enum stomp_outcome open_connection(struct stomp_call *call,
                                          const struct stomp_frame *frame) {
    static const struct session_handler handler = {.confirmed = stomp_confirmed,
                                                   .delivered = stomp_delivered,
                                                   .answered = stomp_consumer_answered,
                                                   .cancelled = stomp_cancelled,
                                                   .relieved = stomp_relieved};
    struct stomp *stomp = call->stomp;
    struct client *client = &stomp->client;
    enum stomp_outcome outcome = client->principal != NULL ? STOMP_DONE : log_in(call, frame);
    if (outcome != STOMP_DONE)
        return outcome;
    struct bytes host = stomp_header(frame, "host");
    if (host.data == NULL)
        host = bytes_of(stomp->settings->default_vhost);
    struct vhost *vhost = client_choose_vhost(client, host, &call->error);
    if (vhost == NULL && call->error.code == REPLY_UNDECIDED)
        return STOMP_WAITING;
    if (vhost == NULL)
        return stomp_refuse(call, "Bad CONNECT", "Virtual host '%.*s' access denied",
                            BYTES_ARG(host));
    if (client_open(client, vhost, &call->error))
        stomp->session = client_open_session(client, STOMP_CHANNEL, &handler, stomp, &call->error);
    if (stomp->session == NULL)
        return stomp_refuse(call, "Bad CONNECT", "%s", error_detail(&call->error));
    start(stomp);
    return STOMP_DONE;
}

static void send_connected(struct stomp *stomp, struct beats beats) {
    struct buffer *out = socket_output(stomp->client.socket);
    size_t start = out->len;
    buffer_printf(out, "CONNECTED\n");
    if (!stomp->settings->hides_server)
        buffer_printf(out, "server:Coney/%s\n", stomp->client.server->options.version);
    buffer_printf(out, "session:%s\nheart-beat:%ju,%ju\nversion:%s\n\n", stomp->session_id,
                  (uintmax_t)beats.to_client_ms, (uintmax_t)beats.from_client_ms,
                  stomp_version_name(stomp->reader.version));
    stomp_end_frame(out);
    stomp_sent(stomp, start);
}

enum stomp_outcome stomp_serve_connect(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    enum stomp_version version;
    struct beats beats;
    if (!choose_version(stomp_header(call->frame, "accept-version"), &version))
        return stomp_refuse(call, "Version mismatch", "Supported versions are 1.0,1.1,1.2\n");
    if (!read_beats(stomp_header(call->frame, "heart-beat"), &beats))
        return stomp_refuse(call, "Bad CONNECT",
                            "'heart-beat' must be two numbers of milliseconds, such as 0,10000");
    struct stomp_frame frame = *call->frame;
    for (size_t i = 0; version == STOMP_1_0 && i < frame.header_count; i++)
        frame.headers[i].value = stomp_trim_start(frame.headers[i].value);
    enum stomp_outcome outcome = open_connection(call, &frame);
    if (outcome != STOMP_DONE)
        return outcome;
    stomp->reader.version = version;
    send_connected(stomp, beats);
    stomp->heartbeat = (struct heartbeat){.client = &stomp->client,
                                          .interval_ms = beats.to_client_ms,
                                          .timeout_ms = MISSED_BEATS * beats.from_client_ms,
                                          .send = send_beat,
                                          .missed = beats_missed};
    heartbeat_begin(&stomp->heartbeat);
    call->receipt = (struct bytes){0};
    return STOMP_DONE;
}

enum stomp_outcome stomp_connect_implicitly(struct stomp_call *call) {
    if (!call->stomp->settings->connects_implicitly || call->stomp->client.websocket != NULL)
        return stomp_refuse(call, "Illegal command", "You must log in using CONNECT first");
    return open_connection(call, &(struct stomp_frame){0});
}
