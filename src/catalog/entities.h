/* entities.h: what the catalog holds. Upper layers read these structs and walk their lists
 * directly, and write nothing but the attachments; every change is a command (command.h).
 *
 * A pointer is good until the catalog next changes, which is never during a call of yours. To keep
 * one longer, observe the catalog or compare its generation (catalog.h), or keep an id or a name.
 * Maps and lists are in order of creation. Tables are as in codec/amqp091/table.h. */
#pragma once

#include "base/bytes.h"
#include "base/id_map.h"
#include "base/list.h"
#include "base/name_map.h"
#include "catalog/queue_types.h"
#include "cluster/level.h"
#include "cluster/members.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct binding_index;
struct catalog_driver;
struct filter_entry;
struct filter_level;
struct pattern;
struct placement;

enum { NAME_MAX_BYTES = 255 };

/* A limit, length or time that is not set. */
#define UNLIMITED INT64_C(-1)

/* The first member of everything that is kept in a name_map. It gives the thing a `name`. */
#define NAMED                                                                                      \
    union {                                                                                        \
        struct name_node named;                                                                    \
        struct bytes name;                                                                         \
    }

/* Runs the statement for each `type *item` of a map:
 *     catalog_for_each(struct queue_def, queue, &vhost->queues) */
#define catalog_for_each(type, item, map)                                                          \
    for (type *item = (void *)name_map_first(map); item != NULL;                                   \
         item = (void *)name_map_next(map, &item->named))

/* Likewise for a list whose items are linked by `member`:
 *     catalog_for_each_linked(struct binding, binding, &queue->incoming, in_destination) */
#define catalog_for_each_linked(type, item, list, member)                                          \
    for (type *item = catalog_item_at(list_first(list), offsetof(type, member)); item != NULL;     \
         item = catalog_item_at(list_next(list, &item->member), offsetof(type, member)))

static inline void *catalog_item_at(struct list_node *node, size_t offset) {
    return node == NULL ? NULL : (char *)node - offset;
}

struct catalog_node {
    NAMED; /* name@host */
    uint32_t id;
    uint16_t port; /* where it hears its peers */
    bool draining;
};

enum user_limit { USER_MAX_CONNECTIONS, USER_MAX_CHANNELS, USER_LIMIT_COUNT };
enum password_hashing { HASHING_SHA256, HASHING_SHA512, HASHING_MD5 };

/* The tags that mean something to the broker. `roles` includes those that a tag implies. */
enum user_role {
    ROLE_MANAGEMENT = 1 << 0,
    ROLE_POLICYMAKER = 1 << 1,
    ROLE_MONITORING = 1 << 2,
    ROLE_ADMINISTRATOR = 1 << 3,
    ROLE_IMPERSONATOR = 1 << 4,
};

struct user {
    NAMED;
    struct bytes password_hash; /* four bytes of salt, then the digest; empty if no password */
    enum password_hashing hashing;
    struct bytes tags; /* separated by commas */
    unsigned roles;
    bool can_administer; /* has that role, and a password to log in with */
    /* The index of the entry that last ended the user's sessions: it created the user, changed the
     * password or removed ROLE_MANAGEMENT. Restoring the old values does not restore the
     * sessions. */
    uint64_t login_epoch;
    int64_t limits[USER_LIMIT_COUNT];
    /* the negative value that lifted a limit, for reading back; or 0 */
    int64_t negative_limits[USER_LIMIT_COUNT];
    struct list grants; /* struct grant, by in_user */
    void *attachment;
};

enum access_right { ACCESS_CONFIGURE, ACCESS_WRITE, ACCESS_READ, ACCESS_RIGHT_COUNT };

struct topic_permission {
    NAMED; /* of the exchange */
    /* Write and read only. Compiled for the grant's user and vhost. */
    struct pattern *patterns[ACCESS_RIGHT_COUNT];
    struct bytes sources[ACCESS_RIGHT_COUNT];
};

/* What one user may do in one vhost. */
struct grant {
    NAMED; /* after its user */
    struct list_node in_user;
    struct user *user;
    struct vhost *vhost;
    bool has_permissions; /* false if it holds topic permissions only */
    struct pattern *patterns[ACCESS_RIGHT_COUNT];
    struct bytes sources[ACCESS_RIGHT_COUNT];
    struct name_map topics; /* struct topic_permission */
};

/* A set of queue types, and exchanges. */
enum target {
    TARGET_CLASSIC = 1 << QUEUE_CLASSIC,
    TARGET_QUORUM = 1 << QUEUE_QUORUM,
    TARGET_STREAM = 1 << QUEUE_STREAM,
    TARGET_EXCHANGE = 1 << 4,
    TARGET_QUEUES = TARGET_CLASSIC | TARGET_QUORUM | TARGET_STREAM,
    TARGET_ALL = TARGET_QUEUES | TARGET_EXCHANGE,
};

