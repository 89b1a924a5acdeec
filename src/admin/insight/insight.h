/* insight.h: the actions of docs/troubleshooting.md. insight.c lists their routes. */
#pragma once

#include "admin/modules.h"
#include "admin/remote.h"

/* browse.c */
void browse_queue(struct request *req);
void browse_delayed(struct request *req);

/* routing.c */
void explain_route(struct request *req);
void list_feeders(struct request *req);
void list_unroutable(struct request *req);
void report_unroutable(struct admin *admin, struct call *call, json_t *args);

/* transfer_routes.c */
void start_move(struct request *req);
void start_replay(struct request *req);
void list_transfers(struct request *req);
void show_transfer(struct request *req);
void cancel_transfer(struct request *req);
void report_transfers(struct admin *admin, struct call *call, json_t *args);
void cancel_local_transfer(struct admin *admin, struct call *call, json_t *args);

/* doctor.c and doctor_traffic.c */
void diagnose(struct request *req);
void examine_node(struct admin *admin, struct call *call, json_t *args);

/* Replies with rows that nodes have reported: those of the path's vhost, or else of the vhosts that
 * the user sees, the highest `time_key` first. Takes the reference. */
void reply_newest_first(struct request *req, json_t *rows, const char *time_key);
