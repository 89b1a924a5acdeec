#include "cmd/ctl/listing.h"

#include <string.h>

static bool is_down(const json_t *queue) {
    return words_contain("down minority", ' ', value_bytes(json_object_get(queue, "state")));
}

static bool is_selected(const struct call *call, const json_t *queue) {
    if (call_flag(call, "local") &&
        json_equal(json_object_get(queue, "node"), call_value(call, "node")))
        return true;
    return call_flag(call, is_down(queue) ? "offline" : "online");
}

/* A queue's row lacks these, so they come from the list of consumers. */
#define CONSUMER_COLUMNS                                                                           \
    "exclusive_consumer_tag exclusive_consumer_pid=exclusive_consumer_channel:pid "                \
    "single_active_consumer_tag"

static json_t *consumer_columns_by_queue(const json_t *consumers) {
    json_t *by_queue = json_object(), *consumer;
    size_t i;
    json_array_foreach(consumers, i, consumer) {
        json_t *tag = json_object_get(consumer, "consumer_tag"), *columns = NULL;
        if (json_is_true(json_object_get(consumer, "exclusive")))
            columns =
                json_pack("{sO sO}", "exclusive_consumer_tag", tag, "exclusive_consumer_channel",
                          value_at(consumer, BYTES("channel_details.name")));
        else if (strcmp(value_text(consumer, "activity_status"), "single_active") == 0)
            columns = json_pack("{sO}", "single_active_consumer_tag", tag);
        if (columns != NULL)
            json_object_set_new(by_queue, value_text(consumer, "queue.name"), columns);
    }
    return by_queue;
}

static bool print_queues(struct call *call, bool selects) {
    json_t *rows = json_array(), *queue;
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, queue) {
        json_object_update(
            queue, json_object_get(call_value(call, "consumers"), value_text(queue, "name")));
        if (json_object_get(queue, "leader") == NULL) /* a classic queue */
            json_object_set(queue, "leader", json_object_get(queue, "node"));
        if (!selects || is_selected(call, queue))
            json_array_append(rows, queue);
    }
    call_set(call, "reply", rows);
    return listing_print(call, rows);
}

static bool run_list_queues(struct call *call) {
    bool selects =
        call_flag(call, "online") || call_flag(call, "offline") || call_flag(call, "local");
    bool needs_consumers = listing_shows_any(call, CONSUMER_COLUMNS);
    if (!selects && !needs_consumers && !listing_shows_any(call, "leader"))
        return call_perform(call);
    if (needs_consumers) {
        if (!call_request(call, "GET /api/consumers/<vhost>", NULL))
            return false;
        call_set(call, "consumers", consumer_columns_by_queue(call_value(call, "reply")));
    }
    return (!call_flag(call, "local") || call_learn_node(call)) &&
           call_request(call, call->command->request, NULL) && print_queues(call, selects);
}

static bool lives_on(const json_t *queue, const json_t *node) {
    const json_t *members = json_object_get(queue, "members");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (json_equal(json_array_get(members, i), node))
            return true;
    return json_equal(json_object_get(queue, "node"), node);
}

/* Leaves them in the value "rows". */
static bool find_unresponsive(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *rows = json_array(), *queue;
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, queue) {
        if (is_down(queue) &&
            (!call_flag(call, "local") || lives_on(queue, call_value(call, "node"))))
            json_array_append(rows, queue);
    }
    call_set(call, "rows", rows);
    return true;
}

static bool run_list_unresponsive_queues(struct call *call) {
    json_int_t seconds = json_integer_value(call_value(call, "queue-timeout"));
    bool found = call_learn_node(call) && find_unresponsive(call);
    for (; found && seconds > 0 && json_array_size(call_value(call, "rows")) > 0; seconds--)
        found = call_pause_ms(call, "the queues", 1000) && find_unresponsive(call);
    return found && listing_print(call, call_value(call, "rows"));
}

static bool run_list_deprecated_features(struct call *call) {
    call_set(call, "which", call_flag(call, "used") ? json_string("used") : NULL);
    return call_perform(call);
}

