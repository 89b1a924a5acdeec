#include "cluster/raft/membership.h"

#include <stdlib.h>

bool membership_has(const struct membership *membership, uint32_t node) {
    return members_has(&membership->voters, node) || members_has(&membership->standbys, node);
}

bool membership_is_sole(const struct membership *membership, uint32_t node) {
    return membership->voters.count == 1 && membership->voters.nodes[0] == node;
}

bool membership_matches(const struct membership *membership, const struct members *wanted) {
    unsigned kept = 0;
    for (unsigned i = 0; i < membership->voters.count; i++)
        kept += members_keeps(wanted, membership->voters.nodes[i]);
    return membership->voters.version == wanted->version && membership->standbys.count == 0 &&
           kept == membership->voters.count && kept == members_kept(wanted);
}

static int compare_ids(const void *a, const void *b) {
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

size_t membership_list(const struct membership *membership, uint32_t out[MEMBERSHIP_MAX]) {
    size_t voters = membership->voters.count;
    size_t standbys = membership->standbys.count;
    memcpy(out, membership->voters.nodes, voters * sizeof *out);
    memcpy(out + voters, membership->standbys.nodes, standbys * sizeof *out);
    qsort(out, voters + standbys, sizeof *out, compare_ids);
    return voters + standbys;
}

void membership_encode(const struct membership *membership, struct buffer *out) {
    write_u64(out, membership->index);
    members_encode(&membership->voters, out);
    members_encode(&membership->standbys, out);
}

bool membership_decode(struct bytes encoded, struct membership *out) {
    struct cursor in = cursor_over(encoded);
    out->index = read_u64(&in);
    members_decode(&in, &out->voters);
    members_decode(&in, &out->standbys);
    for (unsigned i = 0; i < out->standbys.count; i++)
        in.failed |= members_has(&out->voters, out->standbys.nodes[i]);
    return cursor_is_done(&in) && out->voters.count > 0;
}

static bool drop_standby(struct membership *membership, const struct members *wanted) {
    for (unsigned i = 0; i < membership->standbys.count; i++) {
        if (!members_keeps(wanted, membership->standbys.nodes[i])) {
            members_drop(&membership->standbys, membership->standbys.nodes[i]);
            return true;
        }
    }
    return false;
}

static bool add_standby(struct membership *membership, const struct members *wanted) {
    for (unsigned i = 0; i < wanted->count; i++) {
        uint32_t node = wanted->nodes[i];
        if (members_keeps(wanted, node) && !membership_has(membership, node))
            return members_add(&membership->standbys, node);
    }
    return false;
}

static bool promote(struct membership *membership, const struct follower_status *followers) {
    for (unsigned i = 0; i < membership->standbys.count; i++) {
        uint32_t node = membership->standbys.nodes[i];
        if (members_has(&followers->caught_up, node) && members_add(&membership->voters, node)) {
            members_drop(&membership->standbys, node);
            return true;
        }
    }
    return false;
}

static unsigned count_in(const struct members *some, const struct members *others) {
    unsigned count = 0;
    for (unsigned i = 0; i < some->count; i++)
        count += members_has(others, some->nodes[i]);
    return count;
}

static bool has_newcomer(const struct membership *membership, const struct members *wanted) {
    struct membership next = *membership;
    return add_standby(&next, wanted);
}

/* A voter that is up stays until new members that are up, which may be there to take its place,
 * have been promoted. None goes if the rest would have no majority. */
static bool drop_voter(struct membership *membership, const struct members *wanted,
                       const struct follower_status *followers) {
    bool awaits_standby =
        count_in(&membership->standbys, &followers->up) > 0 || has_newcomer(membership, wanted);
    for (unsigned i = 0; i < membership->voters.count; i++) {
        uint32_t node = membership->voters.nodes[i];
        if (members_keeps(wanted, node) || node == followers->leader ||
            (awaits_standby && members_has(&followers->up, node)))
            continue;
        struct members rest = membership->voters;
        members_drop(&rest, node);
        if (count_in(&rest, &followers->caught_up) * 2 > rest.count) {
            membership->voters = rest;
            return true;
        }
    }
    return false;
}

bool membership_advance(struct membership *membership, const struct members *wanted,
                        const struct follower_status *followers) {
    if (wanted->version < membership->voters.version)
        return false;
    bool is_news = wanted->version > membership->voters.version;
    membership->voters.version = wanted->version;
    return drop_standby(membership, wanted) || drop_voter(membership, wanted, followers) ||
           add_standby(membership, wanted) || promote(membership, followers) || is_news;
}
