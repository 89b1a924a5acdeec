/* seed.h: the virtual host and the user that a new broker starts with. */
#pragma once

#include "admin/admin.h"
#include "node/config.h"

/* Makes them, unless another node has done so first. `done` is as for catalog_submit, and does not
 * come after a failure. */
bool seed_catalog(const struct admin_options *node, const struct config *config, catalog_done *done,
                  void *context, struct error *err);
