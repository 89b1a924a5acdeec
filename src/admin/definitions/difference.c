/* difference.c: what an import would change in the things that exist already. */
#include "admin/api/views.h"
#include "admin/definitions/definitions.h"
#include "broker/topology.h"
#include "codec/amqp091/table.h"

#include <inttypes.h>

static bool patterns_differ(const struct bytes *present, const struct bytes *wanted,
                            enum access_right first) {
    for (enum access_right right = first; right < ACCESS_RIGHT_COUNT; right++)
        if (!bytes_equal(present[right], wanted[right]))
            return true;
    return false;
}

static bool grant_differs(const struct vhost *vhost, const struct catalog_command *command) {
    const struct grant *grant =
        vhost != NULL ? vhost_find_grant(vhost, command->permissions.user) : NULL;
    if (grant == NULL)
        return false;
    if (command->op == CATALOG_SET_PERMISSIONS)
        return grant->has_permissions &&
               patterns_differ(grant->sources, command->permissions.patterns, ACCESS_CONFIGURE);
    const struct topic_permission *topic = grant_find_topic(grant, command->permissions.exchange);
    return topic != NULL &&
           patterns_differ(topic->sources, command->permissions.patterns, ACCESS_WRITE);
}

static bool user_differs(const struct user *user, const struct command_put_user *command) {
    return user != NULL && (!bytes_equal(user->password_hash, command->password_hash) ||
                            (user->password_hash.len > 0 && user->hashing != command->hashing) ||
                            !bytes_equal(user->tags, command->tags));
}

static struct bytes type_in_force(const struct admin_options *node, struct bytes own) {
    return own.len > 0 ? own : bytes_of(queue_type_name(node->topology->default_queue_type));
}

static bool overwrites(struct bytes present, struct bytes wanted) {
    return present.len > 0 && !bytes_equal(present, wanted);
}

static bool vhost_differs(const struct vhost *vhost, const struct command_put_vhost *command) {
    return vhost != NULL && (overwrites(vhost->description, command->description) ||
                             overwrites(vhost->tags, command->tags));
}

static bool policy_differs(const struct vhost *vhost, const struct command_policy *command) {
    const struct policy *policy =
        vhost != NULL ? vhost_find_policy(vhost, command->kind, command->name) : NULL;
    return policy != NULL &&
           (!bytes_equal(policy->source, command->pattern) ||
            policy->priority != command->priority || policy->apply_to != command->apply_to ||
            !table_equal(policy->definition, command->definition));
}

static bool replaces_something(const struct catalog *catalog,
                               const struct catalog_command *command) {
    switch (command->op) {
    case CATALOG_PUT_USER:
        return user_differs(catalog_find_user(catalog, command->put_user.name), &command->put_user);
    case CATALOG_PUT_VHOST:
        return vhost_differs(catalog_find_vhost(catalog, command->put_vhost.name),
                             &command->put_vhost);
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_SET_TOPIC_PERMISSIONS:
        return grant_differs(catalog_find_vhost(catalog, command->vhost), command);
    case CATALOG_PUT_POLICY:
        return policy_differs(catalog_find_vhost(catalog, command->vhost), &command->policy);
    case CATALOG_PUT_PARAMETER: {
        const struct global_parameter *parameter =
            catalog_find_parameter(catalog, command->parameter.name);
        return parameter != NULL && !bytes_equal(parameter->value, command->parameter.value);
    }
    default:
        return false;
    }
}

static void describe_limit(struct buffer *out, const char *const *names, const int64_t *limits,
                           const struct command_set_limit *command) {
    int64_t present = limits[command->which];
    if (present == UNLIMITED || present == command->value)
        return;
    buffer_printf(out, "the limit %s of %" PRId64 " was ", names[command->which], present);
    if (command->value < 0)
        buffer_printf(out, "removed");
    else
        buffer_printf(out, "replaced by %" PRId64, command->value);
}

static void describe_switch(struct buffer *out, const char *name, bool present, bool wanted) {
    if (present != wanted)
        buffer_printf(out, "%s was turned %s", name, wanted ? "on" : "off");
}

static void describe_vhost_change(struct buffer *out, const struct admin_options *node,
                                  const struct vhost *vhost,
                                  const struct catalog_command *command) {
    struct bytes type = type_in_force(node, vhost->default_queue_type);
    struct bytes wanted = command->op == CATALOG_PUT_VHOST
                              ? type_in_force(node, command->put_vhost.default_queue_type)
                              : type;
    if (command->op == CATALOG_SET_VHOST_LIMIT)
        describe_limit(out, vhost_limit_names, vhost->limits, &command->set_limit);
    else if (command->op == CATALOG_SET_TRACING)
        describe_switch(out, "tracing", vhost->tracing, command->vhost_flag.is_set);
    else if (command->op == CATALOG_SET_PROTECTED)
        describe_switch(out, "protection from deletion", vhost->protected_from_deletion,
                        command->vhost_flag.is_set);
    else if (!bytes_equal(type, wanted))
        buffer_printf(out, "%sthe default queue type %.*s was replaced by %.*s",
                      out->len > 0 ? "; " : "", BYTES_ARG(type), BYTES_ARG(wanted));
}

void describe_difference(struct buffer *out, const struct admin_options *node,
                         const struct catalog_command *command) {
    const struct user *user = command->op == CATALOG_SET_USER_LIMIT
                                  ? catalog_find_user(node->catalog, command->set_limit.user)
                                  : NULL;
    const struct vhost *vhost = catalog_find_vhost(
        node->catalog, command->op == CATALOG_PUT_VHOST ? command->put_vhost.name : command->vhost);
    if (replaces_something(node->catalog, command))
        buffer_printf(out, "differed from the file, and was replaced");
    if (user != NULL)
        describe_limit(out, user_limit_names, user->limits, &command->set_limit);
    if (vhost != NULL)
        describe_vhost_change(out, node, vhost, command);
}
