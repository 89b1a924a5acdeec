/* sign_in.c: the authorization code flow with PKCE (RFC 7636). The broker redeems the code, so no
 * token and no client secret ever reaches the page. The page keeps the state and the verifier, so
 * any node can finish what another began. */
#include "admin/http/sign_in.h"

#include "admin/http/auth.h"
#include "admin/http/request.h"
#include "admin/http/sign_in_options.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/state.h"
#include "auth/backend.h"
#include "auth/oauth2/provider.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/percent.h"
#include "os/os.h"

#include <openssl/sha.h>

/* RabbitMQ's, so that a client that is registered for it needs no change. */
#define CALLBACK_PATH "/js/oidc-oauth/login-callback.html"

enum { RETRY_AFTER_MS = 5000, TOKENS_MAX_BYTES = 512 * 1024 };

struct sign_in {
    struct admin *admin;
    const struct sign_in_client *client;
    struct provider *provider;
    char *redirect_uri;
    bool is_local;

    struct request *req;    /* until the session has begun */
    struct sign_in **owner; /* the request's hold on it */
    struct provider_wait wait;
    void (*step)(struct sign_in *sign_in); /* once the provider's endpoints are known */
    struct web_fetch *fetch;
    struct answers answers;

    json_t *tokens; /* as the provider gave them */
    struct principal *principal;
    uint64_t renew_at_ms; /* since 1970 */
};

void sign_in_free(struct sign_in *s) {
    if (s == NULL)
        return;
    list_remove(&s->wait.in_provider);
    web_cancel(&s->fetch);
    answers_clear(&s->answers);
    principal_release(&s->principal);
    json_decref(s->tokens);
    free(s->redirect_uri);
    free(s);
}

static void fail(struct sign_in *s, unsigned status, const char *reason) {
    logger_write(&s->admin->loop->logger, LEVEL_WARNING, "cannot %s a console session: %s",
                 s->req != NULL ? "begin" : "renew", reason);
    s->renew_at_ms = s->admin->loop->wall_ms + RETRY_AFTER_MS;
    if (s->req != NULL)
        reply_error(s->req, status, "%s", reason);
}

static struct bytes text_in(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return bytes_of(text != NULL ? text : "");
}

static void put_fields(struct buffer *out, json_t *fields) {
    const char *name;
    json_t *value;
    json_object_foreach(fields, name, value) {
        percent_put_field(out, name, bytes_of(json_string_value(value)));
    }
}

/* From tokens to a principal */

static void end_with_request(void *context) {
    struct sign_in **owned = context;
    sign_in_free(*owned);
}

static void adopt(struct sign_in *s, struct principal *principal) {
    uint64_t now_ms = s->admin->loop->wall_ms, end_ms = principal->expires_at_ms;
    s->renew_at_ms = end_ms > now_ms ? now_ms + (end_ms - now_ms) / 2 : UINT64_MAX;
    if (s->req != NULL) {
        struct request *req = s->req;
        s->req = NULL;
        *s->owner = NULL;
        s->principal = principal_retain(principal);
        login_open(req, principal, s);
    } else if (principal_can_renew(s->principal, principal)) {
        principal_renew(s->principal, &principal);
    } else {
        principal_release(&principal);
        fail(s, 0, "the new token is another user's, or came too late");
    }
}

static void check_token(struct task *resume) {
    struct sign_in *s = container_of(resume, struct sign_in, answers.resume);
    struct error err;
    struct credentials credentials = {.password = text_in(s->tokens, "access_token"),
                                      .is_token = true,
                                      .is_for_http = true,
                                      .is_local = s->is_local};
    struct principal *principal = auth_log_in(s->admin->node.auth, &s->answers, &credentials, &err);
    if (principal == NULL && err.code == REPLY_UNDECIDED)
        return;
    answers_clear(&s->answers);
    if (principal != NULL && (principal->roles & ROLE_MANAGEMENT)) {
        adopt(s, principal);
        return;
    }
    if (principal != NULL)
        error_set(&err, REPLY_PLAIN, "the token of user '%.*s' gives no management tag",
                  BYTES_ARG(principal->name));
    principal_release(&principal);
    fail(s, 401, error_detail(&err));
}

static void got_tokens(void *context, const struct web_reply *reply) {
    struct sign_in *s = context;
    s->fetch = NULL;
    json_t *answer = reply->body.len > 0
                         ? json_loadb((const char *)reply->body.data, reply->body.len, 0, NULL)
                         : NULL;
    struct error why;
    if (reply->status == 0)
        error_set(&why, REPLY_PLAIN, "cannot reach the provider: %s", reply->failure);
    else
        error_set(&why, REPLY_PLAIN, "the provider gave no token: status %u, '%.*s'", reply->status,
                  BYTES_ARG(text_in(answer, "error")));
    bool has_token = reply->status == 200 && text_in(answer, "access_token").len > 0;
    if (has_token)
        json_object_update(s->tokens, answer); /* a renewal need not repeat the other tokens */
    json_decref(answer);
    if (has_token)
        check_token(&s->answers.resume);
    else
        fail(s, reply->status == 0 ? 503 : 401, why.text);
}

