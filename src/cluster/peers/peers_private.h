/* peers_private.h: what the files behind peers.h share, and what groups need beyond it.
 *
 *   peers.c      the public interface: identity, services, sending
 *   peering.c    dialing, meeting, heartbeats: a peering's way from first byte to `up` and `down`
 *   formation.c  which cluster this node belongs to, and who else does
 *   founding.c   the same for a node that finds its peers by discovery.h
 *   bypass.c     peerings through a third node
 *   presence.c   whether a node that is down is silent or gone, and whether this one is isolated
 *   calls.c      requests and replies */
#pragma once

#include "base/id_map.h"
#include "base/loop.h"
#include "cluster/level.h"
#include "cluster/peers/identity.h"
#include "cluster/peers/line.h"
#include "cluster/peers/peers.h"

enum { PEERS_TICK_MS = 100, PEERS_SILENCE_TICKS = 13 };

#define PEERS_NO_SECRET "a cluster needs cluster.secret_file, or an Erlang cookie"

enum frame_kind {
    FRAME_HELLO = 1, /* first on a control connection, from each end: a struct hello */
    FRAME_ATTACH,    /* first on a bulk connection: the token of its peering */
    FRAME_READY,     /* from the accepting end, on both connections */
    FRAME_PROPOSE,   /* between nodes that have no cluster: the roster of a new one */
    FRAME_BEAT,
    FRAME_MESSAGE,
    FRAME_CALL,  /* the head is the call's number */
    FRAME_REPLY, /* likewise */
    FRAME_NO_SERVICE,
    FRAME_REPORT, /* see presence.c */
    FRAME_RELAY,  /* a frame of a bypass, whose head follows an envelope */
};

struct hello {
    struct contact node;
    uint64_t incarnation, token;
    struct level_range speaks;
    uint32_t level; /* as in struct identity */
    struct roster roster;
};

enum peering_state {
    PEERING_GREETING,  /* no hello yet */
    PEERING_STRANGER,  /* neither end has a cluster */
    PEERING_ATTACHING, /* the bulk connection is on its way */
    PEERING_UP,
};

/* Two connections to one peer, both opened by the same end. Losing either ends the peering. A
 * bypass has none of its own, and is in no list. */
struct peering {
    struct peers *peers;
    struct list_node in_peers;
    enum peering_state state;
    struct peer_line *control, *bulk;
    struct contact dialed; /* has no name if the peer dialed */
    struct contact node;   /* from its hello */
    uint64_t token;
    uint64_t incarnation;
    bool has_attached;  /* the dialer has sent FRAME_ATTACH */
    unsigned age_ticks; /* of a bypass: since its last frame */
    unsigned ticks_forgotten;
    uint32_t via; /* the node that relays a bypass; else 0 */
};

enum { SIGHTING_LINKED = 1 << 0 /* directly */, SIGHTING_GIVEN_UP = 1 << 1 };

/* What one node reports of another. */
struct sighting {
    uint32_t node;
    uint8_t flags;
    uint64_t unheard_ms;
};

/* What this node knows of another, up or not. */
struct presence {
    uint32_t node;
    uint64_t incarnation; /* the last seen, or 0 */
    uint64_t tick_time_ms;
    uint64_t stamp;        /* of its last report, on its own clock */
    uint64_t heard_ms;     /* when that report arrived */
    uint64_t confirmed_ms; /* the peer is known to have heard from this node after this time */
    uint64_t closed_ms;    /* when it closed a healthy peering; or 0 */
    bool is_refusing;      /* nothing listens on its port */
    bool is_gone;
    bool is_given_up; /* half of the cluster declared it gone, and it has not been told yet */
    struct sighting sightings[CLUSTER_NODES_MAX]; /* its last report, while it is up */
    size_t sighting_count;

    struct peering *bypass;
    uint64_t spent_token; /* of the last bypass */
    unsigned relay_ticks; /* for how long some node could have relayed one */
};

struct formation {
    uint64_t wait_ends_ms; /* for the seeds that are missing; 0 without a majority */
    uint64_t proposal_ends_ms;
    struct contact outsider; /* the last node of another cluster that it met */
    uint64_t outsider_met_ms;

    /* With discovery: */
    uint64_t round_ms;
    bool has_founded;        /* since this start */
    struct contact rightful; /* a member of the older cluster that this node must join */
};

struct join {
    struct contact sponsor;
    void (*done)(void *ctx, const struct error *err); /* NULL if no join is under way */
    void *ctx;
};

/* The last complaint about a node, so that a lasting fault is logged once and not on every dial. */
struct complaint {
    uint64_t digest, at_ms;
};

