#include "unit/store_damage.h"

struct log *open_log(struct rig *rig, uint64_t number) {
    return store_open_log(rig->store, number + 1, LOG_DURABLE);
}

struct disk_log *disk_of(struct rig *rig, uint64_t number) {
    return disk_log_open(rig->store, number + 1);
}

void populate(struct rig *rig, uint64_t seed) {
    rig_init(rig, seed);
    rig_boot(rig);
    struct slice state = slice_copy(BYTES("the machine's state"));
    for (size_t count = 3; count <= ENTRIES; count += 3) {
        for (uint64_t id = 0; id < LOGS; id++) {
            rig_fill(open_log(rig, id), 3, 1000, LOG_SYNC);
            if (count == SNAPSHOT_INDEX)
                log_save_snapshot(open_log(rig, id), (struct log_snapshot){count, state},
                                  &(struct log_range){1, count}, 1);
        }
        rig_settle(rig);
    }
    slice_release(&state);
}

void harm_file(struct rig *rig, struct path path, enum harm harm) {
    struct buffer content = rig_load_file(rig, path);
    size_t offset = FILE_HEADER_BYTES + sim_random(rig->sim, content.len - FILE_HEADER_BYTES);
    if (harm == FLIP)
        assert_true(sim_flip_bit(rig->host, path.text, offset, sim_random(rig->sim, 8)));
    else if (harm == CUT)
        rig_replace_file(rig, path, (struct bytes){content.data, offset});
    else
        rig_remove_file(rig, path);
    buffer_free(&content);
}
