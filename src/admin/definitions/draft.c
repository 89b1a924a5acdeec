#include "admin/definitions/draft.h"

#include "admin/api/policy_trial.h"
#include "admin/api/views.h"
#include "admin/definitions/vhost_defaults.h"
#include "admin/http/text.h"
#include "admin/links/links.h"
#include "base/base64.h"
#include "base/loop.h"
#include "base/pattern.h"
#include "bridge/settings.h"
#include "catalog/password.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "queue/settings/arguments.h"

#include <inttypes.h>

enum { MAX_TAGS = 32, MAX_PARAMETER_BYTES = 1024 * 1024 };

static bool has(const struct draft *d, const char *key) {
    const json_t *value = json_object_get(d->in.object, key);
    return value != NULL && !json_is_null(value);
}

static bool emit(struct draft *d, const struct catalog_command *command) {
    if (!d->in.failed)
        d->emit(d, command);
    return !d->in.failed;
}

static struct bytes read_own_name(struct draft *d) {
    struct bytes name = json_read_name(&d->in, "name", NULL);
    if (name.len == 0)
        json_refuse(&d->in, "name", "a string that is not empty");
    return name;
}

static size_t put_tags(struct buffer *out, struct bytes separated_by_commas) {
    size_t count = 0;
    for (struct bytes rest = separated_by_commas; rest.len > 0;) {
        struct bytes tag = text_trim(text_take_until(&rest, ','));
        if (tag.len > 0 && out->len > 0)
            write_u8(out, ',');
        write_bytes(out, tag);
        count += tag.len > 0;
    }
    return count;
}

/* Tags come as an array or, from older brokers and tools, as one string with commas. */
static struct bytes read_tags(struct draft *d, struct buffer *out, struct bytes present) {
    if (!has(d, "tags"))
        return present;
    const json_t *tags = json_object_get(d->in.object, "tags");
    bool ok = json_is_string(tags) || json_is_array(tags);
    size_t count = put_tags(out, json_bytes(tags));
    for (size_t i = 0; i < json_array_size(tags); i++) {
        ok = ok && json_is_string(json_array_get(tags, i));
        count += put_tags(out, json_bytes(json_array_get(tags, i)));
    }
    if (!ok || count > MAX_TAGS)
        json_refuse(&d->in, "tags", "a list of at most 32 strings");
    return buffer_bytes(out);
}

struct limits {
    bool is_given[2], is_removed[2];
    int64_t values[2];
};
_Static_assert(USER_LIMIT_COUNT == 2 && VHOST_LIMIT_COUNT == 2, "struct limits holds either");

static void read_limit(struct draft *d, const char *const *names, struct bytes name,
                       struct json_reader value, const char *key, struct limits *out) {
    size_t i = 0;
    while (names[i] != NULL && !bytes_is(name, names[i]))
        i++;
    if (d->in.failed)
        return;
    if (names[i] == NULL) {
        d->in.failed = !error_set(d->in.err, REPLY_PLAIN, "no limit is named '%.*s': use %s or %s",
                                  BYTES_ARG(name), names[0], names[1]);
        return;
    }
    out->is_given[i] = true;
    out->values[i] = json_require_int(&value, key);
    d->in.failed = value.failed;
}

/* Limits come as an object, or as an array of {name, value} or of [name, value]. */
static struct limits read_limits(struct draft *d, const char *key, const char *const *names) {
    struct limits out = {0};
    json_unpair(d->in.object, key);
    json_t *limits = json_object_get(d->in.object, key), *value;
    if (has(d, key) && !json_is_object(limits) && !json_is_array(limits))
        json_refuse(&d->in, key, "an object");
    const char *name;
    json_object_foreach(limits, name, value) {
        read_limit(d, names, bytes_of(name), (struct json_reader){limits, d->in.err, false}, name,
                   &out);
    }
    for (size_t i = 0; i < json_array_size(limits); i++) {
        value = json_array_get(limits, i);
        read_limit(d, names, json_bytes(json_object_get(value, "name")),
                   (struct json_reader){value, d->in.err, false}, "value", &out);
    }
    return out;
}

