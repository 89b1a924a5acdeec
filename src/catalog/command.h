/* command.h: the changes that the catalog knows. Fill in a struct with the fields that its
 * operation lists and hand it to catalog_submit or to an import; everything in it is borrowed.
 *
 * A command that names a vhost, user or other thing that does not exist fails with NOT_FOUND.
 * One with a bad value, such as a pattern that does not compile, fails with PRECONDITION_FAILED
 * before it is proposed. */
#pragma once

#include "catalog/entities.h"

/* The numbers are written to disk: add new ones at the end. */
enum catalog_op {
    /* node, name, number (its port). Adds a node, or changes its name and port. */
    CATALOG_PUT_NODE = 1,
    /* node, heir (or 0). The heir takes its place among queues' members, and as the home of its
     * durable classic queues. Without one, the queues that lived only there are deleted.
     * PRECONDITION_FAILED if id is set and is not the node's latest incarnation, or with if_unused
     * if the node holds the only copy of a durable queue. */
    CATALOG_FORGET_NODE,
    /* node, enabled */
    CATALOG_SET_DRAINING,
    /* node, id (an incarnation). The catalog sends these itself, when it opens and when another
     * node is gone. They delete the node's exclusive and transient things. A start
     * also has level (the newest that the node speaks) and number (an id up to which none is
     * free), and an expiry has number (the first id that it spares, or 0). */
    CATALOG_START_NODE,
    CATALOG_EXPIRE_NODE,

    /* name, description, tags, default_queue_type. A new vhost has the standard exchanges. */
    CATALOG_PUT_VHOST,
    /* name, enabled (fail unless it is closing). Use broker/topology.h. */
    CATALOG_DELETE_VHOST,
    /* vhost, enabled */
    CATALOG_SET_TRACING,
    CATALOG_SET_PROTECTED,
    /* vhost, limit (an enum vhost_limit), number (UNLIMITED clears it), enabled (a negative number
       is kept, to be read back) */
    CATALOG_SET_VHOST_LIMIT,

    /* name, password_hash, hashing, tags, keeps_administrator. An existing user keeps permissions
       and limits. */
    CATALOG_PUT_USER,
    /* name, keeps_administrator */
    CATALOG_DELETE_USER,
    /* user, limit (an enum user_limit), number, enabled: as for a vhost */
    CATALOG_SET_USER_LIMIT,
    /* vhost, user, patterns */
    CATALOG_SET_PERMISSIONS,
    /* vhost, user */
    CATALOG_CLEAR_PERMISSIONS,
    /* vhost, user, name (the exchange), patterns (write and read) */
    CATALOG_SET_TOPIC_PERMISSIONS,
    /* vhost, user, name (the exchange) unless `enabled` asks for all exchanges */
    CATALOG_CLEAR_TOPIC_PERMISSIONS,

    /* vhost, name, policy_kind, pattern, arguments (the definition), number (the priority),
     * apply_to, targets. Pass it to policy_validate (queue/settings/arguments.h) first, which sets
     * `targets`. */
    CATALOG_PUT_POLICY,
    /* vhost, name, policy_kind */
    CATALOG_DELETE_POLICY,
    /* name, value (JSON text) */
    CATALOG_PUT_PARAMETER,
    /* name */
    CATALOG_DELETE_PARAMETER,

    /* From here to UNBIND, use broker/topology.h, which checks and completes the command. Adding
     * what exists, or removing what does not, succeeds and changes nothing. */

    /* vhost, name, exchange_type, durable, auto_delete, internal, arguments, number (the cluster's
     * limit on exchanges, or 0), and members for the queue of a delayed exchange */
    CATALOG_ADD_EXCHANGE,
    /* vhost, name, if_unused, id (unless 0: do nothing to another of that name), and for a delayed
     * exchange enabled and index as for its queue */
    CATALOG_DELETE_EXCHANGE,
    /* vhost, name, queue_type, durable, auto_delete, owner, arguments, members (its home first),
     * number (the cluster's limit on queues, or 0) */
    CATALOG_ADD_QUEUE,
    /* id, enabled (do nothing unless the queue's kept_index is still this:) index */
    CATALOG_DELETE_QUEUE,
    /* owner. Deletes the exclusive queues of a connection. */
    CATALOG_RELEASE_OWNER,
    /* vhost, name (the source), destination, to_exchange, key, arguments, owner (who asks), enabled
       (to bind whoever owns the queue) */
    CATALOG_BIND,
    CATALOG_UNBIND,

    /* id, members, and the queue's replica_limit as limit (the count) and heir (the node).
     * PRECONDITION_FAILED unless the version is one above the queue's. */
    CATALOG_SET_MEMBERS,
    /* id, enabled */
    CATALOG_SET_PAUSED,

    /* The parts of an import; see catalog_import_submit. */
    CATALOG_STAGE_IMPORT,
    CATALOG_FINISH_IMPORT,

    /* value: see catalog->loaded_digest */
    CATALOG_SET_LOADED_DIGEST,

    /* id, index (the queue's kept_index). Voids the deletions of the queue, and of its vhost, that
     * have yet to land. */
    CATALOG_KEEP_QUEUE,
    /* vhost, enabled */
    CATALOG_SET_CLOSING,

    /* level, enabled (do nothing if the cluster has a level). It never lowers the level.
     * PRECONDITION_FAILED if a member did not speak it at its last start. */
    CATALOG_RAISE_LEVEL,
    CATALOG_OP_END,
};

struct catalog_command {
    enum catalog_op op;
    struct bytes vhost, user, name;
    struct bytes value, arguments;
    uint64_t id, index;
    int64_t number;
    uint32_t node, heir, limit;
    bool enabled;
    uint32_t level;
    uint64_t log_id; /* in a snapshot, of a queue whose log has another id than it has */

    struct bytes description, tags, default_queue_type;
    struct bytes password_hash;
    enum password_hashing hashing;
    struct bytes patterns[ACCESS_RIGHT_COUNT];

    enum policy_kind policy_kind;
    struct bytes pattern;
    unsigned apply_to, targets;

    enum exchange_type exchange_type;
    enum queue_type queue_type;
    bool durable, auto_delete, internal, if_unused;
    struct queue_owner owner;
    struct members members;

    struct bytes destination, key;
    bool to_exchange;

    bool keeps_administrator;  /* fail if no administrator with a password would be left */
    uint64_t expected_version; /* see version.h */

    /* The catalog sets these before it proposes the command. */
    bool is_validated;
    uint32_t unfit_types; /* of a binding: a bit for each exchange_type that cannot have it */
};

struct buffer;
struct cursor;
void command_encode(struct buffer *out, const struct catalog_command *command);
bool command_decode(struct cursor *in, struct catalog_command *out); /* points into the input */
