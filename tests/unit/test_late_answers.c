/* AMQP conversations of users whom only a back end that answers later knows. */
#include "base/memory.h"
#include "client/inspect.h"
#include "client/tally.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/method.h"
#include "os/os.h"
#include "unit/node_rig.h"
#include "unit/slow_backend.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DELAY_MS = 100, SETTLED_MS = 3000, LARGE_BYTES = 3 * RIG_FRAME_MAX };

struct fixture {
    struct node_rig rig;
    struct socket *client;
    /* What came since the last look: "CHANNEL:METHOD", with a close's code, and "=BODY". */
    struct buffer heard;
    size_t body_bytes;
    struct slow_backend slow;
};

static size_t received(void *context, struct bytes data) {
    struct fixture *f = context;
    struct bytes rest = data;
    for (struct frame frame; frame_next(&rest, SIZE_MAX, &frame) == FRAME_COMPLETE;) {
        struct method method;
        struct error err;
        if (frame.type == FRAME_METHOD && method_decode(frame.payload, &method, &err)) {
            buffer_printf(&f->heard, " %u:%s", frame.channel, method_name(method.id));
            if (method.reply_code != 0)
                buffer_printf(&f->heard, "(%u)", method.reply_code);
        } else if (frame.type == FRAME_BODY) {
            f->body_bytes += frame.payload.len;
            if (frame.payload.data[0] != 0)
                buffer_printf(&f->heard, "=%.*s", BYTES_ARG(frame.payload));
        }
    }
    return data.len - rest.len;
}

static void closed(void *context, const char *reason) {
    (void)context, (void)reason;
}

/* Compares all that comes in that time, but for the punctuation of methods' names. */
static void expect_within(struct fixture *f, uint64_t ms, const char *wanted) {
    sim_run_for(f->rig.sim, ms);
    write_u8(&f->heard, 0);
    for (size_t i = 0; i < f->heard.len; i++)
        f->heard.data[i] = f->heard.data[i] == '_' ? '-' : f->heard.data[i];
    assert_string_equal((const char *)f->heard.data + (f->heard.len > 1), wanted);
    buffer_free(&f->heard);
}

static void expect(struct fixture *f, const char *wanted) {
    expect_within(f, SETTLED_MS, wanted);
}

#define SEND(channel, ...)                                                                         \
    method_put(socket_output(f->client), channel, &(struct method){.id = __VA_ARGS__})

static void publish(struct fixture *f, uint16_t channel, const char *exchange, const char *key,
                    struct bytes body) {
    SEND(channel, METHOD_BASIC_PUBLISH, .exchange = bytes_of(exchange),
         .routing_key = bytes_of(key));
    content_put(socket_output(f->client), channel, RIG_FRAME_MAX, BYTES("\0\0"), body);
}

/* It does not wait for replies, so the node must keep the order by itself. */
static void send_handshake(struct fixture *f, struct bytes response) {
    static const struct socket_events events = {.received = received, .closed = closed};
    struct endpoint where = {.host = "localhost", .port = RIG_PORT};
    f->client = socket_connect(f->rig.os, where, NULL, &events, f);
    write_bytes(socket_output(f->client), BYTES(PROTOCOL_HEADER));
    SEND(0, METHOD_CONNECTION_START_OK, .mechanism = BYTES("PLAIN"), .response = response);
    SEND(0, METHOD_CONNECTION_TUNE_OK, .channel_max = 2, .frame_max = RIG_FRAME_MAX);
    SEND(0, METHOD_CONNECTION_OPEN, .virtual_host = BYTES("/"));
}

/* Channel 1 is open, and channel 2 consumes from "q", which is bound to amq.topic. */
static void consume_as(struct fixture *f, struct bytes response) {
    send_handshake(f, response);
    SEND(1, METHOD_CHANNEL_OPEN);
    SEND(2, METHOD_CHANNEL_OPEN);
    SEND(2, METHOD_QUEUE_DECLARE, .queue = BYTES("q"), .durable = true);
    SEND(2, METHOD_QUEUE_BIND, .exchange = BYTES("amq.topic"), .routing_key = BYTES("#"));
    SEND(2, METHOD_BASIC_CONSUME, .no_ack = true);
    expect(f, "0:connection.start 0:connection.tune 0:connection.open-ok 1:channel.open-ok "
              "2:channel.open-ok 2:queue.declare-ok 2:queue.bind-ok 2:basic.consume-ok");
}

