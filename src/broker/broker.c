#include "broker/state.h"

#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/audit/changes.h"
#include "broker/forwarder.h"
#include "broker/proxy.h"
#include "broker/relocation/relocation.h"
#include "broker/session_state.h"
#include "broker/taps.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "os/os.h"
#include "queue/handover.h"
#include "store/disk_log.h"
#include "store/store.h"

#include <inttypes.h>

enum {
    DEFAULT_SNAPSHOT_EVERY_BYTES = 8 * 1024 * 1024,
    SMALLEST_STREAM_FILE_BYTES = 64 * 1024,
    CATALOG_LOG_ID = STORE_TWINNED_LOG,
};

struct resident *resident_of(struct queue_def *def) {
    if (def->attachment == NULL) {
        struct resident *resident = memory_zalloc(sizeof *resident);
        resident->def = def;
        def->attachment = resident;
    }
    return def->attachment;
}

/* `live` is not empty if the queue has just been moved here. Its log is then on disk, even if the
 * queue is transient. */
static void open_replica(struct broker *broker, struct resident *resident, struct slice live) {
    const struct queue_def *def = resident->def;
    bool has_arrived = live.bytes.len > 0;
    resident->is_dormant = false;
    if (!queue_traits(def)->is_replicated) {
        resident->log = store_open_log(broker->parts.store, def->log_id,
                                       has_arrived || queue_outlives_restart(def) ? LOG_DURABLE
                                                                                  : LOG_TEMPORARY);
    } else {
        resident->group = group_open(broker->parts.groups, def->log_id, &def->members);
        resident->log = group_log(resident->group);
    }
    resident->queue = queue_open(&broker->host, def, resident->log);
    queue_continue(resident->queue, live);
    if (has_arrived && broker->stopping)
        queue_stop(resident->queue);
    vhost_meter(broker, def->vhost);
}

void resident_wake(struct broker *broker, struct resident *resident) {
    if (!resident->is_dormant)
        return;
    open_replica(broker, resident, (struct slice){0});
    if (broker->stopping)
        queue_stop(resident->queue);
}

/* Whether the queue, if it is empty, has nothing to do until it gets mail. */
static bool may_lie_dormant(const struct broker *broker, const struct queue_def *def) {
    if (def->type != QUEUE_CLASSIC || !queue_outlives_restart(def) || def->relocation.to != 0 ||
        !members_has(&def->members, broker->self))
        return false;
    struct queue_settings settings;
    queue_settings_resolve(&settings, def, broker->parts.queue_defaults);
    return settings.expires_ms == UNLIMITED;
}

/* Keeps the queue's past levels in the last minute's totals. A vhost that is being deleted has no
 * meter. */
static void keep_past_depth(struct broker *broker, const struct resident *resident) {
    struct meter *heir = resident->def->vhost->attachment;
    if (queue_traits(resident->def)->hands_out)
        meter_keep_past_levels(heir != NULL ? heir : &broker->meter, queue_meter(resident->queue),
                               broker->loop);
}

static void close_replica(struct broker *broker, struct resident *resident, bool destroy) {
    if (resident->queue == NULL)
        return;
    forwarder_free(&resident->forwarder);
    keep_past_depth(broker, resident);
    queue_close(&resident->queue);
    resident->log = NULL;
    resident->leader = 0;
    if (resident->group != NULL)
        (destroy ? group_destroy : group_close)(&resident->group);
    else if (destroy)
        store_destroy_log(broker->parts.store, resident->def->log_id);
}

/* Retention frees the disk a file at a time, so a stream's files are no larger than its segments.
 */
static void size_files(struct broker *broker, const struct resident *stream) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, stream->def, broker->parts.queue_defaults);
    group_set_segment_bytes(
        stream->group, max_u64((uint64_t)settings.segment_size_bytes, SMALLEST_STREAM_FILE_BYTES));
}

static void follow_definition(struct broker *broker, struct queue_def *def) {
    struct resident *resident = resident_of(def);
    resident->is_dormant = resident->is_dormant && may_lie_dormant(broker, def);
    struct slice live = relocation_conclude(resident);
    if (!members_has(&def->members, broker->self)) {
        close_replica(broker, resident, true);
    } else if (resident->is_dormant) {
        vhost_meter(broker, def->vhost);
    } else if (resident->queue == NULL) {
        open_replica(broker, resident, live);
    } else {
        if (resident->group != NULL)
            group_set_members(resident->group, &def->members);
        queue_definition_changed(resident->queue);
    }
    if (resident->group != NULL && queue_traits(def)->is_log)
        size_files(broker, resident);
    for (int role = 0; role < PROXY_ROLES; role++)
        if (resident->proxies[role] != NULL)
            proxy_definition_changed(resident->proxies[role]);
    relocation_begin(broker, resident);
}

