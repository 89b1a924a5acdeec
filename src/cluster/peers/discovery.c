#include "cluster/peers/discovery.h"

#include "base/loop.h"
#include "base/memory.h"
#include "os/job.h"
#include "os/names.h"
#include "os/os.h"

#include <ctype.h>
#include <inttypes.h>

struct discovery {
    /* The job reads these, and nothing changes them. */
    struct os *os;
    struct contact self;
    char *dns_host;                           /* NULL under Kubernetes */
    struct contact pods[DISCOVERY_NODES_MAX]; /* that there could be, the founder first */
    size_t pod_count;

    struct job job;
    struct discovered pending; /* the job's */
    struct discovered latest;
    bool is_looking;
    struct timer timer;
    uint64_t (*found)(void *ctx); /* NULL once freed, while the job is still to end */
    void *ctx;
};

static void add_node(struct discovery *discovery, const struct contact *node) {
    struct discovered *out = &discovery->pending;
    bool is_new = strcmp(node->name, discovery->self.name) != 0;
    out->has_self |= !is_new;
    for (size_t i = 0; i < out->count; i++)
        is_new &= strcmp(node->name, out->nodes[i].name) != 0;
    if (is_new && out->count < ARRAY_LEN(out->nodes))
        out->nodes[out->count++] = *node;
}

/* Kubernetes */

/* A lookup that times out takes seconds, so the first one ends the round. */
static void look_for_pods(struct discovery *discovery) {
    discovery->pending.has_self = true;
    for (size_t i = 0; i < discovery->pod_count; i++) {
        const struct contact *pod = &discovery->pods[i];
        bool is_self = strcmp(pod->name, discovery->self.name) == 0;
        int count = is_self ? 0 : names_resolve(discovery->os, contact_host(pod), NULL, 0);
        if (count < 0) {
            error_set(&discovery->pending.gap, REPLY_PLAIN, "the name servers do not answer for %s",
                      contact_host(pod));
            return;
        }
        if (count > 0)
            add_node(discovery, pod);
    }
}

static bool add_pod(struct discovery *discovery, const char *text, struct error *err) {
    struct contact *pod = &discovery->pods[discovery->pod_count++];
    if (!contact_parse(text, pod, err))
        return false;
    if (strchr(text, ':') == NULL)
        pod->port = discovery->self.port;
    return true;
}

/* The pods of a StatefulSet differ only in the number that ends the first label of their host. */
static bool list_pods(struct discovery *discovery, const struct discovery_options *options,
                      struct error *err) {
    const char *name = discovery->self.name, *host = contact_host(&discovery->self);
    const char *domain = host + strcspn(host, "."), *number = domain;
    while (number > host && isdigit((unsigned char)number[-1]))
        number--;
    bool is_numbered = number < domain && number > host && number[-1] == '-';
    if (!is_numbered && options->seed_node == NULL)
        return error_set(
            err, REPLY_PLAIN,
            "Kubernetes discovery needs a StatefulSet, but the host of %s does not end "
            "in a pod's number: name the node after its pod, or set "
            "cluster_formation.k8s.seed_node",
            name);
    bool ok = options->seed_node == NULL || add_pod(discovery, options->seed_node, err);
    for (uint64_t i = 0; ok && is_numbered && i < CLUSTER_NODES_MAX; i++) {
        char *pod = memory_printf("%.*s%" PRIu64 "%s", (int)(number - name), name,
                                  options->first_ordinal + i, domain);
        ok = add_pod(discovery, pod, err);
        free(pod);
    }
    return ok;
}

/* DNS */

/* The node at `address` gets this node's name prefix, and a short host name if this node has
 * one. */
static bool add_address(struct discovery *discovery, const struct address *address) {
    char host[HOST_NAME_SIZE];
    if (!names_reverse(discovery->os, address, host))
        return false;
    const char *own_host = contact_host(&discovery->self);
    if (strchr(own_host, '.') == NULL)
        host[strcspn(host, ".")] = '\0';
    char *text = memory_printf("%.*s%s:%u", (int)(own_host - discovery->self.name),
                               discovery->self.name, host, discovery->self.port);
    struct contact node;
    struct error unused;
    bool is_valid = contact_parse(text, &node, &unused);
    free(text);
    if (is_valid)
        add_node(discovery, &node);
    return is_valid;
}

static void look_in_dns(struct discovery *discovery) {
    struct address addresses[2 * CLUSTER_NODES_MAX]; /* IPv4 and IPv6 */
    struct error *gap = &discovery->pending.gap;
    int count = names_resolve(discovery->os, discovery->dns_host, addresses, ARRAY_LEN(addresses));
    if (count <= 0)
        error_set(gap, REPLY_PLAIN, "%s does not resolve", discovery->dns_host);
    if (count > (int)ARRAY_LEN(addresses))
        error_set(gap, REPLY_PLAIN, "%s has over %zu addresses", discovery->dns_host,
                  ARRAY_LEN(addresses));
    for (int i = 0; i < count && i < (int)ARRAY_LEN(addresses); i++)
        if (!add_address(discovery, &addresses[i]))
            error_set(gap, REPLY_PLAIN, "%s, an address of %s, has no name in reverse",
                      addresses[i].host, discovery->dns_host);
}

/* Rounds */

static void look(struct job *job) {
    struct discovery *discovery = container_of(job, struct discovery, job);
    discovery->pending = (struct discovered){0};
    if (discovery->dns_host != NULL)
        look_in_dns(discovery);
    else
        look_for_pods(discovery);
}

static void start_round(struct timer *timer) {
    struct discovery *discovery = container_of(timer, struct discovery, timer);
    discovery->is_looking = true;
    job_submit(discovery->os, JOB_LOOKUP, &discovery->job);
}

static void destroy(struct discovery *discovery) {
    free(discovery->dns_host);
    free(discovery);
}

static void end_round(struct job *job) {
    struct discovery *discovery = container_of(job, struct discovery, job);
    discovery->is_looking = false;
    if (discovery->found == NULL) {
        destroy(discovery);
        return;
    }
    discovery->latest = discovery->pending;
    uint64_t pause_ms = discovery->found(discovery->ctx);
    if (pause_ms != 0)
        timer_start(os_loop(discovery->os), &discovery->timer, pause_ms);
}

struct discovery *discovery_new(struct os *os, const struct discovery_options *options,
                                const struct contact *self, uint64_t (*found)(void *ctx), void *ctx,
                                struct error *err) {
    struct discovery *discovery = memory_alloc(sizeof *discovery);
    *discovery = (struct discovery){.os = os,
                                    .self = *self,
                                    .job = {.run = look, .done = end_round},
                                    .timer.run = start_round,
                                    .found = found,
                                    .ctx = ctx};
    if (options->method == DISCOVERY_DNS) {
        discovery->dns_host = memory_strdup(options->dns_host);
    } else if (!list_pods(discovery, options, err)) {
        destroy(discovery);
        return NULL;
    }
    timer_start(os_loop(os), &discovery->timer, 0);
    return discovery;
}

void discovery_free(struct discovery **discovery) {
    struct discovery *d = *discovery;
    *discovery = NULL;
    if (d == NULL)
        return;
    timer_stop(os_loop(d->os), &d->timer);
    d->found = NULL;
    if (!d->is_looking)
        destroy(d);
}

const struct discovered *discovery_latest(const struct discovery *discovery) {
    return &discovery->latest;
}

const char *discovery_founder(const struct discovery *discovery) {
    return discovery->pod_count > 0 ? discovery->pods[0].name : NULL;
}
