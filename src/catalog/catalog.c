/* Follows the log: loads snapshots, applies entries, and keeps the other nodes informed. */
#include "catalog/driver.h"

#include "base/cursor.h"
#include "base/numbers.h"
#include "base/sequence.h"
#include "cluster/raft/group.h"

#include <inttypes.h>

enum {
    ENTRIES_PER_TURN = 1024,
    SNAPSHOT_EVERY_BYTES = 256 * 1024,
    EXPIRY_CHECK_MS = 1000, /* while a node is down, since this one may become the leader */
};

struct catalog_peer *driver_peer(struct catalog_driver *driver, uint32_t node) {
    struct catalog_peer *peer = id_map_get(&driver->known_peers, node);
    if (peer == NULL) {
        peer = memory_alloc(sizeof *peer);
        *peer = (struct catalog_peer){.node = node, .down_since_ms = driver->loop->now_ms};
        id_map_put(&driver->known_peers, node, peer);
    }
    return peer;
}

bool driver_is_alone(const struct catalog_driver *driver) {
    struct peer_info members[CLUSTER_NODES_MAX];
    return driver->catalog->nodes.count <= 1 && log_can_append(driver->log) &&
           peers_list(driver->peers, members) == 1;
}

bool catalog_is_alone(const struct catalog *catalog) {
    return driver_is_alone(catalog->driver);
}

/* Stops applying: skipping an unreadable entry would make this node's definitions differ from the
 * others'. */
static void break_down(struct catalog_driver *driver, const struct error *err) {
    driver->is_broken = true;
    if (driver->is_ready)
        logger_write(&driver->loop->logger, LEVEL_ERROR,
                     "definitions can no longer change on this node: %s", err->text);
    else
        driver->options.ready(driver->options.context, err);
}

static void refuse_as_newer(struct catalog_driver *driver, const struct error *err) {
    if (driver->is_ready && driver->options.outdated != NULL) {
        driver->is_broken = true;
        driver->options.outdated(driver->options.context, err);
    } else {
        break_down(driver, err);
    }
}

static void refuse_entry(struct catalog_driver *driver, uint64_t index) {
    struct error err;
    error_set(&err, REPLY_PLAIN, "entry %" PRIu64 " of the catalog " NEWER_RELEASE_ADVICE, index);
    refuse_as_newer(driver, &err);
}

static bool follow_level(struct catalog_driver *driver, uint32_t level) {
    const struct catalog_options *options = &driver->options;
    if (level <= driver->reported_level)
        return true;
    if (level > options->newest_level) {
        struct error err;
        level_refuse(level, options->newest_level, &err);
        refuse_as_newer(driver, &err);
        return false;
    }
    driver->reported_level = level;
    if (options->level_raised != NULL)
        options->level_raised(options->context, level);
    return true;
}

static void tell_applied(struct catalog_driver *driver, uint32_t node) {
    const struct catalog *catalog = driver->catalog;
    uint8_t head[1 + 8];
    store_u64(store_u8(head, MESSAGE_APPLIED), catalog->applied - state_is_busy(catalog));
    peers_send(driver->peers, node, PEER_CATALOG, (struct bytes){head, sizeof head},
               (struct slice){0});
}

static void tell_waiting_peers(struct catalog_driver *driver) {
    catalog_for_each_linked (struct origin, origin, &driver->catalog->origins, in_catalog) {
        struct catalog_peer *peer = id_map_get(&driver->known_peers, origin->node);
        if (peer != NULL && peer->awaits_applied) {
            peer->awaits_applied = false;
            tell_applied(driver, peer->node);
        }
    }
}

static void note_restored(struct catalog_driver *driver) {
    catalog_for_each_linked (struct origin, origin, &driver->catalog->origins, in_catalog) {
        if (origin->node != driver->self)
            driver_peer(driver, origin->node)->awaits_applied = true;
        else if (origin->incarnation == driver->incarnation)
            requests_note_applied(driver, origin->last_sequence, NULL);
    }
    requests_send_again(driver);
}

static struct catalog_driver *driver_of(struct replay *replay) {
    return container_of(replay, struct catalog_driver, replay);
}

static struct replay_fault restore(struct replay *replay, const struct log_snapshot *snapshot) {
    struct catalog_driver *driver = driver_of(replay);
    if (!follow_level(driver, snapshot_level(snapshot->state.bytes)))
        return (struct replay_fault){.kind = REPLAY_NEWER};
    if (snapshot->index <= driver->catalog->applied)
        return (struct replay_fault){.kind = REPLAY_SOUND};
    driver->catalog->applied = snapshot->index;
    driver->early = (struct early_entry){0};
    driver->snapshot_bytes = snapshot->state.bytes.len;
    driver->bytes_since_snapshot = 0;
    bool ok = snapshot_restore(driver->catalog, snapshot->state.bytes, &driver->restore_error);
    note_restored(driver);
    if (ok)
        return (struct replay_fault){.kind = REPLAY_SOUND};
    return (struct replay_fault){.kind = driver->catalog->met_newer_data ? REPLAY_NEWER
                                                                         : REPLAY_DAMAGED,
                                 .what = driver->restore_error.text};
}

