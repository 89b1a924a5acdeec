#include "unit/socket_fixture.h"

#include <ftw.h>
#include <stdio.h>

static void on_connected(void *ctx) {
    ((struct end *)ctx)->is_connected = true;
}

static size_t on_received(void *ctx, struct bytes data) {
    struct end *end = ctx;
    if (end->unit > 0)
        data.len -= data.len % end->unit;
    if (end->pauses_after > 0) {
        data.len = end->pauses_after;
        end->pauses_after = 0;
        socket_pause(end->socket);
    }
    write_bytes(&end->received, data);
    return data.len;
}

static void on_drained(void *ctx) {
    ((struct end *)ctx)->is_drained = true;
}

static void on_closed(void *ctx, const char *reason) {
    struct end *end = ctx;
    assert_false(end->is_closed);
    end->is_closed = true;
    (void)snprintf(end->reason, sizeof end->reason, "%s", reason != NULL ? reason : "");
}

static const struct socket_events events = {
    .connected = on_connected, .received = on_received, .drained = on_drained, .closed = on_closed};

static void reset(struct end *end) {
    socket_abort(&end->socket);
    buffer_free(&end->received);
    *end = (struct end){0};
}

static void on_accepted(void *ctx, struct socket *socket) {
    struct pair *p = ctx;
    p->accepted++;
    p->server.socket = socket;
    socket_start(socket, &events, &p->server);
}

static void on_stop(struct timer *timer) {
    os_stop(container_of(timer, struct pair, stop)->os);
}

int pair_set_up(void **state) {
    struct pair *p = memory_alloc(sizeof *p);
    *p = (struct pair){.os = os_new(NULL), .directory = "/tmp/coney-XXXXXX", .stop.run = on_stop};
    p->give_up_ms = os_loop(p->os)->now_ms + 60000;
    *state = p;
    return mkdtemp(p->directory) == NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int pair_tear_down(void **state) {
    struct pair *p = *state;
    reset(&p->client);
    reset(&p->server);
    listener_close(&p->listener);
    os_free(&p->os);
    int failure = nftw(p->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(p);
    return failure;
}

void run_turn(struct pair *p) {
    assert_true(os_loop(p->os)->now_ms < p->give_up_ms);
    timer_start(os_loop(p->os), &p->stop, 1);
    os_run(p->os);
}

struct endpoint pair_listen(struct pair *p, struct endpoint where, struct tls_context *tls) {
    struct error err = {0};
    listener_close(&p->listener);
    p->listener = listener_open(p->os, where, tls, on_accepted, p, &err);
    assert_string_equal(err.text, "");
    where.port = listener_address(p->listener).port;
    return where;
}

void pair_dial(struct pair *p, struct endpoint where, struct tls_context *tls) {
    reset(&p->client);
    reset(&p->server);
    p->client.socket = socket_connect(p->os, where, tls, &events, &p->client);
}

struct pair *pair_connect(struct pair *p, struct tls_context *server, struct tls_context *client) {
    pair_dial(p, pair_listen(p, (struct endpoint){.host = "127.0.0.1"}, server), client);
    RUN_UNTIL(p, p->client.is_connected && p->server.socket != NULL);
    return p;
}

struct buffer pattern(size_t len) {
    struct buffer b = {0};
    for (uint32_t i = 0; b.len < len; i++)
        write_u32(&b, i);
    b.len = len;
    return b;
}

/* More than the kernel buffers and more parts than one write takes, so writes end anywhere. */
void check_a_large_mixed_transfer(struct pair *p) {
    struct buffer source = pattern(12 * MIB);
    struct slice whole = buffer_take(&source);
    for (size_t at = 0, i = 0; at < whole.bytes.len; i++) {
        struct bytes part = bytes_skip(whole.bytes, at);
        part.len = min_u64(part.len, 1 + (i * 7919 % 9000));
        if (i % 3 == 0)
            write_bytes(socket_output(p->client.socket), part);
        else
            socket_send_slice(p->client.socket, (struct slice){whole.block, part});
        at += part.len;
        if (i % 1000 == 999)
            run_turn(p);
    }
    socket_await_drain(p->client.socket);
    RUN_UNTIL(p, p->client.is_drained && p->server.received.len >= whole.bytes.len);
    assert_true(bytes_equal(buffer_bytes(&p->server.received), whole.bytes));
    assert_int_equal(socket_backlog(p->client.socket), 0);
    assert_int_equal(socket_traffic(p->client.socket).sent.total, whole.bytes.len);
    assert_int_equal(socket_traffic(p->server.socket).received.total, whole.bytes.len);
    assert_int_equal(whole.block->references, 1);
    slice_release(&whole);
}
