/* data_dir.h: where the broker keeps its data, and so where coneyctl looks for it, when neither is
 * told. */
#pragma once

#include <stdbool.h>

/* $CONEY_DATA_DIR if it is set; else /var/lib/coney, which the package creates, if this user may
 * write there; else coney under $XDG_DATA_HOME or ~/.local/share. The caller frees the result. */
char *data_dir_default(void);

/* Whether that is the directory of $CONEY_DATA_DIR. */
bool data_dir_is_named(void);
