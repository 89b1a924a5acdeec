/* consumer.h: a connection that consumes, checks each message and, if asked to, acks it. */
#pragma once

#include "cmd/bench/load.h"

struct consumer {
    struct peer peer;
    struct load *load;
    uint64_t number;
    struct trail *trails; /* one for each of its subscriptions */
    size_t trail_count;
    struct payload_reader body;
    uint64_t stragglers; /* that it has left unacknowledged */
    uint64_t quota;      /* deliveries to all consumers, after which this one takes no more */
};

bool consumer_open(struct consumer *consumer, struct load *load, uint64_t number);
bool consumer_subscribe(struct consumer *consumer);
void consumer_stop(struct consumer *consumer);  /* what still arrives is left unacknowledged */
void consumer_close(struct consumer *consumer); /* harmless on a zeroed one */
