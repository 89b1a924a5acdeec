/* operator.h: what an operator does to a running cluster, through the calls behind coneyctl. Each
 * may be refused, or cut short by a fault; nobody waits for the outcome. */
#pragma once

#include "broker/membership/actions.h"

struct run;
struct site;

/* A node that leads one of the groups, or any node if it finds none. */
struct site *operator_find_leader(struct run *run);

void operator_hand_over(struct site *site); /* the groups that it leads */

/* Asks `site` to give `subject` a replica of some queue, or to take its replica away. */
void operator_change_members(struct site *site, const struct site *subject);

/* Asks `site` to drain, revive or forget `subject`, or to rebalance the leaders. */
void operator_order(struct site *site, enum cluster_verb verb, const struct site *subject);

/* Revives each drained node, and names one that is still drained; NULL if none is. */
const char *operator_revive_all(struct run *run);
