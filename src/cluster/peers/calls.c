#include "cluster/peers/peers_private.h"

struct peer_call {
    struct peers *peers;
    uint64_t number;
    uint32_t node;
    enum peer_service service;
    void (*done)(void *ctx, bool answered, struct bytes reply);
    void *ctx;
    struct timer deadline;
    /* Holds the request, then the reply, of a call that completes in a task and not by a frame. */
    struct task task;
    struct slice carried;
    bool answered;
};

void peers_cancel(struct peer_call **call) {
    struct peer_call *c = *call;
    if (c == NULL)
        return;
    id_map_remove(&c->peers->calls, c->number);
    timer_stop(c->peers->loop, &c->deadline);
    task_cancel(&c->task);
    slice_release(&c->carried);
    free(c);
    *call = NULL;
}

static void finish(struct peer_call *call, bool answered, struct bytes reply) {
    void (*done)(void *, bool, struct bytes) = call->done;
    void *ctx = call->ctx;
    struct slice kept = slice_retain(call->carried); /* the reply may lie in it */
    peers_cancel(&call);
    done(ctx, answered, reply);
    slice_release(&kept);
}

static void time_out(struct timer *timer) {
    finish(container_of(timer, struct peer_call, deadline), false, (struct bytes){0});
}

static void deliver_outcome(struct task *task) {
    struct peer_call *call = container_of(task, struct peer_call, task);
    finish(call, call->answered, call->carried.bytes);
}

static void finish_later(struct peer_call *call, bool answered, struct bytes reply) {
    slice_release(&call->carried);
    call->carried = slice_copy(reply);
    call->answered = answered;
    call->task.run = deliver_outcome;
    task_schedule(call->peers->loop, &call->task);
}

static bool serve(struct peers *peers, enum peer_service service, struct peer_request request,
                  struct bytes body) {
    if (peers->services[service].events.called == NULL)
        return false;
    peers->services[service].events.called(peers->services[service].ctx, request, body);
    return true;
}

static void deliver_request(struct task *task) {
    struct peer_call *call = container_of(task, struct peer_call, task);
    struct slice body = slice_retain(call->carried);
    struct peer_request request = {.node = call->node, .number = call->number};
    if (!serve(call->peers, call->service, request, body.bytes))
        finish_later(call, false, (struct bytes){0});
    slice_release(&body);
}

/* A call's number ends in its service, so that the reply takes the same connection. */
static enum peer_service service_of(uint64_t number) {
    return (enum peer_service)(number % PEER_SERVICE_COUNT);
}

static void send_frame(struct peers *peers, uint32_t to, enum frame_kind kind, uint64_t number,
                       struct bytes body) {
    uint8_t head[sizeof number];
    store_u64(head, number);
    peering_send(id_map_get(&peers->up, to), peers_uses_bulk(service_of(number)),
                 (struct line_frame){
                     .kind = (uint8_t)kind, .head = {head, sizeof head}, .body = {.bytes = body}});
}

struct peer_call *peers_call(struct peers *peers, uint32_t to, enum peer_service service,
                             struct bytes request, uint64_t timeout_ms,
                             void (*done)(void *ctx, bool answered, struct bytes reply),
                             void *ctx) {
    struct peer_call *call = memory_alloc(sizeof *call);
    *call = (struct peer_call){.peers = peers,
                               .number = ++peers->last_call * PEER_SERVICE_COUNT + service,
                               .node = to,
                               .service = service,
                               .done = done,
                               .ctx = ctx,
                               .deadline.run = time_out};
    id_map_put(&peers->calls, call->number, call);
    timer_start(peers->loop, &call->deadline, timeout_ms);
    if (to == peers->self.id) {
        call->carried = slice_copy(request);
        call->task.run = deliver_request;
        task_schedule(peers->loop, &call->task);
    } else if (peers_is_up(peers, to)) {
        send_frame(peers, to, FRAME_CALL, call->number, request);
    } else {
        finish_later(call, false, (struct bytes){0});
    }
    return call;
}

void peers_reply(struct peers *peers, struct peer_request call, struct bytes reply) {
    const struct peering *peering = id_map_get(&peers->up, call.node);
    struct peer_call *own = id_map_get(&peers->calls, call.number);
    if (peering != NULL && peering->token == call.session)
        send_frame(peers, call.node, FRAME_REPLY, call.number, reply);
    else if (call.node == peers->self.id && own != NULL)
        finish_later(own, true, reply);
}

bool calls_receive(struct peers *peers, const struct peering *peering,
                   const struct line_frame *frame) {
    struct cursor head = cursor_over(frame->head);
    struct peer_request request = {peering->node.id, peering->token, read_u64(&head)};
    if (!cursor_is_done(&head))
        return false;
    if (frame->kind == FRAME_CALL) {
        if (!serve(peers, service_of(request.number), request, frame->body.bytes))
            send_frame(peers, request.node, FRAME_NO_SERVICE, request.number, (struct bytes){0});
        return true;
    }
    struct peer_call *call = id_map_get(&peers->calls, request.number);
    if (call != NULL && call->node == request.node)
        finish(call, frame->kind == FRAME_REPLY, frame->body.bytes);
    return true;
}

void calls_fail(struct peers *peers, uint32_t node) {
    struct peer_call *call;
    for (size_t at = 0; (call = id_map_next(&peers->calls, &at)) != NULL;) {
        if (call->node == node)
            finish_later(call, false, (struct bytes){0});
    }
}

void calls_free(struct peers *peers) {
    size_t count = peers->calls.count;
    void **calls = id_map_values(&peers->calls);
    for (size_t i = 0; i < count; i++)
        peers_cancel(&(struct peer_call *){calls[i]});
    free((void *)calls);
    id_map_free(&peers->calls);
}
