/* HTTP requests of users whom only a back end that answers later knows. The HTTP library needs
 * descriptors, so this runs on the real machine, over a Unix socket in a directory of its own. */
#include "base/memory.h"
#include "node/node.h"
#include "os/os.h"
#include "unit/slow_backend.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define AS_EXT "Authorization: Basic ZXh0OjA=\r\n" /* ext:0 */
#define AS_GUEST "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"

static char directory[] = "/tmp/coney-test-XXXXXX";
static char *socket_path;
static struct os *os;
static struct config *config;
static struct node *node;
static struct buffer reply;

static void notify(void *context, enum node_event event) {
    (void)context, (void)event;
    os_stop(os);
}

static size_t received(void *context, struct bytes data) {
    (void)context;
    buffer_printf(&reply, "%.*s", (int)data.len, (const char *)data.data);
    return data.len;
}

static void closed(void *context, const char *reason) {
    (void)context, (void)reason;
    os_stop(os);
}

/* Returns the status. */
static long call(const char *line, const char *headers, const char *body) {
    static const struct socket_events events = {.received = received, .closed = closed};
    buffer_free(&reply);
    struct socket *socket =
        socket_connect(os, (struct endpoint){.path = socket_path}, NULL, &events, NULL);
    buffer_printf(socket_output(socket),
                  "%s HTTP/1.1\r\nHost: h\r\nConnection: close\r\n%sContent-Length: %zu\r\n\r\n%s",
                  line, headers, strlen(body), body);
    os_run(os);
    socket_abort(&socket);
    assert_true(reply.len > strlen("HTTP/1.1 "));
    return strtol((const char *)reply.data + strlen("HTTP/1.1 "), NULL, 10);
}

static const char *in_reply(const char *text) {
    return strstr((const char *)reply.data, text);
}

static int start(void **state) {
    (void)state;
    struct error err;
    assert_non_null(mkdtemp(directory));
    os = os_new(&err);
    slow = (struct slow_backend){os_loop(os), .delay_ms = 2};
    config = config_new();
    assert_true(config_read(config, "rabbitmq.conf",
                            BYTES("listeners.tcp = none\nloopback_users = none"), &err) &&
                config_finish(config, &err));
    node = node_start(os,
                      &(struct node_options){config, "coney@localhost", directory,
                                             .without_http = true, .auth_backends = slow_backends,
                                             .notify = notify},
                      &err);
    assert_non_null(node);
    os_run(os);
    socket_path = memory_printf("%s/http", directory);
    assert_true(admin_listen(node_parts(node)->admin, SURFACE_MANAGEMENT,
                             (struct endpoint){.path = socket_path}, NULL, &err));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int stop(void **state) {
    (void)state;
    node_stop(node);
    os_run(os);
    node_free(&node);
    os_free(&os);
    config_free(&config);
    buffer_free(&reply);
    free(socket_path);
    return nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void the_back_end_decides_who_logs_in_and_with_which_tags(void **state) {
    (void)state;
    assert_int_equal(call("GET /api/whoami", AS_EXT, ""), 200);
    assert_non_null(in_reply("\"is_internal_user\":false"));
    assert_int_equal(call("GET /api/users", AS_EXT, ""), 401);
    assert_int_equal(call("GET /api/whoami", "Authorization: Basic ZXh0Ong=\r\n", ""), 401);
    assert_int_equal(
        call("POST /api/auth/check", AS_GUEST, "{\"username\":\"ext\",\"password\":\"0\"}"), 204);
}

static void a_listing_shows_the_vhosts_that_it_allows(void **state) {
    (void)state;
    assert_int_equal(call("PUT /api/vhosts/yes-here", AS_GUEST, ""), 201);
    assert_int_equal(call("PUT /api/vhosts/not-here", AS_GUEST, ""), 201);
    assert_int_equal(call("GET /api/vhosts", AS_EXT, ""), 200);
    assert_non_null(in_reply("yes-here"));
    assert_null(in_reply("not-here"));
    assert_int_equal(call("GET /api/queues/not-here", AS_EXT, ""), 404);
}

static void a_message_is_published_once_moved_and_taken(void **state) {
    (void)state;
    static const char get[] = "{\"count\":9,\"ackmode\":\"ack_requeue_false\"}";
    assert_int_equal(call("PUT /api/queues/%2F/q", AS_EXT, "{}"), 201);
    assert_int_equal(call("PUT /api/queues/%2F/r", AS_EXT, "{}"), 201);
    assert_int_equal(call("POST /api/exchanges/%2F/amq.default/publish", AS_EXT,
                          "{\"routing_key\":\"q\",\"payload\":\"hello\",\"properties\":{}}"),
                     200);
    assert_int_equal(call("POST /api/queues/%2F/q/move", AS_EXT, "{\"destination\":\"r\"}"), 202);
    do
        assert_int_equal(call("GET /api/transfers", AS_EXT, ""), 200);
    while (in_reply("\"running\"") != NULL);
    assert_int_equal(call("POST /api/queues/%2F/r/get", AS_EXT, get), 200);
    assert_non_null(in_reply("hello"));
    assert_null(strstr(in_reply("hello") + 1, "hello"));

    slow.denied = "r";
    assert_int_equal(call("POST /api/queues/%2F/r/get", AS_EXT, get), 401);
    assert_int_equal(call("DELETE /api/queues/%2F/r", AS_EXT, ""), 401);
    slow.denied = NULL;
}

static void a_check_after_asking_the_nodes_waits_too(void **state) {
    (void)state;
    assert_int_equal(call("POST /api/exchanges/%2F/amq.direct/publish", AS_EXT,
                          "{\"routing_key\":\"k\",\"payload\":\"\","
                          "\"properties\":{\"headers\":{\"h\":\"private\"}}}"),
                     200);
    assert_int_equal(call("GET /api/unroutable", AS_EXT, ""), 200);
    assert_non_null(in_reply("private"));
    slow.denied = "amq.direct";
    assert_int_equal(call("GET /api/unroutable", AS_EXT, ""), 200);
    assert_null(in_reply("private"));
    slow.denied = NULL;
}

/* The headers for a console's session, which the caller frees. */
static char *log_in(const char *body) {
    assert_int_equal(call("POST /api/login", "", body), 200);
    const char *cookie = in_reply("coney_session");
    return memory_printf("X-Requested-With: x\r\nCookie: %.*s\r\n", (int)strcspn(cookie, ";"),
                         cookie);
}

static void a_session_ends_with_its_principal(void **state) {
    (void)state;
    char *lasting = log_in("{\"username\":\"ext\",\"password\":\"0\"}");
    char *brief = log_in("{\"username\":\"ext\",\"password\":\"1500\"}");
    uint64_t end_ms = slow.loop->now_ms + 1600;
    while (slow.loop->now_ms < end_ms)
        assert_int_equal(call("GET /api/whoami", lasting, ""), 200);
    assert_int_equal(call("GET /api/whoami", brief, ""), 401);
    auth_revoke(node_parts(node)->auth, slow_backends[0], BYTES("ext"));
    assert_int_equal(call("GET /api/whoami", lasting, ""), 401);
    free(lasting);
    free(brief);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_back_end_decides_who_logs_in_and_with_which_tags),
        cmocka_unit_test(a_listing_shows_the_vhosts_that_it_allows),
        cmocka_unit_test(a_message_is_published_once_moved_and_taken),
        cmocka_unit_test(a_check_after_asking_the_nodes_waits_too),
        cmocka_unit_test(a_session_ends_with_its_principal),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
