#include "cluster/peers/peers_private.h"

#include <stdarg.h>

#include "base/numbers.h"
#include "cluster/peers/discovery.h"
#include "os/os.h"

enum { COMPLAINT_INTERVAL_MS = 60000 };

static void announce(struct task *task) {
    struct peers *peers = container_of(task, struct peers, announce);
    for (size_t i = 0; i < PEER_SERVICE_COUNT; i++) {
        if (peers->services[i].events.members_changed != NULL)
            peers->services[i].events.members_changed(peers->services[i].ctx);
    }
}

static bool add_seed(struct peers *peers, const char *text, struct error *err) {
    struct contact seed;
    if (!contact_parse(text, &seed, err))
        return false;
    for (size_t i = 0; i < peers->seed_count; i++) {
        if (strcmp(peers->seeds[i].name, seed.name) == 0)
            return error_set(err, REPLY_PLAIN, "node '%s' is listed twice", seed.name);
    }
    if (peers->seed_count == CLUSTER_NODES_MAX)
        return error_set(err, REPLY_PLAIN, "a cluster has at most %d nodes", CLUSTER_NODES_MAX);
    if (strcmp(seed.name, peers->self.name) == 0)
        peers->self.port = seed.port;
    else if (peers->secrets.count == 0)
        return error_set(err, REPLY_PLAIN, PEERS_NO_SECRET);
    peers->seeds[peers->seed_count++] = seed;
    return true;
}

/* Where each host has its own node, a deployment gives them all one port, and lists none. */
static void share_port(struct peers *peers, const struct peers_options *options) {
    for (size_t i = 0; i < options->seed_count; i++)
        if (strchr(options->seeds[i], ':') != NULL)
            return;
    for (size_t i = 0; i < peers->seed_count; i++)
        peers->seeds[i].port = peers->self.port;
}

static bool configure(struct peers *peers, const struct peers_options *options, struct error *err) {
    if (!contact_parse(options->name, &peers->self, err))
        return false;
    bool has_list = options->discovery.method == DISCOVERY_LIST;
    for (size_t i = 0; has_list && i < options->seed_count; i++) {
        if (!add_seed(peers, options->seeds[i], err))
            return false;
    }
    if (options->listen_port != 0)
        peers->self.port = options->listen_port;
    share_port(peers, options);
    peers->target_size = max_u64(options->target_size, peers->seed_count);
    return has_list || founding_start(peers, &options->discovery, err);
}

static bool take_identity(struct peers *peers, struct error *err) {
    struct identity *identity = &peers->identity;
    if (!identity_load(peers->os, peers->data_dir, identity, err))
        return false;
    if (roster_has_forgotten(&identity->roster, identity->id))
        return error_set(err, REPLY_PLAIN,
                         "this node has been removed from its cluster: empty %s to use it again",
                         peers->data_dir);
    if (identity->roster.node_count > 1 && peers->secrets.count == 0)
        return error_set(err, REPLY_PLAIN,
                         "this node is a member of a cluster, and needs cluster.secret_file");
    while (identity->id == 0)
        identity->id = (uint32_t)os_random_u64(peers->os);
    /* The clock keeps it growing even if the file was lost. */
    identity->incarnation = max_u64(identity->incarnation + 1, peers->loop->wall_ms);
    peers->self.id = identity->id;
    formation_start(peers);
    presence_admit(peers);
    return identity_save(peers->os, peers->data_dir, identity, err);
}

static void free_secrets(struct line_secrets *secrets) {
    while (secrets->count > 0)
        bytes_free(&secrets->items[--secrets->count]);
}

void peers_set_secrets(struct peers *peers, struct bytes secret, struct bytes next_secret) {
    struct line_secrets *secrets = &peers->secrets;
    peers->secrets_changed = secrets->count > 0;
    free_secrets(secrets);
    if (secret.len > 0)
        secrets->items[secrets->count++] = bytes_copy(secret);
    if (next_secret.len > 0)
        secrets->items[secrets->count++] = bytes_copy(next_secret);
    if (peers->tls != NULL)
        tls_context_set_secrets(peers->tls, secrets->items, secrets->count);
}

