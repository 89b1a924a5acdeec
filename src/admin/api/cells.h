/* cells.h: the values of one row that a listing filters or sorts by, packed into bytes. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

struct cursor;

struct cells {
    struct buffer *out;
    bool are_texts; /* for a filter, which reads every value as text */
};

void cells_add_text(struct cells *cells, struct bytes text);
void cells_add_number(struct cells *cells, double number); /* not if they are texts */
void cells_add_flag(struct cells *cells, struct bytes name, bool is_set);
/* A table is read as its names and values, and a flag that is set as its name. NULL adds nothing,
 * so the next member takes its place. */
void cells_add_json(struct cells *cells, struct bytes name, json_t *value);

struct bytes cells_next_text(struct cursor *texts);
int cells_compare(struct bytes a, struct bytes b);
