/* policy_trial.h: refuses a policy whose pattern is too slow on the names that it must be matched
 * against. The catalog cannot check this: it applies a policy on every node, and must accept it
 * again at each start. */
#pragma once

#include "base/pattern.h"
#include "catalog/catalog.h"
#include "catalog/command.h"

/* Tries a CATALOG_PUT_POLICY on the queues and exchanges that exist. */
bool policy_try_on_catalog(const struct catalog *catalog, const struct catalog_command *command,
                           struct error *err);

/* For an import, whose new names meet both its own policies and those that exist. */
struct policy_trial;

struct policy_trial *policy_trial_new(const struct catalog *catalog);
void policy_trial_free(struct policy_trial **trial);
/* The policy has passed policy_try_on_catalog, and takes the place of any with its name. */
void policy_trial_add(struct policy_trial *trial, const struct catalog_command *command);
/* `targets` has a bit for each kind of object that the name may denote. */
bool policy_trial_try(struct policy_trial *trial, struct bytes vhost, unsigned targets,
                      struct bytes name, struct error *err);
