/* A snapshot is a version, the level, the machine's own counters, and the commands that build
 * everything again under the same ids. */
#include "catalog/state.h"

#include "base/cursor.h"

enum { SNAPSHOT_VERSION = 2 }; /* 1 has no levels */
enum { OBJECTS_PER_SLICE = 1024 };

#define EMIT(out, ...) command_encode(out, &(struct catalog_command){__VA_ARGS__})

static void write_origins(struct buffer *out, const struct catalog *catalog) {
    catalog_for_each_linked (struct origin, origin, &catalog->origins, in_catalog) {
        if (origin->incarnation == 0)
            continue;
        write_u32(out, origin->node);
        write_u64(out, origin->incarnation);
        write_u64(out, origin->last_sequence);
        write_long_string(out, buffer_bytes(&origin->staged));
        write_u32(out, origin->newest_level);
    }
    write_u32(out, 0);
    catalog_for_each_linked (struct origin, origin, &catalog->origins, in_catalog)
        if (origin->incarnation != 0 && origin->zone.len > 0)
            EMIT(out, CATALOG_SET_ZONE, .set_zone = {origin->node, origin->zone});
}

static void read_origins(struct cursor *in, struct catalog *catalog, unsigned version) {
    for (uint32_t node; (node = read_u32(in)) != 0;) {
        struct origin *origin = state_origin(catalog, node);
        origin->incarnation = read_u64(in);
        origin->last_sequence = read_u64(in);
        buffer_free(&origin->staged);
        write_bytes(&origin->staged, read_long_string(in));
        origin->newest_level = version == 1 ? 0 : read_u32(in);
        bytes_free(&origin->zone); /* a command follows if it has one */
    }
}

static void write_limits(struct buffer *out, struct catalog_command command, const int64_t *limits,
                         const int64_t *negative_limits, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        command.set_limit.which = i;
        command.set_limit.keeps_negative = negative_limits[i] != 0;
        command.set_limit.value = negative_limits[i] != 0 ? negative_limits[i] : limits[i];
        command_encode(out, &command);
    }
}

static void write_user(struct buffer *out, const struct user *user) {
    EMIT(out, CATALOG_PUT_USER,
         .put_user = {.name = user->name,
                      .password_hash = user->password_hash,
                      .hashing = user->hashing,
                      .tags = user->tags,
                      .login_epoch = user->login_epoch});
    write_limits(
        out, (struct catalog_command){CATALOG_SET_USER_LIMIT, .set_limit = {.user = user->name}},
        user->limits, user->negative_limits, USER_LIMIT_COUNT);
}

static void write_grant(struct buffer *out, const struct grant *grant) {
    struct catalog_command command = {.vhost = grant->vhost->name, .permissions.user = grant->name};
    command.op = grant->has_permissions ? CATALOG_SET_PERMISSIONS : CATALOG_CLEAR_PERMISSIONS;
    memcpy(command.permissions.patterns, grant->sources, sizeof command.permissions.patterns);
    command_encode(out, &command);
    catalog_for_each (struct topic_permission, topic, &grant->topics) {
        command.op = CATALOG_SET_TOPIC_PERMISSIONS;
        command.permissions.exchange = topic->name;
        memcpy(command.permissions.patterns, topic->sources, sizeof command.permissions.patterns);
        command_encode(out, &command);
    }
}

/* The log id is 0, which is not encoded, for every queue of a cluster below CLUSTER_LEVEL_LOG_IDS.
 */
static struct queue_placement placement_of(const struct queue_def *queue) {
    return (struct queue_placement){.members = queue->members,
                                    .home = queue->home,
                                    .replica_limit = queue->replica_limit,
                                    .relocation = queue->relocation,
                                    .is_paused = queue->paused,
                                    .kept_index = queue->kept_index,
                                    .log_id = queue->log_id != queue->id ? queue->log_id : 0};
}

struct catalog_command queue_as_command(const struct queue_def *queue) {
    return (struct catalog_command){CATALOG_ADD_QUEUE, .vhost = queue->vhost->name,
                                    .add_queue = {.name = queue->name,
                                                  .id = queue->id,
                                                  .type = queue->type,
                                                  .durable = queue->durable,
                                                  .auto_delete = queue->auto_delete,
                                                  .owner = queue->owner,
                                                  .arguments = queue->arguments,
                                                  .placement = placement_of(queue)}};
}

struct catalog_command exchange_as_command(const struct exchange *exchange) {
    struct catalog_command command = {CATALOG_ADD_EXCHANGE, .vhost = exchange->vhost->name,
                                      .add_exchange = {.name = exchange->name,
                                                       .id = exchange->id,
                                                       .type = exchange->type,
                                                       .durable = exchange->durable,
                                                       .auto_delete = exchange->auto_delete,
                                                       .internal = exchange->internal,
                                                       .arguments = exchange->arguments}};
    if (exchange->delay_queue != NULL)
        command.add_exchange.placement = placement_of(exchange->delay_queue);
    return command;
}

