#include "admin/cluster_actions.h"

#include "admin/cluster_steward.h"
#include "base/loop.h"
#include "cluster/peers.h"
#include "os/os.h"

enum {
    POLL_MS = 20,
    QUEUES_PER_POLL_MS = 50, /* a survey of many queues is repeated less often */
    ELECTION_WAIT_MS = 3000,
    HANDOVER_WAIT_MS = 10000,
    SALVAGE_WAIT_MS = 20000,
    CATCH_UP_WAIT_MS = 60000,
};

struct cluster_action {
    const struct admin_options *node;
    struct loop *loop;
    struct cluster_order order;
    void (*done)(void *ctx, const struct cluster_outcome *outcome);
    void *ctx;
    uint64_t started_ms;
    struct timer timer;
    struct catalog_request *request;
    struct survey *survey;
    bool has_planned;
    /* One for each queue. */
    uint64_t *queues;
    struct survey_subject *subjects;
    struct cluster_errand *errands;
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
    free(a->errands);
    free(a);
    *action = NULL;
}

static void finish(struct cluster_action *action, const struct error *err) {
    struct cluster_outcome outcome = {err, action->queues, action->order.queue_count,
                                      action->errands, action->survey};
    action->done(action->ctx, &outcome);
    cluster_action_cancel(&action);
}

static bool has_waited(const struct cluster_action *action, uint64_t ms) {
    return action->loop->now_ms - action->started_ms >= ms;
}

/* Replicas. Each step returns true when the queue needs nothing more, with any problem noted. */

static bool settle(struct cluster_action *action, size_t i, const char *problem) {
    action->errands[i].problem = problem;
    return true;
}

/* A group that has never had a leader may not exist on any disk, and only founders can make it. */
static bool propose(struct cluster_action *action, size_t i, struct members members) {
    struct cluster_errand *errand = &action->errands[i];
    if (survey_leader(action->survey, i) == NULL)
        return !errand->is_begun && has_waited(action, ELECTION_WAIT_MS) &&
               settle(action, i, "the queue has no leader");
    if (errand->proposed_version != members.version + 1)
        steward_set_members(action->node, action->queues[i], members);
    errand->is_begun = true;
    errand->proposed_version = members.version + 1;
    return false;
}

static bool add_replica(struct cluster_action *action, size_t i, struct members members) {
    uint32_t node = action->order.node;
    if (members_keeps(&members, node)) {
        const struct replica_view *view = survey_view(action->survey, i, node);
        return view != NULL && view->is_voter && view->is_trusted;
    }
    if (!members_add(&members, node))
        return settle(action, i, "the queue has as many replicas as it can");
    return propose(action, i, members);
}

static bool delete_replica(struct cluster_action *action, size_t i, struct members members) {
    uint32_t node = action->order.node;
    if (!members_keeps(&members, node))
        return !members_has(&members, node);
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

/* Until then a salvaged log hangs on the salvager's node alone. A replica that has nothing of the
 * leader's term may still go by the membership from before. */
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

/* Nodes may still be starting, or asking each other, so a refusal stands only after a while. */
static bool salvage(struct cluster_action *action, size_t i, const struct members *members) {
    struct cluster_errand *errand = &action->errands[i];
    struct salvage_plan plan = survey_plan_salvage(action->survey, i, members);
    action->subjects[i].salvager = plan.salvager;
    if (plan.is_final)
        return settle(action, i, plan.why_not);
    errand->is_begun |= plan.salvager != 0;
    if (errand->is_begun)
        return is_replicated_again(action, i, members);
    bool has_leader = survey_leader(action->survey, i) != NULL;
    uint64_t wait_ms = are_all_up(action, members) ? SALVAGE_WAIT_MS : ELECTION_WAIT_MS;
    return (has_leader || has_waited(action, wait_ms)) && settle(action, i, plan.why_not);
}

/* The nodes that should hold a replica. False if the queue has been deleted. */
static bool find_members(const struct cluster_action *action, size_t i, struct members *members) {
    *members = (struct members){0};
    if (action->order.verb == CLUSTER_SALVAGE_CATALOG) {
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
        return settle(action, i, "the queue has been deleted");
    if (has_waited(action, CATCH_UP_WAIT_MS))
        return settle(action, i,
                      action->errands[i].is_begun
                          ? "the change is not complete yet, and goes on by itself"
                          : "the replica does not respond");
    switch (action->order.verb) {
    case CLUSTER_ADD_REPLICA:
        return add_replica(action, i, members);
    case CLUSTER_DELETE_REPLICA:
        return delete_replica(action, i, members);
    case CLUSTER_REBALANCE:
        return move_leader(action, i);
    case CLUSTER_SALVAGE:
    case CLUSTER_SALVAGE_CATALOG:
        return salvage(action, i, &members);
    default: /* a queue that is new, or has just lost its leader, is about to have one */
        return survey_leader(action->survey, i) != NULL || has_waited(action, ELECTION_WAIT_MS / 3);
    }
}

/* Leaders */

struct load {
    uint32_t node;
    size_t leaders;
    bool is_available;
};

static struct load *load_of(struct load *loads, size_t count, uint32_t node) {
    while (count > 1 && loads[count - 1].node != node)
        count--;
    return &loads[count - 1];
}

/* Moves a leader if that narrows a gap. Returns whether it did. */
static bool plan_move(struct cluster_action *action, size_t i, struct load *loads, size_t count) {
    const struct replica_view *leader = survey_leader(action->survey, i);
    if (leader == NULL)
        return false;
    uint32_t *successor = &action->subjects[i].successor;
    struct load *from = load_of(loads, count, *successor != 0 ? *successor : leader->node);
    struct load *to = from;
    for (struct load *load = loads; load < loads + count; load++) {
        const struct replica_view *view = survey_view(action->survey, i, load->node);
        if (load->is_available && view != NULL && view->is_voter && view->may_lead &&
            load->leaders < to->leaders)
            to = load;
    }
    if (to->leaders + 1 >= from->leaders)
        return false;
    from->leaders--;
    to->leaders++;
    *successor = to->node;
    return true;
}

static void plan_rebalance(struct cluster_action *action) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    struct load loads[CLUSTER_NODES_MAX] = {0};
    size_t count = peers_list(action->node->peers, nodes);
    for (size_t n = 0; n < count; n++) {
        const struct catalog_node *known = catalog_node_by_id(action->node->catalog, nodes[n].id);
        loads[n] = (struct load){nodes[n].id, 0, known == NULL || !known->draining};
    }
    for (size_t i = 0; i < action->order.queue_count; i++) {
        const struct replica_view *leader = survey_leader(action->survey, i);
        if (leader != NULL)
            load_of(loads, count, leader->node)->leaders++;
    }
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (size_t i = 0; i < action->order.queue_count; i++)
            has_moved |= plan_move(action, i, loads, count);
    }
}

