#include "cmd/bench/metadata.h"

#include "cmd/bench/payload.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"

#define BLANK_ID "00000000000000000000000000000000"

enum { STRAGGLER_DELAY_MS = 24 * 60 * 60 * 1000 };

/* Eight digits, all computed at once in the bytes of one word. */
static uint8_t *store_hex32(uint8_t *to, uint32_t value) {
    const uint64_t each = UINT64_C(0x0101010101010101);
    uint64_t digits = value;
    digits = (digits | digits << 16) & UINT64_C(0x0000ffff0000ffff);
    digits = (digits | digits << 8) & UINT64_C(0x00ff00ff00ff00ff);
    digits = (digits | digits << 4) & 0xf * each;
    uint64_t letters = (digits + 6 * each) >> 4 & each;
    return store_u64(to, digits + '0' * each + letters * ('a' - '0' - 10));
}

static uint8_t *store_hex64(uint8_t *to, uint64_t value) {
    return store_hex32(store_hex32(to, (uint32_t)(value >> 32)), (uint32_t)value);
}

/* stamp_digest is one-to-one, so different serials give different ids. */
static uint64_t scramble(const struct metadata *metadata, uint64_t serial) {
    return stamp_digest(stamp_digest(metadata->salt + serial));
}

static uint32_t below(uint64_t limit, uint64_t random) {
    return (uint32_t)((random >> 32) * limit >> 32);
}

/* Properties are encoded in the order of their flags, from the highest. */
static size_t property_offset(struct properties properties, enum property_flag flag) {
    if (!(properties.present & flag))
        return 0;
    struct buffer before = {0};
    properties.present &= (uint16_t) ~(2U * flag - 1);
    properties_put(&before, &properties);
    size_t offset = before.len;
    buffer_free(&before);
    return offset;
}

static size_t header_offset(struct bytes encoded, const char *name) {
    struct field_value value = table_find(properties_headers(encoded), name);
    return value.type == FIELD_ABSENT ? 0 : (size_t)(value.data.data - encoded.data);
}

static void put_headers(struct buffer *headers, const struct bench_options *options) {
    if (options->properties) {
        table_put_text(headers, "trace-id", BLANK_ID);
        table_put_text(headers, "source", "coney-bench");
        table_put_text(headers, "event", "order.paid");
        table_put_i32(headers, "schema-version", 3);
    }
    if (options->delay_ms > 0)
        table_put_i32(headers, "x-delay", 0);
    if (options->ordering_keys > 0)
        table_put_text(headers, ORDERING_HEADER, "00000000");
}

void metadata_init(struct metadata *metadata, const struct bench_options *options, uint64_t salt) {
    struct buffer headers = {0};
    put_headers(&headers, options);
    struct properties properties = {.content_type = BYTES("application/octet-stream"),
                                    .headers = buffer_bytes(&headers),
                                    .delivery_mode = DELIVERY_MODE_PERSISTENT,
                                    .message_id = BYTES(BLANK_ID)};
    if (options->properties)
        properties.present |= PROPERTY_CONTENT_TYPE | PROPERTY_MESSAGE_ID | PROPERTY_TIMESTAMP;
    if (options->deduplicate_ms > 0)
        properties.present |= PROPERTY_MESSAGE_ID;
    if (headers.len > 0)
        properties.present |= PROPERTY_HEADERS;
    if (options->persistent)
        properties.present |= PROPERTY_DELIVERY_MODE;
    if (options->priority > 0)
        properties.present |= PROPERTY_PRIORITY;
    *metadata = (struct metadata){.options = options, .salt = salt};
    properties_put(&metadata->encoded, &properties);
    metadata->message_id_at = property_offset(properties, PROPERTY_MESSAGE_ID);
    metadata->timestamp_at = property_offset(properties, PROPERTY_TIMESTAMP);
    metadata->priority_at = property_offset(properties, PROPERTY_PRIORITY);
    metadata->trace_id_at = header_offset(buffer_bytes(&metadata->encoded), "trace-id");
    metadata->delay_at = header_offset(buffer_bytes(&metadata->encoded), "x-delay");
    metadata->key_at = header_offset(buffer_bytes(&metadata->encoded), ORDERING_HEADER);
    buffer_free(&headers);
}

void metadata_free(struct metadata *metadata) {
    buffer_free(&metadata->encoded);
}

void metadata_vary(const struct metadata *metadata, uint8_t *copy, struct variation variation) {
    const struct bench_options *options = metadata->options;
    uint64_t first = scramble(metadata, variation.serial), second = stamp_digest(first);
    if (metadata->message_id_at != 0)
        store_hex64(store_hex64(copy + metadata->message_id_at + 1, first), second);
    if (options->ordering_keys > 0)
        store_hex32(copy + metadata->key_at, below(options->ordering_keys, first));
    if (options->properties) {
        store_hex64(store_hex64(copy + metadata->trace_id_at, ~second), ~first);
        store_u64(copy + metadata->timestamp_at, variation.unix_seconds);
    }
    if (options->priority > 0)
        copy[metadata->priority_at] = variation.straggles ? 0 : (uint8_t)options->priority;
    if (options->delay_ms > 0)
        store_u32(copy + metadata->delay_at,
                  variation.straggles ? STRAGGLER_DELAY_MS : 1 + below(options->delay_ms, second));
}

void metadata_vary_key(const struct metadata *metadata, uint8_t *word, uint64_t serial) {
    store_hex32(word, below(metadata->options->keys, scramble(metadata, serial)));
}