enum policy_kind { POLICY_USER, POLICY_OPERATOR, POLICY_KIND_COUNT };

struct policy {
    NAMED;
    struct bytes source; /* of the pattern */
    struct pattern *pattern;
    struct bytes definition; /* a table */
    int64_t priority;
    unsigned apply_to; /* the targets asked for; see apply_to_name */
    unsigned targets;  /* those of them that support every key of the definition */
};

enum vhost_limit { VHOST_MAX_CONNECTIONS, VHOST_MAX_QUEUES, VHOST_LIMIT_COUNT };

struct vhost {
    NAMED;
    uint64_t id;
    struct bytes description;
    struct bytes tags;               /* separated by commas */
    struct bytes default_queue_type; /* a type's name, or empty for the node's default */
    bool tracing;
    bool protected_from_deletion;
    bool is_closing; /* it is about to be deleted, so its queues take no message */
    int64_t limits[VHOST_LIMIT_COUNT];
    int64_t negative_limits[VHOST_LIMIT_COUNT]; /* as a user's */
    size_t queue_count;                         /* what its limit counts */
    struct exchange *default_exchange;
    struct name_map exchanges;                   /* struct exchange, the default one included */
    struct name_map queues;                      /* struct queue_def, not including delay queues */
    struct name_map kvs;                         /* struct queue_def: its key-value logs */
    struct name_map policies[POLICY_KIND_COUNT]; /* struct policy */
    struct name_map grants;                      /* struct grant, by the user's name */
    struct name_map parameters;                  /* struct vhost_parameter */
    void *attachment;
};

enum exchange_type {
    EXCHANGE_DIRECT,
    EXCHANGE_FANOUT,
    EXCHANGE_TOPIC,
    EXCHANGE_HEADERS,
    EXCHANGE_CONSISTENT_HASH,
    EXCHANGE_MODULUS_HASH,
    EXCHANGE_DELAYED,
    EXCHANGE_RANDOM,
    EXCHANGE_LOCAL_RANDOM,
    EXCHANGE_RECENT_HISTORY,
    EXCHANGE_FEDERATION_UPSTREAM,
    EXCHANGE_TYPE_COUNT,
};

struct exchange {
    NAMED;
    uint64_t id;
    struct vhost *vhost;
    enum exchange_type type;
    enum exchange_type routes_as; /* `type`, or a delayed exchange's x-delayed-type */
    bool durable, auto_delete, internal;
    bool has_alternate;
    struct bytes alternate; /* by argument or policy */
    struct bytes arguments;
    const struct policy *policy;
    struct queue_def *delay_queue;
    struct name_map bindings;  /* struct binding */
    struct list incoming;      /* struct binding, by in_destination */
    uint64_t bindings_version; /* the routes_version of their last change */
    struct binding_index *index;
    struct filter_level *filters; /* see filter_index.h; NULL without any */
    struct list_node in_unused;
    uint64_t route_mark;
    void *attachment;
};

/* The connection that an exclusive queue belongs to. All zero for other queues. */
struct queue_owner {
    uint32_t node;
    uint64_t incarnation, connection;
};

/* Set when an operator removes a replica, so that the queue does not grow back by itself. */
struct replica_limit {
    uint32_t count; /* 0 for no limit */
    uint32_t node;  /* whose replica was removed last; the limit ends when it is forgotten */
};

/* The move of a classic queue to another node: see broker/relocation/relocation.h. */
struct relocation_def {
    uint32_t to;     /* 0 unless it is being moved */
    uint64_t number; /* tells this move from every other */
};

/* The numbers are written to disk. */
enum relocation_end {
    RELOCATION_DONE,
    RELOCATION_CANCELLED,
    RELOCATION_NODE_LOST,
    RELOCATION_UNREADABLE,
    RELOCATION_STALLED,
    RELOCATION_ENDS
};

const char *relocation_problem(enum relocation_end how); /* in words; NULL for RELOCATION_DONE */

struct queue_def {
    NAMED; /* of a delay queue: its exchange's */
    uint64_t route_mark;
    void *attachment;
    uint64_t id;     /* above 0, and never reused */
    uint64_t log_id; /* likewise: what the store and the Raft groups know it by */
    struct vhost *vhost;
    enum queue_type type;
    bool durable, auto_delete, exclusive, paused;
    uint32_t home;          /* where a classic queue lives, or a replicated one's first leader */
    struct members members; /* `home` alone for a classic queue */
    struct replica_limit replica_limit;
    struct relocation_def relocation;
    enum relocation_end last_relocation_end; /* only to tell the operator: no snapshot has it */
    uint64_t kept_index; /* the index of the entry that last voided pending deletions; or 0 */
    struct queue_owner owner;
    struct bytes arguments;
    const struct policy *policies[POLICY_KIND_COUNT]; /* those in effect, or NULL */
    struct exchange *delayed_exchange;                /* the owner of a delay queue */
    struct list incoming;                             /* struct binding, by in_destination */
    struct list_node in_catalog, in_owner;
};

