#include "broker/membership/steward.h"

#include "base/loop.h"
#include "broker/membership/actions.h"
#include "broker/membership/growth.h"
#include "broker/membership/stray.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "os/os.h"

enum { STARTING_POLL_MS = 20, RETRY_MS = 1000, GROWTH_MS = 500 };

struct wait {
    uint32_t node;
    char *reason;
};

struct steward {
    const struct broker_options *node;
    struct broker *broker;
    struct steward_host host;
    struct stray *stray;
    bool is_ready;
    struct loop *loop;
    struct catalog_observer observer;
    struct timer timer;
    struct catalog_request *request; /* one at a time */
    bool has_started;                /* and any drain from before this start has been cleared */
    bool is_drained;
    struct timer growth_timer;
    struct cluster_action *action; /* replaces a node */
    uint32_t replaced;             /* the one that was tried last */
    struct wait waits[CLUSTER_NODES_MAX];
    size_t wait_count;
};

static struct catalog_command put_command(const struct peer_info *member) {
    return (struct catalog_command){
        .op = CATALOG_PUT_NODE,
        .put_node = {.node = member->id, .name = bytes_of(member->name), .port = member->port}};
}

struct catalog_request *steward_submit(const struct broker_options *node,
                                       struct catalog_command command, catalog_done *done,
                                       void *ctx) {
    assert(command.op == CATALOG_FORGET_NODE || command.op == CATALOG_SET_DRAINING);
    uint32_t subject =
        command.op == CATALOG_FORGET_NODE ? command.forget_node.node : command.set_draining.node;
    struct peer_info member;
    if (catalog_node_by_id(node->catalog, subject) == NULL &&
        peers_info(node->peers, subject, &member)) {
        struct catalog_command put = put_command(&member);
        catalog_submit(node->catalog, &put, NULL, NULL);
    }
    return catalog_submit(node->catalog, &command, done, ctx);
}

void steward_set_members(const struct broker_options *node, uint64_t queue,
                         struct members members) {
    struct replica_limit limit =
        growth_limit_after(node, catalog_queue_by_id(node->catalog, queue), &members);
    members.version++;
    struct catalog_command command = {
        .op = CATALOG_SET_MEMBERS,
        .set_members = {.id = queue, .members = members, .replica_limit = limit}};
    catalog_submit(node->catalog, &command, NULL, NULL);
}

static void on_released(void *ctx, uint64_t log_id, uint32_t leaver) {
    const struct broker_options *node = ((struct steward *)ctx)->node;
    const struct queue_def *queue = catalog_queue_by_log_id(node->catalog, log_id);
    if (queue == NULL || !members_has(&queue->members, leaver) ||
        members_keeps(&queue->members, leaver))
        return;
    struct members rest = queue->members;
    members_drop(&rest, leaver);
    steward_set_members(node, queue->id, rest);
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

/* Nodes that have come back without their data */

static size_t place_of_wait(const struct steward *steward, uint32_t node) {
    size_t place = 0;
    while (place < steward->wait_count && steward->waits[place].node != node)
        place++;
    return place;
}

static bool has_heir(const struct peers *peers, uint32_t node) {
    return !peers_is_up(peers, node) && peers_heir(peers, node) != 0;
}

const char *steward_why_waiting(const struct steward *steward, uint32_t node) {
    size_t place = place_of_wait(steward, node);
    return place < steward->wait_count ? steward->waits[place].reason : NULL;
}

/* Takes `reason`, and logs it unless it is the same as before. */
static void note_wait(struct steward *steward, uint32_t node, char *reason) {
    size_t place = place_of_wait(steward, node);
    if (place == steward->wait_count)
        steward->waits[steward->wait_count++] = (struct wait){.node = node};
    struct wait *wait = &steward->waits[place];
    if (wait->reason == NULL || strcmp(wait->reason, reason) != 0)
        logger_write(&steward->loop->logger, LEVEL_WARNING,
                     "node %s has come back without its data, and waits for its data directory or "
                     "for replace_cluster_node: %s",
                     peers_name(steward->node->peers, node), reason);
    free(wait->reason);
    wait->reason = reason;
}

static void drop_ended_waits(struct steward *steward) {
    for (size_t i = steward->wait_count; i-- > 0;) {
        if (has_heir(steward->node->peers, steward->waits[i].node))
            continue;
        free(steward->waits[i].reason);
        steward->waits[i] = steward->waits[--steward->wait_count];
    }
}

static void on_replaced(void *ctx, const struct cluster_outcome *outcome) {
    struct steward *steward = ctx;
    steward->action = NULL;
    timer_start(steward->loop, &steward->timer, RETRY_MS);
    if (outcome->error == NULL && !outcome->is_refused)
        logger_write(&steward->loop->logger, LEVEL_WARNING,
                     "a node has come back without its data, and the others hold all of it; "
                     "rebuilding its replicas");
    drop_ended_waits(steward);
    if (!has_heir(steward->node->peers, steward->replaced))
        return;
    struct buffer reason = {0};
    buffer_printf(&reason, "%s",
                  outcome->error != NULL ? error_detail(outcome->error)
                                         : "replacing it may lose messages of ");
    if (outcome->error == NULL)
        cluster_describe_losses(steward->node, outcome, &reason);
    note_wait(steward, steward->replaced, memory_printf("%.*s", BYTES_ARG(buffer_bytes(&reason))));
    buffer_free(&reason);
}

/* The disk may only be unmounted, so a node is replaced automatically only if that cannot lose
 * messages. Several such nodes are tried in turn. */
static void replace_lost_nodes(struct steward *steward) {
    const struct peers *peers = steward->node->peers;
    struct peer_info members[CLUSTER_NODES_MAX];
    uint32_t next = 0;
    drop_ended_waits(steward);
    for (size_t i = 0, count = peers_list(peers, members); i < count; i++) {
        uint32_t node = members[i].id;
        if (!has_heir(peers, node))
            continue;
        if (!steward->is_ready)
            note_wait(steward, node, memory_strdup("no majority of the nodes runs with its data"));
        else if (next == 0 || node - steward->replaced - 1 < next - steward->replaced - 1)
            next = node;
    }
    if (next == 0 || steward->action != NULL)
        return;
    steward->replaced = next;
    steward->action = cluster_act(
        steward->node, (struct cluster_order){CLUSTER_REPLACE, next, .is_automatic = true},
        on_replaced, steward);
}

/* Only nodes that are up are recorded, so that a lagging node never re-adds a forgotten one. */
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
    const struct broker_options *node = steward->node;
    uint32_t self = peers_self(node->peers);
    const struct catalog_node *known = catalog_node_by_id(node->catalog, self);
    bool is_drained = known != NULL && known->draining;
    steward->has_started |= !is_drained;
    if (!steward->has_started && steward->request == NULL) {
        struct catalog_command revive = {.op = CATALOG_SET_DRAINING,
                                         .set_draining = {.node = self}};
        steward->request = steward_submit(node, revive, on_done, steward);
    } else if (steward->has_started && is_drained != steward->is_drained) {
        logger_write(&steward->loop->logger, LEVEL_WARNING, "this node is %s maintenance",
                     is_drained ? "under" : "no longer under");
        steward->is_drained = is_drained;
        groups_set_draining(node->groups, is_drained);
        steward->host.set_serving(steward->host.context, !is_drained);
    }
}

