/* record.h: a running transfer's entry in the catalog, from which another node, or this one after a
 * restart, goes on with it.
 *
 * The entry counts the messages moved. A transfer with a `count` also stores, before it takes them,
 * how many more it may move, so that it never exceeds its count however it is interrupted. One that
 * cannot be stored, for want of a majority or of disk space, runs without an entry. */
#pragma once

#include "admin/transfers/transfer.h"
#include "catalog/catalog.h"

#define COMPONENT_TRANSFER "coney-transfer"

struct admin_options;

struct record {
    const struct admin_options *node;
    struct task *wake;              /* scheduled after each write */
    struct bytes vhost, id, author; /* owned */
    enum { RECORD_ABSENT, RECORD_STORING, RECORD_STORED, RECORD_ENDING } state;
    struct catalog_request *write;
    uint64_t writes, written_ms;
    uint64_t allowance;          /* reserved at a time; 0 for a transfer without a count */
    uint64_t uncounted;          /* what earlier nodes had reserved, and may have moved */
    uint64_t reserving, allowed; /* totals of messages: in the write under way, and the last one */
};

void record_init(struct record *record, const struct admin_options *node, struct task *wake,
                 const struct move_order *order);
void record_store(struct record *record, const struct move_order *order, const json_t *description);
void record_close(struct record *record); /* leaves the entry as it is */

/* Whether `more` may be on their way, after `moved` have arrived. It writes progress as needed. */
bool record_allows(struct record *record, uint64_t moved, uint64_t more);
/* Removes the entry, or with `is_kept` brings it up to date. Ask again until it returns true. */
bool record_end(struct record *record, uint64_t moved, bool is_kept);
bool record_has_left(const struct record *record); /* the catalog has given it to another node */

/* Returns the description, and in *order what is left to do; or NULL if a queue has gone. */
json_t *record_read(struct catalog *catalog, const struct vhost_parameter *entry,
                    struct move_order *order);
void record_adopt(struct record *record, const struct vhost *vhost,
                  const struct vhost_parameter *entry);
void record_discard(struct catalog *catalog, const struct vhost *vhost,
                    const struct vhost_parameter *entry);

/* Appends a row for each entry that `rows` lacks, since it is between two nodes. */
void records_append_missing(const struct catalog *catalog, json_t *rows);
