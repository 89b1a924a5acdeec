/* base64.h: the standard alphabet, with padding. Both functions append to `out`. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

void base64_encode(struct buffer *out, struct bytes data);
bool base64_decode(struct buffer *out, struct bytes text); /* white space is skipped */
