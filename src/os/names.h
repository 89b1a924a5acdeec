/* names.h: the resolver. These calls block, so make them from a job of JOB_LOOKUP. */
#pragma once

#include "os/socket.h"

enum { HOST_NAME_SIZE = 256 };

/* Fills `out` with the first `capacity` addresses of `host`. Returns how many it has, which is 0 if
 * the name servers say that there is none, or -1 if they did not say. */
int names_resolve(struct os *os, const char *host, struct address *out, size_t capacity);

/* False if the address has no name. */
bool names_reverse(struct os *os, const struct address *address, char name[HOST_NAME_SIZE]);
