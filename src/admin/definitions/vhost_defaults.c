#include "admin/definitions/vhost_defaults.h"

#include "admin/definitions/import.h"
#include "base/pattern.h"

static bool applies_to(const json_t *entry, struct bytes vhost) {
    struct pattern *pattern = pattern_load(json_bytes(json_object_get(entry, "vhost_pattern")));
    bool matches = pattern_matches(pattern, vhost);
    pattern_free(&pattern);
    return matches;
}

/* An import's users are not in the catalog yet. */
static bool user_exists(struct draft *d, const char *name) {
    const json_t *listed = d->is_import ? json_object_get(import_of(d)->document, "users") : NULL;
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (bytes_is(json_bytes(json_object_get(json_array_get(listed, i), "name")), name))
            return true;
    return catalog_find_user(d->node->catalog, bytes_of(name)) != NULL;
}

static void draft_entry(struct draft *d, drafter *draft, struct bytes vhost, const char *name,
                        json_t *entry) {
    json_t *body =
        json_pack("{so ss ss ss ss ss ss}", "vhost", json_from_bytes(vhost), "name", name, "user",
                  name, "pattern", ".*", "configure", ".*", "write", ".*", "read", ".*");
    json_object_update(body, entry);
    const json_t *outer = d->in.object;
    d->in.object = body;
    if (!d->in.failed && !draft(d)) {
        struct error cause = *d->in.err;
        error_set(d->in.err, cause.code, "the default '%s' of rabbitmq.conf: %s", name,
                  error_detail(&cause));
    }
    d->in.object = outer;
    json_decref(body);
}

bool draft_vhost_defaults(struct draft *d, struct bytes vhost) {
    const json_t *defaults = d->node->vhost_defaults;
    const char *name;
    json_t *entry;
    json_object_foreach(json_object_get(defaults, "limits"), name, entry) {
        if (applies_to(entry, vhost)) {
            draft_entry(d, draft_vhost_limits, vhost, name, entry);
            break;
        }
    }
    json_object_foreach(json_object_get(defaults, "policies"), name, entry) {
        if (applies_to(entry, vhost))
            draft_entry(d, draft_operator_policy, vhost, name, entry);
    }
    json_object_foreach(json_object_get(defaults, "users"), name, entry) {
        if (!applies_to(entry, vhost))
            continue;
        if (!user_exists(d, name))
            draft_entry(d, draft_user, vhost, name, entry);
        draft_entry(d, draft_permissions, vhost, name, entry);
    }
    return !d->in.failed;
}

static void discard(struct draft *d, const struct catalog_command *command) {
    (void)d, (void)command;
}

bool draft_check_vhost_defaults(struct draft *d, struct bytes vhost) {
    struct draft trial = {.in = d->in, .node = d->node, .emit = discard};
    d->in.failed = !draft_vhost_defaults(&trial, vhost);
    return !d->in.failed;
}
