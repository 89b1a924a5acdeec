/* Any bytes as an AMQP 1.0 message, a performative and a filter. A message that is admitted must
 * convert to the other formats and back, and reach a receiver with its bare message unchanged. */
#include "codec/amqp10/fields.h"
#include "message/admission.h"
#include "message/amqp10.h"
#include "message/selector.h"

#include <assert.h>

static void check_deliverable(struct message m, struct bytes bare) {
    struct conversion conversion = {0};
    struct buffer whole = {0};
    amqp10_deliverable(&m, (struct amqp10_delivery){true, 3}, &conversion);
    write_bytes(&whole, m.properties);
    write_bytes(&whole, m.body);
    struct amqp10_sections sections;
    struct bytes head, body;
    /* Encoded bodies and tables keep their depth, and take no more elements than they had. */
    assert(amqp10_split(buffer_bytes(&whole), &head, &body, &sections) == NULL);
    assert(bare.data == NULL || bytes_equal(sections.bare, bare));
    buffer_free(&whole);
    conversion_free(&conversion);
}

static void check_filter(const char *name, enum field_type type, struct bytes value,
                         const struct message *m) {
    struct buffer arguments = {0};
    struct error err;
    table_put(&arguments, name, (struct field_value){type, value});
    struct selector *selector = selector_new(buffer_bytes(&arguments));
    assert((selector != NULL) == selector_check(buffer_bytes(&arguments), &err));
    if (selector != NULL)
        selector_matches(selector, m, 1);
    selector_free(&selector);
    buffer_free(&arguments);
}

static void check_message(struct message m, const struct amqp10_sections *sections) {
    check_deliverable(m, sections->bare);
    for (size_t tag = 0; tag < message_formats.count; tag++) {
        struct conversion conversion = {0};
        struct message converted = m;
        struct error err;
        message_convert(&converted, &message_formats, (uint8_t)tag, &conversion);
        assert(tag != FORMAT_AMQP091 ||
               properties_admit(converted.properties, &(struct properties){0}, &err));
        check_deliverable(converted, (struct bytes){0});
        conversion_free(&conversion);
    }
}

static void check_composite(struct bytes input) {
    struct amqp10_composite first, second;
    if (amqp10_decode_composite(input, &first) != NULL || first.kind == AMQP10_NO_KIND)
        return;
    struct buffer once = {0}, twice = {0};
    amqp10_put_composite(&once, &first);
    assert(amqp10_decode_composite(buffer_bytes(&once), &second) == NULL);
    amqp10_put_composite(&twice, &second);
    assert(bytes_equal(buffer_bytes(&once), buffer_bytes(&twice)));
    buffer_free(&once);
    buffer_free(&twice);
}

/* The input is a filter as a short string, and then a message. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor in = cursor_over((struct bytes){data, size});
    struct bytes filter = read_short_string(&in);
    struct message m = {.routing_key = BYTES("key")};
    struct amqp10_sections sections;
    struct error err;
    check_composite(in.rest);
    if (!amqp10_admit(in.rest, &m, &sections, &err))
        return 0;
    check_message(m, &sections);
    check_filter(SELECTOR_SQL, FIELD_STRING, filter, &m);
    check_filter(SELECTOR_PROPERTIES, FIELD_BINARY, filter, &m);
    check_filter(SELECTOR_APPLICATION_PROPERTIES, FIELD_BINARY, filter, &m);
    return 0;
}
