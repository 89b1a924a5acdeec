/* proxy_header.h: the header of HAProxy's PROXY protocol, versions 1 and 2, by which a load
 * balancer says whose connection it carries. No I/O. */
#pragma once

#include "os/socket.h"

struct proxy_header {
    size_t size;        /* at most 107 bytes in version 1, and 65,551 in version 2 */
    bool has_addresses; /* false for a health check, and for a client that did not come by TCP */
    struct address source, destination;
};

enum proxy_verdict { PROXY_HEADER_WHOLE, PROXY_HEADER_SHORT, PROXY_HEADER_BAD };

/* `data` is all that the connection has sent so far. `err` is set for a bad header. */
enum proxy_verdict proxy_header_parse(struct bytes data, struct proxy_header *header,
                                      struct error *err);