static void evict(struct broker *broker, struct queue_def *def, bool deleted) {
    struct resident *resident = def->attachment;
    if (resident == NULL)
        return;
    relocation_drop(resident, deleted);
    close_replica(broker, resident, deleted);
    for (int role = 0; role < PROXY_ROLES; role++)
        proxy_free(&resident->proxies[role], deleted);
    free(resident);
    def->attachment = NULL;
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct broker *broker = container_of(observer, struct broker, observer);
    if (event->change == CATALOG_QUEUE_ADDED || event->change == CATALOG_QUEUE_CHANGED) {
        if (broker->started && event->change == CATALOG_QUEUE_ADDED)
            resident_of(event->queue)->is_dormant = true;
        if (broker->started)
            follow_definition(broker, event->queue);
    } else if (event->change == CATALOG_QUEUE_REMOVING) {
        evict(broker, event->queue, true);
    } else if (event->change == CATALOG_EXCHANGE_REMOVING) {
        meter_detach(&event->exchange->attachment);
        history_forget(broker, event->exchange->id);
    } else if (event->change == CATALOG_VHOST_ADDED && broker->started) {
        events_provide_exchange(broker);
    } else if (event->change == CATALOG_VHOST_REMOVING) {
        sessions_leave_vhost(broker, event->vhost);
        meter_detach(&event->vhost->attachment);
    }
}

static struct broker *broker_of(struct queue_host *host) {
    return container_of(host, struct broker, host);
}

static void host_post(struct queue_host *host, const struct mail *mail) {
    post_mail(broker_of(host), mail);
}

static size_t host_live_nodes(struct queue_host *host, uint32_t nodes[CLUSTER_NODES_MAX]) {
    struct peer_info peers[CLUSTER_NODES_MAX];
    size_t known = peers_list(broker_of(host)->parts.peers, peers);
    size_t live = 0;
    for (size_t i = 0; i < known; i++)
        if (peers[i].is_up)
            nodes[live++] = peers[i].id;
    return live;
}

static void host_halt(struct queue_host *host) {
    os_halt(broker_of(host)->parts.os);
}

static bool host_is_gone(struct queue_host *host, uint32_t node) {
    return peers_is_gone(broker_of(host)->parts.peers, node);
}

/* An entry that a majority cannot store would block the acknowledgements, purges and deletions
 * behind it. All leaders fill the same disks, so each uses only a share of the free space. */
static bool host_replicas_have_room(struct queue_host *host, const struct queue_def *def,
                                    uint64_t bytes) {
    enum { SHARES = 8 };
    struct broker *broker = broker_of(host);
    if (broker->replicated_in_turn != broker->loop->turn)
        broker->replicated_bytes = 0;
    broker->replicated_in_turn = broker->loop->turn;
    unsigned with_room = 0;
    for (unsigned i = 0; i < def->members.count; i++) {
        uint32_t node = def->members.nodes[i];
        uint64_t spare = alarms_spare_bytes_on_node(broker->parts.alarms, node);
        uint64_t coming =
            groups_bytes_in_flight(broker->parts.groups, node) + broker->replicated_bytes;
        with_room += bytes <= spare && coming <= spare / SHARES;
    }
    if (2 * with_room <= def->members.count)
        return false;
    broker->replicated_bytes += bytes;
    return true;
}

struct broker *broker_new(const struct broker_options *options) {
    struct broker *broker = memory_zalloc(sizeof *broker);
    broker->parts = *options;
    broker->loop = os_loop(options->os);
    broker->self = peers_self(options->peers);
    broker->host = (struct queue_host){.loop = broker->loop,
                                       .clock = options->clock,
                                       .defaults = options->queue_defaults,
                                       .node = broker->self,
                                       .sync = options->sync,
                                       .snapshot_every_bytes = options->snapshot_every_bytes,
                                       .post = host_post,

                                       .replicas_have_room = host_replicas_have_room,
                                       .live_nodes = host_live_nodes,
                                       .is_gone = host_is_gone,
                                       .halt = host_halt};
    if (options->snapshot_every_bytes == 0)
        broker->host.snapshot_every_bytes = DEFAULT_SNAPSHOT_EVERY_BYTES;
    broker->unroutable.key = &broker->loop->hash_key;
    broker->observer.changed = on_catalog_change;
    catalog_observe(options->catalog, &broker->observer);
    post_start(broker);
    histories_start(broker);
    relocations_start(broker);
    broker->taps = taps_new(broker);
    events_start(broker);
    broker->trail = audit_trail_new(options->os, options->peers, &options->audit);
    broker->recorder = change_recorder_new(broker);
    return broker;
}

