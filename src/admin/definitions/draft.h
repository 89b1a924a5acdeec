/* draft.h: from a JSON object to the catalog's commands. A PUT and an entry of a definitions file
 * go through the same function, with the path's names set as members of the body. Nothing is
 * emitted unless the whole object is good. A member that is left out keeps its present value. */
#pragma once

#include "admin/admin.h"
#include "admin/json.h"
#include "broker/topology.h"
#include "catalog/command.h"

struct draft {
    struct json_reader in;
    const struct admin_options *node;
    struct request *req; /* needed only for the parameters of links */
    struct bytes author; /* the user who asks, if any */
    bool is_import;
    bool lists_permissions; /* the file does, so the author gets none in a new vhost */
    void (*emit)(struct draft *draft, const struct catalog_command *command);
};

typedef bool drafter(struct draft *draft); /* false with the reason in draft->in.err */

drafter draft_user;              /* name, password or password_hash, tags, limits */
drafter draft_vhost;             /* name, its metadata, tracing, limits */
drafter draft_permissions;       /* vhost, user, configure, write, read */
drafter draft_topic_permissions; /* vhost, user, exchange, write, read */
drafter draft_policy;            /* vhost, name, pattern, definition, priority, apply-to */
drafter draft_operator_policy;
drafter draft_parameter;                                     /* vhost, component, name, value */
drafter draft_global_parameter;                              /* name, value */
drafter draft_user_limits;                                   /* user, limits */
drafter draft_vhost_limits;                                  /* vhost, limits */
drafter draft_user_limit_removal, draft_vhost_limit_removal; /* likewise, whatever the values */

/* A user with the tag "protected" can be changed only on the node itself, with no author. */
bool user_is_protected_from(const struct user *user, struct bytes author);

/* A password's hash with a new salt, pointing into `out`. */
struct bytes hash_new_password(const struct admin_options *node, struct bytes password,
                               uint8_t *out);

/* These point into the object and into `arguments`. A file's things are durable unless it says
 * otherwise, and a PUT's are not. */
struct exchange_declaration read_exchange_declaration(struct json_reader *in, bool durable,
                                                      struct buffer *arguments);
struct queue_declaration read_queue_declaration(struct json_reader *in, bool durable,
                                                struct buffer *arguments);
