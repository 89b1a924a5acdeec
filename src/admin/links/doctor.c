/* The doctor's check of links. */
#include "admin/links/links.h"

#include "admin/diagnostics/findings.h"
#include "bridge/bridges.h"
#include "bridge/link.h"

static void examine(struct findings *findings, const struct admin_options *node,
                    const struct link *link, uint64_t waiting_ms) {
    const char *problem = link_problem(link);
    uint64_t still_ms = link->loop->now_ms - link->progress_ms;
    json_t *row = NULL;
    if (link->is_failing)
        row = finding_add(findings, FINDING_LINK_STUCK, NULL, "The %s is not running: %s",
                          link->label, problem);
    else if (link->pump.parcels.count > 0 && still_ms > waiting_ms)
        row = finding_add(findings, FINDING_LINK_STUCK, NULL,
                          "The %s holds %zu messages and has moved none for %.0f s: %s.",
                          link->label, link->pump.parcels.count, (double)still_ms / 1000,
                          problem != NULL ? problem : "the destination does not confirm them");
    json_set_bytes(row, "vhost", link->vhost);
    json_set_bytes(row, "link", link->own_name);
    json_set_bytes(row, "node", bytes_of(node->node_name));
}

void examine_links(struct findings *findings, const struct admin_options *node,
                   const json_t *vhosts, uint64_t waiting_ms) {
    for (struct link *link = NULL; (link = bridges_next_link(node->bridges, link)) != NULL;)
        if (link->is_wanted &&
            json_object_getn(vhosts, (const char *)link->vhost.data, link->vhost.len) != NULL)
            examine(findings, node, link, waiting_ms);
}
