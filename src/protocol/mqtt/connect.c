/* CONNECT: who the client is, which vhost it gets, and what it asks of its session. */
#include "base/numbers.h"
#include "os/os.h"
#include "os/tls.h"
#include "protocol/mqtt/protocol.h"
#include "protocol/mqtt/queues.h"

#include <jansson.h>

enum { ASSIGNED_ID_BYTES = 22 };

static const struct tls_certificate *certificate_of(const struct client *client) {
    const struct tls_session_info *tls = socket_tls(client->socket);
    return tls != NULL ? tls->peer : NULL;
}

/* False unless the global parameter is an object with a text under that key. */
static bool look_up(const struct client *client, const char *parameter, const char *key,
                    struct buffer *out) {
    const struct global_parameter *found =
        catalog_find_parameter(client->server->catalog, bytes_of(parameter));
    if (found == NULL)
        return false;
    json_t *mapping = json_loadb((const char *)found->value.data, found->value.len, 0, NULL);
    const char *value = json_string_value(json_object_get(mapping, key));
    if (value != NULL)
        write_bytes(out, bytes_of(value));
    json_decref(mapping);
    return out->len > 0;
}

/* A user name of the form "vhost:user" gives both. */
static struct bytes split_off_vhost(struct bytes *user) {
    const uint8_t *colon = user->len > 0 ? memrchr(user->data, ':', user->len) : NULL;
    struct bytes vhost = {user->data, colon != NULL ? (size_t)(colon - user->data) : 0};
    if (colon != NULL)
        *user = bytes_skip(*user, vhost.len + 1);
    return vhost;
}

static void put_vhost_name(struct buffer *out, const struct connection *connection,
                           struct bytes user) {
    const struct client *client = &connection->client;
    const struct tls_certificate *certificate = certificate_of(client);
    char port[8];
    (void)snprintf(port, sizeof port, "%u", socket_local_address(client->socket).port);
    write_bytes(out, split_off_vhost(&user));
    if (out->len == 0 &&
        (certificate == NULL ||
         !look_up(client, "mqtt_default_vhosts", certificate->subject, out)) &&
        !look_up(client, "mqtt_port_to_vhost_mapping", port, out))
        write_bytes(out, bytes_of(settings_of(connection)->vhost));
}

/* It is the same each time that a CONNECT is presented, so a back end's answers about it hold. */
static struct bytes assign_id(const struct client *client, uint8_t id[ASSIGNED_ID_BYTES]) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (size_t i = 0; i < ASSIGNED_ID_BYTES; i++) {
        uint8_t seed[16];
        store_u64(store_u64(seed, client->id), i);
        uint64_t chance =
            hash_bytes(&client->server->loop->hash_key, (struct bytes){seed, sizeof seed});
        id[i] = (uint8_t)alphabet[chance % (sizeof alphabet - 1)];
    }
    return (struct bytes){id, ASSIGNED_ID_BYTES};
}

static bool log_in(struct connection *connection, const struct mqtt_connect *connect,
                   struct bytes vhost) {
    struct client *client = &connection->client;
    const struct mqtt_settings *settings = settings_of(connection);
    struct credentials credentials = {.user = connect->user, .password = connect->password};
    uint8_t assigned[ASSIGNED_ID_BYTES];
    struct login_origin origin = {
        .vhost = vhost,
        .client_id = connect->client_id.len > 0 ? connect->client_id : assign_id(client, assigned)};
    struct error err;
    bool ok;
    if (connect->user.len + connect->password.len > 0) {
        split_off_vhost(&credentials.user);
        client->mechanism = "PLAIN";
        credentials.origin = origin;
        ok = client_log_in(client, credentials, &err);
    } else if (settings->ssl_cert_login && client_certificate_credentials(client, &credentials)) {
        client->mechanism = "EXTERNAL";
        credentials.origin = origin;
        ok = client_log_in(client, credentials, &err);
    } else {
        client->mechanism = "ANONYMOUS";
        ok = settings->allow_anonymous
                 ? client_log_in_anonymously(client, origin, &err)
                 : error_set(&err, REPLY_ACCESS_REFUSED, "mqtt.allow_anonymous is false");
    }
    if (ok || err.code == REPLY_UNDECIDED)
        return ok;
    return mqtt_connection_fail(
        connection, err.code == REPLY_ACCESS_REFUSED ? MQTT_BAD_LOGIN : MQTT_NOT_AUTHORIZED,
        "%s login refused: user '%.*s' - %s", client->mechanism, BYTES_ARG(credentials.user),
        error_detail(&err));
}

