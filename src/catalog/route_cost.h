/* route_cost.h: keeps one message's routing from stalling a node. Routing costs the words of all
 * its keys times the topic patterns that they could still match, and a client chooses both. */
#pragma once

#include "catalog/entities.h"

struct error;
struct message;

/* PRECONDITION_FAILED if routing the message would take too many steps. One with CC, BCC or a key
 * of many words is routed on trial to find out, and any other passes at once. */
bool route_check_cost(struct catalog *catalog, const struct exchange *exchange,
                      const struct message *message, struct error *err);
