/* Judges from a survey what a log stands to lose, whether it needs salvaging, and by whom. */
#include "cluster/repair/survey.h"

static bool is_ahead(const struct replica_view *a, const struct replica_view *b) {
    return a->last_term != b->last_term ? a->last_term > b->last_term
                                        : a->last_index > b->last_index;
}

/* Whether the candidate could win an election, after a repair if it needs one. */
static bool could_be_elected(const struct replica_view *candidate,
                             const struct replica_view *const *views, size_t count) {
    size_t voters = 0, grants = 0, trusted_grants = 0;
    for (size_t i = 0; i < count; i++) {
        bool would_grant = views[i]->is_voter && !is_ahead(views[i], candidate);
        /* An untrusted replica may not know that it is a voter. */
        voters += views[i]->is_voter || !views[i]->is_trusted;
        grants += would_grant;
        trusted_grants += would_grant && views[i]->is_trusted;
    }
    return candidate->is_voter && candidate->is_trusted && !candidate->is_stranded &&
           !candidate->has_lost_majority && (grants == voters || 2 * trusted_grants > voters);
}

static bool is_better(const struct replica_view *a, const struct replica_view *b) {
    if (is_ahead(a, b) || is_ahead(b, a))
        return is_ahead(a, b);
    if (a->is_hopeless != b->is_hopeless)
        return b->is_hopeless;
    return a->is_trusted && !b->is_trusted;
}

const struct replica_view *survey_most_advanced(const struct survey *survey, size_t subject,
                                                const struct members *members) {
    const struct replica_view *best = NULL;
    for (unsigned i = 0; i < members->count; i++) {
        const struct replica_view *view = survey_view(survey, subject, members->nodes[i]);
        if (view == NULL || view->role == REPLICA_LEADER || view->list_version != members->version)
            return NULL;
        if (best == NULL || is_ahead(view, best) ||
            (!is_ahead(best, view) && view->node < best->node))
            best = view;
    }
    return best;
}

/* True if every possible majority includes an intact replica. Any membership later than `voters`
 * includes the voters that `members` keeps, and no node outside both lists. */
static bool has_intact_half(const struct survey *survey, size_t subject,
                            const struct members *members, const struct members *voters,
                            uint32_t without) {
    struct members all = *members;
    for (unsigned i = 0; i < voters->count; i++)
        members_add(&all, voters->nodes[i]);
    unsigned intact = 0, doubtful = 0;
    for (unsigned i = 0; i < all.count; i++) {
        uint32_t node = all.nodes[i];
        const struct replica_view *view = survey_view(survey, subject, node);
        if (node == without || view == NULL || view->is_repairing)
            doubtful++;
        else
            intact += view->is_trusted && members_has(voters, node) && members_keeps(members, node);
    }
    return intact > 0 && intact >= doubtful;
}

bool survey_can_do_without(const struct survey *survey, size_t subject,
                           const struct members *members, uint32_t node) {
    const struct replica_view *leader = survey_leader(survey, subject);
    if (leader != NULL && leader->node != node && !leader->is_repairing)
        return true;
    for (unsigned i = 0; i < members->count; i++) {
        const struct replica_view *view = survey_view(survey, subject, members->nodes[i]);
        if (view != NULL && view->voters.version == members->version &&
            has_intact_half(survey, subject, members, &view->voters, node))
            return true;
    }
    return false;
}

static struct salvage_plan refuse_for_now(const char *reason) {
    return (struct salvage_plan){.why_not = reason};
}

struct salvage_plan survey_plan_salvage(const struct survey *survey, size_t subject,
                                        const struct members *members) {
    const struct replica_view *views[CLUSTER_NODES_MAX];
    for (unsigned i = 0; i < members->count; i++) {
        views[i] = survey_view(survey, subject, members->nodes[i]);
        if (views[i] == NULL)
            return refuse_for_now("a replica does not respond, and may hold what the others have "
                                  "lost: start its node, or forget it");
        if (views[i]->role == REPLICA_LEADER)
            return refuse_for_now("it has a leader, and needs no salvaging");
    }
    const struct replica_view *best = NULL;
    for (unsigned i = 0; i < members->count; i++) {
        if (could_be_elected(views[i], views, members->count))
            return refuse_for_now("it can still elect a leader, and lose nothing");
        if (best == NULL || is_better(views[i], best))
            best = views[i];
    }
    if (best == NULL || !best->is_stranded)
        return refuse_for_now("the replica that holds the most is not beyond repair");
    if (best->is_hopeless)
        return (struct salvage_plan){
            .why_not =
                "no node has all of the catalog, and it cannot go on without a part: restore "
                "every node from a backup",
            .is_final = true};
    return (struct salvage_plan){.salvager = best->node};
}