struct peers {
    struct os *os;
    struct loop *loop;
    char *data_dir;
    struct contact self;
    struct identity identity;
    uint32_t newest_level; /* 0 until peers_speak_up_to */
    struct contact seeds[CLUSTER_NODES_MAX];
    size_t seed_count, target_size;
    struct discovery *discovery; /* NULL with a list */
    struct line_secrets secrets;
    bool secrets_changed; /* and the peerings are yet to prove them */
    struct tls_context *tls;
    struct listener *listener;

    struct list peerings;
    struct id_map up;        /* struct peering, by node */
    struct id_map presences; /* struct presence, by node */
    uint64_t tick_time_ms;
    uint64_t isolation_check_ms, isolated_ms; /* when the next is due; when it was last raised */
    bool takes_bypasses;
    struct timer tick;
    uint64_t ticks;
    struct complaint complaints[CLUSTER_NODES_MAX];
    struct formation formation;
    struct join join;
    struct task announce; /* raises members_changed */

    struct {
        struct peer_events events;
        void *ctx;
    } services[PEER_SERVICE_COUNT];
    struct id_map calls; /* struct peer_call, by number */
    uint64_t last_call;
};

/* peers.c */
bool peers_uses_bulk(enum peer_service service);
void peers_raise_up(struct peers *peers, struct peering *peering);
void peers_raise_down(struct peers *peers, uint32_t node);
void peers_save(struct peers *peers); /* and announces the change; halts the node on failure */
__attribute__((format(printf, 2, 3))) void peers_complain(struct peers *peers, const char *format,
                                                          ...);

/* peering.c */
bool peerings_start(struct peers *peers, const char *host, struct error *err);
void peerings_stop(struct peers *peers);
void peerings_restart(struct peers *peers); /* after joining a cluster, to send new hellos */
struct peering *peerings_first(const struct peers *peers);
struct peering *peerings_next(const struct peering *peering);
void peerings_dial(struct peers *peers, const struct contact *node);
/* For peerings that are up, including bypasses. peering_receive is false for an unexpected
 * frame. */
void peering_send(const struct peering *peering, bool is_bulk, struct line_frame frame);
bool peering_receive(struct peering *peering, const struct line_frame *frame);

/* bypass.c */
void bypass_send(const struct peering *bypass, bool is_bulk, struct line_frame frame);
bool bypass_receive(struct peering *peering, const struct line_frame *frame);
void bypass_end(struct peers *peers, struct presence *presence, const char *reason); /* if any */
void bypasses_review(struct peers *peers); /* ends those whose relay has lost a peering */
void bypasses_tick(struct peers *peers);

/* presence.c */
struct presence *presence_of(struct peers *peers, uint32_t node);
size_t presence_list(struct peers *peers, struct presence *out[CLUSTER_NODES_MAX]); /* members */
void presence_admit(struct peers *peers); /* tracks every member, even one not met yet */
const struct sighting *presence_sighting(const struct presence *witness, uint32_t node);
bool presence_receive(struct peers *peers, uint32_t from, struct bytes report);
void presence_meet(struct peers *peers, const struct peering *peering); /* before it is up */
void presence_part(struct peers *peers, uint32_t node);                 /* once it is down */
void presence_note_closed(struct peers *peers, uint32_t node);
void presence_note_refused(struct peers *peers, const struct contact *node);
void presence_tick(struct peers *peers);
void presence_free(struct peers *peers);

/* formation.c */
enum verdict { MEET_STRANGER, MEET_MEMBER, MEET_REFUSED, MEET_ADOPTED };
void formation_start(struct peers *peers);
void formation_found_alone(struct peers *peers);
void formation_step(struct peers *peers);
enum verdict formation_meet(struct peers *peers, const struct peering *peering,
                            const struct hello *hello);
bool formation_consider(struct peers *peers, struct bytes proposal); /* true if it is adopted */
void formation_dial_failed(struct peers *peers, const struct contact *node, const char *reason);

/* founding.c */
bool founding_start(struct peers *peers, const struct discovery_options *options,
                    struct error *err);
void founding_dial(struct peers *peers);
bool founding_must_yield(const struct peers *peers, const struct hello *outsider);

/* levels.c. The check is whether both ends can work at `level`; its error says which cannot. */
struct level_range levels_spoken(const struct peers *peers);
bool levels_check(const struct peers *peers, struct level_range theirs, uint32_t level,
                  struct error *err);

/* calls.c */
bool calls_receive(struct peers *peers, const struct peering *peering,
                   const struct line_frame *frame);
void calls_fail(struct peers *peers, uint32_t node);
void calls_free(struct peers *peers);

/* For groups. A node whose identity file was lost takes back the id that its logs bear. */
void peers_reclaim_id(struct peers *peers, uint32_t id, bool is_alone);
void peers_note_catalog(struct peers *peers); /* the store has synced an entry of it */
