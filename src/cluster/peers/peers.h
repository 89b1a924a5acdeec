/* peers.h: this node's identity, and its peerings to the other nodes of its cluster. A lone node
 * has peers too: it is the only one, and nothing listens.
 *
 * While a peer is up, a service's messages reach it in order, once each. Whenever a message may
 * have been lost, both ends hear `down`, and `up` before anything more arrives. No event is raised
 * from inside one of these calls, but for peers_check_isolation.
 *
 * A node that is down may be only silent, and its clients still at work. It is gone once its
 * sockets have closed, or its tick time has passed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/slice.h"
#include "cluster/members.h"

struct os;
struct peers;
struct tls_context;

enum { PEERS_DEFAULT_PORT = 25672, PEERS_DEFAULT_TICK_TIME_S = 60, PEER_NAME_MAX = 255 };

struct discovery_options {
    enum { DISCOVERY_LIST, DISCOVERY_KUBERNETES, DISCOVERY_DNS } method;
    const char *seed_node;  /* Kubernetes: the founder, or NULL for the first pod */
    uint32_t first_ordinal; /* Kubernetes: that pod's number */
    const char *dns_host;   /* DNS: the name that has every node's address */
};

/* Strings are copied. */
struct peers_options {
    const char *data_dir;
    const char *name;         /* "name@host" */
    const char *const *seeds; /* the configured nodes, "name@host[:port]"; may include this one */
    size_t seed_count;
    struct discovery_options discovery; /* any method but the first takes the place of `seeds` */
    size_t target_size;       /* how many nodes the deployment has; 0 if only `seeds` tells */
    struct bytes secret;      /* empty on a lone node that does not listen */
    struct bytes next_secret; /* empty, but while the secret is being changed */
    const char *listen_host;  /* NULL is every interface */
    uint16_t listen_port;     /* 0 is this node's port among the seeds, or else the default */
    struct tls_context *tls;  /* made for peers, and must outlive them; NULL only in simulations */
    uint64_t tick_time_s;     /* how long this node may be silent; 0 for the default */
    bool takes_bypasses;      /* through a third node, to one that it cannot connect to */
};

/* Loads or makes the identity in the data directory, which the caller has locked. Listens and
 * starts to dial, so register every service before returning to the loop. */
struct peers *peers_new(struct os *os, const struct peers_options *options, struct error *err);
void peers_free(struct peers **peers); /* raises no event, not even for calls under way */

/* Copies both. A peering lasts as long as its two ends have a secret in common. */
void peers_set_secrets(struct peers *peers, struct bytes secret, struct bytes next_secret);

/* Never 0. It lasts as long as the data directory: a node that lost its disk is a new node. */
uint32_t peers_self(const struct peers *peers);

struct peer_info {
    uint32_t id;
    uint64_t incarnation; /* grows with each start; of another node, the last seen, or 0 */
    const char *name;     /* "name@host"; valid until the return to the loop */
    uint16_t port;
    bool is_up;   /* always true of this node */
    uint32_t via; /* the node through which it is reached, or 0 */
};

uint64_t peers_incarnation(const struct peers *peers);
bool peers_is_up(const struct peers *peers, uint32_t node);
bool peers_is_gone(const struct peers *peers, uint32_t node);     /* also true of a non-member */
const char *peers_name(const struct peers *peers, uint32_t node); /* "unknown" for an unknown id */
bool peers_info(const struct peers *peers, uint32_t node, struct peer_info *out);
uint32_t peers_find(const struct peers *peers, struct bytes name); /* a member's id, or 0 */

/* The members of the cluster, this node among them, sorted by name. Returns how many. */
size_t peers_list(const struct peers *peers, struct peer_info out[CLUSTER_NODES_MAX]);

bool peers_have_majority(const struct peers *peers); /* of the members are up */

/* Raises `isolated` if it is due. It is cheap: call it before acting for a client, since the node
 * may just have been frozen. */
void peers_check_isolation(struct peers *peers);

size_t peers_seed_count(const struct peers *peers); /* the configured nodes, or the target size */

const char *peers_seed_name(const struct peers *peers, size_t index); /* NULL after the last */
uint64_t peers_tick_time_s(const struct peers *peers);

/* The id of a node that has the secret and the name of `member`, but a new data directory; or 0.
 * Such a node is admitted only once `member` has been forgotten. */
uint32_t peers_heir(const struct peers *peers, uint32_t member);

/* For good: the node is not let in again. Other nodes hear of it when they next connect. */
void peers_forget(struct peers *peers, uint32_t node);
bool peers_has_forgotten(const struct peers *peers, uint32_t node);

