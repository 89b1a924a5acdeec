/* A protocol that the broker has never heard of gets all that client/ offers by filling in the
 * table. It shares a port with AMQP 0-9-1. */
#include "client/client.h"
#include "protocol/amqp091/protocol.h"
#include "unit/node_rig.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The protocol. Its greeting logs in as guest, and each further byte is a publish that it echoes.
 */

#define GREETING "TOY 1.0\n"
enum { SHARED_PORT = 7000 };

struct toy {
    struct client client;
    struct task disposal;
};

static void say(struct client *client, const char *text) {
    socket_send(client->socket, bytes_of(text));
    client_wrote(client, strlen(text));
}

static bool toy_recognises(struct bytes greeting) {
    return bytes_is(greeting, GREETING);
}

static void toy_free(struct client *client) {
    struct toy *toy = container_of(client, struct toy, client);
    task_cancel(&toy->disposal);
    client_release(client);
    free(toy);
}

static void dispose(struct task *task) {
    toy_free(&container_of(task, struct toy, disposal)->client);
}

static struct client *toy_create(void) {
    struct toy *toy = memory_alloc(sizeof *toy);
    *toy = (struct toy){.disposal = {.run = dispose, .phase = PHASE_CLIENT}};
    return &toy->client;
}

static void toy_disconnected(struct client *client, const char *reason) {
    (void)reason;
    client_begin_closing(client);
    client_withdraw(client);
    task_schedule(client->server->loop, &container_of(client, struct toy, client)->disposal);
}

static void toy_close(struct client *client, const struct error *reason) {
    say(client, error_detail(reason));
    toy_disconnected(client, NULL);
}

static void log_in(struct client *client) {
    struct error err;
    struct credentials guest = {.user = BYTES("guest"), .password = BYTES("guest")};
    struct vhost *vhost =
        client_log_in(client, guest, &err) ? client_choose_vhost(client, BYTES("/"), &err) : NULL;
    if (vhost != NULL && client_open(client, vhost, &err))
        say(client, "welcome;");
    else
        toy_close(client, &err);
}

static size_t toy_received(struct client *client, struct bytes data) {
    size_t used = 0;
    if (client->user.len == 0) {
        log_in(client);
        used = PROTOCOL_GREETING_BYTES;
    }
    for (; used < data.len && client->is_running && client_may_publish(client); used++)
        socket_send(client->socket, (struct bytes){data.data + used, 1});
    return used;
}

static void toy_unblocked(struct client *client) {
    say(client, "unblocked");
}

static bool toy_owes_confirms(struct client *client) {
    return socket_backlog(client->socket) > 0;
}

static void toy_describe(const struct client *client, struct client_facts *facts) {
    (void)client;
    facts->user_provided_name = BYTES("plaything");
}

static struct channel_facts toy_channel_after(const struct client *client, uint16_t after_number) {
    (void)client, (void)after_number;
    return (struct channel_facts){0};
}

static const struct protocol toy_protocol = {
    .name = "Toy 1.0",
    .label = "toy",
    .recognises = toy_recognises,
    .create = toy_create,
    .free = toy_free,
    .received = toy_received,
    .disconnected = toy_disconnected,
    .blocked = say,
    .unblocked = toy_unblocked,
    .owes_confirms = toy_owes_confirms,
    .close = toy_close,
    .describe = toy_describe,
    .channel_after = toy_channel_after,
};

/* The node, and two peers of it */

struct peer {
    struct socket *socket;
    struct buffer heard;
    bool is_closed;
};

struct scene {
    struct node_rig rig;
    struct client_server *server;
    struct peer peers[2];
};

static size_t hear(void *context, struct bytes data) {
    write_bytes(&((struct peer *)context)->heard, data);
    return data.len;
}

static void hear_close(void *context, const char *reason) {
    (void)reason;
    ((struct peer *)context)->is_closed = true;
}

static int set_up(void **state) {
    static const struct protocol *const protocols[] = {&amqp091_protocol, &toy_protocol, NULL};
    static struct client_service service = {protocols, .connection_max = UINT64_MAX};
    static const struct socket_events events = {.received = hear, .closed = hear_close};
    struct scene *scene = memory_alloc(sizeof *scene);
    *scene = (struct scene){0};
    node_rig_start(&scene->rig, *state != NULL ? *state : "");
    scene->server = node_parts(scene->rig.node)->clients;
    struct error err;
    assert_non_null(client_server_listen(scene->server, (struct endpoint){.port = SHARED_PORT},
                                         NULL, &service, &err));
    struct endpoint where = {.host = "localhost", .port = SHARED_PORT};
    for (size_t i = 0; i < ARRAY_LEN(scene->peers); i++)
        scene->peers[i].socket =
            socket_connect(scene->rig.os, where, NULL, &events, &scene->peers[i]);
    *state = scene;
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    for (size_t i = 0; i < ARRAY_LEN(scene->peers); i++) {
        socket_abort(&scene->peers[i].socket);
        buffer_free(&scene->peers[i].heard);
    }
    node_rig_stop(&scene->rig);
    free(scene);
    return 0;
}

