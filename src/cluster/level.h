/* level.h: the cluster's level, the one number that says which records, entries, snapshots,
 * commands and peer messages may be written. The catalog keeps it (catalog_level), and it only
 * rises. docs/internals/architecture.md says how to add a level and when to delete one. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* The numbers are written to disk and shown to operators. */
enum cluster_level {
    CLUSTER_LEVEL_BASE = 1,
    CLUSTER_LEVEL_LOG_IDS = 2, /* a new queue's log has an id of its own */

    /* What this release speaks. */
    CLUSTER_LEVEL_OLDEST = CLUSTER_LEVEL_BASE,
    CLUSTER_LEVEL_NEWEST = CLUSTER_LEVEL_LOG_IDS,
};

struct level_range {
    uint32_t oldest, newest;
};

/* Sets the error for a node that speaks only up to `newest` in a cluster at `level`. Returns
 * false. */
bool level_refuse(uint32_t level, uint32_t newest, struct error *err);

/* Ends the text of every refusal of data that is intact but unknown to this release. */
#define NEWER_RELEASE_ADVICE "was written by a newer release: start that release on this node"
