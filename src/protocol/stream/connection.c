/* connection.c: a connection's life and output, and its table of functions. */
#include "protocol/stream/connection.h"

#include "codec/amqp091/table.h"
#include "protocol/stream/protocol.h"

#include <stdio.h>

enum { ANSWER_TIMEOUT_MS = 3000 };

struct stream_frame stream_begin(struct stream_connection *c, unsigned key) {
    struct buffer *out = socket_output(c->client.socket);
    return (struct stream_frame){out, stream_frame_open(out, key, 1)};
}

void stream_write_code(struct stream_connection *c, struct stream_frame frame,
                       enum stream_code code) {
    write_u16(frame.out, code);
    if (code < ARRAY_LEN(c->client.server->facts.stream_codes))
        c->client.server->facts.stream_codes[code]++;
}

struct stream_frame stream_begin_response(struct stream_connection *c, enum stream_key key,
                                          uint32_t correlation, enum stream_code code) {
    struct stream_frame frame = stream_begin(c, key | KEY_RESPONSE);
    write_u32(frame.out, correlation);
    stream_write_code(c, frame, code);
    return frame;
}

void stream_send(struct stream_connection *c, struct stream_frame frame) {
    stream_frame_close(frame.out, frame.opened);
    client_wrote(&c->client, frame.out->len - frame.opened);
}

static void respond(struct stream_connection *c, enum stream_key key, uint32_t correlation,
                    enum stream_code code) {
    struct stream_frame frame = stream_begin_response(c, key, correlation, code);
    if (key == KEY_RESOLVE_OFFSET)
        write_u16(frame.out, OFFSET_AT);
    if (key == KEY_QUERY_SEQUENCE || key == KEY_QUERY_OFFSET || key == KEY_RESOLVE_OFFSET)
        write_u64(frame.out, 0);
    if (key == KEY_ROUTE || key == KEY_PARTITIONS || key == KEY_STATS)
        write_u32(frame.out, 0);
    stream_send(c, frame);
}

bool stream_respond(struct stream_connection *c, const struct stream_command *command,
                    enum stream_code code) {
    respond(c, command->key, command->correlation, code);
    return true;
}

void stream_throttle(struct stream_connection *c) {
    client_set_congested(&c->client, c->pending.is_waiting || c->is_congested);
}

void stream_wait(struct stream_connection *c, const struct stream_command *command) {
    c->pending.is_waiting = true;
    c->pending.key = command->is_response ? 0 : command->key;
    c->pending.correlation = command->correlation;
    stream_throttle(c);
}

void stream_end_wait(struct stream_connection *c) {
    buffer_free(&c->pending.names);
    memset(&c->pending, 0, sizeof c->pending);
    stream_throttle(c);
}

void stream_answer_pending(struct stream_connection *c, enum stream_code code) {
    if (c->pending.key != 0)
        respond(c, c->pending.key, c->pending.correlation, code);
    stream_end_wait(c);
}

static void withdraw(struct stream_connection *c) {
    inquiry_cancel(&c->pending.inquiry);
    topology_cancel(&c->pending.change);
    super_stream_cancel(&c->pending.super_change);
    location_cancel(&c->pending.location);
    stream_end_wait(c);
    stream_seal_chunk(c);
    for (uint64_t key = 1; c->publishers.count + c->consumers.count > 0; key++) {
        stream_publisher_free(c, id_map_get(&c->publishers, key));
        stream_consumer_free(id_map_get(&c->consumers, key));
    }
    answers_clear(&c->recheck);
    if (c->session != NULL)
        client_close_session(&c->client, &c->session);
    client_withdraw(&c->client);
}

static void free_client(struct client *client) {
    struct stream_connection *c = stream_connection_of(client);
    c->stage = STAGE_GONE;
    client_begin_closing(client);
    heartbeat_stop(&c->heartbeat);
    withdraw(c);
    catalog_unobserve(&c->observer); /* not earlier: another observer may be closing it */
    task_cancel(&c->closer);
    client_release(client);
    id_map_free(&c->publishers);
    id_map_free(&c->consumers);
    buffer_free(&c->client_properties);
    free(c);
}

static void go_on_closing(struct task *task) {
    struct stream_connection *c = container_of(task, struct stream_connection, closer);
    if (c->stage == STAGE_GONE)
        free_client(&c->client);
    else
        withdraw(c);
}

static void enter(struct stream_connection *c, enum stream_stage stage) {
    c->stage = stage;
    client_begin_closing(&c->client);
    heartbeat_stop(&c->heartbeat);
    task_schedule(c->client.server->loop, &c->closer);
}

void stream_hang_up(struct stream_connection *c) {
    c->client.is_cut_off = true;
    enter(c, STAGE_GONE);
}

static void answer_overdue(struct timer *timer) {
    stream_hang_up(container_of(timer, struct stream_connection, client.timer));
}

static void send_close(struct stream_connection *c, enum stream_code code, const char *reason) {
    if (c->stage < STAGE_RUNNING) {
        stream_hang_up(c);
        return;
    }
    struct stream_frame frame = stream_begin(c, KEY_CLOSE);
    write_u32(frame.out, ++c->last_correlation);
    stream_write_code(c, frame, code);
    write_stream_string(frame.out, bytes_of(reason));
    stream_send(c, frame);
    enter(c, STAGE_CLOSED);
    c->client.timer.run = answer_overdue;
    timer_start(c->client.server->loop, &c->client.timer, ANSWER_TIMEOUT_MS);
}

