/* definitions.h: users, vhosts, policies and topology as one JSON document, in RabbitMQ's form. */
#pragma once

#include "admin/http/route.h"
#include "catalog/command.h"

void export_definitions(struct request *req); /* of the path's :vhost, or of everything */

struct import_report {
    const struct error *failure; /* NULL if it worked; otherwise nothing has changed */
    json_t *skipped, *differing; /* arrays of sentences, borrowed */
};

/* False unless the document has a section of a definitions file, and each of them is a list. */
bool definitions_check(const json_t *document, struct error *err);

struct import_options {
    struct bytes vhost;  /* the vhost to import everything into; empty to follow the document */
    struct bytes digest; /* to keep as the catalog's loaded_digest, or empty; it must last */
    bool only_rehearses; /* it reads and reports on every entry, and changes nothing */
    void (*done)(struct request *req, void *ctx, const struct import_report *report);
    void *ctx;
};

/* Imports all of a document or nothing, in slices. It takes the reference to the document. One
 * request makes one import. */
void import_definitions(struct request *req, json_t *document, struct import_options options);

/* Says in `out`, which is empty, what the command changes in something that exists, if it does. */
void describe_difference(struct buffer *out, const struct admin_options *node,
                         const struct catalog_command *command);
