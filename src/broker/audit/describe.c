#include "broker/audit/describe.h"

#include "catalog/version.h"
#include "codec/amqp091/table.h"

#include <stdio.h>

static const struct {
    const char *action;
    const char *otherwise; /* if it lifts, clears, changes what exists, or is an operator's */
    bool is_versioned;
} actions[CATALOG_OP_END] = {
    [CATALOG_PUT_VHOST] = {"vhost.created", "vhost.updated", true},
    [CATALOG_DELETE_VHOST] = {.action = "vhost.deleted"},
    [CATALOG_SET_TRACING] = {"vhost.tracing.started", .otherwise = "vhost.tracing.stopped"},
    [CATALOG_SET_PROTECTED] = {"vhost.protection.set", .otherwise = "vhost.protection.cleared"},
    [CATALOG_SET_VHOST_LIMIT] = {"vhost.limits.set", "vhost.limits.cleared", true},
    [CATALOG_DELETE_USER] = {.action = "user.deleted"},
    [CATALOG_SET_USER_LIMIT] = {"user.limits.set", "user.limits.cleared", true},
    [CATALOG_SET_PERMISSIONS] = {"permission.created", NULL, true},
    [CATALOG_CLEAR_PERMISSIONS] = {"permission.deleted", NULL, true},
    [CATALOG_SET_TOPIC_PERMISSIONS] = {"topic.permission.created", NULL, true},
    [CATALOG_CLEAR_TOPIC_PERMISSIONS] = {.action = "topic.permission.deleted"},
    [CATALOG_PUT_POLICY] = {"policy.set", "operator.policy.set", true},
    [CATALOG_DELETE_POLICY] = {"policy.cleared", "operator.policy.cleared", true},
    [CATALOG_PUT_PARAMETER] = {"parameter.set", NULL, true},
    [CATALOG_DELETE_PARAMETER] = {"parameter.cleared", NULL, true},
    [CATALOG_PUT_VHOST_PARAMETER] = {.action = "parameter.set"},
    [CATALOG_DELETE_VHOST_PARAMETER] = {.action = "parameter.cleared"},
    [CATALOG_SET_ARGUMENTS] = {.action = "queue.altered"},
    [CATALOG_SET_PAUSED] = {"queue.paused", .otherwise = "queue.resumed"},
};

bool command_is_described(enum catalog_op op) {
    return actions[op].action != NULL;
}

bool command_is_versioned(const struct catalog_command *command) {
    return actions[command->op].is_versioned;
}

static void put_table(struct buffer *out, const char *name, struct bytes table) {
    table_put(out, name, (struct field_value){FIELD_TABLE, table});
}

void describe_queue(struct buffer *out, const struct queue_def *queue) {
    char type[32];
    (void)snprintf(type, sizeof type, "rabbit_%s_queue", queue_type_name(queue->type));
    table_put_text(out, "type", type);
    table_put_bool(out, "durable", queue->durable);
    table_put_bool(out, "auto_delete", queue->auto_delete);
    table_put_bool(out, "exclusive", queue->exclusive);
    put_table(out, "arguments", queue->arguments);
}

void describe_exchange(struct buffer *out, const struct exchange *exchange) {
    table_put_text(out, "type", exchange_type_name(exchange->type));
    table_put_bool(out, "durable", exchange->durable);
    table_put_bool(out, "auto_delete", exchange->auto_delete);
    table_put_bool(out, "internal", exchange->internal);
    put_table(out, "arguments", exchange->arguments);
}

void describe_binding(struct buffer *out, const struct binding *binding) {
    const struct queue_def *queue = binding->queue;
    table_put_string(out, "source_name", binding->source->name);
    table_put_text(out, "source_kind", "exchange");
    table_put_string(out, "destination_name",
                     queue != NULL ? queue->name : binding->exchange->name);
    table_put_text(out, "destination_kind", queue != NULL ? "queue" : "exchange");
    table_put_string(out, "routing_key", binding->key);
    put_table(out, "arguments", binding->arguments);
}

void describe_tags(struct buffer *out, struct bytes tags) {
    size_t array = table_open(out, "tags", FIELD_ARRAY);
    while (tags.len > 0) {
        const uint8_t *comma = memchr(tags.data, ',', tags.len);
        size_t len = comma != NULL ? (size_t)(comma - tags.data) : tags.len;
        table_put_string(out, NULL, (struct bytes){tags.data, len});
        tags = bytes_skip(tags, len + (comma != NULL));
    }
    table_close(out, array);
}

