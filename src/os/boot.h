/* boot.h: how long the machine has been up, which no change of the date affects and which goes on
 * while no broker runs. */
#pragma once

#include <stdint.h>

struct os;

struct boot {
    uint64_t id; /* differs after each start of the machine; 0 if the kernel does not tell */
    uint64_t uptime_ms;
};

/* It reads small files that the kernel makes up, so it never waits for a disk. */
struct boot boot_read(struct os *os);
