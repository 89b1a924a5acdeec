/* mover.h: what transfer.c and mover.c share. */
#pragma once

#include "admin/transfers/record.h"
#include "admin/transfers/status.h"
#include "bridge/bridges.h"
#include "bridge/pump.h"
#include "broker/alarms.h"

struct movers {
    const struct admin_options *node;
    struct loop *loop;
    struct catalog_observer observer;
    struct alarm_watcher alarm_watcher;
    struct parameter_watcher parameter_watcher;
    bool is_stopping;
    struct list all; /* oldest first */
    size_t count, running;
};

struct mover {
    struct movers *movers;
    struct list_node in_all;
    json_t *description; /* the members that are not in the status */
    struct transfer_status status;
    struct record record;
    bool is_interrupted;  /* it stops here, to go on elsewhere or later */
    bool is_settled;      /* it has stopped, and no message is on its way */
    struct access access; /* holds its principal; the name of its vhost is in the description */
    struct answers answers;

    const struct vhost *vhost;
    uint64_t source_id, destination_id, wanted;
    struct filter filter;
    bool clear_history, to_first;
    uint64_t interval_ns, next_take_ns; /* of a rate; the second is on the loop's clock */
    struct timer pace;
    uint64_t checked_id; /* the destination that a dry run is asking for its depth */

    struct task step;
    struct session *session;
    struct inquiry *inquiry;
    bool has_page, is_past_filter;
    /* Takes that the pump has yet to send, all of one page. A quorum queue commits each before it
     * answers, so taking one at a time would cost a sync for every message. */
    uint64_t taking;
    struct slice page;
    struct cursor unread;
    uint64_t next_position;
    struct message_view view;
    struct pump pump;
    uint64_t published;
};

/* Takes the reference to `description`, and the order's filter. */
struct mover *mover_new(struct movers *movers, struct move_order *order, json_t *description);
/* It takes no more messages, and finishes once those on their way are settled. */
void mover_wind_down(struct mover *mover, const char *outcome, const struct error *err);
void mover_fail(struct mover *mover, const char *reason);
void mover_finish(struct mover *mover); /* at once */