/* Watching */

static bool step(struct cluster_action *action) {
    if (action->order.verb == CLUSTER_DRAIN)
        return survey_is_drained(action->survey, action->order.node) ||
               has_waited(action, HANDOVER_WAIT_MS);
    bool is_finished = true;
    for (size_t i = 0; i < action->order.queue_count; i++) {
        struct cluster_errand *errand = &action->errands[i];
        errand->is_finished = errand->is_finished || step_queue(action, i);
        is_finished &= errand->is_finished;
    }
    return is_finished;
}

static void on_surveyed(void *ctx) {
    struct cluster_action *action = ctx;
    if (action->order.verb == CLUSTER_REBALANCE && !action->has_planned)
        plan_rebalance(action);
    action->has_planned = true;
    if (step(action))
        finish(action, NULL);
    else
        timer_start(action->loop, &action->timer,
                    POLL_MS + action->order.queue_count / QUEUES_PER_POLL_MS);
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

static void record(struct cluster_action *action, struct catalog_command command) {
    command.node = action->order.node;
    action->request = steward_submit(action->node, command, on_recorded, action);
}

static bool forget(struct cluster_action *action, struct error *err) {
    struct peers *peers = action->node->peers;
    uint32_t node = action->order.node;
    uint32_t heir = action->order.verb == CLUSTER_REPLACE ? peers_heir(peers, node) : 0;
    if (peers_is_up(peers, node))
        return error_set(err, REPLY_PRECONDITION_FAILED, "node %s is running with its data",
                         peers_name(peers, node));
    if (action->order.verb == CLUSTER_REPLACE && heir == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "start node %s with an empty data directory first",
                         peers_name(peers, node));
    record(action, (struct catalog_command){.op = CATALOG_FORGET_NODE, .heir = heir});
    /* One of two has no majority to decide it, but holds all that was ever committed. */
    struct peer_info nodes[CLUSTER_NODES_MAX];
    if (peers_list(peers, nodes) == 2)
        peers_forget(peers, node);
    return true;
}

static bool begin(struct cluster_action *action, struct error *err) {
    const struct admin_options *node = action->node;
    enum cluster_verb verb = action->order.verb;
    bool needs_node = verb == CLUSTER_ADD_REPLICA || verb == CLUSTER_DRAIN;
    bool changes_replicas = verb == CLUSTER_ADD_REPLICA || verb == CLUSTER_DELETE_REPLICA;
    if (needs_node && !peers_is_up(node->peers, action->order.node))
        return error_set(err, REPLY_PRECONDITION_FAILED, "node %s is not running",
                         peers_name(node->peers, action->order.node));
    if (changes_replicas && !group_has_quorum(groups_catalog(node->groups), 0))
        return error_set(err, REPLY_INTERNAL_ERROR, "a majority of the cluster's nodes is down");
    if (verb == CLUSTER_FORGET || verb == CLUSTER_REPLACE)
        return forget(action, err);
    if (verb == CLUSTER_DRAIN || verb == CLUSTER_REVIVE)
        record(action, (struct catalog_command){.op = CATALOG_SET_DRAINING,
                                                .enabled = verb == CLUSTER_DRAIN});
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

struct cluster_action *cluster_act(const struct admin_options *node, struct cluster_order order,
                                   void (*done)(void *ctx, const struct cluster_outcome *outcome),
                                   void *ctx) {
    struct loop *loop = os_loop(node->os);
    size_t room = order.queue_count + 1;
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
                                      .errands = memory_zalloc(room * sizeof *action->errands)};
    for (size_t i = 0; i < order.queue_count; i++)
        action->queues[i] = action->subjects[i].log_id = order.queues[i];
    timer_start(loop, &action->timer, 0);
    return action;
}
