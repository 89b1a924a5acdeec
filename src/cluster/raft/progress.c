/* A node whose data directory was put back to an earlier copy has forgotten entries and votes, and
 * nothing on its disk shows that. Its peers can tell it.
 *
 * Each run of a node counts steps: one when it first meets a peer, and one for every interval in
 * which a replicated log has committed something. Once a step is on its disk it tells its peers,
 * who store the latest. When a peering comes up, each end first says how far it has seen the other
 * get. A node that does not remember getting so far has gone back in time. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"
#include "cluster/peers/peers_private.h"
#include "os/os.h"

enum { STEP_MS = 200 };

static void write_run(struct buffer *out, struct node_run run) {
    write_u32(out, run.node);
    write_varint(out, run.incarnation);
    write_varint(out, run.steps);
}

static size_t read_runs(struct cursor *in, struct node_run *runs, size_t most) {
    size_t count = min_u64(read_u8(in), most);
    for (size_t i = 0; i < count; i++) {
        runs[i].node = read_u32(in);
        runs[i].incarnation = read_varint(in);
        runs[i].steps = read_varint(in);
    }
    return count;
}

/* Progress is stored after the origin in the catalog's metadata, so restoring the logs restores it
 * too. */
static void save(struct groups *groups) {
    struct progress *progress = &groups->progress;
    struct disk_log *disk = groups->catalog->disk;
    struct buffer metadata = {0};
    write_bytes(&metadata, (struct bytes){disk_log_metadata(disk).data, ORIGIN_METADATA_BYTES});
    write_varint(&metadata, progress->horizon);
    write_u8(&metadata, (uint8_t)progress->own_count);
    for (size_t i = 0; i < progress->own_count; i++)
        write_run(&metadata, progress->own[i]);
    write_u8(&metadata, (uint8_t)progress->seen_count);
    for (size_t i = 0; i < progress->seen_count; i++)
        write_run(&metadata, progress->seen[i]);
    disk_log_amend_metadata(disk, buffer_bytes(&metadata));
    buffer_free(&metadata);
    progress->is_unsaved = false;
}

static struct node_run *find_own(struct progress *progress, uint64_t incarnation) {
    for (size_t i = 0; i < progress->own_count; i++) {
        if (progress->own[i].incarnation == incarnation)
            return &progress->own[i];
    }
    return NULL;
}

static struct node_run *find_seen(struct progress *progress, uint32_t node) {
    for (size_t i = 0; i < progress->seen_count; i++) {
        if (progress->seen[i].node == node)
            return &progress->seen[i];
    }
    return NULL;
}

static void take_step(struct groups *groups) {
    struct progress *progress = &groups->progress;
    uint64_t incarnation = peers_incarnation(groups->peers);
    struct node_run *run = find_own(progress, incarnation);
    if (run == NULL && progress->own_count == ARRAY_LEN(progress->own)) {
        progress->horizon = max_u64(progress->horizon, progress->own[0].incarnation + 1);
        memmove(progress->own, progress->own + 1, --progress->own_count * sizeof *run);
    }
    if (run == NULL) {
        run = &progress->own[progress->own_count++];
        *run = (struct node_run){.node = peers_self(groups->peers), .incarnation = incarnation};
    }
    progress->steps = ++run->steps;
    progress->is_unsaved = true;
    group_wake(groups->catalog);
}

static void end_interval(struct timer *timer) {
    struct groups *groups = container_of(timer, struct groups, progress.timer);
    struct list *active = &groups->progress.active;
    if (list_is_empty(active))
        return;
    for (struct list_node *node; (node = list_first(active)) != NULL; list_remove(node))
        disk_log_flush_commit(container_of(node, struct group, in_active)->disk);
    if (groups->catalog != NULL && groups->progress.greeted.count > 0)
        take_step(groups);
    timer_start(groups->loop, timer, STEP_MS);
}

void progress_note_commit(struct group *group) {
    struct progress *progress = &group->groups->progress;
    if (!list_is_linked(&group->in_active))
        list_push_back(&progress->active, &group->in_active);
    progress->timer.run = end_interval;
    if (!timer_is_running(&progress->timer))
        timer_start(group->log.loop, &progress->timer, STEP_MS);
}

