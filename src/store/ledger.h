/* ledger.h: the records that say which logs and files exist, and how much of each is committed. A
 * commit holds the records that changed, and a manifest holds all. Records hold absolute values,
 * not differences, so the next record about the same log or file replaces a lost one. */
#pragma once

#include "store/state.h"

void ledger_write_log(struct buffer *out, const struct disk_log *log);
/* The details change rarely: the metadata, the snapshot's label and the marks. */
void ledger_write_details(struct buffer *out, const struct disk_log *log);
void ledger_write_file(struct buffer *out, struct segment *segment);
/* A deferred entry. Its body is the commit's body of that number or, with 0, part of the record. */
void ledger_write_entry(struct buffer *out, const struct disk_log *log,
                        const struct disk_entry *entry, uint64_t body_number);
void ledger_write_drop(struct buffer *out, const struct disk_log *log, struct log_range entries);
void ledger_write_deletion(struct buffer *out, const struct segment *segment);
void ledger_write_destruction(struct buffer *out, const struct disk_log *log);
void ledger_write_all(struct buffer *out, const struct store *store);

enum ledger_result {
    LEDGER_APPLIED,
    LEDGER_MALFORMED,
    LEDGER_NEWER, /* a kind of record, file or mark that this release does not know */
};

/* Applies the records as far as they can be read. `bodies` holds a struct block for the number of
 * each intact body of the commit. */
enum ledger_result ledger_apply(struct store *store, struct bytes records,
                                const struct id_map *bodies);
