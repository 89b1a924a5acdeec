/* Shovels and federation links, on the node that runs each. */
#include "admin/metrics/source.h"

#include "admin/links/links.h"
#include "bridge/bridges.h"
#include "bridge/link.h"

struct link_sample {
    uint64_t is_running, is_failing, moved, pending, last_moved_at_ms;
};

#define AT(field) offsetof(struct link_sample, field)

static const struct metric link_table[] = {
    {"coney_link_running", AT(is_running), .help = "1 while both ends of the link are connected"},
    {"coney_link_failing", AT(is_failing), .help = "1 from a link's error until it runs again"},
    {"coney_link_messages_pending", AT(pending),
     .help = "Messages that the link has taken and the destination has not confirmed"},
    {"coney_link_messages_moved_total", AT(moved), "Messages that the link has moved",
     .aggregation = AGGREGATE_NONE},
    {"coney_link_last_moved_timestamp_seconds", AT(last_moved_at_ms),
     "When the link last moved a message; 0 if it has not on this node", AGGREGATE_NONE, 1000},
    {0}};

static enum walk_step next_link(struct metric_walk *walk, void *out, struct buffer *labels) {
    struct link *link = bridges_link_at(walk->node->bridges, walk->position++);
    if (link == NULL)
        return WALK_ENDED;
    if (!link->is_wanted ||
        (walk->vhosts != NULL &&
         json_object_getn(walk->vhosts, (const char *)link->vhost.data, link->vhost.len) == NULL))
        return WALK_SKIPPED;
    bool is_federation = link->kind->is_federation;
    *(struct link_sample *)out =
        (struct link_sample){link->phase == LINK_RUNNING, link->is_failing, link->moved,
                             link->pump.parcels.count, link->last_moved_at_ms};
    if (labels != NULL) {
        metric_write_label(labels, "vhost", link->vhost);
        metric_write_label(labels, "kind", bytes_of(link->kind->name));
        metric_write_label(labels, "name", link->own_name);
        metric_write_label(labels, "upstream", is_federation ? link->parameter_name : BYTES(""));
        metric_write_label(labels, "id", bytes_of(link_id(link).text));
    }
    return WALK_MEASURED;
}

const struct metric_source link_metrics = {.metrics = link_table, .next = next_link};

static void write_states(struct buffer *out, const struct admin_options *node, bool of_federation) {
    const char *name = of_federation ? "rabbitmq_federation_links" : "rabbitmq_shovel_dynamic";
    const char *const states[] = {"starting", "running", of_federation ? "error" : "terminated"};
    uint64_t counts[ARRAY_LEN(states)] = {0};
    for (struct link *link = NULL; (link = bridges_next_link(node->bridges, link)) != NULL;)
        if (link->is_wanted &&
            (of_federation ? link->kind->is_federation : link->kind == &shovel_link))
            counts[link->is_failing ? 2 : link->phase == LINK_RUNNING]++;
    struct buffer labels = {0};
    metric_write_header(out, name, "gauge", "How many of this node's links are in each state");
    for (size_t i = 0; i < ARRAY_LEN(states); i++) {
        labels.len = 0;
        metric_write_label(&labels, "status", bytes_of(states[i]));
        metric_write_value(out, name, buffer_bytes(&labels), counts[i], 1);
    }
    buffer_free(&labels);
}

void metrics_write_link_states(struct buffer *out, const struct admin_options *node) {
    write_states(out, node, false);
    write_states(out, node, true);
}
