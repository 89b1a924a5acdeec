#include "broker/membership/balance.h"

#include "catalog/entities.h"
#include "cluster/peers/peers.h"

struct load {
    uint32_t node;
    size_t leaders;
    bool is_available;
};

static struct load *load_of(struct load *loads, size_t count, uint32_t node) {
    while (count > 1 && loads[count - 1].node != node)
        count--;
    return &loads[count - 1];
}

/* Moves a leader if that narrows a gap. Returns whether it did. */
static bool plan_move(const struct survey *survey, size_t i, uint32_t *successor,
                      struct load *loads, size_t count) {
    const struct replica_view *leader = survey_leader(survey, i);
    if (leader == NULL)
        return false;
    struct load *from = load_of(loads, count, *successor != 0 ? *successor : leader->node);
    struct load *to = from;
    for (struct load *load = loads; load < loads + count; load++) {
        const struct replica_view *view = survey_view(survey, i, load->node);
        if (load->is_available && view != NULL && view->is_voter && view->may_lead &&
            load->leaders < to->leaders)
            to = load;
    }
    if (to->leaders + 1 >= from->leaders)
        return false;
    from->leaders--;
    to->leaders++;
    *successor = to->node;
    return true;
}

void plan_rebalance(const struct broker_options *node, const struct survey *survey,
                    struct survey_subject *subjects, size_t subject_count) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    struct load loads[CLUSTER_NODES_MAX] = {0};
    size_t count = peers_list(node->peers, nodes);
    for (size_t n = 0; n < count; n++) {
        const struct catalog_node *known = catalog_node_by_id(node->catalog, nodes[n].id);
        loads[n] = (struct load){nodes[n].id, 0, known == NULL || !known->draining};
    }
    for (size_t i = 0; i < subject_count; i++) {
        const struct replica_view *leader = survey_leader(survey, i);
        if (leader != NULL)
            load_of(loads, count, leader->node)->leaders++;
    }
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (size_t i = 0; i < subject_count; i++)
            has_moved |= plan_move(survey, i, &subjects[i].successor, loads, count);
    }
}