/* A crash can come between a change of the catalog and the deletion of a log. */
static void destroy_stray_logs(struct broker *broker, const uint64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct queue_def *def = catalog_queue_by_log_id(broker->parts.catalog, ids[i]);
        if (ids[i] == CATALOG_LOG_ID || (def != NULL && members_has(&def->members, broker->self)))
            continue;
        /* The commits that were lost may have held its declaration. */
        if (def == NULL && disk_log_has_forgotten(disk_log_open(broker->parts.store, ids[i])))
            logger_write(&broker->loop->logger, LEVEL_WARNING,
                         "the salvaged log %016" PRIx64 " belongs to no queue; its files are kept",
                         ids[i]);
        else
            store_destroy_log(broker->parts.store, ids[i]);
    }
}

static int compare_ids(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

void broker_start(struct broker *broker) {
    broker->started = true;
    size_t count;
    uint64_t *ids = store_list_logs(broker->parts.store, &count);
    destroy_stray_logs(broker, ids, count);
    catalog_for_each_linked (struct queue_def, def, &broker->parts.catalog->queues, in_catalog) {
        resident_of(def)->is_dormant =
            count == 0 || bsearch(&def->log_id, ids, count, sizeof *ids, compare_ids) == NULL;
        follow_definition(broker, def);
    }
    free(ids);
    events_provide_exchange(broker);
}

struct audit_trail *broker_trail(const struct broker *broker) {
    return broker->trail;
}

const struct broker_options *broker_parts(const struct broker *broker) {
    return &broker->parts;
}

void broker_stop(struct broker *broker) {
    broker->stopping = true;
    catalog_for_each_linked (struct queue_def, def, &broker->parts.catalog->queues, in_catalog) {
        const struct resident *resident = def->attachment;
        if (resident != NULL && resident->queue != NULL)
            queue_stop(resident->queue);
    }
}

/* A stop waits for settlements, or their messages would be delivered again. */
static bool has_settlements_under_way(const struct proxy *proxy) {
    for (size_t i = 0; proxy != NULL && i < proxy->requests.count; i++) {
        const struct request *request = ring_at(&proxy->requests, i, sizeof *request);
        if (request->mail.kind == MAIL_SETTLE)
            return peers_have_majority(proxy->broker->parts.peers);
    }
    return false;
}

bool broker_is_stopped(const struct broker *broker) {
    catalog_for_each_linked (struct queue_def, def, &broker->parts.catalog->queues, in_catalog) {
        const struct resident *resident = def->attachment;
        if (resident != NULL && resident->queue != NULL && !queue_is_stopped(resident->queue))
            return false;
        if (resident != NULL && has_settlements_under_way(resident->proxies[PROXY_WRITER]))
            return false;
    }
    return broker->mail.count == 0 && broker->unstored_bytes == 0 &&
           audit_trail_drain(broker->trail);
}

void broker_free(struct broker **handle) {
    struct broker *broker = *handle;
    if (broker == NULL)
        return;
    *handle = NULL;
    struct catalog *catalog = broker->parts.catalog;
    catalog_unobserve(&broker->observer);
    catalog_for_each_linked (struct queue_def, def, &catalog->queues, in_catalog)
        evict(broker, def, false);
    timer_stop(broker->loop, &broker->stalls.timer);
    sessions_free(broker);
    inquiries_free(broker);
    releases_free(broker);
    task_cancel(&broker->forwarding.task);
    catalog_for_each (struct vhost, vhost, &catalog->vhosts) {
        meter_detach(&vhost->attachment);
        catalog_for_each (struct exchange, exchange, &vhost->exchanges)
            meter_detach(&exchange->attachment);
    }
    post_stop(broker);
    histories_free(broker);
    relocations_stop(broker);
    taps_free(&broker->taps);
    change_recorder_free(&broker->recorder);
    audit_trail_free(&broker->trail);
    events_stop(broker);
    route_free(&broker->route);
    unroutable_free(broker);
    meter_free(&broker->meter);
    free(broker);
}
