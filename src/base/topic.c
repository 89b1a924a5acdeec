#include "base/topic.h"

#include <ctype.h>

#define SPARKPLUG_DOT "___"

bool topic_is_valid(struct bytes topic) {
    size_t slashes = 0, wildcards = 0;
    for (size_t i = 0; i < topic.len; i++) {
        slashes += topic.data[i] == '/';
        wildcards += topic.data[i] == '+' || topic.data[i] == '#';
    }
    return topic.len > 0 && wildcards == 0 && slashes < TOPIC_MAX_LEVELS;
}

bool topic_filter_is_valid(struct bytes filter) {
    size_t count = 0;
    struct bytes level;
    for (struct topic_levels levels = topic_levels_of(filter); topic_levels_next(&levels, &level);
         count++) {
        bool is_wildcard =
            topic_level_is(level, '+') || (topic_level_is(level, '#') && !levels.more);
        if (!is_wildcard && level.len > 0 && !topic_is_valid(level))
            return false;
    }
    return filter.len > 0 && count <= TOPIC_MAX_LEVELS;
}

bool topic_matches(struct bytes filter, struct bytes topic) {
    if (topic_is_reserved(topic) && !topic_is_reserved(filter))
        return false;
    struct topic_levels wanted = topic_levels_of(filter), given = topic_levels_of(topic);
    for (struct bytes pattern, level; topic_levels_next(&wanted, &pattern);) {
        if (topic_level_is(pattern, '#'))
            return true;
        if (!topic_levels_next(&given, &level) ||
            !(topic_level_is(pattern, '+') || bytes_equal(pattern, level)))
            return false;
    }
    return !given.more;
}

struct bytes topic_filter_prefix(struct bytes filter) {
    size_t len = 0;
    while (len < filter.len && filter.data[len] != '+' && filter.data[len] != '#')
        len++;
    bool matches_parent = len > 0 && len < filter.len && filter.data[len] == '#';
    return (struct bytes){filter.data, len - matches_parent};
}

static size_t digits_at(struct bytes text, size_t from) {
    size_t end = from;
    while (end < text.len && isdigit(text.data[end]))
        end++;
    return end - from;
}

/* Where `dot` is in a first level such as "spBv1.0", which `separator` ends; or 0. */
static size_t sparkplug_dot_at(struct bytes text, struct bytes dot, char separator) {
    if (!bytes_starts_with(text, BYTES("spAv")) && !bytes_starts_with(text, BYTES("spBv")))
        return 0;
    size_t at = 4 + digits_at(text, 4);
    if (at == 4 || !bytes_starts_with(bytes_skip(text, at), dot))
        return 0;
    size_t end = at + dot.len + digits_at(text, at + dot.len);
    return end > at + dot.len && end < text.len && text.data[end] == (uint8_t)separator ? at : 0;
}

static uint8_t dotted(uint8_t letter) {
    return letter == '/' ? '.' : letter == '+' ? '*' : letter;
}

void topic_put_key(struct buffer *out, struct bytes topic, bool sparkplug) {
    size_t dot = sparkplug ? sparkplug_dot_at(topic, BYTES("."), '/') : 0;
    if (dot > 0) {
        write_bytes(out, (struct bytes){topic.data, dot});
        write_bytes(out, BYTES(SPARKPLUG_DOT));
        topic = bytes_skip(topic, dot + 1);
    }
    uint8_t *key = buffer_extend(out, topic.len);
    for (size_t i = 0; i < topic.len; i++)
        key[i] = dotted(topic.data[i]);
}

struct bytes topic_key_cut(struct bytes key) {
    if (key.len > TOPIC_KEY_MAX_BYTES)
        key.len = bytes_utf8_prefix((struct bytes){key.data, TOPIC_KEY_MAX_BYTES});
    return key;
}

bool topic_has_key(struct bytes topic, struct bytes key) {
    size_t same = 0;
    while (same < topic.len && same < key.len && dotted(topic.data[same]) == key.data[same])
        same++;
    if (same == topic.len)
        return same == key.len;
    struct buffer whole = {0};
    topic_put_key(&whole, topic, same < key.len);
    bool is_its_key = bytes_equal(topic_key_cut(buffer_bytes(&whole)), key);
    buffer_free(&whole);
    return is_its_key;
}

/* Returns where the part with slashes begins in `out`. */
static size_t put_with_slashes(struct buffer *out, struct bytes key) {
    size_t dot = sparkplug_dot_at(key, BYTES(SPARKPLUG_DOT), '.');
    if (dot > 0) {
        write_bytes(out, (struct bytes){key.data, dot});
        write_u8(out, '.');
        key = bytes_skip(key, dot + strlen(SPARKPLUG_DOT));
    }
    uint8_t *topic = buffer_extend(out, key.len);
    for (size_t i = 0; i < key.len; i++)
        topic[i] = key.data[i] == '.' ? '/' : key.data[i];
    return out->len - key.len;
}

void topic_put_from_key(struct buffer *out, struct bytes key) {
    size_t start = put_with_slashes(out, key.len > 0 ? key : BYTES("_"));
    for (size_t i = start; i < out->len; i++)
        if (out->data[i] == '+' || out->data[i] == '#' || out->data[i] == '\0')
            out->data[i] = '_';
    while ((start += bytes_utf8_prefix(bytes_skip(buffer_bytes(out), start))) < out->len)
        out->data[start] = '_';
}

void topic_put_filter_from_key(struct buffer *out, struct bytes key) {
    for (size_t i = put_with_slashes(out, key); i < out->len; i++)
        if (out->data[i] == '*')
            out->data[i] = '+';
}
