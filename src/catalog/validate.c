/* Validates a command's values, which needs no state. Only the proposing node validates, and marks
 * the command. A node with another release or another PCRE2 might judge differently, and its
 * definitions would then diverge. */
#include "catalog/state.h"

#include "base/pattern.h"
#include "catalog/binding_index.h"
#include "catalog/version.h"
#include "codec/amqp091/table.h"

static bool check_name(const char *what, struct bytes name, struct error *err) {
    if (name.len > 0 && name.len <= NAME_MAX_BYTES && bytes_is_utf8(name))
        return true;
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "the name of %s must be 1 to %d bytes of UTF-8", what, NAME_MAX_BYTES);
}

static bool check_queue_type(struct bytes name, struct error *err) {
    enum queue_type type;
    return name.len == 0 || queue_type_parse(name, &type) ||
           error_set(err, REPLY_PRECONDITION_FAILED,
                     "default_queue_type '%.*s' is not classic, quorum or stream", BYTES_ARG(name));
}

static bool check_permissions(const struct catalog_command *command, enum pattern_syntax syntax,
                              struct error *err) {
    struct buffer source = {0};
    bool ok = true;
    for (enum access_right right = 0; ok && right < ACCESS_RIGHT_COUNT; right++)
        ok = pattern_check(permission_source(&source, command, right), syntax, err);
    buffer_free(&source);
    return ok;
}

static bool check_apply_to(const struct command_policy *policy, struct error *err) {
    return (apply_to_name(policy->apply_to) != NULL &&
            (policy->targets & ~policy->apply_to) == 0) ||
           error_set(err, REPLY_PRECONDITION_FAILED, "apply-to is not valid");
}

static bool check_exchange(const struct catalog_command *command, struct error *err) {
    return check_name("an exchange", command->add_exchange.name, err) &&
           exchange_check_arguments(
               command->add_exchange.type, command->add_exchange.arguments,
               resource_label(RESOURCE_EXCHANGE, command->add_exchange.name, command->vhost).text,
               err);
}

/* The source may not exist yet, or may be replaced before the command commits, so every type is
 * checked. */
static uint32_t types_unfit_for(const struct command_binding *binding) {
    uint32_t types = 0;
    struct error unused;
    for (enum exchange_type type = 0; type < EXCHANGE_TYPE_COUNT; type++)
        if (!binding_check(type, binding->key, binding->arguments, &unused))
            types |= 1U << type;
    return types;
}

static bool check_values(struct catalog_command *command, enum pattern_syntax syntax,
                         struct error *err) {
    struct bytes name = command_subject(command).name;
    switch (command->op) {
    case CATALOG_PUT_NODE:
        return check_name("a node", name, err);
    case CATALOG_PUT_VHOST:
        return check_name("a virtual host", name, err) &&
               check_queue_type(command->put_vhost.default_queue_type, err);
    case CATALOG_PUT_USER:
        return check_name("a user", name, err);
    case CATALOG_SET_PERMISSIONS:
        return check_permissions(command, syntax, err);
    case CATALOG_SET_TOPIC_PERMISSIONS:
        return (name.len == 0 || check_name("an exchange", name, err)) &&
               check_permissions(command, syntax, err);
    case CATALOG_PUT_POLICY:
        return check_name("a policy", name, err) && check_apply_to(&command->policy, err) &&
               pattern_check(command->policy.pattern, syntax, err);
    case CATALOG_PUT_PARAMETER:
    case CATALOG_PUT_VHOST_PARAMETER:
        return check_name("a parameter", name, err);
    case CATALOG_ADD_EXCHANGE:
        return check_exchange(command, err);
    case CATALOG_ADD_QUEUE:
        return check_name("a queue", name, err);
    case CATALOG_BIND:
        command->binding.unfit_types = types_unfit_for(&command->binding);
        return true;
    default:
        return true;
    }
}

static struct bytes table_of(const struct catalog_command *command) {
    switch (command->op) {
    case CATALOG_PUT_POLICY:
        return command->policy.definition;
    case CATALOG_PUT_VHOST_PARAMETER:
        return command->parameter.value;
    case CATALOG_ADD_EXCHANGE:
        return command->add_exchange.arguments;
    case CATALOG_ADD_QUEUE:
        return command->add_queue.arguments;
    case CATALOG_SET_ARGUMENTS:
        return command->set_arguments.arguments;
    case CATALOG_BIND:
    case CATALOG_UNBIND:
        return command->binding.arguments;
    default:
        return (struct bytes){0};
    }
}

static bool validate(struct catalog_command *command, enum pattern_syntax syntax,
                     struct error *err) {
    if (table_validate(table_of(command)) != TABLE_VALID)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "arguments are malformed, or nested more than %d deep", TABLE_MAX_DEPTH);
    command->is_validated = check_values(command, syntax, err);
    return command->is_validated;
}

bool command_validate(struct catalog_command *command, struct error *err) {
    return validate(command, PATTERN_LENIENT, err);
}

bool command_validate_as_first_release(struct catalog_command *command, struct error *err) {
    return validate(command, PATTERN_STRICT, err);
}
