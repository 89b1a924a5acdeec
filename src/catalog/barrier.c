/* barrier.c: makes sure that this node is in touch with a majority, and that its catalog has every
 * change that was made before, without writing anything. It is Raft's ReadIndex, done by the node
 * that asks: the leader names its last entry, a majority shows that no later leader had been
 * elected, and this node applies its log up to that entry. One round serves all who wait. */
#include "catalog/driver.h"

#include "base/cursor.h"

enum { ASK_AGAIN_MS = 50 };

static struct standing own_standing(const struct catalog_driver *driver, uint64_t round) {
    return (struct standing){round, log_term(driver->log), log_can_append(driver->log),
                             log_last(driver->log)};
}

static void ask_everyone(struct catalog_driver *driver) {
    uint8_t head[1 + 8];
    store_u64(store_u8(head, MESSAGE_ASK_STANDING), driver->barrier.started);
    struct peer_info members[CLUSTER_NODES_MAX];
    for (size_t i = peers_list(driver->peers, members); i-- > 0;)
        if (members[i].id != driver->self)
            peers_send(driver->peers, members[i].id, PEER_CATALOG,
                       (struct bytes){head, sizeof head}, (struct slice){0});
    timer_start(driver->loop, &driver->barrier.timer, ASK_AGAIN_MS);
}

void barrier_answer(struct catalog_driver *driver, uint32_t node, struct cursor *in) {
    struct standing own = own_standing(driver, read_u64(in));
    uint8_t head[1 + 8 + 8 + 1 + 8];
    uint8_t *at = store_u64(store_u64(store_u8(head, MESSAGE_STANDING), own.round), own.term);
    store_u64(store_u8(at, own.leads), own.last_index);
    peers_send(driver->peers, node, PEER_CATALOG, (struct bytes){head, sizeof head},
               (struct slice){0});
}

void barrier_hear(struct catalog_driver *driver, uint32_t node, struct cursor *in) {
    struct standing *standing = &driver_peer(driver, node)->standing;
    standing->round = read_u64(in);
    standing->term = read_u64(in);
    standing->leads = read_u8(in);
    standing->last_index = read_u64(in);
    task_schedule(driver->loop, &driver->run);
}

/* The answer of the leader that a majority confirms, or one with a term of 0. */
static struct standing find_leader(struct catalog_driver *driver) {
    uint64_t round = driver->barrier.started;
    struct peer_info members[CLUSTER_NODES_MAX];
    struct standing answers[CLUSTER_NODES_MAX];
    struct standing leader = {0};
    size_t count = peers_list(driver->peers, members);
    for (size_t i = 0; i < count; i++) {
        answers[i] = members[i].id == driver->self ? own_standing(driver, round)
                                                   : driver_peer(driver, members[i].id)->standing;
        if (answers[i].round == round && answers[i].leads && answers[i].term > leader.term)
            leader = answers[i];
    }
    size_t agreeing = 0;
    for (size_t i = 0; i < count; i++)
        agreeing += answers[i].round == round && answers[i].term <= leader.term;
    return 2 * agreeing > count ? leader : (struct standing){0};
}

uint64_t barrier_join(struct catalog_driver *driver) {
    task_schedule(driver->loop, &driver->run);
    return driver->barrier.wanted = driver->barrier.started + 1;
}

void barrier_advance(struct catalog_driver *driver) {
    struct barrier *barrier = &driver->barrier;
    if (barrier->passed == barrier->started && barrier->wanted > barrier->started) {
        barrier->started++;
        barrier->leader = (struct standing){0};
        ask_everyone(driver);
    }
    if (barrier->passed == barrier->started)
        return;
    /* A leader's last entry may never commit once another has taken over. */
    if (barrier->leader.term == 0 || barrier->leader.term < log_term(driver->log))
        barrier->leader = find_leader(driver);
    /* What was applied early in another term may not be in this leader's log. */
    bool is_in_step = driver->early.index == 0 || driver->early.term == barrier->leader.term;
    if (barrier->leader.term != 0 && is_in_step &&
        driver_applied_through(driver) >= barrier->leader.last_index) {
        barrier->passed = barrier->started;
        timer_stop(driver->loop, &barrier->timer);
        task_schedule(driver->loop, &driver->run);
    }
}

static void on_timer(struct timer *timer) {
    struct catalog_driver *driver = container_of(timer, struct catalog_driver, barrier.timer);
    if (requests_are_waiting(driver))
        ask_everyone(driver);
    else /* later requests start a new round */
        driver->barrier.passed = driver->barrier.started;
    task_schedule(driver->loop, &driver->run);
}

void barrier_init(struct catalog_driver *driver) {
    driver->barrier = (struct barrier){.timer = {.run = on_timer}};
}
