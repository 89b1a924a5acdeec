#include "admin/transfers/destinations.h"

#include "admin/json.h"
#include "base/numbers.h"
#include "broker/broker.h"
#include "queue/settings/settings.h"

#include <inttypes.h>

void destinations_add(struct destinations *all, const struct queue_def *queue,
                      uint64_t body_bytes) {
    struct destination *destination = id_map_get(&all->by_id, queue->id);
    if (destination == NULL) {
        destination = memory_alloc(sizeof *destination);
        *destination = (struct destination){.id = queue->id, .name = bytes_copy(queue->name)};
        id_map_put(&all->by_id, queue->id, destination);
    }
    destination->messages++;
    destination->body_bytes += body_bytes;
}

void destinations_free(struct destinations *all) {
    size_t position = 0;
    for (struct destination *d; (d = id_map_next(&all->by_id, &position)) != NULL;) {
        bytes_free(&d->name);
        free(d);
    }
    id_map_free(&all->by_id);
}

struct destination *destinations_unchecked(const struct destinations *all) {
    size_t position = 0;
    for (struct destination *d; (d = id_map_next(&all->by_id, &position)) != NULL;)
        if (!d->is_checked)
            return d;
    return NULL;
}

void destination_check(struct destination *destination, struct broker *broker,
                       const struct queue_def *queue, uint64_t depth) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker_parts(broker)->queue_defaults);
    uint64_t room = subtract_saturating((uint64_t)settings.max_length, depth);
    if (destination->messages > room) {
        destination->fit = TOO_MANY;
        destination->room = room;
    } else if (destination->body_bytes > (uint64_t)settings.max_length_bytes) {
        destination->fit = TOO_LARGE;
        destination->room = (uint64_t)settings.max_length_bytes;
    }
}

json_t *destinations_describe(const struct destinations *all) {
    json_t *counts = json_object();
    size_t position = 0;
    for (const struct destination *d; (d = id_map_next(&all->by_id, &position)) != NULL;) {
        json_t *name = json_from_bytes(d->name);
        json_object_setn_new(counts, json_string_value(name), json_string_length(name),
                             json_integer((json_int_t)d->messages));
        json_decref(name);
    }
    return counts;
}

void destinations_explain(const struct destinations *all, struct buffer *text) {
    size_t position = 0;
    for (const struct destination *d; (d = id_map_next(&all->by_id, &position)) != NULL;) {
        if (d->fit != FITS)
            buffer_printf(text,
                          " Queue '%.*s' has room for %" PRIu64 " of the %" PRIu64
                          " %s, so the transfer would stop early unless consumers make room.",
                          BYTES_ARG(d->name), d->room,
                          d->fit == TOO_MANY ? d->messages : d->body_bytes,
                          d->fit == TOO_MANY ? "messages" : "bytes");
    }
}
