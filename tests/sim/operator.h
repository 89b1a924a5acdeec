/* operator.h: what an operator does to a running cluster, through the calls behind coneyctl. Each
 * may be refused, or cut short by a fault; nobody waits for the outcome. */
#pragma once

struct run;
struct site;

/* A node that leads one of the groups, or any node if it finds none. */
struct site *operator_find_leader(struct run *run);

void operator_hand_over(struct site *site); /* the groups that it leads */

/* Asks `site` to give `subject` a replica of some queue, or to take its replica away. No queue is
 * left with fewer than three, so one dead node never stops it. */
void operator_change_members(struct site *site, const struct site *subject);