/* True once the state is one that the log's entries continue from. */
static bool load(struct catalog_driver *driver) {
    struct replay *replay = &driver->replay;
    if (replay->is_loaded && !replay_is_outdated(replay))
        return true;
    if (!replay_load(replay))
        return false;
    replay->position =
        driver->catalog->applied; /* the catalog's state may be ahead of the snapshot */
    return true;
}

/* A node whose disk has stalled goes on following, but does not become ready. */
static uint64_t last_to_apply(const struct catalog_driver *driver) {
    return driver->is_ready ? log_chosen(driver->log) : log_committed(driver->log);
}

static struct replay_fault decode_entry(struct bytes head, struct bytes body, struct stamp *stamp,
                                        struct catalog_command *command) {
    struct cursor in = cursor_over(head);
    uint8_t version = read_u8(&in);
    cursor_refuse_unknown(&in, version > ENTRY_VERSION);
    stamp->node = read_u32(&in);
    stamp->incarnation = read_u64(&in);
    stamp->sequence = read_u64(&in);
    stamp->after = read_u64(&in);
    cursor_refuse_unknown(&in, cursor_has_more(&in));
    if (!in.failed && version != 0 && stamp->node != 0) {
        in = cursor_over(body);
        if (command_decode(&in, command) && cursor_is_done(&in))
            return (struct replay_fault){.kind = REPLAY_SOUND};
    }
    return (struct replay_fault){.kind = in.is_unknown ? REPLAY_NEWER : REPLAY_DAMAGED};
}

static bool is_own(const struct catalog_driver *driver, const struct stamp *stamp) {
    return stamp->node == driver->self && stamp->incarnation == driver->incarnation;
}

static void conclude(struct catalog_driver *driver, const struct catalog_result *result) {
    const struct stamp *stamp = &driver->applying;
    if (!state_is_busy(driver->catalog))
        driver->catalog->actor = NULL;
    if (driver->catalog->met_newer_data)
        refuse_entry(driver, driver->catalog->applied);
    if (driver->is_broken || state_is_busy(driver->catalog) ||
        !follow_level(driver, driver->catalog->level))
        return;
    if (is_own(driver, stamp))
        requests_note_applied(driver, stamp->sequence, result);
    else if (stamp->node != driver->self)
        driver_peer(driver, stamp->node)->awaits_applied = true;
}

static void apply_once(struct catalog_driver *driver, const struct stamp *stamp,
                       const struct catalog_command *command) {
    struct origin *origin = state_origin(driver->catalog, stamp->node);
    enum sequence_order order =
        sequence_judge((struct sequence_mark){origin->incarnation, origin->last_sequence},
                       (struct sequence_mark){stamp->incarnation, stamp->sequence}, stamp->after);
    if (stamp->incarnation > origin->incarnation) {
        origin->incarnation = stamp->incarnation;
        origin->last_sequence = 0;
    }
    if (order == SEQUENCE_GAP && is_own(driver, stamp))
        requests_send_again_soon(driver);
    if (order != SEQUENCE_NEXT)
        return;
    origin->last_sequence = stamp->sequence;
    struct catalog_result result = {0};
    driver->applying = *stamp;
    if (is_own(driver, stamp)) {
        driver->actor = requests_actor(driver, stamp->sequence);
        driver->catalog->actor = &driver->actor;
    }
    state_apply(driver->catalog, command, &result);
    conclude(driver, &result);
}

static bool may_apply_early(struct replay *replay, const struct log_entry *entry) {
    const struct catalog_driver *driver = driver_of(replay);
    struct stamp stamp;
    struct catalog_command command;
    struct bytes head = {entry->head, entry->head_len};
    if (decode_entry(head, entry->body.bytes, &stamp, &command).kind != REPLAY_SOUND ||
        !early_suits(driver, &command))
        return false;
    if (driver_is_alone(driver))
        return is_own(driver, &stamp);
    /* A follower can save a snapshot only when its disk has caught up. */
    return early_is_held(driver, entry->index) &&
           (log_can_append(driver->log) || !saving_is_due(driver));
}

