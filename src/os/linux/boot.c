#include "os/boot.h"

#include "base/checksum.h"
#include "os/file.h"

#include <uv.h>

enum { BOOT_ID_MAX = 64 };

struct boot boot_read(struct os *os) {
    struct boot boot = {0};
    struct buffer id = {0};
    double uptime_s;
    if (file_load(os, "/proc/sys/kernel/random/boot_id", BOOT_ID_MAX, &id) == 0 &&
        uv_uptime(&uptime_s) == 0)
        boot = (struct boot){checksum(0, buffer_bytes(&id)), (uint64_t)(uptime_s * 1000)};
    buffer_free(&id);
    return boot;
}
