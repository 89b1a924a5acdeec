#include "admin/api/views.h"

#include "admin/http/text.h"
#include "admin/json.h"
#include "admin/links/links.h"
#include "base/cursor.h"
#include "broker/cluster_name.h"
#include "cluster/peers/peers.h"

const char *const user_limit_names[] = {
    [USER_MAX_CONNECTIONS] = "max-connections", [USER_MAX_CHANNELS] = "max-channels", NULL};
const char *const vhost_limit_names[] = {
    [VHOST_MAX_CONNECTIONS] = "max-connections", [VHOST_MAX_QUEUES] = "max-queues", NULL};

json_t *tags_json(struct bytes separated_by_commas) {
    json_t *tags = json_array();
    for (struct bytes rest = separated_by_commas; rest.len > 0;)
        json_array_append_new(tags, json_from_bytes(text_take_until(&rest, ',')));
    return tags;
}

static json_t *limits_json(const char *const *names, const int64_t *limits,
                           const int64_t *negative) {
    json_t *object = json_object();
    for (size_t i = 0; names[i] != NULL; i++)
        if (limits[i] != UNLIMITED || negative[i] != 0)
            json_object_set_new(object, names[i],
                                json_integer(negative[i] != 0 ? negative[i] : limits[i]));
    return object;
}

json_t *user_limits_json(const struct user *user) {
    return limits_json(user_limit_names, user->limits, user->negative_limits);
}

json_t *vhost_limits_json(const struct vhost *vhost) {
    return limits_json(vhost_limit_names, vhost->limits, vhost->negative_limits);
}

json_t *user_json(const struct user *user) {
    return json_pack("{so so ss so so}", "name", json_from_bytes(user->name), "password_hash",
                     json_from_base64_of(user->password_hash), "hashing_algorithm",
                     password_hashing_name(user->hashing), "tags", tags_json(user->tags), "limits",
                     user_limits_json(user));
}

json_t *vhost_json(const struct vhost *vhost, const char *default_type) {
    json_t *metadata =
        json_pack("{so so ss*}", "description", json_from_bytes(vhost->description), "tags",
                  tags_json(vhost->tags), "default_queue_type", default_type);
    if (vhost->default_queue_type.len > 0)
        json_set_bytes(metadata, "default_queue_type", vhost->default_queue_type);
    if (vhost->protected_from_deletion)
        json_object_set_new(metadata, "protected_from_deletion", json_true());
    json_t *object = json_pack("{so}", "name", json_from_bytes(vhost->name));
    json_object_update(object, metadata);
    json_object_set_new(object, "metadata", metadata);
    return object;
}

static json_t *policy_value(const struct policy *policy) {
    return json_pack("{so ss so sI}", "pattern", json_from_bytes(policy->source), "apply-to",
                     apply_to_name(policy->apply_to), "definition",
                     json_from_table(policy->definition), "priority", (json_int_t)policy->priority);
}

json_t *policy_json(const struct vhost *vhost, const struct policy *policy) {
    json_t *object = json_pack("{so so}", "vhost", json_from_bytes(vhost->name), "name",
                               json_from_bytes(policy->name));
    json_object_update_new(object, policy_value(policy));
    return object;
}

