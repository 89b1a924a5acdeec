/* oauth2.h: the back end that takes a signed token for a password. */
#pragma once

#include "auth/oauth2/provider.h"
#include "auth/remote.h"

/* The options must outlive it. End it with remote_close. */
struct remote_backend *oauth2_new(struct os *os, struct web *web,
                                  const struct oauth2_options *options, struct cache_options cache,
                                  struct error *err);
