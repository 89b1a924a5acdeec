#include "admin/queue_walk.h"

#include "admin/json.h"
#include "broker/stats.h"
#include "os/os.h"

/* Ids rise in the order of the map, so a walk whose next queue has gone can find its place. */
static struct queue_def *resume(const struct queue_walk *walk, const struct catalog *catalog) {
    if (walk->next_id == UINT64_MAX)
        return NULL;
    struct queue_def *next = walk->next_id > 0 ? catalog_queue_by_id(catalog, walk->next_id) : NULL;
    if (next != NULL)
        return next;
    const struct vhost *vhost =
        catalog_find_vhost(catalog, json_bytes(json_array_get(walk->vhosts, walk->index)));
    if (vhost != NULL)
        catalog_for_each (struct queue_def, queue, &vhost->queues)
            if (queue->id >= walk->next_id)
                return queue;
    return NULL;
}

struct queue_def *queue_walk_next(struct queue_walk *walk, const struct catalog *catalog) {
    for (; walk->index < json_array_size(walk->vhosts); walk->index++, walk->next_id = 0) {
        struct queue_def *queue = resume(walk, catalog);
        if (queue == NULL)
            continue;
        const struct queue_def *next = (void *)name_map_next(&queue->vhost->queues, &queue->named);
        walk->next_id = next != NULL ? next->id : UINT64_MAX;
        return queue;
    }
    return NULL;
}

json_t *request_vhost_names(struct request *req) {
    json_t *names = request_keep(req, json_array());
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
        json_array_append_new(names, json_from_bytes(vhost->name));
    return names;
}

struct counting {
    struct queue_walk walk;
    bool for_each_vhost;
    void (*done)(struct request *req, void *ctx, const struct queue_totals *totals);
    void *ctx;
    struct queue_totals totals[];
};

static void count_slice(struct request *req, void *ctx) {
    struct counting *counting = ctx;
    const struct admin_options *node = request_node(req);
    for (size_t i = 0; i < QUEUES_PER_SLICE; i++) {
        const struct queue_def *queue = queue_walk_next(&counting->walk, node->catalog);
        if (queue == NULL) {
            counting->done(req, counting->ctx, counting->totals);
            return;
        }
        struct queue_report report;
        if (!broker_queue_report(node->broker, queue, &report))
            continue;
        struct queue_totals *totals =
            &counting->totals[counting->for_each_vhost ? counting->walk.index : 0];
        depth_add_queue(&totals->depth, os_loop(node->os), &report);
        totals->consumers += report.consumers;
    }
    request_later(req, count_slice, counting);
}

void queue_totals_count(struct request *req, json_t *vhosts, bool for_each_vhost,
                        void (*done)(struct request *req, void *ctx,
                                     const struct queue_totals *totals),
                        void *ctx) {
    size_t count = for_each_vhost ? json_array_size(vhosts) : 1;
    struct counting *counting =
        request_alloc(req, sizeof *counting + count * sizeof(struct queue_totals));
    *counting = (struct counting){{.vhosts = vhosts}, for_each_vhost, done, ctx};
    count_slice(req, counting);
}
