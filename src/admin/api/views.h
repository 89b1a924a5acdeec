/* views.h: the catalog's things as JSON, the same in listings and in exported definitions. Each
 * json_t returned is a new reference, and each append_ function adds rows to an array. */
#pragma once

#include "admin/admin.h"
#include "catalog/entities.h"

#include <jansson.h>

/* The names of limits, by enum user_limit and enum vhost_limit, ended by NULL. */
extern const char *const user_limit_names[];
extern const char *const vhost_limit_names[];

json_t *tags_json(struct bytes separated_by_commas);
json_t *user_limits_json(const struct user *user); /* those that are set */
json_t *vhost_limits_json(const struct vhost *vhost);
json_t *user_json(const struct user *user);

/* `default_type` is shown for a vhost that has none of its own; if it is NULL, none is. */
json_t *vhost_json(const struct vhost *vhost, const char *default_type);
json_t *policy_json(const struct vhost *vhost, const struct policy *policy);
json_t *global_parameter_json(const struct global_parameter *parameter);

/* A global parameter's value, or else `fallback`, whose reference it takes. */
json_t *global_value_json(const struct catalog *catalog, const char *name, json_t *fallback);
json_t *cluster_name_json(const struct admin_options *node);

/* Clients choose features by the version of RabbitMQ, so it is given beside Coney's own. */
#define RABBITMQ_VERSION "4.3.0"
json_t *product_json(void); /* product_name, product_version and rabbitmq_version */

void append_permissions(json_t *rows, const struct grant *grant); /* one row or none */
void append_topic_permissions(json_t *rows, const struct grant *grant);

/* A sentence if a topic permission on that exchange restricts nothing, and otherwise NULL. */
json_t *topic_permission_warning(const struct catalog *catalog, struct bytes vhost,
                                 struct bytes user, struct bytes exchange);

/* RabbitMQ keeps a vhost's limits and operator policies as parameters of these two components. */
#define COMPONENT_LIMITS "vhost-limits"
#define COMPONENT_OPERATOR_POLICY "operator_policy"
void append_parameters(json_t *rows, const struct vhost *vhost);

/* A binding that can outlive the catalog's. One of the default exchange has an empty source. */
struct binding_view {
    struct bytes vhost, source, destination, key, arguments;
    bool to_exchange;
};

struct buffer;
struct cursor;
struct binding_view binding_view_of(const struct binding *binding);
void write_binding_view(struct buffer *out, const struct binding_view *binding);
struct binding_view read_binding_view(struct cursor *in);
json_t *binding_json(const struct binding_view *binding);
