/* describe.h: what an event and the audit trail say of a definition, in RabbitMQ's words. Each
 * function appends fields to a table, and never a password's hash or a parameter's value. */
#pragma once

#include "broker/audit/trail.h"

void describe_queue(struct buffer *out, const struct queue_def *queue);
void describe_exchange(struct buffer *out, const struct exchange *exchange);
void describe_binding(struct buffer *out, const struct binding *binding);
void describe_tags(struct buffer *out, struct bytes tags);

/* For a command that has been applied, and is about none of the above nor a user's login. False if
 * it is nothing to report. */
bool describe_command(const struct catalog *catalog, const struct catalog_command *command,
                      bool has_created, struct audit_entry *entry, struct buffer *out);
bool command_is_described(enum catalog_op op);

/* Whether catalog_version changes whenever the command changes anything. */
bool command_is_versioned(const struct catalog_command *command);
