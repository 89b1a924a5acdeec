#include "cluster/level.h"

bool level_refuse(uint32_t level, uint32_t newest, struct error *err) {
    if (level < CLUSTER_LEVEL_OLDEST)
        return error_set(err, REPLY_PLAIN,
                         "the cluster is at level %u, and this release needs level %d: go back to "
                         "the previous release and run 'coneyctl raise_cluster_level' first",
                         level, CLUSTER_LEVEL_OLDEST);
    return error_set(err, REPLY_PLAIN,
                     "the cluster is at level %u, and this node speaks only up to level %u: %s",
                     level, newest,
                     level <= CLUSTER_LEVEL_NEWEST ? "raise or remove cluster.max_level"
                                                   : "start a newer release on it");
}
