#include "sim/replicas.h"

#include "broker/stats.h"
#include "catalog/entities.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "queue/core/reduced.h"
#include "sim/run.h"
#include "sim/sweeper.h"

#include <inttypes.h>

enum { RETENTION_DUE_AT_OFFSET = 1000 };

/* Numbers by index or by term, where 0 is not known yet. */
struct findings {
    uint64_t *values;
    size_t capacity;
};

/* All that any replica of one log has shown. */
struct history {
    struct findings head_hashes, body_hashes, leaders;
    uint64_t committed, committed_by_term;
    struct {
        uint64_t boot, index; /* a restarted node's entries are read from its disk again */
    } compared[MAX_NODES];
    struct leadership_seen {
        uint64_t boot, term, inherited_index;
        bool is_known_to_others; /* or to its own disk: it has been elected, or has committed */
    } leaderships[MAX_NODES];    /* the last of each node */
};

struct replicas {
    struct run *run;
    struct id_map histories;
};

/* One node's copy of one log. */
struct replica {
    struct site *site;
    struct group *group;
    const struct queue_def *queue; /* NULL for the catalog's */
    struct group_status status;
};

struct replicas *replicas_new(struct run *run) {
    struct replicas *replicas = memory_alloc(sizeof *replicas);
    *replicas = (struct replicas){.run = run};
    return replicas;
}

static const struct queue_def *next_queue(const struct catalog *catalog,
                                          const struct queue_def *previous) {
    const struct list_node *node = previous == NULL
                                       ? list_first(&catalog->queues)
                                       : list_next(&catalog->queues, &previous->in_catalog);
    return node != NULL ? container_of(node, struct queue_def, in_catalog) : NULL;
}

/* Stops at the first visit that returns text, and returns that. */
static const char *visit_replicas(struct run *run, const char *(*visit)(const struct replica *)) {
    for (struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        const struct node_parts *parts = site_parts(site);
        struct replica replica;
        replica.site = site;
        replica.queue = NULL;
        for (bool more = parts != NULL; more;
             more = (replica.queue = next_queue(parts->catalog, replica.queue)) != NULL) {
            replica.group = replica.queue == NULL
                                ? groups_catalog(parts->groups)
                                : groups_find(parts->groups, replica.queue->log_id);
            if (replica.group == NULL)
                continue;
            group_status(replica.group, &replica.status);
            const char *text = visit(&replica);
            if (text != NULL)
                return text;
        }
    }
    return NULL;
}

static const char *name_of(const struct replica *replica) {
    return memory_printf(
        "'%.*s' on %s", BYTES_ARG(replica->queue != NULL ? replica->queue->name : BYTES("catalog")),
        replica->site->host_name);
}

static struct history *history_of(const struct replica *replica) {
    struct id_map *histories = &replica->site->run->replicas->histories;
    uint64_t id = replica->queue != NULL ? replica->queue->id : 0;
    if (id_map_get(histories, id) == NULL)
        id_map_put(histories, id, memory_zalloc(sizeof(struct history)));
    return id_map_get(histories, id);
}

/* Records the value, and returns false if another was recorded before. */
static bool agrees(struct findings *findings, uint64_t place, uint64_t value) {
    size_t known = findings->capacity;
    findings->values =
        array_reserve(findings->values, &findings->capacity, place + 1, sizeof value);
    memset(findings->values + known, 0, (findings->capacity - known) * sizeof value);
    if (findings->values[place] == 0)
        findings->values[place] = value;
    return findings->values[place] == value;
}

static void check_leader(const struct replica *replica, struct history *history) {
    const struct group_status *status = &replica->status;
    struct site *site = replica->site;
    if (!agrees(&history->leaders, status->term, peers_self(site_parts(site)->peers)))
        run_fail(site->run, "%s is the second leader of term %" PRIu64, name_of(replica),
                 status->term);
    if (status->term >= history->committed_by_term && status->last_index < history->committed)
        run_fail(site->run, "%s leads without committed entry %" PRIu64, name_of(replica),
                 history->committed);
}

/* A node that forgot a term in which it led could lead in it again, with other entries. */
static void check_memory(const struct replica *replica, struct history *history) {
    const struct group_status *status = &replica->status;
    struct site *site = replica->site;
    struct leadership_seen *leadership = &history->leaderships[site - site->run->sites];
    bool leads = status->role == REPLICA_LEADER;
    bool has_members_changed = replica->queue != NULL && replica->queue->members.version > 0;
    if (leadership->is_known_to_others && leadership->boot != site->boots &&
        site != site->run->damaged && !site->has_lost_data &&
        (leads ? status->term <= leadership->term
               : status->term < leadership->term && status->last_index > 0 && !has_members_changed))
        run_fail(site->run, "%s has forgotten that it led in term %" PRIu64, name_of(replica),
                 leadership->term);
    if (!leads)
        return;
    if (leadership->boot != site->boots || leadership->term != status->term)
        *leadership =
            (struct leadership_seen){site->boots, status->term, status->last_index, false};
    unsigned voters = 0;
    for (size_t i = 0; i < status->member_count; i++)
        voters += status->members[i].is_voter;
    leadership->is_known_to_others |=
        voters > 1 || status->commit_index > leadership->inherited_index;
}

