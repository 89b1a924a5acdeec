/* transfer.h: moves and replays. A mover browses its source, takes each
 * message that it wants as a consumer would, publishes it, and acknowledges it once the destination
 * has confirmed. So the message is always in at least one of the two queues. If its node is lost,
 * another goes on from its record (record.h). */
#pragma once

#include "admin/diagnostics/filter.h"
#include "auth/access.h"

struct admin;
struct movers;
struct queue_def;

enum { TRANSFER_MAX_RATE = 1000000 };

struct move_order {
    json_t *request; /* borrowed */
    const struct queue_def *source;
    const struct queue_def *destination; /* NULL for a replay */
    uint64_t count;
    bool has_count;
    struct filter filter; /* the mover takes it over */
    bool clear_history;
    bool to_first;        /* a replay goes by the first death, not the last */
    bool is_dry_run;      /* it only browses, and counts what it would move */
    uint64_t rate;        /* messages a second at most; 0 for no limit */
    struct access access; /* of whoever asked; checked again as the transfer goes on */
};

/* Fills in an order whose source is set. Free its filter in any case. */
bool move_order_read(json_t *request, struct move_order *order, bool is_replay, struct error *err);

/* The state of the module. Freeing it returns the messages in flight to their sources. */
void *movers_new(struct admin *admin);
void movers_free(void *movers);
/* For a stop: the movers take no more messages. True once no message is in two queues. */
bool movers_wind_down(void *movers);

/* The rights that a transfer from that queue needs. */
bool move_is_permitted(struct access *access, const struct queue_def *source, struct error *err);

/* Returns the transfer's description, or NULL if the node cannot run one now. */
json_t *movers_start(struct movers *movers, struct move_order *order, struct error *err);

json_t *movers_list(const struct movers *movers);
void movers_cancel(struct movers *movers, struct bytes id); /* harmless if it is not running */
