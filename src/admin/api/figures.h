/* figures.h: one number for each of thousands of things, packed for a call between nodes. */
#pragma once

#include "admin/api/list_query.h"

/* The arguments that ask for `member` of these entries, by their keys' ids. */
json_t *figures_ask(const struct list_entry *entries, size_t count, struct bytes member);

/* A procedure's result. `measure` returns false if this node has no such figure for that id. */
json_t *figures_answer(const json_t *args, bool (*measure)(void *ctx, uint64_t id, uint64_t *value),
                       void *ctx);
struct bytes figures_member(const json_t *args);

/* Adds up the results of remote_gather. */
void figures_sum(json_t *answers, struct figure *sums, size_t count);
