#include "broker/membership/actions.h"

#include "base/loop.h"
#include "broker/membership/balance.h"
#include "broker/membership/steward.h"
#include "broker/membership/zones.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "store/store.h"

enum {
    POLL_MS = 20,
    QUEUES_PER_POLL_MS = 50, /* a survey of many queues is repeated less often */
    ELECTION_WAIT_MS = 3000,
    HANDOVER_WAIT_MS = 10000,
    SALVAGE_WAIT_MS = 20000,
    CATCH_UP_WAIT_MS = 60000,
    LOSSES_NAMED_MAX = 100,
};

struct cluster_action {
    const struct broker_options *node;
    struct loop *loop;
    struct cluster_order order;
    void (*done)(void *ctx, const struct cluster_outcome *outcome);
    void *ctx;
    uint64_t started_ms;
    struct timer timer;
    struct catalog_request *request;
    struct survey *survey;
    bool has_planned, is_refused;
    /* One for each queue. */
    uint64_t *queues;
    struct survey_subject *subjects;
    struct cluster_step *steps;
};

void cluster_action_cancel(struct cluster_action **action) {
    struct cluster_action *a = *action;
    if (a == NULL)
        return;
    timer_stop(a->loop, &a->timer);
    catalog_cancel(&a->request);
    survey_free(&a->survey);
    free(a->queues);
    free(a->subjects);
    free(a->steps);
    free(a);
    *action = NULL;
}

static void finish(struct cluster_action *action, const struct error *err) {
    struct cluster_outcome outcome = {err,           action->queues, action->order.queue_count,
                                      action->steps, action->survey, action->is_refused};
    action->done(action->ctx, &outcome);
    cluster_action_cancel(&action);
}

static bool has_waited(const struct cluster_action *action, uint64_t ms) {
    return action->loop->now_ms - action->started_ms >= ms;
}

static bool is_removal(const struct cluster_order *order) {
    return order->verb == CLUSTER_FORGET || order->verb == CLUSTER_REPLACE;
}

/* Replicas. Each step returns true when the queue needs nothing more, with any problem noted. */

static bool settle(struct cluster_action *action, size_t i, const char *problem) {
    action->steps[i].problem = problem;
    return true;
}

/* A group that has never had a leader may not exist on any disk, and only founders can make it. */
static bool propose(struct cluster_action *action, size_t i, struct members members) {
    struct cluster_step *step = &action->steps[i];
    if (survey_leader(action->survey, i) == NULL)
        return !step->is_begun && has_waited(action, ELECTION_WAIT_MS) &&
               settle(action, i, "the queue has no leader");
    if (step->proposed_version != members.version + 1)
        steward_set_members(action->node, action->queues[i], members);
    step->is_begun = true;
    step->proposed_version = members.version + 1;
    return false;
}

static bool add_replica(struct cluster_action *action, size_t i, struct members members) {
    uint32_t node = action->order.node;
    if (members_keeps(&members, node)) {
        const struct replica_view *view = survey_view(action->survey, i, node);
        bool is_complete = view != NULL && view->is_voter && view->is_trusted;
        action->steps[i].is_begun |= !is_complete;
        return is_complete;
    }
    if (!members_add(&members, node))
        return settle(action, i, "the queue has as many replicas as it can");
    return propose(action, i, members);
}

static bool delete_replica(struct cluster_action *action, size_t i, struct members members) {
    uint32_t node = action->order.node;
    if (!members_keeps(&members, node))
        return !members_has(&members, node);
    const struct replica_view *view = survey_view(action->survey, i, node);
    if (view != NULL && view->has_diverged && !action->order.is_forced)
        return settle(action, i,
                      "this replica keeps confirmed messages that the others lack: see 'coneyctl "
                      "doctor', or use --force to lose them");
    members_mark_leaving(&members, node);
    unsigned kept = 0;
    unsigned up = 0;
    for (unsigned m = 0; m < members.count; m++) {
        bool is_kept = members_keeps(&members, members.nodes[m]);
        kept += is_kept;
        up += is_kept && peers_is_up(action->node->peers, members.nodes[m]);
    }
    if (kept == 0)
        return settle(action, i, "this is the queue's last replica");
    if (up * 2 <= kept)
        return settle(action, i, "the replicas that would be left have no majority running");
    return propose(action, i, members);
}

