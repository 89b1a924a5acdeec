/* checkpoint.h: makes a journal file reusable. A checkpoint syncs the files whose bytes only that
 * journal file made durable, then writes the whole ledger to both manifests, one after the
 * other. */
#pragma once

#include "store/state.h"

void checkpoint_init(struct store *store);
void checkpoint_owes_sync(struct segment *segment);

/* These two read the journal's position: call them only while no commit is being written. */
bool checkpoint_is_due(const struct store *store, uint64_t coming_bytes);
bool checkpoint_lags(const struct store *store); /* true if commits must wait for the checkpoint */

/* Copies the ledger, which must reflect exactly the commits before `next`. Call checkpoint_start
 * once those are durable, and before `next` is written. */
void checkpoint_prepare(struct store *store, struct journal_position next);
/* If there are deferred entries, it only goes ahead once the next commit has carried them over. */
void checkpoint_start(struct store *store);
void checkpoint_note_commit(struct store *store);
bool checkpoint_run(struct store *store,
                    struct disk_failure *failure); /* blocks; none may be deferred */

enum manifest_finding { MANIFEST_INTACT, MANIFEST_DAMAGED, MANIFEST_NEWER };

struct manifest {
    uint32_t version;
    struct journal_position next;
    struct bytes ledger;
};

enum manifest_finding manifest_decode(struct bytes file, struct manifest *manifest);
