/* backends.h: the back ends that the configuration names, and their chains. */
#pragma once

#include "node/auth_config.h"

struct backends {
    struct remote_backend *remotes[BACKEND_KINDS];
    struct auth_link chain[CHAIN_MAX + 2], http_chain[CHAIN_MAX + 1];
};

/* `last`, if there is one, ends the chain. Close them even after a failure. */
bool backends_open(struct backends *backends, struct os *os, struct web *web,
                   const struct auth_config *config, const struct auth_backend *last,
                   struct error *err);
void backends_close(struct backends *backends);