static size_t origin_length(const char *url) {
    size_t scheme = strcspn(url, "/") + strlen("//");
    return scheme + strcspn(url + scheme, "/");
}

/* Takes `form`. */
static void ask_for_tokens(struct sign_in *s, struct buffer *form) {
    const struct sign_in_client *client = s->client;
    percent_put_field(form, "client_id", bytes_of(client->client_id));
    if (client->client_secret != NULL)
        percent_put_field(form, "client_secret", bytes_of(client->client_secret));
    put_fields(form, client->token_params);
    /* Entra ID redeems the code of a single-page application only for a request with an origin. */
    char *origin =
        memory_printf("Origin: %.*s", (int)origin_length(s->redirect_uri), s->redirect_uri);
    s->renew_at_ms = UINT64_MAX;
    s->fetch = web_fetch(
        s->admin->node.web,
        &(struct web_request){provider_endpoint(s->provider, ENDPOINT_TOKEN), .is_post = true,
                              .form = buffer_bytes(form),
                              .headers = {client->client_secret ? NULL : origin},
                              .tls = &s->provider->options->tls, .timeout_ms = SERVICE_TIMEOUT_MS,
                              .most_bytes = TOKENS_MAX_BYTES, .done = got_tokens, .context = s});
    free(origin);
    buffer_free(form);
}

static void redeem(struct sign_in *s) {
    struct buffer form = {0};
    percent_put_field(&form, "grant_type", BYTES("authorization_code"));
    percent_put_field(&form, "code", text_in(request_json(s->req), "code"));
    percent_put_field(&form, "code_verifier", text_in(request_json(s->req), "code_verifier"));
    percent_put_field(&form, "redirect_uri", bytes_of(s->redirect_uri));
    ask_for_tokens(s, &form);
}

void sign_in_keep_alive(struct sign_in *s) {
    struct bytes token = text_in(s->tokens, "refresh_token");
    if (s->admin->loop->wall_ms < s->renew_at_ms || token.len == 0 ||
        provider_endpoint(s->provider, ENDPOINT_TOKEN) == NULL)
        return;
    struct buffer form = {0};
    percent_put_field(&form, "grant_type", BYTES("refresh_token"));
    percent_put_field(&form, "refresh_token", token);
    ask_for_tokens(s, &form);
}

/* Where the browser goes */

static void start_url(struct buffer *url, const struct sign_in *s, enum endpoint_kind kind) {
    const char *endpoint = provider_endpoint(s->provider, kind);
    buffer_printf(url, "%s%s", endpoint, strchr(endpoint, '?') == NULL ? "?" : "");
    percent_put_field(url, "client_id", bytes_of(s->client->client_id));
}

json_t *sign_in_logout_url(const struct sign_in *s) {
    if (provider_endpoint(s->provider, ENDPOINT_END_SESSION) == NULL)
        return NULL;
    struct buffer url = {0};
    start_url(&url, s, ENDPOINT_END_SESSION);
    struct bytes console = {(uint8_t *)s->redirect_uri,
                            strlen(s->redirect_uri) - strlen(CALLBACK_PATH) + strlen("/")};
    percent_put_field(&url, "post_logout_redirect_uri", console);
    if (text_in(s->tokens, "id_token").len > 0)
        percent_put_field(&url, "id_token_hint", text_in(s->tokens, "id_token"));
    json_t *text = json_from_bytes(buffer_bytes(&url));
    buffer_free(&url);
    return text;
}

static struct bytes base64url(struct request *req, const uint8_t data[SHA256_DIGEST_LENGTH]) {
    struct buffer *text = request_buffer(req);
    base64_encode(text, (struct bytes){data, SHA256_DIGEST_LENGTH});
    text->len--; /* the padding */
    for (size_t i = 0; i < text->len; i++)
        text->data[i] = text->data[i] == '+' ? '-' : text->data[i] == '/' ? '_' : text->data[i];
    return buffer_bytes(text);
}

static void send_to_provider(struct sign_in *s) {
    struct request *req = s->req;
    uint8_t secrets[2][SHA256_DIGEST_LENGTH], digest[SHA256_DIGEST_LENGTH];
    os_random(s->admin->node.os, secrets, sizeof secrets);
    struct bytes state = base64url(req, secrets[0]), verifier = base64url(req, secrets[1]);
    SHA256(verifier.data, verifier.len, digest);
    struct buffer *url = request_buffer(req);
    start_url(url, s, ENDPOINT_AUTHORIZATION);
    percent_put_field(url, "response_type", BYTES("code"));
    percent_put_field(url, "redirect_uri", bytes_of(s->redirect_uri));
    percent_put_field(url, "scope",
                      bytes_of(s->client->scopes ? s->client->scopes : "openid profile"));
    percent_put_field(url, "state", state);
    percent_put_field(url, "code_challenge", base64url(req, digest));
    percent_put_field(url, "code_challenge_method", BYTES("S256"));
    put_fields(url, s->client->authorization_params);
    reply_json(req, 200,
               json_pack("{so so so}", "url", json_from_bytes(buffer_bytes(url)), "state",
                         json_from_bytes(state), "code_verifier", json_from_bytes(verifier)));
}

