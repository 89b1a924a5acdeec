/* The thread and the loop take turns with libcurl, so nothing is locked: a job waits for the
 * network and moves the transfers on, and between two jobs the loop adds and removes transfers. */
#include "os/web.h"

#include "base/buffer.h"
#include "base/library.h"
#include "base/loop.h"
#include "base/memory.h"
#include "os/job.h"
#include "os/os.h"

#include <curl/curl.h>
#undef curl_easy_getinfo
#undef curl_easy_setopt
#undef curl_multi_setopt

enum { CONNECTIONS_PER_HOST = 32, POLL_MS = 1000 };

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(curl_easy_cleanup) X(curl_easy_getinfo) X(curl_easy_init) X(curl_easy_setopt)                \
    X(curl_easy_strerror) X(curl_global_init) X(curl_multi_add_handle) X(curl_multi_cleanup)       \
    X(curl_multi_info_read) X(curl_multi_init) X(curl_multi_perform) X(curl_multi_poll)            \
    X(curl_multi_remove_handle) X(curl_multi_setopt) X(curl_multi_wakeup) X(curl_slist_append)     \
    X(curl_slist_free_all)
// clang-format on

struct web {
    struct os *os;
    struct {
        FUNCTIONS(LIBRARY_MEMBER)
    } lib;
    CURLM *multi;
    struct list waiting, running, cancelled; /* libcurl has the last two */
    struct job job;
    bool is_busy, is_freed;
};

struct web_fetch {
    struct web *web;
    struct list_node in_web;
    CURL *easy;
    struct curl_slist *headers;
    bool is_added;
    struct timer deadline; /* libcurl's own does not run while a transfer waits for a connection */
    void (*done)(void *context, const struct web_reply *reply);
    void *context;
    struct buffer body;
    size_t most_bytes;
    char failure[CURL_ERROR_SIZE];
};

static struct web_fetch *pop(struct list *list) {
    struct list_node *node = list_pop_front(list);
    return node == NULL ? NULL : container_of(node, struct web_fetch, in_web);
}

static void fetch_free(struct web_fetch *fetch) {
    struct web *web = fetch->web;
    if (fetch->is_added)
        web->lib.curl_multi_remove_handle(web->multi, fetch->easy);
    web->lib.curl_easy_cleanup(fetch->easy);
    web->lib.curl_slist_free_all(fetch->headers);
    buffer_free(&fetch->body);
    free(fetch);
}

static void transfer(struct job *job) {
    struct web *web = container_of(job, struct web, job);
    int running;
    web->lib.curl_multi_poll(web->multi, NULL, 0, POLL_MS, NULL);
    web->lib.curl_multi_perform(web->multi, &running);
}

static void carry_on(struct web *web) {
    if (web->is_busy) {
        web->lib.curl_multi_wakeup(web->multi);
        return;
    }
    for (struct web_fetch *fetch; (fetch = pop(&web->cancelled)) != NULL;)
        fetch_free(fetch);
    for (struct web_fetch *fetch; (fetch = pop(&web->waiting)) != NULL;) {
        fetch->is_added = true;
        web->lib.curl_multi_add_handle(web->multi, fetch->easy);
        list_push_back(&web->running, &fetch->in_web);
    }
    web->is_busy = !list_is_empty(&web->running);
    if (web->is_busy) {
        job_submit(web->os, JOB_WEB, &web->job);
    } else if (web->is_freed) {
        if (web->multi != NULL)
            web->lib.curl_multi_cleanup(web->multi);
        free(web);
    }
}

static void report(struct web_fetch *fetch, CURLcode result) {
    struct web *web = fetch->web;
    long status = 0;
    struct web_reply reply = {.body = buffer_bytes(&fetch->body)};
    if (result == CURLE_OK)
        web->lib.curl_easy_getinfo(fetch->easy, CURLINFO_RESPONSE_CODE, &status);
    else if (result == CURLE_WRITE_ERROR)
        reply.failure = "the answer is too large";
    else
        reply.failure = *fetch->failure ? fetch->failure : web->lib.curl_easy_strerror(result);
    reply.status = (unsigned)status;
    struct web_fetch *ended = fetch;
    web_cancel(&ended);
    fetch->done(fetch->context, &reply);
}

static void transferred(struct job *job) {
    struct web *web = container_of(job, struct web, job);
    int left;
    for (CURLMsg *news; (news = web->lib.curl_multi_info_read(web->multi, &left)) != NULL;) {
        struct web_fetch *fetch;
        web->lib.curl_easy_getinfo(news->easy_handle, CURLINFO_PRIVATE, &fetch);
        if (timer_is_running(&fetch->deadline))
            report(fetch, news->data.result);
    }
    web->is_busy = false;
    carry_on(web);
}