static const char *certified_id(const struct tls_certificate *certificate,
                                const struct mqtt_settings *settings) {
    if (settings->client_id_from == CERTIFIED_ID_SUBJECT)
        return certificate->subject;
    uint32_t index = 0;
    for (size_t i = 0; i < certificate->alt_name_count; i++)
        if (certificate->alt_names[i].kind == settings->san_type && index++ == settings->san_index)
            return certificate->alt_names[i].value;
    return NULL;
}

static bool check_client_id(struct connection *connection, const struct mqtt_connect *connect) {
    const struct mqtt_settings *settings = settings_of(connection);
    if (connect->client_id.len == 0 && connect->version != MQTT_5 &&
        (connect->version == MQTT_3_1 || !connect->clean_start))
        return mqtt_connection_fail(connection, MQTT_BAD_CLIENT_ID,
                                    "it needs a client identifier for this session");
    const struct tls_certificate *certificate = certificate_of(&connection->client);
    if (certificate == NULL || settings->client_id_from == CERTIFIED_ID_NONE)
        return true;
    const char *id = certified_id(certificate, settings);
    return (id != NULL && bytes_is(connect->client_id, id)) ||
           mqtt_connection_fail(connection, MQTT_BAD_CLIENT_ID,
                                "its certificate does not name the client identifier '%.*s'",
                                BYTES_ARG(connect->client_id));
}

static bool read_terms(struct connection *connection, const struct mqtt_packet *packet,
                       struct mqtt_connect *connect) {
    const char *fault = mqtt_decode_connect(packet, connect);
    connection->max_packet_size = MQTT_VARINT_MAX + 5;
    connection->version = connect->version == UINT8_MAX ? MQTT_3_1_1 : connect->version;
    if (fault != NULL)
        return mqtt_connection_fail(
            connection, connect->version == UINT8_MAX ? MQTT_UNSUPPORTED_VERSION : MQTT_MALFORMED,
            "bad CONNECT: %s", fault);
    struct bytes properties = connect->properties;
    connection->max_packet_size =
        (uint32_t)min_u64(mqtt_property_number(properties, MQTT_MAXIMUM_PACKET_SIZE, UINT32_MAX),
                          connection->max_packet_size);
    connection->window =
        (uint16_t)min_u64(mqtt_property_number(properties, MQTT_RECEIVE_MAXIMUM, UINT16_MAX),
                          settings_of(connection)->prefetch);
    connection->keep_alive_s = connect->keep_alive_s;
    struct mqtt_property method;
    if (mqtt_property_find(properties, MQTT_AUTHENTICATION_METHOD, &method))
        return mqtt_connection_fail(connection, MQTT_BAD_AUTHENTICATION_METHOD,
                                    "enhanced authentication ('%.*s') is not supported",
                                    BYTES_ARG(method.text));
    return check_client_id(connection, connect);
}

/* Taking over a session means consuming from its queues, or deleting them. */
static bool may_have_session(const struct mqtt_session *session, struct access *access,
                             bool clean_start, struct error *err) {
    for (enum queue_kind kind = QUEUE_OF_QOS_0; kind <= QUEUE_OF_QOS_1; kind++) {
        const struct queue_def *queue = own_queue(session, kind);
        if (queue != NULL && !access_check(access, clean_start ? ACCESS_CONFIGURE : ACCESS_READ,
                                           RESOURCE_QUEUE, queue->name, err))
            return false;
    }
    return true;
}

static bool is_permitted(struct client *client, const struct mqtt_session *session,
                         const struct session_wish *wish, struct error *err) {
    struct access_client own = {.id = session_client_id(session)};
    struct access access = client_access(client, &client->answers);
    access.client = &own;
    bool ok =
        may_have_session(session, &access, wish->clean_start, err) &&
        (wish->will.bytes.len == 0 || may_leave_will(&access, settings_of(connection_of(client)),
                                                     session->vhost, wish->will.bytes, err));
    pattern_free(&own.pattern);
    return ok;
}

