/* protocols.h: the kinds of port that clients connect to, and the protocols that each serves. */
#pragma once

#include "client/protocol.h"

/* A kind of port with TLS, or without. */
struct port_variant {
    size_t addresses_offset;    /* of the text_list in struct config that says where to listen */
    const char *name;           /* in reports */
    const char *const *aliases; /* other names for health checks, ended by NULL */
};

struct port_kind {
    const char *title;                       /* in the log */
    const struct protocol *const *protocols; /* ended by NULL */
    struct port_variant plain, secure;
};

extern const struct port_kind port_kinds[]; /* ended by a row without a title */