static bool emit_limits(struct draft *d, struct catalog_command command, struct limits limits) {
    for (uint32_t i = 0; i < ARRAY_LEN(limits.values); i++) {
        command.set_limit.which = i;
        command.set_limit.keeps_negative = !limits.is_removed[i];
        command.set_limit.value = limits.is_removed[i] ? UNLIMITED : limits.values[i];
        if (limits.is_given[i])
            emit(d, &command);
    }
    return !d->in.failed;
}

static struct catalog_command user_limit_command(struct bytes user) {
    return (struct catalog_command){.op = CATALOG_SET_USER_LIMIT, .set_limit = {.user = user}};
}

static struct catalog_command vhost_limit_command(struct bytes vhost) {
    return (struct catalog_command){.op = CATALOG_SET_VHOST_LIMIT, .vhost = vhost};
}

bool draft_user_limits(struct draft *d) {
    struct bytes user = json_read_name(&d->in, "user", NULL);
    return emit_limits(d, user_limit_command(user), read_limits(d, "limits", user_limit_names));
}

bool draft_vhost_limits(struct draft *d) {
    struct bytes vhost = json_read_name(&d->in, "vhost", NULL);
    return emit_limits(d, vhost_limit_command(vhost), read_limits(d, "limits", vhost_limit_names));
}

static struct limits read_removals(struct draft *d, const char *const *names) {
    struct limits limits = read_limits(d, "limits", names);
    memcpy(limits.is_removed, limits.is_given, sizeof limits.is_removed);
    return limits;
}

bool draft_user_limit_removal(struct draft *d) {
    struct bytes user = json_read_name(&d->in, "user", NULL);
    return emit_limits(d, user_limit_command(user), read_removals(d, user_limit_names));
}

bool draft_vhost_limit_removal(struct draft *d) {
    struct bytes vhost = json_read_name(&d->in, "vhost", NULL);
    return emit_limits(d, vhost_limit_command(vhost), read_removals(d, vhost_limit_names));
}

struct bytes hash_new_password(const struct admin_options *node, struct bytes password,
                               uint8_t *out) {
    return password_hash(node->password_hashing, (uint32_t)os_random_u64(node->os), password, out);
}

static void check_password(struct draft *d, struct bytes password) {
    const struct password_rule *rule = &d->node->password_rule;
    if (d->in.failed)
        return;
    if (rule->kind == PASSWORD_LONG_ENOUGH && password.len < rule->min_length) {
        d->in.failed = !error_set(d->in.err, REPLY_PLAIN, "minimum required password length is %u",
                                  rule->min_length);
    } else if (rule->kind == PASSWORD_MATCHING) {
        struct pattern *pattern = pattern_load(bytes_of(rule->pattern));
        if (!pattern_matches(pattern, password))
            d->in.failed =
                !error_set(d->in.err, REPLY_PLAIN,
                           "provided password does not match the validator regular expression");
        pattern_free(&pattern);
    }
}

static void read_password(struct draft *d, struct command_put_user *user, struct buffer *hash) {
    if (has(d, "password") && json_bytes(json_object_get(d->in.object, "password_hash")).len > 0) {
        json_refuse(&d->in, "password_hash", "left out when 'password' is given");
    } else if (has(d, "password")) {
        check_password(d, json_require_text(&d->in, "password"));
        user->hashing = d->node->password_hashing;
        user->password_hash = hash_new_password(d->node, json_require_text(&d->in, "password"),
                                                buffer_reserve(hash, PASSWORD_HASH_MAX_BYTES));
    } else if (has(d, "password_hash")) {
        if (!base64_decode(hash, json_require_text(&d->in, "password_hash")))
            json_refuse(&d->in, "password_hash", "base64");
        user->password_hash = buffer_bytes(hash);
        user->hashing = password_hashing_of(user->password_hash, d->node->password_hashing);
        struct bytes algorithm = json_read_text(&d->in, "hashing_algorithm", "");
        if (algorithm.len > 0 && !password_hashing_parse(algorithm, &user->hashing))
            json_refuse(&d->in, "hashing_algorithm",
                        "rabbit_password_hashing_sha256, _sha512 or _md5");
    }
}

