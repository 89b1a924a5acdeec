/* Any bytes as a message's properties. Those that are let in keep their bytes, but for BCC. */
#include "codec/amqp091/table.h"
#include "message/admission.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct message message = {.properties = {data, size}};
    struct properties properties;
    struct error err;
    if (!properties_admit(message.properties, &properties, &err))
        return 0;
    assert(bytes_equal(properties.headers, properties_headers(message.properties)));

    struct buffer copy = {0};
    properties_put(&copy, &properties);
    assert(bytes_equal(buffer_bytes(&copy), message.properties));

    struct buffer scratch = {0};
    if (message_admit(&message, &properties, (struct bytes){0}, &scratch, &err)) {
        assert(properties_admit(message.properties, &properties, &err));
        assert(table_find(properties.headers, "BCC").type == FIELD_ABSENT);
    }
    buffer_free(&copy);
    buffer_free(&scratch);
    return 0;
}
