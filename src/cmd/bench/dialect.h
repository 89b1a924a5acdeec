/* dialect.h: a protocol other than AMQP 0-9-1 that producers, consumers and idle connections speak.
 * A new one is a file with a `struct dialect`, and a row in dialect.c. Queues and exchanges are
 * still declared and deleted over 0-9-1, at --uri.
 *
 * Whatever goes wrong is reported with peer_fail. A function that needs an answer sends, and then
 * calls driver_await until its `received` has seen the answer and called driver_wake. */
#pragma once

#include "cmd/bench/load.h"

/* One message to publish. */
struct outgoing {
    size_t route;    /* see topology_routes and topology_routing_key */
    uint64_t number; /* for its confirm: a connection counts from 1 */
    struct stamp stamp;
};

struct dialect {
    const char *name;   /* for --protocol */
    uint16_t port;      /* without --port; 0 is that of the URI */
    bool has_no_queues; /* nothing is declared, so the broker need not speak 0-9-1 */
    size_t state_size;  /* of peer->state, which starts as zeroes */

    /* Optional. Why it cannot run with these options, or NULL. */
    const char *(*contradiction)(const struct bench_options *options);

    /* Logs in as peer->target says, on a socket that is connecting. */
    bool (*open)(struct peer *peer);
    /* As socket_events.received. It calls peer_confirmed and peer_delivered. */
    size_t (*received)(struct peer *peer, struct bytes data);
    /* Unless the driver has failed, closes in good order and sets peer->closed_well. In any case it
     * frees what its state owns. */
    void (*close)(struct peer *peer);

    /* Optional. Called once on a producer's connection. */
    bool (*prepare_to_publish)(struct peer *peer);
    /* Appends them to the socket, with dialect_put_body. They ask for confirms if --confirms. */
    void (*publish)(struct peer *peer, const struct outgoing *messages, size_t count);
    /* Starts the connection's subscription of that number, from 0, to the queue of that index. It
     * acknowledges if --prefetch. */
    bool (*subscribe)(struct peer *peer, size_t subscription, uint64_t queue);
};

extern const struct dialect amqp10_dialect, mqtt_dialect, stomp_dialect, stream_dialect;

/* Sets *dialect to NULL for "amqp091". False if there is no such protocol. */
bool dialect_find(const char *name, const struct dialect **dialect, struct error *err);

/* Appends a body of --size bytes. */
static inline void dialect_put_body(struct buffer *out, const struct load *load,
                                    struct stamp stamp) {
    stamp_store(buffer_extend(out, STAMP_SIZE), stamp);
    write_bytes(out, bytes_skip(buffer_bytes(&load->body), STAMP_SIZE));
}

static inline void peer_confirmed(struct peer *peer, uint64_t number, bool multiple) {
    if (peer->events->confirmed == NULL)
        peer_fail(peer, "confirmed what was not published", (struct bytes){0});
    else
        peer->events->confirmed(peer,
                                (struct basic_ack){.delivery_tag = number, .multiple = multiple});
}

/* Checks and counts a whole body. True if it counted, and so is to be acknowledged. */
static inline bool peer_delivered(struct peer *peer, size_t subscription, struct bytes body) {
    uint64_t before = peer->load->results.counts.delivered;
    peer->delivery = (struct peer_delivery){.subscription = subscription, .size = body.len};
    if (peer->events->delivered == NULL)
        return peer_fail(peer, "delivered without a subscription", (struct bytes){0});
    peer->events->delivered(peer, body);
    return peer->load->results.counts.delivered > before;
}
