/* The seam between the core and the formats, with a second format that exists only here. */
#include "message/format.h"

#include "base/memory.h"
#include "codec/amqp091/table.h"
#include "message/annotations.h"
#include "message/deaths.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* The second format's properties are lines of "name=value", and its body has brackets around it.
 * A name that the view does not know is a header. It holds nothing but texts. */
enum { FORMAT_LINES = FORMAT_AMQP091 + 1 };

static struct bytes take_until(struct bytes *rest, char end) {
    const uint8_t *at = memchr(rest->data, end, rest->len);
    struct bytes taken = {rest->data, (size_t)(at - rest->data)};
    *rest = bytes_skip(*rest, taken.len + 1);
    return taken;
}

static void lines_read(const struct message *m, enum view_extent extent,
                       struct message_view *view) {
    (void)extent;
    for (struct bytes rest = m->properties; rest.len > 0;) {
        struct bytes name = take_until(&rest, '=');
        struct bytes value = take_until(&rest, '\n');
        enum view_field field = view_field_named(name);
        if (view_field_is_text(field)) {
            view_set_bytes(view, field, value);
        } else {
            table_put_name(&view->decoded, name);
            table_put_string(&view->decoded, NULL, value);
            view_set_bytes(view, VIEW_HEADERS, buffer_bytes(&view->decoded));
        }
    }
    view->body = (struct bytes){m->body.data + 1, m->body.len - 2};
}

static void put_lines(struct buffer *out, struct bytes table) {
    for (struct field field; table_next(&table, &field);)
        if (field.value.type == FIELD_STRING)
            buffer_printf(out, "%.*s=%.*s\n", BYTES_ARG(field.name), BYTES_ARG(field.value.data));
}

static void lines_write(const struct message_view *view, struct buffer *out, struct message *m) {
    for (enum view_field field = 0; view_field_is_text(field); field++)
        if (view_has(view, field))
            buffer_printf(out, "%s=%.*s\n", view_field_name(field),
                          BYTES_ARG(view_bytes(view, field)));
    put_lines(out, view_bytes(view, VIEW_HEADERS));
    size_t properties_len = out->len;
    buffer_printf(out, "[%.*s]", BYTES_ARG(view->body));
    m->properties = (struct bytes){out->data, properties_len};
    m->body = bytes_skip(buffer_bytes(out), properties_len);
}

static void lines_annotate(const struct message *m, struct buffer *scratch, struct buffer *out) {
    (void)scratch;
    write_bytes(out, m->properties);
    put_lines(out, m->annotations);
}

static const struct format lines_format = {lines_read, lines_write, lines_annotate};
static const struct format *const both[] = {&amqp091_format, &lines_format};
static const struct formats two_formats = {both, ARRAY_LEN(both)};

#define LINES BYTES("colour=red\ntype=order\nexpiration=50\n")
/* The same in AMQP 0-9-1. */
#define FRAMED                                                                                     \
    BYTES("\x21\x20"                                                                               \
          "\0\0\0\x0f\6colourS\0\0\0\3red"                                                         \
          "\00250"                                                                                 \
          "\5order")

struct fixture {
    struct buffer record, annotations[2];
    struct message_view view;
    struct conversion conversion;
};

static int set_up(void **state) {
    *state = memory_zalloc(sizeof(struct fixture));
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    buffer_free(&f->record);
    buffer_free(&f->annotations[0]);
    buffer_free(&f->annotations[1]);
    view_free(&f->view);
    conversion_free(&f->conversion);
    free(f);
    return 0;
}

/* The message as it is read back from its record. */
static struct message stored(struct fixture *f, struct message message) {
    struct buffer record = {0};
    write_message(&record, &message);
    buffer_free(&f->record);
    f->record = record;
    struct message read = {0};
    struct cursor in = cursor_over(buffer_bytes(&record));
    assert_true(read_message(&in, &read) && cursor_is_done(&in));
    return read;
}

static struct message in_lines(struct fixture *f, struct bytes properties) {
    return stored(f, (struct message){.format = FORMAT_LINES,
                                      .routing_key = BYTES("key"),
                                      .properties = properties,
                                      .body = BYTES("[hi]")});
}

