#include "auth/oauth2/token.h"

#include "base/memory.h"

#include <openssl/err.h>
#include <openssl/pem.h>

enum { CLOCK_LEEWAY_S = 60 };

#define LATEST_TIME_S 253402300799.0 /* the end of the year 9999 */

bool jose_load(struct jose *jose, struct error *err) {
    return library_load("libjose.so.0", LIBRARY_NAMES(JOSE_FUNCTIONS), jose, err);
}

json_t *key_parse(const struct jose *jose, struct bytes text) {
    if (bytes_starts_with(text, BYTES("\xef\xbb\xbf"))) /* a byte-order mark */
        text = bytes_skip(text, 3);
    if (text.len == 0)
        return NULL;
    json_t *key = json_loadb((const char *)text.data, text.len, 0, NULL);
    if (json_is_string(json_object_get(key, "kty")))
        return key;
    json_decref(key);
    BIO *in = BIO_new_mem_buf(text.data, (int)text.len);
    X509 *certificate = PEM_read_bio_X509(in, NULL, NULL, "");
    (void)BIO_reset(in);
    EVP_PKEY *public = certificate != NULL ? X509_get_pubkey(certificate)
                                           : PEM_read_bio_PUBKEY(in, NULL, NULL, "");
    key = public != NULL ? jose->jose_openssl_jwk_from_EVP_PKEY(NULL, public) : NULL;
    EVP_PKEY_free(public);
    X509_free(certificate);
    BIO_free(in);
    ERR_clear_error();
    return key;
}

bool token_parse(const struct jose *jose, struct bytes text, struct token *out, struct error *err) {
    *out = (struct token){0};
    if (text.len > TOKEN_MAX_BYTES)
        return error_set(err, REPLY_PLAIN, "the token is over %d KiB", TOKEN_MAX_BYTES / 1024);
    const char *start = (const char *)text.data;
    const char *first = text.len > 0 ? memchr(start, '.', text.len) : NULL;
    const char *last = first != NULL ? memrchr(start, '.', text.len) : NULL;
    if (first != last)
        out->signed_parts = json_pack("{ss% ss% ss%}", "protected", start, (size_t)(first - start),
                                      "payload", first + 1, (size_t)(last - first) - 1, "signature",
                                      last + 1, text.len - (size_t)(last - start) - 1);
    if (out->signed_parts != NULL) {
        out->header = jose->jose_b64_dec_load(json_object_get(out->signed_parts, "protected"));
        out->claims = jose->jose_b64_dec_load(json_object_get(out->signed_parts, "payload"));
    }
    return (json_is_object(out->header) && json_is_object(out->claims)) ||
           error_set(err, REPLY_PLAIN, "the password is not a signed token");
}

void token_free(struct token *token) {
    json_decref(token->signed_parts);
    json_decref(token->header);
    json_decref(token->claims);
    *token = (struct token){0};
}

static bool lists(const json_t *list, const char *wanted) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)) &&
            strcmp(json_string_value(json_array_get(list, i)), wanted) == 0)
            return true;
    size_t len = strlen(wanted);
    for (const char *word = json_string_value(list); word != NULL; word = strchr(word, ' ')) {
        word += *word == ' ';
        if (strncmp(word, wanted, len) == 0 && (word[len] == '\0' || word[len] == ' '))
            return true;
    }
    return false;
}

const struct resource_server *
token_audience(const struct token *token, const struct oauth2_options *options, struct error *err) {
    const json_t *audience = json_object_get(token->claims, "aud");
    const struct resource_server *named = NULL, *lenient = NULL;
    size_t named_count = 0, lenient_count = 0;
    for (size_t i = 0; i < options->server_count; i++) {
        const struct resource_server *server = &options->servers[i];
        if (server->id != NULL && lists(audience, server->id) && named_count++ == 0)
            named = server;
        if (server->id != NULL && !server->verifies_audience && lenient_count++ == 0)
            lenient = server;
    }
    if (named_count == 1 || (named_count == 0 && lenient_count == 1))
        return named != NULL ? named : lenient;
    char *shown = audience != NULL ? json_dumps(audience, JSON_ENCODE_ANY) : NULL;
    if (shown == NULL)
        error_set(err, REPLY_PLAIN, "the token has no audience");
    else
        error_set(err, REPLY_PLAIN, "the token's audience %.100s names %s", shown,
                  named_count > 1 ? "several resource servers" : "no resource_server_id");
    free(shown);
    return NULL;
}

bool token_check_algorithm(const struct token *token, const json_t *allowed, struct error *err) {
    const char *name = json_string_value(json_object_get(token->header, "alg"));
    if (name == NULL || strcmp(name, "none") == 0)
        return error_set(err, REPLY_PLAIN, "the token has no signature");
    if (json_object_get(token->header, "crit") != NULL)
        return error_set(err, REPLY_PLAIN, "the token needs an extension ('crit')");
    return allowed == NULL || lists(allowed, name) ||
           error_set(err, REPLY_PLAIN, "the token's algorithm %.20s is not among those allowed",
                     name);
}

static void keep_quiet(void *context, const char *file, int line, uint64_t code, const char *format,
                       va_list arguments) {
    (void)context, (void)file, (void)line, (void)code, (void)format, (void)arguments;
}

bool token_verify(const struct jose *jose, const struct token *token, const json_t *key) {
    jose_cfg_t *config = jose->jose_cfg();
    jose->jose_cfg_set_err_func(config, keep_quiet, NULL); /* it would write to standard error */
    bool is_valid = jose->jose_jws_ver(config, token->signed_parts, NULL, key, true);
    jose->jose_cfg_decref(config);
    ERR_clear_error();
    return is_valid;
}

bool token_check_times(const struct token *token, const struct resource_server *server,
                       uint64_t wall_ms, uint64_t *expires_at_ms, struct error *err) {
    const json_t *expiry = json_object_get(token->claims, "exp");
    double now_s = (double)wall_ms / 1000, end_s = json_number_value(expiry);
    double wait_s = json_number_value(json_object_get(token->claims, "nbf")) - now_s;
    *expires_at_ms = 0;
    if (wait_s > CLOCK_LEEWAY_S)
        return error_set(err, REPLY_PLAIN, "the token is not valid for another %.0f s", wait_s);
    if (expiry == NULL && !server->requires_expiry)
        return true;
    if (!json_is_number(expiry))
        return error_set(err, REPLY_PLAIN, "the token has no time of expiry ('exp')");
    if (end_s <= now_s)
        return error_set(err, REPLY_PLAIN, "the token expired %.0f s ago", now_s - end_s);
    *expires_at_ms = (uint64_t)((end_s < LATEST_TIME_S ? end_s : LATEST_TIME_S) * 1000);
    return true;
}

struct bytes token_user(const struct token *token, const struct resource_server *server) {
    static const char *const usual[] = {"sub", "client_id"};
    const json_t *chosen = server->name_claims;
    for (size_t i = 0; i < (chosen != NULL ? json_array_size(chosen) : ARRAY_LEN(usual)); i++) {
        const json_t *name = json_object_get(
            token->claims,
            chosen != NULL ? json_string_value(json_array_get(chosen, i)) : usual[i]);
        if (json_string_length(name) > 0)
            return bytes_of(json_string_value(name));
    }
    return BYTES("unknown");
}
