/* quantity.h: sizes and fractions as operators write them. */
#pragma once

#include "base/bytes.h"

/* "1000", "50MB", "1.5 GiB". As in RabbitMQ, K and KB (or M, G, T, P) are powers of 1000, and Ki
 * and KiB powers of 1024. False if it is not a size or does not fit. */
bool quantity_parse_bytes(struct bytes text, uint64_t *bytes);

/* Decimal digits with at most one point: "0.6", ".5", "2". */
bool quantity_parse_decimal(struct bytes text, double *value);
