#include "queue/core/producers.h"

#include "base/id_map.h"
#include "message/message.h"

struct producer {
    struct list_node in_order;
    uint64_t id, highest;
    uint64_t stored; /* bit i is for the serial highest - i */
};

struct producers {
    struct id_map by_id;
    struct list order; /* the least recent first */
};

static uint64_t aged(uint64_t bits, uint64_t steps) {
    return steps < IDENTITY_WINDOW ? bits << steps : 0;
}

bool producers_have_stored(const struct producers *producers, const struct sender *sender) {
    const struct producer *known =
        producers != NULL ? id_map_get(&producers->by_id, sender->incarnation) : NULL;
    return known != NULL && sender->sequence <= known->highest &&
           (known->stored & aged(1, known->highest - sender->sequence));
}

static void forget_oldest(struct producers *producers) {
    struct list_node *oldest = list_pop_front(&producers->order);
    free(id_map_remove(&producers->by_id, container_of(oldest, struct producer, in_order)->id));
}

/* In a snapshot, settled_sequence holds the bits of the earlier serials. */
void producers_note(struct producers **handle, const struct sender *sender) {
    if (sender->refused_sequence == sender->sequence)
        return;
    if (*handle == NULL)
        *handle = memory_zalloc(sizeof **handle);
    struct producers *producers = *handle;
    struct producer *producer = id_map_get(&producers->by_id, sender->incarnation);
    if (producer == NULL) {
        if (producers->by_id.count == PRODUCERS_KEPT)
            forget_oldest(producers);
        producer = memory_zalloc(sizeof *producer);
        producer->id = sender->incarnation;
        id_map_put(&producers->by_id, producer->id, producer);
    }
    list_remove(&producer->in_order);
    list_push_back(&producers->order, &producer->in_order);
    if (sender->sequence > producer->highest) {
        producer->stored = aged(producer->stored, sender->sequence - producer->highest);
        producer->highest = sender->sequence;
    }
    producer->stored |= aged(sender->settled_sequence | 1, producer->highest - sender->sequence);
}

size_t producers_count(const struct producers *producers) {
    return producers != NULL ? producers->by_id.count : 0;
}

void producers_save(const struct producers *producers, struct buffer *out) {
    for (const struct list_node *n = producers != NULL ? list_first(&producers->order) : NULL;
         n != NULL; n = list_next(&producers->order, n)) {
        const struct producer *producer = container_of(n, struct producer, in_order);
        write_sender(out, &(struct sender){.incarnation = producer->id,
                                           .sequence = producer->highest,
                                           .settled_sequence = producer->stored});
    }
}

void producers_free(struct producers **producers) {
    if (*producers == NULL)
        return;
    while ((*producers)->by_id.count > 0)
        forget_oldest(*producers);
    id_map_free(&(*producers)->by_id);
    free(*producers);
    *producers = NULL;
}
