#include "cmd/bench/reply_queues.h"

#include "base/memory.h"

bool reply_queues_open(struct peer *peer, struct load *load) {
    static const struct peer_events events = {.expects_cancels = true};
    return peer_open(peer, &load->driver, &load->target, &events);
}

bool reply_queues_cycle(struct peer *peer, struct load *load) {
    struct name key = topology_reply_key(&load->topology, load->results.counts.reply_queues);
    /* The broker names the queue, and an empty name means the channel's last declared one. */
    const struct method steps[] = {
        {.id = METHOD_QUEUE_DECLARE, .exclusive = true},
        {.id = METHOD_QUEUE_BIND,
         .exchange = BYTES("amq.direct"),
         .routing_key = bytes_of(key.text)},
        {.id = METHOD_BASIC_CONSUME, .no_ack = true},
        {.id = METHOD_QUEUE_DELETE},
    };
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (!peer_call(peer, &steps[i]))
            return false;
    load->results.counts.reply_queues++;
    return true;
}
