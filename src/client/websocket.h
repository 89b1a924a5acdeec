/* websocket.h: a WebSocket between a client's socket and its protocol. The protocol receives the
 * payloads as one stream, and frames what it sends with client_frame_output (client.h). */
#pragma once

#include "client/upgrade.h"

struct client;
struct credentials;
struct websocket;

enum websocket_kind {
    WEBSOCKET_BINARY,
    WEBSOCKET_TEXT, /* binary all the same if it is not UTF-8, on which a browser would hang up */
};

struct websocket *websocket_new(struct client *client);
void websocket_close(struct websocket **websocket); /* sends the closing frame; it may be NULL */

size_t websocket_received(struct websocket *websocket, struct bytes data);
/* Whether the protocol has been told that the peer has gone. */
bool websocket_has_ended(const struct websocket *websocket);
void websocket_frame_output(struct websocket *websocket, size_t start, enum websocket_kind kind);

struct page_trust websocket_trust(const struct websocket *websocket); /* all, for NULL */
/* The login of the request's Basic authentication. False without one, or if the page may not use
 * it. */
bool websocket_credentials(const struct websocket *websocket, struct credentials *out);
