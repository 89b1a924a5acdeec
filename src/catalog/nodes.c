/* The cluster's nodes, and what becomes of their queues when they restart or go. */
#include "catalog/state.h"

#include "base/numbers.h"

/* A lone node does not sync its transient queues, so a crash can forget ids that already name
 * files. Each start skips more ids than can have been forgotten. */
enum { IDS_SKIPPED_AT_START = 1 << 28 };

static struct catalog_node *require_node(struct change *change, uint32_t id) {
    struct catalog_node *node = catalog_node_by_id(change->catalog, id);
    if (node == NULL)
        error_set(change->err, REPLY_NOT_FOUND, "the node is not a member of the cluster");
    return node;
}

static void notify_changed(struct catalog *catalog, struct catalog_node *node) {
    state_notify(catalog, (struct catalog_event){CATALOG_NODE_CHANGED, .node = node});
}

bool apply_put_node(struct change *change) {
    struct catalog *catalog = change->catalog;
    const struct command_put_node *command = &change->command->put_node;
    struct catalog_node *node = catalog_node_by_id(catalog, command->node);
    struct catalog_node *namesake = catalog_find_node(catalog, command->name);
    if (namesake != NULL && namesake != node)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "another member of the cluster is named '%.*s'", BYTES_ARG(command->name));
    change->result->created = node == NULL;
    if (namesake == NULL) {
        namesake = named_new(&catalog->nodes, sizeof *node, command->name);
        namesake->id = command->node;
        if (node != NULL) {
            namesake->draining = node->draining;
            named_delete(&catalog->nodes, &node->named);
        }
    }
    namesake->port = (uint16_t)command->port;
    notify_changed(catalog, namesake);
    return true;
}

bool apply_set_draining(struct change *change) {
    struct catalog_node *node = require_node(change, change->command->set_draining.node);
    if (node == NULL)
        return false;
    node->draining = change->command->set_draining.is_draining;
    notify_changed(change->catalog, node);
    return true;
}

bool apply_set_zone(struct change *change) {
    const struct command_set_zone *command = &change->command->set_zone;
    text_replace(&state_origin(change->catalog, command->node)->zone, command->zone);
    return true;
}

void node_remove(struct catalog *catalog, struct catalog_node *node) {
    state_notify(catalog, (struct catalog_event){CATALOG_NODE_REMOVING, .node = node});
    named_delete(&catalog->nodes, &node->named);
}

/* Visits the queues that the node holds. A visit may remove any queue, because one can take an
 * auto-delete exchange and its delay queue with it, so the walk goes by ids. */
static void visit_queues_of(struct change *change, uint32_t node,
                            void (*visit)(struct change *change, struct queue_def *queue)) {
    struct catalog *catalog = change->catalog;
    uint64_t *ids = memory_alloc((catalog->queues_by_id.count + 1) * sizeof *ids);
    size_t count = 0;
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (members_has(&queue->members, node))
            ids[count++] = queue->id;
    for (size_t i = 0; i < count; i++) {
        struct queue_def *queue = catalog_queue_by_id(catalog, ids[i]);
        if (queue != NULL)
            visit(change, queue);
    }
    free(ids);
}

static void remove_if_transient(struct change *change, struct queue_def *queue) {
    if (!queue->durable)
        queue_remove(change->catalog, queue);
}

static void bequeath(struct change *change, struct queue_def *queue) {
    uint32_t gone = change->command->forget_node.node, heir = change->command->forget_node.heir;
    struct members members = queue->members;
    members_drop(&members, gone);
    /* With no replica left, the heir founds the group again, empty. */
    members.version = members.count == 0 ? 0 : members.version + 1;
    if (heir != 0 && queue->durable)
        members_add(&members, heir);

    if (members.count > 0)
        queue_place(change->catalog, queue, queue->home == gone ? members.nodes[0] : queue->home,
                    &members);
    else if (queue->delayed_exchange != NULL)
        exchange_remove(change->catalog, queue->delayed_exchange);
    else
        queue_remove(change->catalog, queue);
}

