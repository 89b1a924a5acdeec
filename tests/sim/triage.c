#include "sim/triage.h"

#include "broker/inquiry.h"
#include "sim/run.h"

#include <inttypes.h>

enum { MAX_GAP_MS = 400, MOST_BROWSED = 20 };

static void ask(struct site *site, struct question question, inquiry_callback *done) {
    struct queue_def *orders = site_find_queue(site, queue_kinds[Q_ORDERS].name);
    if (orders != NULL && site->is_ready && !site->is_frozen && !site->is_stopping)
        inquiry_start(site_parts(site)->broker, orders, &question, done, site);
}

static void on_disposed(void *context, const struct inquiry_answer *answer) {
    const struct site *site = context;
    run_note(site->run, "triage: %s", answer->error != NULL ? answer->error->text : "done");
}

static void on_browsed(void *context, const struct inquiry_answer *answer) {
    struct site *site = context;
    struct browsed last = {0};
    for (struct cursor page = cursor_over(answer->page.bytes); cursor_has_more(&page);)
        if (!read_browsed(&page, &last))
            run_fail(site->run, "a page of the orders is malformed");
    if (last.id == 0)
        return;
    struct cursor record = cursor_over(last.record);
    struct message message = {0};
    read_message(&record, &message);
    struct cursor body = cursor_over(message.body);
    uint64_t id = read_u64(&body);
    enum disposal how = sim_random(site->run->sim, DISPOSE_RELEASE + 1);
    site->run->ledger.entries[id].may_be_deleted |= how == DISPOSE_DELETE;
    run_note(site->run, "triage: disposes of %" PRIu64 " in way %d", id, how);
    ask(site, (struct question){ASK_DISPOSE, .position = last.id, .how = how}, on_disposed);
}

void triage_tend(struct triage *triage, struct run *run) {
    if (run->plan.return_limit == 0 || run_now_ms(run) < triage->next_ms)
        return;
    triage->next_ms = run_now_ms(run) + sim_random(run->sim, MAX_GAP_MS);
    uint32_t limit = 1 + sim_random(run->sim, MOST_BROWSED);
    ask(run_any_site(run), (struct question){ASK_BROWSE, .limit = limit, .shows_all = true},
        on_browsed);
}

void triage_stop(struct triage *triage) {
    triage->next_ms = UINT64_MAX;
}
