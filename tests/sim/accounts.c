#include "sim/accounts.h"

#include "broker/stats.h"
#include "catalog/entities.h"
#include "sim/run.h"

#include <inttypes.h>

static bool report_at(const struct site *site, const struct queue_def *queue,
                      struct queue_report *report) {
    return queue != NULL && broker_queue_report(site_parts(site)->broker, queue, report);
}

static void check_sum(const struct site *site, const struct queue_def *queue) {
    struct queue_report report;
    if (queue_traits(queue)->is_hidden || !report_at(site, queue, &report))
        return;
    uint64_t left = account_left(&report.account), depth = queue_report_depth(&report);
    if (report.account.entered != left + depth)
        run_fail(site->run,
                 "on %s, %" PRIu64 " messages entered '%.*s' and %" PRIu64
                 " left it, but it holds %" PRIu64,
                 site->host_name, report.account.entered, BYTES_ARG(queue->name), left, depth);
}

void accounts_check(struct run *run) {
    for (const struct site *site = run->sites; site < run->sites + run->plan.node_count; site++)
        if (site->is_ready && site_parts(site) != NULL)
            catalog_for_each_linked (struct queue_def, queue, &site_parts(site)->catalog->queues,
                                     in_catalog)
                check_sum(site, queue);
}

/* A publish that was not confirmed may have been stored, and a crash forgets transient ones. */
struct bounds {
    uint64_t least, most;
};

static struct bounds published_to(const struct ledger *ledger, enum queue_id queue,
                                  bool only_rejected) {
    struct bounds bounds = {0};
    for (uint64_t id = 0; id < ledger->count; id++) {
        const struct ledger_entry *entry = &ledger->entries[id];
        if (!(entry->routed & queue_bit(queue)) || entry->answer == ROLLED_BACK ||
            (only_rejected && !ledger_is_to_be_rejected(queue, id)))
            continue;
        bounds.most++;
        bounds.least += entry->answer == CONFIRMED &&
                        (entry->is_persistent || !(queue_bit(queue) & CLASSIC_QUEUES));
    }
    return bounds;
}

static void expect(struct run *run, enum queue_id queue, const char *what, uint64_t count,
                   struct bounds bounds) {
    if (count < bounds.least || count > bounds.most)
        run_fail(run, "'%s' counts %" PRIu64 " messages as %s, not %" PRIu64 " to %" PRIu64,
                 queue_kinds[queue].name, count, what, bounds.least, bounds.most);
}

static void audit_orders(struct run *run, const struct account *account) {
    uint64_t deleted = account->left[fate_of_death(DEATH_BY_OPERATOR, false)], asked = 0;
    for (uint64_t id = 0; id < run->ledger.count; id++)
        asked += run->ledger.entries[id].may_be_deleted;
    expect(run, Q_ORDERS, "deleted", deleted, (struct bounds){0, asked});

    uint64_t removed = deleted + account->left[fate_of_death(DEATH_BY_OPERATOR, true)] +
                       account->left[fate_of_death(DEATH_DELIVERY_LIMIT, true)];
    run_note(run, "of the orders, %" PRIu64 " were removed, %" PRIu64 " by deletion", removed,
             deleted);
    if (run->plan.return_limit == 0)
        expect(run, Q_ORDERS, "removed", removed, (struct bounds){0, 0});
    struct bounds rejected = published_to(&run->ledger, Q_ORDERS, true);
    rejected.least = subtract_saturating(rejected.least, removed);
    expect(run, Q_ORDERS, "rejected", account->left[fate_of_death(DEATH_REJECTED, true)], rejected);
}

static void audit_queue(struct run *run, enum queue_id queue, const struct account *account) {
    if (!queue_kinds[queue].is_fed_by_transfer && queue != Q_TRAY)
        expect(run, queue, "entered", account->entered, published_to(&run->ledger, queue, false));
    if (queue == Q_ORDERS)
        audit_orders(run, account);
    if (queue == Q_SHELF)
        expect(run, queue, "moved", account->left[FATE_MOVED],
               published_to(&run->ledger, queue, false));
    expect(run, queue, "discarded",
           account_left_as(account, FATE_IS_DISCARDED) - account->left[FATE_TRIMMED] -
               account->left[FATE_RESTART] -
               (queue == Q_ORDERS ? account->left[fate_of_death(DEATH_BY_OPERATOR, false)] : 0),
           (struct bounds){0, 0});
}

void accounts_audit(struct run *run) {
    for (const struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        for (enum queue_id queue = 0; queue < QUEUE_COUNT && site_parts(site) != NULL; queue++) {
            struct queue_report report;
            if (report_at(site, site_find_queue(site, queue_kinds[queue].name), &report))
                audit_queue(run, queue, &report.account);
        }
    }
}
