#include "cluster/peers/poll.h"

#include "base/memory.h"

struct peer_poll {
    void (*done)(void *ctx, bool is_unopposed);
    void *ctx;
    bool is_unopposed;
    size_t awaited;
    struct ballot {
        struct peer_poll *poll;
        struct peer_call *call;
    } ballots[CLUSTER_NODES_MAX];
};

static void on_reply(void *ctx, bool answered, struct bytes reply) {
    struct ballot *ballot = ctx;
    struct peer_poll *poll = ballot->poll;
    ballot->call = NULL;
    poll->is_unopposed &= !answered || reply.len == 0;
    if (--poll->awaited > 0)
        return;
    poll->done(poll->ctx, poll->is_unopposed);
    free(poll);
}

struct peer_poll *peers_poll(struct peers *peers, enum peer_service service, struct bytes request,
                             uint64_t timeout_ms, void (*done)(void *ctx, bool is_unopposed),
                             void *ctx) {
    struct peer_poll *poll = NULL;
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(peers, nodes); i < count; i++) {
        if (!nodes[i].is_up || nodes[i].id == peers_self(peers))
            continue;
        if (poll == NULL) {
            poll = memory_alloc(sizeof *poll);
            *poll = (struct peer_poll){done, ctx, .is_unopposed = true};
        }
        struct ballot *ballot = &poll->ballots[poll->awaited++];
        ballot->poll = poll;
        ballot->call =
            peers_call(peers, nodes[i].id, service, request, timeout_ms, on_reply, ballot);
    }
    return poll;
}

void peers_cancel_poll(struct peer_poll **poll) {
    for (size_t i = 0; *poll != NULL && i < CLUSTER_NODES_MAX; i++)
        peers_cancel(&(*poll)->ballots[i].call);
    free(*poll);
    *poll = NULL;
}
