/* Virtual hosts and global parameters. */
#include "catalog/state.h"

static const struct standard_exchange {
    const char *name;
    enum exchange_type type;
    bool internal;
} standard_exchanges[] = {
    {"", EXCHANGE_DIRECT, false},
    {"amq.direct", EXCHANGE_DIRECT, false},
    {"amq.fanout", EXCHANGE_FANOUT, false},
    {"amq.headers", EXCHANGE_HEADERS, false},
    {"amq.match", EXCHANGE_HEADERS, false},
    {"amq.rabbitmq.trace", EXCHANGE_TOPIC, true},
    {"amq.topic", EXCHANGE_TOPIC, false},
    {EVENT_EXCHANGE, EXCHANGE_TOPIC, true}, /* the last is only in one vhost */
};

static size_t standard_exchange_count(struct bytes vhost) {
    return ARRAY_LEN(standard_exchanges) - !bytes_is(vhost, EVENT_EXCHANGE_VHOST);
}

/* A vhost's own id, then those of its standard exchanges, with room for more of them. */
enum { IDS_PER_VHOST = 16 };

bool exchange_is_standard(struct bytes vhost, struct bytes name) {
    for (size_t i = 0; i < standard_exchange_count(vhost); i++)
        if (bytes_is(name, standard_exchanges[i].name))
            return true;
    return false;
}

bool vhost_has_standard_exchange(const struct vhost *vhost, const struct exchange *exchange) {
    return exchange->id - vhost->id < IDS_PER_VHOST;
}

static struct vhost *vhost_add(struct change *change) {
    struct catalog *catalog = change->catalog;
    struct vhost *vhost =
        named_new(&catalog->vhosts, sizeof *vhost, change->command->put_vhost.name);
    vhost->id = change_take_ids(change, change->command->put_vhost.id, IDS_PER_VHOST);
    vhost->exchanges.key = vhost->queues.key = vhost->kvs.key = vhost->grants.key =
        vhost->parameters.key = catalog->hash_key;
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
        vhost->policies[kind].key = catalog->hash_key;
    for (int limit = 0; limit < VHOST_LIMIT_COUNT; limit++)
        vhost->limits[limit] = UNLIMITED;
    return vhost;
}

static void add_standard_exchanges(struct catalog *catalog, struct vhost *vhost) {
    for (size_t i = 0; i < standard_exchange_count(vhost->name); i++) {
        const struct standard_exchange *standard = &standard_exchanges[i];
        exchange_add(catalog, vhost, vhost->id + 1 + i,
                     &(struct command_add_exchange){.name = bytes_of(standard->name),
                                                    .type = standard->type,
                                                    .durable = true,
                                                    .internal = standard->internal});
    }
}

static bool notify_changed(struct change *change) {
    state_notify(change->catalog,
                 (struct catalog_event){CATALOG_VHOST_CHANGED, .vhost = change->vhost});
    return true;
}

bool apply_put_vhost(struct change *change) {
    const struct command_put_vhost *command = &change->command->put_vhost;
    enum queue_type type;
    bool has_type = queue_type_parse(command->default_queue_type, &type);
    struct vhost *vhost = catalog_find_vhost(change->catalog, command->name);
    change->result->created = vhost == NULL;
    change->vhost = vhost = vhost == NULL ? vhost_add(change) : vhost;
    text_replace(&vhost->description, command->description);
    text_replace(&vhost->tags, command->tags);
    text_replace(&vhost->default_queue_type, bytes_of(has_type ? queue_type_name(type) : ""));
    if (!change->result->created)
        return notify_changed(change);
    state_notify(change->catalog, (struct catalog_event){CATALOG_VHOST_ADDED, .vhost = vhost});
    add_standard_exchanges(change->catalog, vhost);
    return true;
}

void vhost_remove(struct catalog *catalog, struct vhost *vhost) {
    state_notify(catalog, (struct catalog_event){CATALOG_VHOST_REMOVING, .vhost = vhost});
    catalog_for_each (struct exchange, exchange, &vhost->exchanges)
        bindings_remove_outgoing(catalog, exchange);
    catalog_for_each_removable (struct queue_def, queue, &vhost->queues)
        queue_remove(catalog, queue);
    catalog_for_each_removable (struct queue_def, kv, &vhost->kvs)
        queue_remove(catalog, kv);
    catalog_for_each_removable (struct exchange, exchange, &vhost->exchanges)
        exchange_remove(catalog, exchange);
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
        catalog_for_each_removable (struct policy, policy, &vhost->policies[kind])
            policy_remove(catalog, vhost, kind, policy);
    catalog_for_each_removable (struct grant, grant, &vhost->grants)
        grant_remove(catalog, grant);
    catalog_for_each_removable (struct vhost_parameter, parameter, &vhost->parameters)
        vhost_parameter_remove(catalog, vhost, parameter);
    bytes_free(&vhost->description);
    bytes_free(&vhost->tags);
    bytes_free(&vhost->default_queue_type);
    named_delete(&catalog->vhosts, &vhost->named);
}

