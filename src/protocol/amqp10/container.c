/* A connection's life, and its end: sessions stop, exclusive queues go, and then the client is
 * told, so that it can reconnect at once and declare them again. */
#include "protocol/amqp10/container.h"

#include "broker/topology.h"
#include "protocol/amqp10/session.h"

enum {
    HELD_FRAMES_LIMIT = 256 * 1024,
    HELD_CLOSE_TIMEOUT_MS = 5000,
    RELEASE_TIMEOUT_MS = 1000,
    HANG_UP_TIMEOUT_MS = 3000,
};

void container_send(struct container *container, uint16_t channel,
                    const struct amqp10_composite *performative) {
    struct buffer *out = socket_output(container->client.socket);
    size_t start = out->len;
    amqp10_put_frame(out, channel, performative);
    if (out->len - start <= container->frame_max_out) {
        client_wrote(&container->client, out->len - start);
        return;
    }
    out->len = start;
    container->has_overflowed = true;
    task_schedule(container->client.server->loop, &container->task);
}

static void wait_in(struct container *container, enum container_state state,
                    void (*overdue)(struct timer *), uint64_t timeout_ms) {
    container->state = state;
    container->client.timer.run = overdue;
    timer_start(container->client.server->loop, &container->client.timer, timeout_ms);
}

static void stop(struct container *container, enum container_state state) {
    container->state = state;
    heartbeat_stop(&container->heartbeat);
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL)
            amqp_session_stop(container->sessions[i]);
    client_begin_closing(&container->client);
    client_withdraw(&container->client);
}

static void discard(struct container *container) {
    stop(container, CONTAINER_GONE);
    task_schedule(container->client.server->loop, &container->task);
}

static void hang_up_overdue(struct timer *timer) {
    discard(container_of(timer, struct container, client.timer));
}

static void send_farewell(struct container *container) {
    socket_send(container->client.socket, buffer_bytes(&container->farewell));
    buffer_free(&container->farewell);
    if (container->client.is_cut_off)
        discard(container);
    else
        wait_in(container, CONTAINER_CLOSED, hang_up_overdue, HANG_UP_TIMEOUT_MS);
}

static void release_overdue(struct timer *timer) {
    send_farewell(container_of(timer, struct container, client.timer));
}

static void released(void *context, const struct topology_result *result) {
    (void)result;
    struct container *container = context;
    container->release = NULL;
    if (container->state == CONTAINER_RELEASING)
        send_farewell(container);
}

static void release(struct container *container) {
    stop(container, CONTAINER_RELEASING);
    if (container->client.has_exclusive_queues) {
        struct topology_caller caller = client_caller(&container->client, released, container);
        container->release = topology_release_connection(&caller);
        wait_in(container, CONTAINER_RELEASING, release_overdue, RELEASE_TIMEOUT_MS);
    } else {
        send_farewell(container);
    }
}

static void close_with(struct container *container, struct bytes reason) {
    amqp10_put_frame(&container->farewell, 0,
                     &(struct amqp10_composite){.kind = AMQP10_CLOSE, .reason = reason});
    release(container);
}

void container_fail(struct container *container, const struct fault *fault) {
    if (container->state > CONTAINER_RUNNING)
        return;
    bool is_forced = fault->error.code == REPLY_CONNECTION_FORCED;
    client_log(&container->client, is_forced ? LEVEL_INFO : LEVEL_ERROR, "closed%s: %s",
               is_forced ? " by the broker" : "", error_detail(&fault->error));
    if (container->state < CONTAINER_OPENING) { /* there is no way to say why */
        container_hang_up(container);
        return;
    }
    if (container->state == CONTAINER_OPENING)
        opening_send_open(container);
    struct buffer reason = {0};
    fault_put(&reason, fault, (struct bytes){0}, container->frame_max_out);
    close_with(container, buffer_bytes(&reason));
    buffer_free(&reason);
}

void container_hang_up(struct container *container) {
    container->client.is_cut_off = true;
    if (container->state <= CONTAINER_RUNNING)
        release(container);
    else if (container->state == CONTAINER_CLOSED)
        discard(container);
}

static bool has_busy_session(const struct container *container) {
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL && amqp_session_is_busy(container->sessions[i]))
            return true;
    return false;
}

void container_throttle(struct container *container) {
    container->holds_close = container->holds_close && has_busy_session(container);
    client_set_congested(&container->client, container->holds_close ||
                                                 container->congested_sessions > 0 ||
                                                 container->held_bytes > HELD_FRAMES_LIMIT);
}

static void held_close_overdue(struct timer *timer) {
    struct container *container = container_of(timer, struct container, client.timer);
    container->holds_close = false;
    container_throttle(container);
}

bool container_receive_close(struct container *container, struct bytes reason) {
    struct client *client = &container->client;
    if (container->state == CONTAINER_RUNNING && !container->has_waited_to_close &&
        has_busy_session(container)) {
        container->holds_close = container->has_waited_to_close = true;
        wait_in(container, CONTAINER_RUNNING, held_close_overdue, HELD_CLOSE_TIMEOUT_MS);
        container_throttle(container);
        return false;
    }
    if (container->state != CONTAINER_RUNNING) {
        container_hang_up(container);
        return true;
    }
    struct amqp10_composite why;
    if (amqp10_decode_composite(reason, &why) != NULL || why.kind != AMQP10_ERROR)
        why.error = (struct amqp10_error){0};
    client_log(client, LEVEL_INFO, "closed by the client (vhost '%.*s', user '%.*s')%s%.*s",
               BYTES_ARG(client->vhost_name), BYTES_ARG(client->user),
               why.error.condition.len > 0 ? " with " : "", BYTES_ARG(why.error.condition));
    client->is_cut_off = true;
    close_with(container, (struct bytes){0});
    return true;
}

void container_free(struct client *client) {
    struct container *container = container_of_client(client);
    if (container->farewell.len > 0)
        socket_send(client->socket, buffer_bytes(&container->farewell));
    stop(container, CONTAINER_GONE);
    for (size_t i = 0; i < container->session_slots; i++)
        if (container->sessions[i] != NULL)
            amqp_session_free(container->sessions[i]);
    topology_cancel(&container->release);
    task_cancel(&container->task);
    client_release(client);
    buffer_free(&container->farewell);
    bytes_free(&container->challenged);
    bytes_free(&container->id);
    bytes_free(&container->properties);
    free(container->sessions);
    free(container);
}

static void run(struct task *task) {
    struct container *container = container_of(task, struct container, task);
    struct fault fault;
    if (container->state == CONTAINER_GONE) {
        container_free(&container->client);
    } else if (container->has_overflowed) {
        fault_set(&fault, FAULT_CONNECTION, "amqp:frame-size-too-small",
                  "a performative does not fit the max-frame-size of %u", container->frame_max_out);
        container_fail(container, &fault);
    }
}

struct client *container_create(void) {
    struct container *container = memory_alloc(sizeof *container);
    *container = (struct container){.frame_max_out = FRAME_MAX_INITIAL,
                                    .task = {.run = run, .phase = PHASE_CLIENT}};
    return &container->client;
}
