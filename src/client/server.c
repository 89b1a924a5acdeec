/* What ends or changes many connections at once: a deleted user or vhost, alarms, the loss of the
 * cluster, a drain and a stop. */
#include "client/server.h"

#include "broker/broker.h"
#include "broker/session.h"
#include "client/client.h"
#include "client/streams.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

/* How long clients get to answer when all connections are closed. */
enum { CLOSE_ALL_TIMEOUT_MS = 300 };

enum { ORPHAN_TIMEOUT_MS = 60000, ORPHAN_POLL_MS = 10 };

/* Before that, how long the deliveries that are on their way get to arrive, and the confirms. */
enum { PAUSE_TIMEOUT_MS = 500, CONFIRM_TIMEOUT_MS = 5000, PAUSE_POLL_MS = 2 };

static void close_each(struct list *connections, size_t member_offset, const struct error *err) {
    for (struct list_node *node = list_first(connections), *next; node != NULL; node = next) {
        next = list_next(connections, node);
        struct client *client = (void *)((char *)node - member_offset);
        client->protocol->close(client, err);
    }
}

static void close_tenant(struct client_server *server, enum quota_kind kind, struct bytes name) {
    struct quota *quota = quota_find(&server->quotas, kind, name);
    if (quota == NULL)
        return;
    bool is_user = kind == QUOTA_USER;
    struct error err;
    error_set(&err, REPLY_CONNECTION_FORCED, "%s '%.*s' is deleted", is_user ? "user" : "vhost",
              BYTES_ARG(name));
    close_each(&quota->connections,
               is_user ? offsetof(struct client, in_user) : offsetof(struct client, in_vhost),
               &err);
}

/* Every operation checks its permissions, but a running consumer performs no operation. */
static void recheck_consumers(struct client_server *server, const struct user *user,
                              const struct vhost *vhost) {
    struct quota *quota = quota_find(&server->quotas, QUOTA_USER, user->name);
    if (quota == NULL)
        return;
    catalog_for_each_linked (struct client, client, &quota->connections, in_user)
        if (client->vhost == vhost)
            client->protocol->permissions_changed(client);
}

/* Ending the principals reaches the clients that have logged in but not yet opened. */
static void remove_user(struct client_server *server, const struct user *user) {
    close_tenant(server, QUOTA_USER, user->name);
    auth_end_internal_user(server->options.auth, user->name);
}

static void catalog_changed(struct catalog_observer *observer, const struct catalog_event *event) {
    struct client_server *server = container_of(observer, struct client_server, observer);
    if (event->change == CATALOG_USER_REMOVING)
        remove_user(server, event->user);
    else if (event->change == CATALOG_VHOST_REMOVING)
        close_tenant(server, QUOTA_VHOST, event->vhost->name);
    else if (event->change == CATALOG_PERMISSIONS_CHANGED)
        recheck_consumers(server, event->user, event->vhost);
    if (event->change == CATALOG_VHOST_REMOVING)
        tally_forget_vhost(server, event->vhost);
}

static void alarms_changed(struct alarm_watcher *watcher) {
    struct client_server *server = container_of(watcher, struct client_server, alarm_watcher);
    catalog_for_each_linked (struct client, client, &server->clients, in_server) {
        if (client->protocol->alarms_changed != NULL)
            client->protocol->alarms_changed(client);
        if (alarms_in_cluster(server->options.alarms) == 0)
            client_unblock(client);
    }
}

static bool is_stranded(const struct client *client, bool is_outnumbered) {
    for (struct channel_facts channel = client_channel_after(client, 0); channel.number != 0;
         channel = client_channel_after(client, channel.number))
        if (channel.session != NULL && session_is_stranded(channel.session))
            return true;
    return client->has_exclusive_queues && is_outnumbered;
}

static void close_stranded(void *context, bool is_outnumbered) {
    struct client_server *server = context;
    struct error err;
    error_set(&err, REPLY_CONNECTION_FORCED,
              "this node is out of touch with its cluster, which gives what this connection holds "
              "to others after net_ticktime");
    sessions_mark_stranded(server->broker, is_outnumbered);
    catalog_for_each_linked (struct client, client, &server->clients, in_server)
        if (is_stranded(client, is_outnumbered))
            client->protocol->close(client, &err);
}

void client_server_close_service(struct client_server *server, const struct client_service *service,
                                 const char *reason) {
    struct error err;
    error_set(&err, REPLY_CONNECTION_FORCED, "%s", reason);
    catalog_for_each_linked (struct client, client, &server->clients, in_server)
        if (client->service == service)
            client->protocol->close(client, &err);
}

static void drop_connections(struct client_server *server) {
    for (struct list_node *node; (node = list_first(&server->clients)) != NULL;) {
        struct client *client = container_of(node, struct client, in_server);
        client->protocol->free(client);
    }
    timer_stop(server->loop, &server->closing_deadline);
}

