/* One holder of a client identifier in the cluster. A claim goes to every node that is up, and
 * nothing is written. The node that holds the identifier closes that connection, and answers when
 * its session has been stored or discarded. Nodes that meet again compare what they hold. */
#include "protocol/mqtt/job.h"

#include "cluster/peers/poll.h"

enum { CLAIM_TIMEOUT_MS = 15000, MOST_HELD_BYTES_PER_SEND = 1024 * 1024 };

/* A claim is a byte that says whether it is weak, and then as each item of a list of what a node
 * holds: the time of the claim, and the session's key as a long string. */
static void write_holding(struct buffer *out, const struct mqtt_session *session) {
    write_u64(out, session->claimed_ms);
    write_long_string(out, session->named.name);
}

static struct mqtt_session *find_holder(const struct mqtt_service *service, struct bytes key) {
    return (void *)name_map_find(&service->sessions, key);
}

static void oust(struct mqtt_session *holder) {
    holder->was_taken_over |= holder->connection != NULL;
    mqtt_connection_fail(holder->connection, MQTT_TAKEN_OVER,
                         "another connection has taken over the client identifier '%.*s'",
                         BYTES_ARG(session_client_id(holder)));
}

static void after_poll(struct mqtt_session *session) {
    session->job->is_claiming = false;
    if (!session->job->ok)
        oust(session);
}

void claim_identifier(struct mqtt_session *session) {
    struct mqtt_service *service = session->service;
    struct job *job = session->job;
    if (!job->ok)
        return;
    job->is_claiming = true;
    struct mqtt_session *holder = find_holder(service, session->named.name);
    if (holder != NULL) {
        oust(holder);
        list_push_back(&holder->job->waiters, &job->in_waiters);
        job_wait(session, claim_identifier);
        return;
    }
    name_map_insert(&service->sessions, &session->named);
    session->holds_id = true;
    struct buffer claim = {0};
    write_u8(&claim, job->is_weak_claim);
    write_holding(&claim, session);
    job->poll = peers_poll(service->server->peers, PEER_CLIENT_IDS, buffer_bytes(&claim),
                           CLAIM_TIMEOUT_MS, job_on_poll, session);
    buffer_free(&claim);
    (job->poll != NULL ? job_wait : job_go)(session, after_poll);
}

/* Otherwise two claims that have both lost their connection could wait for each other. */
void identifiers_abandon_claim(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->is_claiming || !job->is_waiting)
        return;
    list_remove(&job->in_waiters);
    peers_cancel_poll(&job->poll);
    job_resume(session, NULL);
    job->ok = false;
}

void identifiers_release(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->holds_id)
        name_map_remove(&session->service->sessions, &session->named);
    for (struct list_node *n; (n = list_pop_front(&job->waiters)) != NULL;)
        job_resume(container_of(n, struct job, in_waiters)->session, NULL);
    for (size_t i = 0; i < job->peer_waiters.count; i++) {
        const struct peer_request *call = ring_at(&job->peer_waiters, i, sizeof *call);
        peers_reply(session->service->server->peers, *call, (struct bytes){0});
    }
}

static bool is_newer(const struct mqtt_session *own, uint64_t claimed_ms, uint32_t node) {
    return own->claimed_ms != claimed_ms ? own->claimed_ms > claimed_ms
                                         : peers_self(own->service->server->peers) > node;
}

static void on_claim(void *context, struct peer_request call, struct bytes request) {
    struct mqtt_service *service = context;
    struct cursor in = cursor_over(request);
    bool is_weak = read_u8(&in);
    uint64_t claimed_ms = read_u64(&in);
    struct mqtt_session *holder = find_holder(service, read_long_string(&in));
    if (holder == NULL) {
        peers_reply(service->server->peers, call, (struct bytes){0});
        return;
    }
    /* Of two claims that cross, the later wins. */
    bool has_crossed = holder->job != NULL && holder->job->is_claiming &&
                       !holder->job->is_weak_claim && is_newer(holder, claimed_ms, call.node);
    if (is_weak || has_crossed) {
        peers_reply(service->server->peers, call, BYTES("held"));
        return;
    }
    oust(holder);
    assert(holder->job != NULL); /* it is ending */
    *(struct peer_request *)ring_push(&holder->job->peer_waiters, sizeof call) = call;
}

static void on_holdings(void *context, uint32_t from, struct bytes head, struct slice body) {
    (void)body;
    for (struct cursor in = cursor_over(head); cursor_has_more(&in);) {
        uint64_t claimed_ms = read_u64(&in);
        struct mqtt_session *holder = find_holder(context, read_long_string(&in));
        if (holder != NULL && !is_newer(holder, claimed_ms, from))
            oust(holder);
    }
}

static void on_up(void *context, uint32_t node) {
    struct mqtt_service *service = context;
    struct buffer holdings = {0};
    catalog_for_each (struct mqtt_session, session, &service->sessions) {
        if (session->connection != NULL)
            write_holding(&holdings, session);
        if (holdings.len > MOST_HELD_BYTES_PER_SEND ||
            name_map_next(&service->sessions, &session->named) == NULL) {
            peers_send(service->server->peers, node, PEER_CLIENT_IDS, buffer_bytes(&holdings),
                       (struct slice){0});
            holdings.len = 0;
        }
    }
    buffer_free(&holdings);
    reaper_look_again(service->reaper);
}

static void on_gone(void *context, uint32_t node) {
    (void)node;
    reaper_look_again(((struct mqtt_service *)context)->reaper);
}

void identifiers_start(struct mqtt_service *service) {
    static const struct peer_events events = {
        .received = on_holdings, .called = on_claim, .up = on_up, .gone = on_gone};
    peers_serve(service->server->peers, PEER_CLIENT_IDS, &events, service);
}

void identifiers_stop(struct mqtt_service *service) {
    peers_serve(service->server->peers, PEER_CLIENT_IDS, NULL, NULL);
}
