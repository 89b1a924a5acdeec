/* tally.h: counts that outlast the connections of this node. */
#pragma once

#include "base/id_map.h"
#include "base/name_map.h"
#include "base/pace.h"
#include "broker/stats.h"

struct client;
struct client_server;
struct vhost;

struct tallies {
    struct id_map by_vhost;  /* of struct vhost_traffic, for closed connections */
    struct name_map sources; /* of struct login_source, the least recent first */
    struct list protocols;   /* of struct protocol_tally */
    bool tracks_sources;
};

void tallies_free(struct client_server *server);

/* Bodies are counted by size, each in the first bucket that it fits, or else in the last. */
enum { SIZE_BUCKETS = 9 };
static const uint64_t SIZE_BUCKET_BOUNDS[SIZE_BUCKETS - 1] = {
    100, 1000, 10000, 100000, 1000000, 10000000, 50000000, 100000000};

/* What the metrics give under one `protocol` label. */
struct protocol_tally {
    struct list_node in_tallies;
    const char *label;
    struct traffic traffic;
    uint64_t publishers; /* open channels that have published; the protocol counts them */
    uint64_t dropped;    /* messages that had no queue, for a client that read too slowly */
    struct login_counts {
        uint64_t succeeded, failed;
    } logins, logins_since_reset;
    uint64_t size_buckets[SIZE_BUCKETS], size_total_bytes;
};

/* Makes it if need be. `label` must be a constant. */
struct protocol_tally *tally_of_protocol(struct client_server *server, const char *label);
/* The first after NULL, and NULL after the last. */
const struct protocol_tally *tally_next_protocol(const struct client_server *server,
                                                 const struct protocol_tally *previous);

/* Bytes, of connections past and present. */
struct vhost_traffic {
    struct pace received, sent;
};

struct vhost_traffic tally_vhost(const struct client_server *server, const struct vhost *vhost);
void tally_withdrawal(const struct client *client);
void tally_forget_vhost(struct client_server *server, const struct vhost *vhost);

/* Anybody who reaches a port can add a source, so the least recent gives way to a new one, and a
 * user's name is cut short. */
enum { LOGIN_SOURCES_MAX = 1000, LOGIN_SOURCE_USER_MAX = 255 };

struct login_source {
    struct name_node named; /* owns the three texts below */
    const char *protocol, *address;
    struct bytes user;
    uint64_t succeeded, failed;
};

void tally_track_sources(struct client_server *server, bool tracks); /* the counts stay */
void tally_login(const struct client *client, struct bytes user, bool succeeded);
/* The first after NULL, and NULL after the last. */
const struct login_source *tally_next_source(const struct client_server *server,
                                             const struct login_source *previous);
/* Forgets the sources, and clears each logins_since_reset. Prometheus's counters go on, since it
 * takes a falling counter for a restart. */
void tally_reset_logins(struct client_server *server);
