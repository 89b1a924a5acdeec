/* mail.h: all that passes between a node's proxy to a queue and the queue, whether they share a
 * node or not.
 *
 * A proxy attaches before anything else. Mail of one attachment arrives in order and whole; when
 * that cannot be kept up, the attachment ends, and mail that names it is dropped. The proxy then
 * attaches again, says what it has, and resends every request that was not answered. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* The numbers are part of the protocol between nodes. A kind's fields are the member of `struct
 * mail` that has its name, unless its comment names another. */
enum mail_kind {
    /* From a proxy. */
    MAIL_ATTACH = 1,
    MAIL_ABSENT,  /* answers MAIL_SUMMON: this node has nothing to reclaim */
    MAIL_RECLAIM, /* payload: runs of all that the node holds. Ends what follows MAIL_ATTACHED. */
    MAIL_CREDIT,  /* before MAIL_RECLAIM, it names a consumer whose MAIL_SUBSCRIBE is to come */
    /* Requests, which get an answer or MAIL_REFUSED. See question.h for the questions. */
    MAIL_ENQUEUE,   /* payload: records */
    MAIL_SUBSCRIBE, /* payload: the consumer's arguments */
    MAIL_UNSUBSCRIBE,
    MAIL_FLUSH,  /* only brings an answer, behind all deliveries so far */
    MAIL_SETTLE, /* payload: settled runs. To a local classic queue it is no request. */
    MAIL_GET,
    MAIL_DECLARE,
    MAIL_HOLD,   /* `removal`: the first step of a purge */
    MAIL_PURGE,  /* `held`, as MAIL_HELD had it */
    MAIL_RETIRE, /* `removal` */
    MAIL_BROWSE,
    MAIL_FIND_END, /* of a stream, for a new reader */
    /* From the queue's own node. */
    MAIL_TRANSFERRED, /* the forwarder's news of a message */
    MAIL_MAY_END,     /* answers MAIL_UNUSED: the node has a majority */

    /* From a queue to a proxy. */
    MAIL_ATTACHED = 32,
    MAIL_MOVED,  /* `leader`: the attachment is refused or over */
    MAIL_SUMMON, /* to every node, from a new leader: attach, or say MAIL_ABSENT */
    /* Answers. */
    MAIL_REFUSED,
    MAIL_DONE,
    MAIL_STORED,
    MAIL_GOT, /* `run`, of one message or none; payload: its record */
    MAIL_COUNTED,
    MAIL_HELD,
    MAIL_PAGE, /* payload: messages for read_browsed */
    MAIL_END,
    /* About a consumer. */
    MAIL_DELIVER, /* `run`; payload: records */
    MAIL_WANT,    /* it is on demand, and there are messages for it */
    MAIL_DRAINED,
    MAIL_ACTIVITY,
    MAIL_CAUGHT_UP,
    /* To the queue's own node. */
    MAIL_LEADER,   /* the replica has begun to serve, or has heard of another leader */
    MAIL_TRANSFER, /* payload: a record to pass on; none if the queue has the message no more */
    MAIL_UNUSED,   /* the queue is due to be deleted */
    MAIL_RETIRED,  /* `retirement`: delete it now */
    MAIL_KEEP,     /* `retirement`: void its deletion, so that it can go back to work */

    MAIL_REPLY, /* a direct reply, from a session to another. payload: its record */
    MAIL_KIND_END
};