static void write_command(struct buffer *out, struct catalog_command command) {
    command_encode(out, &command);
}

static void write_binding(struct buffer *out, const struct binding *binding) {
    EMIT(out, CATALOG_BIND, .vhost = binding->source->vhost->name,
         .binding = {.source = binding->source->name,
                     .destination =
                         binding->queue != NULL ? binding->queue->name : binding->exchange->name,
                     .to_exchange = binding->queue == NULL,
                     .key = binding->key,
                     .arguments = binding->arguments,
                     .ignores_owner = true});
}

static void write_vhost(struct buffer *out, const struct vhost *vhost) {
    struct bytes name = vhost->name;
    EMIT(out, CATALOG_PUT_VHOST,
         .put_vhost = {.name = name,
                       .id = vhost->id,
                       .description = vhost->description,
                       .tags = vhost->tags,
                       .default_queue_type = vhost->default_queue_type});
    EMIT(out, CATALOG_SET_TRACING, .vhost = name, .vhost_flag = {.is_set = vhost->tracing});
    EMIT(out, CATALOG_SET_CLOSING, .vhost = name, .vhost_flag = {.is_set = vhost->is_closing});
    EMIT(out, CATALOG_SET_PROTECTED, .vhost = name,
         .vhost_flag = {.is_set = vhost->protected_from_deletion});
    write_limits(out, (struct catalog_command){CATALOG_SET_VHOST_LIMIT, .vhost = name},
                 vhost->limits, vhost->negative_limits, VHOST_LIMIT_COUNT);
}

static void write_policies(struct buffer *out, const struct vhost *vhost) {
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
        catalog_for_each (struct policy, policy, &vhost->policies[kind])
            EMIT(out, CATALOG_PUT_POLICY, .vhost = vhost->name,
                 .policy = {.name = policy->name,
                            .kind = kind,
                            .pattern = policy->source,
                            .definition = policy->definition,
                            .priority = policy->priority,
                            .apply_to = policy->apply_to,
                            .targets = policy->targets});
}

static void write_parameter(struct buffer *out, const struct vhost *vhost,
                            const struct vhost_parameter *parameter) {
    EMIT(out, CATALOG_PUT_VHOST_PARAMETER, .vhost = vhost->name,
         .parameter = {parameter->own_name, parameter->settings, parameter->component,
                       parameter->author, parameter->id, parameter->run});
}

static void write_start(struct buffer *out, const struct catalog *catalog) {
    write_u8(out, SNAPSHOT_VERSION);
    write_u32(out, catalog->level);
    write_u64(out, catalog->next_id);
    write_u8(out, catalog->seeded);
    write_origins(out, catalog);
    EMIT(out, CATALOG_SET_LOADED_DIGEST, .set_loaded_digest = {.digest = catalog->loaded_digest});
    if (catalog->term != 0)
        EMIT(out, CATALOG_SET_TERM, .set_term = {.term = catalog->term});
    catalog_for_each (struct catalog_node, node, &catalog->nodes) {
        EMIT(out, CATALOG_PUT_NODE,
             .put_node = {.node = node->id, .name = node->name, .port = node->port});
        EMIT(out, CATALOG_SET_DRAINING,
             .set_draining = {.node = node->id, .is_draining = node->draining});
    }
    catalog_for_each (struct global_parameter, parameter, &catalog->parameters)
        EMIT(out, CATALOG_PUT_PARAMETER,
             .parameter = {.name = parameter->name, .value = parameter->value});
}

/* The maps that may be large, in the order in which they are written. All but the first repeat for
 * each vhost, and the last for each of its exchanges. */
enum section {
    SECTION_NONE,
    SECTION_USERS,
    SECTION_GRANTS,
    SECTION_PARAMETERS,
    SECTION_QUEUES,
    SECTION_EXCHANGES,
    SECTION_BINDINGS
};

static bool enter(struct snapshot_writer *writer, enum section section,
                  const struct name_map *map) {
    writer->section = section;
    writer->map = map;
    writer->next = name_map_first(map);
    return true;
}

static bool enter_vhost(struct snapshot_writer *writer, const struct name_node *named) {
    writer->vhost = (const void *)named;
    if (named == NULL)
        return false;
    write_vhost(&writer->out, writer->vhost);
    return enter(writer, SECTION_GRANTS, &writer->vhost->grants);
}

