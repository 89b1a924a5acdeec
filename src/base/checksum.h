/* checksum.h: CRC32C. Any thread may call it. */
#pragma once

#include "base/bytes.h"

/* Start with 0, and pass the result again to go on. */
uint32_t checksum(uint32_t so_far, struct bytes data);