/* The routes */

static bool has_endpoints(const struct provider *provider) {
    return provider_endpoint(provider, ENDPOINT_AUTHORIZATION) != NULL &&
           provider_endpoint(provider, ENDPOINT_TOKEN) != NULL;
}

static void discovered(struct provider_wait *wait, const char *failure) {
    struct sign_in *s = container_of(wait, struct sign_in, wait);
    if (has_endpoints(s->provider))
        s->step(s);
    else
        fail(s, 503,
             failure != NULL ? failure : "the provider names no https endpoints for logins");
}

static bool is_callback(struct bytes url) {
    bool is_valid =
        (bytes_starts_with(url, BYTES("http://")) || bytes_starts_with(url, BYTES("https://"))) &&
        url.len > strlen("https://" CALLBACK_PATH) &&
        bytes_is(bytes_skip(url, url.len - strlen(CALLBACK_PATH)), CALLBACK_PATH);
    for (size_t i = 0; i < url.len; i++)
        is_valid &= url.data[i] > ' ';
    return is_valid;
}

static void begin(struct request *req, void (*step)(struct sign_in *)) {
    const struct sign_in_options *options = req->admin->node.sign_in;
    struct bytes server = text_in(request_json(req), "resource_server");
    struct bytes redirect_uri = text_in(request_json(req), "redirect_uri");
    size_t i = 0;
    while (i < options->offer_count && !bytes_is(server, options->offers[i].client.server_id))
        i++;
    if (i == options->offer_count || !is_callback(redirect_uri)) {
        reply_error(req, 400, "%s",
                    i == options->offer_count
                        ? "nobody signs in to that resource_server"
                        : "redirect_uri must be a URL that ends in " CALLBACK_PATH);
        return;
    }
    struct provider *providers = admin_module_state(req->admin, &sign_in_module);
    struct sign_in **owner = request_alloc(req, sizeof(struct sign_in *));
    struct sign_in *s = *owner = memory_alloc(sizeof *s);
    *s = (struct sign_in){req->admin,
                          &options->offers[i].client,
                          &providers[i],
                          memory_strdup((const char *)redirect_uri.data),
                          auth_is_local(req),
                          .req = req,
                          .owner = owner,
                          .wait.done = discovered,
                          .step = step,
                          .answers.resume.run = check_token,
                          .tokens = json_object()};
    request_on_close(req, end_with_request, owner);
    if (provider_needs_metadata(s->provider))
        provider_refresh(s->provider, &s->wait);
    else
        discovered(&s->wait, NULL);
}

static void post_authorization(struct request *req) {
    begin(req, send_to_provider);
}

static void post_code(struct request *req) {
    begin(req, redeem);
}

static void get_ways(struct request *req) {
    const struct sign_in_options *options = req->admin->node.sign_in;
    json_t *servers = json_array();
    for (size_t i = 0; i < options->offer_count; i++) {
        const struct sign_in_client *client = &options->offers[i].client;
        json_array_append_new(
            servers, json_pack("{ss ss*}", "id", client->server_id, "label", client->label));
    }
    bool has_form =
        !options->refuses_passwords && !(options->is_enabled && options->hides_password_form);
    reply_json(req, 200, json_pack("{sb so}", "password", has_form, "resource_servers", servers));
}

/* The answer goes on in the fragment, which no server or proxy logs a second time. */
static void get_callback(struct request *req) {
    static const char *const names[] = {"code", "state", "error", "error_description"};
    struct buffer *url = request_buffer(req);
    buffer_printf(url, "../../#/signed-in?");
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (request_query(req, names[i]) != NULL)
            percent_put_field(url, names[i], bytes_of(request_query(req, names[i])));
    write_u8(url, 0);
    reply_header(req, "Location", (const char *)url->data);
    reply_empty(req, 303);
}

static void *create(struct admin *admin) {
    const struct sign_in_options *options = admin->node.sign_in;
    struct provider *providers = memory_zalloc((options->offer_count + 1) * sizeof *providers);
    for (size_t i = 0; i < options->offer_count; i++)
        providers[i] =
            (struct provider){&options->offers[i].provider, admin->loop, .web = admin->node.web};
    return providers;
}

static void destroy(void *state) {
    for (struct provider *provider = state; provider->options != NULL; provider++)
        provider_free(provider);
    free(state);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/login", RIGHT_PUBLIC, get_ways},
    {HTTP_POST, "/api/login/authorization", RIGHT_PUBLIC, post_authorization},
    {HTTP_POST, "/api/login/code", RIGHT_PUBLIC, post_code},
    {HTTP_GET, CALLBACK_PATH, RIGHT_PUBLIC, get_callback},
    {0},
};

const struct admin_module sign_in_module = {.routes = routes, .create = create, .destroy = destroy};
