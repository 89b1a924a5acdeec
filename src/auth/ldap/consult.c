/* A principal's rights are its DN and a NUL, and then its password if searches bind as the user. */
#include "auth/ldap/consult.h"

#include "auth/ldap/query.h"
#include "base/memory.h"
#include "base/numbers.h"

enum { MOST_VARIABLES = 16 };

/* One try, on one link. */
struct attempt {
    struct consultation *c;
    const struct ldap_options *options;
    struct variable variables[MOST_VARIABLES];
    size_t variable_count;
    enum ldap_outcome outcome; /* of the step that ended it */

    /* Who is to search, if the link has yet to be bound as them. */
    const char *pending_name;
    struct bytes pending_password;
};

static void define(struct attempt *a, const char *name, struct bytes value) {
    a->variables[a->variable_count++] = (struct variable){name, value};
}

static void define_user(struct attempt *a) {
    const struct credentials *given = &a->c->call->credentials;
    struct bytes name = given->user;
    define(a, "username", name);
    const uint8_t *slash = memchr(name.data, '\\', name.len);
    if (slash != NULL) {
        struct bytes domain = {name.data, (size_t)(slash - name.data)};
        define(a, "ad_domain", domain);
        define(a, "ad_user", bytes_skip(name, domain.len + 1));
    }
    if (given->origin.client_id.len > 0) {
        define(a, "client_id", given->origin.client_id);
        define(a, "variable_map.client_id", given->origin.client_id);
    }
}

static bool stop(struct attempt *a, enum ldap_outcome outcome, const char *reason) {
    a->outcome = outcome;
    return error_set(&a->c->reason, REPLY_PLAIN, "%s", reason);
}

static bool open_link(struct attempt *a) {
    struct consultation *c = a->c;
    const struct ldap_options *options = a->options;
    if (atomic_load(&c->is_withdrawn))
        return stop(a, OUTCOME_FAILED, "nobody waited for its answer");
    if (c->link != NULL)
        return true;
    const char *host = json_string_value(json_array_get(options->servers, c->server));
    /* Each server gets its share of the time, so that a silent one leaves some for the next. */
    uint64_t share_ms = SERVICE_TIMEOUT_MS / json_array_size(options->servers);
    struct ldap_server server = {host,
                                 options->port,
                                 c->directory->tls,
                                 options->uses_start_tls,
                                 options->tls_name != NULL ? options->tls_name : host,
                                 min_u64(options->timeout_ms, share_ms)};
    c->link = ldap_link_open(c->directory->library, &server, &c->reason);
    a->outcome = c->link != NULL ? OUTCOME_DONE : OUTCOME_BROKEN;
    return c->link != NULL;
}

static bool bind_as(struct attempt *a, const char *name, struct bytes password) {
    a->pending_name = NULL;
    return open_link(a) &&
           (a->outcome = ldap_link_bind(a->c->link, name, password, &a->c->reason)) == OUTCOME_DONE;
}

static bool is_as_user(const struct ldap_bind *bind) {
    return bind->name == NULL && !bind->is_anonymous;
}

static void search_as(struct attempt *a, const struct ldap_bind *bind) {
    a->pending_name = bind->name != NULL ? bind->name : "";
    a->pending_password = bytes_of(bind->name != NULL ? bind->password : "");
}

static bool search(void *context, const struct ldap_search *what, struct buffer *out) {
    struct attempt *a = context;
    const char *name = a->pending_name;
    if (name != NULL && !bind_as(a, name, a->pending_password)) {
        if (a->outcome == OUTCOME_DENIED) {
            a->outcome = OUTCOME_FAILED;
            error_set(&a->c->reason, REPLY_PLAIN, "the directory refuses searches as '%s'", name);
        }
        return false;
    }
    if (!open_link(a))
        return false;
    a->outcome = ldap_link_search(a->c->link, what, out, &a->c->reason);
    if (a->outcome == OUTCOME_DENIED)
        a->outcome = OUTCOME_DONE;
    return a->outcome == OUTCOME_DONE;
}

/* False if it could not tell. */
static bool evaluate(struct attempt *a, const struct term *query, const char *dn, bool *holds) {
    const struct ldap_options *options = a->options;
    struct evaluation evaluation = {
        a->variables, dn, options->group_base != NULL ? options->group_base : options->lookup_base,
        search,       a,  .err = &a->c->reason};
    *holds = query_holds(query, &evaluation);
    if (evaluation.has_failed && a->outcome == OUTCOME_DONE)
        a->outcome = OUTCOME_FAILED;
    return !evaluation.has_failed;
}

/* Replaces *dn if exactly one entry has the user's name. */
static bool look_up(struct attempt *a, char **dn) {
    const struct ldap_options *options = a->options;
    char *value = pattern_fill(options->dn_pattern, a->variables, FILL_PLAIN);
    struct buffer found = {0};
    bool ok = search(a,
                     &(struct ldap_search){options->lookup_base, REACH_SUBTREE,
                                           options->lookup_attribute, .value = bytes_of(value)},
                     &found);
    if (ok && found.len > 0 && strlen((char *)found.data) + 1 < found.len) {
        ok = stop(a, OUTCOME_DENIED, "several entries have that name");
    } else if (ok && found.len > 0) {
        free(*dn);
        *dn = memory_strdup((char *)found.data);
    }
    buffer_free(&found);
    free(value);
    return ok;
}

