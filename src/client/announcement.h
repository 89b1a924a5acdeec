/* announcement.h: what the broker says of itself when a connection opens, in any protocol. */
#pragma once

#include "base/buffer.h"

struct client_server;

/* Appends fields whose values are all strings: product, version, cluster_name and so on. */
void announcement_put(struct buffer *out, const struct client_server *server);
