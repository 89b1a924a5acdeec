/* console.c: serves the web console's files. They hold no secret, so they need no login. */
#include "admin/http/console_assets.h"
#include "admin/modules.h"

/* Nothing inline, nothing from elsewhere, no frame around it, and no string may become markup. */
#define SECURITY_POLICY                                                                            \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'"

static const struct console_asset *find_asset(struct bytes name) {
    for (const struct console_asset *asset = console_assets; asset->name != NULL; asset++)
        if (bytes_is(name, asset->name))
            return asset;
    return NULL;
}

static void get_asset(struct request *req) {
    struct bytes name = request_param(req, "*");
    const struct console_asset *asset = find_asset(name.len > 0 ? name : BYTES("index.html"));
    if (asset == NULL) {
        reply_not_found(req);
        return;
    }
    reply_header(req, "Content-Security-Policy", SECURITY_POLICY);
    reply_header(req, "Referrer-Policy", "no-referrer");
    reply_header(req, "Cache-Control", "no-cache"); /* kept, but checked, so an upgrade shows */
    reply_header(req, "ETag", asset->etag);
    const char *cached = request_header(req, "If-None-Match");
    if (cached != NULL && strcmp(cached, asset->etag) == 0)
        reply_empty(req, 304);
    else
        reply_bytes(req, 200, asset->content_type, (struct bytes){asset->data, asset->size});
}

static const struct route routes[] = {
    {HTTP_GET, "/*", RIGHT_PUBLIC, get_asset},
    {0},
};

const struct admin_module console_module = {.routes = routes, .serves_while_starting = true};
