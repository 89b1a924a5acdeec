/* login.c: the console's sessions. They live in this node's memory, and end at logout, after the
 * timeout, or when the principal no longer holds. */
#include "admin/api/views.h"
#include "admin/http/auth.h"
#include "admin/http/relay.h"
#include "admin/http/request.h"
#include "admin/http/sign_in.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/state.h"
#include "base/memory.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKEN_BYTES = 24, SESSIONS_PER_USER = 32 };

struct login {
    struct list_node in_all; /* the oldest first */
    char token[2 * TOKEN_BYTES + 1];
    struct principal *principal;
    struct sign_in *sign_in; /* NULL after a password */
    uint64_t expires_ms;
};

static struct list *all_logins(const struct request *req) {
    return admin_module_state(req->admin, &login_module);
}

static void login_free(struct login *login) {
    list_remove(&login->in_all);
    sign_in_free(login->sign_in);
    principal_release(&login->principal);
    free(login);
}

/* Browsers share cookies between the ports of a host, so each port needs a name of its own. */
struct cookie_name {
    char text[32];
};

static struct cookie_name cookie_name(const struct request *req) {
    struct cookie_name name;
    (void)snprintf(name.text, sizeof name.text, "coney_session_%u", req->relay->local.port);
    return name;
}

static void set_cookie(struct request *req, const char *token, uint64_t lifetime_ms) {
    const char *prefix = req->admin->node.path_prefix;
    char *cookie =
        memory_printf("%s=%s; Path=%s/api; Max-Age=%" PRIu64 "; HttpOnly; SameSite=Strict%s",
                      cookie_name(req).text, token, prefix != NULL ? prefix : "",
                      lifetime_ms / 1000, req->relay->is_tls ? "; Secure" : "");
    reply_header(req, "Set-Cookie", cookie);
    free(cookie);
}

static struct login *find_login(struct request *req) {
    const char *token =
        req->admin->mhd.lookup_connection_value(req->http, MHD_COOKIE_KIND, cookie_name(req).text);
    if (token == NULL || strlen(token) != (size_t)2 * TOKEN_BYTES)
        return NULL;
    catalog_for_each_linked (struct login, login, all_logins(req), in_all)
        if (CRYPTO_memcmp(login->token, token, sizeof login->token) == 0)
            return login;
    return NULL;
}

/* A browser's tabs share one cookie, so each request names the user (percent-encoded) that its page
 * shows. */
static bool is_meant(struct request *req, const struct login *login) {
    const char *user = request_header(req, "X-Session-User");
    return user == NULL ||
           bytes_equal(request_unescape(req, bytes_of(user)), login->principal->name);
}

struct principal *login_find_principal(struct request *req) {
    const struct login *login = find_login(req);
    if (login == NULL || login->expires_ms <= req->admin->loop->now_ms || !is_meant(req, login))
        return NULL;
    if (!principal_refresh(login->principal))
        return NULL;
    if (login->sign_in != NULL)
        sign_in_keep_alive(login->sign_in);
    return login->principal;
}

/* Drops the sessions that have expired, and the user's oldest if the user has too many. */
static void make_room(struct list *all, struct bytes user, uint64_t now_ms) {
    size_t count = 0;
    for (struct list_node *n = list_last(all), *older; n != NULL; n = older) {
        older = list_previous(all, n);
        struct login *login = container_of(n, struct login, in_all);
        if (login->expires_ms <= now_ms ||
            (bytes_equal(login->principal->name, user) && ++count >= SESSIONS_PER_USER))
            login_free(login);
    }
}

/* The console asks for this all the time, so it also says how this node stands in its cluster.
 * Without a principal it is the local operator. */
static json_t *identity_json(const struct request *req, const struct principal *principal) {
    struct bytes name = principal != NULL ? principal->name : BYTES("");
    struct bytes tags = principal != NULL ? principal->tags : BYTES("administrator");
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(req->admin->node.peers, nodes);
    json_t *unreachable = json_array();
    for (size_t i = 0; i < count; i++)
        if (!nodes[i].is_up)
            json_array_append_new(unreachable, json_string(nodes[i].name));
    bool has_majority = count - json_array_size(unreachable) > count / 2;
    return json_pack("{so so sb ss so sb}", "name", json_from_bytes(name), "tags", tags_json(tags),
                     "is_internal_user", principal == NULL || principal_is_internal(principal),
                     "node", req->admin->node.node_name, "unreachable_nodes", unreachable,
                     "has_majority", has_majority);
}

bool login_read_credentials(struct request *req, struct credentials *out) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    *out = (struct credentials){.user = json_read_name(&body, "username", NULL)};
    out->password = json_require_text(&body, "password");
    if (body.failed)
        reply_failure(req, &err);
    return !body.failed;
}

void login_open(struct request *req, struct principal *principal, struct sign_in *sign_in) {
    struct admin *admin = req->admin;
    make_room(all_logins(req), principal->name, admin->loop->now_ms);
    struct login *login = memory_alloc(sizeof *login);
    *login = (struct login){.principal = principal,
                            .sign_in = sign_in,
                            .expires_ms = admin->loop->now_ms + admin->node.login_timeout_ms};
    uint8_t secret[TOKEN_BYTES];
    os_random(admin->node.os, secret, sizeof secret);
    OPENSSL_buf2hexstr_ex(login->token, sizeof login->token, NULL, secret, sizeof secret, '\0');
    list_push_back(all_logins(req), &login->in_all);
    set_cookie(req, login->token, admin->node.login_timeout_ms);
    reply_json(req, 200, identity_json(req, principal));
}

static void log_in(struct request *req) {
    struct credentials given;
    struct principal *principal = login_read_credentials(req, &given)
                                      ? auth_check_password(req, given.user, given.password)
                                      : NULL;
    if (principal != NULL)
        login_open(req, principal, NULL);
}

static void log_out(struct request *req) {
    struct login *login = find_login(req);
    json_t *url =
        login != NULL && login->sign_in != NULL ? sign_in_logout_url(login->sign_in) : NULL;
    if (login != NULL)
        login_free(login);
    set_cookie(req, "", 0);
    if (url != NULL)
        reply_json(req, 200, json_pack("{so}", "end_session_url", url));
    else
        reply_empty(req, 204);
}

static void get_whoami(struct request *req) {
    reply_json(req, 200, identity_json(req, req->principal));
}

static void *create(struct admin *admin) {
    (void)admin;
    return memory_zalloc(sizeof(struct list));
}

static void destroy(void *all) {
    for (struct list_node *n; (n = list_pop_front(all)) != NULL;)
        login_free(container_of(n, struct login, in_all));
    free(all);
}

static const struct route routes[] = {
    {HTTP_POST, "/api/login", RIGHT_PUBLIC, log_in},
    {HTTP_DELETE, "/api/login", RIGHT_PUBLIC, log_out},
    {HTTP_GET, "/api/whoami", RIGHT_MANAGEMENT, get_whoami},
    {0},
};

const struct admin_module login_module = {.routes = routes, .create = create, .destroy = destroy};
