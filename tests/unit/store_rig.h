/* store_rig.h: a store on a simulated host, with entries whose bytes follow from a number. */
#pragma once

#include "base/buffer.h"
#include "sim/os/sim.h"
#include "store/format.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct rig {
    struct sim *sim;
    struct sim_host *host;
    struct os *os;
    struct store *store;
    struct store_options options;
    struct error error;  /* of a store that would not open */
    struct buffer lines; /* all that was logged */
};

/* The sizes are small, so that a short test closes segments, checkpoints, spills and evicts. */
void rig_init(struct rig *rig, uint64_t seed);
bool rig_try_boot(struct rig *rig);
void rig_boot(struct rig *rig);
void rig_stop(struct rig *rig); /* cleanly, unless the host has crashed */
void rig_restart(struct rig *rig);
void rig_crash(struct rig *rig, enum sim_crash kind); /* and stops */
void store_rig_free(struct rig *rig);

void rig_settle(struct rig *rig); /* runs until the store is idle */
bool rig_logged(struct rig *rig, const char *text);

/* An entry of `size` body bytes, whose head holds the stamp. The caller releases the body. */
struct disk_entry stamped_entry(uint64_t stamp, size_t size);
uint64_t stamp_of(const struct log_entry *entry); /* fails the test if a byte is wrong */

/* Appends entries that are stamped with their indexes. */
void rig_fill(struct log *log, size_t count, size_t size, enum log_durability durability);
/* As log_read and log_snapshot, waiting out LOG_LOADING unless the host crashes. */
enum log_read_result rig_read(struct rig *rig, struct log *log, uint64_t index,
                              struct log_entry *entry);
enum log_read_result rig_snapshot(struct rig *rig, struct log *log, struct log_snapshot *snapshot);

struct survey {
    size_t found, damaged;
};

/* Reads all of a log that rig_fill filled. */
struct survey rig_survey(struct rig *rig, struct log *log);

/* These look at the disk of the running process, or of a stopped host. */
struct file_ids rig_list_files(struct rig *rig); /* in the order of their making */
struct buffer rig_load_file(struct rig *rig, struct path path);
void rig_replace_file(struct rig *rig, struct path path, struct bytes content);
void rig_remove_file(struct rig *rig, struct path path);