bool user_is_protected_from(const struct user *user, struct bytes author) {
    if (author.len == 0)
        return false;
    for (struct bytes rest = user->tags; rest.len > 0;)
        if (bytes_is(text_take_until(&rest, ','), "protected"))
            return true;
    return false;
}

bool draft_user(struct draft *d) {
    struct catalog_command command = {
        .op = CATALOG_PUT_USER,
        .put_user = {.name = read_own_name(d), .hashing = d->node->password_hashing}};
    struct command_put_user *user = &command.put_user;
    const struct user *present = catalog_find_user(d->node->catalog, user->name);
    if (present != NULL) {
        user->password_hash = present->password_hash;
        user->hashing = present->hashing;
        user->tags = present->tags;
    }
    struct buffer hash = {0}, tags = {0};
    read_password(d, user, &hash);
    user->tags = read_tags(d, &tags, user->tags);
    struct limits limits = read_limits(d, "limits", user_limit_names);
    emit(d, &command);
    buffer_free(&hash);
    buffer_free(&tags);
    return emit_limits(d, user_limit_command(user->name), limits);
}

static void read_default_queue_type(struct draft *d, const char *key, struct bytes *name) {
    if (!has(d, key))
        return;
    enum queue_type type;
    *name = json_require_text(&d->in, key);
    if (bytes_is(*name, "undefined")) /* how RabbitMQ 3 writes that there is none */
        *name = BYTES("");
    if (name->len > 0 && !queue_type_parse(*name, &type))
        json_refuse(&d->in, key, "classic, quorum or stream");
}

static void emit_flag(struct draft *d, enum catalog_op op, struct bytes vhost, const char *key) {
    if (has(d, key))
        emit(d, &(struct catalog_command){.op = op,
                                          .vhost = vhost,
                                          .vhost_flag.is_set = json_read_bool(&d->in, key, false)});
}

/* An import ignores the limit: the export may predate it. */
static void check_vhost_limit(struct draft *d, struct bytes name) {
    if (!d->in.failed && !d->is_import && d->node->catalog->vhosts.count >= d->node->max_vhosts)
        d->in.failed =
            !error_set(d->in.err, REPLY_PLAIN,
                       "cannot create vhost '%.*s': vhost limit of %" PRIu64 " is reached",
                       BYTES_ARG(name), d->node->max_vhosts);
}

static bool draft_flat_vhost(struct draft *d) {
    struct catalog_command command = {.op = CATALOG_PUT_VHOST,
                                      .put_vhost = {.name = read_own_name(d)}};
    struct command_put_vhost *vhost = &command.put_vhost;
    const struct vhost *present = catalog_find_vhost(d->node->catalog, vhost->name);
    if (present != NULL) {
        vhost->description = present->description;
        vhost->tags = present->tags;
        vhost->default_queue_type = present->default_queue_type;
    }
    if (has(d, "description"))
        vhost->description = json_require_text(&d->in, "description");
    read_default_queue_type(d, "defaultqueuetype", &vhost->default_queue_type);
    read_default_queue_type(d, "default_queue_type", &vhost->default_queue_type);
    struct buffer tags = {0};
    vhost->tags = read_tags(d, &tags, vhost->tags);
    struct limits limits = read_limits(d, "limits", vhost_limit_names);
    json_read_bool(&d->in, "tracing", false);
    json_read_bool(&d->in, "protected_from_deletion", false);
    if (present == NULL) {
        draft_check_vhost_defaults(d, vhost->name);
        check_vhost_limit(d, vhost->name);
    }

    emit(d, &command);
    buffer_free(&tags);
    if (present == NULL)
        draft_vhost_defaults(d, vhost->name);
    emit_flag(d, CATALOG_SET_TRACING, vhost->name, "tracing");
    emit_flag(d, CATALOG_SET_PROTECTED, vhost->name, "protected_from_deletion");
    if (present == NULL && d->author.len > 0 && !d->lists_permissions) /* as in RabbitMQ */
        emit(d, &(struct catalog_command){
                    .op = CATALOG_SET_PERMISSIONS,
                    .vhost = vhost->name,
                    .permissions = {.user = d->author,
                                    .patterns = {BYTES(".*"), BYTES(".*"), BYTES(".*")}}});
    return emit_limits(d, vhost_limit_command(vhost->name), limits);
}

