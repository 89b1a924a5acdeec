/* version.h: conditional changes of users, vhosts, permissions, limits, policies and parameters. A
 * thing's version is a digest of its settings, so it needs no storage and all nodes agree on it. */
#pragma once

#include "catalog/command.h"

struct catalog_result;

/* Values of a command's expected_version that no thing has. 0 asks for no check. */
enum { VERSION_ABSENT = 1, VERSION_ANY = 2 };

/* Of the thing that the command would change, or VERSION_ABSENT. It reads only the fields that name
 * the thing. */
uint64_t catalog_version(const struct catalog *catalog, const struct catalog_command *command);

/* False, with the error and is_conflict set, unless the thing is as the command expects. */
bool catalog_check_version(const struct catalog *catalog, const struct catalog_command *command,
                           struct catalog_result *result);
