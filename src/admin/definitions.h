/* definitions.h: users, vhosts, policies and topology as one JSON document, in RabbitMQ's form. */
#pragma once

#include "admin/route.h"
#include "catalog/command.h"

void export_definitions(struct request *req); /* of the path's :vhost, or of everything */

struct import_report {
    const struct error *failure; /* NULL if it worked; otherwise nothing has changed */
    json_t *skipped, *differing; /* arrays of sentences, borrowed */
};

/* Imports all of a document or nothing, in slices, into `vhost` alone unless that is empty. It
 * takes the reference to the document. One request makes one import. */
void import_definitions(struct request *req, json_t *document, struct bytes vhost,
                        void (*done)(struct request *req, void *ctx,
                                     const struct import_report *report),
                        void *ctx);

/* Whether the command would give other values to something that exists. */
bool command_replaces_something(const struct catalog *catalog,
                                const struct catalog_command *command);
