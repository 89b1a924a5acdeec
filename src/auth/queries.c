/* Putting logins and checks to back ends, and remembering their answers for whoever asked. */
#include "auth/state.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "catalog/entities.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <stdlib.h>

/* Limits of one `struct answers`. A question beyond MAX_OPEN_QUERIES is sent when its caller tries
 * again. */
enum { MAX_OPEN_QUERIES = 64, ANSWERS_KEPT = 256 };

enum { QUESTION_TEXTS = 3 };

struct question {
    uint64_t subject; /* a principal's generation, or for a login the back end's address */
    uint8_t kind, detail;
    struct bytes texts[QUESTION_TEXTS];
};

enum { KIND_LOGIN = SCOPE_TOPIC + 1 };

bool refuse_as_undecided(struct error *err) {
    error_set(err, REPLY_PLAIN, "an authentication back end has not answered yet");
    err->code = REPLY_UNDECIDED;
    return false;
}

void secret_free(struct bytes *copy) {
    OPENSSL_cleanse((void *)copy->data, copy->len);
    bytes_free(copy);
}

static void query_free(struct auth_query *query) {
    if (query->verdict == VERDICT_UNKNOWN) {
        query->backend->cancel(query);
        query->answers->open_count--;
    }
    timer_stop(query->auth->loop, &query->deadline);
    name_map_remove(&query->answers->queries, &query->named);
    principal_release(&query->principal);
    secret_free(&query->named.name);
    login_origin_free(&query->credentials.origin);
    free(query->reason);
    free(query);
}

static void keep_latest(struct answers *answers, size_t count) {
    while (answers->queries.count > count)
        query_free(container_of(name_map_first(&answers->queries), struct auth_query, named));
}

void answers_trim(struct answers *answers) {
    if (answers->open_count == 0)
        keep_latest(answers, ANSWERS_KEPT);
}

void answers_clear(struct answers *answers) {
    keep_latest(answers, 0);
    name_map_free(&answers->queries);
    task_cancel(&answers->resume);
}

void auth_answer(struct auth_query *query, enum verdict verdict) {
    assert(query->verdict == VERDICT_UNKNOWN && verdict != VERDICT_UNKNOWN);
    assert(verdict != VERDICT_ALLOW || query->principal != NULL);
    query->verdict = verdict;
    timer_stop(query->auth->loop, &query->deadline);
    if (--query->answers->open_count == 0 && query->is_awaited)
        task_schedule(query->auth->loop, &query->answers->resume);
}

void auth_refuse(struct auth_query *query, enum verdict verdict, const char *reason) {
    query->reason = memory_strdup(reason);
    if (verdict == VERDICT_FAILED && query->principal != NULL) /* the caller logs a login */
        logger_write(&query->auth->loop->logger, LEVEL_WARNING,
                     "back end '%s' cannot check a right of user '%.*s': %s", query->backend->name,
                     BYTES_ARG(query->principal->name), reason);
    auth_answer(query, verdict);
}

void auth_accept(struct auth_query *login, const struct accepted_login *identity) {
    /* The HTTP API takes an empty name for the local operator, nodes exchange names as short
     * strings, and the audit trail ends one at a NUL. */
    struct bytes name = identity->name;
    static_assert(NAME_MAX_BYTES == 255, "the text names the limit");
    if (name.len == 0 || name.len > NAME_MAX_BYTES || memchr(name.data, 0, name.len) != NULL) {
        auth_refuse(login, VERDICT_DENY, "a user's name must be 1 to 255 bytes, without a NUL");
        return;
    }
    login->principal = principal_new(login, identity);
    auth_answer(login, VERDICT_ALLOW);
}

static void overdue(struct timer *timer) {
    struct auth_query *query = container_of(timer, struct auth_query, deadline);
    query->backend->cancel(query);
    static_assert(AUTH_TIMEOUT_MS == 15000, "the text names the limit");
    auth_refuse(query, VERDICT_FAILED, "no answer within 15 s");
}

/* The result is owned, and ends in the question's texts. */
static struct bytes key_of(const struct question *question) {
    struct buffer key = {0};
    write_u64(&key, question->subject);
    write_u8(&key, question->kind);
    write_u8(&key, question->detail);
    for (size_t i = 0; i < QUESTION_TEXTS; i++)
        write_u64(&key, question->texts[i].len);
    for (size_t i = 0; i < QUESTION_TEXTS; i++)
        write_bytes(&key, question->texts[i]);
    struct bytes copy = bytes_copy(buffer_bytes(&key));
    OPENSSL_cleanse(key.data, key.len);
    buffer_free(&key);
    return copy;
}

/* NULL if too many are open. A new query has no back end yet, and the question's texts then point
 * into it. */
static struct auth_query *find_or_add(struct auth *auth, struct answers *answers,
                                      struct question *question) {
    answers->queries.key = &auth->loop->hash_key;
    struct bytes key = key_of(question);
    struct name_node *known = name_map_find(&answers->queries, key);
    if (known != NULL || answers->open_count >= MAX_OPEN_QUERIES) {
        secret_free(&key);
        return known == NULL ? NULL : container_of(known, struct auth_query, named);
    }
    const uint8_t *end = key.data + key.len;
    for (size_t i = QUESTION_TEXTS; i-- > 0;)
        question->texts[i].data = end -= question->texts[i].len;
    struct auth_query *query = memory_alloc(sizeof *query);
    *query = (struct auth_query){
        .named.name = key, .auth = auth, .answers = answers, .deadline.run = overdue};
    name_map_insert(&answers->queries, &query->named);
    answers->open_count++;
    return query;
}

static enum verdict verdict_of(struct auth_query *query) {
    if (query == NULL)
        return VERDICT_UNKNOWN;
    if (query->verdict == VERDICT_UNKNOWN && !query->is_awaited) {
        query->is_awaited = true;
        timer_start(query->auth->loop, &query->deadline, AUTH_TIMEOUT_MS);
    }
    return query->verdict;
}

enum verdict answers_check(struct answers *answers, struct principal *principal,
                           const struct permission *permission) {
    struct question question = {principal->generation,
                                permission->scope,
                                permission->right,
                                {permission->vhost, permission->name, permission->key}};
    struct auth_query *query = find_or_add(principal->auth, answers, &question);
    if (query != NULL && query->backend == NULL) {
        query->backend = principal->backend;
        query->principal = principal_retain(principal);
        query->permission =
            (struct permission){permission->scope, permission->right, question.texts[0],
                                question.texts[1], question.texts[2]};
        query->backend->ask(query);
    }
    return verdict_of(query);
}

struct auth_query *answers_log_in(struct auth *auth, struct answers *answers,
                                  const struct auth_backend *backend,
                                  const struct credentials *credentials) {
    struct question question = {(uintptr_t)backend,
                                KIND_LOGIN,
                                credentials->is_certified << 1 | credentials->is_vouched,
                                {credentials->user, credentials->password}};
    struct auth_query *query = find_or_add(auth, answers, &question);
    if (query != NULL && query->backend == NULL) {
        query->backend = backend;
        query->credentials = *credentials;
        query->credentials.user = question.texts[0];
        query->credentials.password = question.texts[1];
        query->credentials.origin = login_origin_copy(credentials->origin);
        backend->log_in(query);
    }
    return verdict_of(query) == VERDICT_UNKNOWN ? NULL : query;
}
