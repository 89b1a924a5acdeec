/* service.h: what the ports of one kind offer. The node owns it, and it outlives their connections.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct protocol;

struct websocket_options {
    const char *path;
    const char *const *origins; /* of the pages that may connect, ended by NULL; none allows all */
    uint64_t message_max;       /* in bytes */
    const char *hsts;           /* the value of Strict-Transport-Security, or NULL */
};

struct client_service {
    const struct protocol *const *protocols;   /* ended by NULL */
    const void *settings;                      /* the protocol's own, or NULL */
    const struct websocket_options *websocket; /* or NULL; with it, there is one protocol */
    uint64_t login_timeout_ms;                 /* 0 is handshake_timeout */
    uint64_t connection_max;
    bool is_proxied; /* each connection starts with a header of the PROXY protocol */

    uint64_t connections; /* the open ones, counted by client/ */
};
