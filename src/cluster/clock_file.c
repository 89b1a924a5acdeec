#include "cluster/clock_file.h"

#include "base/checksum.h"
#include "base/cursor.h"
#include "base/numbers.h"
#include "cluster/clock.h"
#include "os/file.h"

enum { CHECKED_BYTES = 4 * 8, FILE_BYTES = CHECKED_BYTES + 4 };

static uint32_t moment_checksum(const uint8_t *bytes) {
    return ~checksum(0, (struct bytes){bytes, CHECKED_BYTES});
}

static bool load(struct os *os, const char *data_dir, struct moment *moment) {
    char *path = memory_printf("%s/clock", data_dir);
    struct buffer file = {0};
    file_load(os, path, FILE_BYTES, &file);
    struct cursor in = cursor_over(buffer_bytes(&file));
    moment->cluster_ms = read_u64(&in);
    moment->wall_ms = read_u64(&in);
    moment->boot.id = read_u64(&in);
    moment->boot.uptime_ms = read_u64(&in);
    uint32_t stored = read_u32(&in);
    bool is_intact = cursor_is_done(&in) && stored == moment_checksum(file.data);
    buffer_free(&file);
    free(path);
    return is_intact;
}

struct estimate clock_file_estimate(struct os *os, const char *data_dir, uint64_t wall_ms) {
    struct moment then;
    if (!load(os, data_dir, &then))
        return (struct estimate){0, wall_ms};
    struct boot boot = boot_read(os);
    uint64_t by_date_ms = then.cluster_ms + subtract_saturating(wall_ms, then.wall_ms);
    /* The machine has restarted, or the directory has moved: only the date spans the gap. */
    if (boot.id == 0 || boot.id != then.boot.id || boot.uptime_ms < then.boot.uptime_ms)
        return (struct estimate){then.cluster_ms, by_date_ms};
    /* The date is more precise than the uptime, so use it when the two agree. */
    uint64_t by_uptime_ms = then.cluster_ms + boot.uptime_ms - then.boot.uptime_ms;
    bool agree = llabs((int64_t)(by_date_ms - by_uptime_ms)) <= CLOCK_TOLERANCE_MS;
    uint64_t now_ms = agree ? by_date_ms : by_uptime_ms;
    return (struct estimate){now_ms, now_ms};
}

int clock_file_save(struct os *os, const char *data_dir, const struct moment *moment) {
    uint8_t bytes[FILE_BYTES];
    uint8_t *at = store_u64(store_u64(bytes, moment->cluster_ms), moment->wall_ms);
    at = store_u64(store_u64(at, moment->boot.id), moment->boot.uptime_ms);
    store_u32(at, moment_checksum(bytes));

    char *path = memory_printf("%s/clock", data_dir);
    struct file *file = NULL;
    int result = file_open(os, path, FILE_WRITE | FILE_CREATE, &file);
    if (result == 0)
        result = file_write(file, (struct bytes){bytes, sizeof bytes}, 0);
    if (result == 0)
        result = file_sync(file);
    file_close(&file);
    free(path);
    return result == 0 ? directory_sync(os, data_dir) : result;
}
