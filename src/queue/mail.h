/* mail.h: all that passes between a node's proxy to a queue and the queue, whether they share a
 * node or not.
 *
 * A proxy attaches before anything else. Mail of one attachment arrives in order and whole; when
 * that cannot be kept up, the attachment ends, and mail that names it is dropped. The proxy then
 * attaches again, says what it has, and resends every request that was not answered. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* The numbers are part of the protocol between nodes. */
enum mail_kind {
    /* From a proxy. A request has a `sequence`, which its answer repeats. */
    MAIL_ATTACH = 1, /* position: the node's incarnation */
    MAIL_ABSENT,     /* answers MAIL_SUMMON: this node has nothing to reclaim */
    /* Request. payload: `count` records, with `size` bytes of bodies; lane; limit: an enum
       when_full. */
    MAIL_ENQUEUE,
    /* Request. consumer; payload: its arguments; limit, size and total as in MAIL_CREDIT; position:
     * where a stream's reader starts. */
    MAIL_SUBSCRIBE,
    MAIL_UNSUBSCRIBE, /* request. consumer */
    /* consumer. It may be sent up to `limit` messages and `size` bytes, and has settled `total`,
     * all counted from its MAIL_SUBSCRIBE. Before MAIL_RECLAIM, it names a consumer whose
     * MAIL_SUBSCRIBE is to be repeated. */
    MAIL_CREDIT,
    MAIL_SETTLE,  /* payload: settled runs. A request, but to a local classic queue. */
    MAIL_RECLAIM, /* payload: runs of all that the node holds. Ends what follows MAIL_ATTACHED. */
    MAIL_GET,     /* request. position: a message's id, or 0 for the head */
    /* Request. lane: an enum question_kind; position and count as in a question. ASK_HOLD has a
     * position as ASK_RETIRE does, and ASK_PURGE repeats the position and total of its answer. */
    MAIL_ASK,
    /* From the forwarder of the queue's own node: news of a message. count: an enum transfer_news;
     * attachment and position are those of its MAIL_TRANSFER, and so is size, in the first news. */
    MAIL_TRANSFERRED,
    MAIL_MAY_END, /* from the queue's own node, which has a majority: answers MAIL_UNUSED */

    /* From a queue. */
    MAIL_ATTACHED = 32, /* sequence: the last MAIL_SETTLE of this incarnation that the log has */
    MAIL_MOVED,         /* the attachment is refused or over. position: the leader, if known */
    MAIL_SUMMON,        /* to every node, from a new leader: attach, or say MAIL_ABSENT */
    /* Answers a request, or refuses it (`refusal`). To an enqueue: the first `count` are stored. To
     * a get: as MAIL_DELIVER, with a count of 0 or 1. To a question: total (messages), limit
     * (consumers), position and payload. */
    MAIL_ANSWER,
    /* consumer. payload: `count` records, from the id or offset in `position`; acquired, failures;
     * total: how many are left. */
    MAIL_DELIVER,
    MAIL_WANT,     /* consumer, which is on demand: there are messages for it */
    MAIL_DRAINED,  /* consumer, which is on demand: its credit is void up to `limit` */
    MAIL_ACTIVITY, /* consumer: whether it is the single active one */
    /* To the forwarder of the queue's own node: pass on the record in the payload, whose id is in
     * `position`. lane: an enum death_reason; sequence: counts from 1 for each leader; consumer: as
     * in the TRANSFER_RECALLED that it answers. With no payload, the queue has the message no more.
     */
    MAIL_TRANSFER,
    /* From a session to another, past all queues: a direct reply. queue: the vhost's id; consumer
     * and position: the session and its secret; payload: a record. */
    MAIL_REPLY,
    /* These three go to the queue's own node. position: its definition's kept_index. */
    MAIL_UNUSED,    /* I am due to be deleted */
    MAIL_RETIRED,   /* delete me now */
    MAIL_KEEP,      /* void my deletion, so that I can go back to work */
    MAIL_CAUGHT_UP, /* consumer, which reads a stream: nothing before `position` is left for it */
};

