#include "sim/relocator.h"

#include "admin/http/route.h"
#include "catalog/catalog.h"
#include "cluster/peers/peers.h"
#include "sim/run.h"
#include "sim/tellers.h"
#include "sim/workload.h"

enum { A_MOVE_US = 8000 }; /* about as long as one takes */

static void submit(struct site *site, struct catalog_command command) {
    catalog_submit(site_parts(site)->catalog, &command, NULL, NULL);
}

static void begin(struct site *site, const struct queue_def *queue, const struct site *to) {
    run_note(site->run, "operator: moves '%.*s' to %s", BYTES_ARG(queue->name), to->host_name);
    submit(site, (struct catalog_command){
                     CATALOG_BEGIN_RELOCATION,
                     .begin_relocation = {queue->id, peers_self(site_parts(to)->peers)}});
}

static bool is_serving(const struct site *site) {
    return site_parts(site) != NULL && site->is_ready && !site->is_frozen;
}

static void stir_once(struct run *run) {
    struct site *site = run_any_site(run), *to = run_any_site(run);
    bool takes_waiting = plan_has(&run->plan, Q_WAITING) && sim_chance(run->sim, 40);
    const struct queue_def *queue =
        site_find_queue(site, queue_kinds[takes_waiting ? Q_WAITING : Q_CLASSIC].name);
    const struct queue_def *accounts = site_find_queue(site, TELLERS_QUEUE);
    if (accounts != NULL && accounts->type == QUEUE_CLASSIC && sim_chance(run->sim, 40))
        queue = accounts;
    if (queue == NULL || !is_serving(site) || !is_serving(to))
        return;
    if (queue->relocation.to == 0)
        begin(site, queue, to);
    else if (sim_chance(run->sim, 30))
        submit(site,
               (struct catalog_command){
                   CATALOG_END_RELOCATION,
                   .end_relocation = {queue->id, queue->relocation.number, RELOCATION_CANCELLED}});
}

void relocator_stir(struct run *run) {
    for (uint64_t times = run->plan.moves_classic_queues ? sim_random(run->sim, 6) : 0; times > 0;
         times--) {
        workload_burst(run->workload);
        stir_once(run);
        run_for_us(run, sim_random(run->sim, A_MOVE_US));
    }
}

static const char *not_back_home(struct run *run) {
    struct site *home = &run->sites[run->plan.classic_home];
    const struct queue_def *queue = site_find_queue(home, queue_kinds[Q_CLASSIC].name);
    if (queue == NULL || !is_serving(home))
        return "the classic queue's first node does not serve";
    if (queue->relocation.to != 0)
        return "the move of the classic queue does not end";
    if (queue->home == peers_self(site_parts(home)->peers))
        return NULL;
    begin(home, queue, home);
    return "the classic queue cannot be moved";
}

void relocator_finish(struct run *run) {
    if (run->plan.moves_classic_queues)
        run_until_clear(run, not_back_home);
}

uint64_t relocator_home_boots(const struct run *run) {
    uint64_t boots = 1;
    for (unsigned i = 0; i < run->plan.node_count; i++) {
        if (!run->plan.moves_classic_queues && i != run->plan.classic_home)
            continue;
        if (run->sites[i].is_stopping)
            return 0;
        boots += run->sites[i].boots;
    }
    return boots;
}
