/* hops.h: the record of the sites that a federated message or binding has come through. It is an
 * array of tables, the latest first. */
#pragma once

#include "codec/amqp091/table.h"

#define RECEIVED_FROM_HEADER "x-received-from"

static inline bool hops_include(struct bytes hops, struct bytes cluster, struct bytes vhost) {
    for (struct field_value hop; array_next(&hops, &hop);)
        if (hop.type == FIELD_TABLE && table_find(hop.data, "cluster-name").type == FIELD_STRING &&
            bytes_equal(table_find(hop.data, "cluster-name").data, cluster) &&
            bytes_equal(table_find(hop.data, "vhost").data, vhost))
            return true;
    return false;
}

/* Whether a message with these headers may cross one more link, to that site. */
static inline bool hops_allow(struct bytes headers, int64_t max_hops, struct bytes cluster,
                              struct bytes vhost) {
    struct field_value hops = table_find(headers, RECEIVED_FROM_HEADER), hop;
    if (hops.type != FIELD_ARRAY)
        return true;
    int64_t count = 0;
    for (struct bytes rest = hops.data; array_next(&rest, &hop);)
        count++;
    return count < max_hops && !hops_include(hops.data, cluster, vhost);
}
