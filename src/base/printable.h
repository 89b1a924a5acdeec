/* printable.h: someone else's text, made safe to show in a terminal. */
#pragma once

#include "base/buffer.h"

/* Appends `text` with each byte of a control character, or of what is not UTF-8, as \t, \n, \r or
 * \xNN, so that it can neither forge a row or a column nor steer the terminal. */
void write_printable(struct buffer *out, struct bytes text);
