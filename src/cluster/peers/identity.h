/* identity.h: the file `identity` in the data directory, which says who this node is.
 *
 * It holds two checksummed copies, overwritten in place one after the other. So a torn write or a
 * flipped bit loses nothing, and saving it needs no free space. */
#pragma once

#include "cluster/peers/roster.h"

struct os;

struct identity {
    uint32_t id;
    uint64_t incarnation;
    uint32_t level;         /* the cluster's, as far as this node has followed the catalog; or 0 */
    struct roster roster;   /* on disk, this node's own entry has no name */
    struct contact sponsor; /* the member to join through, after a join; else its name is empty */
    bool must_reset;  /* it was reset or told to join, and its store has not been emptied yet */
    bool has_catalog; /* its store has held the catalog, so an empty one is not its own */
    bool has_amnesia; /* its store was lost, and some replica is not repaired yet */
};

/* A directory with no such file gives a zeroed identity. */
bool identity_load(struct os *os, const char *data_dir, struct identity *out, struct error *err);

/* Blocks until it is durable. It is needed at start and when the cluster's members change. */
bool identity_save(struct os *os, const char *data_dir, const struct identity *identity,
                   struct error *err);

/* Makes the directory that of a new node, which empties the store when it starts. */
bool identity_reset(struct os *os, const char *data_dir, struct error *err);