void stream_fail(struct stream_connection *c, enum stream_code code, const char *format, ...) {
    if (c->stage > STAGE_RUNNING)
        return;
    char reason[ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    client_log(&c->client, LEVEL_ERROR, "closed: %s", reason);
    send_close(c, code, reason);
}

/* Clients recover from a lost socket, and some take a close for the end of their work. So, as in
 * RabbitMQ, they get no reason. It withdraws at once, since the vhost may be about to go. */
static void close_client(struct client *client, const struct error *reason) {
    struct stream_connection *c = stream_connection_of(client);
    if (c->stage <= STAGE_RUNNING)
        client_log(client, LEVEL_INFO, "closed by the broker: %s", error_detail(reason));
    stream_hang_up(c);
    withdraw(c);
}

static void disconnected(struct client *client, const char *reason) {
    struct stream_connection *c = stream_connection_of(client);
    /* Load balancers connect and disconnect without sending anything, which is not logged. */
    if (c->stage <= STAGE_RUNNING && socket_traffic(client->socket).received.total > 0)
        client_log(client, LEVEL_WARNING, "%s",
                   reason != NULL ? reason : "client unexpectedly closed TCP connection");
    stream_hang_up(c);
}

static struct client *create(void) {
    struct stream_connection *c = memory_zalloc(sizeof *c);
    c->closer = (struct task){.run = go_on_closing, .phase = PHASE_CLIENT};
    c->deliver_version = 1;
    return &c->client;
}

static void update_room(struct client *client) {
    struct stream_connection *c = stream_connection_of(client);
    if (c->session != NULL)
        session_set_room(c->session, !client->is_backed_up);
}

/* The protocol has no frame for either. */
static void blocked(struct client *client, const char *reason) {
    (void)client, (void)reason;
}

static void unblocked(struct client *client) {
    (void)client;
}

static bool owes_confirms(struct client *client) {
    const struct stream_connection *c = stream_connection_of(client);
    return c->stage == STAGE_RUNNING && c->unconfirmed_chunks > 0;
}

static void describe(const struct client *client, struct client_facts *facts) {
    const struct stream_connection *c = stream_connection_of(client);
    facts->client_properties = buffer_bytes(&c->client_properties);
    field_get_string(table_find(facts->client_properties, "connection_name"),
                     &facts->user_provided_name);
    facts->frame_max = c->frame_max;
    facts->heartbeat_s = c->heartbeat_s;
    facts->channels = facts->channel_max = 1;
}

static struct channel_facts channel_after(const struct client *client, uint16_t after_number) {
    const struct stream_connection *c = stream_connection_of(client);
    if (after_number > 0 || c->session == NULL)
        return (struct channel_facts){0};
    return (struct channel_facts){.number = 1,
                                  .state = c->is_congested ? "flow" : "running",
                                  .confirm = true,
                                  .session = c->session};
}

static void advertise(const struct client_service *service, bool is_tls,
                      struct advertised *address) {
    const struct stream_settings *settings = service->settings;
    const char *host = is_tls && settings->advertised_tls_host != NULL
                           ? settings->advertised_tls_host
                           : settings->advertised_host;
    uint16_t port = is_tls ? settings->advertised_tls_port : settings->advertised_port;
    if (host != NULL)
        snprintf(address->host, sizeof address->host, "%s", host);
    if (port != 0)
        address->port = port;
}

static bool describe_party(const struct client *client, enum stream_role role, uint8_t id,
                           struct stream_party *party) {
    const struct stream_connection *c = stream_connection_of(client);
    const struct stream_publisher *publisher =
        role == STREAM_PUBLISHER ? id_map_get(&c->publishers, id + 1U) : NULL;
    const struct stream_consumer *consumer =
        role == STREAM_CONSUMER ? id_map_get(&c->consumers, id + 1U) : NULL;
    if (publisher != NULL)
        *party = (struct stream_party){.stream = publisher->stream,
                                       .messages = publisher->published,
                                       .reference = publisher->reference,
                                       .confirmed = publisher->confirmed,
                                       .errored = publisher->errored};
    if (consumer == NULL)
        return publisher != NULL;
    const struct subscription *reader =
        session_find_subscription(c->session, bytes_of(consumer->tag));
    bool has_lag = reader != NULL && consumer->is_reading;
    *party =
        (struct stream_party){.stream = consumer->stream,
                              .messages = consumer->consumed,
                              .properties = buffer_bytes(&consumer->properties),
                              .credits = consumer->credits,
                              .offset = consumer->last_offset,
                              .offset_lag = has_lag ? subscription_facts(reader).offset_lag : 0,
                              .is_active = !consumer->is_grouped || consumer->seat.is_active,
                              .is_grouped = consumer->is_grouped};
    return true;
}

const struct protocol stream_protocol = {
    .name = "stream",
    .label = "stream",
    .create = create,
    .free = free_client,
    .received = stream_received,
    .disconnected = disconnected,
    .backed_up = update_room,
    .drained = update_room,
    .blocked = blocked,
    .unblocked = unblocked,
    .permissions_changed = stream_recheck_rights,
    .owes_confirms = owes_confirms,
    .close = close_client,
    .describe = describe,
    .channel_after = channel_after,
    .streams = &(const struct stream_functions){advertise, describe_party},
};
