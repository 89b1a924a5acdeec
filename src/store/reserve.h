/* reserve.h: placeholder files that hold space and inodes. They are deleted when the disk fills, so
 * that consumers can still drain it. */
#pragma once

#include "store/state.h"

uint64_t reserve_file_count(const struct store *store); /* as of the last measurement */
bool reserve_take(struct store *store);                 /* creates all its files, or none */
void reserve_remove(struct store *store);
