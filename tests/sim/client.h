/* client.h: an AMQP client with one channel, which reconnects to any node whenever its connection
 * ends. The run fails if a node closes it without a fault to explain that. */
#pragma once

#include "base/loop.h"
#include "codec/amqp091/method.h"
#include "os/socket.h"

struct client;
struct run;
struct site;

struct delivery {
    uint64_t tag;
    bool redelivered;
    struct bytes properties, body;
};

/* All but `opened` are optional. */
struct client_role {
    void (*opened)(struct client *client); /* a new channel */
    void (*method)(struct client *client, const struct method *method);
    void (*delivered)(struct client *client, const struct delivery *delivery);
    /* True if the broker was allowed to close the channel or the connection like this. */
    bool (*may_be_refused)(struct client *client, const struct method *close);
};

struct client {
    struct run *run;
    const struct client_role *role;
    char name[32];
    struct site *only_site; /* if set, it connects to no other */

    struct site *site;
    uint64_t boots, disturbances; /* the site's, when it connected */
    struct socket *socket;
    bool is_open;
    struct timer pulse; /* the next attempt to connect, or the next heartbeat */
    uint64_t heard_ms;

    struct delivery delivery; /* that is being received */
    uint64_t body_size;
    struct buffer properties, body;
};

__attribute__((format(printf, 4, 5))) void client_start(struct client *client, struct run *run,
                                                        const struct client_role *role,
                                                        const char *name_format, ...);
void client_drop(struct client *client); /* as if it had crashed and been restarted */
void client_quit(struct client *client);

void client_send(struct client *client, struct method method);
void client_send_content(struct client *client, struct bytes properties, struct bytes body);
