/* http.h: the back end that puts each login and check to a web service, as a form. */
#pragma once

#include "auth/remote.h"
#include "os/web.h"

struct http_auth_options {
    const char *user_url, *vhost_url, *resource_url, *topic_url;
    bool posts;
    uint64_t timeout_ms, connect_timeout_ms;
    struct tls_options tls;
};

/* The options must outlive it. End it with remote_close. */
struct remote_backend *http_auth_new(struct loop *loop, struct web *web,
                                     const struct http_auth_options *options,
                                     struct cache_options cache, struct error *err);
