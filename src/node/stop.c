/* A node's stop: each step waits for the one before it, or for its deadline. */
#include "node/state.h"

#include "broker/broker.h"
#include "cluster/raft/group.h"

enum {
    HAND_OVER_MS = 1000, /* for another node to take the lead of this one's groups */
    SETTLE_MS = 5000,    /* for the last acknowledgements to reach their queues */
    STOP_POLL_MS = 2,
};

static void on_clients_closed(void *context) {
    struct node *node = context;
    node->clients_closed = true;
}

static void close_clients(struct node *node) {
    broker_stop(node->parts.broker);
    ports_close_clients(&node->ports, node->parts.clients);
    admin_close(node->parts.admin);
    steward_free(&node->parts.steward);
    client_server_close_all(node->parts.clients,
                            "broker forced connection closure with reason 'shutdown'",
                            on_clients_closed, node);
    groups_set_draining(node->parts.groups, true);
    node->state = STATE_CLOSING_CLIENTS;
    node->deadline_ms = node->loop->now_ms + HAND_OVER_MS;
}

static void settle(struct node *node) {
    node->state = STATE_SETTLING;
    node->deadline_ms = node->loop->now_ms + SETTLE_MS;
}

static void step_stop(struct timer *timer) {
    struct node *node = container_of(timer, struct node, timer);
    bool is_late = node->loop->now_ms >= node->deadline_ms;
    if (node->parts.broker == NULL) {
        node->state = STATE_STOPPED;
        node->options.notify(node->options.context, node->outcome);
        return;
    }
    if (node->state == STATE_STOP_ASKED) {
        bool are_links_closed = bridges_wind_down(node->parts.bridges);
        if ((admin_wind_down(node->parts.admin) && are_links_closed) || is_late)
            close_clients(node);
    } else if (node->state == STATE_CLOSING_CLIENTS) {
        if (node->clients_closed && (is_late || groups_to_hand_over(node->parts.groups) == 0))
            settle(node);
    } else if (is_late || broker_is_stopped(node->parts.broker)) {
        node->state = STATE_STOPPED;
        node->options.notify(node->options.context, node->outcome);
        return;
    }
    timer_start(node->loop, timer, STOP_POLL_MS);
}

/* The work starts from a timer, because the caller may be inside one of the layers. */
void node_begin_stop(struct node *node, enum node_event outcome) {
    if (node->state > STATE_SERVING) {
        if (node->outcome == NODE_RESTARTING)
            node->outcome = outcome;
        return;
    }
    if (outcome != NODE_FAILED)
        logger_write(&node->loop->logger, LEVEL_INFO, "%s",
                     outcome == NODE_RESTARTING ? "restarting" : "stopping");
    node->state = STATE_STOP_ASKED;
    node->outcome = outcome;
    node->deadline_ms = node->loop->now_ms + SETTLE_MS;
    node->timer.run = step_stop;
    timer_start(node->loop, &node->timer, 0);
}

void node_stop(struct node *node) {
    node_begin_stop(node, NODE_STOPPED);
}
