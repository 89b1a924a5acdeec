/* author.h: whose rights a link has within the broker.
 *
 * A link outlives its author's login, and keeps no password. So it records the author's name and
 * the back end that gave the rights, and asks for that name's present rights as a login by
 * certificate does. A token's rights cannot be asked for again, so its holder is no author. */
#pragma once

#include "auth/access.h"
#include "base/buffer.h"

/* Appends the record for struct vhost_parameter. NULL, which is the operator, gives an empty one.
 */
void author_put(struct buffer *out, const struct principal *principal);
struct bytes author_name(struct bytes author);

/* For a definition: whether the principal may be the author of links to that virtual host. */
bool author_check(struct access *access, struct error *err);

/* As auth_log_in, for a record that is not empty. */
struct principal *author_log_in(struct auth *auth, struct answers *answers, struct bytes author,
                                struct error *err);
