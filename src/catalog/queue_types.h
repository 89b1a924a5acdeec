/* queue_types.h: all that differs between the types of queue, apart from their state machines and
 * the arguments that they take (queue/settings/argument_table.c). Code asks what a queue can do,
 * not which type it is. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The numbers are written to disk. */
enum queue_type { QUEUE_CLASSIC, QUEUE_QUORUM, QUEUE_STREAM, QUEUE_DELAY, QUEUE_KV };

struct queue_traits {
    const char *name;
    bool is_replicated; /* its log is a Raft group, and every message in it is durable */
    bool hands_out;     /* each message goes to one consumer or get, and it can be purged */
    bool is_log;        /* reading takes nothing away, and any replica serves readers */
    bool is_hidden;     /* no client sees it: a key-value log, or a delayed exchange's queue */
    bool is_everywhere; /* every node has a replica */
    bool may_skip_sync; /* with one replica, storage.sync = false applies to it */

    /* Where RabbitMQ's types differ. */
    bool shares_prefetch;       /* a global prefetch works */
    bool deletes_conditionally; /* if-empty and if-unused work */
    bool dead_letters_refused;  /* reject-publish-dlx works */
    bool locks_gets_out;        /* with a single active consumer, it refuses basic.get */
    bool times_consumers_out;   /* even if no timeout is configured */
    uint8_t default_priority, default_max_priority;
    uint8_t default_delivery_limit; /* 0 for none */
};

extern const struct queue_traits queue_type_traits[QUEUE_KV + 1];
