#include "admin/migration/old_broker.h"

#include "admin/json.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/percent.h"
#include "os/web.h"

enum { CONNECT_MS = 10000, ANSWER_MS = 120000, ANSWER_MAX_BYTES = 256 << 20 };

static const char *keep_text(struct request *req, struct bytes text) {
    char *copy = request_alloc(req, text.len + 1);
    bytes_put((uint8_t *)copy, text);
    return copy;
}

static void free_old_broker(void *ctx) {
    struct old_broker *old = ctx;
    uri_free(&old->api);
    uri_free(&old->amqp);
}

/* People paste the address of a page of the console, or of the API itself. */
static struct bytes prefix_of(const char *path) {
    struct bytes prefix = {(const uint8_t *)path, strcspn(path, "?#")};
    while (prefix.len > 0 && prefix.data[prefix.len - 1] == '/')
        prefix.len--;
    if (prefix.len >= 4 && bytes_is(bytes_skip(prefix, prefix.len - 4), "/api"))
        prefix.len -= 4;
    return prefix;
}

/* The login, the host and the options are read as those of an AMQP URI. */
static bool parse_url(struct request *req, struct old_broker *old, struct error *err) {
    bool is_tls = bytes_starts_with(bytes_of(old->url), BYTES("https://"));
    if (!is_tls && !bytes_starts_with(bytes_of(old->url), BYTES("http://")))
        return error_set(err, REPLY_PLAIN, "it must start with http:// or https://");
    const char *authority = strstr(old->url, "//") + 2;
    const char *path = authority + strcspn(authority, "/?#"), *query = path + strcspn(path, "?#");
    if (strchr(path, '@') != NULL)
        return error_set(err, REPLY_PLAIN,
                         "a password's /, ? and # must be written %%2F, %%3F and %%23");
    old->query = (struct bytes){(const uint8_t *)query, strcspn(query, "#")};
    struct buffer *text = request_buffer(req);
    buffer_printf(text, "amqp%s://%.*s%.*s", is_tls ? "s" : "", (int)(path - authority), authority,
                  BYTES_ARG(old->query));
    if (!uri_parse(buffer_bytes(text), &old->api, err))
        return false;
    if (old->api.host == NULL || old->api.user == NULL)
        return error_set(err, REPLY_PLAIN, "it needs a login and a host, as in %s",
                         "http://USER:PASSWORD@HOST:15672");
    text->len = 0;
    buffer_printf(text, "http%s%.*s", old->api.shown + strlen("amqp"), BYTES_ARG(prefix_of(path)));
    old->shown = keep_text(req, buffer_bytes(text));
    return true;
}

struct old_broker *old_broker_new(struct request *req, struct bytes url, struct error *err) {
    struct old_broker *old = request_alloc(req, sizeof *old);
    struct error why;
    request_on_end(req, free_old_broker, old);
    old->url = keep_text(req, url);
    if (parse_url(req, old, &why))
        return old;
    error_set(err, REPLY_PLAIN, "the URL of the old broker is not valid: %s", why.text);
    return NULL;
}

bool old_broker_set_amqp(struct request *req, struct old_broker *old, struct bytes uri,
                         struct error *err) {
    struct error why = {.text = "it names no host"};
    old->amqp_uri = keep_text(req, uri);
    if (!uri_parse(bytes_of(old->amqp_uri), &old->amqp, &why) || old->amqp.host == NULL)
        return error_set(err, REPLY_PLAIN, "the AMQP URI of the old broker is not valid: %s",
                         why.text);
    return true;
}

static uint64_t port_of(const json_t *overview, const char *protocol) {
    const json_t *listener;
    size_t index;
    json_array_foreach(json_object_get(overview, "listeners"), index, listener) {
        if (bytes_is(json_bytes(json_object_get(listener, "protocol")), protocol) &&
            json_equal(json_object_get(listener, "node"), json_object_get(overview, "node")))
            return json_count(listener, "port");
    }
    return 0;
}

static void put_host(struct buffer *out, const char *host, uint64_t port) {
    bool is_ipv6 = strchr(host, ':') != NULL;
    buffer_printf(out, "%s%s%s:%u", is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "", (unsigned)port);
}

bool old_broker_find_amqp(struct request *req, struct old_broker *old, const json_t *overview,
                          struct error *err) {
    uint64_t plain = port_of(overview, "amqp"), tls = port_of(overview, "amqp/ssl");
    if (plain == 0 && tls == 0)
        return error_set(err, REPLY_PLAIN, "%s lists no AMQP port: name one with --amqp",
                         old->shown);
    bool is_tls = tls != 0 && (old->api.is_tls || plain == 0);
    struct buffer *uri = request_buffer(req);
    buffer_printf(uri, "amqp%s://", is_tls ? "s" : "");
    put_host(uri, old->api.host, is_tls ? tls : plain);
    write_bytes(uri, old->query);
    return old_broker_set_amqp(req, old, buffer_bytes(uri), err);
}

