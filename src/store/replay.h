/* replay.h: how a state machine follows its log: the snapshot first, then each entry in order.
 *
 * What only a newer release can read is never skipped and never taken for damage: the replay stops
 * in front of it. Whether it goes on past damage is the machine's choice. */
#pragma once

#include "store/log.h"

struct replay_fault {
    enum { REPLAY_SOUND, REPLAY_DAMAGED, REPLAY_NEWER } kind;
    const char *what; /* the machine's description of the fault, or NULL */

    /* The replay sets these. */
    bool is_snapshot;
    uint64_t index;
};

struct replay;

struct replay_machine {
    /* Not called for a log that has no snapshot. */
    struct replay_fault (*restore)(struct replay *replay, const struct log_snapshot *snapshot);
    struct replay_fault (*apply)(struct replay *replay, const struct log_entry *entry);
    /* Returns true to skip what is damaged. If that is the snapshot, replay starts at the first
     * entry. */
    bool (*survives_damage)(struct replay *replay, const struct replay_fault *fault);
    void (*refuse_newer)(struct replay *replay, const struct replay_fault *fault);

    /* Optional: whether the next entry may be applied although it is past `last`. */
    bool (*may_apply_early)(struct replay *replay, const struct log_entry *entry);
};

/* Embedded in its machine. */
struct replay {
    const struct replay_machine *machine;
    struct log *log;
    uint64_t epoch;
    /* Nothing up to this index is left to apply. After replay_load it is the snapshot's, and a
     * machine whose state is ahead of that may move it on. */
    uint64_t position;
    bool is_loaded;
};

void replay_start(struct replay *replay, const struct replay_machine *machine, struct log *log);

/* True if a peer's snapshot has replaced the log since the last start or load. */
static inline bool replay_is_outdated(const struct replay *replay) {
    return replay->epoch != log_epoch(replay->log);
}

/* Restores the snapshot that the log's entries continue from. False while that is being read, so
 * call again when the log's task runs, or after a fault that the machine does not survive. */
bool replay_load(struct replay *replay);

/* Applies the next entry up to `last`, which must be committed or chosen. False if none is ready,
 * or after a fault that the machine does not survive. */
bool replay_next(struct replay *replay, uint64_t last);
