/* target.h: a broker's address and login, from an amqp or amqps URI. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct target {
    char *host, *user, *password, *vhost;
    uint16_t port;
    struct tls_context *tls; /* NULL for amqp */
};

/* Call target_free whether or not it succeeds. An error never quotes the password. */
bool target_init(struct target *target, const char *uri, const char *ca_file, bool verify,
                 struct error *err);
void target_free(struct target *target);
