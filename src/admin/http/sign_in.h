/* sign_in.h: what keeps a console session alive that began at an OpenID provider. */
#pragma once

#include "admin/http/route.h"

struct sign_in;

/* Call it whenever the session is used: it renews the token once half of its life has passed. */
void sign_in_keep_alive(struct sign_in *sign_in);

/* Where to send the browser to end the provider's own session, or NULL. A new reference. */
json_t *sign_in_logout_url(const struct sign_in *sign_in);

void sign_in_free(struct sign_in *sign_in); /* may be NULL */

/* login.c: begins a session and answers the request. It takes both; `sign_in` may be NULL. */
void login_open(struct request *req, struct principal *principal, struct sign_in *sign_in);