static json_t *parameter_value(const struct global_parameter *parameter) {
    return json_loadb((const char *)parameter->value.data, parameter->value.len,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

json_t *global_value_json(const struct catalog *catalog, const char *name, json_t *fallback) {
    const struct global_parameter *parameter = catalog_find_parameter(catalog, bytes_of(name));
    json_t *value = parameter != NULL ? parameter_value(parameter) : NULL;
    if (value == NULL || json_typeof(value) != json_typeof(fallback)) {
        json_decref(value);
        return fallback;
    }
    json_decref(fallback);
    return value;
}

json_t *cluster_name_json(const struct admin_options *node) {
    struct bytes name = broker_cluster_name(node->broker);
    json_t *json = json_from_bytes(name);
    bytes_free(&name);
    return json;
}

json_t *product_json(void) {
    return json_pack("{ss ss ss}", "product_name", "Coney", "product_version", CONEY_VERSION,
                     "rabbitmq_version", RABBITMQ_VERSION);
}

json_t *global_parameter_json(const struct global_parameter *parameter) {
    return json_pack("{so so?}", "name", json_from_bytes(parameter->name), "value",
                     parameter_value(parameter));
}

static json_t *append_grant(json_t *rows, const struct grant *grant, const struct bytes *patterns) {
    json_t *row = json_pack("{so so so so}", "user", json_from_bytes(grant->name), "vhost",
                            json_from_bytes(grant->vhost->name), "write",
                            json_from_bytes(patterns[ACCESS_WRITE]), "read",
                            json_from_bytes(patterns[ACCESS_READ]));
    json_array_append_new(rows, row);
    return row;
}

void append_permissions(json_t *rows, const struct grant *grant) {
    if (grant->has_permissions)
        json_set_bytes(append_grant(rows, grant, grant->sources), "configure",
                       grant->sources[ACCESS_CONFIGURE]);
}

void append_topic_permissions(json_t *rows, const struct grant *grant) {
    catalog_for_each (struct topic_permission, topic, &grant->topics)
        json_set_bytes(append_grant(rows, grant, topic->sources), "exchange", topic->name);
}

json_t *topic_permission_warning(const struct catalog *catalog, struct bytes vhost_name,
                                 struct bytes user, struct bytes exchange_name) {
    const struct vhost *vhost = catalog_find_vhost(catalog, vhost_name);
    const struct exchange *exchange =
        vhost != NULL ? vhost_find_exchange(vhost, exchange_name) : NULL;
    if (exchange != NULL && exchange->routes_as == EXCHANGE_TOPIC)
        return NULL;
    struct buffer text = {0};
    buffer_printf(&text,
                  "The topic permission of user '%.*s' in vhost '%.*s' restricts nothing: exchange "
                  "'%.*s' %s.",
                  BYTES_ARG(user), BYTES_ARG(vhost_name), BYTES_ARG(exchange_name),
                  exchange == NULL ? "does not exist" : "is not a topic exchange");
    json_t *warning = json_from_bytes(buffer_bytes(&text));
    buffer_free(&text);
    return warning;
}

static void append_parameter(json_t *rows, const struct vhost *vhost, struct bytes component,
                             struct bytes name, json_t *value) {
    json_array_append_new(rows, json_pack("{so so so so}", "vhost", json_from_bytes(vhost->name),
                                          "component", json_from_bytes(component), "name",
                                          json_from_bytes(name), "value", value));
}

void append_parameters(json_t *rows, const struct vhost *vhost) {
    json_t *limits = vhost_limits_json(vhost);
    if (json_object_size(limits) > 0)
        append_parameter(rows, vhost, BYTES(COMPONENT_LIMITS), bytes_of("limits"),
                         json_incref(limits));
    json_decref(limits);
    catalog_for_each (struct policy, policy, &vhost->policies[POLICY_OPERATOR])
        append_parameter(rows, vhost, BYTES(COMPONENT_OPERATOR_POLICY), policy->name,
                         policy_value(policy));
    catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters)
        if (!parameter_is_hidden(parameter))
            append_parameter(rows, vhost, parameter->component, parameter->own_name,
                             link_parameter_value(parameter));
}

struct binding_view binding_view_of(const struct binding *binding) {
    return (struct binding_view){.vhost = binding->source->vhost->name,
                                 .source = binding->source->name,
                                 .destination = binding->queue != NULL ? binding->queue->name
                                                                       : binding->exchange->name,
                                 .key = binding->key,
                                 .arguments = binding->arguments,
                                 .to_exchange = binding->queue == NULL};
}

void write_binding_view(struct buffer *out, const struct binding_view *binding) {
    write_short_string(out, binding->vhost);
    write_short_string(out, binding->source);
    write_short_string(out, binding->destination);
    write_short_string(out, binding->key);
    write_long_string(out, binding->arguments);
    write_u8(out, binding->to_exchange);
}

struct binding_view read_binding_view(struct cursor *in) {
    struct binding_view binding;
    binding.vhost = read_short_string(in);
    binding.source = read_short_string(in);
    binding.destination = read_short_string(in);
    binding.key = read_short_string(in);
    binding.arguments = read_long_string(in);
    binding.to_exchange = read_u8(in);
    return binding;
}

json_t *binding_json(const struct binding_view *binding) {
    return json_pack(
        "{so so so ss so so}", "source", json_from_bytes(binding->source), "vhost",
        json_from_bytes(binding->vhost), "destination", json_from_bytes(binding->destination),
        "destination_type", binding->to_exchange ? "exchange" : "queue", "routing_key",
        json_from_bytes(binding->key), "arguments", json_from_table(binding->arguments));
}
