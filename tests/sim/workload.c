#include "sim/workload.h"

#include "sim/consumer.h"
#include "sim/declarer.h"
#include "sim/detours.h"
#include "sim/devices.h"
#include "sim/keeper.h"
#include "sim/publisher.h"
#include "sim/run.h"
#include "sim/shoveller.h"
#include "sim/streamers.h"
#include "sim/sweeper.h"
#include "sim/tellers.h"
#include "sim/triage.h"

struct workload {
    struct run *run;
    struct declarer *declarer;
    struct keeper *keeper;
    struct sweeper *sweeper;     /* in some runs */
    struct streamers *streamers; /* likewise */
    struct devices *devices;     /* likewise */
    struct tellers *tellers;     /* likewise */
    struct shoveller *shoveller; /* likewise */
    struct detours *detours;     /* once it has started */
    struct triage triage;
    struct publisher *publishers[QUEUE_COUNT + 1];
    size_t publisher_count;
    struct consumer *consumers[QUEUE_COUNT * MAX_NODES];
    size_t consumer_count;
};

struct workload *workload_new(struct run *run) {
    struct workload *workload = memory_alloc(sizeof *workload);
    *workload = (struct workload){.run = run, .declarer = declarer_new(run)};
    return workload;
}

const char *workload_undeclared(struct run *run) {
    return run->workload->declarer->has_declared ? NULL : "the queues do not get declared";
}

static void add_publisher(struct workload *workload, const char *exchange, const char *routing_key,
                          queue_set queues) {
    workload->publishers[workload->publisher_count++] =
        publisher_new(workload->run, exchange, routing_key, queues);
}

static void add_consumer(struct workload *workload, enum queue_id queue, struct site *only_site) {
    workload->consumers[workload->consumer_count++] = consumer_new(workload->run, queue, only_site);
}

void workload_start(struct workload *workload) {
    struct run *run = workload->run;
    queue_set fanned_out = 0;
    for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++) {
        if (!plan_has(&run->plan, queue))
            continue;
        if (queue != Q_PARKED && queue != Q_TRAY)
            add_publisher(workload, queue == Q_DELAYED ? DELAYED_EXCHANGE : "",
                          queue_kinds[queue].name, queue_bit(queue));
        if (queue_bit(queue) & UNCONSUMED_QUEUES)
            continue;
        if (!queue_kinds[queue].is_fed_by_transfer)
            fanned_out |= queue_bit(queue);
        for (uint64_t count = 1 + sim_random(run->sim, 2); count > 0; count--)
            add_consumer(workload, queue, NULL);
    }
    if (fanned_out != 0 && sim_chance(run->sim, 60))
        add_publisher(workload, FANOUT_EXCHANGE, "all", fanned_out);
    workload->keeper = keeper_new(run);
    declarer_set_churning(workload->declarer, sim_chance(run->sim, 50));
    workload->detours = detours_new(run);
    if (sim_chance(run->sim, 60))
        workload->sweeper = sweeper_new(run);
    if (run->seed % 4 == 1)
        workload->shoveller = shoveller_new(run);
    if (run->seed % 3 == 1)
        workload->tellers = tellers_new(run);
    if (run->seed % 3 == 0)
        workload->devices = devices_new(run);
    if (sim_chance(run->sim, 40))
        workload->streamers = streamers_new(run);
}

void workload_tend(struct workload *workload) {
    if (workload == NULL || workload->detours == NULL)
        return;
    detours_tend(workload->detours);
    triage_tend(&workload->triage, workload->run);
}

void workload_burst(struct workload *workload) {
    for (size_t i = 0; i < workload->publisher_count; i++)
        publisher_burst(workload->publishers[i]);
}

static void set_mood(struct workload *workload, enum publisher_mood mood) {
    for (size_t i = 0; i < workload->publisher_count; i++)
        publisher_set_mood(workload->publishers[i], mood);
}

void workload_set_idle(struct workload *workload, bool is_idle) {
    set_mood(workload, is_idle ? PUBLISHER_IDLE : PUBLISHER_BUSY);
}

void workload_drop_a_client(struct workload *workload) {
    size_t which =
        sim_random(workload->run->sim, workload->consumer_count + workload->publisher_count);
    struct client *client = which < workload->consumer_count
                                ? &workload->consumers[which]->client
                                : &workload->publishers[which - workload->consumer_count]->client;
    run_note(workload->run, "%s: crashes", client->name);
    client_drop(client);
}

void workload_wind_down(struct workload *workload) {
    declarer_set_churning(workload->declarer, false);
    client_quit(&workload->keeper->client);
    set_mood(workload, PUBLISHER_FINISHING);
    streamers_wind_down(workload->streamers);
    shoveller_wind_down(workload->shoveller);
    devices_wind_down(workload->devices);
    tellers_wind_down(workload->tellers);
    detours_hurry(workload->detours);
    triage_stop(&workload->triage);
    for (size_t i = 0; i < workload->consumer_count; i++)
        consumer_hurry(workload->consumers[i]);
}

const char *workload_unconfirmed(struct run *run) {
    const struct workload *workload = run->workload;
    for (size_t i = 0; i < workload->publisher_count; i++)
        if (workload->publishers[i]->mood != PUBLISHER_FINISHED)
            return memory_printf("%s gets no confirm", workload->publishers[i]->client.name);
    if (workload->declarer->client.is_open && workload->declarer->awaited > 0)
        return "the declarer gets no reply";
    if (streamers_unfinished(workload->streamers) != NULL)
        return streamers_unfinished(workload->streamers);
    if (devices_unfinished(workload->devices) != NULL)
        return devices_unfinished(workload->devices);
    if (shoveller_unfinished(workload->shoveller) != NULL)
        return shoveller_unfinished(workload->shoveller);
    if (tellers_unfinished(workload->tellers) != NULL)
        return tellers_unfinished(workload->tellers);
    return detours_unfinished(workload->detours);
}

void workload_start_audit(struct workload *workload) {
    struct run *run = workload->run;
    client_quit(&workload->declarer->client);
    sweeper_quit(workload->sweeper);
    streamers_start_audit(workload->streamers);
    shoveller_quit(workload->shoveller);
    tellers_start_audit(workload->tellers);
    devices_quit(workload->devices);
    detours_quit(workload->detours);
    for (size_t i = 0; i < workload->publisher_count; i++)
        client_quit(&workload->publishers[i]->client);
    while (workload->consumer_count > 0)
        client_quit(&workload->consumers[--workload->consumer_count]->client);
    for (struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        if (site->stays_dead)
            continue;
        declarer_check(workload->declarer, site);
        for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++)
            if (plan_has(&run->plan, queue) && !(queue_bit(queue) & UNCONSUMED_QUEUES))
                add_consumer(workload, queue, site);
    }
}

const char *workload_unaudited(struct run *run) {
    const struct workload *workload = run->workload;
    for (size_t i = 0; i < workload->consumer_count; i++) {
        const struct consumer *consumer = workload->consumers[i];
        enum queue_id queue = consumer->witness.queue;
        if (!consumer->is_subscribed)
            return memory_printf("%s cannot subscribe", consumer->client.name);
        if (!queue_kinds[queue].is_stream)
            continue;
        if (consumer->witness.next_offset < run->ledger.streams[queue].count ||
            consumer->first_offset == UINT64_MAX)
            return memory_printf("%s does not reach the end", consumer->client.name);
        ledger_check_retained(&run->ledger, queue, consumer->first_offset);
    }
    if (tellers_unfinished(workload->tellers) != NULL)
        return tellers_unfinished(workload->tellers);
    return streamers_unfinished(workload->streamers);
}
