/* verify.h: reads one file through, and mends it or its twin from the other. It blocks. */
#pragma once

#include "store/format.h"

struct verdict {
    int failure;           /* a negative errno; nothing is then known of the file */
    bool is_intact;        /* now */
    struct file_id mended; /* its number is 0 if none was */
    uint64_t read_bytes;
};

struct verdict file_verify(struct os *os, const char *directory, struct file_id id,
                           struct reach reach);
