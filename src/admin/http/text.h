/* text.h: splitting and escaping the small pieces of text that URLs and documents hold. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* Takes what comes before the first separator off *rest, and the separator too. */
struct bytes text_take_until(struct bytes *rest, char separator);
struct bytes text_trim(struct bytes text); /* of spaces */

/* Appends `text` as one segment of a URL's path. */
void text_put_escaped(struct buffer *out, struct bytes text);
