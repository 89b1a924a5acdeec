#include "base/hash.h"
#include "queue/core/seen.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static uint64_t mixed(uint64_t number) {
    return hash_bytes(&(struct hash_key){1, 2}, (struct bytes){(uint8_t *)&number, sizeof number});
}

static struct fingerprint print_of(uint64_t number) {
    struct fingerprint fingerprint = {0};
    store_u64(fingerprint.bytes, mixed(number));
    return fingerprint;
}

static void add(struct seen *seen, uint64_t number, uint64_t now_ms) {
    struct fingerprint fingerprint = print_of(number);
    seen_add(seen, &fingerprint, now_ms);
}

static bool has(const struct seen *seen, uint64_t number) {
    struct fingerprint fingerprint = print_of(number);
    return seen_has(seen, &fingerprint);
}

static void reload(struct seen *seen) {
    struct buffer saved = {0};
    seen_save(seen, &saved);
    seen_free(seen);
    struct cursor in = cursor_over(buffer_bytes(&saved));
    seen_restore(seen, &in);
    assert_true(cursor_is_done(&in));
    buffer_free(&saved);
}

/* Number n is added at the time `start_ms` + n. Both the times and the item numbers wrap around. */
static void it_holds_exactly_what_was_added_and_not_forgotten(void **state) {
    (void)state;
    const uint64_t start_ms = (UINT64_C(1) << 41) - 3000;
    struct seen seen = {.first = UINT32_MAX - 1023};
    uint64_t first = 0, end = 0;
    for (uint64_t step = 0; step < 2000; step++) {
        for (uint64_t count = mixed(step) % 40 + 1; count > 0; count--, end++)
            add(&seen, end, start_ms + end);
        uint32_t undone = (uint32_t)(mixed(~step) % 4 % seen.count);
        seen_take_back(&seen, undone);
        end -= undone;
        uint64_t window_ms = step % 500 < 400 ? 3000 : 50;
        seen_expire(&seen, start_ms + end, window_ms);
        first = end > first + window_ms - 1 ? end - window_ms + 1 : first;
        if (step % 700 == 699)
            reload(&seen);
        assert_int_equal(seen.count, end - first);
        for (uint64_t n = first > 20 ? first - 20 : 0; n < end + 20; n += step % 50 == 0 ? 1 : 97)
            assert_int_equal(has(&seen, n), n >= first && n < end);
    }
    seen_free(&seen);
}

static void an_id_takes_32_bytes_at_most(void **state) {
    (void)state;
    enum { SLACK_BYTES = 4096 }; /* a block that is not full */
    struct seen seen = {0};
    for (uint64_t n = 1; n <= 300000; n++) {
        add(&seen, n, 0);
        assert_true(seen_memory_bytes(&seen) <= 32 * n + n / 8 + SLACK_BYTES);
    }
    seen_expire(&seen, 1, 1);
    assert_int_equal(seen_memory_bytes(&seen), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_holds_exactly_what_was_added_and_not_forgotten),
        cmocka_unit_test(an_id_takes_32_bytes_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
