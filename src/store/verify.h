/* verify.h: verifies a whole file. If it has a twin and one of the two is damaged, repairs that
 * from the other. It blocks. */
#pragma once

#include "store/format.h"

struct verdict {
    int failure;           /* a negative errno; nothing is then known of the file */
    bool is_intact;        /* after any repair */
    struct file_id mended; /* the repaired file; its number is 0 if there is none */
    uint64_t read_bytes;
};

struct verdict file_verify(struct os *os, const char *directory, struct file_id id,
                           struct file_end end);
