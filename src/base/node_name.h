/* node_name.h: the name of the node on this host. */
#pragma once

/* The variable that names the node, or NULL. */
const char *node_name_variable(void);

/* "name@host" for `name`, or if that is NULL for the variable's value, or else for "coney". A name
 * with no host gets this one's: the full name under RABBITMQ_USE_LONGNAME, which may block on the
 * resolver, and otherwise the short one. The caller frees the result. */
char *node_name_complete(const char *name);