struct web *web_new(struct os *os) {
    struct web *web = memory_alloc(sizeof *web);
    *web = (struct web){.os = os, .job = {.run = transfer, .done = transferred}};
    return web;
}

void web_free(struct web **web) {
    if (*web == NULL)
        return;
    (*web)->is_freed = true;
    carry_on(*web);
    *web = NULL;
}

bool web_load(struct web *web, struct error *err) {
    if (web->multi != NULL)
        return true;
    if (!library_load("libcurl.so.4", LIBRARY_NAMES(FUNCTIONS), &web->lib, err))
        return false;
    if (web->lib.curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
        (web->multi = web->lib.curl_multi_init()) == NULL)
        return error_set(err, REPLY_PLAIN, "cannot start libcurl");
    web->lib.curl_multi_setopt(web->multi, CURLMOPT_MAX_HOST_CONNECTIONS,
                               (long)CONNECTIONS_PER_HOST);
    return true;
}

static size_t gather(char *data, size_t size, size_t count, void *context) {
    struct web_fetch *fetch = context;
    if (size * count > fetch->most_bytes - fetch->body.len)
        return 0;
    write_bytes(&fetch->body, (struct bytes){(uint8_t *)data, size * count});
    return size * count;
}

static void overdue(struct timer *timer) {
    struct web_fetch *fetch = container_of(timer, struct web_fetch, deadline);
    void (*done)(void *, const struct web_reply *) = fetch->done;
    void *context = fetch->context;
    web_cancel(&fetch);
    done(context, &(struct web_reply){.failure = "no answer in time"});
}

#define SET(option, value) fetch->web->lib.curl_easy_setopt(fetch->easy, CURLOPT_##option, value)

static void set_tls(struct web_fetch *fetch, const struct tls_options *tls) {
    SET(SSL_VERIFYPEER, (long)tls->verify_peer);
    SET(SSL_VERIFYHOST, tls->verify_peer ? 2L : 0L);
    if (tls->cacertfile != NULL) {
        SET(CAINFO, tls->cacertfile);
        SET(CAPATH, NULL); /* or the system's authorities would count too */
    }
    SET(SSLCERT, tls->certfile);
    SET(SSLKEY, tls->keyfile);
    SET(KEYPASSWD, tls->password);
    SET(SSLVERSION, tls->versions == TLS_1_3 ? (long)CURL_SSLVERSION_TLSv1_3
                    : tls->versions == TLS_1_2
                        ? (long)CURL_SSLVERSION_TLSv1_2 | CURL_SSLVERSION_MAX_TLSv1_2
                        : (long)CURL_SSLVERSION_TLSv1_2);
}

struct web_fetch *web_fetch(struct web *web, const struct web_request *request) {
    struct web_fetch *fetch = memory_alloc(sizeof *fetch);
    *fetch = (struct web_fetch){.web = web,
                                .easy = web->lib.curl_easy_init(),
                                .deadline.run = overdue,
                                .done = request->done,
                                .context = request->context,
                                .most_bytes = request->most_bytes};
    for (size_t i = 0; i < ARRAY_LEN(request->headers); i++)
        if (request->headers[i] != NULL)
            fetch->headers = web->lib.curl_slist_append(fetch->headers, request->headers[i]);
    SET(URL, request->url);
    SET(HTTPHEADER, fetch->headers);
    SET(PROTOCOLS_STR, "http,https");
    SET(PROXY, "");
    SET(USERAGENT, "Coney");
    SET(NOSIGNAL, 1L);
    SET(QUICK_EXIT, 1L); /* a cancelled fetch must not wait for a name server */
    SET(CONNECTTIMEOUT_MS, (long)request->connect_timeout_ms);
    SET(PRIVATE, fetch);
    SET(ERRORBUFFER, fetch->failure);
    SET(WRITEFUNCTION, gather);
    SET(WRITEDATA, fetch);
    if (request->is_post) {
        SET(POSTFIELDSIZE, (long)request->form.len);
        SET(COPYPOSTFIELDS, request->form.len > 0 ? (const char *)request->form.data : "");
    }
    set_tls(fetch,
            request->tls != NULL ? request->tls : &(struct tls_options){.verify_peer = true});
    timer_start(os_loop(web->os), &fetch->deadline, request->timeout_ms);
    list_push_back(&web->waiting, &fetch->in_web);
    carry_on(web);
    return fetch;
}

void web_cancel(struct web_fetch **handle) {
    struct web_fetch *fetch = *handle;
    *handle = NULL;
    if (fetch == NULL)
        return;
    timer_stop(os_loop(fetch->web->os), &fetch->deadline);
    list_remove(&fetch->in_web);
    list_push_back(&fetch->web->cancelled, &fetch->in_web);
    carry_on(fetch->web);
}
