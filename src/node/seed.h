/* seed.h: the virtual host and the user that a new broker starts with. */
#pragma once

#include "node/config.h"

/* Makes them, unless another node has done so first. `done` is as for catalog_submit. */
struct catalog_request *seed_catalog(struct catalog *catalog, struct os *os,
                                     const struct config *config, catalog_done *done,
                                     void *context);
