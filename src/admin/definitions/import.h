/* import.h: an import under way, for import.c and import_entries.c. */
#pragma once

#include "admin/api/policy_trial.h"
#include "admin/definitions/definitions.h"
#include "admin/definitions/draft.h"
#include "catalog/catalog.h"

struct place {
    uint32_t section, index;
};

struct import {
    struct draft draft;
    struct request *req;
    json_t *document, *vhost; /* the latter is NULL unless all goes into one vhost */
    json_t *own_entry;        /* for the export of one vhost: a list with that vhost's entry */
    struct place at;

    struct catalog_import commands;
    struct buffer origins; /* for each command, a description of its entry and a NUL */
    size_t command_count;
    bool is_large;
    struct catalog_request *pending;

    json_t *queue_types;       /* the default of each vhost of the document, by its name */
    json_t *declared;          /* the document's queues and exchanges, as keys: see resource_key */
    json_t *queue_limits;      /* [vhost, limit, is it kept] for each max-queues, to be set last */
    json_t *topic_permissions; /* [vhost, user, exchange] for each, to be checked afterwards */
    struct policy_trial *policies;
    struct buffer scratch;

    struct error err;
    struct import_report report;
    struct import_options options;
};

static inline struct import *import_of(struct draft *draft) {
    return container_of(draft, struct import, draft);
}

/* Adds a sentence about the current entry. Always returns true, as the import goes on. */
__attribute__((format(printf, 3, 4))) bool import_note(struct import *import, json_t *sentences,
                                                       const char *format, ...);

/* Records that the current entry has added one to `commands`. Always returns true. */
bool import_count_command(struct import *import);

drafter import_user, import_vhost, import_policy, import_parameter, import_global_parameter,
    import_queue, import_exchange, import_binding;
