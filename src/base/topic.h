/* topic.h: topics and topic filters, whose levels are separated by slashes, and the routing keys
 * that stand for them. In a filter "+" is one level, and a final "#" any number of them. */
#pragma once

#include "base/buffer.h"

enum { TOPIC_MAX_LEVELS = 256, TOPIC_KEY_MAX_BYTES = 255 };

/* Both expect UTF-8. They check the length, the wildcards and the number of levels. */
bool topic_is_valid(struct bytes topic);
bool topic_filter_is_valid(struct bytes filter);

/* A filter that starts with a wildcard matches no topic that starts with "$". */
bool topic_matches(struct bytes filter, struct bytes topic);
/* What every topic that the filter matches starts with. */
struct bytes topic_filter_prefix(struct bytes filter);

/* Appends the dotted form of a topic or a filter, however long. With `sparkplug`, the dot of a
 * leading "spBv1.0" becomes "___". */
void topic_put_key(struct buffer *out, struct bytes topic, bool sparkplug);
/* As much of that form as a routing key holds. */
struct bytes topic_key_cut(struct bytes key);
/* Whether `key` is the routing key of the topic or filter, with or without `sparkplug`. */
bool topic_has_key(struct bytes topic, struct bytes key);

/* Each appends what a routing key or a binding key stands for. The topic is always a valid one:
 * what it may not hold becomes "_". */
void topic_put_from_key(struct buffer *out, struct bytes key);
void topic_put_filter_from_key(struct buffer *out, struct bytes key);

/* The levels of a topic or a filter. "a/" has two. */
struct topic_levels {
    struct bytes rest;
    bool more;
};

static inline struct topic_levels topic_levels_of(struct bytes topic) {
    return (struct topic_levels){topic, true};
}

static inline bool topic_levels_next(struct topic_levels *levels, struct bytes *level) {
    if (!levels->more)
        return false;
    struct bytes rest = levels->rest;
    size_t len = 0;
    while (len < rest.len && rest.data[len] != '/')
        len++;
    *level = (struct bytes){rest.data, len};
    levels->more = len < rest.len;
    levels->rest = bytes_skip(rest, len + levels->more);
    return true;
}

static inline bool topic_level_is(struct bytes level, char wildcard) {
    return level.len == 1 && level.data[0] == (uint8_t)wildcard;
}

static inline bool topic_is_reserved(struct bytes topic) {
    return topic.len > 0 && topic.data[0] == '$';
}
