/* upgrade.h: the HTTP request that opens a WebSocket (RFC 6455, section 4), and its answer. */
#pragma once

#include "base/buffer.h"

struct protocol;
struct websocket_options;

enum { UPGRADE_MAX_BYTES = 16 * 1024, UPGRADE_MAX_HEADERS = 100 };

/* A request with one of these has come through a proxy, so its address says nothing. Any client can
 * forge their values, so only their presence counts. NULL ends the list. */
extern const char *const forwarding_headers[];

/* A browser opens a WebSocket for a page of any site, and adds what it has stored for the broker.
 */
struct page_trust {
    bool is_local;       /* the page, if there is one, may count as being on this machine */
    bool may_use_logins; /* it may use the browser's stored password and certificate */
};

struct upgrade_outcome {
    const char *refusal; /* for the log; NULL if it is accepted */
    struct page_trust trust;
    struct bytes login; /* "user:password" of Basic authentication, or empty. The caller frees it */
};

/* Returns 0 until `input` holds the whole request or too much. Then it appends the answer to `out`,
 * and returns the request's length. */
size_t upgrade_answer(struct bytes input, const struct websocket_options *options,
                      const struct protocol *protocol, struct buffer *out,
                      struct upgrade_outcome *outcome);
