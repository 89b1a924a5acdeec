/* auth.h: who is asking, and whether they may. */
#pragma once

#include "admin/http/route.h"

/* Finds the request's user and checks the right that its route names. False once it has replied. */
bool auth_admit(struct request *req);

/* The same for a handler of a public route, where some requests need more. */
bool auth_require(struct request *req, enum right needed);

/* From this machine, and not passed on by a proxy that runs here. */
bool auth_is_local(const struct request *req);

/* The user, if the password is right and the user may use the API from where the request came.
 * Otherwise it replies 401 and returns NULL. */
const struct user *auth_check_password(struct request *req, struct bytes name,
                                       struct bytes password);

/* A page sets this header to say that it wants its cookie honoured, and no login dialog. Another
 * site's page cannot, as the API grants no cross-origin request. */
#define CONSOLE_HEADER "X-Requested-With"

/* login.c: the user whose session cookie came with the request, or NULL. */
const struct user *login_find_user(struct request *req);
