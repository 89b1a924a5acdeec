#include "client/tally.h"

#include "base/numbers.h"
#include "client/client.h"

struct protocol_tally *tally_of_protocol(struct client_server *server, const char *label) {
    catalog_for_each_linked (struct protocol_tally, tally, &server->tallies.protocols, in_tallies)
        if (strcmp(tally->label, label) == 0)
            return tally;
    struct protocol_tally *tally = memory_zalloc(sizeof *tally);
    tally->label = label;
    list_push_back(&server->tallies.protocols, &tally->in_tallies);
    return tally;
}

const struct protocol_tally *tally_next_protocol(const struct client_server *server,
                                                 const struct protocol_tally *previous) {
    const struct list *protocols = &server->tallies.protocols;
    struct list_node *node =
        previous == NULL ? list_first(protocols) : list_next(protocols, &previous->in_tallies);
    return node == NULL ? NULL : container_of(node, struct protocol_tally, in_tallies);
}

static void add_pace(struct pace *sum, struct pace more, uint64_t now_ms) {
    pace_add(sum, now_ms, 0);
    pace_add(&more, now_ms, 0);
    sum->total += more.total;
    sum->in_period += more.in_period;
    sum->in_former += more.in_former;
}

static void add_traffic(struct vhost_traffic *sum, const struct client *client) {
    struct socket_traffic traffic = socket_traffic(client->socket);
    add_pace(&sum->received, traffic.received, client->server->loop->now_ms);
    add_pace(&sum->sent, traffic.sent, client->server->loop->now_ms);
}

struct vhost_traffic tally_vhost(const struct client_server *server, const struct vhost *vhost) {
    const struct vhost_traffic *past = id_map_get(&server->tallies.by_vhost, vhost->id);
    struct vhost_traffic sum = past != NULL ? *past : (struct vhost_traffic){0};
    struct quota *quota = quota_find(&server->quotas, QUOTA_VHOST, vhost->name);
    if (quota != NULL)
        catalog_for_each_linked (struct client, client, &quota->connections, in_vhost)
            add_traffic(&sum, client);
    return sum;
}

void tally_withdrawal(const struct client *client) {
    struct id_map *by_vhost = &client->server->tallies.by_vhost;
    struct vhost_traffic *past = id_map_get(by_vhost, client->vhost->id);
    if (past == NULL) {
        past = memory_zalloc(sizeof *past);
        id_map_put(by_vhost, client->vhost->id, past);
    }
    add_traffic(past, client);
}

void tally_forget_vhost(struct client_server *server, const struct vhost *vhost) {
    free(id_map_remove(&server->tallies.by_vhost, vhost->id));
}

static struct login_source *source_at(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct login_source, named);
}

static void forget_oldest(struct name_map *sources) {
    struct login_source *source = source_at(name_map_first(sources));
    name_map_remove(sources, &source->named);
    bytes_free(&source->named.name);
    free(source);
}

static struct login_source *source_new(struct bytes key) {
    struct login_source *source = memory_zalloc(sizeof *source);
    source->named.name = bytes_copy(key);
    source->protocol = (const char *)source->named.name.data;
    source->address = source->protocol + strlen(source->protocol) + 1;
    source->user =
        bytes_skip(source->named.name, strlen(source->protocol) + strlen(source->address) + 2);
    return source;
}

void tally_track_sources(struct client_server *server, bool tracks) {
    server->tallies.tracks_sources = tracks;
}

void tally_login(const struct client *client, struct bytes user, bool succeeded) {
    client->tally->logins.succeeded += succeeded;
    client->tally->logins.failed += !succeeded;
    client->tally->logins_since_reset.succeeded += succeeded;
    client->tally->logins_since_reset.failed += !succeeded;
    if (!client->server->tallies.tracks_sources)
        return;
    struct name_map *sources = &client->server->tallies.sources;
    struct address peer = socket_peer_address(client->socket);
    struct buffer key = {0};
    write_bytes(&key, bytes_of(client->protocol->label));
    write_u8(&key, 0);
    write_bytes(&key, bytes_of(peer.host));
    write_u8(&key, 0);
    write_bytes(&key, (struct bytes){user.data, min_u64(user.len, LOGIN_SOURCE_USER_MAX)});
    struct login_source *source = source_at(name_map_find(sources, buffer_bytes(&key)));
    if (source != NULL)
        name_map_remove(sources, &source->named);
    else
        source = source_new(buffer_bytes(&key));
    buffer_free(&key);
    if (sources->count == LOGIN_SOURCES_MAX)
        forget_oldest(sources);
    name_map_insert(sources, &source->named);
    source->succeeded += succeeded;
    source->failed += !succeeded;
}

const struct login_source *tally_next_source(const struct client_server *server,
                                             const struct login_source *previous) {
    const struct name_map *sources = &server->tallies.sources;
    return source_at(previous == NULL ? name_map_first(sources)
                                      : name_map_next(sources, &previous->named));
}

void tally_reset_logins(struct client_server *server) {
    catalog_for_each_linked (struct protocol_tally, tally, &server->tallies.protocols, in_tallies)
        tally->logins_since_reset = (struct login_counts){0};
    while (server->tallies.sources.count > 0)
        forget_oldest(&server->tallies.sources);
}

void tallies_free(struct client_server *server) {
    tally_reset_logins(server);
    for (struct list_node *node; (node = list_pop_front(&server->tallies.protocols)) != NULL;)
        free(container_of(node, struct protocol_tally, in_tallies));
    name_map_free(&server->tallies.sources);
    size_t position = 0;
    for (void *traffic; (traffic = id_map_next(&server->tallies.by_vhost, &position)) != NULL;)
        free(traffic);
    id_map_free(&server->tallies.by_vhost);
}