#define LASTING                                                                                    \
    BYTES("\0ext\0"                                                                                \
          "0")
#define FOR_TEN_SECONDS                                                                            \
    BYTES("\0ext\0"                                                                                \
          "10000")

static int start(void **state) {
    struct fixture *f = *state = memory_zalloc(sizeof *f);
    slow_backend_init(&f->slow, DELAY_MS);
    node_rig_start_with_backend(&f->rig, "", &f->slow.backend);
    f->slow.loop = os_loop(f->rig.os);
    return 0;
}

static int stop(void **state) {
    struct fixture *f = *state;
    socket_abort(&f->client);
    node_rig_stop(&f->rig);
    buffer_free(&f->heard);
    int open = (int)f->slow.open;
    free(f);
    return open;
}

static void a_wrong_password_is_refused(void **state) {
    struct fixture *f = *state;
    send_handshake(f, BYTES("\0ext\0wrong"));
    expect(f, "0:connection.start");
    assert_int_equal(tally_next_protocol(node_parts(f->rig.node)->clients, NULL)->logins.failed, 1);
}

static void a_closed_vhost_is_refused(void **state) {
    struct fixture *f = *state;
    f->slow.denied = "/";
    send_handshake(f, LASTING);
    expect(f, "0:connection.start 0:connection.tune 0:connection.close(530)");
}

static void internal_users_do_not_wait(void **state) {
    struct fixture *f = *state;
    consume_as(f, BYTES("\0guest\0guest"));
    assert_int_equal(f->slow.checks, 0);
}

static void a_check_pauses_only_its_channel_and_keeps_its_order(void **state) {
    struct fixture *f = *state;
    consume_as(f, LASTING);
    publish(f, 1, "amq.topic", "first", BYTES("a"));
    publish(f, 1, "", "q", BYTES("b"));
    publish(f, 1, "amq.topic", "second", BYTES("c"));
    publish(f, 1, "amq.topic", "first", BYTES("d"));
    SEND(2, METHOD_BASIC_QOS);
    expect_within(f, DELAY_MS / 2, "2:basic.qos-ok");
    expect(f, "2:basic.deliver=a 2:basic.deliver=b 2:basic.deliver=c 2:basic.deliver=d");

    unsigned checks = f->slow.checks;
    publish(f, 1, "amq.topic", "second", BYTES("e"));
    expect(f, "2:basic.deliver=e");
    assert_int_equal(f->slow.checks, checks);
}

static void a_message_of_many_frames_waits_whole(void **state) {
    struct fixture *f = *state;
    static const uint8_t zeroes[LARGE_BYTES];
    consume_as(f, LASTING);
    publish(f, 1, "amq.topic", "large", (struct bytes){zeroes, sizeof zeroes});
    publish(f, 1, "amq.topic", "small", BYTES("a"));
    expect(f, "2:basic.deliver 2:basic.deliver=a");
    assert_int_equal(f->body_bytes, LARGE_BYTES + 1);
}

static void refusals_close_the_channel(void **state) {
    struct fixture *f = *state;
    const struct method refused[] = {
        {METHOD_QUEUE_DECLARE, .queue = BYTES("no"), .passive = true},
        {METHOD_QUEUE_DECLARE, .queue = BYTES("no"), .durable = true},
        {METHOD_QUEUE_DELETE, .queue = BYTES("no")},
        {METHOD_QUEUE_PURGE, .queue = BYTES("no")},
        {METHOD_BASIC_GET, .queue = BYTES("no")},
        {METHOD_BASIC_CONSUME, .queue = BYTES("no")},
        {METHOD_EXCHANGE_DELETE, .exchange = BYTES("no")},
    };
    consume_as(f, LASTING);
    for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
        method_put(socket_output(f->client), 1, &refused[i]);
        expect(f, "1:channel.close(403)");
        SEND(1, METHOD_CHANNEL_CLOSE_OK);
        SEND(1, METHOD_CHANNEL_OPEN);
        expect(f, "1:channel.open-ok");
    }
    publish(f, 1, "amq.topic", "no", BYTES("a"));
    publish(f, 1, "amq.topic", "yes", BYTES("b"));
    expect(f, "1:channel.close(403)");
}

