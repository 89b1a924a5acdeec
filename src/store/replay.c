#include "store/replay.h"

#include "base/numbers.h"

#include <assert.h>

void replay_start(struct replay *replay, const struct replay_machine *machine, struct log *log) {
    *replay = (struct replay){.machine = machine, .log = log, .epoch = log_epoch(log)};
}

static bool may_go_on(struct replay *replay, const struct replay_fault *fault) {
    switch (fault->kind) {
    case REPLAY_SOUND:
        return true;
    case REPLAY_DAMAGED:
        return replay->machine->survives_damage(replay, fault);
    case REPLAY_NEWER:
        replay->machine->refuse_newer(replay, fault);
        break;
    }
    return false;
}

bool replay_load(struct replay *replay) {
    struct log_snapshot snapshot = {0};
    enum log_read_result read = log_snapshot(replay->log, &snapshot);
    if (read == LOG_LOADING)
        return false;
    struct replay_fault fault = {.kind = read == LOG_FOUND ? REPLAY_SOUND : REPLAY_DAMAGED};
    if (read == LOG_FOUND && snapshot.index > 0)
        fault = replay->machine->restore(replay, &snapshot);
    slice_release(&snapshot.state);
    fault.is_snapshot = true;
    fault.index = snapshot.index;
    replay->is_loaded = may_go_on(replay, &fault);
    replay->epoch = log_epoch(replay->log);
    replay->position = fault.kind == REPLAY_SOUND ? snapshot.index : 0;
    return replay->is_loaded;
}

bool replay_next(struct replay *replay, uint64_t last) {
    assert(replay->is_loaded);
    const struct replay_machine *machine = replay->machine;
    if (replay->position >= last && machine->may_apply_early == NULL)
        return false;
    struct log_entry entry = {0};
    enum log_read_result read = log_read(replay->log, replay->position + 1, &entry);
    if (read == LOG_LOADING)
        return false;
    if (read == LOG_DAMAGED) {
        struct replay_fault fault = {.kind = REPLAY_DAMAGED, .index = replay->position + 1};
        if (!may_go_on(replay, &fault))
            return false;
        replay->position = max_u64(replay->position, min_u64(entry.index, last));
        return replay->position < last;
    }

    /* Indexes have holes. */
    uint64_t before_next = read == LOG_END ? last : min_u64(entry.index - 1, last);
    replay->position = max_u64(replay->position, before_next);
    bool is_passed = false;
    if (read == LOG_FOUND && (entry.index <= last || (machine->may_apply_early != NULL &&
                                                      machine->may_apply_early(replay, &entry)))) {
        struct replay_fault fault = machine->apply(replay, &entry);
        fault.index = entry.index;
        is_passed = may_go_on(replay, &fault);
    }
    if (is_passed)
        replay->position = entry.index;
    slice_release(&entry.body);
    return is_passed;
}
