#include "base/checksum.h"

#include "base/numbers.h"

#include <isa-l/crc.h>

/* ISA-L 2.30 returns from its AVX-512 code with the upper halves of the registers in use. Until
 * they are cleared, the thread pays for every switch between SSE code and the C library's AVX code,
 * which made small messages three times slower. */
void checksum_clear_registers(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroupper");
#endif
}

uint32_t checksum(uint32_t so_far, struct bytes data) {
    /* ISA-L takes the length as an int, and leaves the two inversions to its caller. */
    uint32_t crc = ~so_far;
    while (data.len > 0) {
        size_t part = min_u64(data.len, GIB);
        crc = crc32_iscsi((unsigned char *)data.data, (int)part, crc);
        data = bytes_skip(data, part);
    }
    checksum_clear_registers();
    return ~crc;
}

uint32_t checksum_zlib(struct bytes data) {
    uint32_t crc = crc32_gzip_refl(0, data.data, data.len);
    checksum_clear_registers();
    return crc;
}