static void grow(struct timer *timer) {
    struct steward *steward = container_of(timer, struct steward, growth_timer);
    if (steward->is_ready && growth_advance(steward->node))
        timer_start(steward->loop, timer, GROWTH_MS);
}

static void grow_soon(struct steward *steward) {
    if (!timer_is_running(&steward->growth_timer) && steward->node->catalog->nodes.count > 1)
        timer_start(steward->loop, &steward->growth_timer, GROWTH_MS);
}

static void review(struct timer *timer) {
    struct steward *steward = container_of(timer, struct steward, timer);
    replace_lost_nodes(steward);
    if (!steward->is_ready) {
        timer_start(steward->loop, timer, STARTING_POLL_MS);
        return;
    }
    groups_note_all_open(steward->node->groups);
    follow_draining(steward);
    struct peer_info members[CLUSTER_NODES_MAX];
    size_t count = peers_list(steward->node->peers, members);
    for (size_t i = 0; i < count && steward->request == NULL; i++)
        record_if_new(steward, &members[i], count == 1);
    grow_soon(steward);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct steward *steward = container_of(observer, struct steward, observer);
    if (event->change == CATALOG_NODE_REMOVING)
        peers_forget(steward->node->peers, event->node->id);
    if (event->change == CATALOG_NODE_CHANGED && steward->is_ready)
        follow_draining(steward); /* before the requester gets its answer */
    if (event->change == CATALOG_NODE_CHANGED || event->change == CATALOG_QUEUE_CHANGED ||
        (event->change == CATALOG_QUEUE_ADDED && queue_traits(event->queue)->is_replicated))
        grow_soon(steward);
}

/* A node's start, or its long absence, deletes only what does not outlast a restart. */
static bool is_dispensable(struct bytes entry) {
    return entry.len > 0 &&
           (entry.data[0] == CATALOG_START_NODE || entry.data[0] == CATALOG_EXPIRE_NODE ||
            entry.data[0] == CATALOG_SET_TERM);
}

static void on_up_or_down(void *ctx, uint32_t node) {
    (void)node;
    review_soon(ctx);
}

struct steward *steward_new(struct broker *broker, struct steward_host host) {
    static const struct peer_events events = {
        .up = on_up_or_down, .down = on_up_or_down, .members_changed = review_soon};
    const struct broker_options *node = broker_parts(broker);
    struct steward *steward = memory_alloc(sizeof *steward);
    *steward = (struct steward){.broker = broker,
                                .host = host,
                                .node = node,
                                .loop = os_loop(node->os),
                                .observer.changed = on_catalog_change,
                                .timer.run = review,
                                .growth_timer.run = grow};
    catalog_observe(node->catalog, &steward->observer);
    peers_serve(node->peers, PEER_OPERATOR, &events, steward);
    groups_on_released(node->groups, on_released, steward);
    groups_on_divergence(node->groups,
                         (struct divergence_hooks){is_dispensable, host.restart, host.context});
    review_soon(steward);
    return steward;
}

void steward_set_ready(struct steward *steward) {
    steward->is_ready = true;
    steward->stray = stray_new(steward->broker, steward->host);
    review_soon(steward);
}

void steward_free(struct steward **handle) {
    struct steward *steward = *handle;
    if (steward == NULL)
        return;
    *handle = NULL;
    stray_free(steward->stray);
    groups_on_released(steward->node->groups, NULL, NULL);
    peers_serve(steward->node->peers, PEER_OPERATOR, NULL, NULL);
    catalog_unobserve(&steward->observer);
    catalog_cancel(&steward->request);
    timer_stop(steward->loop, &steward->timer);
    timer_stop(steward->loop, &steward->growth_timer);
    cluster_action_cancel(&steward->action);
    for (size_t i = 0; i < steward->wait_count; i++)
        free(steward->waits[i].reason);
    free(steward);
}
