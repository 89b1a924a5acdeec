/* vhost_defaults.h: the keys under default_users, default_policies and default_limits, which say
 * what each new vhost starts with. */
#pragma once

#include "node/config.h"

/* A new reference, in the shape that admin/definitions/vhost_defaults.h takes. It complains to
 * `config` of each key that it cannot use. */
json_t *vhost_defaults_read(struct config *config);