/* False at the end of the snapshot. */
static bool enter_next_section(struct snapshot_writer *writer, const struct catalog *catalog) {
    const struct vhost *vhost = writer->vhost;
    switch ((enum section)writer->section) {
    case SECTION_NONE:
        write_start(&writer->out, catalog);
        return enter(writer, SECTION_USERS, &catalog->users);
    case SECTION_USERS:
        return enter_vhost(writer, name_map_first(&catalog->vhosts));
    case SECTION_GRANTS:
        return enter(writer, SECTION_PARAMETERS, &vhost->parameters);
    case SECTION_PARAMETERS:
        write_policies(&writer->out, vhost);
        catalog_for_each (struct queue_def, kv, &vhost->kvs)
            write_command(&writer->out, queue_as_command(kv));
        return enter(writer, SECTION_QUEUES, &vhost->queues);
    case SECTION_QUEUES:
        return enter(writer, SECTION_EXCHANGES, &vhost->exchanges);
    case SECTION_EXCHANGES:
        writer->source = (const void *)name_map_first(&vhost->exchanges);
        break;
    case SECTION_BINDINGS:
        writer->source = (const void *)name_map_next(&vhost->exchanges, &writer->source->named);
        break;
    }
    return writer->source != NULL
               ? enter(writer, SECTION_BINDINGS, &writer->source->bindings)
               : enter_vhost(writer, name_map_next(&catalog->vhosts, &vhost->named));
}

static void write_next(struct snapshot_writer *writer) {
    const void *item = writer->next;
    writer->next = name_map_next(writer->map, writer->next);
    if (writer->section == SECTION_USERS)
        write_user(&writer->out, item);
    else if (writer->section == SECTION_GRANTS)
        write_grant(&writer->out, item);
    else if (writer->section == SECTION_PARAMETERS)
        write_parameter(&writer->out, writer->vhost, item);
    else if (writer->section == SECTION_QUEUES)
        write_command(&writer->out, queue_as_command(item));
    else if (writer->section == SECTION_BINDINGS)
        write_binding(&writer->out, item);
    else if (!vhost_has_standard_exchange(writer->vhost, item))
        write_command(&writer->out, exchange_as_command(item));
}

bool snapshot_write_slice(struct snapshot_writer *writer, const struct catalog *catalog) {
    for (int i = 0; i < OBJECTS_PER_SLICE; i++) {
        if (writer->next != NULL)
            write_next(writer);
        else if (!enter_next_section(writer, catalog))
            return true;
    }
    return false;
}

void snapshot_write(struct buffer *out, const struct catalog *catalog) {
    struct snapshot_writer writer = {.out = *out};
    while (!snapshot_write_slice(&writer, catalog))
        continue;
    *out = writer.out;
}

uint32_t snapshot_level(struct bytes snapshot) {
    struct cursor in = cursor_over(snapshot);
    return read_u8(&in) > 1 ? read_u32(&in) : 0;
}

/* Adds and updates, but removes nothing. */
static bool replay(struct catalog *catalog, struct bytes snapshot, struct error *err) {
    struct cursor in = cursor_over(snapshot);
    uint8_t version = read_u8(&in);
    catalog->met_newer_data = version > SNAPSHOT_VERSION;
    if (catalog->met_newer_data)
        return error_set(err, REPLY_PLAIN,
                         "the catalog's snapshot, of format %u, " NEWER_RELEASE_ADVICE, version);
    in.failed |= version == 0;
    catalog->level = version == 1 ? 0 : read_u32(&in);
    catalog->next_id = read_u64(&in);
    catalog->term = 0;
    catalog->seeded = read_u8(&in);
    read_origins(&in, catalog, version);
    struct catalog_command command;
    struct catalog_result result;
    while (cursor_has_more(&in) && command_decode(&in, &command) &&
           command.op != CATALOG_STAGE_IMPORT && command.op != CATALOG_FINISH_IMPORT) {
        command.is_validated = true; /* stored commands are never validated again */
        state_apply(catalog, &command, &result);
        sweep_finish(catalog);
        if (!result.ok)
            return error_set(err, REPLY_PLAIN, "the catalog's snapshot is inconsistent: %s",
                             error_detail(&result.error));
    }
    catalog->met_newer_data = in.is_unknown;
    if (catalog->met_newer_data)
        return error_set(err, REPLY_PLAIN,
                         "a command in the catalog's snapshot " NEWER_RELEASE_ADVICE);
    return cursor_is_done(&in) ||
           error_set(err, REPLY_PLAIN, "the catalog's snapshot is malformed");
}

