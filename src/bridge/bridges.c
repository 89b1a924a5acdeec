/* Keeps the node's links in step with the catalog. */
#include "bridge/link.h"
#include "bridge/settings.h"
#include "bridge/state.h"
#include "broker/broker.h"
#include "os/os.h"
#include "os/tls.h"

enum { TICK_MS = 100 };

/* Far above the numbers of clients' connections, with which they share exclusive queues' owners. */
static const uint64_t FIRST_CONNECTION = UINT64_C(1) << 62;

static void retire(struct bridges *bridges, struct link *link, bool is_replaced) {
    name_map_remove(&bridges->links, &link->named);
    list_push_back(&bridges->leaving, &link->in_leaving);
    bridges->walked = NULL;
    link_retire(link, is_replaced);
}

void bridges_define(struct bridges *bridges, const struct link_plan *plan) {
    struct buffer key = {0};
    link_put_key(&key, plan);
    struct link *link = (void *)name_map_find(&bridges->links, buffer_bytes(&key));
    if (link != NULL && link->survey != bridges->survey && !link_follows(link, plan)) {
        retire(bridges, link, true);
        link = NULL;
    }
    if (link == NULL) {
        link = link_new(bridges, plan, buffer_bytes(&key));
        name_map_insert(&bridges->links, &link->named);
    }
    link->survey = bridges->survey;
    link->parameter = plan->parameter;
    buffer_free(&key);
}

/* Links' own exchanges and queues are left out, or two sites would make links without end. */
static void define_federation(struct bridges *bridges, const struct vhost *vhost) {
    catalog_for_each (struct exchange, exchange, &vhost->exchanges)
        if (policy_federates(exchange->policy) && !exchange->internal)
            upstreams_define_links(bridges, exchange->policy,
                                   (struct link_plan){&exchange_link, vhost, exchange->name,
                                                      .subject_id = exchange->id});
    catalog_for_each (struct queue_def, queue, &vhost->queues)
        if (policy_federates(queue->policies[POLICY_USER]) && !queue_traits(queue)->is_log &&
            !setting_is(queue->arguments, "x-internal-purpose", "federation"))
            upstreams_define_links(
                bridges, queue->policies[POLICY_USER],
                (struct link_plan){&queue_link, vhost, queue->name, .subject_id = queue->id});
}

static void define_links_of(struct bridges *bridges, const struct vhost *vhost) {
    bool has_upstream = false;
    catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters) {
        const struct link_kind *kind =
            bytes_is(parameter->component, COMPONENT_SHOVEL)           ? &shovel_link
            : bytes_is(parameter->component, COMPONENT_MIGRATED_QUEUE) ? &migration_link
                                                                       : NULL;
        bridges->parameter_count += !bytes_is(parameter->component, COMPONENT_MIGRATION_TALLY);
        has_upstream |= bytes_is(parameter->component, COMPONENT_UPSTREAM);
        if (kind != NULL)
            bridges_define(bridges,
                           &(struct link_plan){kind, vhost, parameter->own_name, parameter->id,
                                               parameter, parameter->settings});
    }
    if (has_upstream)
        define_federation(bridges, vhost);
}

/* Each link's `parameter` is valid after this. */
static void survey(struct bridges *bridges) {
    if (!bridges->is_stale)
        return;
    bridges->is_stale = false;
    bridges->survey++;
    bridges->parameter_count = 0;
    catalog_for_each (struct vhost, vhost, &bridges->catalog->vhosts)
        define_links_of(bridges, vhost);
    for (struct link *link = (void *)name_map_first(&bridges->links), *next; link != NULL;
         link = next) {
        next = (void *)name_map_next(&bridges->links, &link->named);
        if (link->survey != bridges->survey)
            retire(bridges, link, false);
    }
}

static void check_all(struct bridges *bridges) {
    survey(bridges);
    catalog_for_each (struct link, link, &bridges->links)
        link_check(link);
    catalog_for_each_linked (struct link, link, &bridges->leaving, in_leaving)
        link_check(link);
    catalog_for_each_linked (struct parameter_watcher, watcher, &bridges->watchers, in_bridges)
        watcher->check(watcher);
    if (bridges->parameter_count > 0)
        placement_check(bridges);
    if (bridges->parameter_count > 0 || !list_is_empty(&bridges->leaving))
        timer_start(bridges->loop, &bridges->tick, TICK_MS);
}