/* `word` is what precedes the version in the name of the protocol. */
static bool list_connections_of(struct call *call, const char *word) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *rows = json_array(), *connection;
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, connection) {
        const char *name = strstr(value_text(connection, "protocol"), word);
        if (name == NULL)
            continue;
        json_object_set_new(connection, "version", json_string(name + strlen(word)));
        json_array_append(rows, connection);
    }
    call_set(call, "reply", rows);
    return listing_print(call, rows);
}

static bool run_list_amqp10_connections(struct call *call) {
    return list_connections_of(call, "AMQP 1-");
}

static bool run_list_stomp_connections(struct call *call) {
    return list_connections_of(call, "STOMP ");
}

static bool run_list_mqtt_connections(struct call *call) {
    return list_connections_of(call, "MQTT ");
}

static bool run_list_web_mqtt_connections(struct call *call) {
    return list_connections_of(call, "Web MQTT ");
}

#define MQTT_COLUMNS                                                                               \
    "client_id conn_name=name connection=name:pid connection_state=state protocol "                \
    "proto_ver=version "                                                                           \
    "user vhost node host port peer_host peer_port ssl ssl_protocol ssl_cipher clean_sess "        \
    "session_expiry_interval will_msg prefetch messages_unacknowledged messages_dropped "          \
    "subscriptions"

#define COLUMNS "[<column>...]"

