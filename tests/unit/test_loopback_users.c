/* This takes a client on another host, which the simulator has. */
#include "client/inspect.h"
#include "client/tally.h"
#include "unit/node_rig.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static size_t ignore_input(void *context, struct bytes data) {
    (void)context;
    return data.len;
}

static void ignore_close(void *context, const char *reason) {
    (void)context;
    (void)reason;
}

static bool admits_guest(const char *settings, bool is_remote) {
    static const struct socket_events events = {.received = ignore_input, .closed = ignore_close};
    struct node_rig rig;
    node_rig_start(&rig, settings);
    struct os *elsewhere = sim_boot(sim_add_host(rig.sim, "elsewhere"));
    struct endpoint node = {.host = is_remote ? RIG_HOST : "localhost", .port = RIG_PORT};
    struct socket *socket =
        socket_connect(is_remote ? elsewhere : rig.os, node, NULL, &events, NULL);
    put_guest_handshake(socket_output(socket));
    sim_run_for(rig.sim, 1000);

    struct client_server_facts facts = client_server_facts(node_parts(rig.node)->clients);
    assert_int_equal(facts.connections +
                         tally_next_protocol(node_parts(rig.node)->clients, NULL)->logins.failed,
                     1);
    socket_abort(&socket);
    os_free(&elsewhere);
    node_rig_stop(&rig);
    return facts.connections == 1;
}

static void guest_may_connect_only_from_the_same_host(void **state) {
    (void)state;
    assert_true(admits_guest("", false));
    assert_false(admits_guest("", true));
}

static void the_restriction_can_be_lifted(void **state) {
    (void)state;
    assert_true(admits_guest("loopback_users = none", true));
    assert_true(admits_guest("loopback_users.guest = false", true));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guest_may_connect_only_from_the_same_host),
        cmocka_unit_test(the_restriction_can_be_lifted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
