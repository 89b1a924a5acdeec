#include "cluster/repair/survey.h"

#include "cluster/raft/group_private.h"

enum { ANSWER_TIMEOUT_MS = 3000 };
enum view_flag {
    IS_OPEN = 1 << 0,
    IS_SERVING = 1 << 1,
    IS_VOTER = 1 << 2,
    IS_REPAIRING = 1 << 3,
    MAY_LEAD = 1 << 4,
    IS_TRUSTED = 1 << 5,
    IS_STRANDED = 1 << 6,
    IS_HOPELESS = 1 << 7,
    HAS_DIVERGED = 1 << 8,
    HAS_LOST_MAJORITY = 1 << 9,
};

struct answer {
    struct survey *survey;
    uint32_t node;
    struct peer_call *call;
    bool is_drained;
    struct replica_view *views; /* by subject; `node` is 0 where it has no replica */
};

struct survey {
    size_t subject_count, answer_count, awaited;
    struct answer answers[CLUSTER_NODES_MAX];
    void (*done)(void *ctx);
    void *ctx;
};

static void write_view(const struct group *group, struct buffer *out) {
    bool is_voter = members_has(&group->membership.voters, group->self);
    struct group_status status;
    group_status(group, &status);
    write_varint(out, IS_OPEN | (group->log.leading ? IS_SERVING : 0) | (is_voter ? IS_VOTER : 0) |
                          (status.is_repairing ? IS_REPAIRING : 0) |
                          (group_may_lead(group) ? MAY_LEAD : 0) |
                          (group_is_trusted(group) ? IS_TRUSTED : 0) |
                          (repair_is_stranded(group) ? IS_STRANDED : 0) |
                          (repair_is_hopeless(group) ? IS_HOPELESS : 0) |
                          (status.has_diverged ? HAS_DIVERGED : 0) |
                          (group_has_lost_majority(group) ? HAS_LOST_MAJORITY : 0));
    write_u8(out, (uint8_t)status.role);
    write_varint(out, status.term);
    write_varint(out, disk_log_term_at(group->disk, status.last_index));
    write_varint(out, status.last_index);
    write_varint(out, status.synced_index);
    write_varint(out, group->log.committed);
    write_varint(out, status.commit_index);
    write_varint(out, status.snapshot_index);
    write_u32(out, group->wanted.version);
    members_encode(&group->membership.voters, out);
}

static void read_view(struct cursor *in, uint32_t node, struct replica_view *out) {
    uint64_t flags = read_varint(in);
    if ((flags & IS_OPEN) == 0)
        return;
    out->node = node;
    out->is_serving = (flags & IS_SERVING) != 0;
    out->is_voter = (flags & IS_VOTER) != 0;
    out->is_repairing = (flags & IS_REPAIRING) != 0;
    out->may_lead = (flags & MAY_LEAD) != 0;
    out->is_trusted = (flags & IS_TRUSTED) != 0;
    out->is_stranded = (flags & IS_STRANDED) != 0;
    out->is_hopeless = (flags & IS_HOPELESS) != 0;
    out->has_diverged = (flags & HAS_DIVERGED) != 0;
    out->has_lost_majority = (flags & HAS_LOST_MAJORITY) != 0;
    out->role = read_u8(in) % (REPLICA_CANDIDATE + 1);
    out->term = read_varint(in);
    out->last_term = read_varint(in);
    out->last_index = read_varint(in);
    out->synced_index = read_varint(in);
    out->applied_index = read_varint(in);
    out->commit_index = read_varint(in);
    out->snapshot_index = read_varint(in);
    out->list_version = read_u32(in);
    members_decode(in, &out->voters);
}

void survey_answer(void *ctx, struct peer_request call, struct bytes request) {
    struct groups *groups = ctx;
    struct buffer reply = {0};
    write_u8(&reply, groups->is_draining && groups_to_hand_over(groups) == 0);
    for (struct cursor in = cursor_over(request); cursor_has_more(&in);) {
        struct group *group = groups_find(groups, read_varint(&in));
        uint32_t successor = read_u32(&in);
        uint32_t salvager = read_u32(&in);
        uint32_t winner = read_u32(&in);
        if (group != NULL && winner != 0)
            group_overrule(group, winner);
        if (group != NULL && successor != 0)
            group_transfer(group, successor);
        if (group != NULL && salvager == group->self)
            group_salvage(group);
        if (group != NULL)
            write_view(group, &reply);
        else
            write_u8(&reply, 0);
    }
    peers_reply(groups->peers, call, buffer_bytes(&reply));
    buffer_free(&reply);
}

/* A node that did not answer reads as zeros, like one with no replica. */
static void on_answer(void *ctx, bool answered, struct bytes reply) {
    (void)answered;
    struct answer *answer = ctx;
    struct survey *survey = answer->survey;
    struct cursor in = cursor_over(reply);
    answer->call = NULL;
    answer->is_drained = read_u8(&in) != 0;
    answer->views = memory_zalloc((survey->subject_count + 1) * sizeof *answer->views);
    for (size_t i = 0; i < survey->subject_count; i++)
        read_view(&in, answer->node, &answer->views[i]);
    if (--survey->awaited == 0)
        survey->done(survey->ctx);
}

struct survey *survey_start(struct groups *groups, const struct survey_subject *subjects,
                            size_t count, void (*done)(void *ctx), void *ctx) {
    struct buffer request = {0};
    for (size_t i = 0; i < count; i++) {
        write_varint(&request, subjects[i].log_id);
        write_u32(&request, subjects[i].successor);
        write_u32(&request, subjects[i].salvager);
        write_u32(&request, subjects[i].winner);
    }
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t node_count = peers_list(groups->peers, nodes);
    struct survey *survey = memory_alloc(sizeof *survey);
    *survey = (struct survey){count, node_count, node_count, .done = done, .ctx = ctx};
    for (size_t i = 0; i < node_count; i++) {
        struct answer *answer = &survey->answers[i];
        *answer = (struct answer){.survey = survey, .node = nodes[i].id};
        answer->call = peers_call(groups->peers, answer->node, PEER_RAFT_CONTROL,
                                  buffer_bytes(&request), ANSWER_TIMEOUT_MS, on_answer, answer);
    }
    buffer_free(&request);
    return survey;
}

void survey_free(struct survey **survey) {
    if (*survey == NULL)
        return;
    for (size_t i = 0; i < (*survey)->answer_count; i++) {
        peers_cancel(&(*survey)->answers[i].call);
        free((*survey)->answers[i].views);
    }
    free(*survey);
    *survey = NULL;
}

static const struct answer *answer_of(const struct survey *survey, uint32_t node) {
    for (size_t i = 0; i < survey->answer_count; i++) {
        if (survey->answers[i].node == node)
            return &survey->answers[i];
    }
    return NULL;
}

const struct replica_view *survey_view(const struct survey *survey, size_t subject, uint32_t node) {
    const struct answer *answer = answer_of(survey, node);
    return answer != NULL && answer->views[subject].node != 0 ? &answer->views[subject] : NULL;
}

const struct replica_view *survey_leader(const struct survey *survey, size_t subject) {
    const struct replica_view *leader = NULL;
    for (size_t i = 0; i < survey->answer_count; i++) {
        const struct replica_view *view = &survey->answers[i].views[subject];
        if (view->is_serving && (leader == NULL || view->term > leader->term))
            leader = view;
    }
    return leader;
}

bool survey_is_drained(const struct survey *survey, uint32_t node) {
    const struct answer *answer = answer_of(survey, node);
    return answer != NULL && answer->is_drained;
}
