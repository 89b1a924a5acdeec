/* difference.c: what an import would change in the things that exist already. */
#include "admin/definitions.h"
#include "amqp/table.h"

static bool patterns_differ(const struct bytes *present, const struct bytes *wanted,
                            enum access_right first) {
    for (enum access_right right = first; right < ACCESS_RIGHT_COUNT; right++)
        if (!bytes_equal(present[right], wanted[right]))
            return true;
    return false;
}

static bool grant_differs(const struct vhost *vhost, const struct catalog_command *command) {
    const struct grant *grant = vhost != NULL ? vhost_find_grant(vhost, command->user) : NULL;
    if (grant == NULL)
        return false;
    if (command->op == CATALOG_SET_PERMISSIONS)
        return grant->has_permissions &&
               patterns_differ(grant->sources, command->patterns, ACCESS_CONFIGURE);
    const struct topic_permission *topic = grant_find_topic(grant, command->name);
    return topic != NULL && patterns_differ(topic->sources, command->patterns, ACCESS_WRITE);
}

static bool user_differs(const struct user *user, const struct catalog_command *command) {
    return user != NULL && (!bytes_equal(user->password_hash, command->password_hash) ||
                            !bytes_equal(user->tags, command->tags));
}

static struct bytes type_or_classic(struct bytes type) {
    return type.len > 0 ? type : BYTES("classic");
}

static bool vhost_differs(const struct vhost *vhost, const struct catalog_command *command) {
    return vhost != NULL && (!bytes_equal(vhost->description, command->description) ||
                             !bytes_equal(vhost->tags, command->tags) ||
                             !bytes_equal(type_or_classic(vhost->default_queue_type),
                                          type_or_classic(command->default_queue_type)));
}

static bool policy_differs(const struct vhost *vhost, const struct catalog_command *command) {
    const struct policy *policy =
        vhost != NULL ? vhost_find_policy(vhost, command->policy_kind, command->name) : NULL;
    return policy != NULL &&
           (!bytes_equal(policy->source, command->pattern) || policy->priority != command->number ||
            policy->apply_to != command->apply_to ||
            !table_equal(policy->definition, command->arguments));
}

bool command_replaces_something(const struct catalog *catalog,
                                const struct catalog_command *command) {
    switch (command->op) {
    case CATALOG_PUT_USER:
        return user_differs(catalog_find_user(catalog, command->name), command);
    case CATALOG_PUT_VHOST:
        return vhost_differs(catalog_find_vhost(catalog, command->name), command);
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_SET_TOPIC_PERMISSIONS:
        return grant_differs(catalog_find_vhost(catalog, command->vhost), command);
    case CATALOG_PUT_POLICY:
        return policy_differs(catalog_find_vhost(catalog, command->vhost), command);
    case CATALOG_PUT_PARAMETER: {
        const struct global_parameter *parameter = catalog_find_parameter(catalog, command->name);
        return parameter != NULL && !bytes_equal(parameter->value, command->value);
    }
    default:
        return false;
    }
}
