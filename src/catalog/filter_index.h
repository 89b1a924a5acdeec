/* filter_index.h: the topic filters (base/topic.h) of an exchange, as a tree with a step for each
 * level. They match a message's topic, which its routing key does not always preserve.
 *
 * A binding of a topic exchange is kept here, in place of binding_index.h, if its FILTER_ARGUMENT
 * is a filter and its key is that filter's. A node also adds entries of its own: broker/taps.h. */
#pragma once

#include "catalog/entities.h"

#define FILTER_ARGUMENT "x-mqtt-filter"

struct filter_entry {
    struct list_node in_level;
    struct filter_level *level; /* NULL while it is in no index */
    struct binding *binding;    /* NULL for a node's own */
};

struct filter_level {
    NAMED;
    struct list entries;
    struct name_map *children; /* NULL while there are none */
    struct filter_level *parent;
    struct filter_level *one_level, *any_levels; /* the children "+" and "#" */
    uint64_t mark;
};

/* The filter must be valid. */
void filter_index_add(struct exchange *exchange, struct bytes filter, struct filter_entry *entry);
void filter_index_remove(struct exchange *exchange, struct filter_entry *entry);

/* The binding's filter, or nothing if it is an ordinary one. */
struct bytes binding_filter(const struct binding *binding);
/* Neither does anything for an ordinary binding, for which the first is false. */
bool filter_index_add_binding(struct binding *binding);
void filter_index_remove_binding(struct binding *binding);

/* Calls `reached` for each level that ends a matching filter. */
void filter_index_match(struct filter_level *root, struct bytes topic,
                        void (*reached)(void *context, struct filter_level *level), void *context);