void progress_open(struct groups *groups) {
    struct progress *progress = &groups->progress;
    struct cursor in =
        cursor_over(bytes_skip(disk_log_metadata(groups->catalog->disk), ORIGIN_METADATA_BYTES));
    progress->horizon = read_varint(&in);
    progress->own_count = read_runs(&in, progress->own, ARRAY_LEN(progress->own));
    progress->seen_count = read_runs(&in, progress->seen, ARRAY_LEN(progress->seen));
    if (groups->peers->identity.has_amnesia) /* all its replicas are distrusted already */
        progress->horizon = peers_incarnation(groups->peers);
}

void progress_close(struct groups *groups) {
    if (groups->progress.is_unsaved)
        save(groups);
}

static void send_run(struct groups *groups, uint32_t to, enum group_message_type type,
                     struct node_run run) {
    groups_send(groups->catalog, to,
                (struct group_message){.type = type, .term = run.incarnation, .index = run.steps});
}

void progress_run(struct groups *groups) {
    struct progress *progress = &groups->progress;
    if (!disk_log_metadata_is_stored(groups->catalog->disk))
        return;
    if (progress->must_report && progress->saved_steps > 0) {
        struct node_run run = {0, peers_incarnation(groups->peers), progress->saved_steps};
        for (unsigned i = 0; i < progress->greeted.count; i++)
            send_run(groups, progress->greeted.nodes[i], GROUP_PROGRESS, run);
        progress->must_report = false;
    }
    if (progress->is_unsaved) {
        progress->must_report |= progress->steps != progress->saved_steps;
        progress->saved_steps = progress->steps;
        save(groups);
    }
}

void progress_up_or_down(struct groups *groups, uint32_t node) {
    const struct node_run *seen = find_seen(&groups->progress, node);
    members_drop(&groups->progress.greeted, node);
    if (groups->catalog != NULL && peers_is_up(groups->peers, node))
        send_run(groups, node, GROUP_SEEN, seen != NULL ? *seen : (struct node_run){0});
}

/* Peers ignore an incarnation that is not above the last they saw, so raise it and halt. */
static void halt_if_behind(struct groups *groups, uint64_t seen_incarnation) {
    struct peers *peers = groups->peers;
    if (seen_incarnation < peers->identity.incarnation)
        return;
    peers->identity.incarnation = seen_incarnation;
    peers_save(peers);
    logger_write(&groups->loop->logger, LEVEL_ERROR,
                 "this node's clock has gone back too: start the node once more");
    os_halt(groups->os);
}

static void check_own_past(struct groups *groups, uint32_t from, struct node_run seen) {
    struct progress *progress = &groups->progress;
    const struct node_run *own = find_own(progress, seen.incarnation);
    if (seen.steps > (own != NULL ? own->steps : 0) && seen.incarnation >= progress->horizon) {
        logger_write(&groups->loop->logger, LEVEL_WARNING,
                     "%s has gone back in time: node %s has seen this node in a later state. Its "
                     "replicas have no vote until they are repaired, and what only this node held "
                     "is as it was in the older copy",
                     groups->peers->data_dir, peers_name(groups->peers, from));
        amnesia_begin(groups);
        halt_if_behind(groups, seen.incarnation);
        progress->horizon = peers_incarnation(groups->peers);
        progress->saved_steps = 0;
    }
    if (progress->saved_steps == 0)
        take_step(groups);
    members_add(&progress->greeted, from);
    progress->must_report = true;
}

static void record_seen(struct groups *groups, struct node_run run) {
    struct progress *progress = &groups->progress;
    for (size_t i = progress->seen_count; i-- > 0;) {
        uint32_t node = progress->seen[i].node;
        if (node == run.node || !peers_info(groups->peers, node, &(struct peer_info){0}))
            progress->seen[i] = progress->seen[--progress->seen_count];
    }
    if (progress->seen_count < ARRAY_LEN(progress->seen))
        progress->seen[progress->seen_count++] = run;
    progress->is_unsaved = true;
}

void progress_receive(struct groups *groups, uint32_t from, const struct group_message *msg) {
    struct node_run run = {from, msg->term, msg->index};
    if (msg->type == GROUP_SEEN)
        check_own_past(groups, from, run);
    else
        record_seen(groups, run);
}
