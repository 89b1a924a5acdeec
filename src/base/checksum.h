/* checksum.h: CRC32C, and the CRC-32 of zlib. Any thread may call them. */
#pragma once

#include "base/bytes.h"

/* Start with 0, and pass the result again to go on. */
uint32_t checksum(uint32_t so_far, struct bytes data);
uint32_t checksum_zlib(struct bytes data);

void checksum_clear_registers(void); /* call it after any other use of ISA-L */
