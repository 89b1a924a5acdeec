/* confirm_window.h: which of a producer's publishes still wait for their confirms, which may come
 * singly, in ranges and in any order. */
#pragma once

#include "codec/amqp091/method.h"

struct confirm_window {
    uint64_t limit, waiting;
    uint64_t oldest, next; /* tags: all before `oldest` are confirmed */
    bool *early;           /* a ring: confirmed ahead of `oldest` */
    uint64_t mask;
};

void confirm_window_init(struct confirm_window *window, uint64_t limit);
void confirm_window_free(struct confirm_window *window);
uint64_t confirm_window_room(const struct confirm_window *window);
void confirm_window_sent(struct confirm_window *window, uint64_t count);

/* False if the ack names a publish that was never made, or singly one that is confirmed already. */
bool confirm_window_ack(struct confirm_window *window, struct basic_ack ack);
