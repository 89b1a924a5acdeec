/* uri.h: where one end of a link is: amqp[s]://[USER[:PASSWORD]@][HOST][:PORT][/VHOST][?OPTIONS].
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { URI_MAX_BYTES = 8192 };

enum uri_option {
    URI_CACERTFILE,
    URI_CERTFILE,
    URI_KEYFILE,
    URI_KEY_PASSWORD,
    URI_VERIFY,
    URI_SERVER_NAME,
    URI_DEPTH,
    URI_VERSIONS,
    URI_HEARTBEAT,
    URI_IDLE_TIME_OUT,
    URI_CONNECTION_TIMEOUT,
    URI_FRAME_MAX,
    URI_AUTH_MECHANISM,
    URI_SASL,
    URI_HOSTNAME,
    URI_OPTIONS
};

/* The texts are owned and decoded. One that the URI does not give is NULL. */
struct uri {
    bool is_tls;
    char *host; /* NULL means this broker */
    uint16_t port;
    char *user, *password, *vhost;
    char *options[URI_OPTIONS];
    char *shown; /* without the login and the options: the only form for logs and headers */
};

/* The error never quotes the text, which may hold a password. On failure there is nothing to free.
 */
bool uri_parse(struct bytes text, struct uri *out, struct error *err);
void uri_free(struct uri *uri);

uint64_t uri_number(const struct uri *uri, enum uri_option option, uint64_t otherwise);
bool uri_option_is(const struct uri *uri, enum uri_option option, const char *value);

static inline struct bytes uri_vhost(const struct uri *uri) {
    return bytes_of(uri->vhost != NULL ? uri->vhost : "/");
}