enum mail_flag {
    MAIL_READER = 1 << 0, /* of the proxy that reads a stream, which any replica serves */
    MAIL_DURABLE = 1 << 1,
    MAIL_HAS_TTL = 1 << 2, /* some message of the batch has a lifetime of its own */
    MAIL_NO_ACK = 1 << 3,
    MAIL_EXCLUSIVE = 1 << 4,
    MAIL_ON_DEMAND = 1 << 5, /* gets credit only after MAIL_WANT, as it shares a prefetch */
    MAIL_RESUMED = 1 << 6,   /* a consumer from an earlier attachment */
    MAIL_ACTIVE = 1 << 7,
    MAIL_BY_TIME = 1 << 8, /* `position` is a time, not an offset */
    MAIL_ABRUPT = 1 << 9,  /* the consumer cannot take last deliveries */
    MAIL_REDELIVERED = 1 << 10,
    MAIL_IF_UNUSED = 1 << 11,
    MAIL_IF_EMPTY = 1 << 12,
    MAIL_FANNED_OUT = 1 << 13, /* several other queues are being sent the same payload */
};

enum transfer_news {
    TRANSFER_DONE,
    TRANSFER_UNROUTED, /* it has to be routed again later */
    TRANSFER_HELD,     /* it waits for a target, and should hold up no other message */
    TRANSFER_RECALLED, /* its turn has come at the target in `consumer`: send it again */
};

enum refusal {
    REFUSAL_NONE,
    REFUSAL_EXCLUSIVE_USE,
    REFUSAL_IN_USE,
    REFUSAL_NOT_EMPTY,
    REFUSAL_STOPPING,
    REFUSAL_LATE,      /* the queue has taken messages since the request was made */
    REFUSAL_OVERTAKEN, /* it has stopped holding back for the purge: start again */
};

struct mail {
    uint8_t kind, lane, refusal;
    uint16_t flags;
    uint32_t node; /* whom it is for; once it has arrived, whom it is from */
    uint32_t count;
    uint32_t acquired, failures;
    uint64_t queue, attachment, sequence, consumer;
    uint64_t position, limit, size, total;
    struct slice payload; /* owned by whoever holds the mail */
};

static inline bool mail_is_for_queue(const struct mail *mail) {
    return mail->kind < MAIL_ATTACHED;
}

/* Everything but `node` and `payload`, which the peering carries. */
void write_mail(struct buffer *out, const struct mail *mail);
bool read_mail(struct cursor *in, struct mail *mail);

/* A message's id is the index of its entry and its place there. */
enum { MESSAGE_PLACE_BITS = 16, BATCH_MAX_MESSAGES = 1024 };

static inline uint64_t message_id(uint64_t index, uint32_t place) {
    return index << MESSAGE_PLACE_BITS | place;
}

static inline uint64_t message_index(uint64_t id) {
    return id >> MESSAGE_PLACE_BITS;
}

static inline uint32_t message_place(uint64_t id) {
    return id & ((1U << MESSAGE_PLACE_BITS) - 1);
}

enum outcome {
    OUTCOME_ACK,
    OUTCOME_DISCARD,
    OUTCOME_REQUEUE,
    OUTCOME_REQUEUE_FAILED,
    OUTCOME_PUT_BACK, /* nobody has seen it */
    OUTCOME_ORPHANED, /* its consumer or its node went while it was on its way */
    OUTCOME_CONSUMED, /* of a replicated queue: it has reached a consumer that does not ack */
};

/* Messages with consecutive ids, and so of one entry. */
struct settled_run {
    uint64_t first_id;
    uint32_t count;
    uint8_t outcome;
};

static inline void write_settled_run(struct buffer *out, struct settled_run run) {
    write_u64(out, run.first_id);
    write_u16(out, (uint16_t)run.count);
    write_u8(out, run.outcome);
}

static inline bool read_settled_run(struct cursor *in, struct settled_run *run) {
    run->first_id = read_u64(in);
    run->count = read_u16(in);
    run->outcome = read_u8(in);
    return !in->failed;
}
