#include "sim/detours.h"

#include "admin/diagnostics/routes.h"
#include "admin/transfers/transfer.h"
#include "broker/stats.h"
#include "sim/client.h"
#include "sim/declarer.h"
#include "sim/run.h"

enum { MAX_MOVE_GAP_MS = 1500, MAX_CLOSED_MS = 15000, MOST_IN_A_SMALL_MOVE = 100 };

enum reopening { CLOSED, DELETED, REOPENED };

struct detours {
    struct client client;
    enum reopening reopening;
    uint64_t next_move_ms;
    bool is_hurried, has_quit;
};

static struct detours *detours_of(struct client *client) {
    return container_of(client, struct detours, client);
}

static void reopen(struct client *client) {
    enum reopening reopening = detours_of(client)->reopening;
    if (reopening == CLOSED)
        client_send(client,
                    (struct method){.id = METHOD_QUEUE_DELETE, .queue = BYTES(CLOSED_QUEUE)});
    else if (reopening == DELETED)
        client_send(client, (struct method){.id = METHOD_QUEUE_BIND,
                                            .queue = bytes_of(queue_kinds[Q_PARKED].name),
                                            .exchange = BYTES(DETOUR_EXCHANGE)});
}

static void on_reply(struct client *client, const struct method *method) {
    run_note(client->run, "detours: %s", method_name(method->id));
    detours_of(client)->reopening++;
    reopen(client);
}

static bool may_be_refused(struct client *client, const struct method *close) {
    return close->reply_code == REPLY_INTERNAL_ERROR ||
           (close->reply_code == REPLY_RESOURCE_ERROR && client->run->may_refuse);
}

struct detours *detours_new(struct run *run) {
    static const struct client_role role = {
        .opened = reopen, .method = on_reply, .may_be_refused = may_be_refused};
    struct detours *detours = memory_alloc(sizeof *detours);
    *detours = (struct detours){.client.run = run,
                                .reopening = run->plan.has_closed_target ? CLOSED : REOPENED};
    if (run->plan.has_closed_target) {
        client_start(&detours->client, run, &role, "detours");
        timer_start(os_loop(run->client_os), &detours->client.pulse,
                    sim_random(run->sim, MAX_CLOSED_MS));
    }
    return detours;
}

static void move(struct site *site, enum queue_id from, enum queue_id to, uint64_t count) {
    struct move_order order = {
        .source = site_find_queue(site, queue_kinds[from].name),
        .destination = site_find_queue(site, queue_kinds[to].name),
        .count = count,
        .access = {.catalog = site_parts(site)->catalog, .unrestricted = true}};
    struct movers *movers = admin_module_state(site_parts(site)->admin, &diagnostics_module);
    if (order.source == NULL || order.destination == NULL || movers == NULL) /* it is stopping */
        return;
    struct error err;
    json_t *started = movers_start(movers, &order, &err);
    run_note(site->run, "detours: a move from %s to %s on %s: %s", queue_kinds[from].name,
             queue_kinds[to].name, site->host_name, started != NULL ? "started" : err.text);
    json_decref(started);
}

/* As its leader says; UINT64_MAX if it has none. */
static uint64_t length_of(const struct run *run, enum queue_id queue) {
    for (const struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
        struct queue_report report;
        if (def != NULL && broker_queue_report(site_parts(site)->broker, def, &report))
            return report.ready + report.unacked;
    }
    return UINT64_MAX;
}

void detours_tend(struct detours *detours) {
    struct run *run = detours->client.run;
    if (!plan_has(&run->plan, Q_SHELF) || detours->has_quit ||
        run_now_ms(run) < detours->next_move_ms)
        return;
    detours->next_move_ms = run_now_ms(run) + sim_random(run->sim, MAX_MOVE_GAP_MS);
    struct site *site = run_any_site(run);
    if (site_parts(site) == NULL || !site->is_ready || site->is_frozen)
        return;
    /* The tray comes last: if it were filled while a move held some of its messages, those could
     * come back to a full queue, whose overflow would rightly drop others. */
    if (detours->is_hurried)
        move(site, length_of(run, Q_SHELF) == 0 ? Q_TRAY : Q_SHELF, Q_PARKED, UINT64_MAX);
    else
        move(site, Q_SHELF, sim_chance(run->sim, 60) ? Q_TRAY : Q_PARKED,
             1 + sim_random(run->sim, MOST_IN_A_SMALL_MOVE));
}

void detours_hurry(struct detours *detours) {
    detours->is_hurried = true;
}

const char *detours_unfinished(const struct detours *detours) {
    return detours->reopening != REOPENED ? "the closed queue does not get replaced" : NULL;
}

void detours_quit(struct detours *detours) {
    detours->has_quit = true;
    if (detours->client.role != NULL)
        client_quit(&detours->client);
}
