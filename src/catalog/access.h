/* access.h: passwords and permissions. */
#pragma once

#include "base/error.h"
#include "catalog/entities.h"

enum { PASSWORD_SALT_BYTES = 4, PASSWORD_HASH_MAX_BYTES = PASSWORD_SALT_BYTES + 64 };

/* RabbitMQ's scheme: the salt, then the digest of salt and password. Draw the salt at random. The
 * result points into `out`. */
struct bytes password_hash(enum password_hashing hashing, uint32_t salt, struct bytes password,
                           uint8_t out[PASSWORD_HASH_MAX_BYTES]);

/* The algorithm that gives a hash of this length, for files that name none; or else `fallback`. */
enum password_hashing password_hashing_of(struct bytes hash, enum password_hashing fallback);

/* Whether some password that access_login accepts can have this hash. */
bool password_is_usable(enum password_hashing hashing, struct bytes hash);

/* The user, if the password is right. Takes as long for a wrong name as for a wrong password. */
struct user *access_login(const struct catalog *catalog, struct bytes name, struct bytes password);

/* One user in one vhost. Set the first fields and zero the rest; the names must outlive it. It
 * follows changes to the catalog, so a revoked right fails the next check. */
struct access {
    struct catalog *catalog;
    struct bytes user, vhost;
    bool unrestricted; /* the broker itself, or its operator: every check passes */

    uint64_t generation;
    const struct grant *grant;
};

/* NOT_ALLOWED unless the vhost exists and the user has permissions in it. */
bool access_check_vhost(struct access *access, struct error *err);

/* ACCESS_REFUSED unless the user has the right. A pattern such as ".*" costs a comparison, and
 * another a match: to skip that, remember the answer with catalog->access_generation. */
bool access_check(struct access *access, enum access_right right, enum resource_kind kind,
                  struct bytes name, struct error *err);

/* For a passive declare, which any one right allows. The refusal names configure, as a real
 * declare's does. */
bool access_check_any(struct access *access, enum resource_kind kind, struct bytes name,
                      struct error *err);

/* Topic permissions: ACCESS_WRITE to publish with a key, ACCESS_READ to bind with it. Passes at
 * once for an exchange of another type, or one for which the user has none. */
bool access_check_topic(struct access *access, enum access_right right,
                        const struct exchange *exchange, struct bytes key, struct error *err);

/* The same for each key of a message that is published: its own, and those of CC and BCC. No
 * user may publish one that fails route_check_cost. */
struct message;
bool access_check_publish(struct access *access, const struct exchange *exchange,
                          const struct message *message, struct error *err);

/* PRECONDITION_FAILED unless a message's user_id is the user's, or the user may impersonate. */
bool access_check_user_id(struct access *access, struct bytes user_id, struct error *err);
