/* selector.h: the filter expressions of AMQP 1.0, by which a stream's reader picks its messages.
 *
 * They reach the stream among the consumer's arguments, and a message must pass all that are given.
 * One of another format is judged as an AMQP 1.0 receiver would get it. */
#pragma once

#include "base/error.h"
#include "message/message.h"

#define SELECTOR_SQL "x-stream-sql-filter"
/* The value of these two is an encoded map of AMQP 1.0. */
#define SELECTOR_PROPERTIES "x-stream-properties-filter"
#define SELECTOR_APPLICATION_PROPERTIES "x-stream-application-properties-filter"

struct selector;

/* PRECONDITION_FAILED if one of those arguments is invalid or beyond a limit. */
bool selector_check(struct bytes arguments, struct error *err);
/* For arguments that have been checked, and that outlast it. NULL if they have no filter. */
struct selector *selector_new(struct bytes arguments);
bool selector_matches(struct selector *selector, const struct message *message, uint64_t wall_ms);
void selector_free(struct selector **selector); /* harmless if NULL */