static void finish_closing_all(struct timer *timer) {
    struct client_server *server = container_of(timer, struct client_server, closing_deadline);
    drop_connections(server);
    if (!list_is_empty(&server->orphans) &&
        server->loop->now_ms - server->closing_since_ms < ORPHAN_TIMEOUT_MS) {
        timer_start(server->loop, timer, ORPHAN_POLL_MS);
        return;
    }
    void (*all_closed)(void *) = server->all_closed;
    server->all_closed = NULL;
    if (all_closed != NULL)
        all_closed(server->all_closed_context);
}

struct client_server *client_server_new(struct os *os, struct broker *broker,
                                        const struct client_options *options) {
    struct client_server *server = memory_alloc(sizeof *server);
    *server = (struct client_server){
        .os = os,
        .loop = os_loop(os),
        .broker = broker,
        .catalog = broker_parts(broker)->catalog,
        .peers = broker_parts(broker)->peers,
        .options = *options,
        .by_name.key = &os_loop(os)->hash_key,
        .tallies.sources.key = &os_loop(os)->hash_key,
        .observer.changed = catalog_changed,
        .alarm_watcher.changed = alarms_changed,
        .closing_deadline.run = finish_closing_all,
    };
    quotas_init(&server->quotas, server->loop, server->peers);
    peers_serve(server->peers, PEER_CLIENTS,
                &(struct peer_events){.called = location_answer, .isolated = close_stranded},
                server);
    catalog_observe(server->catalog, &server->observer);
    alarms_watch(options->alarms, &server->alarm_watcher);
    return server;
}

void *client_protocol_state(const struct client_server *server, const struct protocol *protocol) {
    for (size_t i = 0; i < server->state_count; i++)
        if (server->states[i].protocol == protocol)
            return server->states[i].state;
    return NULL;
}

void client_server_start_protocol(struct client_server *server, const struct protocol *protocol) {
    if (protocol->start == NULL || client_protocol_state(server, protocol) != NULL)
        return;
    struct protocol_state started = {protocol, protocol->start(server)};
    server->states = memory_realloc(server->states, (server->state_count + 1) * sizeof started);
    server->states[server->state_count++] = started;
}

static bool owes_confirms(const struct client_server *server) {
    catalog_for_each_linked (struct client, client, &server->clients, in_server)
        if (client->is_leaving && client->protocol->owes_confirms(client))
            return true;
    return false;
}

static void close_leaving(struct client *client) {
    for (struct channel_facts channel = client_channel_after(client, 0); channel.number != 0;
         channel = client_channel_after(client, channel.number))
        if (channel.confirm)
            session_nack_unanswered(channel.session);
    client->protocol->close(client, &client->server->closing_reason);
}

static void close_all_when_paused(struct timer *timer) {
    struct client_server *server = container_of(timer, struct client_server, pausing);
    uint64_t waited_ms = server->loop->now_ms - server->closing_since_ms;
    if ((waited_ms < PAUSE_TIMEOUT_MS && !sessions_pause(server->broker)) ||
        (waited_ms < CONFIRM_TIMEOUT_MS && owes_confirms(server))) {
        timer_start(server->loop, timer, PAUSE_POLL_MS);
        return;
    }
    catalog_for_each_linked (struct client, client, &server->clients, in_server)
        if (client->is_leaving)
            close_leaving(client);
    if (server->all_closed != NULL)
        timer_start(server->loop, &server->closing_deadline,
                    list_is_empty(&server->clients) ? 0 : CLOSE_ALL_TIMEOUT_MS);
}

void client_server_close_all(struct client_server *server, const char *reason,
                             void (*done)(void *ctx), void *ctx) {
    error_set(&server->closing_reason, REPLY_CONNECTION_FORCED, "%s", reason);
    server->closing_since_ms = server->loop->now_ms;
    server->all_closed = done;
    server->all_closed_context = ctx;
    catalog_for_each_linked (struct client, client, &server->clients, in_server)
        client->is_leaving = true;
    timer_stop(server->loop, &server->pausing);
    server->pausing.run = close_all_when_paused;
    close_all_when_paused(&server->pausing);
}

void client_server_forget(struct client_server *server, struct client *client) {
    list_remove(&client->in_server);
    id_map_remove(&server->by_id, client->id);
    if (list_is_empty(&server->clients) && timer_is_running(&server->closing_deadline))
        timer_start(server->loop, &server->closing_deadline, 0);
}

void client_server_free(struct client_server **handle) {
    struct client_server *server = *handle;
    if (server == NULL)
        return;
    client_server_close_ports(server, NULL);
    drop_connections(server);
    for (struct list_node *node; (node = list_first(&server->orphans)) != NULL;) {
        struct client_orphan *orphan = container_of(node, struct client_orphan, in_server);
        orphan->drop(orphan);
    }
    for (size_t i = 0; i < server->state_count; i++)
        server->states[i].protocol->stop(server->states[i].state);
    free(server->states);
    timer_stop(server->loop, &server->pausing);
    list_remove(&server->alarm_watcher.in_alarms);
    peers_serve(server->peers, PEER_CLIENTS, NULL, NULL);
    catalog_unobserve(&server->observer);
    quotas_free(&server->quotas);
    tallies_free(server);
    name_map_free(&server->by_name);
    id_map_free(&server->by_id);
    free(server);
    *handle = NULL;
}