static bool check_password(struct attempt *a, char **dn) {
    const struct ldap_options *options = a->options;
    struct bytes password = a->c->call->credentials.password;
    if (password.len == 0) /* a directory may take that for an anonymous bind, and succeed */
        return stop(a, OUTCOME_DENIED, "it needs a password");
    if (options->lookup_attribute != NULL && !is_as_user(&options->lookup_bind)) {
        search_as(a, &options->lookup_bind);
        return look_up(a, dn) && bind_as(a, *dn, password);
    }
    char *name =
        pattern_fill(options->bind_pattern != NULL ? options->bind_pattern : options->dn_pattern,
                     a->variables, FILL_DN);
    bool ok = bind_as(a, name, password) && (options->lookup_attribute == NULL || look_up(a, dn));
    free(name);
    return ok;
}

/* No bind has shown that the entry exists, and the default queries allow everything. */
static bool check_entry(struct attempt *a, const char *dn) {
    struct buffer found = {0};
    bool ok = search(a, &(struct ldap_search){.base = dn}, &found) &&
              (found.len > 0 || stop(a, OUTCOME_DENIED, "the directory has no such user"));
    buffer_free(&found);
    return ok;
}

static bool identify(struct attempt *a, char **dn) {
    const struct ldap_options *options = a->options;
    const struct credentials *given = &a->c->call->credentials;
    if (given->user.len == 0 || strlen((const char *)given->user.data) != given->user.len)
        return stop(a, OUTCOME_DENIED, "that is nobody's name");
    if (!(given->is_certified || given->is_vouched) || is_as_user(&options->other_bind))
        return check_password(a, dn);
    search_as(a, is_as_user(&options->lookup_bind) ? &options->other_bind : &options->lookup_bind);
    return (options->lookup_attribute == NULL || look_up(a, dn)) &&
           (given->is_vouched || check_entry(a, *dn));
}

static bool find_tags(struct attempt *a, const char *dn) {
    const struct term *queries = &a->options->queries[QUERY_TAGS];
    struct buffer *tags = &a->c->tags;
    tags->len = 0;
    for (size_t i = 0; i < queries->count; i++) {
        bool holds;
        if (!evaluate(a, &queries->items[i].items[1], dn, &holds))
            return false;
        if (holds)
            buffer_printf(tags, "%s%s", tags->len > 0 ? "," : "", queries->items[i].items[0].text);
    }
    return true;
}

static bool log_in(struct attempt *a) {
    const struct ldap_bind *other = &a->options->other_bind;
    const struct credentials *given = &a->c->call->credentials;
    char *dn = pattern_fill(a->options->dn_pattern, a->variables, FILL_DN);
    bool ok = identify(a, &dn);
    define(a, "user_dn", bytes_of(dn));
    if (given->origin.vhost.len > 0)
        define(a, "vhost", given->origin.vhost);
    if (!is_as_user(other))
        search_as(a, other);
    ok = ok && find_tags(a, dn);
    if (ok) {
        write_bytes(&a->c->rights, (struct bytes){(uint8_t *)dn, strlen(dn) + 1});
        write_bytes(&a->c->rights, is_as_user(other) ? given->password : BYTES(""));
    }
    free(dn);
    return ok;
}

const struct term *query_for(const struct ldap_options *options, enum permission_scope scope) {
    if (scope == SCOPE_VHOST)
        return &options->queries[QUERY_VHOST];
    return &options->queries[scope == SCOPE_TOPIC ? QUERY_TOPIC : QUERY_RESOURCE];
}

static bool check(struct attempt *a) {
    const struct auth_call *call = a->c->call;
    const struct permission *asked = &call->permission;
    const char *dn = (const char *)call->rights.data;
    define(a, "user_dn", bytes_of(dn));
    define(a, "vhost", asked->vhost);
    if (asked->scope != SCOPE_VHOST) {
        define(a, "resource", bytes_of(permission_scope_name(asked->scope)));
        define(a, "name", asked->name);
        define(a, "permission", bytes_of(access_right_name(asked->right)));
    }
    if (asked->scope == SCOPE_TOPIC) {
        define(a, "routing_key", asked->key);
        define(a, "variable_map.username", call->credentials.user);
        define(a, "variable_map.vhost", asked->vhost);
    }
    if (is_as_user(&a->options->other_bind)) {
        a->pending_name = dn;
        a->pending_password = bytes_skip(call->rights, strlen(dn) + 1);
    } else {
        search_as(a, &a->options->other_bind);
    }
    bool holds;
    return evaluate(a, query_for(a->options, asked->scope), dn, &holds) &&
           (holds || stop(a, OUTCOME_DENIED, "the query says no"));
}

void consult(struct consultation *c) {
    const struct ldap_options *options = c->directory->options;
    size_t servers = json_array_size(options->servers);
    for (size_t tried = 0;;) {
        bool is_fresh = c->link == NULL;
        struct attempt a = {c, .options = options};
        define_user(&a);
        bool allows = c->call->is_login ? log_in(&a) : check(&a);
        c->verdict = allows                        ? VERDICT_ALLOW
                     : a.outcome == OUTCOME_DENIED ? VERDICT_DENY
                                                   : VERDICT_FAILED;
        if (a.outcome != OUTCOME_BROKEN)
            return;
        ldap_link_close(&c->link);
        /* A link that lay idle may merely have been closed, so a lone server gets another try. */
        c->server = (c->server + 1) % servers;
        tried += is_fresh;
        if (tried == servers)
            return;
    }
}
