/* From a policy's federation keys to the upstreams that they name. */
#include "base/pattern.h"
#include "bridge/link.h"
#include "bridge/settings.h"
#include "bridge/state.h"

bool policy_federates(const struct policy *policy) {
    if (policy == NULL)
        return false;
    struct field field;
    for (struct bytes rest = policy->definition; table_next(&rest, &field);)
        if (bytes_starts_with(field.name, BYTES("federation-upstream")))
            return true;
    return false;
}

/* A member of a set overrides its upstream's settings, since a lookup finds the first of a name. */
static void define(struct bridges *bridges, struct link_plan plan,
                   const struct vhost_parameter *upstream, struct bytes member) {
    if (upstream == NULL)
        return;
    struct buffer settings = {0};
    write_bytes(&settings, member);
    write_bytes(&settings, upstream->settings);
    plan.parameter = upstream;
    plan.settings = buffer_bytes(&settings);
    bridges_define(bridges, &plan);
    buffer_free(&settings);
}

static const struct vhost_parameter *find_upstream(const struct vhost *vhost, struct bytes name) {
    return vhost_find_parameter(vhost, BYTES(COMPONENT_UPSTREAM), name);
}

static void define_matching(struct bridges *bridges, struct link_plan plan, struct bytes source) {
    struct pattern *pattern = source.len > 0 ? pattern_load(source) : NULL;
    catalog_for_each (struct vhost_parameter, upstream, &plan.vhost->parameters)
        if (bytes_is(upstream->component, COMPONENT_UPSTREAM) &&
            (pattern == NULL || pattern_matches(pattern, upstream->own_name)))
            define(bridges, plan, upstream, (struct bytes){0});
    if (pattern != NULL)
        pattern_free(&pattern);
}

static void define_set(struct bridges *bridges, struct link_plan plan, struct bytes name) {
    const struct vhost_parameter *set =
        vhost_find_parameter(plan.vhost, BYTES(COMPONENT_UPSTREAM_SET), name);
    struct bytes members = set != NULL ? setting(set->settings, UPSTREAM_SET_KEY).data : BYTES("");
    for (struct field_value member; array_next(&members, &member);)
        define(bridges, plan, find_upstream(plan.vhost, setting(member.data, "upstream").data),
               member.data);
}

void upstreams_define_links(struct bridges *bridges, const struct policy *policy,
                            struct link_plan plan) {
    struct bytes keys = policy->definition, name;
    if (field_get_string(table_find(keys, "federation-upstream"), &name))
        define(bridges, plan, find_upstream(plan.vhost, name), (struct bytes){0});
    else if (!field_get_string(table_find(keys, "federation-upstream-set"), &name))
        define_matching(bridges, plan, table_find(keys, "federation-upstream-pattern").data);
    else if (bytes_is(name, "all"))
        define_matching(bridges, plan, BYTES(""));
    else
        define_set(bridges, plan, name);
}
