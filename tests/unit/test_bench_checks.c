/* The checks that coney-bench's figures and verdicts rest on. */
#include "base/memory.h"
#include "cmd/bench/confirm_window.h"
#include "cmd/bench/results.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The verdict when 1..published were sent and `seen`, ended by 0, arrived. */
static struct verdict verdict_of(uint64_t published, const uint64_t *seen) {
    struct results *results = memory_zalloc(sizeof *results);
    struct trail trail = {.alone = true};
    results->counts.published = published;
    for (uint64_t i = 1; i <= published; i++)
        results->published_digest += stamp_digest(stamp_id(3, i));
    for (; *seen != 0; seen++)
        results_delivery(results, &trail, (struct stamp){stamp_id(3, *seen), 100}, 200);
    struct verdict verdict = results_verdict(results, 1);
    trail_free(&trail);
    free(results);
    return verdict;
}

static void each_way_of_going_wrong_gets_its_verdict(void **state) {
    (void)state;
    static const struct {
        uint64_t published, seen[6];
        struct verdict verdict;
    } cases[] = {
        {4, {1, 2, 3, 4}, {0}},
        {4, {1, 2, 3}, {.lost = 1}},
        {4, {1, 3, 2, 4}, {.out_of_order = 1}},
        {4, {1, 2, 2, 3, 4}, {.duplicated = 1, .out_of_order = 1}},
        {4, {1, 2, 2, 4}, {.lost = 1, .duplicated = 1, .out_of_order = 1}},
        {0, {7, 8, 9}, {0}},
        {0, {7, 8, 11}, {.lost = 2}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct verdict verdict = verdict_of(cases[i].published, cases[i].seen);
        assert_memory_equal(&verdict, &cases[i].verdict, sizeof verdict);
    }
}

static bool reads_as_damaged(const struct pattern *pattern, struct bytes body, size_t cut) {
    struct payload_reader reader = {0};
    payload_read(&reader, pattern, (struct bytes){body.data, cut});
    payload_read(&reader, pattern, bytes_skip(body, cut));
    assert_memory_equal(reader.stamp, body.data, STAMP_SIZE);
    return reader.damaged;
}

static void a_changed_byte_is_found_wherever_the_body_is_cut(void **state) {
    (void)state;
    struct pattern pattern;
    struct buffer body = {0};
    pattern_init(&pattern);
    payload_put(&body, &pattern, 2 * PATTERN_PERIOD + 5);
    stamp_store(body.data, (struct stamp){stamp_id(1, 2), 3});
    for (size_t at = STAMP_SIZE; at < body.len; at++) {
        assert_false(reads_as_damaged(&pattern, buffer_bytes(&body), body.len - at));
        body.data[at] ^= 1;
        assert_true(reads_as_damaged(&pattern, buffer_bytes(&body), at * 7 % body.len));
        body.data[at] ^= 1;
    }
    buffer_free(&body);
}

static void quantiles_are_within_the_stated_error(void **state) {
    (void)state;
    struct histogram *histogram = memory_zalloc(sizeof *histogram);
    assert_int_equal(histogram_quantile(histogram, 0.5), 0);
    for (uint64_t value = 1; value <= 100000; value++)
        histogram_add(histogram, value * 1000);
    assert_in_range(histogram_quantile(histogram, 0.5), 49800000, 50200000);
    assert_in_range(histogram_quantile(histogram, 0.99), 98604000, 99396000);
    histogram_add(histogram, UINT64_MAX);
    histogram_add(histogram, 5);
    assert_true(histogram_quantile(histogram, 1) > UINT64_MAX - UINT64_MAX / 250);
    assert_int_equal(histogram_quantile(histogram, 0), 5);
    free(histogram);
}

static void confirms_count_once_in_any_order(void **state) {
    (void)state;
    struct confirm_window window;
    confirm_window_init(&window, 4);
    confirm_window_sent(&window, 4);
    assert_int_equal(confirm_window_room(&window), 0);
    assert_true(confirm_window_ack(&window, (struct basic_ack){2, false}));
    assert_false(confirm_window_ack(&window, (struct basic_ack){2, false}));
    assert_false(confirm_window_ack(&window, (struct basic_ack){5, true}));
    assert_true(confirm_window_ack(&window, (struct basic_ack){3, true}));
    assert_int_equal(confirm_window_room(&window), 3);
    confirm_window_free(&window);
}

static void one_late_confirm_stops_the_producer_before_its_ring_wraps(void **state) {
    (void)state;
    struct confirm_window window;
    confirm_window_init(&window, 2);
    confirm_window_sent(&window, 1);
    uint64_t tag = 1;
    while (confirm_window_room(&window) > 0) {
        confirm_window_sent(&window, 1);
        assert_true(confirm_window_ack(&window, (struct basic_ack){++tag, false}));
    }
    assert_int_equal(window.waiting, 1);
    assert_true(confirm_window_ack(&window, (struct basic_ack){1, false}));
    assert_int_equal(confirm_window_room(&window), 2);
    confirm_window_free(&window);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_of_going_wrong_gets_its_verdict),
        cmocka_unit_test(a_changed_byte_is_found_wherever_the_body_is_cut),
        cmocka_unit_test(quantiles_are_within_the_stated_error),
        cmocka_unit_test(confirms_count_once_in_any_order),
        cmocka_unit_test(one_late_confirm_stops_the_producer_before_its_ring_wraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