static bool spread(struct cluster_action *action, size_t i, const struct members *members) {
    if (members->leaving != 0)
        return !action->steps[i].is_begun;
    struct members next;
    return !zone_plan_spread(action->node,
                             catalog_queue_by_id(action->node->catalog, action->queues[i]),
                             &next) ||
           propose(action, i, next);
}

static bool move_leader(struct cluster_action *action, size_t i) {
    const struct replica_view *leader = survey_leader(action->survey, i);
    uint32_t successor = action->subjects[i].successor;
    if (successor == 0 || (leader != NULL && leader->node == successor))
        return true;
    return has_waited(action, HANDOVER_WAIT_MS) && settle(action, i, "its leader did not move");
}

static bool are_all_up(const struct cluster_action *action, const struct members *members) {
    for (unsigned i = 0; i < members->count; i++) {
        if (!peers_is_up(action->node->peers, members->nodes[i]))
            return false;
    }
    return true;
}

/* Until this is true, a salvaged log depends on the salvager's node alone. A replica with no entry
 * of the leader's term may still use the old membership. */
static bool is_replicated_again(const struct cluster_action *action, size_t i,
                                const struct members *members) {
    const struct replica_view *leader = survey_leader(action->survey, i);
    for (unsigned m = 0; leader != NULL && m < members->count; m++) {
        const struct replica_view *view = survey_view(action->survey, i, members->nodes[m]);
        bool is_whole = view != NULL && view->last_term == leader->last_term && view->is_voter &&
                        view->is_trusted && !view->is_repairing;
        if (!is_whole && members_keeps(members, members->nodes[m]))
            return false;
    }
    return leader != NULL;
}

/* Nodes may still be starting or repairing each other, so a refusal is final only after a wait. */
static bool salvage(struct cluster_action *action, size_t i, const struct members *members) {
    struct cluster_step *step = &action->steps[i];
    struct salvage_plan plan = survey_plan_salvage(action->survey, i, members);
    action->subjects[i].salvager = plan.salvager;
    if (plan.is_final)
        return settle(action, i, plan.why_not);
    step->is_begun |= plan.salvager != 0;
    if (step->is_begun)
        return is_replicated_again(action, i, members);
    bool has_leader = survey_leader(action->survey, i) != NULL;
    uint64_t wait_ms = are_all_up(action, members) ? SALVAGE_WAIT_MS : ELECTION_WAIT_MS;
    return (has_leader || has_waited(action, wait_ms)) && settle(action, i, plan.why_not);
}

/* Replaces diverged replicas with the one that the operator chose. */
static bool overrule(struct cluster_action *action, size_t i, const struct members *members) {
    struct cluster_step *step = &action->steps[i];
    uint32_t winner = action->order.node;
    bool has_diverged = false;
    action->subjects[i].winner = 0;
    for (unsigned m = 0; m < members->count; m++) {
        const struct replica_view *view = survey_view(action->survey, i, members->nodes[m]);
        if (view == NULL)
            return !step->is_begun && settle(action, i, "a replica does not respond");
        has_diverged |= view->has_diverged;
    }
    if (!has_diverged)
        return step->is_begun ? is_replicated_again(action, i, members)
                              : settle(action, i, "no replica has diverged from the others");
    const struct replica_view *chosen = survey_view(action->survey, i, winner);
    if (chosen == NULL || !(chosen->may_lead || chosen->has_diverged))
        return !step->is_begun && settle(action, i, "that node has no intact replica");
    action->subjects[i].winner = winner;
    step->is_begun = true;
    return false;
}

