#include "queue/core/consumers.h"

#include "base/numbers.h"

#include <math.h>

enum { UTILISATION_MEMORY_MS = 2000 };

static struct level *level_of(struct list_node *node) {
    return container_of(node, struct level, in_levels);
}

static struct level *level_for(struct consumers *set, int64_t priority) {
    struct list_node *at = list_first(&set->levels);
    while (at != NULL && level_of(at)->priority > priority)
        at = list_next(&set->levels, at);
    if (at != NULL && level_of(at)->priority == priority)
        return level_of(at);
    struct level *level = memory_zalloc(sizeof *level);
    level->priority = priority;
    if (at == NULL)
        list_push_back(&set->levels, &level->in_levels);
    else
        list_insert_before(at, &level->in_levels);
    return level;
}

void consumers_add(struct consumers *set, struct consumer *consumer) {
    consumer->level = level_for(set, consumer->settings.priority);
    consumer->level->count++;
    list_push_back(&set->all, &consumer->in_all);
    set->count++;
    if (consumer->exclusive)
        set->exclusive = consumer;
    consumers_update(set, consumer);
}

void consumers_remove(struct consumers *set, struct consumer *consumer) {
    assert(set->count > 0 && consumer->level->count > 0);
    list_remove(&consumer->in_all);
    list_remove(&consumer->in_turn);
    list_remove(&consumer->in_demand);
    list_remove(&consumer->in_reporting);
    if (--consumer->level->count == 0) {
        list_remove(&consumer->level->in_levels);
        free(consumer->level);
    }
    if (set->active == consumer)
        set->active = NULL;
    if (set->was_active == consumer)
        set->was_active = NULL;
    if (set->exclusive == consumer)
        set->exclusive = NULL;
    set->count--;
}

void consumers_update(struct consumers *set, struct consumer *consumer) {
    bool eligible = !consumer->is_away && (!set->single || set->active == consumer);
    bool has_credit = consumer->sent < consumer->limit;
    if (!eligible || !has_credit || consumer->sent_bytes >= consumer->limit_bytes)
        list_remove(&consumer->in_turn);
    else if (!list_is_linked(&consumer->in_turn))
        list_push_back(&consumer->level->turn, &consumer->in_turn);

    list_remove(&consumer->in_demand);
    if (eligible && consumer->on_demand)
        list_push_back(has_credit ? &set->granted : &set->unasked, &consumer->in_demand);
}

struct consumer *consumers_candidate(const struct consumers *set, bool by_priority) {
    if (set->was_active != NULL)
        return set->was_active;
    struct consumer *best = NULL;
    for (struct list_node *n = list_first(&set->all); n != NULL; n = list_next(&set->all, n)) {
        struct consumer *consumer = container_of(n, struct consumer, in_all);
        if (consumer->is_away ||
            (best != NULL && consumer->level->priority <= best->level->priority))
            continue;
        best = consumer;
        if (!by_priority || &best->level->in_levels == list_first(&set->levels))
            break;
    }
    return best;
}

void consumers_activate(struct consumers *set, struct consumer *consumer) {
    struct consumer *previous = set->active;
    set->active = consumer;
    set->was_active = NULL;
    if (previous != NULL)
        consumers_update(set, previous);
    if (consumer != NULL)
        consumers_update(set, consumer);
}

struct consumer *consumers_next(const struct consumers *set) {
    for (struct list_node *n = list_first(&set->levels); n != NULL; n = list_next(&set->levels, n))
        if (!list_is_empty(&level_of(n)->turn))
            return container_of(list_first(&level_of(n)->turn), struct consumer, in_turn);
    return NULL;
}

uint64_t consumer_share(const struct consumer *consumer) {
    bool alone = list_next(&consumer->level->turn, &consumer->in_turn) == NULL;
    return alone ? consumer->limit - consumer->sent : 1;
}

void consumers_charge(struct consumers *set, struct consumer *consumer, uint64_t count,
                      uint64_t bytes) {
    assert(consumer->sent + count <= consumer->limit); /* never beyond its prefetch */
    consumer->sent += count;
    consumer->sent_bytes += bytes;
    list_remove(&consumer->in_turn);
    consumers_update(set, consumer);
}

uint64_t consumers_credit(const struct consumers *set, uint64_t enough) {
    uint64_t credit = 0;
    for (struct list_node *l = list_first(&set->levels); l != NULL;
         l = list_next(&set->levels, l)) {
        const struct list *turn = &level_of(l)->turn;
        for (struct list_node *n = list_first(turn); n != NULL && credit < enough;
             n = list_next(turn, n)) {
            const struct consumer *consumer = container_of(n, struct consumer, in_turn);
            credit += min_u64(consumer->limit - consumer->sent, enough);
        }
    }
    return credit;
}

double consumers_utilisation(const struct consumers *set, uint64_t now_ms) {
    if (set->count == 0)
        return 0;
    double kept = exp(-(double)(now_ms - set->measured_ms) / UTILISATION_MEMORY_MS);
    return set->utilisation * kept + (set->had_room ? 1 - kept : 0);
}

void consumers_measure(struct consumers *set, uint64_t now_ms) {
    /* A consumer on demand that has not been asked is waiting for messages too. */
    bool has_room = consumers_next(set) != NULL || !list_is_empty(&set->unasked) ||
                    !list_is_empty(&set->caught_up);
    if (set->count == 0) {
        set->measured_ms = 0;
    } else if (set->measured_ms == 0 || has_room != set->had_room) {
        set->utilisation = set->measured_ms == 0 ? has_room : consumers_utilisation(set, now_ms);
        set->measured_ms = now_ms;
        set->had_room = has_room;
    }
}
