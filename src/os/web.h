/* web.h: a node's outgoing HTTP requests. libcurl makes them, on a thread of their own. They follow
 * no redirect and use no proxy. */
#pragma once

#include "os/tls.h"

struct os;
struct web;
struct web_fetch;

struct web_reply {
    unsigned status;     /* 0 if there is none */
    const char *failure; /* then this says why */
    struct bytes body;
};

/* Everything is copied. */
struct web_request {
    const char *url;
    bool is_post;
    struct bytes form;             /* the body of a POST */
    const char *headers[2];        /* "Name: value", or NULL */
    const struct tls_options *tls; /* NULL verifies by the system's authorities */
    uint64_t timeout_ms;
    uint64_t connect_timeout_ms; /* optional */
    size_t most_bytes;           /* of the reply's body */
    /* Called once, in a later turn. The fetch has ended, and the reply is borrowed. */
    void (*done)(void *context, const struct web_reply *reply);
    void *context;
};

struct web *web_new(struct os *os); /* one for a node; it costs nothing until it is loaded */
void web_free(struct web **web);    /* cancel its fetches first */

/* Loads libcurl, unless that is done. It must have worked before the first fetch. */
bool web_load(struct web *web, struct error *err);

struct web_fetch *web_fetch(struct web *web, const struct web_request *request);
void web_cancel(struct web_fetch **fetch); /* clears it; may be NULL */
