#include "catalog/entities.h"

#include "base/error.h"

#include <stdio.h>

struct catalog_node *catalog_find_node(const struct catalog *catalog, struct bytes name) {
    return (void *)name_map_find(&catalog->nodes, name);
}

struct catalog_node *catalog_node_by_id(const struct catalog *catalog, uint32_t id) {
    catalog_for_each (struct catalog_node, node, &catalog->nodes)
        if (node->id == id)
            return node;
    return NULL;
}

struct user *catalog_find_user(const struct catalog *catalog, struct bytes name) {
    return (void *)name_map_find(&catalog->users, name);
}

struct vhost *catalog_find_vhost(const struct catalog *catalog, struct bytes name) {
    return (void *)name_map_find(&catalog->vhosts, name);
}

struct global_parameter *catalog_find_parameter(const struct catalog *catalog, struct bytes name) {
    return (void *)name_map_find(&catalog->parameters, name);
}

struct queue_def *catalog_queue_by_log_id(const struct catalog *catalog, uint64_t log_id) {
    return id_map_get(&catalog->queues_by_log_id, log_id);
}

struct queue_def *catalog_queue_by_id(const struct catalog *catalog, uint64_t id) {
    return id_map_get(&catalog->queues_by_id, id);
}

struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name) {
    return name.len == 0 ? vhost->default_exchange : (void *)name_map_find(&vhost->exchanges, name);
}

struct queue_def *vhost_find_kv(const struct vhost *vhost, struct bytes name) {
    return (void *)name_map_find(&vhost->kvs, name);
}

struct queue_def *vhost_find_queue(const struct vhost *vhost, struct bytes name) {
    return (void *)name_map_find(&vhost->queues, name);
}

struct policy *vhost_find_policy(const struct vhost *vhost, enum policy_kind kind,
                                 struct bytes name) {
    return (void *)name_map_find(&vhost->policies[kind], name);
}

struct grant *vhost_find_grant(const struct vhost *vhost, struct bytes user) {
    return (void *)name_map_find(&vhost->grants, user);
}

struct topic_permission *grant_find_topic(const struct grant *grant, struct bytes exchange) {
    return (void *)name_map_find(&grant->topics, exchange);
}

struct user *catalog_require_user(const struct catalog *catalog, struct bytes name,
                                  struct error *err) {
    struct user *user = catalog_find_user(catalog, name);
    if (user == NULL)
        error_set(err, REPLY_NOT_FOUND, "no user '%.*s'", BYTES_ARG(name));
    return user;
}

struct vhost *catalog_require_vhost(const struct catalog *catalog, struct bytes name,
                                    struct error *err) {
    struct vhost *vhost = catalog_find_vhost(catalog, name);
    if (vhost == NULL)
        error_set(err, REPLY_NOT_FOUND, "no vhost '%.*s'", BYTES_ARG(name));
    return vhost;
}

struct exchange *vhost_require_exchange(const struct vhost *vhost, struct bytes name,
                                        struct error *err) {
    struct exchange *exchange = vhost_find_exchange(vhost, name);
    if (exchange == NULL)
        error_set(err, REPLY_NOT_FOUND, "no %s",
                  resource_label(RESOURCE_EXCHANGE, name, vhost->name).text);
    return exchange;
}

struct queue_def *vhost_require_queue(const struct vhost *vhost, struct bytes name,
                                      struct error *err) {
    struct queue_def *queue = vhost_find_queue(vhost, name);
    if (queue == NULL)
        error_set(err, REPLY_NOT_FOUND, "no %s",
                  resource_label(RESOURCE_QUEUE, name, vhost->name).text);
    return queue;
}

bool queue_refuse_as_locked(const struct queue_def *queue, struct error *err) {
    return error_set(err, REPLY_RESOURCE_LOCKED,
                     "cannot obtain exclusive access to locked %s. It could be originally declared "
                     "on another connection or the exclusive property value does not match that "
                     "of the original declaration.",
                     queue_label(queue).text);
}

bool queue_check_owner(const struct queue_def *queue, struct queue_owner asker, struct error *err) {
    const struct queue_owner *owner = &queue->owner;
    bool is_owner = owner->node == asker.node && owner->incarnation == asker.incarnation &&
                    owner->connection == asker.connection;
    return !queue->exclusive || is_owner || queue_refuse_as_locked(queue, err);
}

static const char *const exchange_types[EXCHANGE_TYPE_COUNT] = {
    "direct",
    "fanout",
    "topic",
    "headers",
    "x-consistent-hash",
    "x-modulus-hash",
    "x-delayed-message",
    "x-random",
    "x-local-random",
    "x-recent-history",
    "x-federation-upstream",
};

static const char *const hashings[] = {
    "rabbit_password_hashing_sha256",
    "rabbit_password_hashing_sha512",
    "rabbit_password_hashing_md5",
};

static const char *const target_sets[TARGET_ALL + 1] = {
    [TARGET_ALL] = "all",
    [TARGET_EXCHANGE] = "exchanges",
    [TARGET_QUEUES] = "queues",
    [TARGET_CLASSIC] = "classic_queues",
    [TARGET_QUORUM] = "quorum_queues",
    [TARGET_STREAM] = "streams",
};

static bool find_name(const char *const *names, unsigned count, struct bytes name, unsigned *out) {
    for (unsigned i = 0; i < count; i++) {
        if (names[i] != NULL && bytes_is(name, names[i])) {
            *out = i;
            return true;
        }
    }
    return false;
}

const char *queue_type_name(enum queue_type type) {
    return queue_type_traits[type].name;
}

bool queue_type_parse(struct bytes name, enum queue_type *out) {
    /* Definitions exported by some releases of RabbitMQ name its modules instead. */
    static const char *const modules[] = {"rabbit_classic_queue", "rabbit_quorum_queue",
                                          "rabbit_stream_queue"};
    for (enum queue_type type = QUEUE_CLASSIC; type < QUEUE_DELAY; type++) {
        if (bytes_is(name, queue_type_name(type))) {
            *out = type;
            return true;
        }
    }
    return find_name(modules, ARRAY_LEN(modules), name, out);
}

const char *exchange_type_name(enum exchange_type type) {
    return exchange_types[type];
}

bool exchange_type_parse(struct bytes name, enum exchange_type *out) {
    return find_name(exchange_types, ARRAY_LEN(exchange_types), name, out);
}

const char *apply_to_name(unsigned targets) {
    return target_sets[targets];
}

bool apply_to_parse(struct bytes name, unsigned *targets) {
    return find_name(target_sets, ARRAY_LEN(target_sets), name, targets);
}

const char *password_hashing_name(enum password_hashing hashing) {
    return hashings[hashing];
}

bool password_hashing_parse(struct bytes name, enum password_hashing *out) {
    return find_name(hashings, ARRAY_LEN(hashings), name, out);
}

struct label resource_label(enum resource_kind kind, struct bytes name, struct bytes vhost) {
    struct label label;
    (void)snprintf(label.text, sizeof label.text, "%s '%.*s' in vhost '%.*s'",
                   kind == RESOURCE_QUEUE ? "queue" : "exchange", BYTES_ARG(name),
                   BYTES_ARG(vhost));
    return label;
}

struct label queue_label(const struct queue_def *queue) {
    return resource_label(queue->delayed_exchange != NULL ? RESOURCE_EXCHANGE : RESOURCE_QUEUE,
                          queue->name, queue->vhost->name);
}

struct label exchange_label(const struct exchange *exchange) {
    return resource_label(RESOURCE_EXCHANGE, exchange->name, exchange->vhost->name);
}
