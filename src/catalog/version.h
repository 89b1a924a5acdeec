/* version.h: conditional changes of users, vhosts, permissions, limits, policies and parameters. A
 * thing's version is a digest of its settings, so it needs no storage and all nodes agree on it. */
#pragma once

#include "catalog/command.h"

struct catalog_result;

/* Values of a command's expected_version that no thing has. 0 asks for no check. */
enum { VERSION_ABSENT = 1, VERSION_ANY = 2 };

/* The thing that a command sets, adds or clears. What its operation does not name is zero. */
struct catalog_subject {
    enum catalog_op op;
    struct bytes vhost;
    struct bytes user;      /* whose limit or permission it is */
    struct bytes name;      /* its own, or the exchange of a topic permission or a binding */
    struct bytes component; /* of a vhost's parameter */
    enum policy_kind policy_kind;
    uint32_t limit; /* an enum vhost_limit or user_limit */
};

struct catalog_subject command_subject(const struct catalog_command *command);

/* Of the thing that the command would change, or VERSION_ABSENT. It reads only the fields that name
 * the thing. */
uint64_t catalog_version(const struct catalog *catalog, const struct catalog_subject *subject);

/* False, with the error and is_conflict set, unless the thing is as the command expects. */
bool catalog_check_version(const struct catalog *catalog, const struct catalog_command *command,
                           struct catalog_result *result);
