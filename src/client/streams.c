#include "client/streams.h"

#include "base/cursor.h"
#include "broker/stats.h"
#include "client/client.h"
#include "cluster/peers/peers.h"

#include <stdio.h>

enum { LOCATION_TIMEOUT_MS = 2000, LOCATION_RETRY_MS = 20 };

bool client_speaks_streams(const struct client *client) {
    return client->protocol->streams != NULL;
}

bool client_stream_party(const struct client *client, enum stream_role role, uint8_t id,
                         struct stream_party *party) {
    return client_speaks_streams(client) &&
           client->protocol->streams->describe(client, role, id, party);
}

struct advertised client_advertised(const struct client_server *server,
                                    const struct client_service *service, bool is_tls,
                                    uint16_t port) {
    struct advertised address = {.port = port};
    const char *at = strchr(server->options.node_name, '@');
    snprintf(address.host, sizeof address.host, "%s", at != NULL ? at + 1 : "localhost");
    service->protocols[0]->streams->advertise(service, is_tls, &address);
    return address;
}

static enum replica_role role_here(const struct client_server *server, uint64_t id) {
    const struct queue_def *stream = catalog_queue_by_id(server->catalog, id);
    struct queue_report report;
    if (stream != NULL && broker_queue_report(server->broker, stream, &report))
        return REPLICA_LEADER;
    return stream != NULL && broker_readers_report(stream, &report) ? REPLICA_FOLLOWER
                                                                    : REPLICA_NONE;
}

void location_answer(void *context, struct peer_request call, struct bytes request) {
    const struct client_server *server = context;
    struct cursor in = cursor_over(request);
    struct buffer reply = {0};
    struct advertised address;
    if (client_server_advertised(server, read_u8(&in), &address)) {
        write_short_string(&reply, bytes_of(address.host));
        write_u16(&reply, address.port);
        while (cursor_has_more(&in))
            write_u8(&reply, role_here(server, read_u64(&in)));
    }
    peers_reply(server->peers, call, buffer_bytes(&reply));
    buffer_free(&reply);
}

struct location {
    location_done *done;
    void *context;
    struct client_server *server;
    struct buffer request; /* whether it is for TLS, and the streams */
    struct timer retry;
    uint64_t deadline_ms;
    size_t stream_count, node_count, awaited;
    struct asked_node {
        struct location *location;
        uint32_t id;
        struct peer_call *call;
        struct bytes reply; /* owned */
    } nodes[];
};

void location_cancel(struct location **handle) {
    struct location *location = *handle;
    if (location == NULL)
        return;
    *handle = NULL;
    timer_stop(location->server->loop, &location->retry);
    buffer_free(&location->request);
    for (size_t i = 0; i < location->node_count; i++) {
        peers_cancel(&location->nodes[i].call);
        bytes_free(&location->nodes[i].reply);
    }
    free(location);
}

static bool read_node(struct bytes reply, size_t stream_count, struct located_node *node) {
    struct cursor in = cursor_over(reply);
    struct bytes host = read_short_string(&in);
    *bytes_put((uint8_t *)node->address.host, host) = '\0';
    node->address.port = read_u16(&in);
    node->roles = read_bytes(&in, stream_count);
    return cursor_is_done(&in);
}

static bool lacks_a_leader(const struct location *location, const struct located_node *nodes,
                           size_t count) {
    for (size_t stream = 0; stream < location->stream_count; stream++) {
        bool is_settled = load_u64(location->request.data + 1 + stream * sizeof(uint64_t)) == 0;
        for (size_t i = 0; i < count; i++)
            is_settled |= nodes[i].roles.data[stream] == REPLICA_LEADER;
        if (!is_settled)
            return true;
    }
    return false;
}

static void on_reply(void *context, bool answered, struct bytes reply) {
    struct asked_node *asked = context;
    struct location *location = asked->location;
    asked->call = NULL;
    bytes_free(&asked->reply);
    if (answered)
        asked->reply = bytes_copy(reply);
    if (--location->awaited > 0)
        return;
    struct located_node *nodes = memory_alloc(location->node_count * sizeof *nodes);
    size_t count = 0;
    for (size_t i = 0; i < location->node_count; i++)
        count += read_node(location->nodes[i].reply, location->stream_count, &nodes[count]);
    struct loop *loop = location->server->loop;
    if (loop->now_ms < location->deadline_ms && lacks_a_leader(location, nodes, count)) {
        timer_start(loop, &location->retry, LOCATION_RETRY_MS);
    } else {
        location->done(location->context, nodes, count);
        location_cancel(&location);
    }
    free(nodes);
}

static void ask_all(struct timer *timer) {
    struct location *location = container_of(timer, struct location, retry);
    location->awaited = location->node_count;
    for (struct asked_node *asked = location->nodes; asked < location->nodes + location->node_count;
         asked++)
        asked->call =
            peers_call(location->server->peers, asked->id, PEER_CLIENTS,
                       buffer_bytes(&location->request), LOCATION_TIMEOUT_MS, on_reply, asked);
}

struct location *location_start(struct client_server *server, struct bytes streams, bool is_tls,
                                location_done *done, void *context) {
    struct peer_info peers[CLUSTER_NODES_MAX];
    size_t count = peers_list(server->peers, peers);
    struct location *location = memory_zalloc(sizeof *location + count * sizeof location->nodes[0]);
    *location = (struct location){.done = done,
                                  .context = context,
                                  .server = server,
                                  .retry.run = ask_all,
                                  .deadline_ms = server->loop->now_ms + LOCATION_TIMEOUT_MS,
                                  .stream_count = streams.len / sizeof(uint64_t),
                                  .node_count = count};
    write_u8(&location->request, is_tls);
    write_bytes(&location->request, streams);
    for (size_t i = 0; i < count; i++)
        location->nodes[i] = (struct asked_node){.location = location, .id = peers[i].id};
    ask_all(&location->retry);
    return location;
}
