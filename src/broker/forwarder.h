/* forwarder.h: passes on the messages that a queue led here hands over: dead letters to their
 * exchange, and delayed messages that are due. The queue keeps each one until the forwarder says
 * that its targets have confirmed it, so a crash on the way can repeat it but not lose it. */
#pragma once

#include "broker/state.h"

void forwarder_take(struct broker *broker, struct resident *source, const struct mail *transfer);
void forwarder_free(struct forwarder **forwarder); /* harmless if NULL */
