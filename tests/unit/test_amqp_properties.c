#include "message/admission.h"

#include "base/memory.h"
#include "codec/amqp091/table.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ALL_PROPERTIES                                                                             \
    BYTES("\xff\xfc"                                                                               \
          "\1a"                                                                                    \
          "\1b"                                                                                    \
          "\0\0\0\3\1hV"                                                                           \
          "\2"                                                                                     \
          "\7"                                                                                     \
          "\1c"                                                                                    \
          "\1d"                                                                                    \
          "\00210"                                                                                 \
          "\1e"                                                                                    \
          "\0\0\0\0\0\0\0\x09"                                                                     \
          "\1f"                                                                                    \
          "\1g"                                                                                    \
          "\1h"                                                                                    \
          "\1i")

static void every_property_is_read_and_written_back_unchanged(void **state) {
    (void)state;
    struct properties p;
    assert_true(properties_scan(ALL_PROPERTIES, &p));
    assert_true(bytes_is(p.content_encoding, "b") && bytes_is(p.reply_to, "d") &&
                bytes_is(p.expiration, "10") && bytes_is(p.user_id, "g") &&
                bytes_is(p.cluster_id, "i"));
    assert_true(p.delivery_mode == 2 && p.priority == 7 && p.timestamp == 9);
    assert_true(bytes_is(p.headers, "\1hV") &&
                bytes_is(properties_headers(ALL_PROPERTIES), "\1hV"));

    struct buffer out = {0};
    properties_put(&out, &p);
    assert_true(bytes_equal(buffer_bytes(&out), ALL_PROPERTIES));
    buffer_free(&out);
}

static void too_few_or_too_many_bytes_are_refused(void **state) {
    (void)state;
    struct properties p;
    struct bytes whole = ALL_PROPERTIES;
    for (size_t len = 0; len < whole.len; len++)
        assert_false(properties_scan((struct bytes){whole.data, len}, &p));
    assert_false(properties_scan(BYTES("\0\0\0"), &p));
    assert_false(properties_scan(BYTES("\0\1"), &p));
}

static void a_rewrite_changes_only_what_it_names(void **state) {
    (void)state;
    struct message message = {.properties = BYTES("\x21\x80"
                                                  "\0\0\0\x17"
                                                  "\1aL\0\0\0\0\0\0\0\1"
                                                  "\3BCCA\0\0\0\0"
                                                  "\1cV"
                                                  "\0015"
                                                  "\1m")};
    struct properties p;
    struct error err;
    struct buffer out = {0};
    assert_true(properties_admit(message.properties, &p, &err));
    assert_true(message_admit(&message, &p, BYTES("r"), &out, &err));
    assert_true(bytes_equal(message.properties, BYTES("\x23\x80"
                                                      "\0\0\0\x0e"
                                                      "\1aL\0\0\0\0\0\0\0\1"
                                                      "\1cV"
                                                      "\1r"
                                                      "\0015"
                                                      "\1m")));
    buffer_free(&out);
}

static bool admit_expiration(const char *text, uint64_t *ttl_ms) {
    struct message message = {0};
    struct error err;
    struct properties p = {.present = PROPERTY_EXPIRATION, .expiration = bytes_of(text)};
    bool ok = message_admit(&message, &p, (struct bytes){0}, &(struct buffer){0}, &err);
    *ttl_ms = message.ttl_ms;
    return ok;
}

static void an_expiration_is_a_whole_number_of_up_to_ten_years(void **state) {
    (void)state;
    uint64_t ttl_ms;
    assert_true(admit_expiration("0", &ttl_ms) && ttl_ms == 0);
    assert_true(admit_expiration("+5", &ttl_ms) && ttl_ms == 5);
    assert_true(admit_expiration("315360000000", &ttl_ms) && ttl_ms == 315360000000);
    const char *refused[] = {"", "-", "-1", "1.5", " 1", "315360000001", "18446744073709551617"};
    for (size_t i = 0; i < ARRAY_LEN(refused); i++)
        assert_false(admit_expiration(refused[i], &ttl_ms));
}

static void bcc_routes_but_leaves_the_headers(void **state) {
    (void)state;
    struct message message = {.properties = BYTES("\x20\0"
                                                  "\0\0\0\x12"
                                                  "\3BCCA\0\0\0\6S\0\0\0\1k"
                                                  "\1aV")};
    struct properties p;
    struct error err;
    struct buffer scratch = {0};
    assert_true(properties_admit(message.properties, &p, &err));
    assert_true(message_admit(&message, &p, (struct bytes){0}, &scratch, &err));
    assert_true(bytes_is(message.headers, "\1aV"));
    assert_true(bytes_equal(message.hidden_keys, BYTES("S\0\0\0\1k")));
    buffer_free(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_property_is_read_and_written_back_unchanged),
        cmocka_unit_test(too_few_or_too_many_bytes_are_refused),
        cmocka_unit_test(a_rewrite_changes_only_what_it_names),
        cmocka_unit_test(an_expiration_is_a_whole_number_of_up_to_ten_years),
        cmocka_unit_test(bcc_routes_but_leaves_the_headers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
