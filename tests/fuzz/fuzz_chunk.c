/* Any bytes as a frame of the stream protocol, as a stored chunk, and as the entries of one. A
 * chunk unpacks to one valid record for each of its messages, but for those that it reports as
 * lost. */
#include "codec/stream/command.h"
#include "codec/stream/entry.h"
#include "message/chunk.h"
#include "message/format.h"

#include <assert.h>

enum { MOST_UNPACKED_BYTES = 64 * 1024, MOST_STEPS = 64 };

static void unpack_all(const struct chunk *chunk) {
    uint32_t position = 0;
    for (int step = 0; step < MOST_STEPS && position < chunk->message_count; step++) {
        struct unpacked unpacked = chunk_unpack(chunk, position, BYTES("stream"));
        assert((unpacked.count == 0) != (unpacked.lost == 0));
        position += unpacked.count + unpacked.lost;
        struct cursor records = cursor_over(unpacked.records.bytes);
        struct conversion conversion = {0};
        for (struct message m = {0}; cursor_has_more(&records); unpacked.count--) {
            bool is_whole = read_message(&records, &m);
            assert(is_whole);
            message_convert(&m, &message_formats, FORMAT_AMQP091, &conversion);
        }
        assert(unpacked.count == 0);
        struct buffer entries = {0};
        records_to_entries(unpacked.records.bytes, &entries);
        buffer_free(&entries);
        conversion_free(&conversion);
        slice_release(&unpacked.records);
    }
}

static void publish(struct bytes items, uint16_t version) {
    struct chunk_builder builder = {0};
    chunk_start(&builder, BYTES("name"), 0);
    struct published_entry item;
    for (struct cursor in = cursor_over(items); read_published(&in, version, &item);) {
        const struct stream_entry *entry = &item.entry;
        if ((!entry->is_sub_entry || sub_entry_fault(entry, MOST_UNPACKED_BYTES) == NULL) &&
            chunk_has_room(&builder, entry->encoded.len, entry->messages))
            chunk_add(&builder, entry->encoded, entry->messages, builder.entry_count + 1,
                      item.has_filter_value ? chunk_hash_filter_value(item.filter_value)
                                            : NO_FILTER_VALUE);
    }
    uint32_t count = builder.entry_count;
    struct slice whole = chunk_finish(&builder);
    struct cursor in = cursor_over(whole.bytes);
    struct chunk chunk;
    bool is_valid = read_chunk(&in, &chunk);
    assert(is_valid == (count > 0));
    if (is_valid) {
        unpack_all(&chunk);
        struct slice last = chunk_after_id(&chunk, count - 1);
        in = cursor_over(last.bytes);
        is_valid = read_chunk(&in, &chunk);
        assert(is_valid && chunk.entry_count == 1 && chunk.last_id == count);
        slice_release(&last);
    }
    slice_release(&whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct stream_command command;
    if (stream_command_decode((struct bytes){data, size}, &command))
        publish(command.published.items, command.version);
    struct cursor in = cursor_over((struct bytes){data, size});
    struct chunk chunk;
    if (read_chunk(&in, &chunk))
        unpack_all(&chunk);
    return 0;
}
