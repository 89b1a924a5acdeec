#include "client/quota.h"

#include "base/buffer.h"
#include "base/cursor.h"
#include "cluster/peers/peers.h"

/* A message between nodes is a list of: u8 kind, short string name, u32 connections, u32 channels.
 */
struct tally_share {
    uint32_t node;
    uint32_t counts[TALLY_UNITS];
};

static struct tally *tally_at(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct tally, named);
}

/* The first after NULL, and NULL after the last. */
static struct tally *next_tally(const struct tallies *tallies, const struct tally *previous) {
    struct name_node *node =
        previous == NULL ? name_map_first(&tallies->by_name[TALLY_USER])
                         : name_map_next(&tallies->by_name[previous->kind], &previous->named);
    if (node == NULL && (previous == NULL || previous->kind == TALLY_USER))
        node = name_map_first(&tallies->by_name[TALLY_VHOST]);
    return tally_at(node);
}

struct tally *tally_find(const struct tallies *tallies, enum tally_kind kind, struct bytes name) {
    return tally_at(name_map_find(&tallies->by_name[kind], name));
}

struct tally *tally_of(struct tallies *tallies, enum tally_kind kind, struct bytes name) {
    struct tally *tally = tally_find(tallies, kind, name);
    if (tally == NULL) {
        tally = memory_alloc(sizeof *tally);
        *tally = (struct tally){.named.name = bytes_copy(name), .kind = kind};
        name_map_insert(&tallies->by_name[kind], &tally->named);
    }
    return tally;
}

static void tally_free(struct tallies *tallies, struct tally *tally) {
    name_map_remove(&tallies->by_name[tally->kind], &tally->named);
    list_remove(&tally->in_changed);
    bytes_free(&tally->named.name);
    free(tally->shares);
    free(tally);
}

static void free_if_unused(struct tallies *tallies, struct tally *tally) {
    if (tally->here[TALLY_CONNECTIONS] == 0 && tally->share_count == 0 &&
        !list_is_linked(&tally->in_changed))
        tally_free(tallies, tally);
}

static void mark_changed(struct tallies *tallies, struct tally *tally) {
    if (!list_is_linked(&tally->in_changed))
        list_push_back(&tallies->changed, &tally->in_changed);
    task_schedule(tallies->loop, &tallies->announce);
}

void tally_add(struct tallies *tallies, struct tally *tally, enum tally_unit unit, int change) {
    tally->here[unit] += (uint32_t)change;
    mark_changed(tallies, tally);
}

bool tally_has_reached(const struct tally *tally, enum tally_unit unit, int64_t limit) {
    int64_t total = 0;
    if (tally != NULL) {
        total = tally->here[unit];
        for (size_t i = 0; i < tally->share_count; i++)
            total += tally->shares[i].counts[unit];
    }
    return limit >= 0 && total >= limit;
}

static void announce(struct task *task) {
    struct tallies *tallies = container_of(task, struct tallies, announce);
    struct buffer message = {0};
    for (struct list_node *node; (node = list_pop_front(&tallies->changed)) != NULL;) {
        struct tally *tally = container_of(node, struct tally, in_changed);
        write_u8(&message, tally->kind);
        write_short_string(&message, tally->named.name);
        write_u32(&message, tally->here[TALLY_CONNECTIONS]);
        write_u32(&message, tally->here[TALLY_CHANNELS]);
        free_if_unused(tallies, tally);
    }
    struct slice body = buffer_take(&message);
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(tallies->peers, nodes);
    for (size_t i = 0; i < count; i++)
        if (nodes[i].id != peers_self(tallies->peers))
            peers_send(tallies->peers, nodes[i].id, PEER_CLIENT_TALLY, (struct bytes){0}, body);
    slice_release(&body);
}

/* A share of no connections is not kept. It may free the tally. */
static void set_share(struct tallies *tallies, struct tally *tally, struct tally_share share) {
    for (size_t i = 0; i < tally->share_count; i++)
        if (tally->shares[i].node == share.node)
            tally->shares[i] = tally->shares[--tally->share_count];
    if (share.counts[TALLY_CONNECTIONS] > 0) {
        tally->shares = memory_realloc(tally->shares, (tally->share_count + 1) * sizeof share);
        tally->shares[tally->share_count++] = share;
    }
    free_if_unused(tallies, tally);
}

static void received(void *context, uint32_t from, struct bytes head, struct slice body) {
    (void)head;
    for (struct cursor c = cursor_over(body.bytes); cursor_has_more(&c);) {
        uint8_t kind = read_u8(&c);
        struct bytes name = read_short_string(&c);
        struct tally_share share = {.node = from};
        share.counts[TALLY_CONNECTIONS] = read_u32(&c);
        share.counts[TALLY_CHANNELS] = read_u32(&c);
        if (!c.failed && kind < TALLY_KINDS)
            set_share(context, tally_of(context, kind, name), share);
    }
}

static void peer_up(void *context, uint32_t node) {
    (void)node;
    for (struct tally *tally = NULL; (tally = next_tally(context, tally)) != NULL;)
        mark_changed(context, tally);
}

static void peer_down(void *context, uint32_t node) {
    for (struct tally *tally = next_tally(context, NULL), *next; tally != NULL; tally = next) {
        next = next_tally(context, tally);
        set_share(context, tally, (struct tally_share){.node = node});
    }
}

void tallies_init(struct tallies *tallies, struct loop *loop, struct peers *peers) {
    static const struct peer_events events = {
        .received = received, .up = peer_up, .down = peer_down};
    *tallies = (struct tallies){
        .loop = loop, .peers = peers, .announce = {.run = announce, .phase = PHASE_MAIL}};
    for (size_t kind = 0; kind < TALLY_KINDS; kind++)
        tallies->by_name[kind].key = &loop->hash_key;
    peers_serve(peers, PEER_CLIENT_TALLY, &events, tallies);
}

void tallies_free(struct tallies *tallies) {
    peers_serve(tallies->peers, PEER_CLIENT_TALLY, NULL, NULL);
    task_cancel(&tallies->announce);
    for (struct tally *tally; (tally = next_tally(tallies, NULL)) != NULL;)
        tally_free(tallies, tally);
    for (size_t kind = 0; kind < TALLY_KINDS; kind++)
        name_map_free(&tallies->by_name[kind]);
}
