/* arguments.h: checks of queue arguments and policy keys, all from one table (argument_table.c).
 * Errors are PRECONDITION_FAILED, in RabbitMQ's words. */
#pragma once

#include "base/error.h"
#include "catalog/command.h"
#include "codec/amqp091/table.h"

/* Checks the arguments of a new queue, named by `label`. */
bool queue_arguments_validate(enum queue_type type, struct bytes arguments, const char *label,
                              struct error *err);

/* Compares, by value, the arguments that the queue's type knows. With `relaxed`, only those that a
 * client written for classic queues would send. */
bool queue_arguments_equivalent(const struct queue_def *queue, struct bytes arguments, bool relaxed,
                                struct error *err);

/* The same for one argument, and the refusal for a property, of a queue or an exchange. */
bool argument_equivalent(const char *name, struct bytes current_arguments, struct bytes arguments,
                         const char *label, struct error *err);
bool refuse_as_inequivalent(const char *name, const char *label, const char *received,
                            const char *current, struct error *err);

/* The known argument that an unknown `name` was probably meant to be, or NULL. */
const char *queue_argument_near_miss(struct bytes name);

/* A sentence naming what these arguments, or this policy's definition, ask for without effect; or
 * NULL. */
const char *arguments_unmet_promise(struct bytes table);

/* Checks the definition of a CATALOG_PUT_POLICY command, and sets its `targets`. */
bool policy_validate(struct command_policy *command, struct error *err);

/* The same, but `targets` may come out empty, since RabbitMQ stores and exports such a policy. */
bool policy_validate_imported(struct command_policy *command, struct error *err);

/* Whether a policy key belongs to classic queue mirroring, which an import skips. */
bool policy_key_is_mirroring(struct bytes key);

/* Why a policy does not apply to a queue type that its apply-to includes; both NULL if it does
 * apply. */
struct policy_skip {
    const char *unsupported_key;
    const char *lost_key; /* one that the type does support, or NULL */
};
struct policy_skip policy_skip(const struct policy *policy, enum queue_type type);