static void send_text(struct scene *scene, size_t peer, const char *text) {
    socket_send(scene->peers[peer].socket, bytes_of(text));
    sim_run_for(scene->rig.sim, 1000);
}

static void open_amqp(struct scene *scene, size_t peer) {
    put_guest_handshake(socket_output(scene->peers[peer].socket));
    sim_run_for(scene->rig.sim, 1000);
}

static void assert_heard(struct peer *peer, const char *text) {
    write_u8(&peer->heard, 0);
    assert_string_equal((const char *)peer->heard.data, text);
    peer->heard.len = 0;
}

static void the_first_bytes_choose_the_protocol_however_they_are_split(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, "TOY");
    send_text(scene, 0, " 1.0\nabc");
    assert_heard(&scene->peers[0], "welcome;abc");
    open_amqp(scene, 1);

    struct client_facts first = client_facts(client_after(scene->server, 0));
    struct client_facts second = client_facts(client_after(scene->server, first.id));
    assert_string_equal(first.protocol, "Toy 1.0");
    assert_true(bytes_is(first.user_provided_name, "plaything"));
    assert_string_equal(second.protocol, "AMQP 0-9-1");
    assert_null(client_after(scene->server, second.id));
    assert_int_equal(client_server_facts(scene->server).received_bytes,
                     first.traffic.received.total + second.traffic.received.total);
}

static void the_first_protocol_of_a_port_answers_strangers(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, "GET / HTTP/1.1\r\n");
    assert_true(bytes_equal(buffer_bytes(&scene->peers[0].heard), BYTES("AMQP\0\0\x09\x01")));
    assert_true(scene->peers[0].is_closed);
}

static void the_handshake_timeout_counts_from_the_accept(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, "TOY");
    sim_run_for(scene->rig.sim, 7000);
    socket_send(scene->peers[1].socket, BYTES("AMQP\0\0\x09\x01"));
    sim_run_for(scene->rig.sim, 1000);
    assert_false(scene->peers[0].is_closed || scene->peers[1].is_closed);
    sim_run_for(scene->rig.sim, 2000);
    assert_true(scene->peers[0].is_closed && scene->peers[1].is_closed);
}

static void protocols_share_one_connection_limit(void **state) {
    struct scene *scene = *state;
    open_amqp(scene, 0);
    send_text(scene, 1, GREETING);
    assert_heard(&scene->peers[1], "connection refused: node connection limit (1) is reached");
}

static void an_operator_closes_it_by_name(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, GREETING);
    const char *name = client_facts(client_after(scene->server, 0)).name;
    client_force_close(client_find(scene->server, bytes_of(name)), BYTES("enough"));
    sim_run_for(scene->rig.sim, 1000);
    assert_heard(&scene->peers[0], "welcome;enough");
    assert_int_equal(client_server_facts(scene->server).connections, 0);
}

static void an_alarm_blocks_its_publishes(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, GREETING "abc");
    assert_heard(&scene->peers[0], "welcome;low on memory");
    assert_string_equal(client_facts(client_after(scene->server, 0)).state, "blocked");
}

static void a_drain_closes_it_and_those_that_have_not_chosen(void **state) {
    struct scene *scene = *state;
    send_text(scene, 0, GREETING);
    client_server_close_all(scene->server, "maintenance", NULL, NULL);
    sim_run_for(scene->rig.sim, 1000);
    assert_heard(&scene->peers[0], "welcome;maintenance");
    assert_true(scene->peers[0].is_closed && scene->peers[1].is_closed);
}

#define SCENE(test, settings)                                                                      \
    cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, settings)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENE(the_first_bytes_choose_the_protocol_however_they_are_split, NULL),
        SCENE(the_first_protocol_of_a_port_answers_strangers, NULL),
        SCENE(the_handshake_timeout_counts_from_the_accept, "handshake_timeout = 10000"),
        SCENE(protocols_share_one_connection_limit, "max_connections = 1"),
        SCENE(an_operator_closes_it_by_name, NULL),
        SCENE(an_alarm_blocks_its_publishes, "vm_memory_high_watermark.absolute = 0"),
        SCENE(a_drain_closes_it_and_those_that_have_not_chosen, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
