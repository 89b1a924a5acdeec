/* management.h: HTTP over AMQP, with which RabbitMQ's clients declare their topology. */
#pragma once

#include "broker/topology.h"
#include "protocol/amqp10/session.h"

struct management_call {
    struct amqp_session *session;
    struct bytes part;  /* of the path, where its route has a star; still escaped */
    struct bytes query; /* likewise */
    struct amqp10_value body;
    struct fault *fault;
};

/* `serve` returns false for a fault. Otherwise it has responded, or has set the topology operation
 * or inquiry of the session's wait. */
struct management_route {
    const char *method, *prefix, *suffix; /* with a suffix, any one part may lie between the two */
    bool (*serve)(struct management_call *call);
    /* For a topology operation that has worked. NULL responds with 204. */
    void (*done)(struct amqp_session *session, const struct topology_result *result);
    int if_inequivalent; /* the status of PRECONDITION_FAILED; 0 for 400 */
    int if_missing;      /* that of NOT_FOUND, likewise */
};

/* management.c. Each response ends the session's wait. */

void management_respond(struct amqp_session *session, int status, struct bytes value);
/* Returns true. */
__attribute__((format(printf, 3, 4))) bool management_refuse(struct amqp_session *session,
                                                             int status, const char *format, ...);
/* Responds with an error of the broker's, or ends the session if it is a missing permission. */
void management_fail(struct amqp_session *session, const struct error *err);
struct topology_caller management_caller(struct amqp_session *session);

struct body_field {
    const char *name;
    bool *flag;
    struct bytes *text;
    struct buffer *table;
};

/* Reads a body that is a map into the fields, which end with {0}. False once it has responded. */
bool management_read_body(const struct management_call *call, const struct body_field *fields);
/* False once it has responded. */
bool management_read_name(const struct management_call *call, struct bytes part, bool is_query,
                          struct amqp10_name *out);

/* Each ends with {0}. */
extern const struct management_route management_queue_routes[], management_exchange_routes[];

static inline void management_put_text(struct buffer *map, const char *key, struct bytes text) {
    amqp10_put_string(map, bytes_of(key));
    amqp10_put_string(map, text);
}
