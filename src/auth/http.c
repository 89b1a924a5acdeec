#include "auth/http.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/percent.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <strings.h>

enum { ANSWER_MAX_BYTES = 16 * 1024 };

struct http_auth {
    struct remote_backend remote;
    struct web *web;
    const struct http_auth_options *options;
};

static struct bytes take_word(struct bytes *text) {
    while (text->len > 0 && isspace(text->data[0]))
        *text = bytes_skip(*text, 1);
    struct bytes word = {text->data, 0};
    while (word.len < text->len && !isspace(word.data[word.len]))
        word.len++;
    *text = bytes_skip(*text, word.len);
    return word;
}

static bool is_word(struct bytes word, const char *wanted) {
    return word.len == strlen(wanted) &&
           strncasecmp((const char *)word.data, wanted, word.len) == 0;
}

static void accept_with_tags(struct auth_call *call, struct bytes words) {
    struct buffer tags = {0};
    for (struct bytes tag; (tag = take_word(&words)).len > 0;) {
        if (tags.len > 0)
            write_u8(&tags, ',');
        for (size_t i = 0; i < tag.len; i++)
            write_u8(&tags, (uint8_t)tolower(tag.data[i]));
    }
    auth_call_end(call, VERDICT_ALLOW,
                  &(struct accepted_login){call->credentials.user, .tags = buffer_bytes(&tags)},
                  NULL);
    buffer_free(&tags);
}

/* No reason quotes the answer, which may repeat the password. */
static void answered(void *context, const struct web_reply *reply) {
    struct auth_call *call = context;
    struct bytes rest = reply->body, verdict = take_word(&rest);
    struct error why;
    if (reply->status == 0) {
        auth_call_end(call, VERDICT_FAILED, NULL, reply->failure);
    } else if (reply->status != 200 && reply->status != 201) {
        error_set(&why, REPLY_PLAIN, "the service answered with status %u", reply->status);
        auth_call_end(call, VERDICT_FAILED, NULL, why.text);
    } else if (is_word(verdict, "deny")) {
        auth_call_end(call, VERDICT_DENY, NULL, "the service said deny");
    } else if (is_word(verdict, "allow") && call->is_login) {
        accept_with_tags(call, rest);
    } else if (is_word(verdict, "allow") && take_word(&rest).len == 0) {
        auth_call_end(call, VERDICT_ALLOW, NULL, NULL);
    } else {
        auth_call_end(call, VERDICT_FAILED, NULL, "the service said neither allow nor deny");
    }
}

static void put_if_given(struct buffer *form, const char *name, struct bytes value) {
    if (value.len > 0)
        percent_put_field(form, name, value);
}

static void put_login(struct buffer *form, const struct credentials *credentials) {
    if (!credentials->is_certified || credentials->password.len > 0)
        percent_put_field(form, "password", credentials->password);
    put_if_given(form, "vhost", credentials->origin.vhost);
    put_if_given(form, "client_id", credentials->origin.client_id);
}

static void put_check(struct buffer *form, const struct auth_call *call) {
    const struct permission *asked = &call->permission;
    const struct login_origin *origin = &call->credentials.origin;
    percent_put_field(form, "vhost", asked->vhost);
    if (asked->scope == SCOPE_VHOST) {
        percent_put_field(form, "ip", origin->address);
    } else {
        percent_put_field(form, "resource", bytes_of(permission_scope_name(asked->scope)));
        percent_put_field(form, "name", asked->name);
        percent_put_field(form, "permission", bytes_of(access_right_name(asked->right)));
    }
    percent_put_field(form, "tags", BYTES(""));
    for (size_t i = 0; i < call->tags.len; i++)
        percent_encode(form, call->tags.data[i] == ',' ? BYTES(" ")
                                                       : (struct bytes){call->tags.data + i, 1});
    if (asked->scope != SCOPE_TOPIC) {
        put_if_given(form, "client_id", origin->client_id);
        return;
    }
    percent_put_field(form, "routing_key", asked->key);
    percent_put_field(form, "variable_map.username", call->credentials.user);
    percent_put_field(form, "variable_map.vhost", asked->vhost);
    put_if_given(form, "variable_map.client_id", origin->client_id);
}

static const char *url_for(const struct http_auth_options *options, const struct auth_call *call) {
    if (call->is_login)
        return options->user_url;
    if (call->permission.scope == SCOPE_VHOST)
        return options->vhost_url;
    return call->permission.scope == SCOPE_TOPIC ? options->topic_url : options->resource_url;
}

static void start(struct auth_call *call) {
    const struct http_auth *self = container_of(call->remote, struct http_auth, remote);
    const struct http_auth_options *options = self->options;
    const char *url = url_for(options, call);
    struct buffer text = {0};
    if (!options->posts)
        buffer_printf(&text, "%s%s", url, strchr(url, '?') == NULL ? "?" : "");
    percent_put_field(&text, "username", call->credentials.user);
    if (call->is_login)
        put_login(&text, &call->credentials);
    else
        put_check(&text, call);
    buffer_printf(&text, "%s", "");
    call->work = web_fetch(
        self->web,
        &(struct web_request){.url = options->posts ? url : (const char *)text.data,
                              .is_post = options->posts,
                              .form = buffer_bytes(&text),
                              .tls = &options->tls,
                              .timeout_ms = min_u64(options->timeout_ms, SERVICE_TIMEOUT_MS),
                              .connect_timeout_ms = options->connect_timeout_ms,
                              .most_bytes = ANSWER_MAX_BYTES,
                              .done = answered,
                              .context = call});
    OPENSSL_cleanse(text.data, text.len);
    buffer_free(&text);
}

static bool withdraw(struct auth_call *call) {
    struct web_fetch *fetch = call->work;
    web_cancel(&fetch);
    return true;
}

static void destroy(struct remote_backend *remote) {
    free(container_of(remote, struct http_auth, remote));
}

struct remote_backend *http_auth_new(struct loop *loop, struct web *web,
                                     const struct http_auth_options *options,
                                     struct cache_options cache, struct error *err) {
    if (!web_load(web, err))
        return NULL;
    struct http_auth *self = memory_alloc(sizeof *self);
    *self = (struct http_auth){
        {{.name = "http"}, start, withdraw, destroy, .heeds_origin = true}, web, options};
    remote_init(&self->remote, loop, cache);
    return &self->remote;
}
