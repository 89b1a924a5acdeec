/* A command that visits all of a vhost runs in slices, with no other command between them. It is
 * still one entry of the log, so a node that stops halfway applies all of it when it starts
 * again. */
#include "catalog/state.h"

void sweep_continue(struct catalog *catalog) {
    catalog->generation++;
    for (uint64_t start = catalog->effort; !state_slice_is_over(catalog, start);
         catalog->effort++) {
        if (!catalog->sweep->step(catalog, catalog->sweep)) {
            free(catalog->sweep);
            catalog->sweep = NULL;
            return;
        }
    }
}

void sweep_start(struct catalog *catalog, struct sweep sweep) {
    assert(catalog->sweep == NULL);
    catalog->sweep = memory_alloc(sizeof sweep);
    *catalog->sweep = sweep;
    sweep_continue(catalog);
}

void sweep_finish(struct catalog *catalog) {
    while (catalog->sweep != NULL)
        sweep_continue(catalog);
}
