/* routes.h: the actions of docs/troubleshooting.md. routes.c lists their routes. */
#pragma once

#include "admin/modules.h"
#include "admin/remote.h"

/* browse.c */
void browse_queue(struct request *req);
void browse_delayed(struct request *req);

/* routing.c */
void explain_route(struct request *req);
void list_feeders(struct request *req);

/* unroutable.c */
void list_unroutable(struct request *req);
void report_unroutable(struct admin *admin, struct call *call, json_t *args);
/* This node's. The doctor's `results` have each node's recent ones as "unroutable". */
json_t *unroutable_json(const struct admin_options *node, bool only_recent);
struct findings;
void examine_unroutable(struct findings *findings, struct request *req, json_t *results);

/* routes.c */
void start_move(struct request *req);
void start_replay(struct request *req);
void list_transfers(struct request *req);
void show_transfer(struct request *req);
void cancel_transfer(struct request *req);
void report_transfers(struct admin *admin, struct call *call, json_t *args);
void cancel_local_transfer(struct admin *admin, struct call *call, json_t *args);

/* doctor.c and doctor_traffic.c */
void diagnose(struct request *req);
void diagnose_then(struct request *req,
                   void (*reply)(struct request *req, const struct findings *findings));
void examine_node(struct admin *admin, struct call *call, json_t *args);

/* Whether it is the path's vhost or, if that has none, one that the user sees. */
bool request_lists_vhost(const struct request *req, struct bytes vhost);

/* Replies with the rows of those vhosts, the highest `time_key` first. Takes the reference. */
void reply_newest_first(struct request *req, json_t *rows, const char *time_key);
