/* chunks.h: follows the requests on a connection, to learn the size that each chunk of a body
 * announces. libmicrohttpd does not tell, and would wait for a chunk of any size. */
#pragma once

#include "base/bytes.h"

struct chunk_meter;

struct chunk_meter *chunk_meter_new(uint64_t limit_bytes); /* free() frees it */

/* Returns false once a body is announced to be over the limit. Then it cuts *data off there, and
 * sets *ending to bytes that complete the announcement and begin the chunk. What is not HTTP
 * passes, for libmicrohttpd to refuse. */
bool chunk_meter_feed(struct chunk_meter *meter, struct bytes *data, struct bytes *ending);

uint64_t chunk_meter_requests(const struct chunk_meter *meter); /* how many have begun */
