/* tally.h: counts that outlast the connections of this node. */
#pragma once

#include "base/id_map.h"
#include "base/name_map.h"
#include "base/pace.h"

struct client;
struct client_server;
struct vhost;

struct tallies {
    struct id_map by_vhost;  /* of struct vhost_traffic, for closed connections */
    struct name_map sources; /* of struct login_source, the least recent first */
    bool tracks_sources;
};

void tallies_free(struct client_server *server);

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
void tally_forget_sources(struct client_server *server);
