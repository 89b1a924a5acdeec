/* roster.h: what a node knows of its cluster without asking anyone. The catalog's table of nodes is
 * the authority, but it can only be read once a majority has met, which takes these addresses.
 * Nodes are only ever admitted and then forgotten, so two rosters merge without conflict. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "cluster/peers/peers.h"

enum { ROSTER_FORGOTTEN_MAX = 256 };

struct contact {
    uint32_t id; /* 0 if only the address is known */
    uint16_t port;
    char name[PEER_NAME_MAX + 1];
};

struct roster {
    uint64_t cluster_id; /* 0 until this node has founded or joined a cluster */
    /* The first voters of the catalog. A configured node that was absent has a made-up id here,
     * so that it takes a majority of the configured nodes to elect the first leader. */
    struct members founders;
    struct contact nodes[CLUSTER_NODES_MAX];
    size_t node_count;
    uint32_t forgotten[ROSTER_FORGOTTEN_MAX]; /* the latest, oldest first */
    size_t forgotten_count;
};

/* Reads "name@host[:port]". */
bool contact_parse(const char *text, struct contact *out, struct error *err);
const char *contact_host(const struct contact *contact);
void contact_encode(const struct contact *contact, struct buffer *out);
void contact_decode(struct cursor *in, struct contact *out);

const struct contact *roster_find(const struct roster *roster, uint32_t id);
const struct contact *roster_find_name(const struct roster *roster, struct bytes name);
bool roster_has_forgotten(const struct roster *roster, uint32_t id);

/* Both return whether anything changed. A node that is there already gets its new address. */
bool roster_admit(struct roster *roster, const struct contact *node);
bool roster_forget(struct roster *roster, uint32_t id);

void roster_encode(const struct roster *roster, struct buffer *out);
void roster_decode(struct cursor *in, struct roster *out);
