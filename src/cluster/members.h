/* members.h: the nodes that should hold a replica of a log. The catalog keeps one of these for each
 * replicated queue, and the group's leader brings Raft's configuration in line with it.
 *
 * A node is added by listing it. It is removed in two steps, so that no replica is deleted while
 * Raft still counts on it: it is marked as leaving, and dropped from the list once the group has
 * let it go. A forgotten node, which never comes back, is dropped at once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CLUSTER_NODES_MAX = 16 };

struct members {
    uint32_t version; /* 0 for the founders, of whom the first leads; each change adds one */
    uint16_t count;
    uint16_t leaving; /* bit i marks nodes[i] */
    uint32_t nodes[CLUSTER_NODES_MAX];
};

bool members_has(const struct members *members, uint32_t node);   /* leaving or not */
bool members_keeps(const struct members *members, uint32_t node); /* listed and not leaving */
unsigned members_kept(const struct members *members);

/* None of these touches `version`. Adding a node that is leaving takes the mark away. */
bool members_add(struct members *members, uint32_t node); /* false if the list is full */
void members_mark_leaving(struct members *members, uint32_t node);
void members_drop(struct members *members, uint32_t node);

struct buffer;
struct cursor;
void members_encode(const struct members *members, struct buffer *out);
void members_decode(struct cursor *in, struct members *out); /* bad input fails the cursor */
