#include "codec/amqp091/table.h"

#include "base/memory.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void integers_of_every_width_read_with_their_sign(void **state) {
    (void)state;
    const struct {
        struct bytes field;
        int64_t value;
    } cases[] = {
        {BYTES("\1nb\xff"), -1},
        {BYTES("\1nB\xff"), 255},
        {BYTES("\1ns\xff\xfe"), -2},
        {BYTES("\1nu\xff\xfe"), 65534},
        {BYTES("\1nI\x80\0\0\0"), INT32_MIN},
        {BYTES("\1ni\xff\xff\xff\xff"), UINT32_MAX},
        {BYTES("\1nl\x80\0\0\0\0\0\0\0"), INT64_MIN},
        {BYTES("\1nL\0\0\0\1\0\0\0\0"), INT64_C(1) << 32},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        int64_t value = 0;
        assert_int_equal(table_validate(cases[i].field), TABLE_VALID);
        assert_true(field_get_int(table_find(cases[i].field, "n"), &value));
        assert_int_equal(value, cases[i].value);
    }
}

static void what_is_built_reads_back(void **state) {
    (void)state;
    struct buffer out = {0};
    table_put_text(&out, "text", "hello");
    table_put_double(&out, "real", 1.5);
    table_put_timestamp(&out, "time", 1700000000);
    size_t opened = table_open(&out, "list", FIELD_ARRAY);
    table_put_bool(&out, NULL, true);
    table_close(&out, opened);
    struct bytes table = buffer_bytes(&out);
    assert_int_equal(table_validate(table), TABLE_VALID);

    struct bytes text;
    double real;
    uint64_t seconds;
    bool flag;
    struct field_value element;
    struct bytes list = table_find(table, "list").data;
    assert_true(field_get_string(table_find(table, "text"), &text) && bytes_is(text, "hello"));
    assert_true(field_get_double(table_find(table, "real"), &real) && real == 1.5);
    assert_true(field_get_timestamp(table_find(table, "time"), &seconds) && seconds == 1700000000);
    assert_true(array_next(&list, &element) && field_get_bool(element, &flag) && flag);
    assert_false(array_next(&list, &element));
    assert_false(field_get_string(table_find(table, "real"), &text));
    assert_int_equal(table_find(table, "tex").type, FIELD_ABSENT);
    buffer_free(&out);
}

static void damage_at_any_depth_is_malformed(void **state) {
    (void)state;
    struct bytes whole = BYTES("\1aF\0\0\0\x0d\1bA\0\0\0\6S\0\0\0\1x");
    assert_int_equal(table_validate(whole), TABLE_VALID);
    for (size_t len = 1; len < whole.len; len++)
        assert_int_equal(table_validate((struct bytes){whole.data, len}), TABLE_MALFORMED);
    assert_int_equal(table_validate(BYTES("\1a?")), TABLE_MALFORMED);
    assert_int_equal(table_validate(BYTES("\1aA\0\0\0\2I\0")), TABLE_MALFORMED);
}

static enum table_verdict validate_nested(size_t depth) {
    struct buffer out = {0};
    size_t opened[TABLE_MAX_DEPTH + 1];
    for (size_t i = 1; i < depth; i++)
        opened[i] = table_open(&out, i == 1 ? "a" : NULL, FIELD_ARRAY);
    for (size_t i = depth - 1; i >= 1; i--)
        table_close(&out, opened[i]);
    enum table_verdict verdict = table_validate(buffer_bytes(&out));
    buffer_free(&out);
    return verdict;
}

static void nesting_stops_at_the_limit(void **state) {
    (void)state;
    assert_int_equal(validate_nested(TABLE_MAX_DEPTH), TABLE_VALID);
    assert_int_equal(validate_nested(TABLE_MAX_DEPTH + 1), TABLE_TOO_DEEP);
}

static void equality_ignores_width_and_order_but_not_kind(void **state) {
    (void)state;
    assert_true(table_equal(BYTES("\1ab\5\1bt\1"), BYTES("\1bt\2\1aI\0\0\0\5")));
    assert_true(table_equal(BYTES("\1af\x3f\xc0\0\0"), BYTES("\1ad\x3f\xf8\0\0\0\0\0\0")));
    assert_true(table_equal(BYTES("\1aA\0\0\0\2b\5"), BYTES("\1aA\0\0\0\3s\0\5")));
    assert_true(field_equal((struct field_value){0}, (struct field_value){0}));
    assert_false(table_equal(BYTES("\1ab\xff"), BYTES("\1aB\xff")));
    assert_false(table_equal(BYTES("\1ab\1"), BYTES("\1at\1")));
    assert_false(table_equal(BYTES("\1aV"), BYTES("")));
    assert_false(table_equal(BYTES("\1aA\0\0\0\4b\1b\2"), BYTES("\1aA\0\0\0\4b\2b\1")));
    assert_false(field_equal(table_find(BYTES("\1aV"), "a"), (struct field_value){0}));
}

static void values_are_described_as_rabbitmq_does(void **state) {
    (void)state;
    assert_string_equal(field_describe((struct field_value){0}).text, "none");
    assert_string_equal(field_describe(table_find(BYTES("\1aI\0\0\3\xe8"), "a")).text,
                        "the value '1000' of type 'signedint'");
    assert_string_equal(field_describe((struct field_value){FIELD_STRING, BYTES("dlx")}).text,
                        "the value 'dlx' of type 'longstr'");
    assert_string_equal(field_format((struct field_value){FIELD_STRING, BYTES("ab\xff")}).text,
                        "ab...");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_of_every_width_read_with_their_sign),
        cmocka_unit_test(what_is_built_reads_back),
        cmocka_unit_test(damage_at_any_depth_is_malformed),
        cmocka_unit_test(nesting_stops_at_the_limit),
        cmocka_unit_test(equality_ignores_width_and_order_but_not_kind),
        cmocka_unit_test(values_are_described_as_rabbitmq_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
