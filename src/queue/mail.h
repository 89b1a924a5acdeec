/* mail.h: the messages between a node's proxy to a queue and the queue itself, on one node or
 * across two.
 *
 * A proxy attaches first. Mail of one attachment arrives in order and without loss; if that cannot
 * be guaranteed, the attachment ends, and mail that names it is dropped. The proxy then attaches
 * again, lists its consumers and unacknowledged messages, and resends every unanswered request. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* The numbers are part of the protocol between nodes. A kind's fields are the member of `struct
 * mail` that has its name, unless its comment names another. */
enum mail_kind {
    /* From a proxy. */
    MAIL_ATTACH = 1,
    MAIL_ABSENT, /* answers MAIL_SUMMON: this node has nothing to reclaim */
    /* payload: runs of all messages that the node holds. The last step of attaching. */
    MAIL_RECLAIM,
    MAIL_CREDIT, /* before MAIL_RECLAIM, it names a consumer whose MAIL_SUBSCRIBE is to come */
    MAIL_SEATS,  /* payload: all the node's seats in a stream's groups (tracking.h) */
    /* Requests, which get an answer or MAIL_REFUSED. See question.h for the questions. */
    MAIL_ENQUEUE,   /* payload: records */
    MAIL_SUBSCRIBE, /* payload: the consumer's arguments */
    MAIL_UNSUBSCRIBE,
    MAIL_FLUSH,  /* does nothing; its answer follows all earlier deliveries */
    MAIL_SETTLE, /* payload: settled runs. A local classic queue does not answer it. To a stream:
                    offsets to store (tracking.h). */
    MAIL_GET,
    MAIL_DECLARE,
    MAIL_HOLD,   /* `removal`: the first step of a purge */
    MAIL_PURGE,  /* `held`, copied from MAIL_HELD */
    MAIL_RETIRE, /* `removal` */
    MAIL_BROWSE, /* payload: the query to a key-value log */
    MAIL_DISPOSE,
    MAIL_TRACKING, /* payload: one name, or none for all. MAIL_PAGE answers it. */
    MAIL_FIND_END, /* of a stream, for a new reader */
    /* From the queue's own node. */
    MAIL_TRANSFERRED, /* the forwarder's report on a message */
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
    MAIL_WANT,    /* messages are waiting for an on-demand consumer */
    MAIL_DRAINED,
    MAIL_ACTIVITY,
    MAIL_CAUGHT_UP,
    MAIL_CHUNK, /* payload: the body of a stream's entry */
    MAIL_TURN,  /* `consumer` is a seat's id */
    /* To the queue's own node. */
    MAIL_LEADER,   /* the replica has begun to serve, or has heard of another leader */
    MAIL_TRANSFER, /* payload: a record to forward; empty if the queue no longer has the message */
    MAIL_UNUSED,   /* the queue is due to be deleted */
    MAIL_RETIRED,  /* `retirement`: delete it now */
    MAIL_KEEP,     /* `retirement`: cancel its deletion, so that it can serve again */

    MAIL_REPLY, /* a direct reply, from a session to another. payload: its record */
    MAIL_KIND_END
};

enum transfer_news {
    TRANSFER_DONE,     /* see `is_lost` */
    TRANSFER_UNROUTED, /* it has to be routed again later */
    TRANSFER_HELD,     /* it waits for a target, and must not delay other messages */
    TRANSFER_RECALLED, /* `target` is ready for it: send it again */
};

enum refusal {
    REFUSAL_NONE,
    REFUSAL_EXCLUSIVE_USE,
    REFUSAL_IN_USE,
    REFUSAL_NOT_EMPTY,
    REFUSAL_STOPPING,
    REFUSAL_LATE,      /* the queue has taken messages since the request was made */
    REFUSAL_OVERTAKEN, /* the queue's hold for the purge has ended: start again */
    REFUSAL_NO_MESSAGE,
    REFUSAL_DEAD_LETTER, /* the message is one already */
    REFUSAL_NO_DEAD_LETTER_EXCHANGE,
};

struct mail_enqueue {
    uint64_t producer, serial; /* of one message with an identity; otherwise 0 */
    uint32_t count, body_bytes;
    uint8_t lane;
    uint8_t when_full; /* an enum when_full */
    bool is_durable;
    bool has_ttl;       /* some message has a lifetime of its own */
    bool is_chunk;      /* the payload is one (message/chunk.h), and counts as one message */
    bool is_fanned_out; /* several other queues are being sent the same payload */
};

