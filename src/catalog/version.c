#include "catalog/version.h"

#include "base/hash.h"
#include "catalog/catalog.h"

struct catalog_subject command_subject(const struct catalog_command *command) {
    struct catalog_subject subject = {.op = command->op, .vhost = command->vhost};
    switch (command->op) {
    case CATALOG_PUT_NODE:
        subject.name = command->put_node.name;
        break;
    case CATALOG_PUT_VHOST:
        subject.name = command->put_vhost.name;
        break;
    case CATALOG_DELETE_VHOST:
        subject.name = command->delete_vhost.name;
        break;
    case CATALOG_PUT_USER:
        subject.name = command->put_user.name;
        break;
    case CATALOG_DELETE_USER:
        subject.name = command->delete_user.name;
        break;
    case CATALOG_PUT_PARAMETER:
    case CATALOG_DELETE_PARAMETER:
    case CATALOG_PUT_VHOST_PARAMETER:
    case CATALOG_DELETE_VHOST_PARAMETER:
        subject.name = command->parameter.name;
        subject.component = command->parameter.component;
        break;
    case CATALOG_ADD_EXCHANGE:
        subject.name = command->add_exchange.name;
        break;
    case CATALOG_ADD_QUEUE:
        subject.name = command->add_queue.name;
        break;
    case CATALOG_BIND:
    case CATALOG_UNBIND:
        subject.name = command->binding.source;
        break;
    case CATALOG_SET_VHOST_LIMIT:
    case CATALOG_SET_USER_LIMIT:
        subject.user = command->set_limit.user;
        subject.limit = command->set_limit.which;
        break;
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_CLEAR_PERMISSIONS:
    case CATALOG_SET_TOPIC_PERMISSIONS:
    case CATALOG_CLEAR_TOPIC_PERMISSIONS:
        subject.user = command->permissions.user;
        subject.name = command->permissions.exchange;
        break;
    case CATALOG_PUT_POLICY:
    case CATALOG_DELETE_POLICY:
        subject.name = command->policy.name;
        subject.policy_kind = command->policy.kind;
        break;
    default:
        break;
    }
    return subject;
}

/* Logged commands hold versions, so the way that a version is computed must never change. */
static uint64_t digest(uint64_t number, const struct bytes *texts, size_t count) {
    struct hash_key key = {.k0 = number};
    key.k1 = hash_bytes(&key, bytes_of(""));
    for (size_t i = 0; i < count; i++)
        key.k1 = hash_bytes(&key, texts[i]);
    return key.k1 | 1ULL << 63;
}

static uint64_t user_version(const struct user *user) {
    if (user == NULL)
        return VERSION_ABSENT;
    return digest(0, (struct bytes[]){user->password_hash, user->tags}, 2);
}

static uint64_t vhost_version(const struct vhost *vhost) {
    if (vhost == NULL)
        return VERSION_ABSENT;
    return digest(vhost->id,
                  (struct bytes[]){vhost->description, vhost->tags, vhost->default_queue_type}, 3);
}

static uint64_t limit_version(int64_t limit, int64_t negative) {
    if (limit == UNLIMITED && negative == 0)
        return VERSION_ABSENT;
    return digest((uint64_t)limit, NULL, 0);
}

static uint64_t permissions_version(const struct grant *grant) {
    if (grant == NULL || !grant->has_permissions)
        return VERSION_ABSENT;
    return digest(0, grant->sources, ACCESS_RIGHT_COUNT);
}

static uint64_t topic_version(const struct grant *grant, struct bytes exchange) {
    const struct topic_permission *topic = grant != NULL ? grant_find_topic(grant, exchange) : NULL;
    return topic != NULL ? digest(0, topic->sources, ACCESS_RIGHT_COUNT) : VERSION_ABSENT;
}

static uint64_t policy_version(const struct policy *policy) {
    if (policy == NULL)
        return VERSION_ABSENT;
    struct bytes texts[] = {policy->source, policy->definition,
                            bytes_of(apply_to_name(policy->apply_to))};
    return digest((uint64_t)policy->priority, texts, ARRAY_LEN(texts));
}

