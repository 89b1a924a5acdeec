/* remote.h: what the back ends share that ask a service: one call for each question, however many
 * wait for it, and the cache of their answers. */
#pragma once

#include "auth/backend.h"

#include <openssl/sha.h>

struct remote_backend;

/* One question on its way. A back end's thread may read the question until auth_call_end. */
struct auth_call {
    struct remote_backend *remote;
    bool is_login;
    /* The question. A NUL follows each of its texts. For a check, `credentials` has the principal's
     * name and origin. */
    struct credentials credentials;
    struct permission permission;
    struct bytes tags, rights;
    void *work; /* the back end's own */

    struct name_node named;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct bytes texts; /* owns those of the question, and later of the answer */
    struct list waiters;
    enum verdict verdict;
    struct accepted_login identity;
    struct bytes reason;
    uint64_t expires_ms;
};

struct cache_options {
    uint64_t ttl_ms; /* 0 keeps nothing */
    bool keeps_refusals;
};

/* A back end embeds this, and sets the first fields and backend.name before remote_init. */
struct remote_backend {
    struct auth_backend backend;
    /* Ends in auth_call_end, within the call or later. */
    void (*start)(struct auth_call *call);
    /* Nobody waits for it any more. False if it cannot be stopped, and will still end. */
    bool (*withdraw)(struct auth_call *call);
    void (*destroy)(struct remote_backend *remote);
    void (*close)(struct remote_backend *remote); /* optional: at remote_close */
    bool heeds_origin; /* its answers may depend on where a client comes from */

    struct loop *loop;
    struct cache_options cache;
    struct name_map open, kept; /* calls, by digest; the oldest answer comes first */
    struct list due;            /* waiters whose answer was in the cache */
    struct task answer_due;
    struct timer expiry;
    uint64_t serial;
    bool is_closed;
    struct backend_health health;
};

enum { REMOTE_MOST_OPEN = 20000, REMOTE_MOST_KEPT = 100000 };

void remote_init(struct remote_backend *remote, struct loop *loop, struct cache_options cache);
/* After every query. It is destroyed once its calls have ended. */
void remote_close(struct remote_backend *remote);

/* `identity` is for a login that is allowed, and `reason` for any other verdict. */
void auth_call_end(struct auth_call *call, enum verdict verdict,
                   const struct accepted_login *identity, const char *reason);