struct peers *peers_new(struct os *os, const struct peers_options *options, struct error *err) {
    struct peers *peers = memory_zalloc(sizeof *peers);
    peers->os = os;
    peers->loop = os_loop(os);
    peers->data_dir = memory_strdup(options->data_dir);
    peers->tls = options->tls;
    peers_set_secrets(peers, options->secret, options->next_secret);
    peers->tick_time_ms =
        1000 * (options->tick_time_s != 0 ? options->tick_time_s : PEERS_DEFAULT_TICK_TIME_S);
    peers->takes_bypasses = options->takes_bypasses;
    peers->announce.run = announce;
    if (!configure(peers, options, err) || !take_identity(peers, err) ||
        (peers->secrets.count > 0 && !peerings_start(peers, options->listen_host, err)))
        peers_free(&peers);
    return peers;
}

void peers_free(struct peers **peers) {
    struct peers *p = *peers;
    if (p == NULL)
        return;
    peerings_stop(p);
    discovery_free(&p->discovery);
    calls_free(p);
    task_cancel(&p->announce);
    presence_free(p);
    id_map_free(&p->up);
    free_secrets(&p->secrets);
    free(p->data_dir);
    free(p);
    *peers = NULL;
}

void peers_save(struct peers *peers) {
    struct error err;
    if (!identity_save(peers->os, peers->data_dir, &peers->identity, &err)) {
        logger_write(&peers->loop->logger, LEVEL_ERROR, "%s", err.text);
        os_halt(peers->os);
    }
    presence_admit(peers);
    task_schedule(peers->loop, &peers->announce);
}

void peers_complain(struct peers *peers, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    uint64_t digest = hash_bytes(&peers->loop->hash_key, buffer_bytes(&text));
    struct complaint *slot = peers->complaints;
    for (size_t i = 0; i < ARRAY_LEN(peers->complaints) && slot->digest != digest; i++) {
        if (peers->complaints[i].digest == digest || peers->complaints[i].at_ms < slot->at_ms)
            slot = &peers->complaints[i];
    }
    if (slot->digest != digest || peers->loop->now_ms - slot->at_ms >= COMPLAINT_INTERVAL_MS) {
        *slot = (struct complaint){digest, peers->loop->now_ms};
        logger_write(&peers->loop->logger, LEVEL_WARNING, "%s", (const char *)text.data);
    }
    buffer_free(&text);
}

uint32_t peers_self(const struct peers *peers) {
    return peers->self.id;
}

uint64_t peers_incarnation(const struct peers *peers) {
    return peers->identity.incarnation;
}

bool peers_is_up(const struct peers *peers, uint32_t node) {
    return node == peers->self.id || id_map_get(&peers->up, node) != NULL;
}

bool peers_info(const struct peers *peers, uint32_t node, struct peer_info *out) {
    const struct peering *peering = id_map_get(&peers->up, node);
    const struct contact *contact = node == peers->self.id ? &peers->self
                                    : peering != NULL      ? &peering->node
                                                      : roster_find(&peers->identity.roster, node);
    if (contact == NULL)
        return false;
    const struct presence *presence = id_map_get(&peers->presences, node);
    uint64_t last_seen = presence != NULL ? presence->incarnation : 0;
    *out = (struct peer_info){.id = node,
                              .incarnation =
                                  node == peers->self.id ? peers->identity.incarnation : last_seen,
                              .via = peering != NULL ? peering->via : 0,
                              .name = contact->name,
                              .port = contact->port,
                              .is_up = peers_is_up(peers, node)};
    return true;
}

const char *peers_name(const struct peers *peers, uint32_t node) {
    struct peer_info info;
    return peers_info(peers, node, &info) ? info.name : "unknown";
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct peer_info *)a)->name, ((const struct peer_info *)b)->name);
}

