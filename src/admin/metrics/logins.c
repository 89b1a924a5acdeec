/* How the services behind the login back ends answer. */
#include "admin/metrics/source.h"

#include "auth/backend.h"

static void write_count(struct buffer *out, const char *name, const char *backend,
                        const char *outcome, uint64_t count) {
    struct buffer labels = {0};
    metric_write_label(&labels, "backend", bytes_of(backend));
    if (outcome != NULL)
        metric_write_label(&labels, "outcome", bytes_of(outcome));
    metric_write_value(out, name, buffer_bytes(&labels), count, 1);
    buffer_free(&labels);
}

void metrics_write_logins(struct buffer *out, const struct admin_options *node) {
    static const char answers[] = "coney_auth_backend_answers_total";
    static const char hits[] = "coney_auth_backend_cache_hits_total";
    const struct auth_backend *all[AUTH_BACKENDS_MAX];
    size_t count = 0;
    for (size_t i = 0, in_use = auth_backends(node->auth, all); i < in_use; i++)
        if (all[i]->health != NULL)
            all[count++] = all[i];
    if (count == 0)
        return;
    metric_write_header(out, answers, "counter", "Logins and checks that a back end has decided");
    for (size_t i = 0; i < count; i++) {
        write_count(out, answers, all[i]->name, "allowed", all[i]->health->allowed);
        write_count(out, answers, all[i]->name, "denied", all[i]->health->denied);
        write_count(out, answers, all[i]->name, "failed", all[i]->health->failed);
    }
    metric_write_header(out, hits, "counter", "Logins and checks that shared another's answer");
    for (size_t i = 0; i < count; i++)
        write_count(out, hits, all[i]->name, NULL, all[i]->health->cache_hits);
}