/* Runs `draft` on the object merged with `inner`. The object's own members win. */
static bool draft_merged(struct draft *d, json_t *inner, drafter *draft) {
    const json_t *outer = d->in.object;
    json_t *merged = json_copy((json_t *)outer);
    json_object_update_missing(merged, inner);
    d->in.object = merged;
    bool ok = draft(d);
    d->in.object = outer;
    json_decref(merged);
    return ok;
}

bool draft_vhost(struct draft *d) {
    return draft_merged(d, json_object_get(d->in.object, "metadata"), draft_flat_vhost);
}

static struct catalog_command read_grant(struct draft *d, enum catalog_op op) {
    struct catalog_command command = {.op = op};
    command.vhost = json_read_name(&d->in, "vhost", NULL);
    command.permissions.user = json_read_name(&d->in, "user", NULL);
    command.permissions.patterns[ACCESS_WRITE] = json_require_text(&d->in, "write");
    command.permissions.patterns[ACCESS_READ] = json_require_text(&d->in, "read");
    return command;
}

bool draft_permissions(struct draft *d) {
    struct catalog_command command = read_grant(d, CATALOG_SET_PERMISSIONS);
    command.permissions.patterns[ACCESS_CONFIGURE] = json_require_text(&d->in, "configure");
    return emit(d, &command);
}

bool draft_topic_permissions(struct draft *d) {
    struct catalog_command command = read_grant(d, CATALOG_SET_TOPIC_PERMISSIONS);
    command.permissions.exchange = json_read_name(&d->in, "exchange", NULL);
    return emit(d, &command);
}

static bool draft_policy_of_kind(struct draft *d, enum policy_kind kind) {
    struct catalog_command command = {.op = CATALOG_PUT_POLICY, .policy = {.kind = kind}};
    struct command_policy *policy = &command.policy;
    command.vhost = json_read_name(&d->in, "vhost", NULL);
    policy->name = read_own_name(d);
    policy->pattern = json_require_text(&d->in, "pattern");
    policy->priority = json_read_int(&d->in, "priority", 0);
    if (!apply_to_parse(json_read_text(&d->in, "apply-to", "all"), &policy->apply_to))
        json_refuse(&d->in, "apply-to",
                    "all, exchanges, queues, classic_queues, quorum_queues or streams");
    if (!has(d, "definition"))
        json_refuse(&d->in, "definition", "an object");
    struct buffer definition = {0};
    json_unpair(d->in.object, "definition");
    json_read_settings(&d->in, "definition", &definition);
    policy->definition = buffer_bytes(&definition);
    d->in.failed =
        d->in.failed ||
        !(d->is_import ? policy_validate_imported : policy_validate)(policy, d->in.err) ||
        !policy_try_on_catalog(d->node->catalog, &command, d->in.err);
    const char *unmet = arguments_unmet_promise(policy->definition);
    if (emit(d, &command) && unmet != NULL)
        logger_write(&os_loop(d->node->os)->logger, LEVEL_WARNING,
                     "policy '%.*s' in vhost '%.*s': %s", BYTES_ARG(policy->name),
                     BYTES_ARG(command.vhost), unmet);
    buffer_free(&definition);
    return !d->in.failed;
}

