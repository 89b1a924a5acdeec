#include "admin/cluster_steward.h"

#include "admin/modules.h"
#include "base/loop.h"
#include "cluster/group.h"
#include "cluster/peers.h"
#include "os/os.h"

enum { STARTING_POLL_MS = 20, RETRY_MS = 1000 };

struct steward {
    struct admin *admin;
    const struct admin_options *node;
    struct loop *loop;
    struct catalog_observer observer;
    struct timer timer;
    struct catalog_request *request; /* one at a time */
    bool has_started;                /* and is past any drain of before its start */
    bool is_drained;
};

static struct catalog_command put_command(const struct peer_info *member) {
    return (struct catalog_command){.op = CATALOG_PUT_NODE,
                                    .node = member->id,
                                    .name = bytes_of(member->name),
                                    .number = member->port};
}

struct catalog_request *steward_submit(const struct admin_options *node,
                                       struct catalog_command command, catalog_done *done,
                                       void *ctx) {
    struct peer_info member;
    if (catalog_node_by_id(node->catalog, command.node) == NULL &&
        peers_info(node->peers, command.node, &member)) {
        struct catalog_command put = put_command(&member);
        catalog_submit(node->catalog, &put, NULL, NULL);
    }
    return catalog_submit(node->catalog, &command, done, ctx);
}

void steward_set_members(const struct admin_options *node, uint64_t queue, struct members members) {
    members.version++;
    struct catalog_command command = {.op = CATALOG_SET_MEMBERS, .id = queue, .members = members};
    catalog_submit(node->catalog, &command, NULL, NULL);
}

static void on_released(void *ctx, uint64_t log_id, uint32_t leaver) {
    const struct admin_options *node = ((struct steward *)ctx)->node;
    const struct queue_def *queue = catalog_queue_by_id(node->catalog, log_id);
    if (queue == NULL || !members_has(&queue->members, leaver) ||
        members_keeps(&queue->members, leaver))
        return;
    struct members rest = queue->members;
    members_drop(&rest, leaver);
    steward_set_members(node, log_id, rest);
}

static void review_soon(void *ctx) {
    struct steward *steward = ctx;
    timer_start(steward->loop, &steward->timer, 0);
}

static void on_done(void *ctx, const struct catalog_result *result) {
    struct steward *steward = ctx;
    steward->request = NULL;
    timer_start(steward->loop, &steward->timer, result->ok ? 0 : RETRY_MS);
}

static bool holds_the_only_copy(const struct catalog *catalog, uint32_t node) {
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue->durable && !queue->exclusive && queue->members.count == 1 &&
            queue->members.nodes[0] == node)
            return true;
    return false;
}

/* The disk may only be unmounted. So if giving up on it would lose messages, an operator decides.
 */
static bool replace_if_lost(struct steward *steward, const struct peer_info *member) {
    const struct admin_options *node = steward->node;
    uint32_t heir = peers_heir(node->peers, member->id);
    if (member->is_up || heir == 0)
        return false;
    if (holds_the_only_copy(node->catalog, member->id)) {
        logger_write(&steward->loop->logger, LEVEL_WARNING,
                     "node %s has come back without its data, which held the only copy of some "
                     "queues: restore its data directory, or run replace_cluster_node",
                     member->name);
        return false;
    }
    logger_write(&steward->loop->logger, LEVEL_WARNING,
                 "node %s has come back without its data; rebuilding its replicas", member->name);
    struct catalog_command command = {.op = CATALOG_FORGET_NODE, .node = member->id, .heir = heir};
    steward->request = steward_submit(node, command, on_done, steward);
    return true;
}

/* Only what is up is recorded, so that a node that is behind never brings back a forgotten one. */
static void record_if_new(struct steward *steward, const struct peer_info *member, bool is_alone) {
    struct catalog *catalog = steward->node->catalog;
    const struct catalog_node *known = catalog_node_by_id(catalog, member->id);
    bool is_current = known == NULL
                          ? is_alone
                          : bytes_is(known->name, member->name) && known->port == member->port;
    if (is_current || !member->is_up || peers_has_forgotten(steward->node->peers, member->id))
        return;
    struct catalog_command put = put_command(member);
    steward->request = catalog_submit(catalog, &put, on_done, steward);
}

/* A start ends maintenance, as in RabbitMQ. */
static void follow_draining(struct steward *steward) {
    const struct admin_options *node = steward->node;
    uint32_t self = peers_self(node->peers);
    const struct catalog_node *known = catalog_node_by_id(node->catalog, self);
    bool is_drained = known != NULL && known->draining;
    steward->has_started |= !is_drained;
    if (!steward->has_started && steward->request == NULL) {
        struct catalog_command revive = {.op = CATALOG_SET_DRAINING, .node = self};
        steward->request = steward_submit(node, revive, on_done, steward);
    } else if (steward->has_started && is_drained != steward->is_drained) {
        logger_write(&steward->loop->logger, LEVEL_WARNING, "this node is %s maintenance",
                     is_drained ? "under" : "no longer under");
        steward->is_drained = is_drained;
        groups_set_draining(node->groups, is_drained);
        node->host.set_serving(node->host.ctx, !is_drained);
    }
}

static void review(struct timer *timer) {
    struct steward *steward = container_of(timer, struct steward, timer);
    if (!admin_is_ready(steward->admin)) {
        timer_start(steward->loop, timer, STARTING_POLL_MS);
        return;
    }
    groups_note_all_open(steward->node->groups);
    follow_draining(steward);
    struct peer_info members[CLUSTER_NODES_MAX];
    size_t count = peers_list(steward->node->peers, members);
    for (size_t i = 0; i < count && steward->request == NULL; i++) {
        if (!replace_if_lost(steward, &members[i]))
            record_if_new(steward, &members[i], count == 1);
    }
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct steward *steward = container_of(observer, struct steward, observer);
    if (event->change == CATALOG_NODE_REMOVING)
        peers_forget(steward->node->peers, event->node->id);
    if (event->change == CATALOG_NODE_CHANGED && admin_is_ready(steward->admin))
        follow_draining(steward); /* at once, before whoever asked hears that it is done */
}

static void on_up_or_down(void *ctx, uint32_t node) {
    (void)node;
    review_soon(ctx);
}

static void *create(struct admin *admin) {
    static const struct peer_events events = {
        .up = on_up_or_down, .down = on_up_or_down, .members_changed = review_soon};
    const struct admin_options *node = admin_node(admin);
    struct steward *steward = memory_alloc(sizeof *steward);
    *steward = (struct steward){.admin = admin,
                                .node = node,
                                .loop = os_loop(node->os),
                                .observer.changed = on_catalog_change,
                                .timer.run = review};
    catalog_observe(node->catalog, &steward->observer);
    peers_serve(node->peers, PEER_OPERATOR, &events, steward);
    groups_on_released(node->groups, on_released, steward);
    review_soon(steward);
    return steward;
}

static void destroy(void *state) {
    struct steward *steward = state;
    groups_on_released(steward->node->groups, NULL, NULL);
    peers_serve(steward->node->peers, PEER_OPERATOR, NULL, NULL);
    catalog_unobserve(&steward->observer);
    catalog_cancel(&steward->request);
    timer_stop(steward->loop, &steward->timer);
    free(steward);
}

const struct admin_module cluster_steward_module = {
    .routes = (const struct route[]){{0}}, .create = create, .destroy = destroy};
