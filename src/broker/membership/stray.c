#include "broker/membership/stray.h"

#include "base/loop.h"
#include "broker/stats.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

enum { REVIEW_MS = 200 };

struct stray {
    struct broker *broker;
    struct steward_host host;
    const struct broker_options *node;
    struct loop *loop;
    struct timer timer;
    bool has_complained, is_joining;
};

static bool may_be_erased(const struct stray *stray) {
    const struct broker_options *node = stray->node;
    const struct list *queues = &node->catalog->queues;
    for (struct list_node *n = list_first(queues); n != NULL; n = list_next(queues, n)) {
        struct queue_report report;
        if (!broker_queue_report(stray->broker, container_of(n, struct queue_def, in_catalog),
                                 &report) ||
            report.ready + report.unacked + report.delayed + report.dead_letters +
                    report.persistent >
                0)
            return false;
    }
    return peers_founded_since_start(node->peers);
}

static void on_joined(void *ctx, const struct error *err) {
    struct stray *stray = ctx;
    const struct broker_options *node = stray->node;
    stray->is_joining = false;
    if (err != NULL)
        return;
    if (!may_be_erased(stray)) {
        peers_undo_join(node->peers);
        return;
    }
    logger_write(&stray->loop->logger, LEVEL_WARNING,
                 "dropping the definitions that were made since the start, to join that cluster");
    timer_stop(stray->loop, &stray->timer);
    stray->host.restart(stray->host.context);
}

static void review(struct timer *timer) {
    struct stray *stray = container_of(timer, struct stray, timer);
    const struct broker_options *node = stray->node;
    if (!peers_may_be_stray(node->peers))
        return;
    timer_start(stray->loop, timer, REVIEW_MS);
    struct peer_info member;
    if (!peers_rightful_member(node->peers, &member))
        return;
    stray->host.set_serving(stray->host.context, false);
    if (!stray->has_complained) {
        stray->has_complained = true;
        logger_write(&stray->loop->logger, LEVEL_ERROR,
                     "this node runs alone, but %s has the deployment's cluster, so it serves no "
                     "more clients. If it does not join by itself, it keeps data: save what you "
                     "need, and start it with an empty data directory",
                     member.name);
        return; /* let clients' last publishes reach the queues before they are checked */
    }
    if (stray->is_joining || !may_be_erased(stray))
        return;
    char *contact = memory_printf("%s:%u", member.name, member.port);
    struct error unused;
    stray->is_joining = peers_join(node->peers, contact, on_joined, stray, &unused);
    free(contact);
}

struct stray *stray_new(struct broker *broker, struct steward_host host) {
    const struct broker_options *node = broker_parts(broker);
    struct stray *stray = memory_alloc(sizeof *stray);
    *stray = (struct stray){broker, host, node, os_loop(node->os), .timer.run = review};
    timer_start(stray->loop, &stray->timer, REVIEW_MS);
    return stray;
}

void stray_free(struct stray *stray) {
    if (stray == NULL)
        return;
    if (stray->is_joining)
        peers_cancel_join(stray->node->peers);
    timer_stop(stray->loop, &stray->timer);
    free(stray);
}
