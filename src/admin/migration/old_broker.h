/* old_broker.h: the broker that a migration moves from: its addresses, and its management API. */
#pragma once

#include "admin/http/route.h"
#include "bridge/uri.h"

/* All of it lasts as long as the request. */
struct old_broker {
    const char *url;   /* as it was given, with the password */
    const char *shown; /* without the login and the options: the only form for replies and logs */
    struct uri api;
    struct bytes query; /* of the URL: its options for TLS */

    const char *amqp_uri; /* likewise secret; NULL until it is known */
    struct uri amqp;
};

/* `url` is http[s]://USER:PASSWORD@HOST[:PORT][/PREFIX][?OPTIONS]. No error quotes it. */
struct old_broker *old_broker_new(struct request *req, struct bytes url, struct error *err);

/* A URI with no login gets that of the API. */
bool old_broker_set_amqp(struct request *req, struct old_broker *old, struct bytes uri,
                         struct error *err);
bool old_broker_find_amqp(struct request *req, struct old_broker *old, const json_t *overview,
                          struct error *err);
void old_broker_put_amqp_uri(struct buffer *out, const struct old_broker *old, struct bytes vhost);

struct old_broker_question {
    const char *name; /* of its answer */
    const char *path; /* what follows /api/ */
};

/* Asks each question, up to one that has no name; they must last. `done` comes in a later turn,
 * with the answers by name, which last as long as the request, or with NULL and the reason. */
typedef void old_broker_done(struct request *req, void *ctx, json_t *answers,
                             const struct error *err);
void old_broker_ask(struct request *req, const struct old_broker *old,
                    const struct old_broker_question *questions, old_broker_done *done, void *ctx);

#define OLD_BROKER_QUEUES                                                                          \
    "queues?columns=vhost,name,type,durable,auto_delete,exclusive,arguments,members,messages,"     \
    "messages_unacknowledged,consumers,effective_policy_definition"
#define OLD_BROKER_CONNECTIONS                                                                     \
    "connections?columns=name,vhost,user,peer_host,protocol,client_properties"