static struct replay_fault apply_entry(struct replay *replay, const struct log_entry *entry) {
    struct catalog_driver *driver = driver_of(replay);
    struct stamp stamp;
    struct catalog_command command;
    struct replay_fault fault = decode_entry((struct bytes){entry->head, entry->head_len},
                                             entry->body.bytes, &stamp, &command);
    if (fault.kind != REPLAY_SOUND)
        return fault;
    early_follow_term(driver, entry->index);
    if (entry->index > log_chosen(driver->log) && !driver_is_alone(driver))
        driver->early = (struct early_entry){entry->index, driver->catalog->term};
    driver->catalog->applied = entry->index;
    driver->bytes_since_snapshot += entry->head_len + entry->body.bytes.len;
    apply_once(driver, &stamp, &command);
    log_forget(driver->log, entry->index);
    return fault;
}

static bool survives_damage(struct replay *replay, const struct replay_fault *fault) {
    struct error err;
    if (fault->is_snapshot)
        error_set(&err, REPLY_PLAIN, "%s",
                  fault->what != NULL ? fault->what : "the catalog's snapshot is damaged");
    else
        error_set(&err, REPLY_PLAIN, "entry %" PRIu64 " of the catalog is damaged", fault->index);
    break_down(driver_of(replay), &err);
    return false;
}

static void refuse_newer(struct replay *replay, const struct replay_fault *fault) {
    struct catalog_driver *driver = driver_of(replay);
    if (!fault->is_snapshot)
        refuse_entry(driver, fault->index);
    else if (!driver->is_broken) /* else follow_level has refused it by its level */
        refuse_as_newer(driver, &driver->restore_error);
}

static const struct replay_machine catalog_machine = {
    .restore = restore,
    .apply = apply_entry,
    .survives_damage = survives_damage,
    .refuse_newer = refuse_newer,
    .may_apply_early = may_apply_early,
};

uint64_t driver_applied_through(const struct catalog_driver *driver) {
    return driver->is_broken ? 0 : driver->replay.position - state_is_busy(driver->catalog);
}

static void apply_entries(struct catalog_driver *driver) {
    struct catalog *catalog = driver->catalog;
    uint64_t start = catalog->effort;
    for (int i = 0;
         i < ENTRIES_PER_TURN && !state_is_busy(catalog) && !state_slice_is_over(catalog, start);
         i++)
        if (driver->is_broken || !replay_next(&driver->replay, last_to_apply(driver)))
            return;
    task_postpone(driver->loop, &driver->run);
}

static void run(struct task *task) {
    struct catalog_driver *driver = container_of(task, struct catalog_driver, run);
    struct catalog *catalog = driver->catalog;
    early_restart_if_lost(driver);
    if (state_is_busy(catalog)) {
        struct catalog_result result = {0};
        state_continue(catalog, &result);
        conclude(driver, &result);
        task_postpone(driver->loop, task);
    } else if (!driver->is_broken && driver->snapshot.out.len > 0) {
        saving_continue(driver);
    } else if (!driver->is_broken && load(driver)) {
        requests_send(driver);
        apply_entries(driver);
        tell_waiting_peers(driver);
        barrier_advance(driver);
        upgrade_take_first_level(driver);
        early_enable(driver);
        if (!driver->is_broken && !state_is_busy(catalog))
            saving_start_if_due(driver);
    }
    requests_answer(driver);
}

uint64_t catalog_node_down_ms(struct catalog *catalog, uint32_t node) {
    struct catalog_driver *driver = catalog->driver;
    return peers_is_up(driver->peers, node)
               ? 0
               : driver->loop->now_ms - driver_peer(driver, node)->down_since_ms;
}

/* The leader deletes what belonged to the connections of a node that is gone. */
static void expire_nodes(struct timer *timer) {
    struct catalog_driver *driver = container_of(timer, struct catalog_driver, expiry);
    struct peer_info members[CLUSTER_NODES_MAX];
    size_t count = peers_list(driver->peers, members);
    for (size_t i = 0; i < count; i++) {
        if (members[i].is_up)
            continue;
        timer_start(driver->loop, timer, EXPIRY_CHECK_MS);
        struct catalog_peer *peer = driver_peer(driver, members[i].id);
        uint64_t incarnation = state_origin(driver->catalog, peer->node)->incarnation;
        if (!log_can_append(driver->log) || peer->expired_incarnation == incarnation ||
            !peers_is_gone(driver->peers, peer->node))
            continue;
        peer->expired_incarnation = incarnation;
        catalog_submit(
            driver->catalog,
            &(struct catalog_command){CATALOG_EXPIRE_NODE,
                                      .expire_node = {.node = peer->node,
                                                      .incarnation = incarnation,
                                                      .first_spared_id = driver->catalog->next_id}},
            NULL, NULL);
    }
}

