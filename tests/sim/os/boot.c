#include "os/boot.h"

#include "sim/os/world.h"

struct boot boot_read(struct os *os) {
    uint64_t since_us = os->host->powered_since_us;
    return (struct boot){since_us + 1, (sim_now_us(os->sim) - since_us) / US_PER_MS};
}
