/* stamps.h: what message_interceptors.incoming writes into each message that is published. */
#pragma once

#include "message/view.h"

enum stamp_mode { STAMP_NEVER, STAMP_IF_MISSING, STAMP_ALWAYS };

struct stamps {
    enum stamp_mode time;  /* the timestamp property, and the header timestamp_in_ms */
    enum stamp_mode route; /* the header x-routed-by */
    const char *node_name;
};

static inline bool stamps_are_on(const struct stamps *stamps) {
    return (stamps->time | stamps->route) != STAMP_NEVER;
}

/* Holds a stamped message. Starts as {0}. */
struct stamping {
    struct message message;
    struct message_view view;
    struct buffer headers, properties;
};

/* The result shares the original's body, and lasts until stamping_free. */
const struct message *message_stamp(const struct message *original, const struct stamps *stamps,
                                    uint64_t wall_ms, struct stamping *out);
void stamping_free(struct stamping *stamping);