bool draft_policy(struct draft *d) {
    return draft_policy_of_kind(d, POLICY_USER);
}

bool draft_operator_policy(struct draft *d) {
    return draft_policy_of_kind(d, POLICY_OPERATOR);
}

bool draft_parameter(struct draft *d) {
    struct bytes component = json_require_text(&d->in, "component");
    if (component_is_links(component))
        return draft_link_parameter(d);
    if (bytes_is(component, COMPONENT_OPERATOR_POLICY))
        return draft_merged(d, json_object_get(d->in.object, "value"), draft_operator_policy);
    if (!bytes_is(component, COMPONENT_LIMITS))
        json_refuse(&d->in, "component",
                    COMPONENT_SHOVEL ", " COMPONENT_UPSTREAM ", " COMPONENT_UPSTREAM_SET
                                     ", " COMPONENT_LIMITS " or " COMPONENT_OPERATOR_POLICY);
    if (!has(d, "value"))
        json_refuse(&d->in, "value", "an object");
    struct bytes vhost = json_read_name(&d->in, "vhost", NULL);
    struct limits limits = read_limits(d, "value", vhost_limit_names);
    for (size_t i = 0; i < VHOST_LIMIT_COUNT; i++) { /* the value replaces all limits */
        limits.is_removed[i] = !limits.is_given[i];
        limits.is_given[i] = true;
    }
    return emit_limits(d, vhost_limit_command(vhost), limits);
}

bool draft_global_parameter(struct draft *d) {
    struct catalog_command command = {.op = CATALOG_PUT_PARAMETER,
                                      .parameter = {.name = read_own_name(d)}};
    struct command_parameter *parameter = &command.parameter;
    const json_t *value = json_object_get(d->in.object, "value");
    struct buffer text = {0};
    json_append(&text, value);
    parameter->value = buffer_bytes(&text);
    if (value == NULL || text.len > MAX_PARAMETER_BYTES)
        json_refuse(&d->in, "value", "at most 1 MiB of JSON");
    if (bytes_is(parameter->name, "cluster_name"))
        json_require_text(&d->in, "value");
    emit(d, &command);
    buffer_free(&text);
    return !d->in.failed;
}

struct exchange_declaration read_exchange_declaration(struct json_reader *in, bool durable,
                                                      struct buffer *arguments) {
    struct exchange_declaration exchange = {.name = json_read_name(in, "name", NULL)};
    exchange.type = json_read_name(in, "type", "direct");
    exchange.durable = json_read_bool(in, "durable", durable);
    exchange.auto_delete = json_read_bool(in, "auto_delete", false);
    exchange.internal = json_read_bool(in, "internal", false);
    json_read_table(in, "arguments", arguments);
    exchange.arguments = buffer_bytes(arguments);
    return exchange;
}

struct queue_declaration read_queue_declaration(struct json_reader *in, bool durable,
                                                struct buffer *arguments) {
    struct queue_declaration queue = {.name = json_read_name(in, "name", NULL),
                                      .skip_counts = true};
    if (queue.name.len == 0)
        json_refuse(in, "name", "a string that is not empty");
    queue.durable = json_read_bool(in, "durable", durable);
    queue.auto_delete = json_read_bool(in, "auto_delete", false);
    json_read_settings(in, "arguments", arguments);
    /* Some exports and tools give the type beside the arguments. */
    struct bytes type = json_read_text(in, "type", "");
    if (type.len > 0 && table_find(buffer_bytes(arguments), "x-queue-type").type == FIELD_ABSENT)
        table_put_string(arguments, "x-queue-type", type);
    queue.arguments = buffer_bytes(arguments);
    return queue;
}
