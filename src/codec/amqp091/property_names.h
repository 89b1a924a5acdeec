/* property_names.h: the basic properties, apart from the headers, by the names that people and the
 * HTTP API use. */
#pragma once

#include "codec/amqp091/properties.h"

struct named_property {
    const char *name;
    enum property_flag flag;
    bool is_text;
    size_t offset; /* of a text, in struct properties */
};

extern const struct named_property named_properties[]; /* texts first; ended by zeros */

const struct named_property *property_named(struct bytes name); /* or NULL */

/* The member that holds a text property. */
struct bytes *property_text(struct properties *properties, const struct named_property *which);

/* The value of delivery_mode, priority or timestamp. */
uint64_t property_number(const struct properties *properties, const struct named_property *which);
