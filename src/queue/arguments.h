/* arguments.h: the one table of queue arguments and policy keys, and the checks that read it.
 * Errors are PRECONDITION_FAILED, in RabbitMQ's words. */
#pragma once

#include "amqp/table.h"
#include "base/error.h"
#include "catalog/command.h"

/* Checks the arguments of a new queue, named by `label`. */
bool queue_arguments_validate(enum queue_type type, struct bytes arguments, const char *label,
                              struct error *err);

/* Compares, by value, the arguments that the queue's type knows. With `relaxed`, only those that a
 * client written for classic queues would send. */
bool queue_arguments_equivalent(const struct queue_def *queue, struct bytes arguments, bool relaxed,
                                struct error *err);

/* The known argument that an unknown `name` was probably meant to be, or NULL. */
const char *queue_argument_near_miss(struct bytes name);

/* Checks the definition of a CATALOG_PUT_POLICY command, and sets its `targets`. */
bool policy_validate(struct catalog_command *command, struct error *err);

/* Whether a policy key belongs to classic queue mirroring, which an import skips. */
bool policy_key_is_mirroring(struct bytes key);