/* Checks that `node` ("name@host[:port]") answers as a member of another cluster and, if so,
 * arranges that at its next start this node drops all its data and joins that cluster. `done` is
 * called once, with NULL or the reason for failing, unless peers_cancel_join comes first. */
bool peers_join(struct peers *peers, const char *node,
                void (*done)(void *ctx, const struct error *err), void *ctx, struct error *err);
void peers_cancel_join(struct peers *peers);
void peers_undo_join(struct peers *peers); /* after `done` has reported success */

/* The name of a node that has lately proved the secret, but belongs to another cluster; or NULL. */
const char *peers_outsider(const struct peers *peers);

/* A lone node that uses discovery may have founded a second cluster while an older one was
 * unreachable. If it has since met the older one, peers_rightful_member gives a member to join
 * through. */
bool peers_may_be_stray(const struct peers *peers);
bool peers_rightful_member(const struct peers *peers, struct peer_info *out);
bool peers_founded_since_start(const struct peers *peers);

/* The numbers are part of the protocol. Order holds within a service, not between two. */
enum peer_service {
    PEER_RAFT_CONTROL = 0,
    PEER_RAFT_BULK = 1,
    PEER_CATALOG = 2,
    PEER_QUEUE_MAIL = 3,
    PEER_ADMIN = 4,
    PEER_ALARMS = 5,
    PEER_OPERATOR = 6,     /* hears of nodes that come and go */
    PEER_CLIENT_QUOTA = 7, /* connections and channels by user and vhost, for their limits */
    PEER_CLOCK = 8,
    PEER_HISTORY = 9, /* the messages of x-recent-history exchanges */
    PEER_CLIENTS,     /* hears that this node is isolated */
    PEER_TAPS,        /* subscriptions that have no queue, and their messages */
    PEER_CLIENT_IDS,  /* claims to the identifier of an MQTT session */
    PEER_RELOCATION,  /* a classic queue on its way to another node */
    PEER_AUDIT,       /* records of the audit trail */
    PEER_SERVICE_COUNT
};

/* Names a call that awaits its reply. A plain value: keep it as long as you like. */
struct peer_request {
    uint32_t node;
    uint64_t session, number;
};

/* Each is optional. `up` and `down` are raised for other nodes only. */
struct peer_events {
    /* `head` is valid during the call. `body` is borrowed: retain it to keep it. */
    void (*received)(void *ctx, uint32_t from, struct bytes head, struct slice body);
    /* Answer with peers_reply, now or later. `request` is valid during the call. */
    void (*called)(void *ctx, struct peer_request call, struct bytes request);
    void (*up)(void *ctx, uint32_t node);
    void (*down)(void *ctx, uint32_t node);
    /* After `down`. A node that was taken for gone may come up again all the same. */
    void (*gone)(void *ctx, uint32_t node);
    /* Half of the cluster (a majority, if `is_outnumbered`) has declared this node gone, or soon
     * may. Repeated each second while that lasts. */
    void (*isolated)(void *ctx, bool is_outnumbered);
    /* The cluster has formed, or a node has been admitted or forgotten. */
    void (*members_changed)(void *ctx);
};

/* Copies `events`. NULL ends the registration. */
void peers_serve(struct peers *peers, enum peer_service service, const struct peer_events *events,
                 void *ctx);

enum { PEER_HEAD_MAX = 16 << 20, PEER_BODY_MAX = 1 << 30 };

/* To another node. Copies `head` and takes a reference of its own to `body`, which may be empty.
 * Returns false, and sends nothing, if the node is down. */
bool peers_send(struct peers *peers, uint32_t to, enum peer_service service, struct bytes head,
                struct slice body);

/* Bytes that wait on the connection that `service` uses. It has no bound but the callers' own. */
size_t peers_backlog(const struct peers *peers, uint32_t to, enum peer_service service);

/* Calls a service on any node, this one included. `done` is called once, in a later task: with the
 * reply, which is valid during the call, or with `answered` false if the node is or goes down, or
 * the time runs out. Request and reply are copied, and hold up to PEER_BODY_MAX bytes. */
struct peer_call;
struct peer_call *peers_call(struct peers *peers, uint32_t to, enum peer_service service,
                             struct bytes request, uint64_t timeout_ms,
                             void (*done)(void *ctx, bool answered, struct bytes reply), void *ctx);
void peers_cancel(struct peer_call **call); /* only before `done`; harmless if NULL */

/* Harmless if the caller has given up or gone. */
void peers_reply(struct peers *peers, struct peer_request call, struct bytes reply);
