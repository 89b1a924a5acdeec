/* The only file outside protocol/ that names a protocol's folder. */
#include "node/protocols.h"

#include "node/config.h"
#include "node/settings.h"
#include "protocol/amqp091/protocol.h"
#include "protocol/amqp10/protocol.h"
#include "protocol/mqtt/protocol.h"
#include "protocol/stomp/protocol.h"
#include "protocol/stream/protocol.h"

const struct port_kind port_kinds[PORT_KINDS_MAX + 1] = {
    {
        .title = "AMQP",
        .protocols = (const struct protocol *const[]){&amqp091_protocol, &amqp10_protocol, NULL},
        .plain = {"amqp", (const char *const[]){"amqp091", "amqp0.9.1", "amqp0-9-1", "amqp0_9_1",
                                                "amqp10", "amqp1.0", "amqp1-0", "amqp1_0", NULL}},
        .secure = {"amqp/ssl", (const char *const[]){"amqps", NULL}},
    },
    {
        .title = "MQTT",
        .protocols = (const struct protocol *const[]){&mqtt_protocol, NULL},
        .plain.name = "mqtt",
        .secure = {"mqtt/ssl", (const char *const[]){"mqtts", NULL}},
        .plugin = "rabbitmq_mqtt",
        .prefix = "mqtt.",
        .default_port = 1883,
        .keys = &mqtt_keys,
        .settings_offset = offsetof(struct config, mqtt),
    },
    {
        .title = "MQTT over WebSockets",
        .protocols = (const struct protocol *const[]){&mqtt_protocol, NULL},
        .plain = {"http/web-mqtt", (const char *const[]){"web-mqtt", "web_mqtt", NULL}},
        .secure = {"https/web-mqtt", (const char *const[]){"web-mqtt/ssl", "web_mqtt/ssl", NULL}},
        .plugin = "rabbitmq_web_mqtt",
        .prefix = "web_mqtt.",
        .default_port = 15675,
        .is_web = true,
        .settings_offset = offsetof(struct config, mqtt),
    },
    {
        .title = "STOMP",
        .protocols = (const struct protocol *const[]){&stomp_protocol, NULL},
        .plain.name = "stomp",
        .secure = {"stomp/ssl", (const char *const[]){"stomps", NULL}},
        .plugin = "rabbitmq_stomp",
        .prefix = "stomp.",
        .default_port = 61613,
        .keys = &stomp_keys,
        .settings_offset = offsetof(struct config, stomp),
    },
    {
        .title = "STOMP over WebSockets",
        .protocols = (const struct protocol *const[]){&stomp_protocol, NULL},
        .plain = {"http/web-stomp", (const char *const[]){"web-stomp", "web_stomp", NULL}},
        .secure = {"https/web-stomp",
                   (const char *const[]){"web-stomp/ssl", "web_stomp/ssl", NULL}},
        .plugin = "rabbitmq_web_stomp",
        .prefix = "web_stomp.",
        .default_port = 15674,
        .is_web = true,
        .keys = &web_stomp_keys,
        .settings_offset = offsetof(struct config, stomp),
    },
    {
        .title = "the stream protocol",
        .protocols = (const struct protocol *const[]){&stream_protocol, NULL},
        .plain.name = "stream",
        .secure = {"stream/ssl", (const char *const[]){"streams", NULL}},
        .plugin = "rabbitmq_stream",
        .prefix = "stream.",
        .default_port = 5552,
        .keys = &stream_keys,
        .settings_offset = offsetof(struct config, stream),
    },
};