static void a_queue_that_the_server_names_is_declared(void **state) {
    struct fixture *f = *state;
    consume_as(f, LASTING);
    SEND(1, METHOD_QUEUE_DECLARE, .exclusive = true);
    SEND(1, METHOD_QUEUE_DELETE);
    expect(f, "1:queue.declare-ok 1:queue.delete-ok");
}

static void a_lost_right_reaches_consumers_and_publishers(void **state) {
    struct fixture *f = *state;
    struct auth *auth = node_parts(f->rig.node)->auth;
    consume_as(f, LASTING);
    auth_rights_changed(auth, &f->slow.backend, BYTES("ext"));
    publish(f, 1, "", "q", BYTES("a"));
    expect(f, "2:basic.deliver=a");

    f->slow.denied = "q";
    auth_rights_changed(auth, &f->slow.backend, BYTES("ext"));
    expect(f, "2:channel.close(403)");
    f->slow.denied = "amq.default";
    auth_rights_changed(auth, &f->slow.backend, BYTES("ext"));
    expect(f, "");
    publish(f, 1, "", "q", BYTES("b"));
    expect(f, "1:channel.close(403)");
}

static void revocation_ends_the_connection(void **state) {
    struct fixture *f = *state;
    consume_as(f, LASTING);
    auth_revoke(node_parts(f->rig.node)->auth, &f->slow.backend, BYTES("extra"));
    expect(f, "");
    auth_revoke(node_parts(f->rig.node)->auth, &f->slow.backend, BYTES("ext"));
    expect(f, "0:connection.close(320)");
}

static void expiry_ends_the_connection_unless_it_is_renewed(void **state) {
    struct fixture *f = *state;
    consume_as(f, FOR_TEN_SECONDS);
    SEND(0, METHOD_CONNECTION_UPDATE_SECRET, .response = BYTES("20000"));
    expect_within(f, 19000, "0:connection.update-secret-ok");
    expect(f, "0:connection.close(320)");
}

static void a_wrong_new_secret_ends_the_connection(void **state) {
    struct fixture *f = *state;
    consume_as(f, FOR_TEN_SECONDS);
    SEND(0, METHOD_CONNECTION_UPDATE_SECRET, .response = BYTES("wrong"));
    expect(f, "0:connection.close(530)");
}

static void a_silent_back_end_ends_the_connection(void **state) {
    struct fixture *f = *state;
    consume_as(f, LASTING);
    f->slow.ignored = "q";
    SEND(1, METHOD_QUEUE_PURGE, .queue = BYTES("q"));
    expect_within(f, AUTH_TIMEOUT_MS - 1000, "");
    expect(f, "0:connection.close(541)");
}

static void a_client_that_leaves_takes_its_questions_along(void **state) {
    struct fixture *f = *state;
    consume_as(f, LASTING);
    f->slow.ignored = "q";
    SEND(1, METHOD_BASIC_GET, .queue = BYTES("q"));
    SEND(2, METHOD_QUEUE_DELETE, .queue = BYTES("q"));
    expect(f, "");
    assert_int_equal(f->slow.open, 2);
    socket_abort(&f->client);
    expect_within(f, AUTH_TIMEOUT_MS / 2, "");
    assert_int_equal(f->slow.open, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_wrong_password_is_refused),
        TEST(a_closed_vhost_is_refused),
        TEST(internal_users_do_not_wait),
        TEST(a_check_pauses_only_its_channel_and_keeps_its_order),
        TEST(a_message_of_many_frames_waits_whole),
        TEST(refusals_close_the_channel),
        TEST(a_queue_that_the_server_names_is_declared),
        TEST(a_lost_right_reaches_consumers_and_publishers),
        TEST(revocation_ends_the_connection),
        TEST(expiry_ends_the_connection_unless_it_is_renewed),
        TEST(a_wrong_new_secret_ends_the_connection),
        TEST(a_silent_back_end_ends_the_connection),
        TEST(a_client_that_leaves_takes_its_questions_along),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
