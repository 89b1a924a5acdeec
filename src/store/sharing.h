/* sharing.h: a body that many local logs append in one commit, as in a wide fan-out, is written to
 * the shared log, and their records refer to it. A file of the shared log is deleted with the last
 * segment that refers to it. */
#pragma once

#include "store/state.h"

/* What the open commit has done with one body. */
struct sighting {
    struct slice body;
    uint64_t journal_number; /* of its copy for deferred entries; or 0 */
    bool is_in_segment;
    struct slice reference; /* to its record in the shared log; or empty */
};

/* NULL if the body is too small or has too few holders to be worth sharing. */
struct sighting *sharing_note_body(struct store *store, struct slice body);
void sharing_forget_bodies(struct store *store); /* when the commit is sealed */

/* The record to write to the segment: the entry, or a reference in its place. It is borrowed. */
struct disk_entry sharing_record_for(struct segment *segment, const struct disk_entry *entry);

/* Notes that the segment refers to that file of the shared log. False if it did so already. */
bool sharing_add_file(struct segment *segment, uint64_t number);
void sharing_release_files(struct segment *segment);        /* before it is deleted */
uint64_t sharing_held_bytes(const struct segment *segment); /* its part of those files */
void sharing_count_users(struct store *store);              /* after a recovery */