/* A reset asks for the node's classic queues to go. A replicated queue is expected to outlive a
 * node, even one that has yet to grow beyond it. */
static bool is_given_up(const struct cluster_action *action, size_t i) {
    const struct queue_def *queue = catalog_queue_by_id(action->node->catalog, action->queues[i]);
    return action->order.is_leaving && queue != NULL && !queue_traits(queue)->is_replicated;
}

/* An election may be under way, so an operator is refused only after a while. */
static bool assess_loss(struct cluster_action *action, size_t i, const struct members *members) {
    const struct cluster_order *order = &action->order;
    if (members->count == 1)
        return is_given_up(action, i) || settle(action, i, "the node holds its only copy");
    if (survey_can_do_without(action->survey, i, members, order->node))
        return true;
    return (order->is_forced || order->is_automatic || has_waited(action, ELECTION_WAIT_MS)) &&
           settle(action, i, "too few other replicas are running to be sure that they hold it all");
}

/* The nodes that should hold a replica. False if the queue has been deleted. */
static bool find_members(const struct cluster_action *action, size_t i, struct members *members) {
    *members = (struct members){0};
    if (action->queues[i] == STORE_TWINNED_LOG) {
        struct peer_info nodes[CLUSTER_NODES_MAX];
        for (size_t n = 0, count = peers_list(action->node->peers, nodes); n < count; n++)
            members_add(members, nodes[n].id);
        return true;
    }
    const struct queue_def *queue = catalog_queue_by_id(action->node->catalog, action->queues[i]);
    if (queue != NULL)
        *members = queue->members;
    return queue != NULL;
}

static bool step_queue(struct cluster_action *action, size_t i) {
    struct members members;
    if (!find_members(action, i, &members))
        return is_removal(&action->order) || settle(action, i, "the queue has been deleted");
    if (has_waited(action, CATCH_UP_WAIT_MS))
        return settle(action, i,
                      action->steps[i].is_begun
                          ? "the change is not complete yet, and goes on by itself"
                          : "the replica does not respond");
    switch (action->order.verb) {
    case CLUSTER_ADD_REPLICA:
        return add_replica(action, i, members);
    case CLUSTER_DELETE_REPLICA:
        return delete_replica(action, i, members);
    case CLUSTER_REBALANCE:
        return move_leader(action, i);
    case CLUSTER_SPREAD:
        return spread(action, i, &members);
    case CLUSTER_SALVAGE:
    case CLUSTER_SALVAGE_CATALOG:
        return salvage(action, i, &members);
    case CLUSTER_OVERRULE:
        return overrule(action, i, &members);
    case CLUSTER_FORGET:
    case CLUSTER_REPLACE:
        return assess_loss(action, i, &members);
    default: /* a queue that is new, or has just lost its leader, is about to have one */
        return survey_leader(action->survey, i) != NULL || has_waited(action, ELECTION_WAIT_MS / 3);
    }
}

/* Forgetting a node */

/* In a cluster of two, the remaining node has no majority, so it must check that its own catalog is
 * complete. */
static bool is_one_of_two(const struct broker_options *node) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    return peers_list(node->peers, nodes) == 2;
}

static size_t list_logs_at_stake(const struct broker_options *node, uint32_t gone, uint64_t *ids) {
    size_t count = 0;
    if (is_one_of_two(node))
        ids[count++] = STORE_TWINNED_LOG;
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog)
        if (queue->durable && !queue->exclusive && members_has(&queue->members, gone))
            ids[count++] = queue->id;
    return count;
}

