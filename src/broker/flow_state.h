/* flow_state.h: the counting side of flows.h, for the files of this folder. It works once for each
 * run of messages, not for each message. */
#pragma once

#include "base/id_map.h"
#include "base/list.h"
#include "broker/confirms.h"
#include "broker/flows.h"

struct proxy;

struct flows {
    struct id_map by_key;
    struct list all; /* the next candidate for replacement comes first */
    uint64_t turned_away;
};

/* It lasts while it is in the table or something points to it, and counts those references. */
struct flow {
    uint64_t key;
    uint64_t period_ends_ms; /* of the last addition */
    uint32_t references;
    uint8_t kind, first_counter, counter_count, exchange_len;
    struct session *session; /* these two are NULL once it has left the table */
    struct proxy *proxy;
    struct flow *total; /* the FLOW_EXCHANGE_QUEUE that includes it */
    struct list_node in_all, in_session, in_proxy;
    struct flow_count {
        uint64_t total;
        uint32_t in_period, in_former;
    } counts[]; /* the exchange's name follows */
};

/* A session's publishes through one exchange, until it uses another. */
struct publisher {
    uint64_t session;
    uint64_t number; /* differs from that of every other, so it alone tells runs apart */
    uint64_t exchange_id;
    struct flow *flow; /* a FLOW_CHANNEL_EXCHANGE, or NULL */
    uint64_t counted;  /* the session's COUNT_PUBLISH when `flow` last caught up with it */
    /* struct former_flow: those of earlier exchanges, while their publishes await confirms. */
    struct ring formers;
    uint64_t former_unanswered;
};

void flow_start_period(struct flow *flow, uint64_t now_ms);

static inline void flow_add(struct flow *flow, const struct loop *loop, enum counter counter,
                            uint32_t amount) {
    for (; flow != NULL; flow = flow->total) {
        if (loop->now_ms >= flow->period_ends_ms)
            flow_start_period(flow, loop->now_ms);
        struct flow_count *count = &flow->counts[counter - flow->first_counter];
        count->total += amount;
        count->in_period += amount;
    }
}

/* These two return a reference, or NULL if there is no room. */
struct flow *flow_of_publishes(const struct publisher *publisher, struct proxy *proxy);
struct flow *flow_of_deliveries(struct session *session, struct proxy *proxy);
void flow_release(struct flow **flow); /* harmless if NULL */

/* A dead letter, or a delayed message that is due, which no channel has published. */
void flows_note_forwarded(const struct exchange *exchange, struct proxy *proxy);
void flows_use_exchange(struct session *session, const struct exchange *exchange);
/* Adds to the publisher's flow what the session has published since the last call. */
void flows_catch_up(struct session *session);
/* The same for the acks of a session that takes from one queue, so that an ack costs nothing. */
void flows_catch_up_acks(struct session *session);
/* The confirm has answered that many publishes. They count only if it says `stored`. */
void flows_note_confirm(struct session *session, struct confirm confirm, uint64_t count);
void flows_end_session(struct session *session);
void flows_end_proxy(struct proxy *proxy);
