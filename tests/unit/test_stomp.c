/* STOMP where time matters: logins and checks that are answered later, and heart-beats. And its
 * reader, however the input is cut. */
#include "base/memory.h"
#include "codec/stomp/frame.h"
#include "os/os.h"
#include "unit/node_rig.h"
#include "unit/slow_backend.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DELAY_MS = 100, SETTLED_MS = 3000, STOMP_PORT = 61613 };

struct fixture {
    struct node_rig rig;
    struct slow_backend slow;
    struct socket *client;
    struct stomp_reader reader;
    struct buffer heard; /* since the last look: each frame's command and what identifies it */
    uint64_t heard_ms, longest_silence_ms;
};

static size_t received(void *context, struct bytes data) {
    struct fixture *f = context;
    uint64_t now_ms = os_loop(f->rig.os)->now_ms;
    if (f->heard_ms > 0 && now_ms - f->heard_ms > f->longest_silence_ms)
        f->longest_silence_ms = now_ms - f->heard_ms;
    f->heard_ms = now_ms;
    struct bytes rest = data;
    struct stomp_frame frame;
    struct error err;
    while (stomp_read(&f->reader, &rest, &frame, &err) == STOMP_COMPLETE) {
        struct bytes detail = frame.body;
        if (bytes_is(frame.command, "ERROR"))
            detail = stomp_header(&frame, "message");
        else if (bytes_is(frame.command, "RECEIPT"))
            detail = stomp_header(&frame, "receipt-id");
        buffer_printf(&f->heard, "%.*s(%.*s) ", BYTES_ARG(frame.command), BYTES_ARG(detail));
    }
    return data.len - rest.len;
}

static void closed(void *context, const char *reason) {
    (void)reason;
    buffer_printf(&((struct fixture *)context)->heard, "closed");
}

static void expect_within(struct fixture *f, uint64_t ms, const char *wanted) {
    sim_run_for(f->rig.sim, ms);
    write_u8(&f->heard, 0);
    assert_string_equal((const char *)f->heard.data, wanted);
    buffer_free(&f->heard);
}

#define EXPECT(wanted) expect_within(f, SETTLED_MS, wanted)
#define SEND(frames) socket_send(f->client, BYTES(frames))

static int start(void **state) {
    static const struct socket_events events = {.received = received, .closed = closed};
    struct fixture *f = *state = memory_zalloc(sizeof *f);
    slow_backend_init(&f->slow, DELAY_MS);
    node_rig_start_with_backend(&f->rig, "stomp.listeners.tcp.1 = 61613", &f->slow.backend);
    f->slow.loop = os_loop(f->rig.os);
    f->reader.max_frame_bytes = SIZE_MAX;
    f->client = socket_connect(
        f->rig.os, (struct endpoint){.host = "localhost", .port = STOMP_PORT}, NULL, &events, f);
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

static void frames_keep_their_order_while_a_back_end_decides(void **state) {
    struct fixture *f = *state;
    SEND("CONNECT\nlogin:ext\npasscode:0\n\n\0"
         "SUBSCRIBE\ndestination:/topic/a.*\nreceipt:s\n\n\0"
         "SEND\ndestination:/topic/a.1\nreply-to:/temp-queue/t\n\n1\0"
         "SEND\ndestination:/topic/a.2\n\n2\0");
    EXPECT("CONNECTED() RECEIPT(s) MESSAGE(1) MESSAGE(2) ");
    SEND("SEND\ndestination:/topic/no\n\n3\0"
         "SEND\ndestination:/topic/a.4\n\n4\0");
    EXPECT("ERROR(access_refused) closed");
}

static void a_refused_login_ends_the_connection(void **state) {
    struct fixture *f = *state;
    SEND("CONNECT\nlogin:ext\npasscode:wrong\n\n\0");
    EXPECT("ERROR(Bad CONNECT) closed");
}

static void a_lost_right_ends_a_subscription(void **state) {
    struct fixture *f = *state;
    struct auth *auth = node_parts(f->rig.node)->auth;
    SEND("CONNECT\nlogin:ext\npasscode:0\n\n\0SUBSCRIBE\ndestination:q\n\n\0");
    EXPECT("CONNECTED() ");
    auth_rights_changed(auth, &f->slow.backend, BYTES("ext"));
    EXPECT("");
    f->slow.denied = "q";
    auth_rights_changed(auth, &f->slow.backend, BYTES("ext"));
    EXPECT("ERROR(access_refused) closed");
}

static void a_login_that_expires_ends_the_connection(void **state) {
    struct fixture *f = *state;
    SEND("CONNECT\nlogin:ext\npasscode:5000\n\n\0");
    EXPECT("CONNECTED() ");
    EXPECT("ERROR(connection_forced) closed");
}

static void heart_beats_keep_a_connection_until_they_stop(void **state) {
    struct fixture *f = *state;
    SEND("CONNECT\naccept-version:1.2\nheart-beat:2000,3000\n\n\0");
    expect_within(f, 1000, "CONNECTED() ");
    for (int i = 0; i < 10; i++) {
        SEND("\n");
        expect_within(f, 3900, "");
    }
    assert_in_range(f->longest_silence_ms, 1500, 3100);
    expect_within(f, 2200, "closed");
}

static void frames_read_alike_however_they_are_cut(void **state) {
    (void)state;
    struct bytes whole = BYTES("\r\nSEND\r\na\\cb:1\\n\r\na\\cb:2\r\n\r\nbody\0\n"
                               "SEND\ncontent-length:3\n\n\0\n\0\0");
    for (size_t step = 1; step <= whole.len; step++) {
        struct stomp_reader reader = {.version = STOMP_1_2, .max_frame_bytes = whole.len};
        struct buffer seen = {0};
        struct bytes rest = {whole.data, 0};
        for (size_t given = 0; given < whole.len; given += step) {
            rest.len += step < whole.len - given ? step : whole.len - given;
            struct stomp_frame frame;
            struct error err;
            while (stomp_read(&reader, &rest, &frame, &err) == STOMP_COMPLETE) {
                buffer_printf(&seen, "%zu[%.*s]", frame.header_count,
                              BYTES_ARG(stomp_header(&frame, "a:b")));
                write_bytes(&seen, frame.body);
            }
        }
        assert_true(bytes_equal(buffer_bytes(&seen), BYTES("1[1\n]body1[]\0\n\0")));
        buffer_free(&seen);
        buffer_free(&reader.unescaped);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(frames_keep_their_order_while_a_back_end_decides),
        TEST(a_refused_login_ends_the_connection),
        TEST(a_lost_right_ends_a_subscription),
        TEST(a_login_that_expires_ends_the_connection),
        TEST(heart_beats_keep_a_connection_until_they_stop),
        cmocka_unit_test(frames_read_alike_however_they_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