static bool check_removable(const struct cluster_action *action, struct error *err) {
    struct peers *peers = action->node->peers;
    uint32_t node = action->order.node;
    if (peers_is_up(peers, node) && !action->order.is_leaving)
        return error_set(err, REPLY_PRECONDITION_FAILED, "node %s is running with its data",
                         peers_name(peers, node));
    if (action->order.verb == CLUSTER_REPLACE && peers_heir(peers, node) == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "start node %s with an empty data directory first",
                         peers_name(peers, node));
    if (!is_one_of_two(action->node) &&
        !group_has_quorum(groups_catalog(action->node->groups), node))
        return error_set(err, REPLY_INTERNAL_ERROR, "a majority of the cluster's nodes is down");
    return true;
}

void cluster_describe_losses(const struct broker_options *node,
                             const struct cluster_outcome *outcome, struct buffer *out) {
    size_t count = 0;
    for (size_t i = 0; i < outcome->queue_count; i++) {
        const struct queue_def *queue = catalog_queue_by_id(node->catalog, outcome->queues[i]);
        if (outcome->steps[i].problem != NULL && count++ < LOSSES_NAMED_MAX)
            buffer_printf(out, "%s%s (%s)", count > 1 ? ", " : "",
                          queue != NULL ? queue_label(queue).text : "the definitions",
                          outcome->steps[i].problem);
    }
    if (count > LOSSES_NAMED_MAX)
        buffer_printf(out, " and %zu more", count - LOSSES_NAMED_MAX);
}

/* Returns how many there are. */
static size_t log_losses(const struct cluster_action *action) {
    size_t count = 0;
    for (size_t i = 0; i < action->order.queue_count; i++) {
        const struct queue_def *queue =
            catalog_queue_by_id(action->node->catalog, action->queues[i]);
        const char *problem = action->steps[i].problem;
        count += problem != NULL;
        if (problem != NULL && action->order.is_forced)
            logger_write(&action->loop->logger, LEVEL_WARNING,
                         "node %s is given up by force, at the cost of %s: %s",
                         peers_name(action->node->peers, action->order.node),
                         queue != NULL ? queue_label(queue).text : "the definitions", problem);
    }
    return count;
}

static void on_removed(void *ctx, const struct catalog_result *result) {
    struct cluster_action *action = ctx;
    action->request = NULL;
    finish(action, result->ok ? NULL : &result->error);
}

static void remove_node(struct cluster_action *action) {
    const struct broker_options *node = action->node;
    const struct cluster_order *order = &action->order;
    struct error err;
    bool is_removable = check_removable(action, &err);
    action->is_refused = is_removable && log_losses(action) > 0 && !order->is_forced;
    if (!is_removable || action->is_refused) {
        finish(action, is_removable ? NULL : &err);
        return;
    }
    struct catalog_command command = {
        .op = CATALOG_FORGET_NODE,
        .forget_node = {
            .node = order->node,
            .heir = order->verb == CLUSTER_REPLACE ? peers_heir(node->peers, order->node) : 0}};
    bool decides_alone = is_one_of_two(node);
    if (!decides_alone) {
        command.forget_node.incarnation = catalog_node_incarnation(node->catalog, order->node);
        command.forget_node.keeps_only_copies = !order->is_forced && !order->is_leaving;
    }
    action->request = steward_submit(node, command, on_removed, action);
    if (decides_alone)
        peers_forget(node->peers, order->node);
}

/* Watching */

static bool step(struct cluster_action *action) {
    if (action->order.verb == CLUSTER_DRAIN)
        return survey_is_drained(action->survey, action->order.node) ||
               has_waited(action, HANDOVER_WAIT_MS);
    bool is_finished = true;
    for (size_t i = 0; i < action->order.queue_count; i++) {
        struct cluster_step *step = &action->steps[i];
        step->is_finished = step->is_finished || step_queue(action, i);
        is_finished &= step->is_finished;
    }
    return is_finished;
}

static void on_surveyed(void *ctx) {
    struct cluster_action *action = ctx;
    if (action->order.verb == CLUSTER_REBALANCE && action->order.node == 0 && !action->has_planned)
        plan_rebalance(action->node, action->survey, action->subjects, action->order.queue_count);
    action->has_planned = true;
    if (!step(action))
        timer_start(action->loop, &action->timer,
                    POLL_MS + action->order.queue_count / QUEUES_PER_POLL_MS);
    else if (is_removal(&action->order))
        remove_node(action);
    else
        finish(action, NULL);
}

