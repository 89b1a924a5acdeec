/* checkpoint.h: freeing a journal file for its next turn. A checkpoint syncs the files that relied
 * on it, then writes the whole ledger to both manifests, one after the other. */
#pragma once

#include "store/state.h"

void checkpoint_init(struct store *store);
void checkpoint_owes_sync(struct segment *segment);

/* These two look at the journal, so no commit may be being written. */
bool checkpoint_is_due(const struct store *store, uint64_t coming_bytes);
bool checkpoint_lags(const struct store *store); /* so far that commits must wait for it */

/* Takes the ledger as it is now, which must be as the commits before `next` leave it. Start it once
 * those are durable, and before the next is written. */
void checkpoint_prepare(struct store *store, struct journal_position next);
void checkpoint_start(struct store *store);
bool checkpoint_run(struct store *store, struct disk_failure *failure); /* the same, but blocks */

enum manifest_finding { MANIFEST_INTACT, MANIFEST_DAMAGED, MANIFEST_NEWER };

struct manifest {
    uint32_t version;
    struct journal_position next;
    struct bytes ledger;
};

enum manifest_finding manifest_decode(struct bytes file, struct manifest *manifest);