/* The counts are cumulative since the consumer's MAIL_SUBSCRIBE. */
struct mail_credit {
    uint64_t limit, limit_bytes; /* the most that it may be sent */
    uint64_t settled;
    bool on_demand; /* it gets credit only after MAIL_WANT, as it shares a prefetch */
    /* A new number asks for a MAIL_DRAINED that repeats it. With `drains`, that comes once the
     * credit is used up or there is nothing more to send, and voids the rest. */
    uint64_t report;
    bool drains;
    bool wants_counts; /* of returns, even from a queue that otherwise keeps them to itself */
};

struct mail_subscribe {
    struct mail_credit credit;
    uint64_t start; /* of a stream's reader: an offset, or with by_time a cluster time */
    bool by_time, no_ack, is_exclusive;
    bool reads_chunks;           /* a stream's entries whole, each for one credit */
    bool is_resumed, was_active; /* in an earlier attachment */
};

/* Consecutive messages of one entry, with the same redelivery counts. */
struct mail_run {
    uint64_t first; /* an id, or in a stream an offset */
    uint64_t left;  /* after a get, or in a stream: how many more there are */
    uint32_t count;
    uint32_t acquired, failures;
    bool redelivered;
};

struct mail_chunk {
    uint64_t first, left;    /* as in a run */
    uint64_t last_committed; /* the first offset of the stream's last batch */
    uint64_t enqueued_ms;
    uint32_t count;
    bool holds_records;
};

struct mail_transfer {
    uint64_t term, id;
    uint64_t number; /* counts from 1 for each leader */
    uint64_t target; /* as in the TRANSFER_RECALLED that it answers, or 0 */
    uint64_t charged_bytes;
    uint32_t failures; /* of a dead letter: its failed deliveries in this queue */
    uint8_t reason;    /* an enum death_reason */
};

struct mail_transferred {
    uint64_t term, id, target;
    uint64_t charged_bytes; /* echoes MAIL_TRANSFER in the first report; else 0 */
    enum transfer_news news;
    bool is_lost; /* it is done, but no queue has taken it */
};

struct mail {
    enum mail_kind kind;
    uint32_t node; /* the recipient while it is sent; the sender once it has arrived */
    uint64_t queue, attachment;
    uint64_t consumer;    /* the id of the consumer or get, if the kind has one */
    uint64_t sequence;    /* of a request, which its answer repeats */
    bool is_reader;       /* of the proxy that reads a stream, which any replica serves */
    struct slice payload; /* owned by whoever holds the mail */
    union {
        struct {
            uint64_t incarnation;
        } attach;
        struct {
            bool is_first; /* since its node started, so nothing from before is still held */
        } reclaim;
        struct mail_credit credit;
        struct mail_enqueue enqueue;
        struct mail_subscribe subscribe;
        struct {
            bool is_abrupt; /* it cannot accept deliveries in flight */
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
            bool by_time, shows_all;
        } browse;
        struct {
            uint64_t id;
            uint8_t how; /* an enum disposal */
        } dispose;
        struct {
            uint8_t subject; /* an enum tracking_subject */
        } tracking;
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
            uint32_t count; /* this many from the start of the batch were stored */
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
            uint64_t next_offset, last_batch_offset, first_offset;
        } end;
        struct {
            uint64_t limit;             /* its credit is void up to here */
            uint64_t report, available; /* if it answers mail_credit.report */
        } drained;
        struct {
            bool is_active; /* it is the single active consumer */
        } activity;
        struct {
            uint64_t offset; /* nothing before it is left for the reader */
        } caught_up;
        struct mail_chunk chunk;
        struct {
            uint64_t number;
            bool is_active;
        } turn;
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
    OUTCOME_PUT_BACK, /* requeue it unchanged: no consumer has received it */
    OUTCOME_ORPHANED, /* requeue it as redelivered, but raise no count */
    OUTCOME_CONSUMED, /* it has reached the node of a client that does not ack */
    OUTCOME_MOVED,    /* an operator's move has put it in another queue */
    OUTCOME_ANNOTATE, /* no outcome: a long string of annotations follows the run */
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
