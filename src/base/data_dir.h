/* data_dir.h: where the broker keeps its data, and so where coneyctl looks for it, when neither is
 * told. */
#pragma once

#include <stdbool.h>

#define DATA_DIR_OF_PACKAGE "/var/lib/coney"

/* The first of $CONEY_DATA_DIR; $RABBITMQ_MNESIA_DIR; the node's name under $RABBITMQ_MNESIA_BASE;
 * the package's directory, if this user may write there; and coney under $XDG_DATA_HOME or
 * ~/.local/share. `node` is for node_name_complete. The caller frees the result. */
char *data_dir_of(const char *node);
char *data_dir_default(void); /* of the node that the environment names */

/* Whether that directory comes from one of the three variables. */
bool data_dir_is_named(void);
