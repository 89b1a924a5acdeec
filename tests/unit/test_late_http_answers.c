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

struct fixture {
    char directory[32];
    char *socket_path;
    struct os *os;
    struct config *config;
    struct node *node;
    struct buffer reply;
    struct slow_backend slow;
};

static void notify(void *context, enum node_event event) {
    struct fixture *f = context;
    (void)event;
    os_stop(f->os);
}

static size_t received(void *context, struct bytes data) {
    struct fixture *f = context;
    buffer_printf(&f->reply, "%.*s", (int)data.len, (const char *)data.data);
    return data.len;
}

static void closed(void *context, const char *reason) {
    struct fixture *f = context;
    (void)reason;
    os_stop(f->os);
}

/* Returns the status. */
static long call(struct fixture *f, const char *line, const char *headers, const char *body) {
    static const struct socket_events events = {.received = received, .closed = closed};
    buffer_free(&f->reply);
    struct socket *socket =
        socket_connect(f->os, (struct endpoint){.path = f->socket_path}, NULL, &events, f);
    buffer_printf(socket_output(socket),
                  "%s HTTP/1.1\r\nHost: h\r\nConnection: close\r\n%sContent-Length: %zu\r\n\r\n%s",
                  line, headers, strlen(body), body);
    os_run(f->os);
    socket_abort(&socket);
    assert_true(f->reply.len > strlen("HTTP/1.1 "));
    return strtol((const char *)f->reply.data + strlen("HTTP/1.1 "), NULL, 10);
}

static const char *in_reply(struct fixture *f, const char *text) {
    return strstr((const char *)f->reply.data, text);
}

