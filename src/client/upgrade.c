#include "client/upgrade.h"

#include "base/base64.h"
#include "base/memory.h"
#include "client/protocol.h"
#include "client/service.h"

#include <arpa/inet.h>
#include <http_parser.h>
#include <openssl/sha.h>
#include <strings.h>

enum { KEY_BYTES = 16 };

const char *const forwarding_headers[] = {
    "Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via",
    NULL};

struct request {
    struct bytes target;
    struct {
        struct bytes name, value;
    } headers[UPGRADE_MAX_HEADERS];
    size_t count;
    bool is_complete;
};

/* The parser gets the request in one piece, so it reports each part once. */
static int on_target(http_parser *parser, const char *at, size_t len) {
    const char *query = memchr(at, '?', len);
    ((struct request *)parser->data)->target =
        (struct bytes){(const uint8_t *)at, query != NULL ? (size_t)(query - at) : len};
    return 0;
}

static int on_name(http_parser *parser, const char *at, size_t len) {
    struct request *request = parser->data;
    if (request->count == UPGRADE_MAX_HEADERS)
        return -1;
    request->headers[request->count++].name = (struct bytes){(const uint8_t *)at, len};
    return 0;
}

static struct bytes trim(struct bytes text) {
    while (text.len > 0 && (text.data[0] == ' ' || text.data[0] == '\t'))
        text = bytes_skip(text, 1);
    while (text.len > 0 && (text.data[text.len - 1] == ' ' || text.data[text.len - 1] == '\t'))
        text.len--;
    return text;
}

/* A second value is a folded line, which RFC 9112 lets a server refuse. */
static int on_value(http_parser *parser, const char *at, size_t len) {
    struct request *request = parser->data;
    if (request->count == 0 || request->headers[request->count - 1].value.data != NULL)
        return -1;
    request->headers[request->count - 1].value = trim((struct bytes){(const uint8_t *)at, len});
    return 0;
}

static int on_complete(http_parser *parser) {
    enum { NO_BODY_AND_NO_FURTHER_REQUEST = 2 };
    ((struct request *)parser->data)->is_complete = true;
    return NO_BODY_AND_NO_FURTHER_REQUEST;
}

static bool same_but_for_case(struct bytes a, struct bytes b) {
    return a.len == b.len &&
           (a.len == 0 || strncasecmp((const char *)a.data, (const char *)b.data, a.len) == 0);
}

/* Its `data` is NULL if there is none. */
static struct bytes header(const struct request *request, const char *name) {
    for (size_t i = 0; i < request->count; i++)
        if (same_but_for_case(request->headers[i].name, bytes_of(name)))
            return request->headers[i].value;
    return (struct bytes){0};
}

/* Whether the comma-separated values of the headers of that name include `word`. */
static bool lists(const struct request *request, const char *name, const char *word,
                  bool (*equal)(struct bytes, struct bytes)) {
    for (size_t i = 0; i < request->count; i++) {
        if (!same_but_for_case(request->headers[i].name, bytes_of(name)))
            continue;
        for (struct bytes rest = request->headers[i].value; rest.len > 0;) {
            const uint8_t *comma = memchr(rest.data, ',', rest.len);
            size_t len = comma != NULL ? (size_t)(comma - rest.data) : rest.len;
            if (equal(trim((struct bytes){rest.data, len}), bytes_of(word)))
                return true;
            rest = bytes_skip(rest, len + (comma != NULL));
        }
    }
    return false;
}

/* Origins */

/* "host:port" of "scheme://host:port"; empty for "null", which a sandboxed page sends. */
static struct bytes authority_of(struct bytes origin) {
    const uint8_t *mark = memmem(origin.data, origin.len, "://", strlen("://"));
    return mark == NULL ? (struct bytes){0}
                        : bytes_skip(origin, (size_t)(mark - origin.data) + strlen("://"));
}

