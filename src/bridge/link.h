/* link.h: one shovel or federation link: two ends with a pump between them, which it opens,
 * prepares and closes, and opens again after a failure. Its kind says what to declare and how to
 * address a message. Other folders only read the struct, and call link_restart. */
#pragma once

#include "base/pace.h"
#include "bridge/end.h"
#include "bridge/rewrite.h"
#include "catalog/entities.h"

struct link;

enum side { SOURCE, DESTINATION, SIDES };

enum link_phase {
    LINK_IDLE, /* it runs elsewhere, or waits to try again */
    LINK_OPENING,
    LINK_PREPARING,
    LINK_RUNNING,
    LINK_DRAINING, /* it sends no more, and waits for confirms */
    LINK_CLOSING,
};

/* Only `configure`, `prepare` and `address` are required. */
struct link_kind {
    const char *name;
    size_t size; /* of its struct, which starts with the link */
    bool is_federation;
    void (*configure)(struct link *link); /* sets the link's fields that come from its settings */
    bool (*runs_here)(const struct link *link); /* in place of its parameter's node */
    void (*prepare)(struct link *link);         /* asks for what the open ends need */
    /* Of a request that has a mark. `reply` is NULL if it failed. */
    void (*answered)(struct link *link, uint8_t mark, const struct method *reply);
    /* Readies a message for the destination. False drops it. */
    bool (*address)(struct link *link, const struct parcel *parcel, struct message *message);
    /* While it runs and has no request under way: at each tick, and after messages have moved. */
    void (*watch)(struct link *link);
    void (*clean_up)(struct link *link); /* asks for the removal of what it made at the source */
    void (*forget)(struct link *link);   /* frees what `prepare` and later calls made */
};

extern const struct link_kind shovel_link, migration_link, exchange_link, queue_link;

/* What the catalog says of a link. All is borrowed. */
struct link_plan {
    const struct link_kind *kind;
    const struct vhost *vhost;
    struct bytes name;   /* of the shovel, or of the federated exchange or queue */
    uint64_t subject_id; /* likewise */
    const struct vhost_parameter *parameter; /* the shovel or the upstream */
    struct bytes settings;
};

struct link_side {
    const struct end_type *type; /* for a URI with a host */
    struct field_value uris;     /* absent for the link's own virtual host, with every right */
    size_t choice;               /* among those; it moves on when the end fails */
    struct uri uri;              /* the one chosen */
    struct end *end;             /* NULL unless it is being used */
};

struct link {
    NAMED; /* by link_put_key */
    struct bridges *bridges;
    struct loop *loop;
    const struct link_kind *kind;
    struct list_node in_leaving;
    uint64_t survey;
    const struct vhost_parameter *parameter; /* valid in link_check, unless it is retired */

    /* From its plan; owned. */
    struct bytes vhost, own_name, parameter_name, component, settings, author;
    uint64_t subject_id;
    char *label; /* "shovel 'x' in vhost '/'" */

    /* From `configure`. */
    struct link_side sides[SIDES];
    struct bytes queue; /* the destination's queue or address; empty to route by the message */
    uint16_t prefetch;
    bool keeps_route, reads_stream;
    uint64_t limit; /* it deletes its parameter when it has moved so many */

    enum link_phase phase;
    bool is_wanted;                           /* on this node */
    bool is_retired, is_replaced, must_close; /* the last holds for one attempt */
    bool is_complete;                         /* it has reached its limit */
    bool has_failed;                          /* in this attempt */
    unsigned failures;                        /* in a row */
    uint64_t deadline_ms;       /* of the phase; while it is idle, the time of the next attempt */
    uint64_t emptying_until_ms; /* 0 unless it is to close, and first passes on what it has taken */
    struct task step;

    /* Requests to the ends, which go one at a time. */
    struct buffer script;
    size_t script_at;
    bool is_asking, last_failed, is_consuming;
    uint8_t asked_side, asked_flags, asked_mark;
    uint64_t asked_ms;

    /* For link_give_up_source. The first is 0 unless acknowledgements are being withheld. */
    uint64_t withholding_ms, withheld, withheld_tag, delivered_ms;

    struct pump pump;
    struct rewrite rewrite;
    struct buffer scratch; /* for its kind */

    /* Progress, which the catalog keeps too if the link has a limit or reads a stream. */
    uint64_t moved, next_offset, saved_moved, saved_ms;

    /* For operators. The first two times are dates. */
    struct pace pace;
    uint64_t changed_at_ms, last_moved_at_ms, progress_ms, running_since_ms;
    bool is_failing;         /* it has not run since its last error */
    struct error last_error; /* empty if it has had none */
    uint64_t last_error_at_ms;
    enum reply_code last_code; /* as the end gave it */
    bool has_counts;           /* of the source, for a migration */
    uint64_t source_messages, other_consumers;
    uint64_t taken_when_counted; /* those that it had moved or held by then */
};

void link_restart(struct link *link);
/* NULL, or why a link that is running cannot pass on the messages that it holds. */
const char *link_blockage(const struct link *link);

/* For bridges.c */
void link_put_key(struct buffer *out, const struct link_plan *plan);
struct link *link_new(struct bridges *bridges, const struct link_plan *plan, struct bytes key);
bool link_follows(const struct link *link, const struct link_plan *plan);
void link_check(struct link *link);
void link_leave_vhost(struct link *link, const struct vhost *vhost);
void link_retire(struct link *link, bool is_replaced); /* it frees itself when it has closed */
void link_destroy(struct link *link);

/* For link.c and the kinds: link_script.c and link_flow.c */
enum request_flag {
    MAY_FAIL = 1 << 0,  /* without this, a failure ends the attempt */
    IF_FAILED = 1 << 1, /* it is made only if the request before it failed */
};

/* Copies the method. A mark other than 0 has the kind's `answered` called. */
void link_ask(struct link *link, enum side side, unsigned flags, uint8_t mark,
              const struct method *method);
/* A passive declaration, and after a failure the real one. */
void link_ensure(struct link *link, enum side side, uint8_t mark, struct method declaration);
void link_consume(struct link *link, struct bytes queue, struct bytes tag, struct bytes arguments);
void link_cancel(struct link *link);

bool script_is_idle(const struct link *link);
void script_run(struct link *link);
void script_clear(struct link *link);
void script_on_answer(void *link, const struct method *reply, const struct error *err);

extern const struct pump_events link_pump_events;
void link_on_delivered(void *link, struct parcel *parcel);
void link_on_confirmed(void *link, uint64_t first, uint64_t last, bool is_stored);
void link_on_writable(void *link);
/* Stops consuming so that no message goes back to the source. link_withhold carries that on at
 * each step, and link_acknowledge_withheld cuts it short. */
void link_give_up_source(struct link *link);
void link_withhold(struct link *link);
void link_acknowledge_withheld(struct link *link);

void link_fail_attempt(struct link *link, enum side side, const struct error *err);

/* The end, if it is open and has not failed. */
static inline struct end *link_end(const struct link *link, enum side side) {
    struct end *end = link->sides[side].end;
    return end != NULL && end->is_open && !end->is_closed && link->phase != LINK_CLOSING ? end
                                                                                         : NULL;
}
