#include "protocol/amqp10/protocol.h"

#include "codec/amqp091/table.h"
#include "protocol/amqp10/session.h"

/* Any protocol id, so that a client that skips SASL is told to use it. */
static bool recognises(struct bytes greeting) {
    return bytes_starts_with(greeting, BYTES("AMQP")) && greeting.data[4] != 1 &&
           bytes_equal(bytes_skip(greeting, 5), BYTES("\x01\x00\x00"));
}

static void disconnected(struct client *client, const char *reason) {
    struct container *container = container_of_client(client);
    if (container->state <= CONTAINER_RUNNING)
        client_log(client, LEVEL_WARNING, "%s (vhost '%.*s', user '%.*s')",
                   reason != NULL ? reason : "client unexpectedly closed TCP connection",
                   BYTES_ARG(client->vhost_name), BYTES_ARG(client->user));
    container_hang_up(container);
}

static void for_each_session(struct client *client, void (*visit)(struct amqp_session *session)) {
    struct container *container = container_of_client(client);
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL && container->sessions[i]->broker != NULL)
            visit(container->sessions[i]);
}

static void backed_up(struct client *client) {
    for_each_session(client, deliver_update_room);
}

/* Sessions hold their frames while the client leaves too many replies unread. */
static void drained(struct client *client) {
    struct container *container = container_of_client(client);
    for_each_session(client, deliver_update_room);
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL && amqp_session_is_busy(container->sessions[i]))
            amqp_session_wake(container->sessions[i]);
}

static void send_window(struct amqp_session *session) {
    amqp_session_send_flow(session, (struct amqp10_flow){0});
}

static void alarms_changed(struct client *client) {
    struct container *container = container_of_client(client);
    bool is_alarmed = alarms_in_cluster(client->server->options.alarms) != 0;
    if (is_alarmed == container->is_alarmed)
        return;
    container->is_alarmed = is_alarmed;
    container->bytes_in_alarm = 0;
    for_each_session(client, send_window);
}

/* The windows have said it already. */
static void blocked(struct client *client, const char *reason) {
    (void)client, (void)reason;
}

static void unblocked(struct client *client) {
    (void)client;
}

static void permissions_changed(struct client *client) {
    for_each_session(client, links_recheck);
}

static bool owes_confirms(struct client *client) {
    const struct container *container = container_of_client(client);
    for (size_t i = 0; i < container->session_slots; i++) {
        const struct amqp_session *session = container->sessions[i];
        if (session != NULL && session->broker != NULL &&
            session_facts(session->broker).unconfirmed + session->held.len > 0)
            return true;
    }
    return false;
}

/* An operator's close is an internal error, as in RabbitMQ. General clients reconnect only after
 * connection:forced, so a stop or a drain says that. */
static void close_client(struct client *client, const struct error *reason) {
    struct fault fault;
    fault_from(&fault, reason);
    if (client->principal != NULL && client->principal->ended != NULL) {
        fault.condition = CONDITION_UNAUTHORIZED;
    } else if (reason->code == REPLY_CONNECTION_FORCED) {
        /* RabbitMQ's words, by which its clients tell this from a fault. */
        error_set(&fault.error, reason->code, "Connection forced: %s", error_detail(reason));
        if (client->is_leaving)
            fault.condition = "amqp:connection:forced";
    }
    container_fail(container_of_client(client), &fault);
}

static void describe(const struct client *client, struct client_facts *facts) {
    const struct container *container = container_of_client(client);
    facts->client_properties = container->properties;
    field_get_string(table_find(container->properties, "connection_name"),
                     &facts->user_provided_name);
    facts->container_id = container->id;
    facts->frame_max = container->frame_max_in;
    facts->channel_max = container->channel_max;
    facts->heartbeat_s = client->server->options.heartbeat_s;
    facts->channels = container->session_count;
}

static struct channel_facts channel_after(const struct client *client, uint16_t after_number) {
    const struct container *container = container_of_client(client);
    for (size_t i = after_number; i < container->session_slots; i++) {
        const struct amqp_session *session = container->sessions[i];
        if (session != NULL && session->broker != NULL)
            return (struct channel_facts){.number = session->channel + 1,
                                          .state = session->is_congested ? "flow" : "running",
                                          .confirm = true,
                                          .session = session->broker};
    }
    return (struct channel_facts){0};
}

const struct protocol amqp10_protocol = {
    .name = "AMQP 1-0",
    .label = "amqp10",
    .recognises = recognises,
    .create = container_create,
    .free = container_free,
    .received = container_received,
    .disconnected = disconnected,
    .backed_up = backed_up,
    .drained = drained,
    .blocked = blocked,
    .unblocked = unblocked,
    .alarms_changed = alarms_changed,
    .permissions_changed = permissions_changed,
    .owes_confirms = owes_confirms,
    .close = close_client,
    .describe = describe,
    .channel_after = channel_after,
    .put_sessions = report_sessions,
};
