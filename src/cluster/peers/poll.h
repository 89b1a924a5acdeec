/* poll.h: one call to a service on every other node that is up. */
#pragma once

#include "cluster/peers/peers.h"

struct peer_poll;

/* NULL, and `done` is not called, if no other node is up. Otherwise `done` is called once all have
 * answered, gone down or run out of time. `is_unopposed` is false if a reply was not empty. */
struct peer_poll *peers_poll(struct peers *peers, enum peer_service service, struct bytes request,
                             uint64_t timeout_ms, void (*done)(void *ctx, bool is_unopposed),
                             void *ctx);
void peers_cancel_poll(struct peer_poll **poll); /* only before `done`; harmless if NULL */