static void on_tick(struct timer *timer) {
    check_all(container_of(timer, struct bridges, tick));
}

/* A survey walks every queue of a virtual host that has an upstream, so a change waits for the next
 * tick, if one is due. */
static void note_change(struct bridges *bridges) {
    bridges->is_stale = true;
    if (bridges->is_started && !timer_is_running(&bridges->tick))
        timer_start(bridges->loop, &bridges->tick, 0);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct bridges *bridges = container_of(observer, struct bridges, observer);
    if (event->change == CATALOG_VHOST_REMOVING) {
        catalog_for_each (struct link, link, &bridges->links)
            link_leave_vhost(link, event->vhost);
        catalog_for_each_linked (struct link, link, &bridges->leaving, in_leaving)
            link_leave_vhost(link, event->vhost);
    } else if (event->change == CATALOG_PARAMETERS_CHANGED ||
               (event->exchange != NULL && event->exchange->vhost->parameters.count > 0) ||
               (event->queue != NULL && event->queue->vhost->parameters.count > 0 &&
                (event->change == CATALOG_QUEUE_CHANGED ||
                 policy_federates(event->queue->policies[POLICY_USER])))) {
        note_change(bridges);
    }
}

struct bridges *bridges_new(const struct bridge_options *options) {
    const struct broker_options *parts = broker_parts(options->broker);
    struct bridges *bridges = memory_alloc(sizeof *bridges);
    *bridges = (struct bridges){.options = *options,
                                .loop = os_loop(options->os),
                                .catalog = parts->catalog,
                                .peers = parts->peers,
                                .alarms = parts->alarms,
                                .observer.changed = on_catalog_change,
                                .links.key = &os_loop(options->os)->hash_key,
                                .tick.run = on_tick,
                                .next_connection = FIRST_CONNECTION};
    return bridges;
}

/* Observing after the broker means hearing of removals before it. */
void bridges_start(struct bridges *bridges) {
    bridges->is_started = true;
    catalog_observe(bridges->catalog, &bridges->observer);
    note_change(bridges);
}

void bridges_watch(struct bridges *bridges, struct parameter_watcher *watcher) {
    list_push_back(&bridges->watchers, &watcher->in_bridges);
}

bool bridges_wind_down(struct bridges *bridges) {
    if (!bridges->is_started)
        return true;
    bridges->is_stopping = true;
    check_all(bridges);
    catalog_for_each (struct link, link, &bridges->links)
        if (link->phase != LINK_IDLE)
            return false;
    return list_is_empty(&bridges->leaving);
}

void bridges_free(struct bridges **pointer) {
    struct bridges *bridges = *pointer;
    if (bridges == NULL)
        return;
    for (struct link *link; (link = (void *)name_map_first(&bridges->links)) != NULL;)
        retire(bridges, link, true);
    for (struct list_node *node; (node = list_pop_front(&bridges->leaving)) != NULL;)
        link_destroy(container_of(node, struct link, in_leaving));
    catalog_unobserve(&bridges->observer);
    timer_stop(bridges->loop, &bridges->tick);
    name_map_free(&bridges->links);
    tls_context_free(&bridges->tls);
    bytes_free(&bridges->tls_key);
    free(bridges);
    *pointer = NULL;
}

struct link *bridges_next_link(struct bridges *bridges, const struct link *previous) {
    if (previous != NULL)
        return (void *)name_map_next(&bridges->links, &previous->named);
    survey(bridges);
    return (void *)name_map_first(&bridges->links);
}

struct link *bridges_link_at(struct bridges *bridges, size_t position) {
    survey(bridges);
    bool goes_on = bridges->walked != NULL && position == bridges->walked_position + 1;
    struct link *link = bridges_next_link(bridges, goes_on ? bridges->walked : NULL);
    for (size_t i = goes_on ? position : 0; i < position && link != NULL; i++)
        link = bridges_next_link(bridges, link);
    bridges->walked_position = position;
    return bridges->walked = link;
}
