#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/id_map.h"
#include "base/loop.h"
#include "base/spelling.h"
#include "unit/memory_log.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void only_well_formed_utf8_passes(void **state) {
    (void)state;
    assert_true(bytes_is_utf8(BYTES("a\xc3\xa9\xe2\x82\xac\xf0\x9f\x90\x87")));
    const char *const bad[] = {"\x80",         "\xc0\x80",         "\xe2\x82",
                               "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(bytes_is_utf8(bytes_of(bad[i])));
    for (size_t at = 0; at < 20; at++) {
        uint8_t text[] = "twenty plain letters";
        text[at] = 0x80;
        assert_int_equal(bytes_utf8_prefix((struct bytes){text, 20}), at);
    }
}

static void an_error_is_always_utf8(void **state) {
    (void)state;
    struct error err;
    error_set(&err, REPLY_NOT_FOUND, "no '%s'", "a\xffz");
    assert_string_equal(err.text, "NOT_FOUND - no 'a?z'");
    assert_string_equal(error_detail(&err), "no 'a?z'");
}

/* The value is what CPython's hash(b"abcdefghijklmno") gives with PYTHONHASHSEED=0. */
static void the_hash_is_siphash_1_3(void **state) {
    (void)state;
    assert_int_equal(hash_bytes(&(struct hash_key){0}, BYTES("abcdefghijklmno")),
                     0x1fd27a29b0e9dc7a);
}

static void varints_survive_and_a_short_read_fails_for_good(void **state) {
    (void)state;
    struct buffer out = {0};
    for (unsigned bits = 0; bits < 64; bits++)
        write_varint(&out, UINT64_MAX >> bits);
    struct cursor in = cursor_over(buffer_bytes(&out));
    for (unsigned bits = 0; bits < 64; bits++)
        assert_int_equal(read_varint(&in), UINT64_MAX >> bits);
    assert_true(cursor_is_done(&in));
    assert_int_equal(read_u32(&in), 0);
    assert_false(cursor_is_done(&in));
    buffer_free(&out);
}

static void an_id_map_agrees_with_an_array(void **state) {
    (void)state;
    enum { IDS = 700 };
    bool present[IDS] = {false};
    struct id_map map = {0};
    uint64_t random = 1;
    for (int step = 0; step < 100000; step++) {
        uint64_t id = random_below(&random, IDS);
        assert_ptr_equal(id_map_get(&map, id << 16), present[id] ? &present[id] : NULL);
        present[id] = step / 10000 % 2 == 0 && random_below(&random, 3) > 0;
        if (present[id])
            id_map_put(&map, id << 16, &present[id]);
        else
            id_map_remove(&map, id << 16);
    }
    id_map_free(&map);
}

static void a_heap_sorts(void **state) {
    (void)state;
    struct heap heap = {0};
    uint64_t random = 2;
    for (int i = 0; i < 5000; i++)
        heap_push(&heap, (struct heap_item){random_below(&random, 99), random_below(&random, 99)});
    for (struct heap_item last = {0}; heap.count > 0;) {
        struct heap_item next = heap_pop(&heap);
        assert_false(heap_item_before(next, last));
        last = next;
    }
    heap_free(&heap);
}

struct alarm_clock {
    struct timer timer;
    struct loop *loop;
    uint64_t rang_ms;
};

static void ring(struct timer *timer) {
    struct alarm_clock *clock = container_of(timer, struct alarm_clock, timer);
    clock->rang_ms = clock->loop->now_ms;
}

static void timers_run_when_due_unless_stopped(void **state) {
    (void)state;
    struct loop loop;
    loop_init(&loop, (struct hash_key){0});
    struct alarm_clock clocks[200];
    uint64_t random = 3;
    for (size_t i = 0; i < ARRAY_LEN(clocks); i++) {
        clocks[i] = (struct alarm_clock){.timer.run = ring, .loop = &loop};
        timer_start(&loop, &clocks[i].timer, 1 + random_below(&random, 500));
    }
    for (size_t i = 0; i < ARRAY_LEN(clocks); i++) {
        if (i % 3 == 0)
            timer_stop(&loop, &clocks[i].timer);
        else if (i % 3 == 1)
            timer_start(&loop, &clocks[i].timer, 1 + random_below(&random, 500));
    }
    for (int64_t wait_ms; (wait_ms = loop_timeout_ms(&loop)) >= 0; loop_run_turn(&loop))
        loop.now_ms += (uint64_t)wait_ms;
    for (size_t i = 0; i < ARRAY_LEN(clocks); i++)
        assert_int_equal(clocks[i].rang_ms, i % 3 == 0 ? 0 : clocks[i].timer.due_ms);
    loop_free(&loop);
}

static void collect(void *context, struct bytes line) {
    write_bytes(context, line);
}

static void a_log_line_stays_one_line_and_cannot_flood(void **state) {
    (void)state;
    struct buffer out = {0};
    uint64_t wall_ms = 1500;
    struct logger logger = {
        .write = collect, .context = &out, .wall_ms = &wall_ms, .format.json = true};
    logger_write(&logger, LEVEL_WARNING, "queue %s", "\"a\n\x1b\xc2\x9b\xff");
    assert_true(bytes_is(buffer_bytes(&out),
                         "{\"time\":\"1970-01-01T00:00:01.500Z\",\"level\":\"warning\","
                         "\"msg\":\"queue \\\"a\\u000a\\u001b\\u009b\xef\xbf\xbd\"}\n"));
    out.len = 0;
    for (int i = 0; i < 1000; i++)
        logger_write(&logger, LEVEL_WARNING, "number %d", i);
    size_t lines = 0;
    for (size_t i = 0; i < out.len; i++)
        lines += out.data[i] == '\n';
    assert_int_equal(lines, 50);
    buffer_free(&out);
}

static void a_slip_is_close_and_another_word_is_not(void **state) {
    (void)state;
    struct spelling slip = {.typed = BYTES("x-mesage-tlt")};
    spelling_offer(&slip, "x-max-length");
    spelling_offer(&slip, "x-message-ttl");
    assert_string_equal(slip.nearest, "x-message-ttl");
    assert_true(spelling_is_close(&slip));
    struct spelling other = {.typed = BYTES("x-team")};
    spelling_offer(&other, "x-expires");
    assert_false(spelling_is_close(&other));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_well_formed_utf8_passes),
        cmocka_unit_test(an_error_is_always_utf8),
        cmocka_unit_test(the_hash_is_siphash_1_3),
        cmocka_unit_test(varints_survive_and_a_short_read_fails_for_good),
        cmocka_unit_test(an_id_map_agrees_with_an_array),
        cmocka_unit_test(a_heap_sorts),
        cmocka_unit_test(timers_run_when_due_unless_stopped),
        cmocka_unit_test(a_log_line_stays_one_line_and_cannot_flood),
        cmocka_unit_test(a_slip_is_close_and_another_word_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
