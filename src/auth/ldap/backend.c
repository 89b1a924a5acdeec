/* Hands calls to the workers, and keeps the links that they leave. */
#include "auth/ldap/consult.h"
#include "auth/ldap/query.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "os/job.h"
#include "os/os.h"

#include <openssl/crypto.h>

struct ldap_auth {
    struct remote_backend remote;
    struct os *os;
    struct directory directory;
    struct list waiting; /* errands, while every thread has one */
    size_t running;
    size_t server;                            /* the last that worked */
    struct ldap_link *idle[JOB_LDAP_THREADS]; /* to that server */
    size_t idle_count;
    struct timer idle_timer;
};

struct errand {
    struct job job;
    struct auth_call *call;
    struct list_node in_waiting;
    struct consultation consultation;
};

static struct ldap_auth *self_of(const struct auth_backend *backend) {
    return container_of(backend, struct ldap_auth, remote.backend);
}

static void close_idle(struct timer *timer) {
    struct ldap_auth *self = container_of(timer, struct ldap_auth, idle_timer);
    while (self->idle_count > 0)
        ldap_link_close(&self->idle[--self->idle_count]);
}

static void start_waiting(struct ldap_auth *self) {
    for (; self->running < JOB_LDAP_THREADS && !list_is_empty(&self->waiting); self->running++) {
        struct errand *errand =
            container_of(list_pop_front(&self->waiting), struct errand, in_waiting);
        errand->consultation.server = self->server;
        if (self->idle_count > 0)
            errand->consultation.link = self->idle[--self->idle_count];
        job_submit(self->os, JOB_LDAP, &errand->job);
    }
}

static void keep_link(struct ldap_auth *self, const struct consultation *c) {
    if (c->link == NULL)
        return;
    if (c->server != self->server)
        close_idle(&self->idle_timer);
    self->server = c->server;
    self->idle[self->idle_count++] = c->link;
    timer_start(self->remote.loop, &self->idle_timer,
                min_u64(self->directory.options->idle_timeout_ms, UINT32_MAX));
}

static void run(struct job *job) {
    consult(&container_of(job, struct errand, job)->consultation);
}

static void done(struct job *job) {
    struct errand *errand = container_of(job, struct errand, job);
    struct consultation *c = &errand->consultation;
    struct ldap_auth *self = self_of(&errand->call->remote->backend);
    self->running--;
    keep_link(self, c);
    start_waiting(self);
    struct accepted_login identity = {errand->call->credentials.user, buffer_bytes(&c->tags),
                                      .rights = buffer_bytes(&c->rights)};
    auth_call_end(errand->call, c->verdict, c->verdict == VERDICT_ALLOW ? &identity : NULL,
                  error_detail(&c->reason));
    OPENSSL_cleanse(c->rights.data, c->rights.len);
    buffer_free(&c->rights);
    buffer_free(&c->tags);
    free(errand);
}

static void start(struct auth_call *call) {
    struct ldap_auth *self = self_of(&call->remote->backend);
    struct errand *errand = call->work = memory_alloc(sizeof *errand);
    *errand = (struct errand){
        {.run = run, .done = done}, call, .consultation = {&self->directory, .call = call}};
    list_push_back(&self->waiting, &errand->in_waiting);
    start_waiting(self);
}

static bool withdraw(struct auth_call *call) {
    struct errand *errand = call->work;
    if (!list_is_linked(&errand->in_waiting)) {
        /* With a cache another client may yet join the call. */
        atomic_store(&errand->consultation.is_withdrawn, call->remote->cache.ttl_ms == 0);
        return false;
    }
    list_remove(&errand->in_waiting);
    free(errand);
    return true;
}

static enum verdict decide(struct access *access, const struct permission *permission,
                           const char **cause) {
    (void)cause;
    const struct ldap_options *options = self_of(access->principal->backend)->directory.options;
    bool allows;
    if (!query_is_constant(query_for(options, permission->scope), &allows))
        return VERDICT_UNKNOWN;
    return allows ? VERDICT_ALLOW : VERDICT_DENY;
}

static bool allows_every_key(struct access *access, struct bytes exchange) {
    (void)exchange;
    return decide(access, &(struct permission){.scope = SCOPE_TOPIC}, NULL) == VERDICT_ALLOW;
}

static void describe(const struct principal *principal, struct buffer *lines) {
    buffer_printf(lines, "what the queries allow %s\n", (const char *)principal->rights.data);
}

static void destroy(struct remote_backend *remote) {
    struct ldap_auth *self = self_of(&remote->backend);
    timer_stop(remote->loop, &self->idle_timer);
    close_idle(&self->idle_timer);
    tls_context_free(&self->directory.tls);
    free(self->directory.library);
    free(self);
}

static bool names(const struct term *query, const char *variable) {
    return memmem(query->source.data, query->source.len, variable, strlen(variable)) != NULL;
}

struct remote_backend *ldap_auth_new(struct os *os, const struct ldap_options *options,
                                     struct cache_options cache, struct error *err) {
    struct ldap_auth *self = memory_alloc(sizeof *self);
    *self = (struct ldap_auth){
        {{"ldap", .decide = decide, .allows_every_key = allows_every_key, .describe = describe},
         start,
         withdraw,
         destroy,
         .heeds_origin = names(&options->queries[QUERY_TAGS], "${vhost}")},
        os,
        {.options = options},
        .idle_timer.run = close_idle};
    for (size_t i = 0; i < LDAP_QUERIES; i++)
        self->remote.heeds_origin |= names(&options->queries[i], "client_id");
    remote_init(&self->remote, os_loop(os), cache);
    bool is_secure = options->uses_tls || options->uses_start_tls;
    if ((self->directory.library = ldap_library_load(err)) != NULL &&
        (!is_secure || (self->directory.tls = tls_context_new(&options->tls, err)) != NULL))
        return &self->remote;
    destroy(&self->remote);
    return NULL;
}
