/* end.h: one end of a link: a client of another broker over AMQP 0-9-1 or 1.0, or a session in this
 * one. An end either consumes or publishes.
 *
 * No event is raised from inside one of its functions, and no handler may free it. */
#pragma once

#include "bridge/pump.h"
#include "bridge/uri.h"
#include "codec/amqp091/method.h"

struct bridges;
struct end;
struct vhost;

struct end_events {
    void (*opened)(void *context, struct end *end);
    /* `reply` is NULL if the request failed, which the end survives. */
    void (*answered)(void *context, const struct method *reply, const struct error *err);
    void (*delivered)(void *context, struct parcel *parcel); /* with a reference to its record */
    void (*confirmed)(void *context, uint64_t first, uint64_t last, bool is_stored);
    void (*writable)(void *context); /* a publish may succeed again */
    /* The last event. `err` is NULL after an orderly `close`. It may come from inside `publish` and
     * `check`. */
    void (*closed)(void *context, struct end *end, const struct error *err);
};

struct end_options {
    struct bridges *bridges;
    const struct uri *uri; /* it outlives the end, like the texts */
    const char *name;      /* that the other broker shows for the connection */
    struct bytes author;   /* whose rights a local end has, as in struct vhost_parameter */
    struct bytes user_id; /* that the link gives its messages, for a local end to check; or empty */
    bool confirms;
    bool keeps_route; /* a local queue gets a message with the exchange and key that it has */
    const struct end_events *events;
    void *context;
};

struct end_type {
    struct end *(*open)(const struct end_options *options);
    /* One request at a time, in the terms of AMQP 0-9-1 whatever the end speaks:
     * - declarations, bindings and deletions, which AMQP 1.0 does not have;
     * - basic.qos and then basic.consume, whose queue may be an address; and basic.cancel;
     * - confirm.select before the first publish, with the `queue` that `publish` will get. */
    void (*request)(struct end *end, const struct method *method);
    /* False if it cannot take the message now. `queue` is empty, or names the one queue or address
     * that it must reach; the end fails if there is no such thing. */
    bool (*publish)(struct end *end, struct message *message, struct bytes queue);
    void (*acknowledge)(struct end *end, uint64_t tag); /* and all before it */
    void (*set_room)(struct end *end, bool has_room);   /* for more deliveries */
    void (*check)(struct end *end);                     /* called a few times a second */
    void (*close)(struct end *end); /* gives back the deliveries that are not acknowledged */
    void (*free)(struct end *end);  /* at any stage */
};

/* The first member of each type's own struct. */
struct end {
    const struct end_type *type;
    struct end_options options;
    bool is_open, is_closed;
    const char *blocked;       /* NULL, or why it takes no publishes for now */
    struct bytes cluster_name; /* owned; empty if the broker gave none */
    const struct vhost *vhost; /* of a local end: free the end before this is removed */
};

extern const struct end_type amqp091_end, amqp10_end, local_end;

/* For the types. Only the first call has an effect. Returns false. */
static inline bool end_finish(struct end *end, const struct error *err) {
    bool was_closed = end->is_closed;
    end->is_closed = true;
    if (!was_closed)
        end->options.events->closed(end->options.context, end, err);
    return false;
}

static inline void end_opened(struct end *end) {
    end->is_open = true;
    end->options.events->opened(end->options.context, end);
}