static inline const struct queue_traits *queue_traits(const struct queue_def *queue) {
    return &queue_type_traits[queue->type];
}

/* The bindings of the default exchange are implied, and have no struct. */
struct binding {
    NAMED; /* by an encoding of its destination, key and arguments */
    struct exchange *source;
    struct queue_def *queue; /* the destination is this or `exchange`; the other is NULL */
    struct exchange *exchange;
    struct bytes key, arguments;
    struct list_node in_destination;
    struct placement *placements; /* in the index of its source */
    size_t placement_count;
    struct filter_entry *filter; /* in place of those: see filter_index.h */
};

struct global_parameter {
    NAMED;
    struct bytes value; /* JSON text */
};

/* Which node does the work that a parameter defines, and how far that work has come. */
struct parameter_run {
    uint32_t node; /* 0 until one is chosen */
    uint64_t moved, position;
};

struct vhost_parameter {
    NAMED; /* by both of the next two */
    struct bytes component, own_name;
    uint64_t id;           /* new with each change of its settings */
    struct bytes settings; /* a table */
    struct bytes author;   /* "BACKEND:USER"; empty for the broker itself and its operator */
    struct parameter_run run;
};

/* The broker's own records, which are neither listed nor exported. */
static inline bool parameter_is_hidden(const struct vhost_parameter *parameter) {
    return bytes_starts_with(parameter->component, BYTES("coney-"));
}

struct catalog {
    uint64_t applied;           /* the index of the entry that is being, or was last, applied */
    uint64_t generation;        /* above 0, and rises with every change */
    uint64_t access_generation; /* likewise, with changes to users, vhosts and permissions */
    uint64_t routes_version;    /* rises as a binding comes or goes, and as a queue goes */
    struct name_map nodes;      /* struct catalog_node */
    struct name_map users;      /* struct user */
    struct name_map vhosts;     /* struct vhost */
    struct name_map parameters; /* struct global_parameter */
    struct list queues;         /* struct queue_def, by in_catalog; delay queues included */
    size_t queue_count, exchange_count, binding_count; /* delay queues not included */
    bool seeded; /* an import has been made, so the defaults of a first start are not wanted */
    struct bytes loaded_digest; /* of the definitions that a node last imported at its start */
    uint32_t level;             /* 0 until the cluster has taken its first; see catalog_level */

    /* The rest is the catalog's own. */
    uint32_t self; /* this node, for routing only: applying a command must not depend on it */
    const struct hash_key *hash_key;
    struct id_map queues_by_id, queues_by_log_id;
    struct name_map owners;
    struct list observers, origins;
    uint64_t next_id, route_mark;
    uint64_t term; /* of the last entry; 0 until the catalog of a cluster follows them (early.c) */
    size_t administrator_count; /* of users with can_administer */
    struct import_job *import;  /* the one that is being applied, if it takes several turns */
    struct sweep *sweep;        /* likewise */
    uint64_t effort;            /* commands applied and objects swept, which bound a slice */
    bool met_newer_data; /* the last import or snapshot had what this release does not know */
    struct catalog_driver *driver;
    struct catalog_witness *witness;
    const struct actor *actor; /* set while a command that this node submitted is applied */
};

/* Write nothing of a level above this one (cluster/level.h). */
uint32_t catalog_level(const struct catalog *catalog);
/* The newest level that the node spoke at its last start; 0 if that is not known. */
uint32_t catalog_node_level(struct catalog *catalog, uint32_t node);

/* Each returns NULL if there is no such thing. */
struct catalog_node *catalog_find_node(const struct catalog *catalog, struct bytes name);
struct catalog_node *catalog_node_by_id(const struct catalog *catalog, uint32_t id);
struct user *catalog_find_user(const struct catalog *catalog, struct bytes name);
struct vhost *catalog_find_vhost(const struct catalog *catalog, struct bytes name);
struct global_parameter *catalog_find_parameter(const struct catalog *catalog, struct bytes name);
struct queue_def *catalog_queue_by_id(const struct catalog *catalog, uint64_t id);
struct queue_def *catalog_queue_by_log_id(const struct catalog *catalog, uint64_t log_id);
struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name);
struct queue_def *vhost_find_queue(const struct vhost *vhost, struct bytes name);
struct queue_def *vhost_find_kv(const struct vhost *vhost, struct bytes name);
struct policy *vhost_find_policy(const struct vhost *vhost, enum policy_kind kind,
                                 struct bytes name);
