#include "protocol/mqtt/protocol.h"

#include "protocol/mqtt/flow.h"
#include "protocol/mqtt/job.h"

/* The service */

static void drop(struct mqtt_session *session) {
    mqtt_connection_fail(session->connection, MQTT_ADMINISTRATIVE_ACTION, "vhost '%.*s' is deleted",
                         BYTES_ARG(session->vhost->name));
    mqtt_session_drop(session);
}

/* Of one vhost, or for NULL of all. A session that does not hold its identifier has a job. */
static void drop_sessions(struct mqtt_service *service, const struct vhost *vhost) {
    for (struct name_node *n = name_map_first(&service->sessions), *next; n != NULL; n = next) {
        struct mqtt_session *session = container_of(n, struct mqtt_session, named);
        next = name_map_next(&service->sessions, n);
        if (vhost == NULL || session->vhost == vhost)
            drop(session);
    }
    for (struct list_node *n = list_first(&service->jobs), *next; n != NULL; n = next) {
        struct mqtt_session *session = container_of(n, struct job, in_service)->session;
        next = list_next(&service->jobs, n);
        if (vhost == NULL || session->vhost == vhost)
            drop(session);
    }
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    if (event->change == CATALOG_VHOST_REMOVING)
        drop_sessions(container_of(observer, struct mqtt_service, observer), event->vhost);
}

static void *start(struct client_server *server) {
    struct mqtt_service *service = memory_alloc(sizeof *service);
    *service = (struct mqtt_service){.server = server,
                                     .sessions.key = &server->loop->hash_key,
                                     .observer.changed = on_catalog_change};
    service->reaper = reaper_new(service);
    catalog_observe(server->catalog, &service->observer);
    identifiers_start(service);
    return service;
}

static void stop(void *state) {
    struct mqtt_service *service = state;
    drop_sessions(service, NULL);
    identifiers_stop(service);
    catalog_unobserve(&service->observer);
    reaper_free(&service->reaper);
    buffer_free(&service->key);
    buffer_free(&service->head);
    buffer_free(&service->topic);
    buffer_free(&service->more);
    conversion_free(&service->conversion);
    free(service);
}

/* Connections */

static struct client *create(void) {
    struct connection *connection = memory_zalloc(sizeof *connection);
    return &connection->client;
}

static void update_room(struct client *client) {
    const struct mqtt_session *session = connection_of(client)->session;
    if (session != NULL && session->flow != NULL)
        session_set_room(session->flow->core, !client->is_backed_up);
}

static void drained(struct client *client) {
    struct mqtt_session *session = connection_of(client)->session;
    if (session == NULL)
        return;
    update_room(client);
    session->overrun = 0;
    publishers_release(session->service);
    replays_go_on(session);
}

/* MQTT has no word for an alarm: the client only finds that it is not read. */
static void blocked(struct client *client, const char *reason) {
    (void)client, (void)reason;
}

static void unblocked(struct client *client) {
    (void)client;
}

static void permissions_changed(struct client *client) {
    if (connection_of(client)->session != NULL)
        mqtt_subscriptions_check(connection_of(client)->session);
}

static bool owes_confirms(struct client *client) {
    const struct mqtt_session *session = connection_of(client)->session;
    return session != NULL && session->flow != NULL && session->flow->actions.count > 0;
}

static void close_client(struct client *client, const struct error *reason) {
    mqtt_connection_fail(connection_of(client),
                         client->is_leaving ? MQTT_SHUTTING_DOWN : MQTT_ADMINISTRATIVE_ACTION, "%s",
                         error_detail(reason));
}

static void describe(const struct client *client, struct client_facts *facts) {
    static const char *const names[2][MQTT_5 + 1] = {
        {[MQTT_3_1] = "MQTT 3-1", "MQTT 3-1-1", "MQTT 5-0"},
        {[MQTT_3_1] = "Web MQTT 3-1", "Web MQTT 3-1-1", "Web MQTT 5-0"}};
    const struct connection *connection = container_of(client, struct connection, client);
    const struct mqtt_session *session = connection->session;
    if (session == NULL)
        return;
    facts->protocol = names[client->websocket != NULL][connection->version];
    facts->client_properties = bytes_skip(session->named.name, sizeof session->vhost->id);
    facts->user_provided_name = session_client_id(session);
    facts->heartbeat_s = connection->keep_alive_s;
    facts->channels = session->flow != NULL;
}

static struct channel_facts channel_after(const struct client *client, uint16_t after_number) {
    const struct connection *connection = container_of(client, struct connection, client);
    const struct flow *flow = connection->session != NULL ? connection->session->flow : NULL;
    if (flow == NULL || after_number > 0)
        return (struct channel_facts){0};
    return (struct channel_facts){.number = 1,
                                  .state = flow->is_congested ? "flow" : "running",
                                  .prefetch_count = connection->window,
                                  .session = flow->core};
}

const struct protocol mqtt_protocol = {
    .name = "MQTT",
    .label = "mqtt",
    .subprotocols = (const char *const[]){"mqtt", "mqttv3.1", NULL},
    .needs_subprotocol = true,
    .start = start,
    .stop = stop,
    .create = create,
    .free = mqtt_connection_free,
    .received = mqtt_connection_received,
    .disconnected = mqtt_connection_disconnected,
    .backed_up = update_room,
    .drained = drained,
    .blocked = blocked,
    .unblocked = unblocked,
    .permissions_changed = permissions_changed,
    .owes_confirms = owes_confirms,
    .close = close_client,
    .describe = describe,
    .channel_after = channel_after,
    .put_details = mqtt_reports_put_details,
    .add_size = mqtt_reports_add_size,
    .next_row = mqtt_reports_next_row,
    .remove_row = mqtt_reports_remove_row,
};
