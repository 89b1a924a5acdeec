/* chunk_conversion.c: the entries of a chunk are AMQP 1.0 messages by convention, and nothing
 * checks that when they are published. */
#include "message/chunk.h"

#include "codec/stream/entry.h"
#include "message/amqp10.h"

static void take_route(struct bytes *field, const struct amqp10_value *annotations,
                       struct bytes name) {
    struct amqp10_value value = amqp10_find(annotations, name);
    if (amqp10_is_text(value.type) && value.data.len <= UINT8_MAX)
        *field = value.data;
}

static void write_record(struct buffer *out, struct bytes encoded, struct bytes stream) {
    struct message m = {0};
    struct amqp10_sections sections;
    struct error ignored;
    if (amqp10_admit(encoded, &m, &sections, &ignored)) {
        struct amqp10_value annotations = amqp10_decode(sections.annotations);
        m.routing_key = stream;
        take_route(&m.exchange, &annotations, BYTES("x-exchange"));
        take_route(&m.routing_key, &annotations, BYTES("x-routing-key"));
    } else {
        m = (struct message){.properties = BYTES("\0\0"), .body = encoded, .routing_key = stream};
    }
    m.persistent = true;
    write_message(out, &m);
}

/* A record has the stream's name, so tiny messages grow many times over. */
static bool is_enough(const struct buffer *records, const struct stream_entry *entry) {
    return records->len >= CHUNK_BYTES + (size_t)entry->unpacked_bytes;
}

/* Adds the entry's messages after the first `skipped`. False if it does not unpack. */
static bool add_entry(struct unpacked *result, struct buffer *records,
                      const struct stream_entry *entry, uint32_t skipped, struct bytes stream) {
    if (!entry->is_sub_entry) {
        write_record(records, entry->content, stream);
        result->count++;
        return true;
    }
    struct buffer room = {0};
    struct bytes messages;
    bool is_whole = sub_entry_unpack(entry, &room, &messages);
    result->cost_bytes += entry->unpacked_bytes;
    struct cursor in = cursor_over(messages);
    for (uint32_t i = 0; is_whole && i < entry->messages && !is_enough(records, entry); i++) {
        struct bytes message = read_long_string(&in);
        if (i >= skipped) {
            write_record(records, message, stream);
            result->count++;
        }
    }
    buffer_free(&room);
    return is_whole;
}

struct unpacked chunk_unpack(const struct chunk *chunk, uint32_t position, struct bytes stream) {
    struct unpacked result = {0};
    struct buffer records = {0};
    struct cursor in = cursor_over(chunk->entries);
    struct stream_entry entry;
    for (uint32_t i = 0;
         i < chunk->entry_count && records.len < CHUNK_BYTES && read_stream_entry(&in, &entry);
         i++) {
        if (position >= entry.messages) {
            position -= entry.messages;
            result.cost_bytes += sizeof(uint32_t);
            continue;
        }
        if (result.count > 0 && result.filter_hash != chunk_filter_hash(chunk, i))
            break;
        result.filter_hash = chunk_filter_hash(chunk, i);
        if (!add_entry(&result, &records, &entry, position, stream)) {
            result.lost = result.count == 0 ? entry.messages - position : 0;
            break;
        }
        position = 0;
    }
    if (result.count == 0 && result.lost == 0) /* its head claims more than its entries hold */
        result.lost = 1;
    result.cost_bytes += records.len;
    result.records = buffer_take(&records);
    return result;
}

void records_to_entries(struct bytes records, struct buffer *out) {
    struct conversion conversion = {0};
    struct message m = {0};
    for (struct cursor in = cursor_over(records); cursor_has_more(&in) && read_message(&in, &m);) {
        amqp10_deliverable(&m, (struct amqp10_delivery){.redelivered = true}, &conversion);
        write_u32(out, (uint32_t)(m.properties.len + m.body.len));
        write_bytes(out, m.properties);
        write_bytes(out, m.body);
    }
    conversion_free(&conversion);
}
