/* rewrite.h: the changes that a link makes to a message on its way. */
#pragma once

#include "base/error.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

/* Starts as {0}, and holds one rewritten message at a time. */
struct rewrite {
    struct message_view view;
    struct buffer headers; /* the new ones, which the caller fills */
    struct buffer out, scratch;
    struct conversion conversion;
};

/* Reads the message into the view, empties `headers`, and returns the headers that it has. */
struct bytes rewrite_begin(struct rewrite *rewrite, const struct message *message);
/* Makes the message one of AMQP 0-9-1 with the view's fields and the new headers. */
void rewrite_end(struct rewrite *rewrite, struct message *message);
void rewrite_free(struct rewrite *rewrite);

/* Appends the fields of `table`, but for those named in `names`, which NULL ends. */
void table_put_except(struct buffer *out, struct bytes table, const char *const *names);
/* Appends the array `name`, with the table `hop` before the elements that it has in `table`. */
void table_put_hop(struct buffer *out, struct bytes table, const char *name, struct bytes hop);

/* A shovel's dest-publish-properties. The view then points into the table. */
bool rewrite_check_properties(struct bytes table, struct error *err);
void rewrite_set_properties(struct rewrite *rewrite, struct bytes table);

/* rewrite10.c: makes the message one of AMQP 1.0, with the fields of each table laid over those of
 * its section. */
struct overlay {
    struct bytes annotations, properties, application_properties;
};

bool rewrite10_check_properties(struct bytes table, struct error *err);
void rewrite10(struct rewrite *rewrite, struct message *message, const struct overlay *overlay);
