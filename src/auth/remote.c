#include "auth/remote.h"

#include "base/buffer.h"
#include "base/memory.h"

struct waiter {
    struct list_node in_call;
    struct auth_query *query;
    struct auth_call *call; /* NULL while it is in the list of those that are due */
    enum verdict verdict;
};

static struct auth_call *call_of(struct name_node *node) {
    return node == NULL ? NULL : container_of(node, struct auth_call, named);
}

/* Copies the texts into one allocation, which it returns, and points them there. */
static struct bytes own_texts(struct bytes *const *texts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += texts[i]->len + 1;
    uint8_t *start = memory_zalloc(size), *at = start;
    for (size_t i = 0; i < count; at += texts[i++]->len + 1) {
        bytes_put(at, *texts[i]);
        texts[i]->data = at;
    }
    return (struct bytes){start, size};
}

static void call_free(struct auth_call *call) {
    secret_free(&call->texts);
    free(call);
}

/* With no cache each login is checked by itself, as a password may be good for one use. */
static void take_digest(struct auth_call *call, struct bytes *const *texts, size_t count) {
    struct remote_backend *remote = call->remote;
    struct buffer key = {0};
    write_u64(&key, remote->cache.ttl_ms == 0 ? ++remote->serial : 0);
    write_u8(&key, call->is_login ? SCOPE_TOPIC + 1 : call->permission.scope);
    const struct credentials *given = &call->credentials;
    write_u8(&key, call->is_login ? given->is_certified << 1 | given->is_vouched
                                  : (int)call->permission.right);
    for (size_t i = 0; i < count; i++)
        write_u64(&key, texts[i]->len);
    SHA256(call->texts.data, call->texts.len, buffer_extend(&key, SHA256_DIGEST_LENGTH));
    SHA256(key.data, key.len, call->digest);
    buffer_free(&key);
    call->named.name = (struct bytes){call->digest, sizeof call->digest};
}

static struct auth_call *call_new(struct remote_backend *remote, const struct auth_query *query,
                                  bool is_login) {
    struct auth_call *call = memory_alloc(sizeof *call);
    *call =
        (struct auth_call){remote, is_login, query->credentials, .permission = query->permission};
    if (!is_login) {
        call->credentials.user = query->principal->name;
        call->credentials.origin = query->principal->origin;
        call->tags = query->principal->tags;
        call->rights = query->principal->rights;
    }
    struct login_origin *origin = &call->credentials.origin;
    if (!remote->heeds_origin)
        *origin = (struct login_origin){0};
    if (is_login || call->permission.scope != SCOPE_VHOST)
        origin->address.len =
            0; /* only that check is told it, so clients elsewhere share the rest */
    struct bytes *const texts[] = {&call->credentials.user,
                                   &call->credentials.password,
                                   &origin->address,
                                   &origin->vhost,
                                   &origin->client_id,
                                   &call->permission.vhost,
                                   &call->permission.name,
                                   &call->permission.key,
                                   &call->tags,
                                   &call->rights};
    call->texts = own_texts(texts, ARRAY_LEN(texts));
    take_digest(call, texts, ARRAY_LEN(texts));
    return call;
}

static void answer(struct auth_query *query, const struct auth_call *call) {
    if (call->verdict != VERDICT_ALLOW)
        auth_refuse(query, call->verdict, (const char *)call->reason.data);
    else if (call->is_login)
        auth_accept(query, &call->identity);
    else
        auth_answer(query, VERDICT_ALLOW);
}

static struct waiter *pop_waiter(struct list *list) {
    struct list_node *node = list_pop_front(list);
    return node == NULL ? NULL : container_of(node, struct waiter, in_call);
}

static void wait_in(struct list *list, struct waiter waiter) {
    struct waiter *kept = waiter.query->work = memory_alloc(sizeof *kept);
    *kept = waiter;
    list_push_back(list, &kept->in_call);
}

static void answer_due(struct task *task) {
    struct remote_backend *remote = container_of(task, struct remote_backend, answer_due);
    for (struct waiter *waiter; (waiter = pop_waiter(&remote->due)) != NULL; free(waiter))
        auth_answer(waiter->query, waiter->verdict);
}

/* A channel forgets its older answers only when it resumes, so a check always waits for a task. */
static void answer_from_cache(struct auth_query *query, const struct auth_call *call) {
    struct remote_backend *remote = call->remote;
    remote->health.cache_hits++;
    if (call->is_login) {
        answer(query, call);
        return;
    }
    wait_in(&remote->due, (struct waiter){.query = query, .verdict = call->verdict});
    task_schedule(remote->loop, &remote->answer_due);
}

static void drop_oldest(struct remote_backend *remote) {
    struct auth_call *call = call_of(name_map_first(&remote->kept));
    name_map_remove(&remote->kept, &call->named);
    call_free(call);
}