static void accept_proposal(struct catalog_driver *driver, uint32_t from, struct bytes head,
                            struct slice body) {
    struct stamp stamp;
    struct catalog_command command;
    if (decode_entry(head, body.bytes, &stamp, &command).kind != REPLAY_SOUND ||
        stamp.node != from) {
        logger_write(&driver->loop->logger, LEVEL_ERROR,
                     "node %s proposed a change of definitions that this release cannot read",
                     peers_name(driver->peers, from));
    } else if (log_can_append(driver->log)) {
        log_append(driver->log, head, body, early_suits(driver, &command) ? LOG_LAZY : LOG_SYNC);
    } else {
        const uint8_t refusal = MESSAGE_NOT_LEADING;
        peers_send(driver->peers, from, PEER_CATALOG, (struct bytes){&refusal, 1},
                   (struct slice){0});
    }
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    struct catalog_driver *driver = context;
    struct cursor in = cursor_over(head);
    switch (read_u8(&in)) {
    case MESSAGE_PROPOSE:
        accept_proposal(driver, from, in.rest, body);
        break;
    case MESSAGE_NOT_LEADING:
        requests_send_again_soon(driver);
        break;
    case MESSAGE_ASK_STANDING:
        barrier_answer(driver, from, &in);
        break;
    case MESSAGE_STANDING:
        barrier_hear(driver, from, &in);
        break;
    case MESSAGE_APPLIED:
        driver_peer(driver, from)->applied = read_u64(&in);
        task_schedule(driver->loop, &driver->run);
        break;
    default:
        break;
    }
}

static void on_up(void *context, uint32_t node) {
    struct catalog_driver *driver = context;
    driver_peer(driver, node)->expired_incarnation = 0;
    tell_applied(driver, node);
    if (node == driver->sent_to)
        requests_send_again(driver);
    task_schedule(driver->loop, &driver->run);
}

static void on_down(void *context, uint32_t node) {
    struct catalog_driver *driver = context;
    driver_peer(driver, node)->down_since_ms = driver->loop->now_ms;
    task_schedule(driver->loop, &driver->run);
}

static void on_gone(void *context, uint32_t node) {
    struct catalog_driver *driver = context;
    (void)node;
    timer_start(driver->loop, &driver->expiry, 0);
}

static void on_started(void *context, const struct catalog_result *result) {
    struct catalog_driver *driver = context;
    (void)result; /* it cannot fail, though a snapshot may hide its outcome */
    driver->is_ready = true;
    upgrade_take_first_level(driver);
    expire_nodes(&driver->expiry);
    driver->options.ready(driver->options.context, NULL);
}

struct catalog *catalog_open(const struct catalog_options *options) {
    static const struct peer_events events = {
        .received = on_received, .up = on_up, .down = on_down, .gone = on_gone};
    struct catalog *catalog = state_new(&options->loop->hash_key);
    struct catalog_driver *driver = catalog->driver = memory_alloc(sizeof *driver);
    *driver = (struct catalog_driver){
        .catalog = catalog,
        .options = *options,
        .loop = options->loop,
        .log = options->log,
        .peers = options->peers,
        .self = peers_self(options->peers),
        .incarnation = peers_incarnation(options->peers),
        .run = {.run = run, .phase = PHASE_CLIENT},
        .expiry = {.run = expire_nodes},
    };
    if (options->snapshot_every_bytes == 0)
        driver->options.snapshot_every_bytes = SNAPSHOT_EVERY_BYTES;
    if (options->newest_level == 0)
        driver->options.newest_level = CLUSTER_LEVEL_NEWEST;
    catalog->self = peers_self(options->peers);
    replay_start(&driver->replay, &catalog_machine, driver->log);
    requests_init(driver);
    barrier_init(driver);
    log_watch(driver->log, &driver->run);
    peers_serve(driver->peers, PEER_CATALOG, &events, driver);
    catalog_submit(
        catalog,
        &(struct catalog_command){CATALOG_START_NODE,
                                  .start_node = {.node = driver->self,
                                                 .incarnation = driver->incarnation,
                                                 .newest_level = driver->options.newest_level,
                                                 .zone = options->zone,
                                                 .highest_log_id = options->highest_log_id}},
        on_started, driver);
    return catalog;
}

void catalog_close(struct catalog **catalog) {
    if (*catalog == NULL)
        return;
    struct catalog_driver *driver = (*catalog)->driver;
    log_watch(driver->log, NULL);
    peers_serve(driver->peers, PEER_CATALOG, NULL, NULL);
    task_cancel(&driver->run);
    timer_stop(driver->loop, &driver->expiry);
    timer_stop(driver->loop, &driver->barrier.timer);
    requests_free(driver);
    buffer_free(&driver->snapshot.out);
    size_t position = 0;
    for (struct catalog_peer *peer; (peer = id_map_next(&driver->known_peers, &position)) != NULL;)
        free(peer);
    id_map_free(&driver->known_peers);
    free(driver);
    state_free(catalog);
}
