#include "client/quota.h"

#include "base/buffer.h"
#include "base/cursor.h"
#include "cluster/peers/peers.h"

/* A message between nodes is a list of: u8 kind, short string name, u32 connections, u32 channels.
 */
struct quota_share {
    uint32_t node;
    uint32_t counts[QUOTA_UNITS];
};

static struct quota *quota_at(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct quota, named);
}

/* The first after NULL, and NULL after the last. */
static struct quota *next_quota(const struct quotas *quotas, const struct quota *previous) {
    struct name_node *node =
        previous == NULL ? name_map_first(&quotas->by_name[QUOTA_USER])
                         : name_map_next(&quotas->by_name[previous->kind], &previous->named);
    if (node == NULL && (previous == NULL || previous->kind == QUOTA_USER))
        node = name_map_first(&quotas->by_name[QUOTA_VHOST]);
    return quota_at(node);
}

struct quota *quota_find(const struct quotas *quotas, enum quota_kind kind, struct bytes name) {
    return quota_at(name_map_find(&quotas->by_name[kind], name));
}

struct quota *quota_of(struct quotas *quotas, enum quota_kind kind, struct bytes name) {
    struct quota *quota = quota_find(quotas, kind, name);
    if (quota == NULL) {
        quota = memory_alloc(sizeof *quota);
        *quota = (struct quota){.named.name = bytes_copy(name), .kind = kind};
        name_map_insert(&quotas->by_name[kind], &quota->named);
    }
    return quota;
}

static void quota_free(struct quotas *quotas, struct quota *quota) {
    name_map_remove(&quotas->by_name[quota->kind], &quota->named);
    list_remove(&quota->in_changed);
    bytes_free(&quota->named.name);
    free(quota->shares);
    free(quota);
}

static void free_if_unused(struct quotas *quotas, struct quota *quota) {
    if (quota->here[QUOTA_CONNECTIONS] == 0 && quota->share_count == 0 &&
        !list_is_linked(&quota->in_changed))
        quota_free(quotas, quota);
}

static void mark_changed(struct quotas *quotas, struct quota *quota) {
    if (!list_is_linked(&quota->in_changed))
        list_push_back(&quotas->changed, &quota->in_changed);
    task_schedule(quotas->loop, &quotas->announce);
}

void quota_add(struct quotas *quotas, struct quota *quota, enum quota_unit unit, int change) {
    quota->here[unit] += (uint32_t)change;
    mark_changed(quotas, quota);
}

bool quota_has_reached(const struct quota *quota, enum quota_unit unit, int64_t limit) {
    int64_t total = 0;
    if (quota != NULL) {
        total = quota->here[unit];
        for (size_t i = 0; i < quota->share_count; i++)
            total += quota->shares[i].counts[unit];
    }
    return limit >= 0 && total >= limit;
}

static void announce(struct task *task) {
    struct quotas *quotas = container_of(task, struct quotas, announce);
    struct buffer message = {0};
    for (struct list_node *node; (node = list_pop_front(&quotas->changed)) != NULL;) {
        struct quota *quota = container_of(node, struct quota, in_changed);
        write_u8(&message, quota->kind);
        write_short_string(&message, quota->named.name);
        write_u32(&message, quota->here[QUOTA_CONNECTIONS]);
        write_u32(&message, quota->here[QUOTA_CHANNELS]);
        free_if_unused(quotas, quota);
    }
    struct slice body = buffer_take(&message);
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(quotas->peers, nodes);
    for (size_t i = 0; i < count; i++)
        if (nodes[i].id != peers_self(quotas->peers))
            peers_send(quotas->peers, nodes[i].id, PEER_CLIENT_QUOTA, (struct bytes){0}, body);
    slice_release(&body);
}

/* A share of no connections is not kept. It may free the quota. */
static void set_share(struct quotas *quotas, struct quota *quota, struct quota_share share) {
    for (size_t i = 0; i < quota->share_count; i++)
        if (quota->shares[i].node == share.node)
            quota->shares[i] = quota->shares[--quota->share_count];
    if (share.counts[QUOTA_CONNECTIONS] > 0) {
        quota->shares = memory_realloc(quota->shares, (quota->share_count + 1) * sizeof share);
        quota->shares[quota->share_count++] = share;
    }
    free_if_unused(quotas, quota);
}

static void received(void *context, uint32_t from, struct bytes head, struct slice body) {
    (void)head;
    for (struct cursor c = cursor_over(body.bytes); cursor_has_more(&c);) {
        uint8_t kind = read_u8(&c);
        struct bytes name = read_short_string(&c);
        struct quota_share share = {.node = from};
        share.counts[QUOTA_CONNECTIONS] = read_u32(&c);
        share.counts[QUOTA_CHANNELS] = read_u32(&c);
        if (!c.failed && kind < QUOTA_KINDS)
            set_share(context, quota_of(context, kind, name), share);
    }
}

static void peer_up(void *context, uint32_t node) {
    (void)node;
    for (struct quota *quota = NULL; (quota = next_quota(context, quota)) != NULL;)
        mark_changed(context, quota);
}

static void peer_down(void *context, uint32_t node) {
    for (struct quota *quota = next_quota(context, NULL), *next; quota != NULL; quota = next) {
        next = next_quota(context, quota);
        set_share(context, quota, (struct quota_share){.node = node});
    }
}

void quotas_init(struct quotas *quotas, struct loop *loop, struct peers *peers) {
    static const struct peer_events events = {
        .received = received, .up = peer_up, .down = peer_down};
    *quotas = (struct quotas){
        .loop = loop, .peers = peers, .announce = {.run = announce, .phase = PHASE_MAIL}};
    for (size_t kind = 0; kind < QUOTA_KINDS; kind++)
        quotas->by_name[kind].key = &loop->hash_key;
    peers_serve(peers, PEER_CLIENT_QUOTA, &events, quotas);
}

void quotas_free(struct quotas *quotas) {
    peers_serve(quotas->peers, PEER_CLIENT_QUOTA, NULL, NULL);
    task_cancel(&quotas->announce);
    for (struct quota *quota; (quota = next_quota(quotas, NULL)) != NULL;)
        quota_free(quotas, quota);
    for (size_t kind = 0; kind < QUOTA_KINDS; kind++)
        name_map_free(&quotas->by_name[kind]);
}
