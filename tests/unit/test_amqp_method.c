#include "codec/amqp091/method.h"

#include "codec/amqp091/frame.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct bytes only_payload(const struct buffer *out) {
    struct bytes input = buffer_bytes(out);
    struct frame frame;
    assert_int_equal(frame_next(&input, SIZE_MAX, &frame), FRAME_COMPLETE);
    assert_int_equal(input.len, 0);
    return frame.payload;
}

static void bits_share_an_octet_lowest_first(void **state) {
    (void)state;
    struct buffer out = {0};
    method_put(
        &out, 3,
        &(struct method){
            .id = METHOD_QUEUE_DECLARE, .queue = BYTES("q"), .durable = true, .no_wait = true});
    assert_true(bytes_equal(buffer_bytes(&out), BYTES("\1\0\3\0\0\0\x0d"
                                                      "\0\x32\0\x0a\0\0\1q\x12\0\0\0\0\xce")));
    struct method method;
    struct error err;
    assert_true(method_decode(only_payload(&out), &method, &err));
    assert_true(method.durable && method.no_wait && !method.passive && !method.exclusive);
    buffer_free(&out);
}

static void every_method_decodes_whole_and_no_part_of_it_does(void **state) {
    (void)state;
    size_t known = 0;
    for (uint32_t class_id = 0; class_id <= 100; class_id++) {
        for (uint32_t id = class_id << 16; id <= (class_id << 16 | 130); id++) {
            if (strcmp(method_name(id), "unknown") == 0)
                continue;
            known++;
            struct buffer out = {0};
            method_put(&out, 1,
                       &(struct method){.id = id, .queue = BYTES("q"), .arguments = BYTES("\1aV")});
            struct bytes payload = only_payload(&out);
            struct method method;
            struct error err;
            assert_true(method_decode(payload, &method, &err) && method.id == id);
            for (size_t len = 0; len <= payload.len + 1; len++)
                assert_int_equal(method_decode((struct bytes){payload.data, len}, &method, &err),
                                 len == payload.len);
            buffer_free(&out);
        }
    }
    assert_int_equal(known, 66); /* a row out of order would be missed by the search */
}

static void the_shortcuts_agree_with_the_table(void **state) {
    (void)state;
    struct method method = {.id = METHOD_BASIC_PUBLISH,
                            .exchange = BYTES("x"),
                            .routing_key = BYTES("k"),
                            .consumer_tag = BYTES("c"),
                            .delivery_tag = 7,
                            .immediate = true,
                            .redelivered = true};
    struct buffer out = {0};
    struct basic_publish publish;
    struct basic_deliver deliver;
    struct basic_ack ack;

    method_put(&out, 1, &method);
    assert_true(method_decode_publish(only_payload(&out), &publish));
    assert_true(bytes_is(publish.exchange, "x") && bytes_is(publish.routing_key, "k") &&
                publish.immediate && !publish.mandatory);
    assert_false(method_decode_deliver(only_payload(&out), &deliver));

    out.len = 0;
    method.id = METHOD_BASIC_DELIVER;
    method_put(&out, 1, &method);
    assert_true(method_decode_deliver(only_payload(&out), &deliver));
    assert_true(bytes_is(deliver.consumer_tag, "c") && bytes_is(deliver.routing_key, "k") &&
                deliver.delivery_tag == 7 && deliver.redelivered);

    out.len = 0;
    struct error err;
    method_put_ack(&out, 1, (struct basic_ack){9, true});
    assert_true(method_decode_ack(only_payload(&out), &ack) && ack.delivery_tag == 9 &&
                ack.multiple);
    assert_true(method_decode(only_payload(&out), &method, &err) && method.delivery_tag == 9 &&
                method.multiple);
    buffer_free(&out);
}

static void a_body_is_cut_to_frame_max(void **state) {
    (void)state;
    struct buffer out = {0};
    content_put(&out, 1, FRAME_OVERHEAD + 2, BYTES("\0\0"), BYTES("abcde"));
    struct bytes input = buffer_bytes(&out);
    struct frame frame;
    struct content_header header = {0};
    assert_int_equal(frame_next(&input, SIZE_MAX, &frame), FRAME_COMPLETE);
    assert_true(content_header_decode(frame.payload, &header) && header.body_size == 5);
    const char *parts[] = {"ab", "cd", "e"};
    for (size_t i = 0; i < 3; i++)
        assert_true(frame_next(&input, 2, &frame) == FRAME_COMPLETE &&
                    bytes_is(frame.payload, parts[i]));
    assert_int_equal(input.len, 0);
    buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_share_an_octet_lowest_first),
        cmocka_unit_test(every_method_decodes_whole_and_no_part_of_it_does),
        cmocka_unit_test(the_shortcuts_agree_with_the_table),
        cmocka_unit_test(a_body_is_cut_to_frame_max),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
