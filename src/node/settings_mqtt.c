/* The keys of MQTT's own, after "mqtt.". */
#include "base/numbers.h"
#include "node/config.h"
#include "node/settings.h"

#define FIELD(field) FIELD_OF(struct mqtt_settings, field)

enum { LARGEST_PACKET_BYTES = 268435460 };

// clang-format off
static const struct choice queue_types[] = {{"classic", false}, {"quorum", true}, {0}};
static const struct choice certified_ids[] = {
    {"distinguished_name", CERTIFIED_ID_SUBJECT}, {"subject_alternative_name", CERTIFIED_ID_ALT_NAME}, {0}};
static const struct choice name_kinds[] = {
    {"dns", TLS_NAME_DNS}, {"ip", TLS_NAME_IP}, {"email", TLS_NAME_EMAIL}, {"uri", TLS_NAME_URI}, {0}};

static const struct setting mqtt[] = {
    {"vhost", FIELD(vhost), TYPE_TEXT, "/", .min = 1, .max = NAME_MAX_BYTES},
    {"exchange", FIELD(exchange), TYPE_TEXT, "amq.topic", .min = 1, .max = NAME_MAX_BYTES},
    {"allow_anonymous", FIELD(allow_anonymous), TYPE_CHOICE, "true", .choices = booleans},
    {"disconnect_on_unauthorized", FIELD(disconnect_on_unauthorized), TYPE_CHOICE, "true", .choices = booleans},
    {"ssl_cert_login", FIELD(ssl_cert_login), TYPE_CHOICE, "false", .choices = booleans},
    {"ssl_cert_client_id_from", FIELD(client_id_from), TYPE_CHOICE, .choices = certified_ids},
    {"ssl_cert_login_san_type", FIELD(san_type), TYPE_CHOICE, "dns", .choices = name_kinds},
    {"ssl_cert_login_san_index", FIELD(san_index), TYPE_NUMBER, "0", .max = COUNT_MAX},
    {"sparkplug", FIELD(sparkplug), TYPE_CHOICE, "false", .choices = booleans},
    {"durable_queue_type", FIELD(has_quorum_queues), TYPE_CHOICE, "classic", .choices = queue_types},
    {"prefetch", FIELD(prefetch), TYPE_NUMBER, "10", .min = 1, .max = UINT16_MAX},
    {"topic_alias_maximum", FIELD(topic_alias_maximum), TYPE_NUMBER, "16", .max = UINT16_MAX},
    {"max_session_expiry_interval_seconds", FIELD(max_session_expiry_s), TYPE_LIMIT, "86400", .max = 315360000},
    {"max_packet_size_unauthenticated", FIELD(max_packet_size_unauthenticated), TYPE_SIZE, "65536", .min = 1, .max = LARGEST_PACKET_BYTES},
    {"max_packet_size_authenticated", FIELD(max_packet_size_authenticated), TYPE_SIZE, "16777216", .min = 1, .max = LARGEST_PACKET_BYTES},
    {"mailbox_soft_limit", FIELD(mailbox_soft_limit), TYPE_NUMBER, "200", .max = COUNT_MAX},
    {"max_subscriptions", FIELD(max_subscriptions), TYPE_NUMBER, "10000", .max = COUNT_MAX},
    {"max_retained_messages", FIELD(max_retained_messages), TYPE_NUMBER, "100000", .max = COUNT_MAX},
    {"max_retained_bytes", FIELD(max_retained_bytes), TYPE_SIZE, "67108864", .max = 512 * MIB},
};
// clang-format on

const struct setting_table mqtt_keys = {mqtt, ARRAY_LEN(mqtt)};
