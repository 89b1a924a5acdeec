/* protocols.h: the kinds of port that clients connect to, and the protocols that each serves. */
#pragma once

#include "client/protocol.h"

struct setting_table;

/* A kind of port with TLS, or without. */
struct port_variant {
    const char *name;           /* in reports */
    const char *const *aliases; /* other names for health checks, ended by NULL; or NULL */
};

/* Its listeners are read into the `ports` of struct config that has the index of its row. */
struct port_kind {
    const char *title;                       /* in the log */
    const struct protocol *const *protocols; /* ended by NULL */
    struct port_variant plain, secure;

    /* The rest is for a kind whose ports open only when they are asked for. */
    const char *plugin;
    const char *prefix;    /* of its keys: "stomp." */
    uint16_t default_port; /* opens if the plugin is listed, and no key names a plain listener */
    bool is_web;           /* it serves WebSockets, and has the keys of RabbitMQ's web plugins */
    const struct setting_table *keys; /* the protocol's own, without the prefix; or NULL */
    size_t settings_offset; /* of what they fill in struct config, for `struct client_service` */
};

enum { PORT_KINDS_MAX = 8, PORT_KIND_AMQP = 0 };

extern const struct port_kind port_kinds[PORT_KINDS_MAX + 1]; /* ended by a row without a title */
