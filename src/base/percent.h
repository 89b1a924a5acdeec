/* percent.h: the %XX escapes of URLs and forms. */
#pragma once

#include "base/buffer.h"

/* Appends `text` with all but letters, digits and "-._~" escaped. */
void percent_encode(struct buffer *out, struct bytes text);

/* Appends "name=value" to a form or a query, after a '&' unless `out` is empty or ends in '?'. */
void percent_put_field(struct buffer *out, const char *name, struct bytes value);

/* Takes one byte off a text that is not empty. -1 for a bad escape. */
int percent_take(struct bytes *text, bool plus_is_space);
