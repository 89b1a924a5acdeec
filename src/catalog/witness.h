/* witness.h: who asked for a change, and a way to hear of the changes that this node has submitted.
 * So a cluster reports each change once, and never for a replay or a snapshot. */
#pragma once

#include "catalog/catalog.h"

/* All zero is the broker itself. The two pointers are NULL or constants. */
struct actor {
    char user[NAME_MAX_BYTES + 1];
    char address[56];     /* the client's host and port */
    const char *protocol; /* "AMQP 0-9-1", "HTTP", "coneyctl" */
    const char *reason;   /* why the broker did it unasked */
};

void actor_set_user(struct actor *actor, struct bytes user);

/* Each is called only while catalog->actor is set, and for each command of an import too. Observers
 * hear of queues and exchanges meanwhile, perhaps after `applied` if the command takes some turns.
 */
struct catalog_witness {
    void (*applying)(struct catalog_witness *witness, const struct catalog_command *command);
    void (*applied)(struct catalog_witness *witness, const struct catalog_command *command,
                    const struct catalog_result *result);
    /* After a binding is added, and before one is removed. */
    void (*binding)(struct catalog_witness *witness, const struct binding *binding, bool is_added);
};

void catalog_set_witness(struct catalog *catalog, struct catalog_witness *witness); /* or NULL */

/* For this folder: the witness, if it is to hear of the command that is being applied. */
static inline struct catalog_witness *current_witness(const struct catalog *catalog) {
    return catalog->actor != NULL ? catalog->witness : NULL;
}
