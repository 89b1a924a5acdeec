/* When the catalog saves a snapshot, which it writes in slices. */
#include "catalog/driver.h"

#include "base/numbers.h"

/* Waiting for as many bytes as the last snapshot took keeps the cost per command constant. */
bool saving_is_due(const struct catalog_driver *driver) {
    return driver->bytes_since_snapshot >=
           max_u64(driver->snapshot_bytes, driver->options.snapshot_every_bytes);
}

void saving_continue(struct catalog_driver *driver) {
    task_postpone(driver->loop, &driver->run);
    if (!snapshot_write_slice(&driver->snapshot, driver->catalog))
        return;
    driver->snapshot_bytes = driver->snapshot.out.len;
    driver->bytes_since_snapshot = 0;
    struct log_snapshot snapshot = {driver->catalog->applied, buffer_take(&driver->snapshot.out)};
    driver->snapshot = (struct snapshot_writer){0};
    log_save_snapshot(driver->log, snapshot, NULL, 0);
    slice_release(&snapshot.state);
}

void saving_start_if_due(struct catalog_driver *driver) {
    bool is_wanted = driver->is_ready && log_wants_snapshot(driver->log);
    /* A follower's log would drop a snapshot that is ahead of its commit index. */
    bool is_ahead_of_disk =
        driver->catalog->applied > log_committed(driver->log) && !log_can_append(driver->log);
    if ((!saving_is_due(driver) && !is_wanted) || is_ahead_of_disk ||
        !log_has_room(driver->log, driver->snapshot_bytes + driver->bytes_since_snapshot,
                      FOR_SNAPSHOT))
        return;
    saving_continue(driver);
}
