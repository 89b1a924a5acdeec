/* upgrade.h: raises the cluster's level (cluster/level.h), after which no node can go back to a
 * release that lacks it. So only an operator raises it. The exception is a cluster with no level
 * yet, which has no release to go back to. */
#pragma once

#include "catalog/catalog.h"

struct upgrade {
    uint32_t level; /* the cluster's */
    uint32_t
        target; /* the next one to go to; `level` if neither this release nor a member has one */
    bool is_possible;      /* the target is higher, and every member runs and speaks it */
    struct error obstacle; /* names a member, if the target is higher but not possible */
};

struct upgrade upgrade_assess(struct catalog *catalog);

/* As catalog_submit, for a target that is possible. */
struct catalog_request *upgrade_raise(struct catalog *catalog, uint32_t target, catalog_done *done,
                                      void *context);
