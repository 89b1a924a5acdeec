/* auth.h: who is asking, and whether they may. */
#pragma once

#include "admin/http/route.h"

/* Finds the request's user and checks the right that its route names. False once it has replied, or
 * while the request is undecided. */
bool auth_admit(struct request *req);

/* The same for a handler of a public route, where some requests need more. */
bool auth_require(struct request *req, enum right needed);

/* For a public route that has let the request in: it sees what the monitoring tag shows, and no
 * more. */
void auth_act_as_monitor(struct request *req);

/* From this machine, and not passed on by a proxy that runs here. */
bool auth_is_local(const struct request *req);

/* The principal, if the password is right and it may use the API from where the request came. The
 * caller releases it. NULL if the request has been refused, or is undecided. */
struct principal *auth_check_password(struct request *req, struct bytes name,
                                      struct bytes password);

/* A page sets this header to say that it wants its cookie honoured, and no login dialog. Another
 * site's page cannot, as the API grants no cross-origin request. */
#define CONSOLE_HEADER "X-Requested-With"

/* login.c: "username" and "password" from the body. False once it has replied. */
bool login_read_credentials(struct request *req, struct credentials *out);

/* login.c: the principal whose session cookie came with the request, borrowed, or NULL. */
struct principal *login_find_principal(struct request *req);
