/* password.h: what the catalog's passwords and tags mean. auth/ makes the checks. */
#pragma once

#include "catalog/entities.h"

enum { PASSWORD_SALT_BYTES = 4, PASSWORD_HASH_MAX_BYTES = PASSWORD_SALT_BYTES + 64 };

/* RabbitMQ's scheme: the salt, then the digest of salt and password. Draw the salt at random. The
 * result points into `out`. */
struct bytes password_hash(enum password_hashing hashing, uint32_t salt, struct bytes password,
                           uint8_t out[PASSWORD_HASH_MAX_BYTES]);

/* The algorithm that gives a hash of this length, for files that name none; or else `fallback`. */
enum password_hashing password_hashing_of(struct bytes hash, enum password_hashing fallback);

/* Whether some password that password_check accepts can have this hash. */
bool password_is_usable(enum password_hashing hashing, struct bytes hash);

/* The user, if the password is right. Takes as long for a wrong name as for a wrong password. */
struct user *password_check(const struct catalog *catalog, struct bytes name,
                            struct bytes password);

/* The set of user_role that these tags, separated by commas, give. */
unsigned roles_of_tags(struct bytes tags);
