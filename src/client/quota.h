/* quota.h: how many connections and channels each user and each vhost has in the whole cluster, for
 * their limits. Nodes tell each other their counts as these change, so clients that connect to
 * several nodes at the same instant may pass a limit by a few. */
#pragma once

#include "base/loop.h"
#include "base/name_map.h"

struct peers;

enum quota_kind { QUOTA_USER, QUOTA_VHOST, QUOTA_KINDS };
enum quota_unit { QUOTA_CONNECTIONS, QUOTA_CHANNELS, QUOTA_UNITS };

struct quota {
    struct name_node named;
    enum quota_kind kind;
    uint32_t here[QUOTA_UNITS];
    struct quota_share *shares; /* of other nodes */
    size_t share_count;
    struct list connections; /* this node's, kept by the caller */
    struct list_node in_changed;
};

struct quotas {
    struct loop *loop;
    struct peers *peers;
    struct name_map by_name[QUOTA_KINDS];
    struct list changed;
    struct task announce;
};

void quotas_init(struct quotas *quotas, struct loop *loop, struct peers *peers);
void quotas_free(struct quotas *quotas);

/* NULL if nothing of that name is connected. */
struct quota *quota_find(const struct quotas *quotas, enum quota_kind kind, struct bytes name);
/* Makes one if need be. A quota lasts while it counts something, and until the return to the loop.
 */
struct quota *quota_of(struct quotas *quotas, enum quota_kind kind, struct bytes name);
void quota_add(struct quotas *quotas, struct quota *quota, enum quota_unit unit, int change);
/* True if there is no room for one more. `quota` may be NULL, and a negative limit is none. */
bool quota_has_reached(const struct quota *quota, enum quota_unit unit, int64_t limit);
