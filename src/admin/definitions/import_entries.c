/* import_entries.c: what an import makes of each entry. As in RabbitMQ, queues and exchanges that
 * exist stay as they are, and all else is overwritten. */
#include "admin/definitions/import.h"

#include "admin/api/views.h"
#include "admin/definitions/exact.h"
#include "bridge/settings.h"
#include "codec/amqp091/table.h"
#include "queue/settings/arguments.h"

bool import_user(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes name = json_bytes(json_object_get(draft->in.object, "name"));
    const struct user *present = catalog_find_user(draft->node->catalog, name);
    if (present != NULL && user_is_protected_from(present, draft->author))
        return import_note(import, import->report.skipped, "skipped, as the user is protected");
    return draft_user(draft);
}

static bool says_nothing(const json_t *value) {
    return !json_is_true(value) && json_string_length(value) == 0 && json_array_size(value) == 0;
}

/* One vhost's export may be a copy into another, whose own settings stay. The broker's default
 * queue type counts as one of them unless it is classic, since RabbitMQ exports that for none. */
static void keep_own_settings(struct import *import, const struct vhost *vhost, json_t *wanted) {
    enum queue_type type = import->draft.node->topology->default_queue_type;
    json_t *own = vhost_json(vhost, type == QUEUE_CLASSIC ? NULL : queue_type_name(type)), *value;
    const char *key;
    void *next;
    json_object_foreach_safe(wanted, next, key, value) {
        const json_t *present = json_object_get(own, key);
        if (says_nothing(present) || json_equal(present, value))
            continue;
        if (!says_nothing(value))
            import_note(import, import->report.differing,
                        "'%s' differs from the file, and was kept as it is", key);
        json_object_del(wanted, key);
    }
    json_decref(own);
}

bool import_vhost(struct draft *draft) {
    struct import *import = import_of(draft);
    const struct vhost *target =
        catalog_find_vhost(draft->node->catalog, json_bytes(import->vhost));
    if (target != NULL)
        keep_own_settings(import, target, json_object_get(draft->in.object, "metadata"));
    return draft_vhost(draft);
}

bool import_global_parameter(struct draft *draft) {
    struct bytes name = json_read_text(&draft->in, "name", "");
    /* RabbitMQ's own records of the cluster that wrote the file. */
    if (bytes_is(name, "internal_cluster_id") || bytes_is(name, "imported_definition_hash_value"))
        return true;
    return draft_global_parameter(draft);
}

static const char *missing_feature_of(const char *policy_key) {
    if (policy_key_is_mirroring(bytes_of(policy_key)))
        return "classic queues are not mirrored (declare quorum queues instead)";
    if (strcmp(policy_key, "shards-per-node") == 0 || strcmp(policy_key, "routing-key") == 0)
        return "there is no sharding plugin";
    return NULL;
}

/* Takes out the keys of features that Coney lacks. False if that leaves nothing. */
static bool prune_policy(struct import *import, json_t *definition) {
    size_t size = json_object_size(definition);
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(definition, next, key, value) {
        const char *missing = missing_feature_of(key);
        if (missing != NULL) {
            import_note(import, import->report.skipped, "'%s' was left out, as %s", key, missing);
            json_object_del(definition, key);
        }
    }
    if (size == 0 || json_object_size(definition) > 0)
        return true;
    return !import_note(import, import->report.skipped, "skipped, as nothing else was in it");
}

bool import_policy(struct draft *draft) {
    return !prune_policy(import_of(draft), json_object_get(draft->in.object, "definition")) ||
           draft_policy(draft);
}

bool import_parameter(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes component = json_require_text(&draft->in, "component");
    if (draft->in.failed)
        return false;
    if (bytes_is(component, COMPONENT_LIMITS) || component_is_links(component))
        return draft_parameter(draft);
    if (!bytes_is(component, COMPONENT_OPERATOR_POLICY))
        return import_note(import, import->report.skipped,
                           "skipped, as there is no plugin for '%.*s'", BYTES_ARG(component));
    json_unpair(draft->in.object, "value");
    const json_t *policy = json_object_get(draft->in.object, "value");
    json_unpair(policy, "definition");
    return !prune_policy(import, json_object_get(policy, "definition")) || draft_parameter(draft);
}

static bool is_reserved(struct bytes name) {
    return bytes_starts_with(name, BYTES("amq."));
}

