#include "codec/amqp10/address.h"

#include "base/percent.h"

bool amqp10_unescape(struct bytes part, bool is_query, struct amqp10_name *out) {
    for (out->len = 0; part.len > 0; out->len++) {
        int byte = percent_take(&part, is_query);
        if (byte < 0 || out->len == sizeof out->text)
            return false;
        out->text[out->len] = (uint8_t)byte;
    }
    return true;
}

static bool has_slash(struct bytes text) {
    return text.len > 0 && memchr(text.data, '/', text.len) != NULL;
}

bool amqp10_parse_address(struct bytes text, struct amqp10_address *out) {
    out->is_queue = bytes_starts_with(text, BYTES(AMQP10_QUEUES));
    if (!out->is_queue && !bytes_starts_with(text, BYTES(AMQP10_EXCHANGES)))
        return false;
    struct bytes name = bytes_skip(text, strlen(out->is_queue ? AMQP10_QUEUES : AMQP10_EXCHANGES));
    struct bytes key = {0};
    const uint8_t *slash = memchr(name.data, '/', name.len);
    if (slash != NULL) {
        key = bytes_skip(name, (size_t)(slash - name.data) + 1);
        name.len -= key.len + 1;
    }
    return name.len > 0 && !(out->is_queue && slash != NULL) && !has_slash(key) &&
           amqp10_unescape(name, false, &out->name) && amqp10_unescape(key, false, &out->key);
}
