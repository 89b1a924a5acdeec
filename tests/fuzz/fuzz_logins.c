/* What outsiders and operators give the login back ends: tokens, their claims, and queries. */
#include "auth/ldap/query.h"
#include "auth/oauth2/scopes.h"
#include "auth/oauth2/token.h"

#include <assert.h>

static bool find_all(void *context, const struct ldap_search *search, struct buffer *out) {
    (void)context;
    write_bytes(out, (struct bytes){(const uint8_t *)search->base, strlen(search->base) + 1});
    return true;
}

static void try_query(struct bytes input) {
    struct term query;
    struct error err;
    const struct variable variables[] = {{"username", BYTES("a,\0(")}, {"name", BYTES("")}, {0}};
    if (term_parse(input, &query, &err) && query_check(&query, &err))
        query_holds(&query, &(struct evaluation){variables, "cn=a", "dc=b", find_all, .err = &err});
    term_free(&query);
}

static void try_claims(const struct token *token) {
    const struct oauth2_options options = {
        .servers = {{.id = "mq", .type = "mq", .scope_claims = "a.b c"}}, .server_count = 1};
    struct buffer rights = {0}, tags = {0};
    struct error err;
    uint64_t expires_at_ms;
    token_audience(token, &options, &err);
    token_check_times(token, options.servers, 1000, &expires_at_ms, &err);
    assert(token_user(token, options.servers).len > 0);
    if (scopes_gather(token->claims, options.servers, &rights, &tags, &err))
        scopes_allow(
            buffer_bytes(&rights),
            &(struct permission){SCOPE_TOPIC, ACCESS_READ, BYTES("/"), BYTES("aab"), BYTES("k")});
    buffer_free(&rights);
    buffer_free(&tags);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct jose jose;
    struct error err;
    if (jose.jose_cfg == NULL && !jose_load(&jose, &err))
        abort();
    struct token token;
    if (!token_parse(&jose, (struct bytes){data, size}, &token, &err)) {
        token_free(&token);
        token.claims = json_loadb((const char *)data, size, 0, NULL);
    }
    if (json_is_object(token.claims))
        try_claims(&token);
    token_free(&token);
    try_query((struct bytes){data, size});
    return 0;
}
