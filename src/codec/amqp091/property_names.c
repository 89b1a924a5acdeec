#include "codec/amqp091/property_names.h"

#include <stddef.h>

#define TEXT(member, flag)                                                                         \
    { #member, flag, true, offsetof(struct properties, member) }

const struct named_property named_properties[] = {
    TEXT(content_type, PROPERTY_CONTENT_TYPE),
    TEXT(content_encoding, PROPERTY_CONTENT_ENCODING),
    TEXT(correlation_id, PROPERTY_CORRELATION_ID),
    TEXT(reply_to, PROPERTY_REPLY_TO),
    TEXT(expiration, PROPERTY_EXPIRATION),
    TEXT(message_id, PROPERTY_MESSAGE_ID),
    TEXT(type, PROPERTY_TYPE),
    TEXT(user_id, PROPERTY_USER_ID),
    TEXT(app_id, PROPERTY_APP_ID),
    TEXT(cluster_id, PROPERTY_CLUSTER_ID),
    {.name = "delivery_mode", .flag = PROPERTY_DELIVERY_MODE},
    {.name = "priority", .flag = PROPERTY_PRIORITY},
    {.name = "timestamp", .flag = PROPERTY_TIMESTAMP},
    {0},
};

const struct named_property *property_named(struct bytes name) {
    for (const struct named_property *which = named_properties; which->name != NULL; which++)
        if (bytes_is(name, which->name))
            return which;
    return NULL;
}

struct bytes *property_text(struct properties *properties, const struct named_property *which) {
    return (struct bytes *)(void *)((char *)properties + which->offset);
}

uint64_t property_number(const struct properties *properties, const struct named_property *which) {
    if (which->flag == PROPERTY_TIMESTAMP)
        return properties->timestamp;
    return which->flag == PROPERTY_PRIORITY ? properties->priority : properties->delivery_mode;
}