static bool keep_existing(struct import *import, bool differs) {
    return !differs || import_note(import, import->report.differing,
                                   "differs from the file, and was kept as it is");
}

struct resource_key {
    uint8_t bytes[2 * NAME_MAX_BYTES + 2];
    size_t len;
};

static struct resource_key resource_key(enum resource_kind kind, struct bytes vhost,
                                        struct bytes name) {
    struct resource_key key = {.bytes = {(uint8_t)kind, (uint8_t)vhost.len},
                               .len = 2 + vhost.len + name.len};
    bytes_put(bytes_put(key.bytes + 2, vhost), name);
    return key;
}

static void note_declared(struct import *import, struct resource_key key) {
    json_object_setn_new_nocheck(import->declared, (const char *)key.bytes, key.len, json_null());
}

bool import_exchange(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes vhost_name = json_read_name(&draft->in, "vhost", NULL);
    exact_take_arguments(&draft->in, &import->scratch);
    struct exchange_declaration wanted =
        read_exchange_declaration(&draft->in, true, &import->scratch);
    if (draft->in.failed)
        return false;
    if (wanted.name.len == 0 || is_reserved(wanted.name)) /* every vhost has these */
        return true;
    const struct vhost *vhost = catalog_find_vhost(draft->node->catalog, vhost_name);
    const struct exchange *found = vhost != NULL ? vhost_find_exchange(vhost, wanted.name) : NULL;
    if (found != NULL)
        return keep_existing(import, !bytes_is(wanted.type, exchange_type_name(found->type)) ||
                                         wanted.durable != found->durable ||
                                         wanted.auto_delete != found->auto_delete ||
                                         wanted.internal != found->internal ||
                                         !table_equal(wanted.arguments, found->arguments));
    note_declared(import, resource_key(RESOURCE_EXCHANGE, vhost_name, wanted.name));
    return policy_trial_try(import->policies, vhost_name, TARGET_EXCHANGE, wanted.name,
                            &import->err) &&
           topology_import_exchange(draft->node->broker, &import->commands, vhost_name, &wanted,
                                    &import->err) &&
           import_count_command(import);
}

/* `arguments` holds the wanted arguments. An entry that names no type matches any. */
static bool queue_differs(const struct queue_def *found, const struct queue_declaration *wanted,
                          struct buffer *arguments) {
    if (table_find(wanted->arguments, "x-queue-type").type == FIELD_ABSENT)
        table_put_text(arguments, "x-queue-type", queue_type_name(found->type));
    struct error ignored;
    return wanted->durable != found->durable || wanted->auto_delete != found->auto_delete ||
           !queue_arguments_equivalent(found, buffer_bytes(arguments), false, &ignored);
}

static const struct queue_def *find_queue(const struct draft *draft, struct bytes vhost_name,
                                          struct bytes name) {
    const struct vhost *vhost = catalog_find_vhost(draft->node->catalog, vhost_name);
    return vhost != NULL ? vhost_find_queue(vhost, name) : NULL;
}

static struct bytes default_queue_type(const struct import *import, struct bytes vhost_name) {
    const json_t *imported =
        json_object_getn(import->queue_types, (const char *)vhost_name.data, vhost_name.len);
    const struct vhost *vhost = catalog_find_vhost(import->draft.node->catalog, vhost_name);
    return imported != NULL || vhost == NULL ? json_bytes(imported) : vhost->default_queue_type;
}

/* Like RabbitMQ, an import skips server-named queues, since no client would use them. Durable ones
 * without auto-delete are restored from Coney's own exports. */
static bool may_have_name(const struct import *import, const struct queue_declaration *queue) {
    return !is_reserved(queue->name) ||
           (bytes_starts_with(queue->name, BYTES("amq.gen-")) && queue->durable &&
            !queue->auto_delete &&
            bytes_is(json_bytes(json_object_get(import->document, "product_name")), "Coney"));
}

