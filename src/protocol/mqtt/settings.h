/* settings.h: the keys of rabbitmq.conf that start with "mqtt.", which node/settings_mqtt.c reads.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum mqtt_certified_id { CERTIFIED_ID_NONE, CERTIFIED_ID_SUBJECT, CERTIFIED_ID_ALT_NAME };

struct mqtt_settings {
    const char *vhost, *exchange;
    bool allow_anonymous, disconnect_on_unauthorized, ssl_cert_login, sparkplug;
    bool has_quorum_queues; /* durable_queue_type */
    enum mqtt_certified_id client_id_from;
    unsigned san_type; /* an enum tls_name_kind */
    uint32_t san_index;

    uint16_t prefetch, topic_alias_maximum;
    uint32_t max_session_expiry_s; /* UINT32_MAX is for ever */
    uint32_t max_packet_size_unauthenticated, max_packet_size_authenticated;
    uint32_t mailbox_soft_limit;
    uint32_t max_subscriptions;
    uint64_t max_retained_messages, max_retained_bytes;
};