/* The command may commit long after its sender checked the node. */
static bool check_node_unchanged(struct change *change, const struct catalog_node *node) {
    const struct command_forget_node *command = &change->command->forget_node;
    if (command->incarnation != 0 &&
        command->incarnation != catalog_node_incarnation(change->catalog, node->id))
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "node %.*s has started again meanwhile", BYTES_ARG(node->name));
    catalog_for_each_linked (struct queue_def, queue, &change->catalog->queues, in_catalog)
        if (command->keeps_only_copies && queue_has_only_copy_on(queue, node->id))
            return error_set(change->err, REPLY_PRECONDITION_FAILED,
                             "node %.*s holds the only copy of %s", BYTES_ARG(node->name),
                             queue_label(queue).text);
    return true;
}

static void move_replica_limits(struct catalog *catalog, uint32_t gone, uint32_t heir) {
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue->replica_limit.node == gone)
            queue->replica_limit =
                (struct replica_limit){heir != 0 ? queue->replica_limit.count : 0, heir};
}

uint64_t catalog_node_incarnation(struct catalog *catalog, uint32_t node) {
    return state_origin(catalog, node)->incarnation;
}

bool queue_has_only_copy_on(const struct queue_def *queue, uint32_t node) {
    return queue->durable && !queue->exclusive && queue->members.count == 1 &&
           queue->members.nodes[0] == node;
}

bool apply_forget_node(struct change *change) {
    struct catalog_node *node = require_node(change, change->command->forget_node.node);
    if (node == NULL || !check_node_unchanged(change, node))
        return false;
    relocations_abandon(change->catalog, node->id);
    move_replica_limits(change->catalog, node->id, change->command->forget_node.heir);
    visit_queues_of(change, node->id, bequeath);
    buffer_free(&state_origin(change->catalog, node->id)->staged);
    node_remove(change->catalog, node);
    return true;
}

/* Spares queues that the node declared after it came back, before this command committed. */
static void remove_if_expired(struct change *change, struct queue_def *queue) {
    uint64_t first_spared_id = change->command->expire_node.first_spared_id;
    if (first_spared_id == 0 || queue->id < first_spared_id)
        remove_if_transient(change, queue);
}

bool apply_expire_node(struct change *change) {
    const struct command_expire_node *command = &change->command->expire_node;
    if (state_origin(change->catalog, command->node)->incarnation == command->incarnation)
        visit_queues_of(change, command->node, remove_if_expired);
    return true;
}

static void remove_transient_exchanges(struct catalog *catalog) {
    struct list doomed = {0};
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        catalog_for_each (struct exchange, exchange, &vhost->exchanges)
            if (!exchange->durable)
                list_push_back(&doomed, &exchange->in_unused);
    exchanges_remove_unused(catalog, &doomed);
}

/* A classic queue forgets at a restart that it had retired, so its pending deletions are voided. */
static void start_afresh(struct change *change, struct queue_def *queue) {
    if (!queue_traits(queue)->is_replicated)
        queue->kept_index = change->catalog->applied;
    remove_if_transient(change, queue);
}

bool apply_start_node(struct change *change) {
    const struct command_start_node *command = &change->command->start_node;
    struct catalog *catalog = change->catalog;
    relocations_abandon(catalog, command->node);
    visit_queues_of(change, command->node, start_afresh);
    text_replace(&state_origin(catalog, command->node)->zone, command->zone);
    state_origin(catalog, command->node)->newest_level = command->newest_level;
    buffer_free(&state_origin(catalog, command->node)->staged);
    if (catalog->nodes.count <= 1) {
        remove_transient_exchanges(catalog);
        if (catalog->vhosts.count > 0)
            catalog->next_id += IDS_SKIPPED_AT_START;
    }
    /* A damaged journal can lose the catalog's entries but keep the logs of the queues that they
     * declared. */
    catalog->next_id = max_u64(catalog->next_id, command->highest_log_id + 1);
    return true;
}