bool import_queue(struct draft *draft) {
    struct import *import = import_of(draft);
    struct bytes vhost = json_read_name(&draft->in, "vhost", NULL);
    exact_take_arguments(&draft->in, &import->scratch);
    struct queue_declaration wanted = read_queue_declaration(&draft->in, true, &import->scratch);
    if (draft->in.failed)
        return false;
    if (!may_have_name(import, &wanted))
        return import_note(import, import->report.skipped, "skipped, as the name is reserved");
    const struct queue_def *found = find_queue(draft, vhost, wanted.name);
    if (found != NULL)
        return keep_existing(import, queue_differs(found, &wanted, &import->scratch));
    const char *unmet = arguments_unmet_promise(wanted.arguments);
    if (unmet != NULL)
        import_note(import, import->report.skipped, "%s", unmet);
    note_declared(import, resource_key(RESOURCE_QUEUE, vhost, wanted.name));
    return policy_trial_try(import->policies, vhost, ~(unsigned)TARGET_EXCHANGE, wanted.name,
                            &import->err) &&
           topology_import_queue(draft->node->broker, &import->commands, vhost,
                                 default_queue_type(import, vhost), &wanted, &import->err) &&
           import_count_command(import);
}

static bool will_exist(const struct import *import, enum resource_kind kind,
                       struct bytes vhost_name, struct bytes name) {
    struct resource_key key = resource_key(kind, vhost_name, name);
    if (json_object_getn(import->declared, (const char *)key.bytes, key.len) != NULL)
        return true;
    if (kind == RESOURCE_QUEUE)
        return find_queue(&import->draft, vhost_name, name) != NULL;
    const struct vhost *vhost = catalog_find_vhost(import->draft.node->catalog, vhost_name);
    return exchange_is_standard(vhost_name, name) ||
           (vhost != NULL && vhost_find_exchange(vhost, name) != NULL);
}

/* RabbitMQ exports the bindings of exclusive queues, of internal exchanges and of its plugins'
 * exchanges, but not those themselves. In a file that a person wrote, the same thing is a mistake.
 */
static bool is_left_out(const struct import *import, enum resource_kind kind, struct bytes vhost,
                        struct bytes name) {
    bool has_vhost =
        catalog_find_vhost(import->draft.node->catalog, vhost) != NULL ||
        json_object_getn(import->queue_types, (const char *)vhost.data, vhost.len) != NULL;
    bool is_export = json_object_get(import->document, "rabbitmq_version") != NULL;
    return has_vhost && (is_export || is_reserved(name)) && !will_exist(import, kind, vhost, name);
}

/* Skipping existing bindings makes it cheap to import the same file at each start. */
static bool is_bound(const struct draft *draft, struct bytes vhost,
                     const struct command_binding *binding) {
    if (binding->source.len == 0)
        return bytes_equal(binding->key, binding->destination);
    const struct queue_def *queue =
        binding->to_exchange ? NULL : find_queue(draft, vhost, binding->destination);
    const struct exchange *source =
        queue != NULL ? vhost_find_exchange(queue->vhost, binding->source) : NULL;
    return source != NULL &&
           exchange_find_binding(source, queue->id, binding->key, binding->arguments) != NULL;
}

bool import_binding(struct draft *draft) {
    struct import *import = import_of(draft);
    struct catalog_command command = {.op = CATALOG_BIND};
    struct command_binding *binding = &command.binding;
    command.vhost = json_read_name(&draft->in, "vhost", NULL);
    binding->source = json_read_name(&draft->in, "source", NULL);
    binding->destination = json_read_name(&draft->in, "destination", NULL);
    binding->key = json_read_name(&draft->in, "routing_key", "");
    struct bytes type = json_require_text(&draft->in, "destination_type");
    binding->to_exchange = bytes_is(type, "exchange");
    if (!binding->to_exchange && !bytes_is(type, "queue"))
        json_refuse(&draft->in, "destination_type", "queue or exchange");
    exact_take_arguments(&draft->in, &import->scratch);
    json_read_table(&draft->in, "arguments", &import->scratch);
    binding->arguments = buffer_bytes(&import->scratch);
    if (draft->in.failed)
        return false;
    if (is_left_out(import, binding->to_exchange ? RESOURCE_EXCHANGE : RESOURCE_QUEUE,
                    command.vhost, binding->destination))
        return import_note(import, import->report.skipped, "skipped, as there is no such %.*s",
                           BYTES_ARG(type));
    if (is_left_out(import, RESOURCE_EXCHANGE, command.vhost, binding->source))
        return import_note(import, import->report.skipped,
                           "skipped, as there is no exchange '%.*s'", BYTES_ARG(binding->source));
    if (!is_bound(draft, command.vhost, binding))
        draft->emit(draft, &command);
    return true;
}
