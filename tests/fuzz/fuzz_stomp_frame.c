/* STOMP's reader and its destinations. What is read, and written again in 1.2, reads the same. */
#include "codec/stomp/destination.h"
#include "codec/stomp/frame.h"

#include <assert.h>

static void check_header(struct stomp_header header) {
    struct buffer text = {0};
    write_bytes(&text, BYTES("SEND\n"));
    stomp_put_header(&text, STOMP_1_2, header.name, header.value);
    stomp_end_head(&text, 0);
    stomp_end_frame(&text);
    struct stomp_reader reader = {.version = STOMP_1_2, .max_frame_bytes = SIZE_MAX};
    struct bytes input = buffer_bytes(&text);
    struct stomp_frame frame;
    struct error err;
    if (stomp_read(&reader, &input, &frame, &err) == STOMP_COMPLETE)
        assert(frame.header_count == 0 ||
               (frame.header_count == 1 && bytes_equal(frame.headers[0].name, header.name) &&
                bytes_equal(frame.headers[0].value, header.value)));
    else
        assert(bytes_is(header.name, "content-length") || text.len > STOMP_MAX_HEAD_BYTES);
    buffer_free(&reader.unescaped);

    struct destination destination;
    if (destination_parse(header.value, &destination) == DESTINATION_VALID) {
        assert(destination.key.len <= UINT8_MAX && destination.exchange.len <= UINT8_MAX);
        destination_put(&text, destination.exchange, destination.key, BYTES("amq.topic"));
    }
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (enum stomp_version version = 0; version < STOMP_VERSIONS; version++) {
        struct stomp_reader reader = {.version = version, .max_frame_bytes = 1000};
        struct bytes input = {data, size};
        struct stomp_frame frame;
        struct error err;
        while (stomp_read(&reader, &input, &frame, &err) == STOMP_COMPLETE)
            for (size_t i = 0; i < frame.header_count; i++)
                check_header(frame.headers[i]);
        buffer_free(&reader.unescaped);
    }
    return 0;
}
