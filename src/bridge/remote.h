/* remote.h: what the clients of both AMQP versions share: the socket, TLS and heartbeats. */
#pragma once

#include "bridge/end.h"
#include "os/socket.h"

enum {
    REMOTE_FRAME_MAX = 128 * 1024,
    REMOTE_MESSAGE_MAX = 512 << 20, /* the most that RabbitMQ can be set to take */
    REMOTE_HEARTBEAT_S = 10,
};

struct remote {
    struct end end;
    struct loop *loop;
    struct socket *socket;
    /* Returns how much of the input it has used. */
    size_t (*received)(struct remote *remote, struct bytes input);

    /* The protocol sets these three once it knows them. 0 turns either time off. */
    struct bytes heartbeat;
    uint64_t beat_every_ms, silence_limit_ms;

    uint64_t heard_ms, beat_ms;
    bool is_paused, is_closing;
    struct timer tls_failure;
    struct error tls_error;
};

/* Starts to connect. `greeting` is the first thing sent. */
void remote_start(struct remote *remote, const struct end_type *type,
                  const struct end_options *options, struct bytes greeting);
void remote_free(struct remote *remote); /* but not the struct itself */

/* Ends it with that reason. Returns false. */
__attribute__((format(printf, 2, 3))) bool remote_fail(struct remote *remote, const char *format,
                                                       ...);
/* False, until `writable` is raised, if much output is waiting. */
bool remote_has_room(struct remote *remote);

/* Appends the response of SASL's PLAIN. As in RabbitMQ's client, the default login is guest's. */
void remote_put_plain_login(const struct remote *remote, struct buffer *out);

/* Two of the functions of an end_type. */
void remote_set_room(struct end *end, bool has_room);
void remote_check(struct end *end);
