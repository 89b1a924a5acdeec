#include "admin/http/auth.h"

#include "admin/http/cors.h"
#include "admin/http/relay.h"
#include "admin/http/request.h"
#include "admin/http/sign_in_options.h"
#include "admin/state.h"
#include "base/base64.h"
#include "client/upgrade.h"

#include <strings.h>

static const struct {
    unsigned role;
    const char *refusal;
} rights[] = {
    [RIGHT_MANAGEMENT] = {ROLE_MANAGEMENT, "Not management user"},
    [RIGHT_OBSERVER] = {ROLE_MANAGEMENT, "Not management user"},
    [RIGHT_POLICYMAKER] = {ROLE_POLICYMAKER, "Not policymaker user"},
    [RIGHT_MONITORING] = {ROLE_MONITORING, "Not monitor user"},
    [RIGHT_ADMINISTRATOR] = {ROLE_ADMINISTRATOR, "Not administrator user"},
};

static bool is_from_console(const struct request *req) {
    return request_header(req, CONSOLE_HEADER) != NULL;
}

static bool is_forwarded(const struct request *req) {
    for (const char *const *name = forwarding_headers; *name != NULL; name++)
        if (request_header(req, *name) != NULL)
            return true;
    return false;
}

bool auth_is_local(const struct request *req) {
    return req->relay->peer.is_loopback && !is_forwarded(req);
}

static void ask_for_login(struct request *req, const char *reason) {
    if (!is_from_console(req))
        reply_header(req, "WWW-Authenticate", "Basic realm=\"Coney Management\"");
    /* RabbitMQ writes "not_authorized" for a failed login, and "not_authorised" for a missing
     * right. */
    reply_json(req, 401, json_pack("{ss ss}", "error", "not_authorized", "reason", reason));
}

static void log_refusal(const struct request *req, struct bytes name, const char *reason) {
    logger_write(&req->admin->loop->logger, LEVEL_WARNING,
                 "HTTP access denied: user '%.*s' from %s%s: %s", BYTES_ARG(name),
                 is_forwarded(req) ? "behind the proxy at " : "", req->relay->peer.host, reason);
}

static bool refuse(struct request *req, struct bytes name, const char *reason) {
    log_refusal(req, name, reason);
    reply_error(req, 401, "%s", reason);
    return false;
}

static const char NOT_LOCAL[] = "User can only log in via localhost";

static bool check_may_manage(struct request *req, const struct principal *principal) {
    return (principal->roles & ROLE_MANAGEMENT) ||
           refuse(req, principal->name, rights[RIGHT_MANAGEMENT].refusal);
}

static struct principal *check_credentials(struct request *req, struct credentials credentials) {
    struct error err;
    struct bytes name = credentials.user;
    credentials.is_local = auth_is_local(req);
    credentials.is_for_http = true;
    credentials.origin.address = bytes_of(req->relay->peer.host);
    struct principal *principal =
        auth_log_in(req->admin->node.auth, &req->answers, &credentials, &err);
    if (principal != NULL) {
        if (!check_may_manage(req, principal))
            principal_release(&principal);
    } else if (err.code == REPLY_UNDECIDED) {
        reply_failure(req, &err);
    } else if (err.code == REPLY_NOT_ALLOWED) {
        refuse(req, name, NOT_LOCAL);
    } else {
        log_refusal(req, name, error_detail(&err));
        ask_for_login(req, "Login failed");
    }
    return principal;
}

struct principal *auth_check_password(struct request *req, struct bytes name,
                                      struct bytes password) {
    if (!req->admin->node.sign_in->refuses_passwords)
        return check_credentials(req, (struct credentials){name, .password = password});
    refuse(req, name, "management.disable_basic_auth is set: send a token");
    return NULL;
}

static struct principal *check_basic(struct request *req, const char *header) {
    static const char scheme[] = "Basic ";
    struct buffer pair = {0};
    const uint8_t *colon = NULL;
    if (strncasecmp(header, scheme, strlen(scheme)) == 0 &&
        base64_decode(&pair, bytes_of(header + strlen(scheme))) && pair.len > 0)
        colon = memchr(pair.data, ':', pair.len);
    struct principal *principal = NULL;
    if (colon != NULL) {
        struct bytes name = {pair.data, (size_t)(colon - pair.data)};
        principal = auth_check_password(req, name, bytes_skip(buffer_bytes(&pair), name.len + 1));
    } else {
        ask_for_login(
            req, "the Authorization header must be Basic, with a name and a password, or Bearer");
    }
    buffer_free(&pair);
    return principal;
}

/* The result is as for auth_check_password. */
static struct principal *identify(struct request *req) {
    struct principal *principal = is_from_console(req) ? login_find_principal(req) : NULL;
    struct error err;
    if (principal != NULL) {
        bool is_near = principal_check_origin(principal, auth_is_local(req), &err) ||
                       refuse(req, principal->name, NOT_LOCAL);
        return is_near && check_may_manage(req, principal) ? principal_retain(principal) : NULL;
    }
    const char *header = request_header(req, "Authorization");
    if (header != NULL && strncasecmp(header, "Bearer ", strlen("Bearer ")) == 0)
        return check_credentials(
            req, (struct credentials){.password = bytes_of(header + strlen("Bearer ")),
                                      .is_token = true});
    if (header != NULL)
        return check_basic(req, header);
    ask_for_login(req, "Not logged in");
    return NULL;
}