static void look(struct timer *timer) {
    struct cluster_action *action = container_of(timer, struct cluster_action, timer);
    survey_free(&action->survey);
    action->survey = survey_start(action->node->groups, action->subjects, action->order.queue_count,
                                  on_surveyed, action);
}

/* Beginning */

static void on_recorded(void *ctx, const struct catalog_result *result) {
    struct cluster_action *action = ctx;
    action->request = NULL;
    if (result->ok)
        look(&action->timer);
    else
        finish(action, &result->error);
}

static bool begin(struct cluster_action *action, struct error *err) {
    const struct broker_options *node = action->node;
    enum cluster_verb verb = action->order.verb;
    bool needs_node = verb == CLUSTER_ADD_REPLICA || verb == CLUSTER_DRAIN;
    bool changes_replicas = verb == CLUSTER_ADD_REPLICA || verb == CLUSTER_DELETE_REPLICA;
    if (needs_node && !peers_is_up(node->peers, action->order.node))
        return error_set(err, REPLY_PRECONDITION_FAILED, "node %s is not running",
                         peers_name(node->peers, action->order.node));
    if (changes_replicas && !group_has_quorum(groups_catalog(node->groups), 0))
        return error_set(err, REPLY_INTERNAL_ERROR, "a majority of the cluster's nodes is down");
    if (is_removal(&action->order) && !check_removable(action, err))
        return false;
    if (verb == CLUSTER_DRAIN || verb == CLUSTER_REVIVE)
        action->request = steward_submit(
            action->node,
            (struct catalog_command){
                .op = CATALOG_SET_DRAINING,
                .set_draining = {.node = action->order.node, .is_draining = verb == CLUSTER_DRAIN}},
            on_recorded, action);
    else
        look(&action->timer);
    return true;
}

static void start(struct timer *timer) {
    struct cluster_action *action = container_of(timer, struct cluster_action, timer);
    struct error err;
    timer->run = look;
    if (!begin(action, &err))
        finish(action, &err);
}

/* An id that names no queue is returned unchanged: it is the catalog's log, or a deleted queue. */
static uint64_t log_id_of(const struct catalog *catalog, uint64_t id) {
    const struct queue_def *queue = catalog_queue_by_id(catalog, id);
    return queue != NULL ? queue->log_id : id;
}

struct cluster_action *cluster_act(const struct broker_options *node, struct cluster_order order,
                                   void (*done)(void *ctx, const struct cluster_outcome *outcome),
                                   void *ctx) {
    struct loop *loop = os_loop(node->os);
    size_t room = (is_removal(&order) ? node->catalog->queues_by_id.count : order.queue_count) + 1;
    struct cluster_action *action = memory_alloc(sizeof *action);
    *action = (struct cluster_action){.node = node,
                                      .loop = loop,
                                      .order = order,
                                      .done = done,
                                      .ctx = ctx,
                                      .started_ms = loop->now_ms,
                                      .timer.run = start,
                                      .queues = memory_zalloc(room * sizeof *action->queues),
                                      .subjects = memory_zalloc(room * sizeof *action->subjects),
                                      .steps = memory_zalloc(room * sizeof *action->steps)};
    if (is_removal(&order)) {
        action->order.queues = action->queues;
        action->order.queue_count = list_logs_at_stake(node, order.node, action->queues);
    }
    for (size_t i = 0; i < action->order.queue_count; i++) {
        action->queues[i] = action->order.queues[i];
        action->subjects[i].log_id = log_id_of(node->catalog, action->queues[i]);
        action->subjects[i].successor = order.verb == CLUSTER_REBALANCE ? order.node : 0;
    }
    timer_start(loop, &action->timer, 0);
    return action;
}