static uint64_t version_in_vhost(const struct vhost *vhost, const struct catalog_subject *c) {
    switch (c->op) {
    case CATALOG_SET_VHOST_LIMIT:
        return c->limit < VHOST_LIMIT_COUNT
                   ? limit_version(vhost->limits[c->limit], vhost->negative_limits[c->limit])
                   : VERSION_ABSENT;
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_CLEAR_PERMISSIONS:
        return permissions_version(vhost_find_grant(vhost, c->user));
    case CATALOG_SET_TOPIC_PERMISSIONS:
    case CATALOG_CLEAR_TOPIC_PERMISSIONS:
        return topic_version(vhost_find_grant(vhost, c->user), c->name);
    case CATALOG_PUT_POLICY:
    case CATALOG_DELETE_POLICY:
        return policy_version(vhost_find_policy(vhost, c->policy_kind, c->name));
    case CATALOG_PUT_VHOST_PARAMETER:
    case CATALOG_DELETE_VHOST_PARAMETER: {
        const struct vhost_parameter *parameter =
            vhost_find_parameter(vhost, c->component, c->name);
        return parameter != NULL ? digest(0, &parameter->settings, 1) : VERSION_ABSENT;
    }
    default:
        return vhost_version(vhost);
    }
}

uint64_t catalog_version(const struct catalog *catalog, const struct catalog_subject *c) {
    switch (c->op) {
    case CATALOG_PUT_USER:
    case CATALOG_DELETE_USER:
        return user_version(catalog_find_user(catalog, c->name));
    case CATALOG_SET_USER_LIMIT: {
        const struct user *user = catalog_find_user(catalog, c->user);
        return user != NULL && c->limit < USER_LIMIT_COUNT
                   ? limit_version(user->limits[c->limit], user->negative_limits[c->limit])
                   : VERSION_ABSENT;
    }
    case CATALOG_PUT_PARAMETER:
    case CATALOG_DELETE_PARAMETER: {
        const struct global_parameter *parameter = catalog_find_parameter(catalog, c->name);
        return parameter != NULL ? digest(0, &parameter->value, 1) : VERSION_ABSENT;
    }
    case CATALOG_PUT_VHOST:
    case CATALOG_DELETE_VHOST:
        return vhost_version(catalog_find_vhost(catalog, c->name));
    default: {
        const struct vhost *vhost = catalog_find_vhost(catalog, c->vhost);
        return vhost != NULL ? version_in_vhost(vhost, c) : VERSION_ABSENT;
    }
    }
}

/* What comes before the name, in a sentence about the thing. */
static const char *noun_for(const struct catalog_subject *c, struct bytes *name) {
    *name = c->user.len > 0 ? c->user : c->name.len > 0 ? c->name : c->vhost;
    switch (c->op) {
    case CATALOG_PUT_USER:
    case CATALOG_DELETE_USER:
        return "user";
    case CATALOG_SET_USER_LIMIT:
    case CATALOG_SET_VHOST_LIMIT:
        return "this limit of";
    case CATALOG_SET_PERMISSIONS:
    case CATALOG_CLEAR_PERMISSIONS:
    case CATALOG_SET_TOPIC_PERMISSIONS:
    case CATALOG_CLEAR_TOPIC_PERMISSIONS:
        return "this permission of user";
    case CATALOG_PUT_POLICY:
    case CATALOG_DELETE_POLICY:
        return "policy";
    case CATALOG_PUT_PARAMETER:
    case CATALOG_DELETE_PARAMETER:
    case CATALOG_PUT_VHOST_PARAMETER:
    case CATALOG_DELETE_VHOST_PARAMETER:
        return "parameter";
    default:
        return "virtual host";
    }
}

bool catalog_check_version(const struct catalog *catalog, const struct catalog_command *command,
                           struct catalog_result *result) {
    uint64_t expected = command->expected_version;
    if (expected == 0)
        return true;
    struct catalog_subject thing = command_subject(command);
    uint64_t version = catalog_version(catalog, &thing);
    if (expected == VERSION_ANY ? version != VERSION_ABSENT : version == expected)
        return true;
    struct bytes name;
    const char *noun = noun_for(&thing, &name);
    if (expected == VERSION_ANY)
        return error_set(&result->error, REPLY_NOT_FOUND, "%s '%.*s' does not exist", noun,
                         BYTES_ARG(name));
    const char *fault = version == VERSION_ABSENT ? "has been deleted since it was read"
                                                  : "has been changed since it was read";
    result->is_conflict = true;
    return error_set(&result->error, REPLY_PRECONDITION_FAILED, "%s '%.*s' %s", noun,
                     BYTES_ARG(name), expected == VERSION_ABSENT ? "already exists" : fault);
}
