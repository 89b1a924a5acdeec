/* reserve.h: files that take up space and inodes until the disk runs out, so that consumers can
 * then drain it. */
#pragma once

#include "store/state.h"

uint64_t reserve_file_count(const struct store *store); /* as of the last measurement */
bool reserve_take(struct store *store);                 /* all of it or none */
void reserve_remove(struct store *store);
