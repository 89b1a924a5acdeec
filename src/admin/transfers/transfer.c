/* The transfers of one node: those that were started here, and those that it has taken over. */
#include "admin/transfers/mover.h"

#include "admin/http/route.h"
#include "os/os.h"

#include <inttypes.h>

enum { MAX_RUNNING = 16, MAX_REMEMBERED = 64 };

static json_t *describe(const struct mover *mover) {
    json_t *row = json_copy(mover->description);
    transfer_status_describe(&mover->status, row);
    return row;
}

static void forget(struct movers *movers, struct mover *mover) {
    if (mover->status.is_running) {
        mover_fail(mover, "the node is stopping");
        mover_finish(mover);
    }
    list_remove(&mover->in_all);
    movers->count--;
    destinations_free(&mover->status.destinations);
    json_decref(mover->description);
    free(mover);
}

static void forget_oldest_finished(struct movers *movers) {
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (!mover->status.is_running) {
            forget(movers, mover);
            return;
        }
    }
}

static json_t *describe_order(const struct movers *movers, const struct move_order *order) {
    const struct queue_def *destination = order->destination;
    const struct principal *user = order->access.principal;
    return json_pack(
        "{so ss so so so? ss so so? sI sn}", "id",
        json_sprintf("%016" PRIx64, os_random_u64(movers->node->os)), "kind",
        destination != NULL ? "move" : "replay", "vhost",
        json_from_bytes(order->source->vhost->name), "source", json_from_bytes(order->source->name),
        "destination", destination != NULL ? json_from_bytes(destination->name) : NULL, "node",
        movers->node->node_name, "user", json_from_bytes(user != NULL ? user->name : BYTES("")),
        "rate", order->rate != 0 ? json_integer((json_int_t)order->rate) : NULL, "started_at",
        (json_int_t)movers->loop->wall_ms, "finished_at");
}

static bool may_start_one(const struct movers *movers, bool is_dry_run, struct error *err) {
    unsigned alarms = alarms_in_cluster(movers->node->alarms);
    if (alarms != 0 && !is_dry_run)
        return error_set(err, REPLY_RESOURCE_ERROR, "moving is blocked: a node is %s",
                         alarms_reason(alarms));
    if (movers->is_stopping)
        return error_set(err, REPLY_RESOURCE_ERROR, "this node is stopping");
    return movers->running < MAX_RUNNING ||
           error_set(err, REPLY_PRECONDITION_FAILED, "this node is running %d transfers already",
                     MAX_RUNNING);
}

static struct mover *add(struct movers *movers, struct move_order *order, json_t *description) {
    if (movers->count >= MAX_REMEMBERED)
        forget_oldest_finished(movers);
    struct mover *mover = mover_new(movers, order, description);
    /* Observing after the broker means hearing of removals before it. */
    if (!list_is_linked(&movers->observer.in_catalog)) {
        catalog_observe(movers->node->catalog, &movers->observer);
        alarms_watch(movers->node->alarms, &movers->alarm_watcher);
    }
    list_push_back(&movers->all, &mover->in_all);
    movers->count++;
    movers->running++;
    return mover;
}

json_t *movers_start(struct movers *movers, struct move_order *order, struct error *err) {
    if (!may_start_one(movers, order->is_dry_run, err))
        return NULL;
    struct mover *mover = add(movers, order, describe_order(movers, order));
    if (!order->is_dry_run)
        record_store(&mover->record, order, mover->description);
    return describe(mover);
}

static void resume(struct movers *movers, const struct vhost *vhost,
                   const struct vhost_parameter *record) {
    struct move_order order;
    json_t *description = record_read(movers->node->catalog, record, &order);
    if (description == NULL) {
        record_discard(movers->node->catalog, vhost, record);
        return;
    }
    json_set_bytes(description, "node", bytes_of(movers->node->node_name));
    struct mover *mover = add(movers, &order, description);
    record_adopt(&mover->record, vhost, record);
    mover->status.is_resumed = true;
    mover->status.moved = mover->status.scanned = record->run.moved;
    logger_write(&movers->loop->logger, LEVEL_INFO, "transfer %.*s goes on here",
                 BYTES_ARG(record->own_name));
}

static struct mover *find(const struct movers *movers, struct bytes id) {
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (bytes_equal(id, json_bytes(json_object_get(mover->description, "id"))))
            return mover;
    return NULL;
}

static void interrupt(struct mover *mover) {
    if (!mover->status.is_running || mover->status.outcome != NULL)
        return;
    mover->is_interrupted = true;
    mover_wind_down(mover, "interrupted", NULL);
}

static void follow_records(struct parameter_watcher *watcher) {
    struct movers *movers = container_of(watcher, struct movers, parameter_watcher);
    for (struct list_node *node = list_first(&movers->all); node != NULL;) {
        struct mover *mover = container_of(node, struct mover, in_all);
        node = list_next(&movers->all, node);
        if (mover->status.is_running && record_has_left(&mover->record))
            interrupt(mover);
        else if (!mover->status.is_running && mover->is_interrupted)
            forget(movers, mover);
    }
    catalog_for_each (struct vhost, vhost, &movers->node->catalog->vhosts)
        catalog_for_each (struct vhost_parameter, record, &vhost->parameters)
            if (bytes_is(record->component, COMPONENT_TRANSFER) && !movers->is_stopping &&
                bridges_runs_here(movers->node->bridges, record) &&
                find(movers, record->own_name) == NULL)
                resume(movers, vhost, record);
}

json_t *movers_list(const struct movers *movers) {
    json_t *rows = json_array();
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (mover->status.is_running || !mover->is_interrupted)
            json_array_append_new(rows, describe(mover));
    return rows;
}

void movers_cancel(struct movers *movers, struct bytes id) {
    struct mover *mover = find(movers, id);
    if (mover != NULL && mover->status.is_running)
        mover_wind_down(mover, "cancelled", NULL);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct movers *movers = container_of(observer, struct movers, observer);
    if (event->change != CATALOG_VHOST_REMOVING)
        return;
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all) {
        if (mover->status.is_running && mover->vhost == event->vhost) {
            mover_fail(mover, "the virtual host was deleted");
            mover_finish(mover);
        }
    }
}

static void on_alarms_changed(struct alarm_watcher *watcher) {
    struct movers *movers = container_of(watcher, struct movers, alarm_watcher);
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        if (mover->status.is_running)
            task_schedule(movers->loop, &mover->step);
}

bool movers_wind_down(void *state) {
    struct movers *movers = state;
    catalog_for_each_linked (struct mover, mover, &movers->all, in_all)
        interrupt(mover);
    movers->is_stopping = true;
    return movers->running == 0;
}

void *movers_new(struct admin *admin) {
    struct movers *movers = memory_zalloc(sizeof *movers);
    movers->node = admin_node(admin);
    movers->loop = os_loop(movers->node->os);
    movers->observer.changed = on_catalog_change;
    movers->alarm_watcher.changed = on_alarms_changed;
    movers->parameter_watcher.check = follow_records;
    bridges_watch(movers->node->bridges, &movers->parameter_watcher);
    return movers;
}

void movers_free(void *state) {
    struct movers *movers = state;
    catalog_unobserve(&movers->observer);
    list_remove(&movers->alarm_watcher.in_alarms);
    list_remove(&movers->parameter_watcher.in_bridges);
    for (struct list_node *link; (link = list_pop_front(&movers->all)) != NULL;)
        forget(movers, container_of(link, struct mover, in_all));
    free(movers);
}
