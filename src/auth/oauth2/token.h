/* token.h: a JSON Web Token: its parts, its signature, and the claims that decide a login. */
#pragma once

#include "auth/oauth2/options.h"
#include "base/library.h"

#include <jose/jose.h>
#include <jose/openssl.h>

#define JOSE_FUNCTIONS(X)                                                                          \
    X(jose_b64_dec_load)                                                                           \
    X(jose_cfg)                                                                                    \
    X(jose_cfg_decref) X(jose_cfg_set_err_func) X(jose_jws_ver) X(jose_openssl_jwk_from_EVP_PKEY)

struct jose {
    JOSE_FUNCTIONS(LIBRARY_MEMBER)
};

bool jose_load(struct jose *jose, struct error *err);

/* A JSON Web Key from a file's text: one in JSON, a public key in PEM, or a certificate. */
json_t *key_parse(const struct jose *jose, struct bytes text);

struct token {
    json_t *signed_parts, *header, *claims;
};

/* Nothing in it is to be trusted before token_verify. Free it even after a failure. */
bool token_parse(const struct jose *jose, struct bytes text, struct token *out, struct error *err);
void token_free(struct token *token);

const struct resource_server *
token_audience(const struct token *token, const struct oauth2_options *options, struct error *err);
bool token_check_algorithm(const struct token *token, const json_t *allowed, struct error *err);

bool token_verify(const struct jose *jose, const struct token *token, const json_t *key);

/* Sets *expires_at_ms, to 0 if it may and does last for ever. */
bool token_check_times(const struct token *token, const struct resource_server *server,
                       uint64_t wall_ms, uint64_t *expires_at_ms, struct error *err);
struct bytes token_user(const struct token *token, const struct resource_server *server);