struct vhost_parameter *vhost_find_parameter(const struct vhost *vhost, struct bytes component,
                                             struct bytes name);
struct grant *vhost_find_grant(const struct vhost *vhost, struct bytes user);
struct topic_permission *grant_find_topic(const struct grant *grant, struct bytes exchange);

/* Whether a topic permission says {client_id}, and its pattern for one client, which the caller
 * frees. */
bool topic_permission_names_client(const struct topic_permission *topic, enum access_right right);
struct pattern *topic_permission_for_client(const struct grant *grant,
                                            const struct topic_permission *topic,
                                            enum access_right right, struct bytes client_id);

/* As the lookups above, but NULL comes with RabbitMQ's NOT_FOUND in `err`. */
struct error;
struct user *catalog_require_user(const struct catalog *catalog, struct bytes name,
                                  struct error *err);
struct vhost *catalog_require_vhost(const struct catalog *catalog, struct bytes name,
                                    struct error *err);
struct exchange *vhost_require_exchange(const struct vhost *vhost, struct bytes name,
                                        struct error *err);
struct queue_def *vhost_require_queue(const struct vhost *vhost, struct bytes name,
                                      struct error *err);

/* PRECONDITION_FAILED if `count`, of the users with can_administer that a change leaves, is 0. */
bool catalog_check_administrators_left(size_t count, struct error *err);

/* `destination` is the id of a queue or an exchange. Arguments are compared by value. */
struct binding *exchange_find_binding(const struct exchange *source, uint64_t destination,
                                      struct bytes key, struct bytes arguments);

/* Whether a policy would apply to something of that target and name, were it the only one. */
bool policy_matches(const struct policy *policy, enum target target, struct bytes name);

/* The policy that wins: the highest priority, then the first name. NULL if none matches. */
const struct policy *vhost_choose_policy(const struct vhost *vhost, enum policy_kind kind,
                                         enum target target, struct bytes name);

/* How many queues have the node as their `home`, and how many as a member. */
struct node_load {
    size_t homes, replicas;
};
struct node_load catalog_node_load(const struct catalog *catalog, uint32_t node);
/* Its node_tags.zone at its last start; empty if it had none. */
struct bytes catalog_node_zone(const struct catalog *catalog, uint32_t node);
uint64_t catalog_node_incarnation(struct catalog *catalog, uint32_t node); /* 0 if it never ran */

/* Whether the node holds the only copy of a queue that survives restarts. */
bool queue_has_only_copy_on(const struct queue_def *queue, uint32_t node);

#define EVENT_EXCHANGE "amq.rabbitmq.event"
#define EVENT_EXCHANGE_VHOST "/"

/* Whether a vhost of that name is made with such an exchange. */
bool exchange_is_standard(struct bytes vhost, struct bytes name);

/* Checks the arguments that an exchange's type gives a meaning to. */
bool exchange_check_arguments(enum exchange_type type, struct bytes arguments, const char *label,
                              struct error *err);

/* How many messages an x-recent-history exchange with these arguments keeps. */
uint32_t exchange_history_length(struct bytes arguments);

/* A connection's exclusive queues, linked by in_owner; NULL if it has none. */
const struct list *catalog_exclusive_queues(const struct catalog *catalog,
                                            struct queue_owner owner);

/* RESOURCE_LOCKED if the queue is exclusive to a connection other than `asker`. */
bool queue_check_owner(const struct queue_def *queue, struct queue_owner asker, struct error *err);
bool queue_refuse_as_locked(const struct queue_def *queue, struct error *err); /* always false */

/* Names as clients and the HTTP API spell them. The parsers are false for any other text. */
const char *queue_type_name(enum queue_type type);
bool queue_type_parse(struct bytes name, enum queue_type *out);
const char *exchange_type_name(enum exchange_type type);
bool exchange_type_parse(struct bytes name, enum exchange_type *out);
const char *apply_to_name(unsigned targets); /* "all", "queues", "classic_queues"... */
bool apply_to_parse(struct bytes name, unsigned *targets);
const char *password_hashing_name(enum password_hashing hashing); /* rabbit_password_hashing_... */
bool password_hashing_parse(struct bytes name, enum password_hashing *out);

/* "queue 'name' in vhost '/'", for error texts: error_set(err, code, "%s", queue_label(q).text) */
enum resource_kind { RESOURCE_QUEUE, RESOURCE_EXCHANGE };
struct label {
    char text[2 * NAME_MAX_BYTES + 32];
};
struct label resource_label(enum resource_kind kind, struct bytes name, struct bytes vhost);
struct label queue_label(const struct queue_def *queue);
struct label exchange_label(const struct exchange *exchange);
