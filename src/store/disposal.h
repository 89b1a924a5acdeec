/* disposal.h: files that the ledger no longer lists. They are unlinked in the background, but a few
 * full segments are kept briefly as spares, for a busy log to rename and overwrite. A sync that
 * need not allocate blocks or change a size takes a quarter to a half less time, and half the CPU.
 * The old records do no harm, since their checksums cover the old file's number. */
#pragma once

#include "store/state.h"

void disposal_init(struct store *store);
void disposal_unlink(struct store *store, const struct file_ids *files);
void disposal_keep_spares(struct store *store, const struct file_ids *files);
struct file_id disposal_take_spare(struct store *store); /* its number is 0 if there is no spare */
void disposal_drop_spares(struct store *store);
