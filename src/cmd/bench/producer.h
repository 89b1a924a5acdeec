/* producer.h: a connection that publishes frames encoded in advance, changing only the stamp. */
#pragma once

#include "cmd/bench/confirm_window.h"
#include "cmd/bench/load.h"

/* A publish on the wire is the head of its route, the stamp, and the tail that all routes share. */
struct encoding {
    struct buffer *heads;
    size_t route_count;
    struct slice tail;
    size_t longest;
};

void encoding_init(struct encoding *encoding, const struct load *load, uint32_t frame_max);
void encoding_free(struct encoding *encoding);

struct producer {
    struct peer peer;
    struct load *load;
    uint16_t number;
    size_t route;      /* of the next message */
    uint64_t sequence; /* the same */
    struct confirm_window window;
};

bool producer_open(struct producer *producer, struct load *load, uint16_t number);
void producer_close(struct producer *producer); /* harmless on a zeroed one */

/* Publishes as many of `wanted` as its confirms and its socket allow, and returns how many. The
 * load is advanced when there is room again. */
uint64_t producer_publish(struct producer *producer, const struct encoding *encoding,
                          uint64_t wanted, uint64_t sent_ns);