static int start(void **state) {
    struct fixture *f = *state = memory_zalloc(sizeof *f);
    struct error err;
    *f = (struct fixture){.directory = "/tmp/coney-test-XXXXXX"};
    assert_non_null(mkdtemp(f->directory));
    f->os = os_new(&err);
    slow_backend_init(&f->slow, 2);
    f->slow.loop = os_loop(f->os);
    f->config = config_new();
    assert_true(config_read(f->config, "rabbitmq.conf",
                            BYTES("listeners.tcp = none\nloopback_users = none"), &err) &&
                config_finish(f->config, &err));
    f->node = node_start(
        f->os,
        &(struct node_options){f->config, "coney@localhost", f->directory, .without_http = true,
                               .last_backend = &f->slow.backend, .notify = notify, .context = f},
        &err);
    assert_non_null(f->node);
    os_run(f->os);
    f->socket_path = memory_printf("%s/http", f->directory);
    assert_true(admin_listen(node_parts(f->node)->admin, SURFACE_MANAGEMENT,
                             (struct endpoint){.path = f->socket_path}, NULL, &err));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int stop(void **state) {
    struct fixture *f = *state;
    node_stop(f->node);
    os_run(f->os);
    node_free(&f->node);
    os_free(&f->os);
    config_free(&f->config);
    buffer_free(&f->reply);
    free(f->socket_path);
    int result = nftw(f->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(f);
    return result;
}

static void the_back_end_decides_who_logs_in_and_with_which_tags(void **state) {
    struct fixture *f = *state;
    assert_int_equal(call(f, "GET /api/whoami", AS_EXT, ""), 200);
    assert_non_null(in_reply(f, "\"is_internal_user\":false"));
    assert_int_equal(call(f, "GET /api/users", AS_EXT, ""), 401);
    assert_int_equal(call(f, "GET /api/whoami", "Authorization: Basic ZXh0Ong=\r\n", ""), 401);
    assert_int_equal(
        call(f, "POST /api/auth/check", AS_GUEST, "{\"username\":\"ext\",\"password\":\"0\"}"),
        204);
}

static void a_listing_shows_the_vhosts_that_it_allows(void **state) {
    struct fixture *f = *state;
    assert_int_equal(call(f, "PUT /api/vhosts/yes-here", AS_GUEST, ""), 201);
    assert_int_equal(call(f, "PUT /api/vhosts/not-here", AS_GUEST, ""), 201);
    assert_int_equal(call(f, "GET /api/vhosts", AS_EXT, ""), 200);
    assert_non_null(in_reply(f, "yes-here"));
    assert_null(in_reply(f, "not-here"));
    assert_int_equal(call(f, "GET /api/queues/not-here", AS_EXT, ""), 404);
}

static void a_message_is_published_once_moved_and_taken(void **state) {
    struct fixture *f = *state;
    static const char get[] = "{\"count\":9,\"ackmode\":\"ack_requeue_false\"}";
    assert_int_equal(call(f, "PUT /api/queues/%2F/q", AS_EXT, "{}"), 201);
    assert_int_equal(call(f, "PUT /api/queues/%2F/r", AS_EXT, "{}"), 201);
    assert_int_equal(call(f, "POST /api/exchanges/%2F/amq.default/publish", AS_EXT,
                          "{\"routing_key\":\"q\",\"payload\":\"hello\",\"properties\":{}}"),
                     200);
    assert_int_equal(call(f, "POST /api/queues/%2F/q/move", AS_EXT, "{\"destination\":\"r\"}"),
                     202);
    do
        assert_int_equal(call(f, "GET /api/transfers", AS_EXT, ""), 200);
    while (in_reply(f, "\"running\"") != NULL);
    assert_int_equal(call(f, "POST /api/queues/%2F/r/get", AS_EXT, get), 200);
    assert_non_null(in_reply(f, "hello"));
    assert_null(strstr(in_reply(f, "hello") + 1, "hello"));

    f->slow.denied = "r";
    assert_int_equal(call(f, "POST /api/queues/%2F/r/get", AS_EXT, get), 401);
    assert_int_equal(call(f, "DELETE /api/queues/%2F/r", AS_EXT, ""), 401);
    f->slow.denied = NULL;
}

static void a_check_after_asking_the_nodes_waits_too(void **state) {
    struct fixture *f = *state;
    assert_int_equal(call(f, "POST /api/exchanges/%2F/amq.direct/publish", AS_EXT,
                          "{\"routing_key\":\"k\",\"payload\":\"\","
                          "\"properties\":{\"headers\":{\"h\":\"private\"}}}"),
                     200);
    assert_int_equal(call(f, "GET /api/unroutable", AS_EXT, ""), 200);
    assert_non_null(in_reply(f, "private"));
    f->slow.denied = "amq.direct";
    assert_int_equal(call(f, "GET /api/unroutable", AS_EXT, ""), 200);
    assert_null(in_reply(f, "private"));
    f->slow.denied = NULL;
}

/* The headers for a console's session, which the caller frees. */
static char *log_in(struct fixture *f, const char *body) {
    assert_int_equal(call(f, "POST /api/login", "", body), 200);
    const char *cookie = in_reply(f, "coney_session");
    return memory_printf("X-Requested-With: x\r\nCookie: %.*s\r\n", (int)strcspn(cookie, ";"),
                         cookie);
}

static void a_session_ends_with_its_principal(void **state) {
    struct fixture *f = *state;
    char *lasting = log_in(f, "{\"username\":\"ext\",\"password\":\"0\"}");
    char *brief = log_in(f, "{\"username\":\"ext\",\"password\":\"1500\"}");
    uint64_t end_ms = f->slow.loop->now_ms + 1600;
    while (f->slow.loop->now_ms < end_ms)
        assert_int_equal(call(f, "GET /api/whoami", lasting, ""), 200);
    assert_int_equal(call(f, "GET /api/whoami", brief, ""), 401);
    auth_revoke(node_parts(f->node)->auth, &f->slow.backend, BYTES("ext"));
    assert_int_equal(call(f, "GET /api/whoami", lasting, ""), 401);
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