/* Bindings go first, so that no removal triggers an auto-delete. */
static bool remove_next(struct catalog *catalog, struct sweep *sweep) {
    struct vhost *vhost = sweep->vhost;
    struct exchange *source = sweep->exchange;
    struct exchange *newest =
        container_of(list_last(&vhost->exchanges.order), struct exchange, named.in_order);
    if (source != NULL && source->bindings.count > 0) {
        binding_remove(catalog, (void *)name_map_first(&source->bindings), NULL);
    } else if (source != NULL) {
        sweep->exchange = (void *)name_map_next(&vhost->exchanges, &source->named);
    } else if (vhost->queues.count > 0) {
        queue_remove(catalog, (void *)name_map_first(&vhost->queues));
    } else if (!vhost_has_standard_exchange(vhost, newest)) {
        exchange_remove(catalog, newest);
    } else {
        vhost_remove(catalog, vhost);
        return false;
    }
    return true;
}

static bool is_small(const struct vhost *vhost) {
    size_t objects = vhost->queues.count;
    catalog_for_each (struct exchange, exchange, &vhost->exchanges)
        if ((objects += 1 + exchange->bindings.count) > EFFORT_PER_SLICE)
            return false;
    return true;
}

/* The clients of a small vhost hear only that it has gone, and not of each queue first. */
void vhost_remove_in_slices(struct catalog *catalog, struct vhost *vhost) {
    if (is_small(vhost)) {
        catalog->effort += vhost->queues.count + vhost->exchanges.count;
        vhost_remove(catalog, vhost);
        return;
    }
    sweep_start(catalog, (struct sweep){.step = remove_next,
                                        .vhost = vhost,
                                        .exchange = (void *)name_map_first(&vhost->exchanges)});
}

bool apply_delete_vhost(struct change *change) {
    struct vhost *vhost =
        catalog_require_vhost(change->catalog, change->command->delete_vhost.name, change->err);
    if (vhost == NULL)
        return false;
    if (vhost->protected_from_deletion)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "Refusing to delete virtual host '%.*s' because it is protected from "
                         "deletion",
                         BYTES_ARG(vhost->name));
    if (change->command->delete_vhost.only_if_closing && !vhost->is_closing)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "the deletion of virtual host '%.*s' was held up, and its queues are in "
                         "use again; nothing was deleted",
                         BYTES_ARG(vhost->name));
    vhost_remove_in_slices(change->catalog, vhost);
    return true;
}

bool apply_set_closing(struct change *change) {
    change->vhost->is_closing = change->command->vhost_flag.is_set;
    return true;
}

bool apply_set_tracing(struct change *change) {
    change->vhost->tracing = change->command->vhost_flag.is_set;
    return notify_changed(change);
}

bool apply_set_protected(struct change *change) {
    change->vhost->protected_from_deletion = change->command->vhost_flag.is_set;
    return notify_changed(change);
}

bool apply_set_vhost_limit(struct change *change) {
    struct vhost *vhost = change->vhost;
    return change_set_limit(change, vhost->limits, vhost->negative_limits, VHOST_LIMIT_COUNT) &&
           notify_changed(change);
}

bool apply_put_parameter(struct change *change) {
    const struct command_parameter *command = &change->command->parameter;
    struct global_parameter *parameter = catalog_find_parameter(change->catalog, command->name);
    change->result->created = parameter == NULL;
    if (parameter == NULL)
        parameter = named_new(&change->catalog->parameters, sizeof *parameter, command->name);
    text_replace(&parameter->value, command->value);
    return true;
}

void parameter_remove(struct catalog *catalog, struct global_parameter *parameter) {
    bytes_free(&parameter->value);
    named_delete(&catalog->parameters, &parameter->named);
}

bool apply_delete_parameter(struct change *change) {
    struct bytes name = change->command->parameter.name;
    struct global_parameter *parameter = catalog_find_parameter(change->catalog, name);
    if (parameter == NULL)
        return error_set(change->err, REPLY_NOT_FOUND, "no global parameter '%.*s'",
                         BYTES_ARG(name));
    parameter_remove(change->catalog, parameter);
    return true;
}