void old_broker_put_amqp_uri(struct buffer *out, const struct old_broker *old, struct bytes vhost) {
    const struct uri *login = old->amqp.user != NULL ? &old->amqp : &old->api;
    buffer_printf(out, "amqp%s://", old->amqp.is_tls ? "s" : "");
    percent_encode(out, bytes_of(login->user));
    write_u8(out, ':');
    percent_encode(out, bytes_of(login->password));
    write_u8(out, '@');
    put_host(out, old->amqp.host, old->amqp.port);
    write_u8(out, '/');
    percent_encode(out, vhost);
    write_bytes(out, bytes_of(old->amqp_uri + strcspn(old->amqp_uri, "?")));
}

struct inquiry {
    struct request *req;
    const struct old_broker *old;
    const struct old_broker_question *question;
    struct web_fetch *fetch;
    struct buffer *body;
    json_t *answers;
    struct error err;
    old_broker_done *done;
    void *ctx;
};

static void ask_next(struct request *req, void *ctx);

static void parse_answer(void *ctx) {
    struct inquiry *inquiry = ctx;
    json_object_set_new(
        inquiry->answers, inquiry->question->name,
        json_loadb((const char *)inquiry->body->data, inquiry->body->len, JSON_ALLOW_NUL, NULL));
    buffer_free(inquiry->body);
}

static void fail(struct inquiry *inquiry, const char *reason) {
    struct error err;
    const char *path = inquiry->question->path;
    error_set(&err, REPLY_PLAIN, "cannot read %s/api/%.*s: %s", inquiry->old->shown,
              (int)strcspn(path, "?"), path, reason);
    inquiry->done(inquiry->req, inquiry->ctx, NULL, &err);
}

static void answer_parsed(struct request *req, void *ctx) {
    struct inquiry *inquiry = ctx;
    if (json_object_get(inquiry->answers, inquiry->question->name) == NULL) {
        fail(inquiry, "its answer is not JSON, so it is no management API");
        return;
    }
    inquiry->question++;
    ask_next(req, inquiry);
}

static void on_reply(void *context, const struct web_reply *reply) {
    struct inquiry *inquiry = context;
    inquiry->fetch = NULL;
    if (reply->status == 200) {
        write_bytes(inquiry->body, reply->body);
        request_work(inquiry->req, parse_answer, answer_parsed, inquiry);
    } else if (reply->status == 0) {
        fail(inquiry, reply->failure);
    } else if (reply->status == 401 || reply->status == 403) {
        fail(inquiry, "the login was refused, or its user lacks the administrator tag");
    } else {
        error_set(&inquiry->err, REPLY_PLAIN, "it answered with HTTP status %u", reply->status);
        fail(inquiry, inquiry->err.text);
    }
}

static void fetch(struct inquiry *inquiry, struct web *web) {
    const struct uri *api = &inquiry->old->api;
    char *url = memory_printf("%s/api/%s", inquiry->old->shown, inquiry->question->path);
    char *login = memory_printf("%s:%s", api->user, api->password);
    struct buffer header = {0};
    write_bytes(&header, BYTES("Authorization: Basic "));
    base64_encode(&header, bytes_of(login));
    write_u8(&header, '\0');
    struct tls_options tls = {.cacertfile = api->options[URI_CACERTFILE],
                              .certfile = api->options[URI_CERTFILE],
                              .keyfile = api->options[URI_KEYFILE],
                              .password = api->options[URI_KEY_PASSWORD],
                              .verify_peer = !uri_option_is(api, URI_VERIFY, "verify_none")};
    inquiry->fetch = web_fetch(web, &(struct web_request){url, .headers = {(char *)header.data},
                                                          .tls = &tls, .timeout_ms = ANSWER_MS,
                                                          .connect_timeout_ms = CONNECT_MS,
                                                          .most_bytes = ANSWER_MAX_BYTES,
                                                          .done = on_reply, .context = inquiry});
    buffer_free(&header);
    free(login);
    free(url);
}

static void ask_next(struct request *req, void *ctx) {
    struct inquiry *inquiry = ctx;
    struct web *web = request_node(req)->web;
    if (inquiry->question->name == NULL)
        inquiry->done(req, inquiry->ctx, inquiry->answers, NULL);
    else if (web_load(web, &inquiry->err))
        fetch(inquiry, web);
    else
        fail(inquiry, inquiry->err.text);
}

static void cancel(void *ctx) {
    web_cancel(&((struct inquiry *)ctx)->fetch);
}

void old_broker_ask(struct request *req, const struct old_broker *old,
                    const struct old_broker_question *questions, old_broker_done *done, void *ctx) {
    struct inquiry *inquiry = request_alloc(req, sizeof *inquiry);
    *inquiry = (struct inquiry){req,
                                old,
                                questions,
                                .body = request_buffer(req),
                                .answers = request_keep(req, json_object()),
                                .done = done,
                                .ctx = ctx};
    request_on_close(req, cancel, inquiry);
    request_later(req, ask_next, inquiry);
}
