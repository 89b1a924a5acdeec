#include "cmd/ctl/http.h"

#include "base/memory.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_NAME "coney.sock"

static size_t on_body(char *data, size_t size, size_t count, void *body) {
    write_bytes(body, (struct bytes){(const uint8_t *)data, size * count});
    return size * count;
}

static void move_login(struct http *http, CURLU *url, CURLUPart part, CURLoption option) {
    char *text = NULL;
    curl_url_get(url, part, &text, CURLU_URLDECODE);
    curl_easy_setopt(http->curl, option, text != NULL ? text : "guest");
    curl_url_set(url, part, NULL, 0);
    curl_free(text);
}

static bool is_on_loopback(CURLU *url) {
    char *host = NULL;
    curl_url_get(url, CURLUPART_HOST, &host, 0);
    struct in_addr address;
    bool is_loopback = host == NULL || strcmp(host, "[::1]") == 0 ||
                       fnmatch("localhost", host, FNM_CASEFOLD) == 0 ||
                       fnmatch("*.localhost", host, FNM_CASEFOLD) == 0 ||
                       (inet_aton(host, &address) && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
    curl_free(host);
    return is_loopback;
}

static bool aim_at_url(struct http *http, const char *text, struct error *err) {
    if (strncmp(text, "http://", strlen("http://")) != 0 &&
        strncmp(text, "https://", strlen("https://")) != 0)
        return error_set(err, REPLY_PLAIN, "--url starts with http:// or https://");
    CURLU *url = curl_url();
    char *base = NULL;
    CURLUcode code = curl_url_set(url, CURLUPART_URL, text, 0);
    if (code == CURLUE_OK) {
        /* An HTTP proxy would see the password of plain HTTP, and its loopback is another
         * machine's. */
        if (strncmp(text, "http://", strlen("http://")) == 0 || is_on_loopback(url))
            curl_easy_setopt(http->curl, CURLOPT_PROXY, "");
        move_login(http, url, CURLUPART_USER, CURLOPT_USERNAME);
        move_login(http, url, CURLUPART_PASSWORD, CURLOPT_PASSWORD);
        code = curl_url_get(url, CURLUPART_URL, &base, 0);
    }
    curl_url_cleanup(url);
    if (code != CURLUE_OK)
        return error_set(err, REPLY_PLAIN, "cannot read --url: %s", curl_url_strerror(code));
    size_t len = strlen(base);
    http->base = memory_printf("%.*s", (int)(len - (base[len - 1] == '/')), base);
    http->place = memory_strdup(http->base);
    curl_free(base);
    return true;
}

bool http_open(struct http *http, const char *url, const char *data_dir, const char *ca_file,
               struct error *err) {
    *http = (struct http){.curl = curl_easy_init(), .directory = -1};
    if (http->curl == NULL)
        return error_set(err, REPLY_PLAIN, "libcurl cannot start");
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(http->curl, CURLOPT_PATH_AS_IS, 1L); /* a queue may be called ".." */
    curl_easy_setopt(http->curl, CURLOPT_USERAGENT, "coneyctl/" CONEY_VERSION);
    if (ca_file != NULL) {
        curl_easy_setopt(http->curl, CURLOPT_CAINFO, ca_file);
        curl_easy_setopt(http->curl, CURLOPT_CAPATH, NULL);
    }
    if (url != NULL)
        return aim_at_url(http, url, err);
    curl_easy_setopt(http->curl, CURLOPT_PROXY, "");
    http->base = memory_strdup("http://localhost");
    http->data_dir = memory_strdup(data_dir);
    http->place = memory_printf("%s/" SOCKET_NAME, data_dir);
    return true;
}

void http_close(struct http *http) {
    if (http->curl != NULL && http->directory >= 0)
        close(http->directory);
    curl_easy_cleanup(http->curl);
    free(http->base);
    free(http->place);
    free(http->data_dir);
    *http = (struct http){0};
}

/* A socket's path is limited to about 100 bytes, so it is reached through its directory's
 * descriptor. That is opened anew each time, for a broker that is still to create it. */
static bool aim_at_socket(struct http *http) {
    if (http->directory >= 0)
        close(http->directory);
    http->directory = open(http->data_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (http->directory < 0)
        return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d/" SOCKET_NAME, http->directory);
    curl_easy_setopt(http->curl, CURLOPT_UNIX_SOCKET_PATH, path);
    return true;
}

static enum http_outcome explain_unreached(const struct http *http, int cause, struct error *err) {
    if (cause == EACCES && http->data_dir != NULL) {
        error_set(err, REPLY_PLAIN, "may not open %s: run this as the broker's user, or as root",
                  http->place);
        return HTTP_FORBIDDEN;
    }
    error_set(err, REPLY_PLAIN,
              "no broker is running at %s (%s). Start one, or say where it is with --data-dir or "
              "--url",
              http->place, strerror(cause));
    return HTTP_NO_BROKER;
}

static CURLcode transfer(struct http *http, struct http_request request, struct buffer *body) {
    char *url = memory_printf("%s%s", http->base, request.route);
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");
    if (request.header != NULL)
        headers = curl_slist_append(headers, request.header);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(http->curl, CURLOPT_TIMEOUT_MS, (long)request.timeout_ms);
    curl_easy_setopt(http->curl, CURLOPT_HTTPGET, 1L);
    if (request.body.len > 0) {
        curl_easy_setopt(http->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request.body.len);
        curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, request.body.data);
    }
    curl_easy_setopt(http->curl, CURLOPT_CUSTOMREQUEST, request.method);
    CURLcode code = curl_easy_perform(http->curl);
    curl_slist_free_all(headers);
    free(url);
    return code;
}

static void identify_listener(struct http *http) {
    curl_socket_t connection = CURL_SOCKET_BAD;
    struct ucred peer;
    socklen_t size = sizeof peer;
    curl_easy_getinfo(http->curl, CURLINFO_ACTIVESOCKET, &connection);
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0)
        http->listener_pid = peer.pid;
}

static void read_head(struct http *http, struct http_reply *reply) {
    struct curl_header *count, *node;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &reply->status);
    if (curl_easy_header(http->curl, "X-Message-Count", 0, CURLH_HEADER, -1, &count) == CURLHE_OK)
        reply->message_count = strtoll(count->value, NULL, 10);
    for (size_t i = 0;
         curl_easy_header(http->curl, "X-Silent-Nodes", i, CURLH_HEADER, -1, &node) == CURLHE_OK;
         i++)
        buffer_printf(&reply->silent_nodes, "%s%s", i > 0 ? ", " : "", node->value);
}

enum http_outcome http_send(struct http *http, struct http_request request,
                            struct http_reply *reply, struct error *err) {
    reply->status = 0;
    reply->silent_nodes.len = 0;
    reply->body.len = 0;
    reply->message_count = -1;
    if (http->data_dir != NULL && !aim_at_socket(http))
        return explain_unreached(http, errno, err);
    CURLcode code = transfer(http, request, &reply->body);
    if (code == CURLE_OK) {
        read_head(http, reply);
        identify_listener(http);
        return HTTP_ANSWERED;
    }
    if (code == CURLE_COULDNT_CONNECT) {
        long cause = 0;
        curl_easy_getinfo(http->curl, CURLINFO_OS_ERRNO, &cause);
        return explain_unreached(http, (int)cause, err);
    }
    error_set(err, REPLY_PLAIN, "no answer from %s: %s", http->place, curl_easy_strerror(code));
    return code == CURLE_OPERATION_TIMEDOUT ? HTTP_TIMED_OUT : HTTP_FAILED;
}
