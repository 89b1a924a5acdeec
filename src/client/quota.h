/* quota.h: how many connections and channels each user and each vhost has in the whole cluster, for
 * their limits. Nodes tell each other their counts as these change, so clients that connect to
 * several nodes at the same instant may pass a limit by a few. */
#pragma once

#include "base/loop.h"
#include "base/name_map.h"

struct peers;

enum tally_kind { TALLY_USER, TALLY_VHOST, TALLY_KINDS };
enum tally_unit { TALLY_CONNECTIONS, TALLY_CHANNELS, TALLY_UNITS };

struct tally {
    struct name_node named;
    enum tally_kind kind;
    uint32_t here[TALLY_UNITS];
    struct tally_share *shares; /* of other nodes */
    size_t share_count;
    struct list connections; /* this node's, kept by the caller */
    struct list_node in_changed;
};

struct tallies {
    struct loop *loop;
    struct peers *peers;
    struct name_map by_name[TALLY_KINDS];
    struct list changed;
    struct task announce;
};

void tallies_init(struct tallies *tallies, struct loop *loop, struct peers *peers);
void tallies_free(struct tallies *tallies);

/* NULL if nothing of that name is connected. */
struct tally *tally_find(const struct tallies *tallies, enum tally_kind kind, struct bytes name);
/* Makes one if need be. A tally lasts while it counts something, and until the return to the loop.
 */
struct tally *tally_of(struct tallies *tallies, enum tally_kind kind, struct bytes name);
void tally_add(struct tallies *tallies, struct tally *tally, enum tally_unit unit, int change);
/* True if there is no room for one more. `tally` may be NULL, and a negative limit is none. */
bool tally_has_reached(const struct tally *tally, enum tally_unit unit, int64_t limit);
