/* columns.h: picking members out of JSON by dotted paths, such as "message_stats.publish". */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

/* Keeps only what the comma-separated paths name, in an object or in each object of an array. It
 * takes the reference to `value`. With no paths, NULL included, it keeps everything. */
json_t *columns_select(const char *paths, json_t *value);

/* Borrowed; NULL if it is not there. */
json_t *columns_find(struct bytes path, json_t *value);
