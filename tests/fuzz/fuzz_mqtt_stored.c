/* What MQTT stores or gets from other nodes: messages of its format, and the writes, queries and
 * pages of a key-value log. It also checks that a filter matches only topics with its prefix. */
#include "base/topic.h"
#include "message/format.h"
#include "message/mqtt.h"
#include "queue/kv/rows.h"

#include <assert.h>

static void convert(struct bytes input) {
    struct cursor in = cursor_over(input);
    struct message message = {.format = FORMAT_MQTT, .routing_key = read_short_string(&in)};
    message.properties = in.rest;
    struct buffer topic = {0};
    assert(message_topic(&message, &topic).len > 0);
    struct conversion there = {0}, back = {0};
    message_convert(&message, &message_formats, FORMAT_AMQP091, &there);
    message_convert(&message, &message_formats, FORMAT_MQTT, &back);
    assert(topic_is_valid(message_topic(&message, &topic)) && bytes_is_utf8(buffer_bytes(&topic)));
    conversion_free(&there);
    conversion_free(&back);
    buffer_free(&topic);
}

static void write_and_read(struct bytes input) {
    struct kv_rows rows = {.key = &(struct hash_key){1, 2}};
    struct cursor in = cursor_over(input);
    struct kv_query query;
    read_kv_query(&in, &query);
    for (struct kv_write write; read_kv_write(&in, &write);) {
        if (write.verb == KV_PUT)
            kv_rows_put(&rows, write.key, write.value, write.expires_ms);
        else
            kv_rows_delete(&rows, write.key, write.verb == KV_DELETE_PREFIX);
        assert((kv_rows_find(&rows, write.key) != NULL) == (write.verb == KV_PUT));
        if (topic_filter_is_valid(query.filter) && topic_matches(query.filter, write.key))
            assert(bytes_starts_with(write.key, topic_filter_prefix(query.filter)));
    }
    kv_rows_drop_expired(&rows, 64);
    struct buffer encoded = {0};
    kv_rows_put_page(&rows, &query, 3, 64, &encoded);
    struct kv_page page = kv_page_open(buffer_bytes(&encoded));
    for (struct bytes key, value; kv_page_next(&page, &key, &value);)
        assert(bytes_equal(kv_rows_find(&rows, key)->value, value));
    buffer_free(&encoded);
    kv_rows_delete(&rows, (struct bytes){0}, true);
    assert(rows.count == 0 && rows.bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    convert((struct bytes){data, size});
    write_and_read((struct bytes){data, size});
    return 0;
}
