/* state.h: what the files of this folder share. */
#pragma once

#include "base/loop.h"
#include "bridge/bridges.h"
#include "catalog/catalog.h"

struct bridges {
    struct bridge_options options;
    struct loop *loop;
    struct catalog *catalog;
    struct peers *peers;
    struct alarms *alarms;
    struct catalog_observer observer;
    struct list watchers;
    bool is_started, is_stopping;

    struct name_map links;
    struct list leaving; /* links that are no longer defined, and have yet to close */
    uint64_t survey;     /* counts the walks of the catalog */
    bool is_stale;       /* the catalog has changed since the last */
    size_t parameter_count;
    struct link *walked; /* the last result of bridges_link_at */
    size_t walked_position;
    struct timer tick;

    uint64_t placed_ms;
    uint64_t next_connection;

    struct tls_context *tls;
    struct bytes tls_key;
    uint64_t tls_made_ms;
};

/* placement.c: on the catalog's leader, gives a node to each parameter that needs one. */
void placement_check(struct bridges *bridges);

/* upstreams.c: defines the links that the policy of an exchange or a queue asks for. */
struct link_plan;
bool policy_federates(const struct policy *policy); /* which may be NULL */
void upstreams_define_links(struct bridges *bridges, const struct policy *policy,
                            struct link_plan plan);

/* bridges.c: makes the link, or keeps the one that has this plan. */
void bridges_define(struct bridges *bridges, const struct link_plan *plan);