/* Browsers add remembered Basic credentials to a form that any site posts, but also say where it
 * came from. Other clients send neither header. */
static bool is_cross_site(const struct request *req) {
    const char *site = request_header(req, "Sec-Fetch-Site");
    if (site != NULL)
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    const char *origin = request_header(req, "Origin");
    if (origin == NULL || is_from_console(req))
        return false;
    const char *host = request_header(req, "Host"), *authority = strstr(origin, "://");
    return host == NULL || authority == NULL || strcasecmp(authority + strlen("://"), host) != 0;
}

bool auth_require(struct request *req, enum right needed) {
    principal_release(&req->principal);
    const struct principal *user = req->principal = identify(req);
    if (user == NULL)
        return false;
    uint8_t *name = request_alloc(req, user->name.len + 1);
    bytes_put(name, user->name);
    req->user = (struct bytes){name, user->name.len};
    req->rights = 0;
    for (unsigned right = RIGHT_MANAGEMENT; right <= RIGHT_ADMINISTRATOR; right++)
        if (user->roles & rights[right].role)
            req->rights |= 1U << right;
    return request_has_right(req, needed) || refuse(req, req->user, rights[needed].refusal);
}

/* An undecided check counts as refused. learn_vhosts has already asked about every vhost that
 * existed. */
static bool has_permissions(const struct request *req, struct bytes name) {
    struct access access = request_access((struct request *)req, name);
    struct error err;
    return access_check_vhost(&access, &err);
}

/* Asks the back end up front about the path's vhost, or all vhosts, so that no listing has to
 * wait. */
static bool learn_vhosts(struct request *req) {
    struct access access = request_access(req, request_param(req, "vhost"));
    if (!access_may_wait(&access))
        return true;
    struct error unanswered = {0};
    catalog_for_each (struct vhost, vhost, &access.catalog->vhosts) {
        struct access each = request_access(req, vhost->name);
        struct error err;
        if ((!request_has_param(req, "vhost") || bytes_equal(vhost->name, access.vhost)) &&
            !access_check_vhost(&each, &err) && err.code != REPLY_NOT_ALLOWED)
            unanswered = err;
    }
    if (unanswered.code != REPLY_PLAIN)
        reply_failure(req, &unanswered);
    return unanswered.code == REPLY_PLAIN;
}

void auth_act_as_monitor(struct request *req) {
    req->rights = 1U << RIGHT_MONITORING;
}

bool request_sees_vhost(const struct request *req, struct bytes vhost) {
    return request_has_right(req, RIGHT_MONITORING) || has_permissions(req, vhost);
}

bool request_covers_vhost(const struct request *req, struct bytes vhost) {
    if (req->route->right == RIGHT_OBSERVER || req->route->right == RIGHT_MONITORING ||
        req->route->right == RIGHT_PUBLIC)
        return request_sees_vhost(req, vhost);
    return request_has_right(req, RIGHT_ADMINISTRATOR) || has_permissions(req, vhost);
}

/* A vhost that the user may not see gives 404, like one that does not exist. */
static bool admit_to_vhost(struct request *req) {
    struct bytes name = request_param(req, "vhost");
    if (request_vhost(req) == NULL || !request_sees_vhost(req, name))
        reply_error(req, 404, "no vhost '%.*s'", BYTES_ARG(name));
    else if (!request_covers_vhost(req, name))
        reply_error(req, 401,
                    "user '%.*s' has no permissions in vhost '%.*s': the monitoring tag shows only "
                    "its totals and connections",
                    BYTES_ARG(req->user), BYTES_ARG(name));
    else
        return true;
    return false;
}

bool auth_admit(struct request *req) {
    if (req->route->method != HTTP_GET && is_cross_site(req) && !cors_allows_change(req)) {
        reply_error(req, 403, "a page of another site may not change anything here");
        return false;
    }
    if (req->surface == SURFACE_LOCAL && is_forwarded(req)) {
        reply_error(req, 403, "the control socket asks for no login, so it serves no proxy");
        return false;
    }
    if (req->surface == SURFACE_LOCAL) {
        req->user = bytes_of("");
        req->rights = ~0U;
    } else if (req->route->right != RIGHT_PUBLIC && !auth_require(req, req->route->right)) {
        return false;
    }
    return learn_vhosts(req) && (!request_has_param(req, "vhost") || admit_to_vhost(req));
}

struct access request_access(struct request *req, struct bytes vhost) {
    return (struct access){.catalog = req->admin->node.catalog,
                           .principal = req->principal,
                           .vhost = vhost,
                           .answers = &req->answers,
                           .unrestricted = req->surface == SURFACE_LOCAL};
}