static void describe_permissions(struct buffer *out, const struct catalog_command *command) {
    static const char *const rights[ACCESS_RIGHT_COUNT] = {"configure", "write", "read"};
    const struct command_permissions *permissions = &command->permissions;
    bool is_topic = command->op >= CATALOG_SET_TOPIC_PERMISSIONS;
    table_put_string(out, "user", permissions->user);
    if (is_topic && !permissions->clears_all_exchanges)
        table_put_string(out, "exchange", permissions->exchange);
    if (command->op == CATALOG_SET_PERMISSIONS || command->op == CATALOG_SET_TOPIC_PERMISSIONS)
        for (int right = is_topic ? ACCESS_WRITE : ACCESS_CONFIGURE; right <= ACCESS_READ; right++)
            table_put_string(out, rights[right], permissions->patterns[right]);
}

static void describe_policy(struct buffer *out, const struct command_policy *policy) {
    table_put_string(out, "pattern", policy->pattern);
    put_table(out, "definition", policy->definition);
    table_put_i64(out, "priority", policy->priority);
    table_put_text(out, "apply-to", apply_to_name(policy->apply_to));
}

static const char *limit_name(const struct catalog_command *command) {
    if (command->op == CATALOG_SET_VHOST_LIMIT)
        return command->set_limit.which == VHOST_MAX_QUEUES ? "max-queues" : "max-connections";
    return command->set_limit.which == USER_MAX_CHANNELS ? "max-channels" : "max-connections";
}

static bool name_queue(const struct catalog *catalog, uint64_t id, struct audit_entry *entry) {
    const struct queue_def *queue = catalog_queue_by_id(catalog, id);
    if (queue != NULL) {
        entry->vhost = queue->vhost->name;
        entry->name = queue->name;
    }
    return queue != NULL;
}

bool describe_command(const struct catalog *catalog, const struct catalog_command *command,
                      bool has_created, struct audit_entry *entry, struct buffer *out) {
    if (!command_is_described(command->op))
        return false;
    struct catalog_subject subject = command_subject(command);
    *entry = (struct audit_entry){AUDIT_DEFINITIONS, .vhost = command->vhost,
                                  .name = subject.user.len > 0 ? subject.user : subject.name};
    bool is_otherwise = false;
    switch (command->op) {
    case CATALOG_PUT_VHOST:
        is_otherwise = !has_created;
        table_put_string(out, "description", command->put_vhost.description);
        describe_tags(out, command->put_vhost.tags);
        entry->vhost = entry->name;
        break;
    case CATALOG_DELETE_VHOST:
        entry->vhost = entry->name;
        break;
    case CATALOG_SET_TRACING:
    case CATALOG_SET_PROTECTED:
        is_otherwise = !command->vhost_flag.is_set;
        break;
    case CATALOG_SET_VHOST_LIMIT:
    case CATALOG_SET_USER_LIMIT:
        is_otherwise = command->set_limit.value < 0;
        table_put_i64(out, limit_name(command), command->set_limit.value);
        break;
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_CLEAR_PERMISSIONS:
    case CATALOG_SET_TOPIC_PERMISSIONS:
    case CATALOG_CLEAR_TOPIC_PERMISSIONS:
        describe_permissions(out, command);
        break;
    case CATALOG_PUT_POLICY:
    case CATALOG_DELETE_POLICY:
        is_otherwise = command->policy.kind == POLICY_OPERATOR;
        if (command->op == CATALOG_PUT_POLICY)
            describe_policy(out, &command->policy);
        break;
    case CATALOG_PUT_PARAMETER:
    case CATALOG_DELETE_PARAMETER:
    case CATALOG_PUT_VHOST_PARAMETER:
    case CATALOG_DELETE_VHOST_PARAMETER:
        entry->name = command->parameter.name;
        table_put_string(out, "component",
                         command->vhost.len > 0 ? command->parameter.component : BYTES("global"));
        break;
    case CATALOG_SET_ARGUMENTS:
        if (!name_queue(catalog, command->set_arguments.id, entry))
            return false;
        put_table(out, "arguments", command->set_arguments.arguments);
        break;
    case CATALOG_SET_PAUSED:
        is_otherwise = !command->set_paused.is_paused;
        if (!name_queue(catalog, command->set_paused.id, entry))
            return false;
        break;
    default:
        break;
    }
    entry->name = entry->name.len > 0 ? entry->name : entry->vhost;
    entry->action = is_otherwise ? actions[command->op].otherwise : actions[command->op].action;
    return true;
}
