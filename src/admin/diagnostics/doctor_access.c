/* The doctor's checks of logins, and of permissions and patterns that do not do what they say. */
#include "admin/diagnostics/findings.h"

#include "admin/admin.h"
#include "admin/api/views.h"
#include "auth/backend.h"
#include "base/pattern.h"
#include "os/os.h"

#include <inttypes.h>

enum { FAILURE_NEWS_MS = 10 * 60 * 1000 };

static const struct vhost *vhost_at(const struct admin_options *node, const json_t *vhosts,
                                    size_t index) {
    return catalog_find_vhost(node->catalog, json_bytes(json_array_get(vhosts, index)));
}

static void check_topics(struct findings *findings, const struct catalog *catalog,
                         const struct grant *grant) {
    catalog_for_each (struct topic_permission, topic, &grant->topics) {
        json_t *warning =
            topic_permission_warning(catalog, grant->vhost->name, grant->name, topic->name);
        if (warning == NULL)
            continue;
        json_t *row = finding_add(findings, FINDING_IDLE_TOPIC_PERMISSION, NULL, "%s",
                                  json_string_value(warning));
        json_set_bytes(row, "vhost", grant->vhost->name);
        json_set_bytes(row, "user", grant->name);
        json_decref(warning);
    }
}

void examine_topic_permissions(struct findings *findings, const struct admin_options *node,
                               const json_t *vhosts) {
    for (size_t i = 0; i < json_array_size(vhosts); i++) {
        const struct vhost *vhost = vhost_at(node, vhosts, i);
        if (vhost != NULL)
            catalog_for_each (struct grant, grant, &vhost->grants)
                check_topics(findings, node->catalog, grant);
    }
}

static void report_unusable(struct findings *findings, const struct admin_options *node,
                            const struct vhost *vhost, const char *owner, struct bytes name) {
    json_t *row = finding_add(findings, FINDING_UNUSABLE_PATTERN, NULL,
                              "Node %s cannot compile a regular expression of %s '%.*s' in vhost "
                              "'%.*s', so there it matches nothing.",
                              node->node_name, owner, BYTES_ARG(name), BYTES_ARG(vhost->name));
    json_set_bytes(row, "vhost", vhost->name);
    json_set_bytes(row, "node", bytes_of(node->node_name));
}

static bool are_usable(struct pattern *const *patterns) {
    for (int right = 0; right < ACCESS_RIGHT_COUNT; right++)
        if (patterns[right] != NULL && !pattern_is_usable(patterns[right]))
            return false;
    return true;
}

static bool is_usable_grant(const struct grant *grant) {
    catalog_for_each (struct topic_permission, topic, &grant->topics)
        if (!are_usable(topic->patterns))
            return false;
    return are_usable(grant->patterns);
}

void examine_patterns(struct findings *findings, const struct admin_options *node,
                      const json_t *vhosts, const json_t *only_user) {
    for (size_t i = 0; i < json_array_size(vhosts); i++) {
        const struct vhost *vhost = vhost_at(node, vhosts, i);
        if (vhost == NULL)
            continue;
        for (int kind = 0; kind < POLICY_KIND_COUNT; kind++)
            catalog_for_each (struct policy, policy, &vhost->policies[kind])
                if (!pattern_is_usable(policy->pattern))
                    report_unusable(findings, node, vhost, "policy", policy->name);
        catalog_for_each (struct grant, grant, &vhost->grants)
            if ((only_user == NULL || bytes_equal(grant->name, json_bytes(only_user))) &&
                !is_usable_grant(grant))
                report_unusable(findings, node, vhost, "user", grant->name);
    }
}

void examine_back_ends(struct findings *findings, const struct admin_options *node) {
    const struct auth_backend *backends[AUTH_BACKENDS_MAX];
    for (size_t i = 0, count = auth_backends(node->auth, backends); i < count; i++) {
        const struct backend_health *health = backends[i]->health;
        if (health == NULL || !health->is_failing)
            continue;
        uint64_t age_ms = os_loop(node->os)->now_ms - health->failed_at_ms;
        if (age_ms < FAILURE_NEWS_MS)
            json_set_bytes(
                finding_add(
                    findings, FINDING_BACK_END_FAILING, NULL,
                    "On node %s the login back end '%s' failed when it was last asked, %" PRIu64
                    " s ago: %s.",
                    node->node_name, backends[i]->name, age_ms / 1000, health->failure.text),
                "node", bytes_of(node->node_name));
    }
}
