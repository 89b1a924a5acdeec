/* Judges from a survey whether a log needs salvaging, and by whom. */
#include "cluster/survey.h"

static bool is_ahead(const struct replica_view *a, const struct replica_view *b) {
    return a->last_term != b->last_term ? a->last_term > b->last_term
                                        : a->last_index > b->last_index;
}

/* Once it is repaired, if need be. */
static bool could_be_elected(const struct replica_view *candidate,
                             const struct replica_view *const *views, size_t count) {
    size_t voters = 0, grants = 0, trusted_grants = 0;
    for (size_t i = 0; i < count; i++) {
        bool would_grant = views[i]->is_voter && !is_ahead(views[i], candidate);
        voters +=
            views[i]->is_voter || !views[i]->is_trusted; /* which may not know that it is one */
        grants += would_grant;
        trusted_grants += would_grant && views[i]->is_trusted;
    }
    return candidate->is_voter && candidate->is_trusted && !candidate->is_stranded &&
           (grants == voters || 2 * trusted_grants > voters);
}

static uint32_t refuse(const char **why_not, const char *reason) {
    *why_not = reason;
    return 0;
}

uint32_t survey_salvager(const struct survey *survey, size_t subject, const struct members *members,
                         const char **why_not) {
    const struct replica_view *views[CLUSTER_NODES_MAX];
    for (unsigned i = 0; i < members->count; i++) {
        views[i] = survey_view(survey, subject, members->nodes[i]);
        if (views[i] == NULL)
            return refuse(why_not, "a replica does not respond, and may hold what the others have "
                                   "lost: start its node, or forget it");
        if (views[i]->role == REPLICA_LEADER)
            return refuse(why_not, "it has a leader, and needs no salvaging");
    }
    const struct replica_view *best = NULL;
    for (unsigned i = 0; i < members->count; i++) {
        if (could_be_elected(views[i], views, members->count))
            return refuse(why_not, "it can still elect a leader, and lose nothing");
        if (best == NULL || is_ahead(views[i], best) ||
            (!is_ahead(best, views[i]) && views[i]->is_trusted && !best->is_trusted))
            best = views[i];
    }
    return best != NULL && best->is_stranded
               ? best->node
               : refuse(why_not, "the replica that holds the most is not beyond repair");
}