/* By the name alone: another site can make its own name resolve to this machine. */
static bool names_loopback(struct bytes authority) {
    char *host = memory_printf("%.*s", BYTES_ARG(authority));
    char *port = strrchr(host, ':');
    if (port != NULL && port[1 + strspn(port + 1, "0123456789")] == '\0')
        *port = '\0';
    struct in_addr address;
    bool is_loopback = strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
                       (inet_pton(AF_INET, host, &address) == 1 &&
                        ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
    free(host);
    return is_loopback;
}

static bool is_among(const char *const *origins, struct bytes origin) {
    for (; *origins != NULL; origins++)
        if (same_but_for_case(bytes_of(*origins), origin))
            return true;
    return false;
}

static bool is_allowed(const char *const *origins, struct bytes origin) {
    return origin.data == NULL || origins[0] == NULL || is_among(origins, origin) ||
           is_among(origins, BYTES("*"));
}

static struct page_trust trust_in(const struct request *request, const char *const *origins) {
    struct page_trust trust = {true, true};
    struct bytes origin = header(request, "Origin");
    if (origin.data != NULL && !is_among(origins, origin)) {
        struct bytes authority = authority_of(origin);
        trust.is_local = names_loopback(authority);
        trust.may_use_logins = same_but_for_case(authority, header(request, "Host"));
    }
    for (const char *const *name = forwarding_headers; *name != NULL; name++)
        trust.is_local &= header(request, *name).data == NULL;
    return trust;
}

/* Answering */

static struct bytes basic_login(const struct request *request) {
    struct bytes value = header(request, "Authorization"), scheme = BYTES("Basic ");
    struct buffer decoded = {0};
    struct bytes login = {0};
    if (value.len > scheme.len &&
        same_but_for_case((struct bytes){value.data, scheme.len}, scheme) &&
        base64_decode(&decoded, bytes_skip(value, scheme.len)))
        login = bytes_copy(buffer_bytes(&decoded));
    buffer_free(&decoded);
    return login;
}

static const char *choose_subprotocol(const struct request *request,
                                      const struct protocol *protocol) {
    for (const char *const *name = protocol->subprotocols; name != NULL && *name != NULL; name++)
        if (lists(request, "Sec-WebSocket-Protocol", *name, bytes_equal))
            return *name;
    return NULL;
}

static bool has_key(const struct request *request) {
    struct buffer key = {0};
    bool ok = base64_decode(&key, header(request, "Sec-WebSocket-Key")) && key.len == KEY_BYTES;
    buffer_free(&key);
    return ok;
}

struct refusal {
    enum http_status status; /* 0 for none */
    const char *reason;
};

static struct refusal check(const http_parser *parser, const struct request *request,
                            const struct websocket_options *options,
                            const struct protocol *protocol) {
    if (!bytes_is(request->target, options->path))
        return (struct refusal){HTTP_STATUS_NOT_FOUND, "the path is not ws_path"};
    if (parser->method != HTTP_GET || parser->http_major != 1 || parser->http_minor == 0 ||
        header(request, "Host").len == 0)
        return (struct refusal){HTTP_STATUS_BAD_REQUEST, "expected a GET in HTTP/1.1, with a Host"};
    if (!lists(request, "Upgrade", "websocket", same_but_for_case) ||
        !lists(request, "Connection", "upgrade", same_but_for_case) ||
        !bytes_is(header(request, "Sec-WebSocket-Version"), "13"))
        return (struct refusal){HTTP_STATUS_UPGRADE_REQUIRED,
                                "this port serves only WebSockets, of version 13"};
    if (!has_key(request))
        return (struct refusal){HTTP_STATUS_BAD_REQUEST,
                                "Sec-WebSocket-Key is missing or malformed"};
    if (!is_allowed(options->origins, header(request, "Origin")))
        return (struct refusal){HTTP_STATUS_FORBIDDEN, "the page's origin is not in allow_origins"};
    if (protocol->needs_subprotocol && choose_subprotocol(request, protocol) == NULL)
        return (struct refusal){HTTP_STATUS_BAD_REQUEST,
                                "Sec-WebSocket-Protocol names no protocol of this port"};
    return (struct refusal){0};
}

static void put_acceptance(struct buffer *out, const struct request *request,
                           const struct protocol *protocol) {
    char *text = memory_printf("%.*s258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
                               BYTES_ARG(header(request, "Sec-WebSocket-Key")));
    uint8_t digest[SHA_DIGEST_LENGTH];
    SHA1((const uint8_t *)text, strlen(text), digest);
    free(text);
    buffer_printf(out, "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ");
    base64_encode(out, (struct bytes){digest, sizeof digest});
    const char *subprotocol = choose_subprotocol(request, protocol);
    if (subprotocol != NULL)
        buffer_printf(out, "\r\nSec-WebSocket-Protocol: %s", subprotocol);
    buffer_printf(out, "\r\n\r\n");
}

static void put_refusal(struct buffer *out, struct refusal refusal) {
    if (refusal.status == HTTP_STATUS_UPGRADE_REQUIRED)
        buffer_printf(out, "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n");
    buffer_printf(
        out, "Connection: close\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n%s\n",
        strlen(refusal.reason) + 1, refusal.reason);
}

size_t upgrade_answer(struct bytes input, const struct websocket_options *options,
                      const struct protocol *protocol, struct buffer *out,
                      struct upgrade_outcome *outcome) {
    static const http_parser_settings settings = {.on_url = on_target,
                                                  .on_header_field = on_name,
                                                  .on_header_value = on_value,
                                                  .on_headers_complete = on_complete};
    if (input.len == 0)
        return 0;
    struct request request = {0};
    http_parser parser;
    http_parser_init(&parser, HTTP_REQUEST);
    parser.data = &request;
    size_t used =
        http_parser_execute(&parser, &settings, (const char *)input.data,
                            input.len < UPGRADE_MAX_BYTES ? input.len : UPGRADE_MAX_BYTES);
    struct refusal refusal = {HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE,
                              "the request has over 100 headers, or over 16 KiB"};
    if (request.is_complete)
        refusal = check(&parser, &request, options, protocol);
    else if (parser.http_errno != HPE_OK && parser.http_errno != HPE_CB_header_field)
        refusal = (struct refusal){HTTP_STATUS_BAD_REQUEST, "this is not an HTTP request"};
    else if (parser.http_errno == HPE_OK && input.len < UPGRADE_MAX_BYTES)
        return 0;

    enum http_status status = refusal.status ? refusal.status : HTTP_STATUS_SWITCHING_PROTOCOLS;
    buffer_printf(out, "HTTP/1.1 %d %s\r\n", status, http_status_str(status));
    if (options->hsts != NULL)
        buffer_printf(out, "Strict-Transport-Security: %s\r\n", options->hsts);
    *outcome = (struct upgrade_outcome){.refusal = refusal.reason};
    if (refusal.reason != NULL) {
        put_refusal(out, refusal);
        return input.len;
    }
    put_acceptance(out, &request, protocol);
    outcome->trust = trust_in(&request, options->origins);
    if (outcome->trust.may_use_logins)
        outcome->login = basic_login(&request);
    return used;
}
