#include "codec/stream/command.h"

#include "base/numbers.h"

enum part {
    PART_END,
    CORRELATION,
    ID,
    CODE,
    CREDIT,
    TUNING,
    STREAM,
    TEXT,
    DATA,
    OFFSET,
    OFFSET_SPEC,
    OFFSET_SPEC_OR_NONE,
    PAIRS,
    PAIRS_OR_NONE,
    NAMES,
    KEYS,
    VERSIONS,
    PUBLISHED,
    NOTHING,
};

enum { MOST_PARTS = 6 };

static const uint8_t requests[KEY_END][MOST_PARTS + 1] = {
    [KEY_DECLARE_PUBLISHER] = {CORRELATION, ID, TEXT, STREAM},
    [KEY_PUBLISH] = {ID, PUBLISHED},
    [KEY_QUERY_SEQUENCE] = {CORRELATION, TEXT, STREAM},
    [KEY_DELETE_PUBLISHER] = {CORRELATION, ID},
    [KEY_SUBSCRIBE] = {CORRELATION, ID, STREAM, OFFSET_SPEC, CREDIT, PAIRS_OR_NONE},
    [KEY_CREDIT] = {ID, CREDIT},
    [KEY_STORE_OFFSET] = {TEXT, STREAM, OFFSET},
    [KEY_QUERY_OFFSET] = {CORRELATION, TEXT, STREAM},
    [KEY_UNSUBSCRIBE] = {CORRELATION, ID},
    [KEY_CREATE] = {CORRELATION, STREAM, PAIRS_OR_NONE},
    [KEY_DELETE] = {CORRELATION, STREAM},
    [KEY_METADATA] = {CORRELATION, NAMES},
    [KEY_PEER_PROPERTIES] = {CORRELATION, PAIRS},
    [KEY_SASL_HANDSHAKE] = {CORRELATION},
    [KEY_SASL_AUTHENTICATE] = {CORRELATION, TEXT, DATA},
    [KEY_TUNE] = {TUNING},
    [KEY_OPEN] = {CORRELATION, TEXT},
    [KEY_CLOSE] = {CORRELATION, CODE, TEXT},
    [KEY_HEARTBEAT] = {NOTHING},
    [KEY_ROUTE] = {CORRELATION, TEXT, STREAM},
    [KEY_PARTITIONS] = {CORRELATION, STREAM},
    [KEY_COMMAND_VERSIONS] = {CORRELATION, VERSIONS},
    [KEY_STATS] = {CORRELATION, STREAM},
    [KEY_CREATE_SUPER_STREAM] = {CORRELATION, STREAM, NAMES, KEYS, PAIRS_OR_NONE},
    [KEY_DELETE_SUPER_STREAM] = {CORRELATION, STREAM},
    [KEY_RESOLVE_OFFSET] = {CORRELATION, STREAM, OFFSET_SPEC, PAIRS_OR_NONE},
};

static const uint8_t responses[KEY_END][MOST_PARTS + 1] = {
    [KEY_TUNE] = {TUNING},
    [KEY_CLOSE] = {NOTHING},
    [KEY_CONSUMER_UPDATE] = {CORRELATION, CODE, OFFSET_SPEC_OR_NONE},
};

uint16_t stream_highest_version(enum stream_key key) {
    return key == KEY_PUBLISH || key == KEY_DELIVER ? 2 : 1;
}

static struct stream_array read_array(struct cursor *in, unsigned strings, size_t other_bytes) {
    struct stream_array array = {.count = read_u32(in)};
    in->failed |= array.count > STREAM_ARRAY_MAX;
    array.items = in->rest;
    for (uint32_t i = 0; i < array.count && !in->failed; i++) {
        for (unsigned left = strings; left > 0; left--)
            read_stream_string(in);
        read_bytes(in, other_bytes);
    }
    array.items.len -= in->rest.len;
    return array;
}

static struct offset_spec read_offset_spec(struct cursor *in, enum offset_type lowest) {
    struct offset_spec spec = {.type = read_u16(in)};
    in->failed |= spec.type < lowest || spec.type > OFFSET_TIME;
    if (spec.type >= OFFSET_AT)
        spec.value = read_u64(in);
    return spec;
}

static struct bytes read_data(struct cursor *in) { /* null reads as empty */
    uint32_t len = read_u32(in);
    return read_bytes(in, len == UINT32_MAX ? 0 : len);
}

static void read_part(struct cursor *in, enum part part, struct stream_command *out) {
    switch (part) {
    case CORRELATION:
        out->correlation = read_u32(in);
        break;
    case ID:
        out->id = read_u8(in);
        break;
    case CODE:
        out->code = read_u16(in);
        break;
    case CREDIT:
        out->credit = read_u16(in);
        break;
    case TUNING:
        out->frame_max = read_u32(in);
        out->heartbeat_s = read_u32(in);
        break;
    case STREAM:
        out->stream = read_stream_string(in);
        break;
    case TEXT:
        out->text = read_stream_string(in);
        break;
    case DATA:
        out->data = read_data(in);
        break;
    case OFFSET:
        out->offset = (struct offset_spec){OFFSET_AT, read_u64(in)};
        break;
    case OFFSET_SPEC:
        out->offset = read_offset_spec(in, OFFSET_FIRST);
        break;
    case OFFSET_SPEC_OR_NONE:
        if (cursor_has_more(in))
            out->offset = read_offset_spec(in, OFFSET_NONE);
        break;
    case PAIRS:
    case PAIRS_OR_NONE:
        if (part == PAIRS || cursor_has_more(in))
            out->pairs = read_array(in, 2, 0);
        break;
    case NAMES:
        out->names = read_array(in, 1, 0);
        break;
    case KEYS:
        out->keys = read_array(in, 1, 0);
        break;
    case VERSIONS:
        out->versions = read_array(in, 0, 3 * sizeof(uint16_t));
        break;
    case PUBLISHED:
        out->published.count = read_u32(in);
        out->published.items = read_bytes(in, in->rest.len);
        break;
    case NOTHING:
    case PART_END:
        break;
    }
}

/* Bytes after the last field are ignored: some clients pad their frames. */
bool stream_command_decode(struct bytes frame, struct stream_command *out) {
    struct cursor in = cursor_over(frame);
    unsigned key = read_u16(&in);
    *out = (struct stream_command){.key = key & ~(unsigned)KEY_RESPONSE,
                                   .is_response = key & KEY_RESPONSE,
                                   .version = read_u16(&in)};
    if (out->key >= KEY_END || out->version == 0 || out->version > stream_highest_version(out->key))
        return false;
    const uint8_t *part = (out->is_response ? responses : requests)[out->key];
    in.failed |= *part == PART_END;
    for (; *part != PART_END; part++)
        read_part(&in, *part, out);
    return !in.failed;
}

size_t stream_frame_open(struct buffer *out, unsigned key, uint16_t version) {
    size_t opened = out->len;
    store_u16(store_u16(store_u32(buffer_extend(out, 8), 0), (uint16_t)key), version);
    return opened;
}

void stream_frame_close(struct buffer *out, size_t opened) {
    store_u32(out->data + opened, (uint32_t)(out->len - opened - 4));
}

void write_stream_string(struct buffer *out, struct bytes text) {
    text.len = min_u64(text.len, INT16_MAX);
    write_u16(out, (uint16_t)text.len);
    write_bytes(out, text);
}

void write_stream_pair(struct buffer *out, struct bytes name, struct bytes value) {
    write_stream_string(out, name);
    write_stream_string(out, value);
}
