#include "admin/http/cors.h"

#include "admin/http/request.h"

#include <stdio.h>
#include <strings.h>

enum allowance { ALLOWS_NOT, ALLOWS_AS_ANY, ALLOWS_BY_NAME };

static enum allowance allowance(const struct request *req) {
    const char *const *allowed = request_node(req)->cors.origins;
    if (req->surface != SURFACE_MANAGEMENT || allowed == NULL || *allowed == NULL)
        return ALLOWS_NOT;
    const char *origin = request_header(req, "Origin");
    if (origin == NULL || strcmp(origin, "null") == 0 || strcmp(origin, "*") == 0)
        return ALLOWS_NOT;
    enum allowance found = ALLOWS_NOT;
    for (; *allowed != NULL; allowed++) {
        if (strcmp(*allowed, origin) == 0)
            return ALLOWS_BY_NAME;
        if (strcmp(*allowed, "*") == 0)
            found = ALLOWS_AS_ANY;
    }
    return found;
}

void cors_add_headers(struct request *req) {
    enum allowance allowed = allowance(req);
    if (allowed == ALLOWS_NOT)
        return;
    reply_header(req, "Vary", "Origin");
    reply_header(req, "Access-Control-Allow-Origin",
                 allowed == ALLOWS_BY_NAME ? request_header(req, "Origin") : "*");
    if (allowed == ALLOWS_BY_NAME)
        reply_header(req, "Access-Control-Allow-Credentials", "true");
}

void cors_add_preflight_headers(struct request *req, const char *methods) {
    if (allowance(req) == ALLOWS_NOT)
        return;
    char seconds[16];
    snprintf(seconds, sizeof seconds, "%u", request_node(req)->cors.max_age_s);
    reply_header(req, "Access-Control-Max-Age", seconds);
    reply_header(req, "Access-Control-Allow-Methods", methods);
    const char *headers = request_header(req, "Access-Control-Request-Headers");
    if (headers != NULL)
        reply_header(req, "Access-Control-Allow-Headers", headers);
}

/* Under "*", a browser that has asked first sends no credentials that it remembers. It does not ask
 * before a POST that a form could send, so that stays refused. */
bool cors_allows_change(const struct request *req) {
    enum allowance allowed = allowance(req);
    if (allowed != ALLOWS_AS_ANY)
        return allowed == ALLOWS_BY_NAME;
    const char *type = request_header(req, "Content-Type");
    return req->route->method != HTTP_POST ||
           (type != NULL && strchr(type, ',') == NULL &&
            strncasecmp(type, "application/json", strlen("application/json")) == 0);
}
