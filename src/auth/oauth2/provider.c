#include "auth/oauth2/provider.h"

#include "auth/backend.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/percent.h"

#include <strings.h>

enum {
    FETCHES_APART_MS = 2000,
    KEYS_TRUSTED_MS = 5 * 60 * 1000, /* then they are read again, so that a withdrawn one ends */
    FETCH_TIMEOUT_MS = (SERVICE_TIMEOUT_MS - FETCHES_APART_MS) / 2, /* metadata, and then keys */
    DOCUMENT_MAX_BYTES = 1024 * 1024,
};

static const char *const endpoint_names[ENDPOINT_KINDS] = {
    "jwks_uri", "authorization_endpoint", "token_endpoint", "end_session_endpoint"};

static bool has_scheme(const char *url, const char *scheme) {
    return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

const char *provider_endpoint(const struct provider *provider, enum endpoint_kind kind) {
    const char *chosen = provider->options->endpoints[kind];
    if (chosen != NULL)
        return chosen;
    /* An issuer that is reached over TLS may send nothing in the clear, and a browser is sent to
     * nothing but a site. */
    const char *url = json_string_value(json_object_get(provider->metadata, endpoint_names[kind]));
    return url != NULL && (has_scheme(url, "https://") ||
                           (has_scheme(url, "http://") &&
                            has_scheme(provider->options->issuer, "http://")))
               ? url
               : NULL;
}

bool provider_publishes(const struct provider *provider) {
    return provider->options->issuer != NULL || provider->options->endpoints[ENDPOINT_KEYS] != NULL;
}

static bool is_stale(const struct provider *provider) {
    return provider->loop->now_ms - provider->fetched_ms > KEYS_TRUSTED_MS;
}

static void begin(struct timer *pause);

static void schedule(struct provider *provider) {
    provider->pause.run = begin;
    if (provider->fetch == NULL && !timer_is_running(&provider->pause))
        timer_start(provider->loop, &provider->pause,
                    subtract_saturating(provider->next_fetch_ms, provider->loop->now_ms));
}

static void finish(struct provider *provider, const char *failure) {
    if (failure != NULL)
        logger_write(&provider->loop->logger, LEVEL_WARNING, "%s", failure);
    for (struct list_node *node; (node = list_pop_front(&provider->served)) != NULL;) {
        struct provider_wait *wait = container_of(node, struct provider_wait, in_provider);
        wait->done(wait, failure);
    }
    if (!list_is_empty(&provider->waiting))
        schedule(provider);
}

/* NULL once it has reported the failure. */
static json_t *read_document(struct provider *provider, const struct web_reply *reply,
                             const char *what, const char *needed) {
    provider->fetch = NULL;
    json_t *document = reply->status == 200 && reply->body.len > 0
                           ? json_loadb((const char *)reply->body.data, reply->body.len, 0, NULL)
                           : NULL;
    if (json_object_get(document, needed) != NULL)
        return document;
    json_decref(document);
    struct error why;
    if (reply->status == 0)
        error_set(&why, REPLY_PLAIN, "cannot fetch the OAuth 2 %s: %s", what, reply->failure);
    else
        error_set(&why, REPLY_PLAIN,
                  "cannot fetch the OAuth 2 %s: the answer, with status %u, has no '%s'", what,
                  reply->status, needed);
    finish(provider, why.text);
    return NULL;
}

static void get(struct provider *provider, const char *url,
                void (*done)(void *, const struct web_reply *)) {
    provider->fetch = web_fetch(
        provider->web,
        &(struct web_request){url, .tls = &provider->options->tls, .timeout_ms = FETCH_TIMEOUT_MS,
                              .most_bytes = DOCUMENT_MAX_BYTES, .done = done, .context = provider});
}

static void got_keys(void *context, const struct web_reply *reply) {
    struct provider *provider = context;
    json_t *document = read_document(provider, reply, "signing keys", "keys");
    if (document == NULL)
        return;
    json_decref(provider->published_keys);
    provider->published_keys = json_object();
    const json_t *keys = json_object_get(document, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        const char *id = json_string_value(json_object_get(key, "kid"));
        const char *type = json_string_value(json_object_get(key, "kty"));
        const char *use = json_string_value(json_object_get(key, "use"));
        /* Whoever can read a symmetric key can sign with it. */
        if (id != NULL && type != NULL && strcasecmp(type, "oct") != 0 &&
            (use == NULL || strcmp(use, "sig") == 0))
            json_object_set(provider->published_keys, id, key);
    }
    json_decref(document);
    provider->fetched_ms = provider->loop->now_ms;
    finish(provider, NULL);
}

static void get_keys(struct provider *provider) {
    const char *url = provider_endpoint(provider, ENDPOINT_KEYS);
    if (url != NULL)
        get(provider, url, got_keys);
    else
        finish(provider, "the OAuth 2 issuer names no https address as its jwks_uri");
}

static void got_metadata(void *context, const struct web_reply *reply) {
    struct provider *provider = context;
    json_t *document = read_document(provider, reply, "discovery document", "issuer");
    if (document == NULL)
        return;
    json_decref(provider->metadata);
    provider->metadata = document;
    if (provider->own_keys != NULL) {
        get_keys(provider);
        return;
    }
    provider->fetched_ms = provider->loop->now_ms;
    finish(provider, NULL);
}

static void get_metadata(struct provider *provider) {
    const struct provider_options *options = provider->options;
    size_t len = strlen(options->issuer);
    struct buffer url = {0};
    const char *path = options->discovery_path;
    if (path == NULL)
        buffer_printf(&url, "%s", options->issuer);
    else
        buffer_printf(&url, "%.*s/%s", (int)(len - (options->issuer[len - 1] == '/')),
                      options->issuer, path + (*path == '/'));
    if (options->discovery_params != NULL && strchr((char *)url.data, '?') == NULL)
        write_u8(&url, '?');
    const char *name;
    json_t *value;
    json_object_foreach(options->discovery_params, name, value) {
        percent_put_field(&url, name, bytes_of(json_string_value(value)));
    }
    write_u8(&url, 0);
    get(provider, (const char *)url.data, got_metadata);
    buffer_free(&url);
}

bool provider_needs_metadata(const struct provider *provider) {
    const char *const *chosen = provider->options->endpoints;
    if (provider->options->issuer == NULL ||
        (chosen[ENDPOINT_AUTHORIZATION] != NULL && chosen[ENDPOINT_TOKEN] != NULL))
        return false;
    return provider->metadata == NULL || is_stale(provider);
}

static void begin(struct timer *pause) {
    struct provider *provider = container_of(pause, struct provider, pause);
    provider->next_fetch_ms = provider->loop->now_ms + FETCHES_APART_MS;
    for (struct list_node *node; (node = list_pop_front(&provider->waiting)) != NULL;)
        list_push_back(&provider->served, node);
    if (provider->own_keys == NULL || provider->options->endpoints[ENDPOINT_KEYS] == NULL)
        get_metadata(provider);
    else
        get_keys(provider);
}

/* Before any keys are known, a fetch that is under way is as good as a new one. */
void provider_refresh(struct provider *provider, struct provider_wait *wait) {
    bool joins = provider->fetch != NULL && provider->published_keys == NULL;
    list_push_back(joins ? &provider->served : &provider->waiting, &wait->in_provider);
    schedule(provider);
}

json_t *provider_key(struct provider *provider, const char *id) {
    json_t *key = json_object_get(provider->published_keys, id);
    if (key != NULL && is_stale(provider))
        schedule(provider);
    return key != NULL ? key : json_object_get(provider->own_keys, id);
}

void provider_free(struct provider *provider) {
    web_cancel(&provider->fetch);
    timer_stop(provider->loop, &provider->pause);
    json_decref(provider->own_keys);
    json_decref(provider->metadata);
    json_decref(provider->published_keys);
}
