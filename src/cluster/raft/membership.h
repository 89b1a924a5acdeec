/* membership.h: a group's Raft configuration, and the steps from it to the members that the catalog
 * wants. Nothing here has a side effect. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "cluster/members.h"

struct membership {
    uint64_t index; /* of the entry that holds it; 0 if a replica has none yet */
    /* `voters.version` is that of the latest list that a leader acted on, which keeps a leader with
     * an older catalog from undoing a change. */
    struct members voters;
    struct members standbys; /* receive the log, but do not vote */
};

bool membership_has(const struct membership *membership, uint32_t node);
bool membership_is_sole(const struct membership *membership, uint32_t node); /* as a voter */
bool membership_matches(const struct membership *membership, const struct members *wanted);

/* Voters and standbys, by ascending id. Returns how many. */
enum { MEMBERSHIP_MAX = 2 * CLUSTER_NODES_MAX };
size_t membership_list(const struct membership *membership, uint32_t out[MEMBERSHIP_MAX]);

void membership_encode(const struct membership *membership, struct buffer *out);
bool membership_decode(struct bytes encoded, struct membership *out);

/* What a leader knows of the others. Each list includes the leader. */
struct follower_status {
    uint32_t leader;
    struct members up;
    struct members caught_up;
};

/* Makes one change toward `wanted`, or returns false if none is due or safe just now. A leader
 * never removes itself: it hands over first. */
bool membership_advance(struct membership *membership, const struct members *wanted,
                        const struct follower_status *followers);