static struct message died(struct fixture *f, struct message message, struct death death) {
    view_read(&f->view, &two_formats, &message);
    f->annotations[0].len = 0;
    death_record(&message, &f->view, &death, &f->annotations[0]);
    return stored(f, message);
}

static struct message delivered(struct fixture *f, struct message message, uint8_t format) {
    message_convert(&message, &two_formats, format, &f->conversion);
    assert_false(message_needs_conversion(&message, format));
    return message;
}

/* Leaves the view showing what a consumer of AMQP 0-9-1 gets. */
static void assert_headers_named(struct fixture *f, struct message message, const char *expected) {
    message = delivered(f, message, FORMAT_AMQP091);
    view_read(&f->view, &message_formats, &message);
    struct buffer names = {0};
    buffer_printf(&names, "%s", "");
    struct bytes rest = view_bytes(&f->view, VIEW_HEADERS);
    for (struct field field; table_next(&rest, &field);)
        buffer_printf(&names, "%.*s ", BYTES_ARG(field.name));
    assert_string_equal((const char *)names.data, expected);
    buffer_free(&names);
}

static struct bytes latest_death(const struct fixture *f) {
    struct bytes history = table_find(view_bytes(&f->view, VIEW_HEADERS), "x-death").data;
    struct field_value latest;
    assert_true(array_next(&history, &latest));
    return latest.data;
}

#define FIRST "x-first-death-reason x-first-death-queue x-first-death-exchange "
#define LAST "x-last-death-reason x-last-death-queue x-last-death-exchange "

static void a_consumer_of_the_same_format_gets_the_stored_bytes(void **state) {
    struct message message = in_lines(*state, LINES);
    assert_false(message_needs_conversion(&message, FORMAT_LINES));
    struct message got = delivered(*state, message, FORMAT_LINES);
    assert_ptr_equal(got.properties.data, message.properties.data);
    assert_true(bytes_equal(got.properties, LINES) && bytes_is(got.body, "[hi]"));
}

static void any_other_consumer_gets_a_conversion(void **state) {
    struct message got = delivered(*state, in_lines(*state, LINES), FORMAT_AMQP091);
    assert_true(bytes_equal(got.properties, FRAMED) && bytes_is(got.body, "hi"));

    got = delivered(*state, stored(*state, got), FORMAT_LINES);
    assert_true(bytes_is(got.properties, "expiration=50\ntype=order\ncolour=red\n"));
    assert_true(bytes_is(got.body, "[hi]"));
}

static void a_text_that_a_format_cannot_hold_is_left_out(void **state) {
    struct buffer lines = {0};
    buffer_printf(&lines, "type=%256s\napp_id=a\n", "");
    struct message got = delivered(*state, in_lines(*state, buffer_bytes(&lines)), FORMAT_AMQP091);
    assert_true(bytes_equal(got.properties, BYTES("\0\x08\1a")));
    buffer_free(&lines);
}

static void the_core_reads_headers_of_any_format(void **state) {
    struct fixture *f = *state;
    struct message message = in_lines(f, LINES);
    message_complete(&message, &two_formats, &f->view);
    assert_true(bytes_is(table_find(message.headers, "colour").data, "red"));

    message = in_lines(f, BYTES("type=bare\n"));
    assert_int_equal(view_read_headers(&f->view, &two_formats, &message).len, 0);
}

static void a_death_leaves_the_bytes_alone_and_shows_in_every_format(void **state) {
    struct fixture *f = *state;
    struct message letter =
        died(f, in_lines(f, LINES), (struct death){BYTES("q"), .reason = DEATH_EXPIRED});
    assert_true(bytes_equal(letter.properties, LINES));
    assert_true(death_is_cycle(&letter, BYTES("q")));
    struct message got = delivered(f, letter, FORMAT_LINES);
    assert_true(bytes_starts_with(got.properties, LINES));
    assert_true(bytes_starts_with(bytes_skip(got.properties, LINES.len),
                                  BYTES("x-first-death-reason=expired\n")));

    annotate_delivery(&letter, &(struct delivery_annotations){.delivery_count = 2},
                      &f->annotations[1]);
    assert_headers_named(f, letter, "colour x-death " FIRST LAST "x-delivery-count ");
    assert_false(view_has(&f->view, VIEW_EXPIRATION));
    assert_true(bytes_is(table_find(latest_death(f), "original-expiration").data, "50"));
}

