/* command.h: the changes that the catalog knows. Fill in the operation and its member of the union,
 * and hand the command to catalog_submit or to an import; everything in it is borrowed.
 *
 * A command that names a vhost, user or other thing that does not exist fails with NOT_FOUND.
 * One with a bad value, such as a pattern that does not compile, fails with PRECONDITION_FAILED
 * before it is proposed. */
#pragma once

#include "catalog/entities.h"

/* The numbers are written to disk: add new ones at the end, with a row in codec.c. Beside each is
 * its member of the union, and "vhost" if it needs the command's vhost. */
enum catalog_op {
    CATALOG_PUT_NODE = 1,            /* put_node */
    CATALOG_FORGET_NODE,             /* forget_node */
    CATALOG_SET_DRAINING,            /* set_draining */
    CATALOG_START_NODE,              /* start_node */
    CATALOG_EXPIRE_NODE,             /* expire_node */
    CATALOG_PUT_VHOST,               /* put_vhost */
    CATALOG_DELETE_VHOST,            /* delete_vhost */
    CATALOG_SET_TRACING,             /* vhost, vhost_flag */
    CATALOG_SET_PROTECTED,           /* vhost, vhost_flag */
    CATALOG_SET_VHOST_LIMIT,         /* vhost, set_limit */
    CATALOG_PUT_USER,                /* put_user */
    CATALOG_DELETE_USER,             /* delete_user */
    CATALOG_SET_USER_LIMIT,          /* set_limit */
    CATALOG_SET_PERMISSIONS,         /* vhost, permissions */
    CATALOG_CLEAR_PERMISSIONS,       /* vhost, permissions */
    CATALOG_SET_TOPIC_PERMISSIONS,   /* vhost, permissions */
    CATALOG_CLEAR_TOPIC_PERMISSIONS, /* vhost, permissions */
    CATALOG_PUT_POLICY,              /* vhost, policy */
    CATALOG_DELETE_POLICY,           /* vhost, policy */
    CATALOG_PUT_PARAMETER,           /* parameter */
    CATALOG_DELETE_PARAMETER,        /* parameter */

    /* From here to UNBIND, use broker/topology.h, which checks and completes the command. Adding
     * what exists, or removing what does not, succeeds and changes nothing. */
    CATALOG_ADD_EXCHANGE,    /* vhost, add_exchange */
    CATALOG_DELETE_EXCHANGE, /* vhost, delete_exchange */
    CATALOG_ADD_QUEUE,       /* vhost, add_queue */
    CATALOG_DELETE_QUEUE,    /* delete_queue */
    CATALOG_RELEASE_OWNER,   /* release_owner */
    CATALOG_BIND,            /* vhost, binding */
    CATALOG_UNBIND,          /* vhost, binding */

    CATALOG_SET_MEMBERS,       /* set_members */
    CATALOG_SET_PAUSED,        /* set_paused */
    CATALOG_STAGE_IMPORT,      /* import_part */
    CATALOG_FINISH_IMPORT,     /* import_part */
    CATALOG_SET_LOADED_DIGEST, /* set_loaded_digest */
    CATALOG_KEEP_QUEUE,        /* keep_queue */
    CATALOG_SET_CLOSING,       /* vhost, vhost_flag */
    CATALOG_RAISE_LEVEL,       /* raise_level */
    CATALOG_SET_TERM,          /* set_term */
    CATALOG_BEGIN_RELOCATION,  /* begin_relocation */
    CATALOG_END_RELOCATION,    /* end_relocation */
    CATALOG_SET_ZONE,          /* set_zone; only in a snapshot */
    CATALOG_SET_ARGUMENTS,     /* set_arguments */

    CATALOG_PUT_VHOST_PARAMETER,    /* vhost, parameter */
    CATALOG_DELETE_VHOST_PARAMETER, /* vhost, parameter */
    CATALOG_SET_PARAMETER_RUN, /* vhost, parameter. Its counts only rise; node 0 is no change */
    CATALOG_OP_END,
};