static void drop_expired(struct timer *timer) {
    struct remote_backend *remote = container_of(timer, struct remote_backend, expiry);
    const struct auth_call *oldest;
    while ((oldest = call_of(name_map_first(&remote->kept))) != NULL &&
           (oldest->expires_ms <= remote->loop->now_ms || remote->kept.count > REMOTE_MOST_KEPT))
        drop_oldest(remote);
    if (oldest != NULL)
        timer_start(remote->loop, timer, oldest->expires_ms - remote->loop->now_ms);
}

static void put(struct auth_query *query, bool is_login) {
    struct remote_backend *remote = container_of(query->backend, struct remote_backend, backend);
    struct auth_call *fresh = call_new(remote, query, is_login);
    drop_expired(&remote->expiry);
    struct auth_call *kept = call_of(name_map_find(&remote->kept, fresh->named.name));
    struct auth_call *open = call_of(name_map_find(&remote->open, fresh->named.name));
    if (kept != NULL) {
        answer_from_cache(query, kept);
    } else if (open != NULL) {
        remote->health.cache_hits++;
        wait_in(&open->waiters, (struct waiter){.query = query, .call = open});
    } else if (remote->open.count >= REMOTE_MOST_OPEN) {
        auth_refuse(query, VERDICT_FAILED, "too many questions are waiting for it");
    } else {
        wait_in(&fresh->waiters, (struct waiter){.query = query, .call = fresh});
        name_map_insert(&remote->open, &fresh->named);
        remote->start(fresh);
        return;
    }
    call_free(fresh);
}

static void log_in(struct auth_query *query) {
    put(query, true);
}

static void ask(struct auth_query *query) {
    put(query, false);
}

static void cancel(struct auth_query *query) {
    struct waiter *waiter = query->work;
    struct auth_call *call = waiter->call;
    list_remove(&waiter->in_call);
    free(waiter);
    if (call != NULL && list_is_empty(&call->waiters) && call->remote->withdraw(call)) {
        name_map_remove(&call->remote->open, &call->named);
        call_free(call);
    }
}

static void note_health(struct remote_backend *remote, enum verdict verdict, const char *reason) {
    struct backend_health *health = &remote->health;
    health->allowed += verdict == VERDICT_ALLOW;
    health->denied += verdict == VERDICT_DENY;
    health->failed += verdict == VERDICT_FAILED;
    health->is_failing = verdict == VERDICT_FAILED;
    if (health->is_failing) {
        error_set(&health->failure, REPLY_PLAIN, "%s", reason);
        health->failed_at_ms = remote->loop->now_ms;
    }
}

/* The answer takes the place of the question, and so of its password. */
static void keep_answer(struct auth_call *call, const struct accepted_login *identity,
                        const char *reason) {
    struct bytes question = call->texts;
    call->identity = identity != NULL ? *identity : (struct accepted_login){0};
    call->reason = bytes_of(reason != NULL ? reason : "");
    struct bytes *const texts[] = {&call->identity.name, &call->identity.tags,
                                   &call->identity.rights, &call->reason};
    call->texts = own_texts(texts, ARRAY_LEN(texts));
    secret_free(&question);
}

void auth_call_end(struct auth_call *call, enum verdict verdict,
                   const struct accepted_login *identity, const char *reason) {
    struct remote_backend *remote = call->remote;
    name_map_remove(&remote->open, &call->named);
    call->verdict = verdict;
    note_health(remote, verdict, reason);
    keep_answer(call, identity, reason);
    for (struct waiter *waiter; (waiter = pop_waiter(&call->waiters)) != NULL; free(waiter))
        answer(waiter->query, call);
    if (!remote->is_closed && remote->cache.ttl_ms > 0 &&
        (verdict == VERDICT_ALLOW || (verdict == VERDICT_DENY && remote->cache.keeps_refusals))) {
        call->expires_ms = remote->loop->now_ms + remote->cache.ttl_ms;
        name_map_insert(&remote->kept, &call->named);
        drop_expired(&remote->expiry);
        return;
    }
    call_free(call);
    if (remote->is_closed && remote->open.count == 0)
        remote->destroy(remote);
}

static void clear_cache(const struct auth_backend *backend) {
    struct remote_backend *remote = container_of(backend, struct remote_backend, backend);
    while (remote->kept.count > 0)
        drop_oldest(remote);
}

void remote_init(struct remote_backend *remote, struct loop *loop, struct cache_options cache) {
    remote->backend.log_in = log_in;
    remote->backend.ask = ask;
    remote->backend.cancel = cancel;
    remote->backend.clear_cache = clear_cache;
    remote->backend.health = &remote->health;
    remote->loop = loop;
    remote->cache = cache;
    remote->open.key = remote->kept.key = &loop->hash_key;
    remote->answer_due = (struct task){.run = answer_due, .phase = PHASE_CLIENT};
    remote->expiry.run = drop_expired;
}

void remote_close(struct remote_backend *remote) {
    remote->is_closed = true;
    task_cancel(&remote->answer_due);
    timer_stop(remote->loop, &remote->expiry);
    clear_cache(&remote->backend);
    if (remote->close != NULL)
        remote->close(remote);
    if (remote->open.count == 0)
        remote->destroy(remote);
}
