/* site.h: a host, and the supervisor that keeps a real node running on it. */
#pragma once

#include "node/node.h"
#include "sim/os/sim.h"

struct run;

enum { AMQP_PORT = 5672 };
#define SITE_DATA_DIR "/data"

struct site {
    struct run *run;
    struct sim_host *host;
    char host_name[2];
    char *node_name;
    struct config *config;

    struct os *os; /* NULL while it is down, like the node */
    struct node *node;
    bool is_ready, is_stopping, has_stopped;
    uint64_t boots;
    struct cluster_action *action; /* an operator's, under way */

    uint64_t down_for_ms; /* after its next end */
    uint64_t restart_ms;
    bool stays_dead;

    /* Misbehaviour that the injected faults make acceptable. */
    uint64_t disturbances; /* each may have broken its clients' connections */
    bool is_frozen, was_drained, has_lost_data, may_log_errors, may_halt;
};

void site_init(struct site *site, struct run *run, unsigned number);

bool site_has_ended(const struct site *site); /* and site_tend has not run since */
void site_tend(struct site *site);            /* clears up after an end, and restarts when due */

void site_crash(struct site *site, enum sim_crash kind, uint64_t down_for_ms);
void site_wipe(struct site *site);                       /* the site must be down */
void site_stop(struct site *site, uint64_t down_for_ms); /* in good order */

const struct node_parts *site_parts(const struct site *site); /* NULL while it is down */
struct queue_def *site_find_queue(const struct site *site, const char *name); /* or NULL */