static struct session_wish wish_of(struct connection *connection, struct mqtt_session *session,
                                   const struct mqtt_connect *connect) {
    const struct mqtt_settings *settings = settings_of(connection);
    uint32_t asked_s = mqtt_property_number(
        connect->properties, MQTT_SESSION_EXPIRY,
        connect->version == MQTT_5 || connect->clean_start ? 0 : NEVER_EXPIRES);
    uint32_t will_delay_s = mqtt_property_number(connect->will.properties, MQTT_WILL_DELAY, 0);
    /* The end of a session cuts its will's delay short, so one that names no expiry lasts as long.
     */
    uint32_t needed_s =
        mqtt_property_number(connect->properties, MQTT_SESSION_EXPIRY, will_delay_s);
    struct session_wish wish = {
        connect->clean_start,
        (uint32_t)min_u64(max_u64(asked_s, needed_s), settings->max_session_expiry_s),
        .will_delay_s = will_delay_s};
    if (connect->has_will) {
        struct message will =
            message_of_publish(session->service, settings, &connect->will, (struct bytes){0});
        struct buffer record = {0};
        write_message(&record, &will);
        wish.will = buffer_take(&record);
    }
    if (wish.expiry_s != asked_s)
        mqtt_put_number(&wish.connack, MQTT_SESSION_EXPIRY, wish.expiry_s);
    if (connect->client_id.len == 0)
        mqtt_put_text(&wish.connack, MQTT_ASSIGNED_CLIENT_ID, session_client_id(session));
    mqtt_put_number(&wish.connack, MQTT_TOPIC_ALIAS_MAXIMUM, settings->topic_alias_maximum);
    mqtt_put_number(&wish.connack, MQTT_MAXIMUM_PACKET_SIZE,
                    settings->max_packet_size_authenticated);
    return wish;
}

static bool begin(struct connection *connection, const struct mqtt_connect *connect,
                  struct vhost *vhost) {
    static const char *const labels[] = {
        [MQTT_3_1] = "mqtt310", [MQTT_3_1_1] = "mqtt311", [MQTT_5] = "mqtt50"};
    struct client *client = &connection->client;
    uint8_t assigned[ASSIGNED_ID_BYTES];
    struct mqtt_session *session = mqtt_session_new(
        client_protocol_state(client->server, &mqtt_protocol), vhost,
        connect->client_id.len > 0 ? connect->client_id : assign_id(client, assigned));
    struct session_wish wish = wish_of(connection, session, connect);
    struct error err;
    bool is_allowed = is_permitted(client, session, &wish, &err);
    connection->session = session;
    if (is_allowed && has_room_for_will(settings_of(connection), vhost, wish.will.bytes, &err) &&
        client_open(client, vhost, &err)) {
        client_set_label(client, labels[connection->version]);
        answers_clear(&client->answers);
        session->connection = connection;
        mqtt_session_begin(session, wish);
        return true;
    }
    connection->session = NULL;
    free(session);
    slice_release(&wish.will);
    buffer_free(&wish.connack);
    if (err.code == REPLY_UNDECIDED)
        client_await_answers(client);
    else
        mqtt_connection_fail(connection, is_allowed ? MQTT_QUOTA_EXCEEDED : mqtt_reason_for(&err),
                             "%s", error_detail(&err));
    return false;
}

bool mqtt_connect_receive(struct connection *connection, const struct mqtt_packet *packet) {
    struct client *client = &connection->client;
    struct mqtt_connect connect;
    if (!read_terms(connection, packet, &connect))
        return false;
    struct buffer name = {0};
    struct error err;
    put_vhost_name(&name, connection, connect.user);
    bool is_logged_in =
        client->principal != NULL || log_in(connection, &connect, buffer_bytes(&name));
    struct vhost *vhost =
        is_logged_in ? client_choose_vhost(client, buffer_bytes(&name), &err) : NULL;
    buffer_free(&name);
    if (vhost != NULL)
        return begin(connection, &connect, vhost);
    return is_logged_in && err.code != REPLY_UNDECIDED &&
           mqtt_connection_fail_with(connection, &err);
}
