/* relay.h: carries HTTP connections between os/socket.h and libmicrohttpd, over a socket pair each.
 * So ports, TLS and the descriptor budget work for HTTP exactly as they do for AMQP, and a client
 * that leaves is noticed even while libmicrohttpd has its connection suspended. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "os/socket.h"

struct relay {
    struct loop *loop;
    struct socket *client, *server; /* both NULL once the relay has ended */
    struct address local, peer;
    bool is_tls;
    bool is_busy;                /* the client is waiting for a handler, so it is not idle */
    bool client_ended;           /* it sends no more, and has left or only waits for its replies */
    bool server_done;            /* the HTTP library has let go of its end */
    bool has_asked, has_replied; /* any byte has come from the client, and from the library */
    uint64_t requests;           /* that the library has understood */
    uint64_t too_large;          /* the request, from 1, whose chunks announce too much; or 0 */
    uint64_t max_body_bytes;
    struct chunk_meter *chunks;
    struct timer idle;
    struct list *all; /* its list, which has the relay that was quiet the longest first */
    struct list_node in_all;
};

/* Takes over `client`. Returns the descriptor of the other end in *server_fd, or NULL if there is
 * none to be had. The relay frees itself once it has ended and relay_release has been called. */
struct relay *relay_new(struct os *os, struct list *all, struct socket *client,
                        uint64_t max_body_bytes, int *server_fd);
void relay_release(struct relay *relay);

/* Restarts the client's one-minute timeout. Header bytes do not, so a header cannot be trickled. */
void relay_note_progress(struct relay *relay);

/* Closes both sockets; the client still gets what was on its way. Harmless if it has ended. */
void relay_end(struct relay *relay);

static inline bool relay_has_ended(const struct relay *relay) {
    return relay->client == NULL;
}

/* Whether the request that the library is reading is to be closed for the size of its chunks. */
static inline bool relay_is_too_large(const struct relay *relay) {
    return relay->too_large != 0 && relay->too_large == relay->requests;
}