static void annotations_replace_and_hide_the_headers_of_a_publisher(void **state) {
    struct fixture *f = *state;
    struct bytes sent = BYTES("\x20\0\0\0\0\x14\7x-deathV\2CCA\0\0\0\0\1aV");
    struct message letter = stored(f, (struct message){.properties = sent});
    letter = died(f, letter, (struct death){.queue = BYTES("q")});
    assert_headers_named(f, letter, "CC a x-death " FIRST LAST);
    letter = died(f, letter, (struct death){.queue = BYTES("r"), .replaces_keys = true});
    assert_headers_named(f, letter, "a " FIRST "x-death " LAST);
    death_clear_history(&letter);
    assert_headers_named(f, stored(f, letter), "a ");
}

static void a_dead_letter_with_its_history_in_its_properties_continues_it(void **state) {
    struct fixture *f = *state;
    const struct death death = {BYTES("q"), .reason = DEATH_MAXLEN};
    struct message letter = died(f, (struct message){.properties = FRAMED}, death);
    letter = stored(f, delivered(f, letter, FORMAT_AMQP091));
    assert_int_equal(f->record.data[RECORD_FLAGS_OFFSET], RECORD_HAS_DIED); /* as in format 1 */
    struct death_place last;
    assert_true(death_latest(&letter, &last) && bytes_is(last.queue, "q"));

    assert_headers_named(f, died(f, letter, death), "colour " FIRST "x-death " LAST);
    int64_t count;
    assert_true(field_get_int(table_find(latest_death(f), "count"), &count));
    assert_int_equal(count, 2);
}

static void a_plain_record_has_the_bytes_of_store_format_1(void **state) {
    struct fixture *f = *state;
    stored(f, (struct message){.exchange = BYTES("e"),
                               .routing_key = BYTES("k"),
                               .properties = BYTES("\x10\0\2"),
                               .persistent = true,
                               .body = BYTES("hi")});
    assert_true(bytes_equal(buffer_bytes(&f->record), BYTES("\0\0\0\2\0\0\0\3\1\1e\1k\x10\0\2hi")));
}

static void assert_newer(const struct formats *formats, struct bytes record, const char *name) {
    struct buffer batch = {0};
    struct error err;
    write_message(&batch, &(struct message){.properties = FRAMED});
    write_bytes(&batch, record);
    assert_false(records_are_known(formats, buffer_bytes(&batch), &err));
    assert_non_null(strstr(err.text, name));
    buffer_free(&batch);
}

static void newer_records_are_refused_by_name_and_short_ones_are_not(void **state) {
    struct fixture *f = *state;
    struct error err;
    in_lines(f, LINES);
    for (size_t len = 0; len <= f->record.len; len++)
        assert_true(records_are_known(&two_formats, (struct bytes){f->record.data, len}, &err));
    assert_newer(&(struct formats){both, 1}, buffer_bytes(&f->record), "format tag 1");

    f->record.data[RECORD_FLAGS_OFFSET] |= 128;
    assert_newer(&two_formats, buffer_bytes(&f->record), "record flag 128");
    assert_false(
        read_message(&(struct cursor){.rest = buffer_bytes(&f->record)}, &(struct message){0}));

    stored(f, (struct message){.properties = FRAMED, .hides = HIDES_CC | 8});
    assert_newer(&two_formats, buffer_bytes(&f->record), "annotation flag 8");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_consumer_of_the_same_format_gets_the_stored_bytes),
        TEST(any_other_consumer_gets_a_conversion),
        TEST(a_text_that_a_format_cannot_hold_is_left_out),
        TEST(the_core_reads_headers_of_any_format),
        TEST(a_death_leaves_the_bytes_alone_and_shows_in_every_format),
        TEST(annotations_replace_and_hide_the_headers_of_a_publisher),
        TEST(a_dead_letter_with_its_history_in_its_properties_continues_it),
        TEST(a_plain_record_has_the_bytes_of_store_format_1),
        TEST(newer_records_are_refused_by_name_and_short_ones_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
