#include "admin/queue_walk.h"

#include "admin/json.h"
#include "broker/stats.h"
#include "os/os.h"

/* Ids rise in the order of the map, so a walk whose next queue has gone can find its place. */
static struct queue_def *resume(const struct queue_walk *walk, const struct catalog *catalog) {
    if (walk->next_id == UINT64_MAX)
        return NULL;
    if (walk->next_id > 0 && walk->generation == catalog->generation)
        return walk->next;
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
        walk->next = (void *)name_map_next(&queue->vhost->queues, &queue->named);
        walk->next_id = walk->next != NULL ? walk->next->id : UINT64_MAX;
        walk->generation = catalog->generation;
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

struct run {
    struct queue_walk walk;
    void (*visit)(void *ctx, const struct queue_def *queue, size_t vhost);
    void (*done)(struct request *req, void *ctx);
    void *ctx;
};

static void run_slice(struct request *req, void *ctx) {
    struct run *run = ctx;
    for (size_t i = 0; i < QUEUES_PER_SLICE; i++) {
        const struct queue_def *queue = queue_walk_next(&run->walk, request_node(req)->catalog);
        if (queue == NULL) {
            run->done(req, run->ctx);
            return;
        }
        run->visit(run->ctx, queue, run->walk.index);
    }
    request_later(req, run_slice, run);
}

void queue_walk_run(struct request *req, json_t *vhosts,
                    void (*visit)(void *ctx, const struct queue_def *queue, size_t vhost),
                    void (*done)(struct request *req, void *ctx), void *ctx) {
    struct run *run = request_alloc(req, sizeof *run);
    *run = (struct run){{.vhosts = vhosts}, visit, done, ctx};
    run_slice(req, run);
}

struct counting {
    const struct admin_options *node;
    bool for_each_vhost;
    void (*done)(struct request *req, void *ctx, const struct queue_totals *totals);
    void *ctx;
    struct queue_totals totals[];
};

static void count_queue(void *ctx, const struct queue_def *queue, size_t vhost) {
    struct counting *counting = ctx;
    struct queue_totals *totals = &counting->totals[counting->for_each_vhost ? vhost : 0];
    struct queue_report report;
    bool is_backlog = !queue_traits(queue)->is_log; /* a stream keeps messages that were read */
    if (is_backlog)
        depth_add_past(&totals->depth, os_loop(counting->node->os), broker_queue_meter(queue));
    if (broker_queue_report(counting->node->broker, queue, &report)) {
        if (is_backlog)
            depth_add_present(&totals->depth, &report);
        totals->consumers += report.consumers;
    } else if (broker_readers_report(queue, &report)) {
        totals->consumers += report.consumers;
    }
}

static void counted(struct request *req, void *ctx) {
    struct counting *counting = ctx;
    counting->done(req, counting->ctx, counting->totals);
}

void queue_totals_count(struct request *req, json_t *vhosts, bool for_each_vhost,
                        void (*done)(struct request *req, void *ctx,
                                     const struct queue_totals *totals),
                        void *ctx) {
    size_t count = for_each_vhost ? json_array_size(vhosts) : 1;
    struct counting *counting =
        request_alloc(req, sizeof *counting + count * sizeof(struct queue_totals));
    *counting = (struct counting){request_node(req), for_each_vhost, done, ctx};
    queue_walk_run(req, vhosts, count_queue, counted, counting);
}
