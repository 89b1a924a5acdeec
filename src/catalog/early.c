/* Applying a command before it is on any disk, because a restart would undo it anyway.
 *
 * On a lone node only a crash can undo an entry. In a cluster, the commands of a queue that dies
 * with its node are applied once a majority holds them in memory. A crash together with a partition
 * can still lose one that some node has applied. That node then restarts, which ends its clients'
 * connections and its transient queues, and reads the catalog anew. Until it notices, it knows a
 * queue that the others do not, so each term takes its ids from a range of its own. */
#include "catalog/driver.h"

#include "cluster/raft/group.h"

enum {
    IDS_PER_TERM = 1 << 28,
    EARLY_ENTRIES_MAX = 4096, /* beyond the last that a majority has synced */
};

bool apply_set_term(struct change *change) {
    if (change->catalog->term < change->command->set_term.term)
        change->catalog->term = change->command->set_term.term;
    return true;
}

void early_follow_term(struct catalog_driver *driver, uint64_t index) {
    struct catalog *catalog = driver->catalog;
    uint64_t term = catalog->term == 0 ? 0 : group_term_at(driver->options.group, index);
    if (term <= catalog->term)
        return;
    catalog->next_id += (term - catalog->term) * IDS_PER_TERM;
    catalog->term = term;
}

/* An auto-delete exchange may be durable, and may hold delayed messages. */
static bool leaves_alone(const struct queue_def *queue) {
    if (queue == NULL || queue->durable)
        return false;
    catalog_for_each_linked (struct binding, binding, &queue->incoming, in_destination)
        if (binding->source->auto_delete)
            return false;
    return true;
}

static bool all_leave_alone(const struct list *exclusive_queues) {
    if (exclusive_queues != NULL)
        catalog_for_each_linked (struct queue_def, queue, exclusive_queues, in_owner)
            if (!leaves_alone(queue))
                return false;
    return true;
}

static const struct queue_def *bound_queue(const struct catalog *catalog,
                                           const struct catalog_command *command) {
    const struct vhost *vhost = catalog_find_vhost(catalog, command->vhost);
    return vhost == NULL || command->binding.to_exchange
               ? NULL
               : vhost_find_queue(vhost, command->binding.destination);
}

static bool changes_only_transient_queues(const struct catalog *catalog,
                                          const struct catalog_command *command) {
    switch (command->op) {
    case CATALOG_ADD_QUEUE:
        return !command->add_queue.durable;
    case CATALOG_BIND: {
        const struct queue_def *queue = bound_queue(catalog, command);
        return queue != NULL && !queue->durable;
    }
    case CATALOG_UNBIND:
        return leaves_alone(bound_queue(catalog, command));
    case CATALOG_DELETE_QUEUE:
        return leaves_alone(catalog_queue_by_id(catalog, command->delete_queue.id));
    case CATALOG_RELEASE_OWNER:
        return all_leave_alone(catalog_exclusive_queues(catalog, command->release_owner.owner));
    default:
        return false;
    }
}

bool early_suits(const struct catalog_driver *driver, const struct catalog_command *command) {
    const struct catalog *catalog = driver->catalog;
    if (driver_is_alone(driver))
        return state_is_transient(catalog, command);
    return catalog->term != 0 && changes_only_transient_queues(catalog, command);
}

void early_enable(struct catalog_driver *driver) {
    struct catalog *catalog = driver->catalog;
    if (catalog->term != 0 || driver->has_asked_for_term || !driver->is_ready ||
        driver->options.group == NULL || driver_is_alone(driver) ||
        catalog_level(catalog) < CLUSTER_LEVEL_LOG_IDS)
        return;
    driver->has_asked_for_term = true;
    catalog_submit(
        catalog,
        &(struct catalog_command){CATALOG_SET_TERM, .set_term = {.term = log_term(driver->log)}},
        NULL, NULL);
}

bool early_is_held(const struct catalog_driver *driver, uint64_t index) {
    return driver->is_ready && driver->options.group != NULL &&
           index <= group_held(driver->options.group) &&
           index <= log_chosen(driver->log) + EARLY_ENTRIES_MAX;
}

/* A log that has only become shorter may yet get the entry back, and nothing is applied meanwhile.
 */
static bool is_lost(struct catalog_driver *driver) {
    struct early_entry *early = &driver->early;
    if (early->index == 0)
        return false;
    uint64_t term = group_term_at(driver->options.group, early->index);
    if (early->index > log_last(driver->log))
        return term > early->term;
    if (term != early->term)
        return true;
    if (early->index <= log_chosen(driver->log))
        *early = (struct early_entry){0};
    return false;
}

void early_restart_if_lost(struct catalog_driver *driver) {
    if (driver->is_broken || !is_lost(driver))
        return;
    logger_write(
        &driver->loop->logger, LEVEL_WARNING,
        "a change to a transient queue was applied here, but lost with a node that crashed; "
        "restarting, to read the definitions anew");
    driver->is_broken = true;
    driver->options.restart(driver->options.context);
}
