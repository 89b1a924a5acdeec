#include "os/os.h"

uint64_t os_random_u64(struct os *os) {
    uint64_t value;
    os_random(os, &value, sizeof value);
    return value;
}