/* Adds a node, or changes its name and port. */
struct command_put_node {
    uint32_t node;
    struct bytes name;
    uint64_t port;
};

/* The heir takes the node's place among queues' members, and as the home of its durable classic
 * queues. With none (0), the queues that lived only there are deleted. */
struct command_forget_node {
    uint32_t node, heir;
    uint64_t incarnation;   /* unless 0: PRECONDITION_FAILED if it is not the node's latest */
    bool keeps_only_copies; /* PRECONDITION_FAILED if it holds the only copy of a durable queue */
};

struct command_set_draining {
    uint32_t node;
    bool is_draining;
};

/* The catalog sends this when it opens. It deletes the node's exclusive and transient things. */
struct command_start_node {
    uint32_t node;
    uint64_t incarnation;
    uint64_t highest_log_id; /* no id up to this one is free */
    uint32_t newest_level;   /* that the node speaks */
    struct bytes zone;
};

struct command_set_zone {
    uint32_t node;
    struct bytes zone;
};

/* The catalog sends this when another node is gone. It deletes that node's transient queues. */
struct command_expire_node {
    uint32_t node;
    uint64_t incarnation;
    uint64_t first_spared_id; /* 0 spares none */
};

/* A new vhost has the standard exchanges. */
struct command_put_vhost {
    struct bytes name, description, tags, default_queue_type;
    uint64_t id; /* only in a snapshot */
};

/* Use broker/topology.h. */
struct command_delete_vhost {
    struct bytes name;
    bool only_if_closing;
};

struct command_vhost_flag {
    bool is_set;
};

struct command_set_limit {
    struct bytes user;   /* for a user's limit */
    uint32_t which;      /* an enum vhost_limit or user_limit */
    int64_t value;       /* any negative one lifts the limit */
    bool keeps_negative; /* so that it can be read back */
};

/* An existing user keeps permissions and limits. */
struct command_put_user {
    struct bytes name, password_hash, tags;
    enum password_hashing hashing;
    uint64_t login_epoch; /* only in a snapshot */
};

struct command_delete_user {
    struct bytes name;
};

struct command_permissions {
    struct bytes user;
    struct bytes patterns[ACCESS_RIGHT_COUNT]; /* to set; a topic has only write and read */
    struct bytes exchange;                     /* of a topic permission */
    bool clears_all_exchanges;
};

/* A deletion needs only the name and the kind. */
struct command_policy {
    struct bytes name;
    enum policy_kind kind;
    struct bytes pattern, definition;
    int64_t priority;
    unsigned apply_to;
    unsigned targets; /* policy_validate (queue/settings/arguments.h) sets it: call that first */
};

struct command_parameter {
    struct bytes name;
    struct bytes value; /* JSON text, or for a vhost's a table; a deletion has none */

    /* Of a vhost's. A put has an id only in a snapshot. Any other command with an id
     * fails unless the parameter still has it. */
    struct bytes component, author;
    uint64_t id;
    struct parameter_run run;
};

/* Where a queue lives. A new queue has only the members, its home first; a snapshot has it all. */
struct queue_placement {
    struct members members;
    uint32_t home;
    struct replica_limit replica_limit;
    struct relocation_def relocation;
    bool is_paused;
    uint64_t kept_index;
    uint64_t log_id; /* 0 if it is the queue's id */
};

struct command_add_exchange {
    struct bytes name, arguments;
    enum exchange_type type;
    bool durable, auto_delete, internal;
    int64_t max_exchanges;            /* in the cluster; 0 for no limit */
    uint64_t id;                      /* only in a snapshot */
    struct queue_placement placement; /* of a delayed exchange's queue */
};

struct command_add_queue {
    struct bytes name, arguments;
    enum queue_type type;
    bool durable, auto_delete;
    struct queue_owner owner;
    int64_t max_queues; /* in the cluster; 0 for no limit */
    uint64_t id;        /* only in a snapshot */
    struct queue_placement placement;
};

/* The deletion of a retired queue does nothing if the queue's kept_index has changed since. */
struct deletion_guard {
    bool is_retired;
    uint64_t kept_index;
};

