/* The move of a classic queue to another node. The catalog decides how each move ends, so the queue
 * has one home at any time: the first END_RELOCATION counts, and so does a start of either node,
 * which comes before that node opens any queue. */
#include "catalog/state.h"

bool apply_begin_relocation(struct change *change) {
    uint32_t node = change->command->begin_relocation.node;
    struct queue_def *queue =
        catalog_queue_by_id(change->catalog, change->command->begin_relocation.id);
    if (queue == NULL)
        return error_set(change->err, REPLY_NOT_FOUND, "the queue has been deleted");
    if (queue_traits(queue)->is_replicated)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "%s is replicated: move it with add_member and delete_member",
                         queue_label(queue).text);
    if (queue->exclusive)
        return error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "%s is exclusive, and stays with its connection", queue_label(queue).text);
    if (queue->relocation.to != 0)
        return queue->relocation.to == node ||
               error_set(change->err, REPLY_PRECONDITION_FAILED,
                         "%s is being moved to another node already", queue_label(queue).text);
    queue->last_relocation_end = RELOCATION_DONE;
    if (queue->home == node)
        return true;
    queue->relocation = (struct relocation_def){node, change->catalog->applied};
    state_notify(change->catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
    return true;
}

static void end(struct catalog *catalog, struct queue_def *queue, enum relocation_end how) {
    uint32_t home = how == RELOCATION_DONE ? queue->relocation.to : queue->home;
    struct members members = {.version = queue->members.version};
    members_add(&members, home);
    queue->relocation = (struct relocation_def){0};
    queue->last_relocation_end = how;
    queue_place(catalog, queue, home, &members);
}

bool apply_end_relocation(struct change *change) {
    const struct command_end_relocation *command = &change->command->end_relocation;
    struct queue_def *queue = catalog_queue_by_id(change->catalog, command->id);
    if (queue != NULL && queue->relocation.to != 0 && queue->relocation.number == command->number)
        end(change->catalog, queue, command->how);
    return true;
}

void relocations_abandon(struct catalog *catalog, uint32_t node) {
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue->relocation.to != 0 && (queue->relocation.to == node || queue->home == node))
            end(catalog, queue, RELOCATION_NODE_LOST);
}

const char *relocation_problem(enum relocation_end how) {
    static const char *const problems[RELOCATION_ENDS] = {
        [RELOCATION_CANCELLED] = "it was cancelled",
        [RELOCATION_NODE_LOST] = "one of the two nodes stopped or could not be reached",
        [RELOCATION_UNREADABLE] = "a file of the queue is damaged",
        [RELOCATION_STALLED] = "the new node's disk was full or too slow",
    };
    return problems[how];
}