/* clang-format off */
static const struct command commands[] = {
    {"list_queues", "vhost online offline local", COLUMNS, .summary = "Lists queues and streams",
     .banner = "Timeout: <timeout>.0 seconds ...\nListing queues for vhost <vhost> ...",
     .request = "GET /api/queues/<vhost>", .default_columns = "name messages", .run = run_list_queues,
     .columns = "name durable auto_delete arguments:table policy operator_policy effective_policy_definition "
                "owner_pid=owner_pid_details.name:pid exclusive messages_ready "
                "messages_unacknowledged messages messages_persistent message_bytes message_bytes_ready "
                "message_bytes_unacknowledged message_bytes_persistent consumers "
                "consumer_utilisation consumer_capacity memory state type node leader members online moving_to delivery_limit "
                "head_message_timestamp oldest_message_age_ms paused messages_delayed messages_dlx message_bytes_dlx "
                "messages_entered messages_dead_lettered messages_discarded messages_refused disk_bytes "
                "ordering_keys messages_blocked messages_deduplicated deduplication_ids deduplication_ids_forgotten "
                "first_offset last_offset " CONSUMER_COLUMNS},
    {"list_unresponsive_queues", "vhost local queue-timeout", COLUMNS, .summary = "Lists those that are unavailable",
     .banner = "Listing unresponsive queues for vhost <vhost> ...",
     .request = "GET /api/queues/<vhost>", .default_columns = "name", .run = run_list_unresponsive_queues,
     .columns = "name durable auto_delete arguments:table state type node leader members online"},
    {"list_exchanges", "vhost", COLUMNS, .summary = "Lists exchanges",
     .banner = "Listing exchanges for vhost <vhost> ...",
     .request = "GET /api/exchanges/<vhost>", .default_columns = "name type",
     .columns = "name type durable auto_delete internal arguments:table policy"},
    {"list_bindings", "vhost", COLUMNS, .summary = "Lists bindings",
     .banner = "Listing bindings for vhost <vhost>...", .request = "GET /api/bindings/<vhost>",
     .default_columns = "source_name source_kind destination_name destination_kind routing_key arguments",
     .columns = "source_name=source source_kind:exchange destination_name=destination "
                "destination_kind=destination_type routing_key arguments:table"},
    {"list_connections", NULL, COLUMNS, .summary = "Lists clients' connections",
     .banner = "Listing connections ...",
     .request = "GET /api/connections", .default_columns = "user peer_host peer_port state",
     .columns = "pid=name:pid name node port host peer_port peer_host ssl ssl_protocol ssl_cipher "
                "peer_cert_subject peer_cert_issuer peer_cert_validity state channels protocol auth_mechanism "
                "user vhost timeout frame_max channel_max client_properties:table recv_oct recv_cnt send_oct "
                "send_cnt send_pend connected_at container_id"},
    {"list_amqp10_connections", NULL, COLUMNS, .summary = "Lists those that speak AMQP 1.0",
     .banner = "Listing AMQP 1.0 connections ...", .run = run_list_amqp10_connections,
     .request = "GET /api/connections", .default_columns = "pid",
     .columns = "pid=name:pid container_id node auth_mechanism host port peer_host peer_port user vhost state "
                "timeout frame_max recv_oct recv_cnt send_oct send_cnt ssl ssl_protocol ssl_cipher "
                "peer_cert_subject peer_cert_issuer peer_cert_validity"},
    {"list_mqtt_connections", NULL, COLUMNS, .summary = "Lists those that speak MQTT",
     .banner = "Listing MQTT connections ...", .run = run_list_mqtt_connections,
     .request = "GET /api/connections", .default_columns = "client_id conn_name", .columns = MQTT_COLUMNS},
    {"list_web_mqtt_connections", NULL, COLUMNS, .summary = "Lists those that speak it over WebSockets",
     .banner = "Listing Web MQTT connections ...", .run = run_list_web_mqtt_connections,
     .request = "GET /api/connections", .default_columns = "client_id conn_name", .columns = MQTT_COLUMNS},
    {"list_mqtt_sessions", "vhost", COLUMNS, .summary = "Lists the MQTT sessions that outlast their connection",
     .banner = "Listing MQTT sessions for vhost <vhost> ...",
     .request = "GET /api/mqtt/sessions/<vhost>", .default_columns = "client_id connected node",
     .columns = "client_id connected node session_expiry_interval disconnected_at expires_at will_msg "
                "subscriptions queues"},
    {"list_mqtt_retained", "vhost", COLUMNS, .summary = "Lists retained messages",
     .banner = "Listing retained messages for vhost <vhost> ...",
     .request = "GET /api/mqtt/retained/<vhost>", .default_columns = "topic qos payload_bytes",
     .columns = "topic qos payload_bytes payload expires_at"},
    {"list_stomp_connections", NULL, COLUMNS, .summary = "Lists those that speak STOMP",
     .banner = "Listing STOMP connections ...", .run = run_list_stomp_connections,
     .request = "GET /api/connections", .default_columns = "session_id conn_name",
     .columns = "conn_name=name connection=name:pid connection_state=state session_id=client_properties.session_id "
                "version implicit_connect=client_properties.implicit_connect auth_login=user auth_mechanism "
                "vhost node peer_addr=peer_host host port peer_host peer_port protocol channels channel_max "
                "frame_max client_properties:table ssl ssl_protocol ssl_cipher"},
    {"list_channels", NULL, COLUMNS, .summary = "Lists channels", .banner = "Listing channels ...",
     .request = "GET /api/channels", .default_columns = "pid user consumer_count messages_unacknowledged",
     .columns = "pid=name:pid connection=connection_details.name:pid name number user vhost transactional "
                "confirm consumer_count messages_unacknowledged messages_uncommitted acks_uncommitted "
                "messages_unconfirmed prefetch_count"},
    {"list_consumers", "vhost", COLUMNS, .summary = "Lists consumers",
     .banner = "Listing consumers in vhost <vhost> ...", .request = "GET /api/consumers/<vhost>",
     .default_columns = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
     .columns = "queue_name=queue.name channel_pid=channel_details.name:pid consumer_tag ack_required "
                "prefetch_count active activity_status arguments:table offset offset_lag"},
    {"list_feature_flags", NULL, COLUMNS, .summary = "Lists feature flags", .banner = "Listing feature flags ...",
     .request = "GET /api/feature-flags", .default_columns = "name state",
     .columns = "name state stability provided_by desc doc_url"},
    {"list_deprecated_features", "used", COLUMNS, .summary = "Lists the features that RabbitMQ has deprecated",
     .banner = "Listing deprecated features ...", .request = "GET /api/deprecated-features/<which>",
     .default_columns = "name deprecation_phase state", .run = run_list_deprecated_features,
     .columns = "name deprecation_phase state provided_by desc doc_url"},
    {0},
};
/* clang-format on */

const struct section listing_section = {"Listings", commands};
