/* heartbeat.h: sends a protocol's heartbeats when it has nothing else to send, and notices a silent
 * client. It looks at the socket's byte counts from a timer, so it adds nothing to a read or a
 * write.
 */
#pragma once

#include "base/loop.h"

struct client;

/* Set the first five fields and zero the rest. Either callback may stop it. */
struct heartbeat {
    struct client *client;
    uint64_t interval_ms; /* the longest that the client may hear nothing; 0 sends none */
    uint64_t timeout_ms;  /* the silence that ends it, noticed within a quarter more; 0 is none */
    void (*send)(struct client *client);
    void (*missed)(struct client *client); /* it has stopped */

    struct timer timer;
    uint64_t received_mark, sent_mark, written_mark;
    uint64_t heard_ms, quiet_since_ms;
};

void heartbeat_begin(struct heartbeat *heartbeat);
void heartbeat_stop(struct heartbeat *heartbeat); /* harmless on a zeroed one */
