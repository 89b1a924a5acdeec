/* http.h: requests to a broker's management API, over its Unix socket or a URL. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <curl/curl.h>

struct http {
    CURL *curl;
    char *base;  /* the URL without its login */
    char *place; /* the same or the socket's path, for messages */
    char *data_dir;
    int directory;      /* a descriptor of data_dir, or -1 */
    pid_t listener_pid; /* the process behind the socket once it has answered, if we can see it */
};

struct http_request {
    const char *method, *route;
    const char *header; /* may be NULL */
    struct bytes body;
    uint64_t timeout_ms; /* 0 is none */
};

struct http_reply {
    long status;
    struct buffer body;
    int64_t message_count;      /* from X-Message-Count, or -1 */
    struct buffer silent_nodes; /* from X-Silent-Nodes, separated by commas */
};

enum http_outcome { HTTP_ANSWERED, HTTP_NO_BROKER, HTTP_FORBIDDEN, HTTP_TIMED_OUT, HTTP_FAILED };

/* With a NULL `url`, uses the socket in `data_dir`. Call http_close whether or not it succeeds. */
bool http_open(struct http *http, const char *url, const char *data_dir, const char *ca_file,
               struct error *err);
void http_close(struct http *http); /* harmless on a zeroed one */

/* Replaces what `reply` held. Any outcome but HTTP_ANSWERED is explained in `err`. */
enum http_outcome http_send(struct http *http, struct http_request request,
                            struct http_reply *reply, struct error *err);
