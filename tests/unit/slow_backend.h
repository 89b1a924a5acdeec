/* slow_backend.h: an authentication back end that answers everything later.
 *
 * It knows every user whose name starts with "ext", none of whom is in the catalog, and gives them
 * the management tag. The password is a number: the login's lifetime in ms, or 0 for no expiry. It
 * allows everything but the vhosts, names and routing keys that start with "no". */
#pragma once

#include "auth/backend.h"

struct slow_backend {
    struct auth_backend backend;
    struct loop *loop; /* set it before the first login */
    uint64_t delay_ms;
    const char *denied, *ignored; /* a further name that it refuses, and one that gets no answer */
    unsigned checks, open;        /* how many it was asked, and how many queries it holds */
};

void slow_backend_init(struct slow_backend *slow, uint64_t delay_ms); /* it must not move */
