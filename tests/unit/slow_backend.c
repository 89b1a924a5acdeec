#include "unit/slow_backend.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <stdlib.h>

static struct slow_backend *slow_of(const struct auth_query *query) {
    return container_of(query->backend, struct slow_backend, backend);
}

struct work {
    struct timer timer;
    struct auth_query *query;
};

static void cancel(struct auth_query *query) {
    struct work *work = query->work;
    timer_stop(slow_of(query)->loop, &work->timer);
    free(work);
    slow_of(query)->open--;
}

static struct auth_query *finish(struct timer *timer) {
    struct auth_query *query = container_of(timer, struct work, timer)->query;
    cancel(query);
    return query;
}

static void answer_login(struct timer *timer) {
    struct auth_query *query = finish(timer);
    uint64_t lifetime_ms = 0;
    if (bytes_starts_with(query->credentials.user, BYTES("ext")) &&
        bytes_to_u64(query->credentials.password, &lifetime_ms))
        auth_accept(query,
                    &(struct accepted_login){
                        query->credentials.user, BYTES("management"),
                        .expires_at_ms =
                            lifetime_ms > 0 ? slow_of(query)->loop->wall_ms + lifetime_ms : 0});
    else
        auth_answer(query, VERDICT_DENY);
}

static bool is_denied(const struct auth_query *query, struct bytes name) {
    return bytes_starts_with(name, BYTES("no")) ||
           (slow_of(query)->denied != NULL && bytes_is(name, slow_of(query)->denied));
}

static void answer_check(struct timer *timer) {
    struct auth_query *query = finish(timer);
    const struct permission *asked = &query->permission;
    bool denies = is_denied(query, asked->vhost) || is_denied(query, asked->name) ||
                  is_denied(query, asked->key);
    auth_answer(query, denies ? VERDICT_DENY : VERDICT_ALLOW);
}

static void start(struct auth_query *query, void (*answer)(struct timer *)) {
    struct work *work = query->work = memory_alloc(sizeof *work);
    *work = (struct work){.timer.run = answer, .query = query};
    slow_of(query)->open++;
    if (slow_of(query)->ignored == NULL ||
        !bytes_is(query->permission.name, slow_of(query)->ignored))
        timer_start(slow_of(query)->loop, &work->timer, slow_of(query)->delay_ms);
}

static void log_in(struct auth_query *query) {
    start(query, answer_login);
}

static void ask(struct auth_query *query) {
    slow_of(query)->checks++;
    start(query, answer_check);
}

void slow_backend_init(struct slow_backend *slow, uint64_t delay_ms) {
    *slow = (struct slow_backend){
        .backend = {.name = "slow", .log_in = log_in, .ask = ask, .cancel = cancel},
        .delay_ms = delay_ms};
}
