/* access.h: every permission check, for all protocols and for HTTP. Each may fail with
 * REPLY_UNDECIDED (see auth/auth.h), or with INTERNAL_ERROR if the back end has failed. */
#pragma once

#include "auth/auth.h"
#include "base/pattern.h"
#include "catalog/entities.h"

struct message;

/* The identifier that {client_id} stands for in topic permissions, and the last pattern that was
 * compiled for it. Its owner sets `id`, and frees `pattern`. */
struct access_client {
    struct bytes id;
    struct pattern *pattern;
    const struct pattern *made_from;
    uint64_t generation;
};

/* One principal in one vhost. Set the first fields, which are borrowed, and zero the rest. A right
 * that has been revoked fails the next check. */
struct access {
    struct catalog *catalog;
    struct principal *principal; /* without one every check fails, unless it is unrestricted */
    struct bytes vhost;
    struct answers *answers;
    bool unrestricted;            /* the broker itself, or its operator: every check passes */
    struct access_client *client; /* NULL in a protocol that has no client identifiers */

    /* Cached by the internal database. */
    uint64_t generation;
    const struct grant *grant;
    struct pattern_budget *budget; /* shared by the keys of one message */
};

/* NOT_ALLOWED unless the vhost exists and the principal may use it. */
bool access_check_vhost(struct access *access, struct error *err);

/* Whether a check may have to wait for a back end, so that it is worth making early. */
bool access_may_wait(const struct access *access);

/* ACCESS_REFUSED unless the principal has the right. */
bool access_check(struct access *access, enum access_right right, enum resource_kind kind,
                  struct bytes name, struct error *err);

/* For a passive declare, which any one right allows. The refusal names configure, as a real
 * declare's does. */
bool access_check_any(struct access *access, enum resource_kind kind, struct bytes name,
                      struct error *err);

/* Topic permissions: ACCESS_READ to bind with a key. Passes for an exchange of another type. */
bool access_check_topic(struct access *access, enum access_right right,
                        const struct exchange *exchange, struct bytes key, struct error *err);

/* The queue, if `asker` may consume from it, get from it or purge it. */
struct queue_def *access_readable_queue(struct access *access, const struct vhost *vhost,
                                        struct bytes name, struct queue_owner asker,
                                        struct error *err);

/* The exchange, if the principal may publish to it. An internal one is refused with `if_internal`.
 * The result holds until the catalog's generation or the principal's changes. */
struct exchange *access_writable_exchange(struct access *access, const struct vhost *vhost,
                                          struct bytes name, enum reply_code if_internal,
                                          struct error *err);

/* Topic permissions for each key of a message that is published: its own, and those of CC and BCC.
 * Nobody may publish one that fails route_check_cost. */
bool access_check_publish(struct access *access, const struct exchange *exchange,
                          const struct message *message, struct error *err);

/* PRECONDITION_FAILED unless a message's user_id is the principal's name, or it may impersonate. */
bool access_check_user_id(struct access *access, struct bytes user_id, struct error *err);
