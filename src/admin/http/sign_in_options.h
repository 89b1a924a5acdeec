/* sign_in_options.h: how people log in to the API and the console. */
#pragma once

#include "auth/oauth2/options.h"

/* The console as a client of an OpenID provider. */
struct sign_in_client {
    const char *name;
    const char *server_id, *label;
    const char *client_id, *client_secret, *scopes;
    const char *provider_url, *metadata_url;
    json_t *authorization_params, *token_params; /* objects of texts, or NULL */
    bool is_disabled;
};

struct sign_in_options {
    bool is_enabled;
    bool refuses_passwords, hides_password_form;
    struct sign_in_client clients[1 + OAUTH_NAMED_MAX]; /* as written; the first has no name */

    /* One for each button. They own nothing. */
    struct sign_in_offer {
        struct sign_in_client client;
        struct provider_options provider;
    } offers[1 + OAUTH_NAMED_MAX];
    size_t offer_count;
};