static void compare_entries(const struct replica *replica, struct history *history) {
    struct site *site = replica->site;
    struct log *log = group_log(replica->group);
    uint64_t *boot = &history->compared[site - site->run->sites].boot;
    uint64_t *index = &history->compared[site - site->run->sites].index;
    if (*boot != site->boots)
        *index = 0;
    *boot = site->boots;
    struct log_entry entry;
    while (*index < log_committed(log) && log_read(log, *index + 1, &entry) == LOG_FOUND) {
        struct hash_key key = {0};
        uint64_t head_hash = hash_bytes(&key, (struct bytes){entry.head, entry.head_len});
        uint64_t body_hash = hash_bytes(&key, entry.body.bytes);
        bool is_whole = replica->queue == NULL || !batch_is_reduced(&entry);
        slice_release(&entry.body);
        if (entry.index > log_committed(log))
            break;
        if (!agrees(&history->head_hashes, entry.index, head_hash) ||
            (is_whole && !agrees(&history->body_hashes, entry.index, body_hash)))
            run_fail(site->run, "%s has committed another entry %" PRIu64 " than was before",
                     name_of(replica), entry.index);
        *index = entry.index;
    }
}

static const char *check_replica(const struct replica *replica) {
    struct history *history = history_of(replica);
    const struct group_status *status = &replica->status;
    if (status->role == REPLICA_LEADER)
        check_leader(replica, history);
    check_memory(replica, history);
    if (status->commit_index > history->committed) {
        history->committed = status->commit_index;
        history->committed_by_term = status->term;
    }
    if (replica->site->run->plan.compares_entries)
        compare_entries(replica, history);
    return NULL;
}

void replicas_check(struct replicas *replicas) {
    visit_replicas(replicas->run, check_replica);
}

static const char *find_lag(const struct replica *replica) {
    const struct group_status *status = &replica->status;
    if (status->leader == 0)
        return memory_printf("%s knows no leader", name_of(replica));
    if (status->is_repairing || status->commit_index < history_of(replica)->committed)
        return memory_printf("%s does not catch up", name_of(replica));
    return NULL;
}

static bool find_report(struct run *run, uint64_t id, struct queue_report *report) {
    for (unsigned i = 0; i < run->plan.node_count; i++) {
        const struct node_parts *parts = site_parts(&run->sites[i]);
        const struct queue_def *queue =
            parts != NULL ? catalog_queue_by_id(parts->catalog, id) : NULL;
        if (queue != NULL && broker_queue_report(parts->broker, queue, report))
            return true;
    }
    return false;
}

static const char *find_work_left(struct run *run, const struct queue_def *queue) {
    struct queue_report report;
    if (!find_report(run, queue->id, &report))
        return "is served by no node";
    if (bytes_is(queue->name, queue_kinds[Q_RECENT].name) && report.first_offset == 0 &&
        report.next_offset > RETENTION_DUE_AT_OFFSET)
        return "is not trimmed by its retention";
    if (queue->type != QUEUE_STREAM && !bytes_is(queue->name, SWEPT_QUEUE) &&
        report.ready + report.unacked + report.delayed + report.dead_letters > 0)
        return memory_printf("keeps %" PRIu64 " ready, %" PRIu64 " unacknowledged, %" PRIu64
                             " delayed and %" PRIu64 " dead-lettered messages",
                             report.ready, report.unacked, report.delayed, report.dead_letters);
    return NULL;
}

const char *replicas_unfinished(struct run *run) {
    const char *lag = visit_replicas(run, find_lag);
    const struct node_parts *parts = site_parts(&run->sites[run->plan.classic_home]);
    if (lag != NULL || parts == NULL)
        return lag != NULL ? lag : "a node is down";
    for (const struct queue_def *queue = next_queue(parts->catalog, NULL); queue != NULL;
         queue = next_queue(parts->catalog, queue)) {
        const char *work = find_work_left(run, queue);
        if (work != NULL)
            return memory_printf("'%.*s' %s", BYTES_ARG(queue->name), work);
    }
    return NULL;
}

static const char *describe_replica(const struct replica *replica) {
    static const char *const roles[] = {
        [REPLICA_LEADER] = "leader",
        [REPLICA_FOLLOWER] = "follower",
        [REPLICA_CANDIDATE] = "candidate",
    };
    const struct group_status *status = &replica->status;
    const struct peers *peers = site_parts(replica->site)->peers;
    struct buffer members = {0};
    for (size_t i = 0; i < status->member_count; i++)
        buffer_printf(&members, " %s%s", peers_name(peers, status->members[i].node),
                      status->members[i].is_voter ? "" : "(standby)");
    run_note(replica->site->run,
             "%s: %s%s in term %" PRIu64 " under %s; snapshot %" PRIu64 ", committed %" PRIu64
             ", synced %" PRIu64 ", last %" PRIu64 ";%.*s",
             name_of(replica), status->is_repairing ? "repairing " : "", roles[status->role],
             status->term, peers_name(peers, status->leader), status->snapshot_index,
             status->commit_index, status->synced_index, status->last_index,
             BYTES_ARG(buffer_bytes(&members)));
    buffer_free(&members);
    const char *work = replica->queue != NULL && status->role == REPLICA_LEADER
                           ? find_work_left(replica->site->run, replica->queue)
                           : NULL;
    if (work != NULL)
        run_note(replica->site->run, "    it %s", work);
    return NULL;
}

void replicas_describe(const struct replicas *replicas) {
    visit_replicas(replicas->run, describe_replica);
}
