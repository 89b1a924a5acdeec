/* scopes.h: from a token's claims to rights. The rights are scopes such as "read:vhost/name/key",
 * each ended by a line feed. */
#pragma once

#include "auth/backend.h"
#include "auth/oauth2/options.h"
#include "base/buffer.h"

enum { SCOPES_MAX = 2048, SCOPES_MAX_BYTES = 256 * 1024 };

/* Appends to both. False if the token has too many. */
bool scopes_gather(const json_t *claims, const struct resource_server *server,
                   struct buffer *rights, struct buffer *tags, struct error *err);

bool scopes_allow(struct bytes rights, const struct permission *permission);

/* Whether a pattern of percent escapes and '*' matches all of `text`. "{vhost}" stands for `vhost`.
 */
bool wildcard_matches(struct bytes pattern, struct bytes vhost, struct bytes text);