size_t peers_list(const struct peers *peers, struct peer_info out[CLUSTER_NODES_MAX]) {
    const struct roster *roster = &peers->identity.roster;
    size_t count = peers_info(peers, peers->self.id, &out[0]);
    for (size_t i = 0; i < roster->node_count && count < CLUSTER_NODES_MAX; i++) {
        if (roster->nodes[i].id != peers->self.id)
            count += peers_info(peers, roster->nodes[i].id, &out[count]);
    }
    qsort(out, count, sizeof *out, compare_names);
    return count;
}

bool peers_have_majority(const struct peers *peers) {
    struct peer_info members[CLUSTER_NODES_MAX];
    size_t count = peers_list(peers, members);
    size_t up = 0;
    for (size_t i = 0; i < count; i++)
        up += members[i].is_up;
    return 2 * up > count;
}

uint32_t peers_find(const struct peers *peers, struct bytes name) {
    const struct roster *roster = &peers->identity.roster;
    if (bytes_is(name, peers->self.name))
        return peers->self.id;
    const struct contact *member = roster_find_name(roster, name);
    return member != NULL ? member->id : 0;
}

const char *peers_seed_name(const struct peers *peers, size_t index) {
    if (peers->discovery != NULL) {
        const struct discovered *found = discovery_latest(peers->discovery);
        return index < found->count ? found->nodes[index].name : NULL;
    }
    return index < peers->seed_count ? peers->seeds[index].name : NULL;
}

uint64_t peers_tick_time_s(const struct peers *peers) {
    return peers->tick_time_ms / 1000;
}

size_t peers_seed_count(const struct peers *peers) {
    return peers->target_size;
}

void peers_serve(struct peers *peers, enum peer_service service, const struct peer_events *events,
                 void *ctx) {
    peers->services[service].events = events != NULL ? *events : (struct peer_events){0};
    peers->services[service].ctx = ctx;
}

void peers_raise_up(struct peers *peers, struct peering *peering) {
    uint32_t node = peering->node.id;
    if (peering->via == 0)
        bypass_end(peers, presence_of(peers, node), "it can be reached directly again");
    presence_meet(peers, peering);
    id_map_put(&peers->up, node, peering);
    for (size_t i = 0; i < PEER_SERVICE_COUNT; i++) {
        if (peers->services[i].events.up != NULL)
            peers->services[i].events.up(peers->services[i].ctx, node);
    }
}

void peers_raise_down(struct peers *peers, uint32_t node) {
    id_map_remove(&peers->up, node);
    presence_part(peers, node);
    calls_fail(peers, node);
    for (size_t i = 0; i < PEER_SERVICE_COUNT; i++) {
        if (peers->services[i].events.down != NULL)
            peers->services[i].events.down(peers->services[i].ctx, node);
    }
    bypasses_review(peers);
}

bool peers_uses_bulk(enum peer_service service) {
    return service == PEER_RAFT_BULK || service == PEER_QUEUE_MAIL || service == PEER_ADMIN ||
           service == PEER_HISTORY || service == PEER_RELOCATION || service == PEER_TAPS ||
           service == PEER_AUDIT;
}

bool peers_send(struct peers *peers, uint32_t to, enum peer_service service, struct bytes head,
                struct slice body) {
    const struct peering *peering = id_map_get(&peers->up, to);
    if (peering != NULL)
        peering_send(peering, peers_uses_bulk(service),
                     (struct line_frame){FRAME_MESSAGE, (uint8_t)service, head, body});
    return peering != NULL;
}

size_t peers_backlog(const struct peers *peers, uint32_t to, enum peer_service service) {
    const struct peering *peering = id_map_get(&peers->up, to);
    if (peering == NULL)
        return 0;
    if (peering->via != 0)
        return peers_backlog(peers, peering->via, service);
    return socket_backlog(line_socket(peers_uses_bulk(service) ? peering->bulk : peering->control));
}
