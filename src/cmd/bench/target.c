#include "cmd/bench/target.h"

#include "base/memory.h"
#include "os/tls.h"

#include <curl/curl.h>
#include <string.h>

static char *part_or(CURLU *url, CURLUPart which, const char *absent) {
    char *part = NULL;
    curl_url_get(url, which, &part, which == CURLUPART_HOST ? 0 : CURLU_URLDECODE);
    char *copy = memory_strdup(part != NULL ? part : absent);
    curl_free(part);
    return copy;
}

static void read_parts(struct target *target, CURLU *url, bool secure) {
    char *host = part_or(url, CURLUPART_HOST, "");
    char *port = part_or(url, CURLUPART_PORT, secure ? "5671" : "5672");
    char *path = part_or(url, CURLUPART_PATH, "/");
    size_t brackets = host[0] == '['; /* around an IPv6 address */
    target->host = memory_printf("%.*s", (int)(strlen(host) - 2 * brackets), host + brackets);
    target->port = (uint16_t)strtoul(port, NULL, 10);
    target->user = part_or(url, CURLUPART_USER, "guest");
    target->password = part_or(url, CURLUPART_PASSWORD, "guest");
    target->vhost = memory_strdup(path[1] != '\0' ? path + 1 : "/");
    free(host);
    free(port);
    free(path);
}

bool target_init(struct target *target, const char *uri, const char *ca_file, bool verify,
                 struct error *err) {
    *target = (struct target){0};
    bool secure = strncmp(uri, "amqps://", strlen("amqps://")) == 0;
    if (!secure && strncmp(uri, "amqp://", strlen("amqp://")) != 0)
        return error_set(err, REPLY_PLAIN, "a broker's URI starts with amqp:// or amqps://");
    CURLU *url = curl_url();
    CURLUcode code =
        curl_url_set(url, CURLUPART_URL, uri, CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS);
    if (code == CURLUE_OK)
        read_parts(target, url, secure);
    curl_url_cleanup(url);
    if (code != CURLUE_OK)
        return error_set(err, REPLY_PLAIN, "cannot read the URI: %s", curl_url_strerror(code));
    if (strlen(target->vhost) > UINT8_MAX)
        return error_set(err, REPLY_PLAIN, "the name of a virtual host is at most 255 bytes");
    if (!secure)
        return true;
    struct tls_options options = {.cacertfile = ca_file, .verify_peer = verify};
    target->tls = tls_context_new(&options, err);
    return target->tls != NULL;
}

void target_free(struct target *target) {
    free(target->host);
    free(target->user);
    free(target->password);
    free(target->vhost);
    tls_context_free(&target->tls);
    *target = (struct target){0};
}