enum transfer_news {
    TRANSFER_DONE,
    TRANSFER_UNROUTED, /* it has to be routed again later */
    TRANSFER_HELD,     /* it waits for a target, and should hold up no other message */
    TRANSFER_RECALLED, /* its turn has come at `target`: send it again */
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

struct mail_enqueue {
    uint32_t count, body_bytes;
    uint8_t lane;
    uint8_t when_full; /* an enum when_full */
    bool is_durable;
    bool has_ttl;       /* some message has a lifetime of its own */
    bool is_fanned_out; /* several other queues are being sent the same payload */
};

/* All counted from the consumer's MAIL_SUBSCRIBE. */
struct mail_credit {
    uint64_t limit, limit_bytes; /* that it may be sent */
    uint64_t settled;
    bool on_demand; /* it gets credit only after MAIL_WANT, as it shares a prefetch */
};

struct mail_subscribe {
    struct mail_credit credit;
    uint64_t start; /* of a stream's reader: an offset, or with by_time a cluster time */
    bool by_time, no_ack, is_exclusive;
    bool is_resumed, was_active; /* in an earlier attachment */
};

/* Messages of one entry, which have all come back equally often. */
struct mail_run {
    uint64_t first; /* an id, or in a stream an offset */
    uint64_t left;  /* after a get, or in a stream: how many more there are */
    uint32_t count;
    uint32_t acquired, failures;
    bool redelivered;
};

struct mail_transfer {
    uint64_t term, id;
    uint64_t number; /* counts from 1 for each leader */
    uint64_t target; /* as in the TRANSFER_RECALLED that it answers, or 0 */
    uint64_t charged_bytes;
    uint8_t reason; /* an enum death_reason */
};

struct mail_transferred {
    uint64_t term, id, target;
    uint64_t charged_bytes; /* those of its MAIL_TRANSFER, in the first news */
    enum transfer_news news;
};

struct mail {
    enum mail_kind kind;
    uint32_t node; /* whom it is for; once it has arrived, whom it is from */
    uint64_t queue, attachment;
    uint64_t consumer;    /* or get, where the kind is about one */
    uint64_t sequence;    /* of a request, which its answer repeats */
    bool is_reader;       /* of the proxy that reads a stream, which any replica serves */
    struct slice payload; /* owned by whoever holds the mail */
    union {
        struct {
            uint64_t incarnation;
        } attach;
        struct mail_credit credit;
        struct mail_enqueue enqueue;
        struct mail_subscribe subscribe;
        struct {
            bool is_abrupt; /* it cannot take last deliveries */
        } unsubscribe;
        struct {
            uint64_t session;
        } flush;
        struct {
            uint64_t id; /* or 0 for the head */
            bool no_ack;
        } get;
        struct {
            uint64_t made_ms;
            bool if_unused, if_empty;
        } removal;
        struct {
            uint64_t position;
            uint32_t limit;
            bool by_time;
        } browse;
        struct mail_transferred transferred;

        struct {
            uint64_t settled_sequence; /* the last MAIL_SETTLE of this incarnation in the log */
        } attached;
        struct {
            uint32_t node; /* 0 if none is known */
        } leader;
        struct {
            enum refusal why;
        } refused;
        struct {
            uint32_t count; /* the first so many of the batch */
        } stored;
        struct mail_run run;
        struct {
            uint64_t messages, consumers;
            uint64_t kept_index; /* after MAIL_RETIRE */
        } counted;
        struct {
            uint64_t term, last_batch_index;
        } held;
        struct {
            uint64_t total;
            uint64_t next_position; /* 0 at the end */
        } page;
        struct {
            uint64_t next_offset, last_batch_offset;
        } end;
        struct {
            uint64_t limit; /* credit on demand is void up to here */
        } drained;
        struct {
            bool is_active; /* it is the single active consumer */
        } activity;
        struct {
            uint64_t offset; /* nothing before it is left for the reader */
        } caught_up;
        struct mail_transfer transfer;
        struct {
            uint64_t kept_index; /* of the queue's definition */
        } retirement;

        struct {
            uint64_t vhost, session, secret;
        } reply;
    };
};

static inline bool mail_is_for_queue(const struct mail *mail) {
    return mail->kind < MAIL_ATTACHED;
}

static inline bool mail_is_question(const struct mail *mail) {
    return mail->kind >= MAIL_DECLARE && mail->kind <= MAIL_FIND_END;
}

static inline bool mail_is_answer(const struct mail *mail) {
    return mail->kind >= MAIL_REFUSED && mail->kind <= MAIL_END;
}

static inline enum refusal mail_refusal(const struct mail *answer) {
    return answer->kind == MAIL_REFUSED ? answer->refused.why : REFUSAL_NONE;
}

bool mail_answers(const struct mail *answer, const struct mail *request); /* by their kinds */

/* Everything but `node` and `payload`, which the peering carries. Reading fails for a kind that
 * never leaves its node. */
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
