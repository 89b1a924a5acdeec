/* A login finds the token's key, fetching it if need be, and has a worker check the signature.
 * Checks are then answered from the token's scopes. */
#include "auth/oauth2/oauth2.h"

#include "auth/oauth2/scopes.h"
#include "auth/oauth2/token.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/job.h"
#include "os/os.h"

enum { KEY_FILE_MAX_BYTES = 64 * 1024 };

struct oauth2 {
    struct remote_backend remote;
    struct os *os;
    const struct oauth2_options *options;
    struct jose jose;
    struct provider providers[1 + OAUTH_NAMED_MAX];
};

struct inspection {
    struct oauth2 *self;
    struct auth_call *call;
    struct token token;
    const struct resource_server *server;
    const char *key_id;
    struct provider_wait wait;

    json_t *key; /* set while the job is under way */
    struct job job;
    uint64_t wall_ms, expires_at_ms;
    bool is_valid;
    struct buffer rights, tags;
    struct error reason;
};

static void inspection_free(struct inspection *in) {
    list_remove(&in->wait.in_provider);
    token_free(&in->token);
    json_decref(in->key);
    buffer_free(&in->rights);
    buffer_free(&in->tags);
    free(in);
}

static void refuse(struct inspection *in, enum verdict verdict) {
    auth_call_end(in->call, verdict, NULL, in->reason.text);
    inspection_free(in);
}

static void inspect(struct job *job) {
    struct inspection *in = container_of(job, struct inspection, job);
    in->is_valid =
        (token_verify(&in->self->jose, &in->token, in->key) ||
         error_set(&in->reason, REPLY_PLAIN, "the token's signature is not that of key '%.80s'",
                   in->key_id)) &&
        token_check_times(&in->token, in->server, in->wall_ms, &in->expires_at_ms, &in->reason) &&
        scopes_gather(in->token.claims, in->server, &in->rights, &in->tags, &in->reason);
}

static void inspected(struct job *job) {
    struct inspection *in = container_of(job, struct inspection, job);
    if (!in->is_valid) {
        refuse(in, VERDICT_DENY);
        return;
    }
    auth_call_end(in->call, VERDICT_ALLOW,
                  &(struct accepted_login){token_user(&in->token, in->server),
                                           buffer_bytes(&in->tags), in->expires_at_ms,
                                           .rights = buffer_bytes(&in->rights)},
                  NULL);
    inspection_free(in);
}

static struct provider *provider_of(const struct inspection *in) {
    return &in->self->providers[in->server->provider];
}

static bool inspect_if_key_is_known(struct inspection *in) {
    in->key = json_deep_copy(provider_key(provider_of(in), in->key_id));
    in->wall_ms = in->self->remote.loop->wall_ms;
    if (in->key != NULL)
        job_submit(in->self->os, JOB_HANDSHAKE, &in->job);
    return in->key != NULL;
}

static void keys_fetched(struct provider_wait *wait, const char *failure) {
    struct inspection *in = container_of(wait, struct inspection, wait);
    if (inspect_if_key_is_known(in))
        return;
    error_set(&in->reason, REPLY_PLAIN, "the token's key '%.80s' is not known%s%s", in->key_id,
              failure != NULL ? ": " : "", failure != NULL ? failure : "");
    refuse(in, failure != NULL ? VERDICT_FAILED : VERDICT_DENY);
}

static void start(struct auth_call *call) {
    struct oauth2 *self = container_of(call->remote, struct oauth2, remote);
    struct inspection *in = call->work = memory_alloc(sizeof *in);
    *in = (struct inspection){self, call, .wait.done = keys_fetched,
                              .job = {.run = inspect, .done = inspected}};
    if (!token_parse(&self->jose, call->credentials.password, &in->token, &in->reason) ||
        (in->server = token_audience(&in->token, self->options, &in->reason)) == NULL ||
        !token_check_algorithm(&in->token, provider_of(in)->options->algorithms, &in->reason)) {
        refuse(in, VERDICT_DENY);
        return;
    }
    in->key_id = json_string_value(json_object_get(in->token.header, "kid"));
    if (in->key_id == NULL)
        in->key_id = provider_of(in)->options->default_key;
    if (inspect_if_key_is_known(in))
        return;
    if (provider_publishes(provider_of(in)))
        provider_refresh(provider_of(in), &in->wait);
    else
        keys_fetched(&in->wait, NULL);
}

static bool withdraw(struct auth_call *call) {
    struct inspection *in = call->work;
    if (in->key != NULL)
        return false;
    inspection_free(in);
    return true;
}

static enum verdict decide(struct access *access, const struct permission *permission,
                           const char **cause) {
    (void)cause;
    return scopes_allow(access->principal->rights, permission) ? VERDICT_ALLOW : VERDICT_DENY;
}

static void describe(const struct principal *principal, struct buffer *lines) {
    write_bytes(lines, principal->rights);
}

static void destroy(struct remote_backend *remote) {
    free(container_of(remote, struct oauth2, remote));
}

static void close_providers(struct remote_backend *remote) {
    struct oauth2 *self = container_of(remote, struct oauth2, remote);
    for (size_t i = 0; i < self->options->provider_count; i++)
        provider_free(&self->providers[i]);
}

static bool load_keys(struct oauth2 *self, struct provider *provider, struct error *err) {
    const char *id;
    json_t *file;
    json_object_foreach(provider->options->key_files, id, file) {
        struct buffer text = {0};
        int failure = file_load(self->os, json_string_value(file), KEY_FILE_MAX_BYTES, &text);
        json_t *key = failure >= 0 ? key_parse(&self->jose, buffer_bytes(&text)) : NULL;
        buffer_free(&text);
        if (json_object_set_new(provider->own_keys, id, key) != 0)
            return error_set(
                err, REPLY_PLAIN, "cannot read the key %s: %s", json_string_value(file),
                failure < 0 ? file_error_text(failure)
                            : "expected an RSA or EC public key or certificate in PEM, or a JWK");
    }
    return true;
}

struct remote_backend *oauth2_new(struct os *os, struct web *web,
                                  const struct oauth2_options *options, struct cache_options cache,
                                  struct error *err) {
    struct oauth2 *self = memory_alloc(sizeof *self);
    *self =
        (struct oauth2){{{"oauth2", .takes_tokens = true, .decide = decide, .describe = describe},
                         start,
                         withdraw,
                         destroy,
                         .close = close_providers},
                        os,
                        .options = options};
    remote_init(&self->remote, os_loop(os), cache);
    self->remote.backend.ask = NULL;
    bool ok = jose_load(&self->jose, err);
    for (size_t i = 0; i < options->provider_count; i++) {
        struct provider *provider = &self->providers[i];
        *provider =
            (struct provider){&options->providers[i], os_loop(os), web, .own_keys = json_object()};
        ok = ok && load_keys(self, provider, err) &&
             (!provider_publishes(provider) || web_load(web, err));
    }
    if (!ok)
        remote_close(&self->remote);
    return ok ? &self->remote : NULL;
}