struct command_delete_exchange {
    struct bytes name;
    uint64_t id; /* unless 0: do nothing to another exchange of that name */
    bool if_unused;
    struct deletion_guard guard; /* of a delayed exchange's queue */
};

struct command_delete_queue {
    uint64_t id;
    struct deletion_guard guard;
};

/* Voids the pending deletions of the queue, and of its vhost. */
struct command_keep_queue {
    uint64_t id;
    uint64_t kept_index; /* it does nothing unless this is still the queue's */
};

/* Deletes the exclusive queues of a connection. */
struct command_release_owner {
    struct queue_owner owner;
};

struct command_binding {
    struct bytes source, destination, key, arguments;
    bool to_exchange;
    struct queue_owner requester;
    bool ignores_owner; /* of an exclusive queue */
    /* Set by the catalog: a bit for each exchange_type that rejects this binding. */
    uint32_t unfit_types;
};

/* PRECONDITION_FAILED unless the version of the members is one above the queue's. */
struct command_set_members {
    uint64_t id;
    struct members members;
    struct replica_limit replica_limit;
};

struct command_begin_relocation {
    uint64_t id;
    uint32_t node;
};

/* It does nothing unless the move of that number is under way. */
struct command_end_relocation {
    uint64_t id, number;
    enum relocation_end how;
};

/* Replaces a queue's arguments with valid ones. It does nothing if the queue has gone. */
struct command_set_arguments {
    uint64_t id;
    struct bytes arguments;
};

struct command_set_paused {
    uint64_t id;
    bool is_paused;
};

/* See catalog_import_submit. */
struct command_import_part {
    uint32_t node;
    uint64_t offset; /* the bytes in the parts before it */
    struct bytes commands;
    bool only_if_unseeded;
};

struct command_set_loaded_digest {
    struct bytes digest; /* see catalog->loaded_digest */
};

/* It never lowers the level. PRECONDITION_FAILED if a member did not speak it at its last start. */
struct command_raise_level {
    uint32_t level;
    bool only_if_unset; /* do nothing if the cluster has a level */
};

/* Raises catalog->term, which follows the log's terms from then on. */
struct command_set_term {
    uint64_t term;
};

struct actor;

struct catalog_command {
    enum catalog_op op;
    struct bytes vhost;
    const struct actor *actor; /* NULL for the broker itself; it is not logged: see witness.h */
    uint64_t expected_version; /* see version.h */
    bool keeps_administrator;  /* fail if no administrator with a password would be left */
    bool is_validated;         /* the catalog sets it before it proposes the command */
    union {
        /* The largest comes first, so that an initializer which names no member zeroes them all. */
        struct command_add_queue add_queue;
        struct command_put_node put_node;
        struct command_forget_node forget_node;
        struct command_set_draining set_draining;
        struct command_start_node start_node;
        struct command_expire_node expire_node;
        struct command_put_vhost put_vhost;
        struct command_delete_vhost delete_vhost;
        struct command_vhost_flag vhost_flag;
        struct command_set_limit set_limit;
        struct command_put_user put_user;
        struct command_delete_user delete_user;
        struct command_permissions permissions;
        struct command_policy policy;
        struct command_parameter parameter;
        struct command_add_exchange add_exchange;
        struct command_delete_exchange delete_exchange;
        struct command_delete_queue delete_queue;
        struct command_keep_queue keep_queue;
        struct command_release_owner release_owner;
        struct command_binding binding;
        struct command_set_members set_members;
        struct command_begin_relocation begin_relocation;
        struct command_end_relocation end_relocation;
        struct command_set_zone set_zone;
        struct command_set_paused set_paused;
        struct command_set_arguments set_arguments;
        struct command_import_part import_part;
        struct command_set_loaded_digest set_loaded_digest;
        struct command_raise_level raise_level;
        struct command_set_term set_term;
    };
};

struct buffer;
struct cursor;
void command_encode(struct buffer *out, const struct catalog_command *command);
bool command_decode(struct cursor *in, struct catalog_command *out); /* points into the input */
