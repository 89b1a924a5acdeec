#include "admin/api/queue_shortcuts.h"

#include "admin/api/cells.h"
#include "admin/api/figures.h"
#include "admin/api/traffic.h"
#include "admin/remote.h"
#include "broker/stats.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

struct listing_key queue_listing_key(const struct queue_def *queue) {
    const struct policy *policy = queue->policies[POLICY_USER];
    return (struct listing_key){.vhost = queue->vhost->name,
                                .name = queue->name,
                                .data = policy != NULL ? policy->name : (struct bytes){0},
                                .id = queue->id,
                                .number = queue->type};
}

const char *queue_state_unanswered(const struct admin_options *node,
                                   const struct queue_def *queue) {
    unsigned online = 0;
    for (size_t i = 0; i < queue->members.count; i++)
        online += peers_is_up(node->peers, queue->members.nodes[i]);
    if (online == 0 || !queue_traits(queue)->is_replicated)
        return "down";
    return online > queue->members.count / 2U ? "electing" : "minority";
}

/* What a leader adds to the figure of "state" or "status". A deposed leader may answer too. */
enum { FIGURE_RUNNING = 0, FIGURE_PAUSED = 1 };

static uint64_t count_messages(const struct queue_report *report) {
    return queue_report_depth(report);
}

static uint64_t count_bytes(const struct queue_report *report) {
    return report->ready_bytes + report->unacked_bytes;
}

static const struct count {
    const char *member;
    size_t offset; /* of a uint64_t in the report, unless there is a function */
    uint64_t (*compute)(const struct queue_report *report);
} counts[] = {
    {"messages", .compute = count_messages},
    {"messages_ready", .offset = offsetof(struct queue_report, ready)},
    {"messages_unacknowledged", .offset = offsetof(struct queue_report, unacked)},
    {"messages_persistent", .offset = offsetof(struct queue_report, persistent)},
    {"message_bytes", .compute = count_bytes},
    {"message_bytes_ready", .offset = offsetof(struct queue_report, ready_bytes)},
    {"message_bytes_unacknowledged", .offset = offsetof(struct queue_report, unacked_bytes)},
    {"consumers", .offset = offsetof(struct queue_report, consumers)},
    {"memory", .offset = offsetof(struct queue_report, memory_bytes)},
};

static const struct count *find_count(struct bytes member) {
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        if (bytes_is(member, counts[i].member))
            return &counts[i];
    return NULL;
}

static bool is_state(struct bytes member) {
    return bytes_is(member, "state") || bytes_is(member, "status");
}

static const char *const key_members[] = {"name", "vhost", "type", "policy", NULL};

static bool is_measured(struct bytes member, bool as_text) {
    bool is_number =
        find_count(member) != NULL || traffic_find_figure(member, TRAFFIC_QUEUE).counters != 0;
    return is_state(member) || (is_number && !as_text);
}

static void add_state(struct request *req, const struct listing_key *key, struct figure figure,
                      struct cells *cells) {
    const struct admin_options *node = request_node(req);
    const struct queue_def *queue;
    if (figure.is_known)
        cells_add_text(cells, bytes_of(figure.value == FIGURE_RUNNING ? "running" : "paused"));
    else if ((queue = catalog_queue_by_id(node->catalog, key->id)) != NULL)
        cells_add_text(cells, bytes_of(queue_state_unanswered(node, queue)));
}

static void add_member(struct request *req, const struct listing_key *key, struct bytes member,
                       struct figure figure, struct cells *cells) {
    if (bytes_is(member, "name")) {
        cells_add_text(cells, key->name);
    } else if (bytes_is(member, "vhost")) {
        cells_add_text(cells, key->vhost);
    } else if (bytes_is(member, "type")) {
        cells_add_text(cells, bytes_of(queue_type_name(key->number)));
    } else if (bytes_is(member, "policy")) {
        if (key->data.len > 0)
            cells_add_text(cells, key->data);
    } else if (is_state(member)) {
        add_state(req, key, figure, cells);
    } else if (figure.is_known) {
        cells_add_number(cells, (double)figure.value);
    }
}

const struct listing_shortcuts queue_shortcuts = {key_members, is_measured, add_member,
                                                  "queue_figures"};

struct measuring {
    const struct admin_options *node;
    const struct count *count;
    struct traffic_figure traffic;
    bool shows_pause, counts_readers;
};

static bool measure(void *ctx, uint64_t id, uint64_t *value) {
    const struct measuring *measuring = ctx;
    const struct count *count = measuring->count;
    const struct queue_def *queue = catalog_queue_by_id(measuring->node->catalog, id);
    struct queue_report report;
    if (queue == NULL)
        return false;
    if (measuring->traffic.counters != 0)
        return traffic_measure(measuring->traffic, os_loop(measuring->node->os),
                               broker_queue_meter(queue), value);
    if (!broker_queue_report(measuring->node->broker, queue, &report) &&
        !(measuring->counts_readers && broker_readers_report(queue, &report)))
        return false;
    if (count == NULL)
        *value = measuring->shows_pause && queue->paused ? FIGURE_PAUSED : FIGURE_RUNNING;
    else if (count->compute != NULL)
        *value = count->compute(&report);
    else
        memcpy(value, (const char *)&report + count->offset, sizeof *value);
    return true;
}

void queue_shortcuts_measure(struct admin *admin, struct call *call, json_t *args) {
    struct bytes member = figures_member(args);
    struct measuring measuring = {
        admin_node(admin), find_count(member), traffic_find_figure(member, TRAFFIC_QUEUE),
        .shows_pause = bytes_is(member, "status"), .counts_readers = bytes_is(member, "consumers")};
    call_return(call, figures_answer(args, measure, &measuring));
}
