/* sasl.h: the mechanisms of auth_mechanisms, for every protocol that logs in by SASL. */
#pragma once

#include "client/client.h"

enum { SASL_MECHANISM_COUNT = 4 };

/* Fills in the names of those that this client may use, and returns how many there are. */
size_t sasl_offered(const struct client *client, const char *names[SASL_MECHANISM_COUNT]);

/* Logs in, and sets the client's mechanism. COMMAND_INVALID if that is not offered, SYNTAX_ERROR
 * for a malformed response, ACCESS_REFUSED (which it has logged) or REPLY_UNDECIDED. */
bool sasl_log_in(struct client *client, struct bytes mechanism, struct bytes response,
                 struct error *err);
/* The same for a client that has logged in, as client_log_in_again. COMMAND_INVALID for another
 * mechanism. */
bool sasl_log_in_again(struct client *client, struct bytes mechanism, struct bytes response,
                       struct error *err);