static void prune_grants(struct catalog *catalog, struct vhost *vhost, const struct vhost *model) {
    catalog_for_each_removable (struct grant, grant, &vhost->grants) {
        struct user *user = grant->user;
        grant_clear_topics(grant);
        if (vhost_find_grant(model, grant->name) != NULL)
            continue;
        grant_remove(catalog, grant);
        state_notify(catalog, (struct catalog_event){CATALOG_PERMISSIONS_CHANGED, .vhost = vhost,
                                                     .user = user});
    }
}

/* Removes every binding, to be added again in the snapshot's order, which consistent hashing
 * depends on. With no bindings left, no removal triggers an auto-delete. */
static void prune_vhost(struct catalog *catalog, struct vhost *vhost, const struct vhost *model) {
    catalog_for_each (struct exchange, exchange, &vhost->exchanges)
        bindings_remove_outgoing(catalog, exchange);
    catalog_for_each_removable (struct queue_def, queue, &vhost->queues) {
        const struct queue_def *twin = vhost_find_queue(model, queue->name);
        if (twin == NULL || twin->id != queue->id)
            queue_remove(catalog, queue);
    }
    catalog_for_each_removable (struct queue_def, kv, &vhost->kvs) {
        const struct queue_def *twin = vhost_find_kv(model, kv->name);
        if (twin == NULL || twin->id != kv->id)
            queue_remove(catalog, kv);
    }
    catalog_for_each_removable (struct exchange, exchange, &vhost->exchanges) {
        const struct exchange *twin = vhost_find_exchange(model, exchange->name);
        if (twin == NULL || twin->id != exchange->id)
            exchange_remove(catalog, exchange);
    }
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
        catalog_for_each_removable (struct policy, policy, &vhost->policies[kind])
            if (vhost_find_policy(model, kind, policy->name) == NULL)
                policy_remove(catalog, vhost, kind, policy);
    catalog_for_each_removable (struct vhost_parameter, parameter, &vhost->parameters)
        if (name_map_find(&model->parameters, parameter->name) == NULL)
            vhost_parameter_remove(catalog, vhost, parameter);
    prune_grants(catalog, vhost, model);
}

/* Removes what `model` lacks. */
static void prune(struct catalog *catalog, const struct catalog *model) {
    catalog_for_each_removable (struct vhost, vhost, &catalog->vhosts) {
        const struct vhost *twin = catalog_find_vhost(model, vhost->name);
        if (twin == NULL || twin->id != vhost->id)
            vhost_remove(catalog, vhost);
        else
            prune_vhost(catalog, vhost, twin);
    }
    /* A snapshot does not tell a new password from a new user of the same name, so the logins of
     * both end. */
    catalog_for_each_removable (struct user, user, &catalog->users) {
        const struct user *twin = catalog_find_user(model, user->name);
        if (twin == NULL || twin->login_epoch != user->login_epoch)
            user_remove(catalog, user);
    }
    catalog_for_each_removable (struct global_parameter, parameter, &catalog->parameters)
        if (catalog_find_parameter(model, parameter->name) == NULL)
            parameter_remove(catalog, parameter);
    catalog_for_each_removable (struct catalog_node, node, &catalog->nodes) {
        const struct catalog_node *namesake = catalog_find_node(model, node->name);
        if (catalog_node_by_id(model, node->id) == NULL ||
            (namesake != NULL && namesake->id != node->id))
            node_remove(catalog, node);
    }
}

static void reorder(struct name_map *map, const struct name_map *model) {
    for (struct name_node *n = name_map_first(model); n != NULL; n = name_map_next(model, n)) {
        struct name_node *twin = name_map_find(map, n->name);
        name_map_remove(map, twin);
        name_map_insert(map, twin);
    }
}

/* Objects without an id may have been deleted and recreated. Gives them the order that other nodes
 * have. */
static void adopt_order(struct catalog *catalog, const struct catalog *model) {
    reorder(&catalog->nodes, &model->nodes);
    reorder(&catalog->parameters, &model->parameters);
    reorder(&catalog->users, &model->users);
    catalog_for_each (struct vhost, vhost, &catalog->vhosts) {
        const struct vhost *twin = catalog_find_vhost(model, vhost->name);
        reorder(&vhost->grants, &twin->grants);
        reorder(&vhost->parameters, &twin->parameters);
        for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
            reorder(&vhost->policies[kind], &twin->policies[kind]);
    }
}

bool snapshot_restore(struct catalog *catalog, struct bytes snapshot, struct error *err) {
    if (catalog->generation++ == 1)
        return replay(catalog, snapshot, err);
    struct catalog *model = state_new(catalog->hash_key);
    bool ok = replay(model, snapshot, err);
    catalog->met_newer_data = model->met_newer_data;
    if (ok) {
        prune(catalog, model);
        ok = replay(catalog, snapshot, err);
    }
    if (ok)
        adopt_order(catalog, model);
    state_free(&model);
    return ok;
}
